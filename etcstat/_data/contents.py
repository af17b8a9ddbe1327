"""Any object known by its content, which is the same in every process: inputs, and answers."""

import hashlib
import math
from collections.abc import Hashable, Mapping, Sequence, Set
from contextlib import suppress
from datetime import date, time, timedelta
from typing import Any
from uuid import UUID

import numpy as np

from etcstat._base.arrays import as_array, as_scalar
from etcstat._data.names import TWIN_MARK, as_column, as_name
from etcstat._data.votes import as_cells

_INPUT_DEPTH = 4  # Of objects within objects. An input may refer to a whole model or data set.
_PLAIN = str | int | float | None | date | time | timedelta | UUID  # Their text says it all.


def input_print(item: Any) -> str:
    """Floats are rounded, since a rerun may differ in the last bits."""
    return _digest(_content(item, _INPUT_DEPTH, np.float32))


def answer_name(answer: Any) -> Any:
    """What recorded traces and a live rule both call an answer, and what a label is called."""
    if _is_plain(answer := as_scalar(answer)):
        return as_name(answer)
    digest = _digest(_content(answer, math.inf, np.float64))
    # Votes name such an object by its text, which is therefore its key here too.
    can_be_vote = isinstance(answer, Hashable) and not hasattr(answer, "shape")
    if can_be_vote and " at 0x" not in (text := str(answer)):
        return f"{text}{TWIN_MARK} {digest}"
    return f"<{type(answer).__name__} {digest}>"


def label_names(labels: Any, n: int) -> list[Any]:
    cells = as_column(as_cells(labels, "labels"), "labels", n)
    return list(map(answer_name, cells))


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(_is_plain(as_scalar(item)) for item in value)
    return isinstance(value, _PLAIN)


def _digest(content: Any) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]


def _content(value: Any, depth: float, floats: type, parents: tuple[int, ...] = ()) -> Any:
    if isinstance(value := as_scalar(value), _PLAIN):
        return value
    if depth < 0 or id(value) in parents:
        return None

    def of(part: Any, depth: float = depth) -> Any:
        return _content(part, depth, floats, (*parents, id(value)))

    if hasattr(value, "__qualname__"):  # A function or a class.
        return value.__qualname__, getattr(getattr(value, "__code__", None), "co_code", None)
    if hasattr(value, "tocoo"):  # A sparse array.
        return of(value.toarray())
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        array = as_array(value.cpu() if hasattr(value, "cpu") else value, "an input")
        if array.dtype.kind not in "biuf":
            return of(array.tolist())
        with np.errstate(over="ignore", under="ignore"):
            numbers = array.astype(floats) if array.dtype.kind == "f" else array
        return array.shape, hashlib.sha256(numbers.tobytes()).hexdigest()
    if isinstance(value, Mapping | Set):
        items = value.items() if isinstance(value, Mapping) else value
        return sorted(repr(of(item)) for item in items)
    if isinstance(value, Sequence):
        return list(map(of, value))
    with suppress(TypeError):  # What `pickle` would keep of it. Its bytes differ between runs.
        return of(value.__reduce_ex__(2), depth - 1)
    return type(value).__qualname__
