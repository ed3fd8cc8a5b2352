"""Puts images into a message. An address is passed on to the model's server, and never fetched or opened here."""

import base64
import mimetypes
import os
from pathlib import Path
from typing import Any

from rigray.errors import StepError
from rigray.spec.values import MAX_VALUE_BYTES


def image_parts(given: Any) -> list[dict[str, Any]]:
    """Turn a URL, a `Path`, or lists of those into content parts. Null and empty text stand for no image."""
    if isinstance(given, list | tuple):
        return [part for item in given for part in image_parts(item)]
    if given is None or given == "":
        return []
    url = _data_url(Path(given)) if isinstance(given, os.PathLike) else given
    # Text is never taken as a path: it may come from a run's input, which could then read any file.
    if not isinstance(url, str) or not url.strip().lower().startswith(("http://", "https://", "data:image/")):
        raise _bad(f"{given!r:.80} is not an image. Give an http, https or data:image/ URL or, to ctx.llm, a Path")
    return [{"type": "image_url", "image_url": {"url": url.strip()}}]


def _data_url(path: Path) -> str:
    kind = "image/webp" if path.suffix.lower() == ".webp" else mimetypes.guess_type(path)[0] or ""
    if not kind.startswith("image/"):
        raise _bad(f"{path} is not named like an image, such as .png or .jpg")
    try:
        if path.stat().st_size > MAX_VALUE_BYTES:
            raise _bad(f"{path} is over {MAX_VALUE_BYTES // 2**20} MiB")
        return f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"
    except OSError as error:
        raise _bad(f"the image {path} cannot be read: {error.strerror}") from None


def _bad(message: str) -> StepError:
    return StepError(message, "bad_input", final=True)
