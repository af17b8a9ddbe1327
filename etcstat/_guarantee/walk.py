"""The fixed-sequence test of one list of candidates. docs/guarantee.md has the proof.

It needs two things of its callers. The candidates and their order are fixed without the test rows,
and the counts are those of the test rows.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from etcstat._base.arrays import Array
from etcstat._guarantee.claims import Check
from etcstat._guarantee.columns import promised_columns
from etcstat._guarantee.counting import Counted
from etcstat.pvalues._sums import Sums


class Verdict(NamedTuple):
    level: float  # The chance, at most, that this walk alone passes a bad candidate.
    n_passed: int
    last_passed: Counted | None
    first_failed: Counted | None


def walk(candidates: Iterable[Counted], checks: Sequence[Check], level: float) -> Verdict:
    """Test the candidates in order, and stop for good at the first that fails any claim."""
    checks = [check.at_level(level) for check in checks]
    n_passed, last_passed = 0, None
    for batch in candidates:
        fails = np.zeros(len(batch.thresholds), bool)
        for check, counts in zip(checks, batch.counts, strict=True):
            fails |= fails_claim(check, batch.thresholds, counts)
        stop = int(fails.argmax()) if fails.any() else len(fails)
        n_passed += stop
        if stop > 0:
            last_passed = batch.select(slice(stop - 1, stop))
        if stop < len(fails):
            return Verdict(level, n_passed, last_passed, batch.select(slice(stop, stop + 1)))
    return Verdict(level, n_passed, last_passed, None)


def fails_claim(check: Check, thresholds: Array, counts: Sums) -> Array:
    """Which candidates fail the claim's test in some column that it promises."""
    promised = promised_columns(thresholds, check.claim.control, counts.n.shape[1])
    fails = np.zeros(promised.shape, bool)
    fails[promised] = ~check.test.passes(Sums(*(field[promised] for field in counts)))
    return np.any(fails, axis=1)
