"""Several records as one, if they are of one job."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, show
from etcstat._base.limits import check_size
from etcstat._data.hashes import split_hashes
from etcstat._data.labels import regraded, with_marks_restored, with_marks_settled
from etcstat._data.names import Categories, as_class, decode, is_text, key
from etcstat._data.record import (
    FIELDS,
    Record,
    as_unpadded,
    has_named_steps,
    lengths_of,
    set_fields,
)

_CURES = {
    "labels": "Give None for labels that are not known.",
    "score": "Record both with one score.",
    "model": "A promise is about one model, so keep the traces of each apart.",
}


def joined(parts: Sequence[Record], titles: Sequence[str]) -> Record:
    """`titles` are what errors call the parts."""
    _check_alike(parts, titles)
    parts = list(map(with_marks_restored, parts))
    if any(part.lengths is None or part._unpadded is not None for part in parts):
        parts = list(map(_with_stated_rows, parts))
    n_steps = max(part.n_steps for part in parts)
    check_size(sum(map(len, parts)), n_steps, "The parts together")
    fields: dict[str, Any] = {}
    classes: dict[str, list[Array]] = {}
    for name, field in FIELDS.items():
        if not (known := [v for part in parts if (v := getattr(part, name)) is not None]):
            continue
        if field.per == "recording":
            fields[name] = max(known)
            continue
        columns = [_column(part, name, n_steps) for part in parts]
        if field.type == "class":
            classes[name] = columns
        elif field.type == "name":
            fields |= _in_one_naming({name: columns}, titles)
        elif field.type == "id":
            fields[name] = _joined_ids(columns)
        elif field.per == "step" and all(values.ndim == 1 for values in known):
            fields[name] = _one_row_if_same(np.concatenate(columns))
        else:
            fields[name] = np.concatenate(columns)
    if len(fields.get("_table_steps", ())) != n_steps:
        fields["_table_steps"] = None
    record = Record()
    set_fields(record, **fields, **_in_one_naming(classes, titles))
    return with_marks_settled(regraded(record))


def _with_stated_rows(part: Record) -> Record:
    """The rows of the other parts get lengths too, but may still hold padding."""
    is_stated = part.lengths is not None and not has_named_steps(part)
    return as_unpadded(part) if is_stated and part._unpadded is None else part


def _check_alike(parts: Sequence[Record], titles: Sequence[str]) -> None:
    def refuse_unequal(found: list[Any], what: str, cure: str) -> None:
        """None stands for what a part does not know."""
        known = [(title, one) for title, one in zip(titles, found, strict=True) if one is not None]
        for title, one in known:
            if one != known[0][1]:
                (first, expected), *_ = known
                raise ValueError(
                    f"{first} has {what.format(expected)}, but {title} has {what.format(one)}. "
                    + cure
                )

    for name, field in FIELDS.items():
        values, noun = [getattr(part, name) for part in parts], field.saved_as or name
        cure = _CURES.get(name, "Record both in the same way.")
        if field.join == "all":
            refuse_unequal([f"no {noun}" if one is None else noun for one in values], "{}", cure)
        elif field.join == "equal" and field.type == "text":
            refuse_unequal(values, f"the {noun} {{}}", cure)
    meanings = list(map(_meaning_of_marks, parts))
    refuse_unequal(meanings, "{}", "Pass marks=False to both, or to neither.")
    kinds = ["grades of 0 or 1" if part.binary else "fractional grades" for part in parts]
    refuse_unequal(kinds, "{}", "Build both with the same binary=.")
    if all(part.lengths is None for part in parts):
        cure = "Record both at the same steps, or with lengths= if lengths vary."
        refuse_unequal([part.n_steps for part in parts], "{} steps", cure)
    for step, named in enumerate(zip_longest(*(part._table_steps or () for part in parts)), 1):
        refuse_unequal(list(named), f"{{}} as step {step}", "Record both at the same steps.")


def _meaning_of_marks(part: Record) -> str | None:
    if part._literal_labels:
        return "marks=False"
    marks = () if part._marked_labels is None else part._marked_labels.tolist()
    return "labels that were taken to be missing" if any(marks) else None


def _column(part: Record, name: str, n_steps: int) -> Array:
    """With a row for each sequence and, if it goes by step, padded to `n_steps`."""
    field, values = FIELDS[name], getattr(part, name)
    if values is None:
        values = _stand_in(part, name)
    if field.per == "sequence":
        return values
    values = np.broadcast_to(values, part.confidence.shape)
    if part.n_steps == n_steps:
        return values
    padding = (0, 0), (0, n_steps - part.n_steps)
    return np.pad(values, padding) if field.type == "mask" else np.pad(values, padding, "edge")


def _stand_in(part: Record, name: str) -> Array:
    """For a field that only other parts have."""
    field = FIELDS[name]
    if name == "lengths":
        return lengths_of(part)
    if name == "_first_hashes":
        return split_hashes(part)
    shape = len(part) if field.per == "sequence" else part.confidence.shape
    return np.full(shape, {"mask": False, "share": 0.0}.get(field.type, ""))


def _joined_ids(columns: list[Array]) -> Array:
    """Ids need not be named alike. Beside text, numbers become text."""
    if len({column.dtype.kind for column in columns}) == 1:
        return np.concatenate(columns)
    ids = [as_class(name) for column in columns for name in column.tolist()]
    if any(isinstance(name, str) for name in ids):
        ids = [None if name is None else str(name) for name in ids]
    return decode(ids, np.arange(len(ids)))


def _one_row_if_same(costs: Array) -> Array:
    return costs[0].copy() if (costs == costs[0]).all() else costs


def _in_one_naming(columns: dict[str, list[Array]], titles: Sequence[str]) -> dict[str, Array]:
    """A file has 3 on one day, and "3" on a day when another cell is a word. Both become "3"."""
    arrays = [array for column in columns.values() for array in column]
    if len({array.dtype.kind for array in arrays}) <= 1 and all(a.dtype != object for a in arrays):
        return {name: np.concatenate(column) for name, column in columns.items()}

    encoded = {name: list(map(Categories.of, column)) for name, column in columns.items()}
    found = [
        (title, name)
        for parts in encoded.values()
        for title, part in zip(titles, parts, strict=True)
        for name in map(as_class, part.values)
        if name is not None
    ]
    texts = {key(name): name for _, name in reversed(found) if isinstance(name, str)}
    numbers = [(title, name) for title, name in found if not isinstance(name, str)]
    if texts and numbers and not any(isinstance(one, int | float) for one in texts):
        title, text = next((title, name) for title, name in found if isinstance(name, str))
        raise ValueError(
            f"{' and '.join(columns)} are words such as {show(text)} in {title}, but numbers such "
            f"as {show(numbers[0][1])} in {numbers[0][0]}. Name them in the same way in both."
        )

    def renamed(value: Any) -> Any:
        name = as_class(value)
        return (
            texts.setdefault(name, str(name)) if texts and isinstance(name, int | float) else name
        )

    result = {}
    for name, parts in encoded.items():
        starts = np.cumsum([0, *(len(part.values) for part in parts)])
        codes = np.concatenate([part.codes + at for part, at in zip(parts, starts, strict=False)])
        names = decode([renamed(value) for part in parts for value in part.values], codes)
        if texts and not is_text(names):  # Blanks alone have no type of their own.
            names = np.full(names.shape, "")
        result[name] = names.reshape(-1, *columns[name][0].shape[1:])
    return result
