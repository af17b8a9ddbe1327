"""Data frames passed as arrays, whose column names or row indexes show a misreading."""

import re
from collections import Counter
from itertools import pairwise
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, as_array, show
from etcstat._data.record import COSTS, ENOUGH_ROWS, FIELDS
from etcstat._data.spelling import numbers_in

_INDEX_NAME = re.compile(r"|unnamed: \d+|(__)?index(_level_\d+__)?|idx|id|row(_nr)?", re.IGNORECASE)
_PER_SEQUENCE = [name for name, field in FIELDS.items() if field.per == "sequence"]


def check_frames(arguments: dict[str, Any]) -> None:
    """Refuse such arguments, which are given by name."""
    if finding := _check_columns(arguments) or _check_indexes(arguments):
        raise ValueError(f"{finding} To have it read as it stands, pass it as a NumPy array.")


def in_order_of(rows: Array, ids: Array | None, labels: Any) -> Any:
    """Labels for these rows, put in order by their pandas index of row numbers or of ids."""
    if not hasattr(index := getattr(labels, "index", None), "equals") or len(labels) != len(rows):
        return labels
    assert index is not None
    places: list[Any] = (
        [np.arange(len(rows))] if np.array_equal(index, np.arange(len(rows))) else []
    )
    for names in [rows] if ids is None else [rows, ids[rows]]:
        found = index.get_indexer(names) if index.is_unique and index.nlevels == 1 else []
        if len(set(found) - {-1}) == len(rows):
            places.append(found)
    if not places or any((one != places[0]).any() for one in places):
        raise ValueError(
            "labels has an index that does not show which label is for which of the rows. Put "
            "them in the order of rows, and pass labels.to_numpy()."
        )
    return labels.iloc[places[0]]


def _check_columns(arguments: dict[str, Any]) -> str | None:
    orders: dict[frozenset[Any], tuple[str, list[Any]]] = {}
    for argument, frame in arguments.items():
        if argument in _PER_SEQUENCE or not (names := column_names(frame)):
            continue
        leftovers = [name for name in names if _INDEX_NAME.fullmatch(str(name))]
        if not leftovers and _starts_with_ids(frame):
            leftovers = names[:1]
        select = "{}.select({})" if hasattr(type(frame), "column_names") else "{}[{}]"
        if leftovers:
            keyword = "columns=" if hasattr(type(frame), "loc") else ""
            return (
                f"{argument} has a column {show(leftovers[0])} that looks like a row index, but is "
                f"read as a step. Pass {argument}.drop({keyword}{leftovers[0]!r})."
            )
        by_text = dict(zip(map(str, names), names, strict=True))
        if (ordered := _in_natural_order(list(by_text))) != list(by_text):
            return (
                f"{argument} has its columns in the order {show(names)}, and they are read as "
                f"steps in that order, with {show(names[-1])} as the full input. If that is not "
                f"meant, pass {select.format(argument, [by_text[text] for text in ordered])}."
            )
        other, others = orders.setdefault(frozenset(names), (argument, names))
        if others != names:
            wanted = others if "select" in select else f"{other}.columns"
            return (
                f"{argument} has the columns of {other} in another order, and both are read by "
                f"position. Pass {select.format(argument, wanted)}."
            )
    return None


def column_names(frame: Any) -> list[Any]:
    for attribute in ("column_names", "columns"):  # An Arrow table's `columns` are its data.
        # Asked of the class, since pandas also offers each column as an attribute.
        if hasattr(type(frame), attribute):
            return list(getattr(frame, attribute))
    return []


def _starts_with_ids(frame: Any) -> bool:
    """Whether the first column holds distinct whole numbers, quite unlike the second."""
    head = as_array(frame.head(100) if hasattr(frame, "head") else frame[:100], "frame")
    if len(head) < ENOUGH_ROWS or head.shape[1] < 2 or head.dtype.kind not in "iuf":
        return False
    first, second = (len(np.unique(c[c == np.floor(c)])) for c in head[:, :2].T)
    return first == len(head) > 2 * second


def _in_natural_order(names: list[str]) -> list[str]:
    """With the names that differ only in their numbers sorted by them, and the rest in place."""
    parts = {name: numbers_in(name) for name in names}
    [(pattern, _)] = Counter(parts[name][0] for name in names).most_common(1)
    family = [name for name in names if parts[name][0] == pattern]
    numbers = {name: parts[name][1] for name in family}
    steps = list(pairwise(numbers[name] for name in family))
    sizes_grow = all(a[-1:] < b[-1:] for a, b in steps)  # As in model-3.2-1b, model-3.1-8b.
    counts_down = all(a > b for a, b in steps) and re.search(r"-\d", pattern)  # As in t-2, t-1.
    if sizes_grow or counts_down:
        return names
    ordered = iter(sorted(family, key=numbers.__getitem__))
    return [next(ordered) if name in numbers else name for name in names]


def _check_indexes(arguments: dict[str, Any]) -> str | None:
    indexes = [
        (argument, value.index)
        for argument, value in arguments.items()
        if hasattr(getattr(value, "index", None), "equals")
        and (argument not in COSTS or value.ndim == 2)
    ]
    for (first, expected), (argument, index) in pairwise(indexes):
        if index.equals(expected) or _is_unrelated_default(index, expected):
            continue
        if differing := sum(str(a) != str(b) for a, b in zip(expected, index, strict=True)):
            return (
                f"{argument} and {first} have row indexes that disagree in {differing:,} of "
                f"{len(index):,} rows, and rows are matched by position. Pass "
                f"{argument}.loc[{first}.index] to match them by index."
            )
    return None


def _is_unrelated_default(first: Any, second: Any) -> bool:
    """0, 1, 2, ... beside names of another kind says nothing about the order."""
    return any(
        one.dtype.kind == "i"
        and np.array_equal(one, np.arange(len(one)))
        and not one.isin(other.to_flat_index()).any()
        for one, other in ((first, second), (second, first))
    )
