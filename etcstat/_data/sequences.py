"""Arrays with a row for each sequence, which may come ragged or padded."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any

import numpy as np

from etcstat._base.arrays import (
    Array,
    as_array,
    as_floats,
    as_integers,
    common_type,
    row_chunks,
    within,
)
from etcstat._base.limits import check_size
from etcstat._data.record import FIELDS, Record, StepNames


def as_sequences(values: Any, name: str) -> tuple[Array, Array | None]:
    """An array with a row for each sequence, and the rows' lengths if they had to be padded."""
    if not isinstance(values, list | tuple):
        values = as_array(values, name)
        if values.dtype.kind != "O" or values.ndim != 1:
            return values, None
    if not len(values) or not all(map(_is_sequence, values)):
        return as_array(values, name), None

    lengths = np.array([len(row) for row in values])
    if not lengths.all():
        raise ValueError(
            f"{name} has no steps in row {lengths.argmin()}. If the model gave nothing there, "
            "record one step, with None as its answer."
        )
    check_size(len(lengths), lengths.max(), name, filled=lengths.sum())
    rows = [as_array(row, f"row {index} of {name}") for index, row in enumerate(values)]
    if len({row.shape[1:] for row in rows}) > 1:
        raise ValueError(f"{name} must have entries of one shape at every step of every row.")
    cells = np.concatenate(rows, dtype=common_type(rows))
    shape = (len(rows), lengths.max(), *cells.shape[1:])
    padded = np.full(shape, np.nan if cells.dtype.kind in "fO" else 0, cells.dtype)
    padded[within(lengths, shape[1])] = cells
    return padded, lengths if lengths.min() < lengths.max() else None


def _is_sequence(row: Any) -> bool:
    is_scalar = isinstance(row, str | bytes) or getattr(row, "ndim", None) == 0
    return isinstance(row, Sized) and not is_scalar


def as_lengths(lengths: Any, found: Array | None, shape: tuple[int, ...]) -> Array | None:
    """Reconcile the `lengths` that were stated with those `found` in ragged lists."""
    if lengths is None:
        return found
    stated = as_integers(lengths, "lengths")
    if stated.ndim == 0 and stated == shape[1] and found is None:
        return None
    if stated.shape != shape[:1]:
        raise ValueError(
            f"lengths must have shape ({shape[0]},), one for each sequence, not {stated.shape}. "
            f"One number, {shape[1]}, serves only if every sequence has all the steps."
        )
    available = np.broadcast_to(shape[1] if found is None else found, stated.shape)
    if (impossible := (stated < 1) | (stated > available)).any():
        row = impossible.argmax()
        raise ValueError(
            f"lengths is {stated[row]} at row {row}, but must be from 1 to {available[row]}, "
            "the number of steps given for that sequence."
        )
    return stated


def without_padding(array: Array, lengths: Array | None) -> Array:
    """Objects past a sequence's end may be of any type, so its first cell takes their place."""
    if lengths is None or array.dtype.kind != "O":
        return array
    inside = within(lengths, array.shape[1])
    return np.where(inside.reshape(inside.shape + (1,) * (array.ndim - 2)), array, array[:, :1])


def as_confidence(values: Any, lengths: Any, name: str) -> tuple[Array, Array | None]:
    """An (n, T) array of floats, which may still hold NaN, and its lengths."""
    return padded_confidence(*as_sequences(values, name), lengths, name)


def padded_confidence(
    array: Array, found: Array | None, lengths: Any, name: str
) -> tuple[Array, Array | None]:
    """As `as_confidence`, from the result of `as_sequences`."""
    if array.ndim == 2 and array.size:
        lengths = as_lengths(lengths, found, array.shape)
        array = without_padding(array, lengths)
    confidence = as_floats(array, name)
    if confidence.shape[:1] == (0,):
        raise ValueError(f"{name} has no rows. Pass at least one sequence.")
    if confidence.ndim != 2 or confidence.shape[1] == 0:
        hints = {
            0: " If the model has none, pass np.zeros((n, T)).",
            1: " For one sequence, pass [confidence].",
            3: " For class probabilities, use Traces.from_probabilities or etcstat.scores.",
        }
        raise ValueError(
            f"{name} must have shape (n, T), a row for each sequence and a column for each step, "
            f"not {confidence.shape}.{hints.get(confidence.ndim, '')}"
        )
    return confidence, lengths


def per_step(record: Record, values: Any, name: str) -> Array:
    """`values` with a cell for each confidence, padded if it is ragged."""
    array, found = as_sequences(values, name)
    lengths = np.array([record.n_steps]) if record.lengths is None else record.lengths
    if found is not None and len(found) == len(record) and (found != lengths).any():
        row, lengths = (found != lengths).argmax(), np.broadcast_to(lengths, found.shape)
        raise ValueError(
            f"{name} has {found[row]} steps in row {row}, but confidence has {lengths[row]}."
        )
    if array.ndim == 2 and lengths.max() == array.shape[1] < record.n_steps:
        array = np.pad(array, ((0, 0), (0, record.n_steps - array.shape[1])), mode="edge")
    if array.shape != record.confidence.shape:
        is_transposed = array.shape[::-1] == record.confidence.shape
        hint = f" Transpose whichever has the steps first: np.transpose({name})."
        raise ValueError(
            f"{name} must have the shape of confidence, {record.confidence.shape}, with a row "
            f"for each sequence and a column for each step, not {array.shape}."
            + (hint if is_transposed else "")
        )
    return without_padding(array, record.lengths)


def refuse_steps_first(shape: tuple[int, ...], name: str, given: dict[str, Any]) -> None:
    """The arguments with one value for each sequence tell which axis the sequences are on."""
    columns = (given.get(other) for other, field in FIELDS.items() if field.per == "sequence")
    sizes = {len(c) for c in columns if isinstance(c, Sized) and getattr(c, "ndim", None) != 0}
    if len(shape) > 1 and 0 < shape[0] != shape[1] and sizes == {shape[1]}:
        raise ValueError(
            f"{name} has shape {shape}, but the other arguments are for {shape[1]:,} sequences, "
            f"which must lie on the first axis. If the steps do, pass np.swapaxes({name}, 0, 1), "
            "and transpose the other arrays with a step axis too."
        )


def as_step_names(names: Any) -> StepNames | None:
    if names is None:
        return None
    cells = as_array(names, "step_names")
    if cells.ndim == 1 and all(isinstance(cell, str) for cell in cells):
        if len(set(cells)) < len(cells):
            raise ValueError("step_names names a step twice. Give each step its own name.")
        return tuple(map(str, cells))
    values = as_floats(names, "step_names")
    if values.ndim != 1 or not np.isfinite(values).all() or (np.diff(values) < 0).any():
        raise ValueError("step_names must list a name for each step, or increasing numbers.")
    return tuple(int(name) if name == int(name) else name for name in np.asarray(names).tolist())


def describe_place(index: Any) -> str:
    return f"row {index[0]}" + (f", step {index[1] + 1}" if len(index) > 1 else "")


def find_cell(values: Array, is_sought: Any, lengths: Array | None) -> tuple[int, ...] | None:
    """The index of the first such cell outside the padding, found a chunk of rows at a time."""
    for rows in row_chunks(values):
        sought = is_sought(values[rows])
        if lengths is not None:
            sought = sought & within(lengths[rows], values.shape[1])
        if sought.any():
            row, *others = np.argwhere(sought)[0].tolist()
            return (rows.start + row, *others)
    return None


def refuse_cells(values: Array, is_bad: Any, lengths: Array | None, message: str) -> None:
    """Raise `message`, with `place` and `value` filled in, for the first bad cell of data."""
    if index := find_cell(values, is_bad, lengths):
        raise ValueError(message.format(place=describe_place(index), value=values[index]))
