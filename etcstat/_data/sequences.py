"""What all traces share: the confidence, the lengths, the groups, the cohorts and the cost."""

from collections.abc import Sized
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, at_last_step
from etcstat._base.limits import check_steps
from etcstat._base.record import Record, set_fields
from etcstat._data.classes import as_names
from etcstat._data.convert import (
    as_floats,
    as_sequences,
    padded_confidence,
    refuse_cells,
    without_padding,
)


def read_sequences(
    confidence: Any, labels: Any, lengths: Any, groups: Any, cohorts: Any, cost: Any
) -> Record:
    """A record that still lacks its answers, quality or losses. `labels` only shows what n is."""
    array, found = as_sequences(confidence, "confidence")
    refuse_steps_first(array.shape, "confidence", labels, lengths, groups, cohorts)
    confidence, lengths = padded_confidence(array, found, lengths, "confidence")
    check_steps(confidence.shape[1], "confidence")
    refuse_nan(confidence, lengths, "confidence")
    record = Record()
    set_fields(record, confidence=confidence, lengths=lengths)
    if groups is not None:
        set_fields(record, groups=as_names(groups, "groups", len(record)))
    if cohorts is not None:
        set_fields(record, cohorts=as_names(cohorts, "cohorts", len(record)))
    if cost is not None:
        set_fields(record, cost=_as_cost(record, cost))
    return record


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
        raise ValueError(
            f"{name} must have the shape of confidence, {record.confidence.shape}, with a row "
            f"for each sequence and a column for each step, not {array.shape}."
            + f" Transpose whichever has the steps first: np.transpose({name})."
            * is_transposed
        )
    return without_padding(array, record.lengths)


def refuse_steps_first(shape: tuple[int, ...], name: str, *columns: Any) -> None:
    """`columns` have one value for each sequence, and so tell which axis the sequences are on."""
    sizes = {len(c) for c in columns if isinstance(c, Sized) and getattr(c, "ndim", None) != 0}
    if len(shape) > 1 and 0 < shape[0] != shape[1] and sizes == {shape[1]}:
        raise ValueError(
            f"{name} has shape {shape}, but the other arguments are for {shape[1]:,} sequences, "
            f"which must lie on the first axis. If the steps do, pass np.swapaxes({name}, 0, 1), "
            "and transpose the other arrays with a step axis too."
        )


def refuse_nan(confidence: Array, lengths: Array | None, name: str) -> None:
    if lengths is not None or np.isnan(confidence.min()):
        message = (
            " is NaN at {place}. If that is padding, pass lengths=; "
            "if the model gave no score there, use -inf."
        )
        refuse_cells(confidence, np.isnan, lengths, name + message)


def _as_cost(record: Record, values: Any) -> Array:
    array, _ = as_sequences(values, "cost")
    if array.ndim < 2 and array.shape != (record.n_steps,):
        raise ValueError(
            f"cost must have shape ({record.n_steps},) or {record.confidence.shape}, "
            f"not {array.shape}."
        )
    cost = as_floats(array.copy() if array.ndim == 1 else per_step(record, values, "cost"), "cost")

    def is_not_cumulative(chunk: Array) -> Array:
        return ~np.isfinite(chunk) | (chunk < np.insert(chunk[:, :-1], 0, 0, axis=1))

    message = (
        "cost is {value:g} at {place}, but must be finite, not negative, and never fall. "
        "It is cumulative: for the costs of single steps, pass their np.cumsum."
    )
    lengths = record.lengths if cost.ndim == 2 else None
    refuse_cells(np.atleast_2d(cost), is_not_cumulative, lengths, message)
    if not at_last_step(np.atleast_2d(cost), lengths).any():
        raise ValueError("cost is 0 everywhere. Leave it out to count each step alike.")
    return cost
