"""The libraries that only some features need: importing one, or saying how to install it."""

import importlib.util
import shlex
import sys
from types import ModuleType

from rigray.errors import BadInput

# As in pyproject.toml. The commands name these and not `rigray[extra]`, which no package index has.
REQUIREMENTS = {
    "postgres": ["psycopg[binary]>=3.3.11"],
    "otel": ["opentelemetry-exporter-otlp>=1.46", "opentelemetry-sdk>=1.46"],
    "mcp": ["mcp>=2.4"],
    "redis": ["redis>=8.2"],
    "rabbitmq": ["aio-pika>=10.2"],
    "kafka": ["aiokafka[lz4,snappy,zstd]>=0.15"],
}


def install_command(extra: str) -> str:
    """Return the command that installs an extra's libraries for this Python, from any folder."""
    has_pip = importlib.util.find_spec("pip")  # the environments that uv makes have none
    installer = [sys.executable, "-m", "pip", "install"] if has_pip else ["uv", "pip", "install", "-p", sys.executable]
    return shlex.join([*installer, *REQUIREMENTS[extra]])


def require(module: str, extra: str, needed_by: str) -> ModuleType:
    """Import an extra's library, or a module that imports it. If it is missing, say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise BadInput(f'{needed_by} needs the "{extra}" extra ({error}). Run: {install_command(extra)}') from None
