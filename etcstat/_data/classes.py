"""Predictions and labels, and the mistakes with them that would certify anything.

A sequence can only lose an answer that the full input gets right. If labels and predictions fail
to match for a clerical reason, no sequence has a loss and every rule passes.
"""

from numbers import Real
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, within
from etcstat._base.checks import warn
from etcstat._data.convert import as_array, describe_place, refuse_cells

# The checks below look for faults of a whole column, which a sample shows.
SAMPLED_ROWS = 20_000
ENOUGH_ROWS = 20


def as_classes(values: Array, name: str, lengths: Array | None = None) -> Array:
    """An array that is all numbers or all text, with no missing value outside the padding."""
    if values.dtype.kind in "OT":
        values = _from_objects(values.astype(object), name, lengths)
    if values.dtype.kind == "S":
        return np.char.decode(values, "utf-8", "surrogateescape")
    if values.dtype.kind not in "biufU":
        raise TypeError(f"{name} must hold strings, booleans or integers, not {values.dtype}.")
    if values.dtype.kind == "f":
        message = name + " is missing (NaN) at {place}. Fill it in, or drop that sequence."
        refuse_cells(values, np.isnan, lengths, message)
    return values


def as_class_column(values: Any, name: str, n: int) -> Array:
    column = as_array(values, name)
    if column.shape not in ((n,), (n, 1)):
        hint = " For one-hot rows, pass their argmax." if column.ndim == 2 else ""
        raise ValueError(
            f"{name} must have shape ({n},), one for each sequence, not {column.shape}.{hint}"
        )
    return as_classes(column.reshape(n), name)


def _from_objects(values: Array, name: str, lengths: Array | None) -> Array:
    if lengths is not None:
        values = np.where(within(lengths, values.shape[1]), values, values[:1, :1])
    kinds: list[Any] = [str, bytes, (Real, np.bool_)]
    types = set(map(type, values.flat))
    if any(all(issubclass(found, kind) for found in types) for kind in kinds):
        return np.array(values.tolist())
    expected = next((kind for kind in kinds if isinstance(values.flat[0], kind)), ())
    index = next(i for i, value in np.ndenumerate(values) if not isinstance(value, expected))
    raise ValueError(
        f"{name} has {values[index]!r} at {describe_place(index)}, but must be all strings or all "
        "numbers, with none missing. Convert or fill in such values."
    )


def check_comparable(predictions: Array, final: Array, labels: Array | None) -> None:
    """Refuse labels that cannot equal the predictions, and warn of those that seldom do."""
    sample = slice(None, None, -(-len(final) // SAMPLED_ROWS))
    predictions, final = predictions[sample], final[sample]
    if _has_fractions(final) and (labels is None or not _has_fractions(labels)):
        raise ValueError(
            f"predictions holds fractions such as {final[final != np.floor(final)][0]:g}, but "
            "must hold the predicted class at each step. Are confidence and predictions swapped?"
        )
    if labels is None:
        return
    labels = labels[sample]
    if (final.dtype.kind == "U") != (labels.dtype.kind == "U"):
        raise ValueError(
            f"predictions such as {final[0].item()!r} can never equal labels such as "
            f"{labels[0].item()!r}: one is text and the other is not. Convert them to one type."
        )
    if labels.dtype.kind == "U":
        _refuse_other_spellings(final, labels)
    if len(labels) < ENOUGH_ROWS:
        return
    if (labels != labels[0]).any() and not (final == labels).any():
        classes = np.unique(labels)
        if not np.isin(predictions, classes).any():
            raise ValueError(
                f"predictions ({_some(final)}) and labels ({_some(labels)}) have no class in "
                "common. Name the classes in the same way in both."
            )
    _warn_if_misaligned(final, labels)


def _has_fractions(values: Array) -> bool:
    return values.dtype.kind == "f" and bool((values != np.floor(values)).any())


def _some(values: Array) -> str:
    classes = np.unique(values).tolist()
    return ", ".join(map(repr, classes[:4])) + (", ..." if len(classes) > 4 else "")


def _refuse_other_spellings(final: Array, labels: Array) -> None:
    predicted, labelled = set(final.tolist()), set(labels.tolist())
    spellings = {name.strip().casefold(): name for name in sorted(predicted - labelled)}
    for label in sorted(labelled - predicted):
        if (spelling := spellings.get(label.strip().casefold())) is not None:
            raise ValueError(
                f"labels has {label!r} where predictions has {spelling!r}, so they never match. "
                "Spell each class in the same way in both."
            )


def _warn_if_misaligned(final: Array, labels: Array) -> None:
    n = len(labels)
    classes, codes = np.unique(np.concatenate([final, labels]), return_inverse=True)
    predicted, labelled = (
        np.bincount(part, minlength=len(classes)) for part in codes.reshape(2, n)
    )
    accuracy, chance = np.mean(final == labels), np.sum(predicted * labelled) / n**2

    common = max(ENOUGH_ROWS / 2, 0.02 * n)
    never_predicted = classes[(predicted == 0) & (labelled >= common)].tolist()
    never_labelled = classes[(labelled == 0) & (predicted >= common)].tolist()
    # The lead over guessing that shuffled labels could show by luck.
    luck = np.clip(2 / np.sqrt(n), 0.05, 0.2) * (1 - chance)
    if never_predicted and never_labelled:
        warn(
            f"labels often has {never_predicted[0]!r}, which is never the final prediction, and "
            f"predictions often ends in {never_labelled[0]!r}, which is never a label. If they "
            "are one class, name it in the same way in both: a certificate would be false."
        )
    elif np.count_nonzero(labelled) > 1 and accuracy < chance + luck:
        warn(
            f"The full-input accuracy is {accuracy:.1%}, and guessing would give {chance:.1%}. "
            "Check that labels and predictions are in the same order and name the classes in "
            "the same way: with misaligned labels, a certificate would be false."
        )
