"""Predictions and labels that cannot be compared, or that seldom match for a clerical reason."""

import numpy as np

from etcstat._base.arrays import Array, at_last_step, within
from etcstat._base.record import Record
from etcstat._data.classes import is_missing, is_text
from etcstat._data.convert import show
from etcstat._data.suspect.census import ClassCensus, misspelt_pairs
from etcstat._data.suspect.sample import ENOUGH_ROWS, sample_rows

_CELLS = 20_000  # For the checks that read every step.


def check_answers(record: Record) -> str | None:
    if record.predictions is None or record.quality is not None:
        return None
    few = sample_rows(record, cells=_CELLS)
    _refuse_continuous(few)
    if record.labels is None:
        return _spelling_between_steps(few)
    if is_text(record.predictions) != is_text(record.labels):
        raise ValueError(
            f"predictions ({_some(record.predictions[:, 0])}) can never equal labels "
            f"({_some(record.labels)}): one is text and the other is not. Convert them to one type."
        )
    census = ClassCensus()
    census.count(record)
    if not census.right:
        if census.misspelt.total() > 1 and (finding := census.finding()):
            raise ValueError(finding)
        if census.rows >= ENOUGH_ROWS and len(census.labels) > 1:
            _refuse_other_classes(record.predictions, record.labels)
    if census.rows == 0 and len(record) >= ENOUGH_ROWS:
        return (
            f"labels is missing in all {len(record):,} rows, so every change of answer counts as "
            "a loss. If there are no labels, leave the argument out."
        )
    return census.finding() or _spelling_between_steps(few)


def _refuse_continuous(record: Record) -> None:
    """Estimates or scores in place of classes. A few fractions are just wrong answers."""
    predictions, labels = record.predictions, record.labels
    if predictions is None or predictions.dtype.kind != "f":
        return
    final = at_last_step(predictions, record.lengths)
    rows = _is_fraction(final)
    many = rows.sum() >= ENOUGH_ROWS
    if rows.sum() < 2 or rows.mean() <= (0.25 if many else 0.5):
        return
    if labels is not None and np.mean(final[rows] == labels[rows]) >= 0.1:
        return
    moves = (predictions[:, 1:] != predictions[:, :-1])[_inside(record)[:, 1:] & rows[:, None]]
    never_settles = moves.sum() > 0.7 * moves.size
    others_are_whole = not _is_fraction(record.confidence[:, 0] if labels is None else labels).any()
    if never_settles or (many and rows.mean() > 0.5 and others_are_whole):
        raise ValueError(
            f"predictions holds continuous values such as {final[rows][0]:g}, but must hold the "
            "predicted class at each step. Are confidence and predictions swapped? For "
            "regression, use Traces.from_quality(confidence, 1 - np.minimum(abs(error) / cap, 1))."
        )


def _refuse_other_classes(predictions: Array, labels: Array) -> None:
    answers = predictions[~is_missing(predictions)]
    if len(answers) and set(labels.tolist()).isdisjoint(answers.tolist()):
        raise ValueError(
            f"predictions ({_some(answers)}) and labels ({_some(labels)}) have no class in "
            "common. Name the classes in the same way in both."
        )


def _spelling_between_steps(record: Record) -> str | None:
    predictions = record.predictions
    if predictions is None or not is_text(predictions):
        return None
    final = at_last_step(predictions, record.lengths)
    rows, steps = np.nonzero((predictions != final[:, None]) & _inside(record))
    for (early, last), count in misspelt_pairs(predictions[rows, steps], final[rows]).most_common():
        if len(early) > 1 or len(last) > 1:  # "c" and "C" may well be two classes.
            return (
                f"predictions has {show(early)} before a final {show(last)} at {count:,} steps of "
                f"{len(record):,} sequences, which counts as a change of answer. If they are one "
                "class, spell it in one way."
            )
    return None


def _inside(record: Record) -> Array:
    if record.lengths is None:
        return np.ones(record.confidence.shape, bool)
    return within(record.lengths, record.n_steps)


def _is_fraction(values: Array) -> Array:
    return values != np.floor(values) if values.dtype.kind == "f" else np.zeros(len(values), bool)


def _some(values: Array) -> str:
    classes = np.unique(values[~is_missing(values)]).tolist()
    return ", ".join(map(show, classes[:4])) + (", ..." if len(classes) > 4 else "")
