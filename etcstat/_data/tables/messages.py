"""Showing the user's values in messages."""

import reprlib

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60
_short.maxlist = 20


def show(value: object) -> str:
    """A repr that stays short whatever a damaged file holds."""
    return _short.repr(value)
