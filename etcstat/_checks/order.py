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

FEWEST_DISTINCT, INSPECTED_ROWS = 10, 1000
SIGMAS = 5.0
LEAST_DRAWN_SEED = 2**32  # A larger one is taken to have been drawn for these very rows.


def check_order(record: Record, seed: object, hashes: Array | None = None) -> None:
    """`hashes` are those of the rows' scores that the digest is made of, if not the usual ones."""
    if seed is None or (isinstance(seed, Integral) and int(seed) >= LEAST_DRAWN_SEED):
        return
    rows = evenly_spaced(len(record), INSPECTED_ROWS)
    n_distinct = len(np.unique(split_hashes(record, rows) if hashes is None else hashes[rows]))
    if n_distinct < FEWEST_DISTINCT and (order := _order_of(record)):
        raise ValueError(
            f"The rows of traces are in the order of {order}, and their confidence hardly varies, "
            "so a fixed seed would not draw from them at random. Pass seed=None, or draw a seed "
            "once and keep it: seed=secrets.randbits(53)."
        )


def _order_of(record: Record) -> str | None:
    firsts = lasts = np.arange(len(record))
    if record.groups is not None:
        groups = Groups(record.groups)
        rows, ends = groups.rows_of(np.arange(len(groups))), groups.sizes.cumsum()
        firsts, lasts = rows[ends - groups.sizes], rows[ends - 1]
    # Labels arrive in any order, so while some are missing only the answers are read.
    is_whole = not n_unjudged(record)
    risks = [risk for risk in measurable_risks(record) if is_whole or risk == "disagreement"]
    # Rows far apart show a sorting, and neighbours show a pattern that repeats.
    for chosen in evenly_spaced(len(firsts), INSPECTED_ROWS), slice(INSPECTED_ROWS):
        first, last = (select_rows(record, rows[chosen]) for rows in (firsts, lasts))
        for risk in risks:
            totals, last_totals = (losses_of(rows, risk).sum(axis=1) for rows in (first, last))
            if abs(_likeness(totals > np.median(totals))) > SIGMAS:
                return "their losses"
            signs = np.sign(totals - last_totals)
            if abs(signs.sum()) > SIGMAS * np.sqrt(np.count_nonzero(signs)):
                return "their losses within each group"
        for name, values in (
            ("labels", first.labels if is_whole else None),
            ("cohorts", first.cohorts),
        ):
            if values is not None and _likeness(values == values[0]) > SIGMAS:
                return f"their {name}"
    return None


def _likeness(marked: Array) -> float:
    """The z-score of the runs test: how much more often than by chance neighbours are alike."""
    n, pairs = len(marked), 2.0 * marked.sum() * (~marked).sum()
    if pairs <= n:
        return 0.0
    changes = np.count_nonzero(marked[1:] != marked[:-1])
    variance = pairs * (pairs - n) / (n**2 * (n - 1))
    # With few marks, one pair of neighbours would already look significant.
    return float((pairs / n - changes) / np.sqrt(max(variance, 1.0)))
