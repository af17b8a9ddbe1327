"""Plain data known by its content, which is the same in every process: inputs, and answers.

Plain data is text, numbers, dates, paths and arrays, and containers and dataclasses of those. What
any other object does may depend on more than can be seen of it, so nothing here looks inside one.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

from etcstat._base.arrays import as_array, as_scalar, show
from etcstat._data.names import TWIN_MARK, as_column, as_name
from etcstat._data.votes import as_cells

SCALARS = str | int | float | None | date | time | timedelta | UUID  # Their text says it all.
_CONTENT_ID = re.compile(r"input-([0-9a-f]{16})(-\d+)?")
PLAIN_DATA = "text, a number, or a list, dict or dataclass of those"


def content_ids(inputs: Iterable[Any]) -> list[str] | None:
    """An id for each input, or None unless all are plain. Equal inputs are numbered."""
    ids: list[str] = []
    seen: Counter[str] = Counter()
    for item in inputs:
        if (name := plain_digest(item)) is None:
            return None
        seen[name] += 1
        ids.append(f"input-{name}" if seen[name] == 1 else f"input-{name}-{seen[name]}")
    return ids


def digest_in(name: str) -> str | None:
    """The digest that an id was made from, if `content_ids` made it."""
    return match[1] if (match := _CONTENT_ID.fullmatch(name)) else None


def plain_name(answer: Any) -> tuple[bool, Any]:
    """Whether an answer is plain data, and its name, which is None for an object that has none.

    An object that is not plain has a name if it can be a vote, since votes go by their text.
    """
    if _is_text_enough(answer := as_scalar(answer)):
        return True, as_name(answer)
    is_value = isinstance(answer, Hashable) and type(answer).__eq__ is not object.__eq__
    can_be_vote = is_value and not hasattr(answer, "__array__") and " at 0x" not in str(answer)
    if (content := plain_digest(answer)) is None:
        return False, str(answer) if can_be_vote else None
    if can_be_vote:
        return True, f"{answer}{TWIN_MARK} {content}"
    return True, f"<{type(answer).__name__} {content}>"


def answer_name(answer: Any, step: int) -> Any:
    """What traces and a live rule both call an answer. One without a name equals no other."""
    is_plain, name = plain_name(answer)
    return name if is_plain or name is not None else f"<{type(answer).__name__} at step {step}>"


def label_names(labels: Any, n: int) -> list[Any]:
    names = []
    for row, label in enumerate(as_column(as_cells(labels, "labels"), "labels", n)):
        is_plain, name = plain_name(label)
        if not is_plain and name is None:
            raise ValueError(
                f"labels has {show(label)} in row {row}, which cannot be compared with an answer. "
                f"Give each label as {PLAIN_DATA}."
            )
        names.append(name)
    return names


def digest(content: Any) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]


def _is_text_enough(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(_is_text_enough(as_scalar(item)) for item in value)
    return isinstance(value, SCALARS)


def plain_digest(value: Any) -> str | None:
    try:
        return digest(_content(value))
    except (TypeError, ValueError, RecursionError):
        return None


def _content(value: Any) -> Any:
    """Something whose repr says all that there is to plain data. Anything else is a TypeError."""
    if is_dataclass(value) and not isinstance(value, type):
        return type(value).__name__, [_content(getattr(value, f.name)) for f in fields(value)]
    if isinstance(value := as_scalar(value), SCALARS | complex):
        return value
    if isinstance(value, PurePath):
        return value.as_posix()
    if isinstance(value, list | tuple | range):
        return list(map(_content, value))
    if isinstance(value, dict | set | frozenset):
        items = value.items() if isinstance(value, dict) else value
        return sorted(repr(_content(item)) for item in items)
    if hasattr(value, "tocoo"):  # A sparse array, which has many ways to store the same numbers.
        cells = value.tocoo(copy=True)
        cells.sum_duplicates()
        cells.eliminate_zeros()
        order = np.lexsort(cells.coords)
        return _content([cells.shape, np.array(cells.coords)[:, order], cells.data[order]])
    if hasattr(value, "to_numpy"):  # A frame or a column, whose names are content too.
        axes = getattr(value, "axes", [getattr(value, "columns", ())])
        return _content([*map(np.asarray, axes), np.asarray(value)])
    if hasattr(value, "__dlpack__"):  # An array or a tensor.
        array = as_array(value.cpu() if hasattr(value, "cpu") else value, "an array")
        if array.dtype.kind not in "biuf" or (array.dtype == np.uint64 and (array >> 63).any()):
            return _content(array.tolist())
        widest = {"b": "?", "f": "<f8"}.get(array.dtype.kind, "<i8")
        return array.shape, hashlib.sha256(array.astype(widest).tobytes()).hexdigest()
    raise TypeError
