"""The checked record behind each constructor of `Traces`."""

from typing import Any, NamedTuple

import numpy as np

from etcstat._base.arrays import Array, at_last_step
from etcstat._base.record import Record, replaced
from etcstat._data.classes import as_classes, as_column, blank_of, is_missing, is_text
from etcstat._data.convert import as_floats, as_lengths, as_sequences, as_step_names
from etcstat._data.losses import as_custom_losses, as_quality
from etcstat._data.matching import check_comparable
from etcstat._data.probabilities import Score, as_class_names, check_labels_are_classes, summarise
from etcstat._data.sequences import per_step, read_sequences, refuse_nan


class Shared(NamedTuple):
    """The arguments that all constructors have, as the user gave them."""

    lengths: Any
    groups: Any
    cohorts: Any
    cost: Any


def from_answers(confidence: Any, predictions: Any, labels: Any, shared: Shared) -> Record:
    record = _with_answers(read_sequences(confidence, *shared), predictions, labels)
    assert record.predictions is not None
    final = at_last_step(record.predictions, record.lengths)
    known = slice(None) if record.unlabelled is None else ~record.unlabelled
    if len(final[known]):
        truth = None if record.labels is None else record.labels[known]
        check_comparable(record.predictions[known], final[known], truth)
    return record


def from_probabilities(
    probabilities: Any, labels: Any, score: Score, classes: Any, shared: Shared
) -> Record:
    array, found = as_sequences(probabilities, "probabilities")
    if array.ndim != 3 or array.size == 0:
        raise ValueError(
            "probabilities must have shape (n, T, K), for n sequences, T steps and K classes, "
            f"none of them 0, not {array.shape}."
        )
    lengths = as_lengths(shared.lengths, found, array.shape)
    confidence, columns = summarise(array, lengths, score)
    names = as_class_names(classes, array.shape[2])
    if labels is not None:
        labels = as_classes(as_column(labels, "labels", len(array)), "labels")
        check_labels_are_classes(labels[~is_missing(labels)], names, stated=classes is not None)
    return from_answers(confidence, names[columns], labels, shared._replace(lengths=lengths))


def from_quality(
    confidence: Any, quality: Any, predictions: Any, binary: bool | None, shared: Shared
) -> Record:
    record = read_sequences(confidence, *shared)
    quality = as_quality(per_step(record, quality, "quality"), record.lengths, binary)
    if predictions is not None:
        record = _with_answers(record, predictions, None)
    return replaced(record, quality=quality)


def from_losses(confidence: Any, losses: Any, binary: bool | None, shared: Shared) -> Record:
    record = read_sequences(confidence, *shared)
    losses = as_custom_losses(per_step(record, losses, "losses"), record.lengths, binary)
    return replaced(record, custom_losses=losses)


def from_fields(fields: dict[str, Any], binary: bool | None) -> Record:
    """From what a table or an archive held."""
    confidence, predictions = fields["confidence"], fields.get("predictions")
    shared = Shared(*map(fields.get, Shared._fields))
    if predictions is None:
        record = from_losses(confidence, fields["losses"], binary, shared)
    elif binary is not None or fields.get("losses") is not None:
        raise ValueError("Predictions cannot go with losses or binary=. Keep one or the other.")
    else:
        record = from_answers(confidence, predictions, fields.get("labels"), shared)
    step_names = as_step_names(fields.get("step_names"))
    if step_names is not None and len(step_names) != record.n_steps:
        raise ValueError(f"step_names must name each of the {record.n_steps} steps.")
    score = fields.get("score")
    score = str(score) if score is not None and score.ndim == 0 else None
    return replaced(record, score=score, step_names=step_names)


def other_confidence(record: Record, scores: Any) -> Array:
    confidence = as_floats(per_step(record, scores, "scores"), "scores")
    refuse_nan(confidence, record.lengths, "scores")
    return confidence


def _with_answers(record: Record, predictions: Any, labels: Any) -> Record:
    predictions = as_classes(per_step(record, predictions, "predictions"), "predictions")
    if labels is None:
        return replaced(record, predictions=predictions)
    labels = as_classes(as_column(labels, "labels", len(record)), "labels")
    missing = is_missing(labels)
    if is_text(labels) != is_text(predictions):  # Blanks alone have no type of their own.
        if missing.all():
            labels = np.full(labels.shape, blank_of(predictions))
        elif is_missing(predictions).all():
            predictions = np.full(predictions.shape, blank_of(labels))
    unlabelled = missing if missing.any() else None
    return replaced(record, predictions=predictions, labels=labels, unlabelled=unlabelled)
