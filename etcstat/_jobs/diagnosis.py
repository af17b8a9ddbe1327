"""Signs that a calibration will mislead or disappoint. They change its words, never its rule."""

from typing import NamedTuple

import numpy as np

from etcstat._base.arrays import Array, at_last_step
from etcstat._base.checks import RiskName, warn
from etcstat._data.names import blank_of
from etcstat._data.record import Record, lengths_of, select_rows
from etcstat._guarantee.losses import losses_of
from etcstat.pvalues._binomial import binomial_cdf

INSPECTED_ROWS, INSPECTED_STEPS = 1000, 8
FALSE_ALARM_RATE = 1e-7
WRONG_WAY_SIGMAS = 4.0


def warn_if_off_the_papers_grid(record: Record) -> None:
    first_steps = record.confidence[:INSPECTED_ROWS, 0]  # No padding, and enough to show the scale.
    if first_steps.min() < 0 or first_steps.max() > 1.001:
        warn(
            'method="paper" tries thresholds from 0 to 1, but confidence goes outside that '
            'range, so the rule may stop late. Pass grid=, or use method="auto".'
        )


def warn_if_ordered(record: Record, risk: RiskName) -> None:
    """Warn if neighbouring rows have like losses or labels far more often than by chance."""
    rows = _spread_rows(record)
    totals = losses_of(rows, risk).sum(axis=1)
    middle = np.median(totals)
    signs = {"losses": totals > middle if (totals > middle).any() else totals < middle}
    if rows.labels is not None:
        signs["labels"] = rows.labels == rows.labels[0]
    for name, marked in signs.items():
        if _is_clustered(marked):
            warn(
                f"The rows of traces are plainly ordered: neighbours have like {name}. With a "
                "fixed "
                'seed, the split of method="paper" is then not random, and the promise can fail. '
                'Shuffle the rows, pass seed=None, or use method="auto".'
            )
            return


def score_runs_backwards(record: Record, risk: RiskName) -> bool:
    """Whether, within a step, the rows with the higher scores clearly lose more."""
    rows = _spread_rows(record)
    lengths = lengths_of(rows)
    n_steps = max(int(np.median(lengths)) - 1, 1)
    steps = np.arange(0, n_steps, -(-n_steps // INSPECTED_STEPS))
    usable = steps[:, None] < lengths - 1  # (steps, rows), because long rows sum faster.
    n_usable = usable.sum(axis=1, keepdims=True)
    if not n_usable.all():
        return False
    scores = np.where(usable, rows.confidence.T[steps], np.nan)
    middle = np.take_along_axis(np.sort(scores), n_usable // 2, axis=1)
    sides = (scores > middle).astype(float) - (scores < middle)
    losses = (losses_of(rows, risk).T[steps] > 0).astype(float)
    sides, losses = (usable * (a - a.sum(axis=1)[:, None] / n_usable) for a in (sides, losses))
    by_row = (sides * losses).sum(axis=0)  # Rows are independent, and their steps are not.
    return bool(by_row.sum() > WRONG_WAY_SIGMAS * np.sqrt((by_row**2).sum()) + 1e-9)


def _spread_rows(record: Record) -> Record:
    return select_rows(record, slice(None, None, -(-len(record) // INSPECTED_ROWS)))


def _is_clustered(marked: Array) -> bool:
    rarer = marked if marked.mean() < 0.5 else ~marked
    count, pairs = int(rarer.sum()), int((rarer[1:] & rarer[:-1]).sum())
    return bool(binomial_cdf(count - pairs, count, 1 - rarer.mean()) < FALSE_ALARM_RATE)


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
