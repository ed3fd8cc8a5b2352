"""Tells an exception after which a call may have taken effect from one with which it plainly failed."""

_BROKEN_OFF = (TimeoutError, ConnectionResetError, ConnectionAbortedError, BrokenPipeError)
_OF_LIBRARIES = frozenset(
    {
        "IncompleteRead",  # http.client, urllib3
        "ReadTimeout",  # requests, httpx
        "ReadError",  # httpx
        "WriteError",
        "WriteTimeout",
        "RemoteProtocolError",
        "ServerDisconnectedError",  # aiohttp
        "ClientPayloadError",
        "SMTPServerDisconnected",  # smtplib
        "TimeoutExpired",  # subprocess
    }
)
"""Classes for the same that need not have a built-in one as their cause. They are named, so as not to import them."""
_BEFORE_SENDING = frozenset({"ConnectTimeout", "ConnectionTimeoutError", "PoolTimeout"})


def is_unclear(error: BaseException | None) -> bool:
    """Say whether an error, or one that led to it, is a timeout, a 5xx, or a connection that broke once it was made."""
    seen = set()
    while error is not None and id(error) not in seen and (name := type(error).__name__) not in _BEFORE_SENDING:
        if isinstance(error, BaseExceptionGroup):
            return any(map(is_unclear, error.exceptions))
        if isinstance(error, _BROKEN_OFF) or name in _OF_LIBRARIES or _is_server_error(error):
            return True
        seen.add(id(error))
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return False


def _is_server_error(error: BaseException) -> bool:
    holders = (error, getattr(error, "response", None))
    statuses = (getattr(holder, key, None) for holder in holders for key in ("status_code", "status"))
    return any(isinstance(status, int) and 500 <= status < 600 for status in statuses)
