"""From class probabilities to a confidence and a prediction at each step."""

from collections.abc import Callable
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, row_chunks, within
from etcstat._base.checks import warn
from etcstat._data.classes import as_classes
from etcstat._data.convert import as_array, as_floats, refuse_cells, without_padding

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
        "and normalise them; if that cell is padding, pass lengths=."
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
    if len(np.unique(names)) < n_classes:
        raise ValueError("classes names a class twice. Give each column its own name.")
    return names


def check_labels_are_classes(labels: Array, names: Array, *, stated: bool) -> None:
    unknown = sorted(set(np.unique(labels).tolist()) - set(names.tolist()))
    if unknown and not stated:
        raise ValueError(
            f"labels has {unknown[0]!r}, but the columns of probabilities are numbered from 0 to "
            f"{len(names) - 1}. Pass classes= to name the columns."
        )
    if unknown:
        warn(f"labels has {unknown[0]!r}, which is not among classes: no answer can match it.")
