"""The file through which processes that share a folder find a deployment's scheduler, without joining its Ray."""

import os
import tempfile
from pathlib import Path

import msgspec

from rigray.runtime.stream import Endpoint

HOME = ".rigray"
"""The folder, in the working directory, that holds default stores and these files."""


def home() -> Path:
    """Return the folder, creating it for its owner only, and so that git ignores it."""
    folder = Path(HOME).resolve()
    if not folder.exists():
        folder.mkdir(mode=0o700, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    return folder


def endpoint_file(name: str) -> Path:
    return Path(HOME, f"{name}.endpoint").resolve()


def names() -> list[str]:
    """Return the deployments that have a file here. One that was killed has left its file behind."""
    return sorted(path.stem for path in Path(HOME).glob("*.endpoint"))


def publish(path: Path, endpoint: Endpoint) -> None:
    if path.parent.is_dir():  # it is not, where the scheduler runs on another machine
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(msgspec.json.encode(endpoint))
        os.replace(file.name, path)


def withdraw(path: Path, endpoint: Endpoint) -> None:
    """Remove the file, unless a successor has written its own."""
    if read(path) == endpoint:
        path.unlink(missing_ok=True)


def read(path: Path) -> Endpoint | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Endpoint)
    except OSError, msgspec.DecodeError:
        return None
