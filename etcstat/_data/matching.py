"""Predictions and labels, and the mistakes with them that would certify anything.

A sequence can only lose an answer that the full input gets right. If labels and predictions fail
to match for a clerical reason, no sequence has a loss and every rule passes.
"""

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.checks import warn
from etcstat._data.classes import is_text

# The checks below look for faults of a whole column, which a sample shows.
SAMPLED_ROWS = 20_000
ENOUGH_ROWS = 20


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
    if is_text(final) != is_text(labels):
        raise ValueError(
            f"predictions such as {final.item(0)!r} can never equal labels such as "
            f"{labels.item(0)!r}: one is text and the other is not. Convert them to one type."
        )
    if is_text(labels):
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
