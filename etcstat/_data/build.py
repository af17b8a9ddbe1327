"""The record behind each constructor of `Traces`, from the arguments that it was `given`."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from etcstat._base.arrays import (
    Array,
    as_array,
    as_floats,
    as_scalar,
    at_last_step,
    row_chunks,
    show,
    within,
)
from etcstat._base.checks import check_flag
from etcstat._base.limits import check_steps
from etcstat._data.contents import label_names
from etcstat._data.labels import (
    given_grades,
    marked_missing,
    merged_labels,
    unjudged,
    with_grades,
    with_marks_restored,
    with_marks_settled,
)
from etcstat._data.names import (
    as_class,
    as_classes,
    as_column,
    as_names,
    blank_of,
    is_missing,
    is_text,
)
from etcstat._data.record import FIELDS, Record, as_unpadded, replaced, select_rows, set_fields
from etcstat._data.sequences import (
    as_lengths,
    as_sequences,
    as_step_names,
    padded_confidence,
    per_step,
    refuse_cells,
    refuse_steps_first,
    without_padding,
)
from etcstat._data.spelling import is_mark
from etcstat._data.votes import count_votes

Score: TypeAlias = Callable[[Any], Any]
Given: TypeAlias = dict[str, Any]  # By name. Fields that were not given are absent.

SUM_TOLERANCE = 0.03  # Room for half precision, and for rounding to two decimals.

# How to bring each into [0, 1].
_LOSSES = (
    "Count improvements as 0, then divide the losses and alpha by the largest loss that is "
    "possible (not the largest that you saw): losses / 100 for percentages."
)
_QUALITY = (
    "Scale it by the worst and best that are possible, not those that you saw: quality / 100 for "
    "percentages, or 1 - np.minimum(abs(error) / cap, 1) for errors, with a cap chosen beforehand."
)


def from_answers(given: Given) -> Record:
    return _with_answers(_read_sequences(given), given.get("predictions"), given.get("labels"))


def from_probabilities(given: Given, score: Score, classes: Any) -> tuple[Record, str | None]:
    """The record, and a sentence if a label is no class."""
    array, found = as_sequences(given["probabilities"], "probabilities")
    if array.ndim != 3 or array.size == 0:
        raise ValueError(
            "probabilities must have shape (n, T, K), for n sequences, T steps and K classes, "
            f"none of them 0, not {array.shape}."
        )
    refuse_steps_first(array.shape, "probabilities", given)
    lengths = as_lengths(given.get("lengths"), found, array.shape)
    confidence, columns = _summarise(array, lengths, score)
    names = _as_class_names(classes, array.shape[2])
    record = _from_summary(given, confidence, names[columns], lengths)
    return record, _check_labels_are_classes(record.labels, names, stated=classes is not None)


def from_votes(given: Given) -> tuple[Record, Array]:
    """The record, and the (n, T) samples themselves."""
    votes = count_votes(given["answers"], given.get("labels"), given.get("lengths"))
    given = given | {"labels": votes.labels}
    refuse_steps_first(votes.leads.shape, "answers", given)
    return _from_summary(given, votes.leads, votes.leaders, votes.lengths), votes.samples


def _from_summary(
    given: Given, confidence: Array, predictions: Array, lengths: Array | None
) -> Record:
    if lengths is not None:
        given = given | {"lengths": lengths}
    return from_answers(given | {"confidence": confidence, "predictions": predictions})


def from_quality(given: Given, binary: bool | None) -> Record:
    record = _read_sequences(given)
    grades = per_step(record, given["quality"], "quality")
    if "predictions" in given:
        record = _with_answers(record, given["predictions"], None)
    return _with_quality(record, grades, binary)


def from_losses(given: Given, binary: bool | None) -> Record:
    record = _read_sequences(given)
    values = per_step(record, given["losses"], "losses")
    return replaced(record, custom_losses=_as_custom_losses(values, record.lengths, binary))


def from_fields(given: Given, binary: bool | None) -> Record:
    """From what a table or an archive held."""
    given = {name: values for name, values in given.items() if values is not None}
    if "quality" in given:
        quality = given["quality"]
        if "ungraded" in given:
            binary = quality.dtype == bool if binary is None else binary
            quality = marked_missing(quality, given["ungraded"])
        record = from_quality(given | {"quality": quality, "labels": None}, binary)
        record = replaced(record, _presumed_quality=bool(given.get("presumed_quality")))
    elif "predictions" not in given:
        record = from_losses(given, binary)
    elif binary is not None or "losses" in given:
        raise ValueError("Predictions cannot go with losses or binary=. Keep one or the other.")
    else:
        record = from_answers(given)
    steps = as_step_names(given.get("step_names"))
    if steps is not None and len(steps) != record.n_steps:
        raise ValueError(f"step_names must name each of the {record.n_steps} steps.")
    if given.get("are_ends_stated"):
        record = as_unpadded(record)
    return replaced(record, _table_steps=steps, _unread_groups=given.get("unread_groups"))


def with_labels(record: Record, rows: Array, labels: Any) -> Record:
    """What is missing in `labels` leaves the record as it was."""
    if record.custom_losses is not None:
        raise ValueError("These traces have their own losses, so they take no labels.")
    if len(rows) == 0:
        return record
    if record.quality is None:
        names = label_names(labels, len(rows))
        record = with_marks_restored(record)
        record = _with_answers(record, record.predictions, merged_labels(record, rows, names))
        is_judged = ~unjudged(record)[rows] & [as_class(name) is not None for name in names]
        _refuse_nothing_new(bool(is_judged.any()))
    else:
        chosen = select_rows(record, rows)
        given = _as_shares(per_step(chosen, labels, "labels"), "labels", chosen.lengths, _QUALITY)
        is_judged = np.asarray(~np.isnan(given).all(axis=1))
        if chosen.ungraded is not None and chosen.ungraded.any():
            is_new = chosen.ungraded | (given != chosen.quality)
            _refuse_nothing_new(bool((is_new & ~np.isnan(given)).any()))
        if record.binary:
            _refuse_fractions(given, "labels", chosen.lengths)
        grades = given_grades(record)
        grades[rows] = np.where(np.isnan(given), grades[rows], given)
        record = with_grades(record, grades, binary=record.binary)
    asked = np.zeros(len(record), bool) if record._asked is None else record._asked.copy()
    asked[rows[is_judged]] = True
    return replaced(record, _asked=asked)


class NothingNewError(ValueError):
    """A loop that asks for these rows would never end."""


def _refuse_nothing_new(has_any: bool) -> None:
    if not has_any:
        raise NothingNewError(
            "labels adds nothing to these rows. If what they lack cannot be judged, stop asking "
            "and calibrate: it counts as the worst case."
        )


def other_confidence(record: Record, scores: Any) -> Array:
    confidence = as_floats(per_step(record, scores, "scores"), "scores")
    return _without_nan(confidence, record.lengths, "scores")


def _with_answers(record: Record, predictions: Any, labels: Any) -> Record:
    predictions = per_step(record, predictions, "predictions")
    predictions = as_classes(predictions, "predictions", record.lengths)
    if labels is None:
        return replaced(record, predictions=predictions)
    labels = as_column(labels, "labels", len(record))
    if labels.dtype.kind == "O" and not is_text(predictions):
        labels[[isinstance(label, str) and is_mark(label) for label in labels]] = None
    labels = as_classes(labels, "labels")
    missing = is_missing(labels)
    if is_text(labels) != is_text(predictions):  # Blanks alone have no type of their own.
        if missing.all():
            labels = np.full(labels.shape, blank_of(predictions))
        elif is_missing(predictions).all():
            predictions = np.full(predictions.shape, blank_of(labels))
    unlabelled = missing if missing.any() else None
    record = replaced(record, predictions=predictions, labels=labels, unlabelled=unlabelled)
    return with_marks_settled(record)


def _read_sequences(given: Given) -> Record:
    """A record that still lacks its answers, quality or losses."""
    array, found = as_sequences(given["confidence"], "confidence")
    refuse_steps_first(array.shape, "confidence", given)
    confidence, lengths = padded_confidence(array, found, given.get("lengths"), "confidence")
    check_steps(confidence.shape[1], "confidence")
    record = Record()
    set_fields(record, confidence=_without_nan(confidence, lengths, "confidence"), lengths=lengths)
    set_fields(record, model=as_model_name(given.get("model")))
    set_fields(record, _literal_labels=not check_flag(given.get("marks", True), "marks"))
    if lengths is None and given.get("lengths") is not None:
        record = as_unpadded(record)
    for name, field in FIELDS.items():
        if name in given and field.type in ("name", "id"):
            set_fields(record, **{name: as_names(given[name], name, len(record))})
    if "cost" in given:
        set_fields(record, cost=_as_cost(record, given["cost"]))
    if "probe_cost" in given:
        reading = np.zeros(record.n_steps) if record.cost is None else record.cost
        set_fields(record, cost=reading, probe_cost=_as_probe_cost(record, given["probe_cost"]))
    return record


def as_model_name(model: Any) -> str | None:
    """None also for "unnamed", which only says that a recording has no name."""
    if model is None:
        return None
    if not isinstance(model, str) or not model:
        raise TypeError(f'model must be a name, such as "cascade-v3", not {show(model)}.')
    return None if model == "unnamed" else model


def _without_nan(confidence: Array, lengths: Array | None, name: str) -> Array:
    """No rule reads the confidence of a last step, so there it may be missing."""
    if lengths is None and not np.isnan(confidence.min()):
        return confidence
    message = (
        " is NaN at {place}. If that is padding, pass lengths=; "
        "if the model gave no score there, use -inf."
    )
    last = np.full(len(confidence), confidence.shape[1] - 1) if lengths is None else lengths - 1
    refuse_cells(confidence, np.isnan, last, name + message)
    if len(rows := np.flatnonzero(np.isnan(at_last_step(confidence, lengths)))):
        confidence = confidence.copy()
        confidence[rows, last[rows]] = -np.inf
    return confidence


def _by_step(record: Record, values: Any, name: str) -> Array:
    """Floats of shape (T,) or (n, T)."""
    array, _ = as_sequences(values, name)
    if array.ndim < 2 and array.shape != (record.n_steps,):
        raise ValueError(
            f"{name} must have shape ({record.n_steps},) or {record.confidence.shape}, "
            f"not {array.shape}."
        )
    return as_floats(array.copy() if array.ndim == 1 else per_step(record, values, name), name)


def _as_probe_cost(record: Record, values: Any) -> Array:
    if as_sequences(values, "probe_cost")[0].ndim == 0:
        values = np.full(record.n_steps, as_floats(values, "probe_cost"))
    prices = _by_step(record, values, "probe_cost")
    message = "probe_cost is {value:g} at {place}, but must be finite, and not negative."
    lengths = record.lengths if prices.ndim == 2 else None
    refuse_cells(np.atleast_2d(prices), lambda p: ~np.isfinite(p) | (p < 0), lengths, message)
    return prices


def _as_cost(record: Record, values: Any) -> Array:
    cost = _by_step(record, values, "cost")

    def is_not_cumulative(chunk: Array) -> Array:
        return ~np.isfinite(chunk) | (chunk < np.insert(chunk[:, :-1], 0, 0, axis=1))

    message = (
        "cost is {value:g} at {place}, but must be finite, not negative, and never fall. "
        "It is cumulative: for the costs of single steps, pass their np.cumsum."
    )
    lengths = record.lengths if cost.ndim == 2 else None
    refuse_cells(np.atleast_2d(cost), is_not_cumulative, lengths, message)
    return cost


def _summarise(probabilities: Array, lengths: Array | None, score: Score) -> tuple[Array, Array]:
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
        "probabilities sums to {value:.3g} at {place}, not 1. If exactly one class is right, put "
        "the classes on the last axis, as shares (probabilities / 100 for percentages), with 0 for "
        "those that a question lacks: np.nan_to_num(probabilities). If several may be right, as "
        "with a sigmoid for each, do not normalise them: grade each step's set of classes, and use "
        "Traces.from_quality. If that step is padding, pass lengths=."
    )
    refuse_cells(totals, lambda total: ~(abs(total - 1) <= SUM_TOLERANCE), None, message)
    return confidence, columns


def _as_class_names(classes: Any, n_classes: int) -> Array:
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


def _check_labels_are_classes(labels: Array | None, names: Array, *, stated: bool) -> str | None:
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


def _as_custom_losses(values: Array, lengths: Array | None, binary: bool | None) -> Array:
    is_binary = _is_binary(values, binary)
    if not (is_binary and values.dtype == bool):
        values = _as_shares(values, "losses", lengths, _LOSSES)
        missing = (
            "losses is NaN at {place}. Give every step a loss, which may be 1 where it is not "
            "known, or pass lengths= for padding."
        )
        refuse_cells(values, np.isnan, lengths, missing)
        if is_binary:
            _refuse_fractions(values, "losses", lengths)
            values = values.astype(bool)
    not_zero = (
        "losses is {value} at the last step of {place}, but reading everything must lose nothing. "
        "Pass max(0, loss - loss at the last step)."
    )
    refuse_cells(at_last_step(values, lengths), lambda chunk: chunk != 0, None, not_zero)
    return values


def _with_quality(record: Record, values: Array, binary: bool | None) -> Record:
    if (is_binary := _is_binary(values, binary)) and values.dtype == bool:
        return replaced(record, quality=values)
    grades = _as_shares(values, "quality", record.lengths, _QUALITY)
    if is_binary:
        _refuse_fractions(grades, "quality", record.lengths)
    return with_grades(record, grades, binary=is_binary)


def _is_binary(values: Array, binary: bool | None) -> bool:
    """Only the type or `binary` says so: a sample of zeros and ones proves nothing."""
    if binary is not None:
        return check_flag(binary, "binary")
    if values.dtype.kind == "O":
        return all(isinstance(as_scalar(value), bool | None) for value in values.flat)
    return values.dtype.kind == "b"


def _as_shares(values: Array, name: str, lengths: Array | None, scaling: str) -> Array:
    shares = as_floats(values, name)
    outside = " is {value:g} at {place}, outside [0, 1]. "
    refuse_cells(shares, lambda chunk: (chunk < 0) | (chunk > 1), lengths, name + outside + scaling)
    return shares


def _refuse_fractions(shares: Array, name: str, lengths: Array | None) -> None:
    fraction = " is {value:g} at {place}, but binary=True allows only 0 and 1. Pass binary=False."
    refuse_cells(shares, lambda chunk: (chunk > 0) & (chunk < 1), lengths, name + fraction)
