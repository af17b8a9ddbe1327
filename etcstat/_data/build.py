"""The checked record behind each constructor of `Traces`."""

from typing import Any, NamedTuple

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.checks import warn
from etcstat._base.record import Record, replaced
from etcstat._data.classes import as_classes, as_column, blank_of, is_missing, is_text
from etcstat._data.convert import as_floats, as_lengths, as_sequences, as_step_names
from etcstat._data.losses import as_custom_losses, as_quality
from etcstat._data.probabilities import Score, as_class_names, check_labels_are_classes, summarise
from etcstat._data.sequences import per_step, read_sequences, refuse_nan, refuse_steps_first
from etcstat._data.suspect import inspect
from etcstat._data.suspect.frames import check_columns
from etcstat._data.suspect.padding import check_padded_votes
from etcstat._data.votes import count_votes


class Shared(NamedTuple):
    """The arguments that all constructors have, as the user gave them."""

    lengths: Any
    groups: Any
    cohorts: Any
    cost: Any


def from_answers(confidence: Any, predictions: Any, labels: Any, shared: Shared) -> Record:
    record = _with_answers(read_sequences(confidence, labels, *shared), predictions, labels)
    return _inspected(record, shared, confidence=confidence, predictions=predictions, labels=labels)


def from_probabilities(
    probabilities: Any, labels: Any, score: Score, classes: Any, shared: Shared
) -> Record:
    array, found = as_sequences(probabilities, "probabilities")
    if array.ndim != 3 or array.size == 0:
        raise ValueError(
            "probabilities must have shape (n, T, K), for n sequences, T steps and K classes, "
            f"none of them 0, not {array.shape}."
        )
    refuse_steps_first(
        array.shape, "probabilities", labels, shared.lengths, shared.groups, shared.cohorts
    )
    lengths = as_lengths(shared.lengths, found, array.shape)
    confidence, columns = summarise(array, lengths, score)
    names = as_class_names(classes, array.shape[2])
    record = read_sequences(confidence, None, *shared._replace(lengths=lengths))
    record = _with_answers(record, names[columns], labels)
    stray = check_labels_are_classes(record.labels, names, stated=classes is not None)
    inspect(record, {"labels": labels} | shared._asdict(), stray)
    return record


def from_votes(answers: Any, labels: Any, shared: Shared) -> Record:
    votes = count_votes(answers, labels, shared.lengths)
    refuse_steps_first(votes.leads.shape, "answers", votes.labels, shared.groups, shared.cohorts)
    record = read_sequences(votes.leads, None, *shared._replace(lengths=votes.lengths))
    record = _with_answers(record, votes.leaders, votes.labels)
    padding = check_padded_votes(replaced(record, predictions=votes.samples))
    inspect(record, {"answers": answers, "labels": labels} | shared._asdict(), padding)
    return record


def from_quality(
    confidence: Any, quality: Any, predictions: Any, binary: bool | None, shared: Shared
) -> Record:
    record = read_sequences(confidence, None, *shared)
    values = as_quality(per_step(record, quality, "quality"), record.lengths, binary)
    record = replaced(record, quality=values)
    if predictions is not None:
        record = _with_answers(record, predictions, None)
    return _inspected(
        record, shared, confidence=confidence, quality=quality, predictions=predictions
    )


def from_losses(confidence: Any, losses: Any, binary: bool | None, shared: Shared) -> Record:
    record = read_sequences(confidence, None, *shared)
    values = as_custom_losses(per_step(record, losses, "losses"), record.lengths, binary)
    record = replaced(record, custom_losses=values)
    return _inspected(record, shared, confidence=confidence, losses=losses)


def from_fields(fields: dict[str, Any], binary: bool | None) -> Record:
    """From what a table or an archive held."""
    confidence, predictions = fields["confidence"], fields.get("predictions")
    shared = Shared(*map(fields.get, Shared._fields))
    if fields.get("quality") is not None:
        record = from_quality(confidence, fields["quality"], predictions, binary, shared)
    elif predictions is None:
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
    if finding := check_columns({"scores": scores}):
        warn(finding)
    return confidence


def _inspected(record: Record, shared: Shared, **arguments: Any) -> Record:
    inspect(record, arguments | shared._asdict())
    return record


def _with_answers(record: Record, predictions: Any, labels: Any) -> Record:
    predictions = per_step(record, predictions, "predictions")
    predictions = as_classes(predictions, "predictions", record.lengths)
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
