"""Turns an exception in a node into plain data, with the user's own part of the traceback."""

import asyncio
import concurrent.futures
import os
import traceback

import msgspec

from rigray import errors
from rigray.errors import Failure, RigrayError, StepError

_MAX_TEXT = 20_000
_PLUMBING = (
    *(os.path.dirname(module.__file__ or "") + os.sep for module in (errors, asyncio, concurrent.futures)),
    "<frozen ",
)


def describe(error: BaseException) -> Failure:
    """Return an exception as a `Failure`."""
    if isinstance(error, StepError):
        failure = error.failure
        if failure.traceback or failure.node or not _user_frames(traceback.extract_tb(error.__traceback__)):
            return failure
        return msgspec.structs.replace(failure, message=_text(failure.message), traceback=_traceback(error))
    if isinstance(error, RigrayError):
        return Failure(error.code, _text(str(error)), traceback=_traceback(error))
    summary = traceback.TracebackException(type(error), error, None, compact=True)
    summary.__notes__ = None
    return Failure("node_error", _text([*summary.format_exception_only()][-1].strip()), traceback=_traceback(error))


def _user_frames(frames: traceback.StackSummary) -> list[traceback.FrameSummary]:
    return [frame for frame in frames if not frame.filename.startswith(_PLUMBING)]


def _traceback(error: BaseException) -> str | None:
    report = traceback.TracebackException.from_exception(error)
    if not (frames := _user_frames(report.stack)) and not isinstance(error, SyntaxError):
        return None if isinstance(error, RigrayError) else _text("".join(report.format()))
    report.stack = traceback.StackSummary.from_list(frames)
    return _text("".join(report.format()))


def _text(text: str) -> str:
    if len(text) > _MAX_TEXT:
        text = f"{text[: _MAX_TEXT // 2]}\n…\n{text[-_MAX_TEXT // 2 :]}"
    return text.encode(errors="backslashreplace").decode()
