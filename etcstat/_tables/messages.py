"""Showing the user's values in messages, and warning at the user's own line."""

import inspect
import reprlib
import warnings

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60
_short.maxlist = 20


def show(value: object) -> str:
    """A repr that stays short whatever a damaged file holds."""
    return _short.repr(value)


def warn(message: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("etcstat."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
