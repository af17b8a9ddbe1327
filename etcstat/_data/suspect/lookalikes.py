"""Values that people use for "nothing", and spellings that people take for the same."""

import re
import unicodedata
from decimal import Decimal
from typing import Any

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_UNSEEN = dict.fromkeys(map(ord, "\u200b\u200e\u200f\ufeff")) | {ord("−"): "-"}
PLACEHOLDERS = frozenset(
    {"", "?", "??", "-", "--", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none"}
    | {"unk", "<unk>", "unknown", "missing", "unlabelled", "unlabeled", "pad", "<pad>", "[pad]"}
    | {-1, -9, -99, -100, -999, -9999}
)


def fold(text: str) -> str | Decimal:
    """The same for texts that differ only in case, spaces, a full stop or a number's spelling."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_UNSEEN)
    text = "".join(text.casefold().split()).rstrip(".")
    if "," in text and _THOUSANDS.fullmatch(text):
        text = text.replace(",", "")
    number = text.replace(",", ".")
    return Decimal(number) if _NUMBER.fullmatch(number) else text


def is_placeholder(value: Any) -> bool:
    return (fold(value) if isinstance(value, str) else value) in PLACEHOLDERS
