"""How people and spreadsheets spell one cell, and which spellings they take for the same."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from etcstat._base.arrays import as_scalar

_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_LOOKALIKES = _FULL_WIDTH | str.maketrans("\xa0\u2007\u2009\u202f\u3000−", "     -")
_INVISIBLE = " \t\n\r\v\f\0\u200b\u200e\u200f\ufeff"

_NUMBER = re.compile(
    r"""(?P<sign>[-+–]?) (?:[$€£¥]\ ?)? (?=[.,]?\d)
    (?P<whole>\d* | [1-9]\d{0,2} (?P<group>[.,\ '’]) (?:\d{2,3}(?P=group))* \d{3})
    (?: (?!(?P=group)) (?P<mark>[.,]) (?P<fraction>\d*) )?
    (?: (?P<exponent>e[-+]?\d{1,9}) | \ ?(?P<percent>%) | \ ?[$€£¥] )?""",
    re.VERBOSE | re.IGNORECASE,
)
_NUMBER_IN_TEXT = re.compile(r"(?=\d)" + _NUMBER.pattern, _NUMBER.flags)
TWO_READINGS = r"[1-9]\d{0,2}[.,]\d{3}"  # 1,234 and 1.234
_TWO_READINGS = re.compile(TWO_READINGS)
_DURATION = re.compile(r"(?:(\d{1,9}) days?,? )?(\d{1,9}):(\d\d):(\d\d(?:\.\d+)?)")
_OTHER_MARK = {".": ",", ",": "."}

BOOLEANS = {"true": True, "false": False}
WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,17})([.,]00?)?")
MISSING = re.compile(r"|nan|NaN|NAN|<NA>|\\N|#(N/A|NV|NAME\?|[A-Z/0]+!)")
MISSING_OR_CLASS = frozenset(["NA", "N/A", "n/a", "NULL", "null", "None"])

_UNSEEN = dict.fromkeys(map(ord, "\u200b\u200e\u200f\ufeff")) | {ord("−"): "-"}
PLACEHOLDERS = frozenset(
    {"", "?", "??", "-", "--", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none"}
    | {"unk", "<unk>", "unknown", "missing", "unlabelled", "unlabeled", "pad", "<pad>", "[pad]"}
    | {"tbd", "todo"}
    | {-1, -9, -99, -100, -999, -9999}
)
NUMBER_MARKS = (-1, -9, -99, -100, -999, -9999, 99, 255, 999, 9999)
# What a person writes in place of a label, as `fold` leaves it and without punctuation.
_MARK = re.compile(
    r"""(skip(ped)?|un(sure|clear|certain|decided|determined|readable|rated|known|label+ed)|idk
    |ambiguous|abstain(ed)?|ignored?|excluded?|pending|indeterminate|inconclusive|invalid|nolabel
    |(i?(do)?no?t|can(no)?t|unableto)(sure|know|known|tell|say|decide|judge|judged|label+ed
    |applicable|available))(this|it)?""",
    re.VERBOSE,
)


class Number(NamedTuple):
    digits: str  # As a program would write it.
    mark: str  # The decimal mark that the spelling implies, if any.
    grouped: bool  # It certainly has a thousands separator.
    doubtful: bool  # Its `mark` may be a thousands separator instead.

    @property
    def value(self) -> float:
        return float(self.digits)


def clean(text: str) -> str:
    """Text without the differences that a reader of the spreadsheet would not see."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_LOOKALIKES)
    return text.strip(_INVISIBLE)


def parse_number(text: str) -> Number | None:
    """Read cleaned text as a number. A lone point or comma is taken for the decimal mark."""
    match = _NUMBER.fullmatch(text)
    if not match:
        return None
    sign, whole, group, mark, fraction, exponent, percent = match.groups("")
    doubtful = not (exponent or percent) and bool(_TWO_READINGS.fullmatch(whole + mark + fraction))
    digits = f"{whole.replace(group, '')}.{fraction}{'e-2' if percent else exponent}"
    mark = mark or _OTHER_MARK.get(group, "")
    return Number(sign.replace("–", "-") + digits, mark, bool(group), doubtful)


def numbers_in(name: str) -> tuple[str, list[float]]:
    """A name with 0 for each of its numbers, and those numbers without their signs."""
    numbers = (parse_number(match[0]) for match in _NUMBER_IN_TEXT.finditer(name))
    return _NUMBER_IN_TEXT.sub("0", name), [number.value for number in numbers if number]


def as_seconds(cell: Any) -> float | None:
    """A time, a date or a duration in seconds. Text must be ISO 8601, or like "1:30:00"."""
    if isinstance(cell, time):
        cell = datetime.combine(date(1970, 1, 1), cell)
    elif isinstance(cell, str):
        if match := _DURATION.fullmatch(cell):
            days, hours, minutes, seconds = map(float, match.groups("0"))
            return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        with suppress(ValueError):
            cell = datetime.fromisoformat(cell)
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if not isinstance(cell, date):
        return None
    moment = cell if isinstance(cell, datetime) else datetime.combine(cell, time())
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def scalar(cell: Any) -> Any:
    """A cell of a frame or of JSON as a plain Python value, and None if it is missing or empty."""
    cell = as_scalar(cell)
    if isinstance(cell, str):
        return unicodedata.normalize("NFC", cell) if cell.strip() else None
    return cell


def fold(text: str) -> str | Decimal:
    """The same for texts that differ only in case, spaces, a full stop or a number's spelling."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_UNSEEN)
    text = "".join(text.casefold().split()).rstrip(".")
    if not (number := parse_number(text)):
        return text
    has_thousands = number.doubtful and number.mark == ","
    return Decimal(number.digits.replace(".", "") if has_thousands else number.digits)


def is_placeholder(value: Any) -> bool:
    return (fold(value) if isinstance(value, str) else value) in PLACEHOLDERS


def is_mark(text: str) -> bool:
    """Whether a label such as "Skip", "not sure" or "???" may say that nobody knows the class."""
    if not isinstance(folded := fold(text), str) or is_placeholder(text):
        return is_placeholder(text)
    return not folded.strip("?-–—") or bool(_MARK.fullmatch(re.sub(r"[\W_]", "", folded)))


def is_filler(value: Any, classes: set[Any]) -> bool:
    """Whether a label is a mark, or a number such as -1 or 999 that stands apart from `classes`."""
    if isinstance(value, str) or value not in NUMBER_MARKS:
        return isinstance(value, str) and is_mark(value)
    others = [one for one in classes if one not in NUMBER_MARKS]
    if value > 0:
        return not any(isinstance(one, str) or one > value / 2 for one in others)
    # Of the two classes -1 and 1, a weak model may never predict the rarer.
    return classes != {-1, 1} and not any(isinstance(one, str) or one < 0 for one in others)


def is_blank(text: str) -> bool:
    """Whether cleaned text marks a missing value, where it cannot be a class."""
    return text in MISSING_OR_CLASS or bool(MISSING.fullmatch(text))
