"""Predictions and labels. Merging two classes hides losses, and so does splitting one."""

import re
from collections import defaultdict

from etcstat._base.checks import warn
from etcstat._data.convert import show
from etcstat._data.tables.long_table import LongTable
from etcstat._data.tables.spelling import parse_number
from etcstat._data.tables.values import (
    Meanings,
    ambiguous_number,
    check_one_type,
    doubtful_scale,
    first_row,
    read_cells,
)

Classes = dict[str, Meanings]  # By role.

_MISSING_OR_CLASS = frozenset(["NA", "N/A", "n/a", "NULL", "null", "None"])
_CODE_LIKE = re.compile(r"^[-+]?0\d|[%$€£¥]")
_BOOLEANS = {"true": True, "false": False}


def read_classes(table: LongTable) -> Classes:
    """The predictions, and the labels unless there are none at all."""
    classes = {"prediction": read_cells(table, "prediction")}
    if "label" in table.categories:
        labels = read_cells(table, "label")
        if set(labels) - {None} - _MISSING_OR_CLASS:
            classes["label"] = labels
    classes = _blank_missing(table, classes)
    if table.delimiter:
        classes = _type_together(table, classes)
    for role, meanings in classes.items():
        check_one_type(table, role, meanings)
    return classes


def _blank_missing(table: LongTable, classes: Classes) -> Classes:
    """'NA' or 'None' is a class only among other words, and only if the model predicts it."""
    cells = set().union(*classes.values())
    markers = cells & _MISSING_OR_CLASS
    words = (cell for cell in cells - markers if isinstance(cell, str) and not parse_number(cell))
    if any(word.lower() not in _BOOLEANS for word in words):
        for marker in sorted(markers.intersection(classes["prediction"])):
            warn(f"{table.source}: {marker!r} is read as a class. Leave missing cells empty.")
            markers.remove(marker)
    return {role: [None if c in markers else c for c in classes[role]] for role in classes}


def _type_together(table: LongTable, classes: Classes) -> Classes:
    """Give each spelling of a class, in either column, the same number, boolean or text."""
    texts = sorted(set().union(*classes.values()) - {None}, key=lambda text: (len(text), text))
    meaning = {text: _parse(table, classes, text) for text in texts}
    if not set(meaning.values()) <= {0, 1}:  # Only then does true mean 1.
        meaning |= {text: text.lower() for text in texts if isinstance(meaning[text], bool)}

    spellings = defaultdict(list)
    for text, value in meaning.items():
        spellings[value].append(text)
    for value, (first, *others) in spellings.items():
        for other in others:
            # 3 and 3.0 are one number, but 007 and 7, or 1.1 and 1.10, may be codes.
            padded = isinstance(value, float) and first.replace(",", ".") != other.replace(",", ".")
            if padded or _CODE_LIKE.search(first) or _CODE_LIKE.search(other):
                raise table.error(
                    _locate(table, classes, other)[0],
                    f"{show(other)} and {show(first)} may be one class or two. "
                    "Spell them alike, or put a letter before every class.",
                )

    typed = {role: [meaning.get(text) for text in classes[role]] for role in classes}
    # Columns with no class in common keep their own types, which shows that they cannot match.
    comparable = set.intersection(*map(set, typed.values())) - {None}
    for role, values in typed.items():
        if any(isinstance(value, str) for value in (spellings if comparable else values)):
            typed[role] = [None if value is None else spellings[value][0] for value in values]
    return typed


def _parse(table: LongTable, classes: Classes, text: str) -> bool | int | float | str:
    number = parse_number(text)
    if not number or abs(number.value) >= 2**53:  # Floats would merge longer integers.
        return _BOOLEANS.get(text.lower(), text)
    scale = doubtful_scale(table, number.mark, set(), may_group=True) if number.doubtful else 1
    if scale is None:
        raise ambiguous_number(table, *_locate(table, classes, text), text)
    return round(number.value * scale) if scale != 1 or number.value.is_integer() else number.value


def _locate(table: LongTable, classes: Classes, text: str) -> tuple[int, str]:
    role = next(role for role in classes if text in classes[role])
    return first_row(table, role, classes[role].index(text)), role
