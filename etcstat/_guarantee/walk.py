"""The guarantee: a fixed-sequence test of candidate rules. docs/guarantee.md has the proof.

It needs two things of its callers. The candidates and their order are fixed without the test rows,
and the counts are those of the test rows.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.options import Control
from etcstat._guarantee.counts import Counts
from etcstat._guarantee.significance import RiskTest


class Counted(NamedTuple):
    """Consecutive candidates, one in each row, and what they do on the test rows.

    Column t of the counts covers the sequences cut short by step t + 1, except that the last column
    covers all sequences. For marginal control, the counts may have that column alone.
    """

    thresholds: Array
    halts: Array
    losses: Array
    gains: Array

    def candidate(self, index: int) -> "Counted":
        return Counted(*(part[index : index + 1] for part in self))


class Verdict(NamedTuple):
    n_passed: int
    last_passed: Counted | None
    first_failed: Counted | None


def tested_steps(candidates: Counted, control: Control) -> Array:
    """Where each candidate must pass.

    This depends on thresholds alone, never on counts: a step at which no test row has halted is
    tested all the same, and fails, because rare halts can be mostly wrong.
    """
    tested = np.zeros(candidates.halts.shape, bool)
    if control == "conditional":
        tested |= np.logical_or.accumulate(candidates.thresholds < np.inf, axis=1)
    tested[:, -1] = True
    return tested


def walk(sequence: Iterable[Counted], test: RiskTest, control: Control) -> Verdict:
    """Test the candidates in order, and stop for good at the first that fails."""
    n_passed, last_passed = 0, None
    for batch in sequence:
        passes = test.passes(Counts.of_whole_losses(*batch[1:]))
        fails: Array = np.any(tested_steps(batch, control) & ~passes, axis=1)
        n_before_failure = int(fails.argmax()) if fails.any() else len(fails)
        n_passed += n_before_failure
        if n_before_failure > 0:
            last_passed = batch.candidate(n_before_failure - 1)
        if fails.any():
            return Verdict(n_passed, last_passed, batch.candidate(n_before_failure))
    return Verdict(n_passed, last_passed, None)
