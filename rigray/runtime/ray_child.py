"""What the embedded Ray's raylet starts its workers and its agent through. It runs by its path, without rigray.

After a `kill -9` of the program, they would otherwise wait minutes for their head.
"""

import ctypes
import os
import runpy
import signal
import sys
import time

_PR_SET_PDEATHSIG = 1


def _stand_by() -> None:
    """Be the agent that the raylet insists on."""
    parent = os.getppid()
    while os.getppid() == parent:  # elsewhere than on Linux, nothing says when it has died
        time.sleep(60)


def _become(python: str, *arguments: str) -> None:
    is_plain_worker = arguments[0].endswith("setup_worker.py") and arguments[1].endswith("default_worker.py")
    if not is_plain_worker or any(part.startswith("--serialized-runtime-env-context") for part in arguments):
        os.execv(python, [python, *arguments])
    # With no environment to set up, the first script would only import Ray, and start the second to import it again.
    sys.argv = [part for part in arguments[1:] if not part.startswith("--language=")]
    _leave_out_serializers()
    runpy.run_path(sys.argv[0], run_name="__main__")


def _leave_out_serializers() -> None:
    """Each worker would import pydantic 1 and starlette, in case it has to pickle a FastAPI app."""
    from ray.util import serialization_addons

    def apply(context: object) -> None:
        from ray._private.arrow_serialization import _register_custom_datasets_serializers

        _register_custom_datasets_serializers(context)

    serialization_addons.apply = apply


if __name__ == "__main__":
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    _stand_by() if sys.argv[1] == "idle" else _become(*sys.argv[1:])
