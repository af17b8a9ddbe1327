"""Rows that a fixed seed would not split at random: plainly ordered, with scores that hardly vary.

Such scores give the split's digest too few values, so the seed picks the same positions each time.
"""

from numbers import Integral

import numpy as np

from etcstat._base.arrays import Array
from etcstat._data.hashes import split_hashes
from etcstat._data.labels import n_unjudged
from etcstat._data.record import Groups, Record, evenly_spaced, select_rows
from etcstat._guarantee.losses import losses_of, measurable_risks

INSPECTED_ROWS = 1000
FEWEST_DIGESTS = 3500  # About as many as ten distinct rows give.
SIGMAS = 5.0
LEAST_DRAWN_SEED = 2**32  # A larger one is taken to have been drawn for these very rows.


def check_order(record: Record, seed: object, hashes: Array | None = None) -> None:
    """`hashes` are those of the rows' scores that the digest is made of, if not the usual ones."""
    if seed is None or (isinstance(seed, Integral) and int(seed) >= LEAST_DRAWN_SEED):
        return
    rows = evenly_spaced(len(record), INSPECTED_ROWS)
    inspected = split_hashes(record, rows) if hashes is None else hashes[rows]
    if not _digest_varies(inspected) and (order := _order_of(record)):
        raise ValueError(
            f"The rows of traces are in the order of {order}, and their confidence hardly varies, "
            "so a fixed seed would not draw from them at random. Pass seed=None, or draw a seed "
            "once and keep it: seed=secrets.randbits(53)."
        )


def _digest_varies(hashes: Array) -> bool:
    """Between samples, a count of k takes about √(2πk) values. The others fix the largest."""
    counts = np.sort(np.unique(hashes, return_counts=True)[1])[:-1]
    return bool(np.log(2 * np.pi * counts).sum() / 2 >= np.log(FEWEST_DIGESTS))


def _order_of(record: Record) -> str | None:
    groups = Groups(np.arange(len(record)) if record.groups is None else record.groups)
    # Labels arrive in any order, so while some are missing only the answers are read.
    is_whole = not n_unjudged(record)
    risks = [risk for risk in measurable_risks(record) if is_whole or risk == "disagreement"]
    # Rows far apart show a sorting, and neighbours show a pattern that repeats.
    neighbours = np.arange(min(len(groups), INSPECTED_ROWS))
    for chosen in evenly_spaced(len(groups), INSPECTED_ROWS), neighbours:
        sample, sizes = select_rows(record, groups.rows_of(chosen)), groups.sizes[chosen]
        starts = sizes.cumsum() - sizes
        for risk in risks:
            totals = losses_of(sample, risk).sum(axis=1)
            if _differ_by_place(totals, starts, sizes):
                return "their losses within each group"
            means = np.add.reduceat(totals, starts) / sizes
            if abs(_likeness(means > np.median(means))) > SIGMAS:
                return "their losses"
        columns = {"labels": sample.labels if is_whole else None, "cohorts": sample.cohorts}
        for name, values in columns.items():
            if values is not None and _likeness(values[starts] == values[0]) > SIGMAS:
                return f"their {name}"
    return None


def _differ_by_place(totals: Array, starts: Array, sizes: Array) -> bool:
    """A sign test of each place in a group against its first, and from its end against its last."""
    for ends in starts, starts + sizes - 1:
        anchors = ends.repeat(sizes)
        places = abs(np.arange(len(totals)) - anchors)
        signs = np.sign(totals - totals[anchors])
        leads, n_unequal = np.bincount(places, signs), np.bincount(places, abs(signs))
        if (abs(leads) > SIGMAS * np.sqrt(n_unequal)).any():
            return True
    return False


def _likeness(marked: Array) -> float:
    """The z-score of the runs test: how much more often than by chance neighbours are alike."""
    n, pairs = len(marked), 2.0 * marked.sum() * (~marked).sum()
    if pairs <= n:
        return 0.0
    changes = np.count_nonzero(marked[1:] != marked[:-1])
    variance = pairs * (pairs - n) / (n**2 * (n - 1))
    # With few marks, one pair of neighbours would already look significant.
    return float((pairs / n - changes) / np.sqrt(max(variance, 1.0)))
