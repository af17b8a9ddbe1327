"""From class probabilities to a confidence and a prediction at each step."""

from collections.abc import Callable
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, row_chunks, within
from etcstat._data.classes import as_classes, blank_of, is_missing
from etcstat._data.convert import as_array, as_floats, refuse_cells, show, without_padding

Score = Callable[[Any], Any]

SUM_TOLERANCE = 0.03  # Room for half precision, and for rounding to two decimals.


def summarise(probabilities: Array, lengths: Array | None, score: Score) -> tuple[Array, Array]:
    """The score and the likeliest column at each step, a chunk of rows at a time."""
    n, n_steps, n_classes = probabilities.shape
    confidence, totals = np.empty((n, n_steps)), np.empty((n, n_steps), np.float32)
    columns = np.empty((n, n_steps), np.int32)
    for rows in row_chunks(probabilities):
        chunk = as_floats(
            without_padding(probabilities[rows], None if lengths is None else lengths[rows]),
            "probabilities",
        )
        if lengths is not None:
            chunk = np.where(within(lengths[rows], n_steps)[..., None], chunk, 1 / n_classes)
        scored = as_floats(score(chunk), "the result of score")
        if scored.shape != chunk.shape[:2]:
            raise ValueError(
                f"score must turn shape {chunk.shape} into {chunk.shape[:2]}, not {scored.shape}."
            )
        confidence[rows], columns[rows], totals[rows] = scored, chunk.argmax(-1), chunk.sum(-1)
    message = (
        "probabilities sums to {value:.3g} at {place}, not 1. Put the classes on the last axis "
        "and normalise them (probabilities / 100 for percentages); if that cell is padding, pass "
        "lengths=."
    )
    refuse_cells(totals, lambda total: ~(abs(total - 1) <= SUM_TOLERANCE), None, message)
    return confidence, columns


def as_class_names(classes: Any, n_classes: int) -> Array:
    if classes is None:
        return np.arange(n_classes, dtype=np.int32)
    names = as_array(classes, "classes")
    if names.shape != (n_classes,):
        raise ValueError(
            f"classes must name each of the {n_classes} columns of probabilities, "
            f"but has shape {names.shape}."
        )
    names = as_classes(names, "classes")
    if names.dtype.kind == "f" and is_missing(names).any():
        raise ValueError("classes has a missing name. Give each column its own name.")
    if len(np.unique(names)) < n_classes:
        raise ValueError("classes names a class twice. Give each column its own name.")
    return names


def check_labels_are_classes(labels: Array | None, names: Array, *, stated: bool) -> str | None:
    if labels is None:
        return None
    unknown = sorted(set(np.unique(labels).tolist()) - {*names.tolist(), blank_of(labels)})
    if not unknown:
        return None
    if not stated:
        raise ValueError(
            f"labels has {show(unknown[0])}, but the columns of probabilities are numbered from 0 "
            f"to {len(names) - 1}. Pass classes= to name the columns, or None for a missing label."
        )
    return (
        f"labels has {show(unknown[0])}, which is not among classes: no answer can match it. "
        "If it means that the label is missing, put None or NaN in its place."
    )
