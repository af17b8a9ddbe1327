"""How people and spreadsheets spell one cell."""

import re
import unicodedata
from typing import Any, NamedTuple

# Files are read as UTF-8, with each invalid byte kept as a surrogate. Taking those for Windows-1252
# cell by cell needs no second pass, and suits a file joined from both encodings.
_WINDOWS = {0xDC00 + b: bytes([b]).decode("cp1252", "ignore") or chr(b) for b in range(128, 256)}
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_LOOKALIKES = _FULL_WIDTH | str.maketrans("\xa0\u2007\u2009\u202f\u3000−", "     -")
_INVISIBLE = " \t\n\r\v\f\0\u200b\u200e\u200f\ufeff"

_NUMBER = re.compile(
    r"""(?P<sign>[-+–]?) (?:[$€£¥]\ ?)? (?=[.,]?\d)
    (?P<whole>\d* | [1-9]\d{0,2} (?P<group>[.,\ '’]) (?:\d{2,3}(?P=group))* \d{3})
    (?: (?!(?P=group)) (?P<mark>[.,]) (?P<fraction>\d*) )?
    (?: (?P<exponent>e[-+]?\d+) | \ ?(?P<percent>%) | \ ?[$€£¥] )?""",
    re.VERBOSE | re.IGNORECASE,
)
TWO_READINGS = r"[1-9]\d{0,2}[.,]\d{3}"  # 1,234 and 1.234
_TWO_READINGS = re.compile(TWO_READINGS)
_OTHER_MARK = {".": ",", ",": "."}


class Number(NamedTuple):
    value: float
    mark: str  # The decimal mark that the spelling implies, if any.
    grouped: bool  # It certainly has a thousands separator.
    doubtful: bool  # Its `mark` may be a thousands separator instead.


def repair(text: str) -> str:
    """The same characters, however they were encoded and composed."""
    return text if text.isascii() else unicodedata.normalize("NFC", text.translate(_WINDOWS))


def clean(text: str) -> str:
    """Text without the differences that a reader of the spreadsheet would not see."""
    return (text if text.isascii() else repair(text).translate(_LOOKALIKES)).strip(_INVISIBLE)


def parse_number(text: str) -> Number | None:
    """Read cleaned text as a number. A lone point or comma is taken for the decimal mark."""
    match = _NUMBER.fullmatch(text)
    if not match:
        return None
    sign, whole, group, mark, fraction, exponent, percent = match.groups("")
    doubtful = not (exponent or percent) and bool(_TWO_READINGS.fullmatch(whole + mark + fraction))
    digits = f"{whole.replace(group, '')}.{fraction}{'e-2' if percent else exponent}"
    value = float(sign.replace("–", "-") + digits)
    return Number(value, mark or _OTHER_MARK.get(group, ""), bool(group), doubtful)


def scalar(cell: Any) -> Any:
    """A cell of a frame or of JSON as a plain Python value, and None if it is missing."""
    if getattr(cell, "ndim", None) == 0:  # A NumPy scalar or a tensor.
        cell = cell.item()
    if isinstance(cell, bytes):
        cell = cell.decode(errors="surrogateescape")
    if isinstance(cell, str):
        # NumPy would store a truncated name for a member of a string enum.
        return repair(str.__str__(cell)) if cell.strip() else None
    try:
        return None if getattr(cell, "ndim", 0) == 0 and cell != cell else cell
    except TypeError:  # pandas.NA has no truth value.
        return None
