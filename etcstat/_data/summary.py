"""Two figures that make a misreading of the answers plain to see."""

from typing import NamedTuple

import numpy as np

from etcstat._base.arrays import Array, at_last_step
from etcstat._base.record import Record
from etcstat._data.classes import blank_of

_MAX_COUNTED_CLASS = 2**16


class AnswerSummary(NamedTuple):
    n_classes: int | None  # Among the full-input answers and the labels; None without answers.
    accuracy: float | None  # Among labelled rows, or the mean final quality; None without either.


def summarise_answers(record: Record) -> AnswerSummary:
    n_classes = accuracy = None
    if record.predictions is not None:
        final = at_last_step(record.predictions, record.lengths)
        classes = _distinct(final)
        if record.labels is not None:
            known = slice(None) if record.unlabelled is None else ~record.unlabelled
            if len(labels := record.labels[known]):
                classes |= _distinct(labels)
                accuracy = int(np.count_nonzero(final[known] == labels)) / len(labels)
        n_classes = len(classes)
    if record.quality is not None:
        accuracy = float(at_last_step(record.quality, record.lengths).mean(dtype=np.float64))
    return AnswerSummary(n_classes, accuracy)


def _distinct(classes: Array) -> set[object]:
    if classes.dtype.kind in "biu" and classes.min() >= 0 and classes.max() < _MAX_COUNTED_CLASS:
        return set(np.flatnonzero(np.bincount(classes.astype(np.intp, copy=False))).tolist())
    values = classes if classes.dtype.kind in "UO" else np.unique(classes)
    return set(values.tolist()) - {blank_of(classes)}
