"""The fixed-sequence test of one list of candidates. docs/guarantee.md has the proof.

It needs two things of its callers. The candidates and their order are fixed without the test rows,
and the sums are those of the test rows.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from etcstat._base import spacing
from etcstat._base.arrays import Array
from etcstat._data.record import lengths_of
from etcstat._guarantee.counting import (
    OVERALL,
    Counted,
    count_each,
    count_single,
    least_scores,
    promised_columns,
    share_read,
)
from etcstat._guarantee.risks import Hypotheses, Hypothesis, are_marginal
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.screening import Proposal
from etcstat._learned.scorer import Scorer
from etcstat.pvalues._inversion import SMALLEST
from etcstat.pvalues._sums import Sums

# The counts of a long list of long candidates can outweigh the rows. So they are kept only up to
# this many cells, or this share of the rows' cells.
FREELY_KEPT_CELLS, KEPT_SHARE = 2**17, 1 / 8


@dataclass(frozen=True)
class FixedSequenceResult:
    """What the test rows say of one list of candidates."""

    tested: Sample
    hypotheses: Hypotheses
    level: float  # The chance, at most, that this test alone passes a bad candidate.
    n_passed: int = 0
    last_passed: Counted | None = None
    first_failed: Counted | None = None
    counted: tuple[Counted, ...] = ()  # The batches that were tested, if they are kept.
    proposal: Proposal | None = None  # From which they can be counted again.

    @property
    def alpha(self) -> float:
        return self.hypotheses[0].alpha

    @property
    def scorer(self) -> Scorer | None:
        return None if self.last_passed is None else self.tested.scorer

    @property
    def thresholds(self) -> Array:
        """The last candidate that passed, or else the rule that never stops early."""
        if self.last_passed is not None:
            return self.last_passed.thresholds[0]
        return np.full(self.tested.record.n_steps, np.inf)

    @cached_property
    def halt_times(self) -> Array:
        return self.tested.halt_times(self.thresholds)

    @cached_property
    def time_and_cost(self) -> tuple[float, float]:
        """The shares of the time and of the cost that those thresholds use on the test rows."""
        if self.last_passed is not None and len(self.tested) > 0:
            share = share_read(self.tested.record, self.last_passed.sums[0].n[0])
            if share is not None:
                return float(share), float(share)
        return self.tested.time_and_cost(self.thresholds, self.halt_times)

    @property
    def spent(self) -> float:
        """The one of those two that is to be small."""
        time_used, cost_used = self.time_and_cost
        return time_used if self.tested.record.cost is None else cost_used


def fixed_sequence_test(
    candidates: Iterable[Counted],
    tested: Sample,
    hypotheses: Hypotheses,
    level: float,
    proposal: Proposal | None = None,
) -> FixedSequenceResult:
    """Test the candidates in order, and stop for good at the first that fails any claim."""
    n_passed, last_passed, first_failed = 0, None, None
    kept, room = [], max(FREELY_KEPT_CELLS, KEPT_SHARE * tested.record.confidence.size)
    for batch in candidates:
        fails = np.zeros(len(batch.thresholds), bool)
        for hypothesis, sums in zip(hypotheses, batch.sums, strict=True):
            fails |= fails_claim(hypothesis, batch.thresholds, sums, level)
        stop = int(fails.argmax()) if fails.any() else len(fails)
        n_passed += stop
        kept.append(batch.select(slice(stop + 1)))
        if proposal is not None and n_passed * batch.thresholds.shape[1] > room:
            kept.clear()
        if stop > 0:
            last_passed = batch.select(slice(stop - 1, stop))
        if stop < len(fails):
            first_failed = batch.select(slice(stop, stop + 1))
            break
    return FixedSequenceResult(
        tested, hypotheses, level, n_passed, last_passed, first_failed, tuple(kept), proposal
    )


def fails_claim(hypothesis: Hypothesis, thresholds: Array, sums: Sums, level: float) -> Array:
    """Which candidates fail the claim's test in some column that it promises."""
    promised = promised_columns(thresholds, hypothesis.control, sums.n.shape[1])
    fails = np.zeros(promised.shape, bool)
    fails[promised] = ~hypothesis.test.passes_cached(sums.at(promised), hypothesis.alpha, level)
    return np.asarray(fails.any(axis=1))


def single_threshold_test(
    tested: Sample, hypotheses: Hypotheses, level: float, grid: Array | None
) -> FixedSequenceResult:
    """Test one threshold for all steps down the grid, or without one down every float64."""
    assert are_marginal(hypotheses)
    result = fixed_sequence_test(count_single(tested, hypotheses, grid), tested, hypotheses, level)
    if grid is not None or result.last_passed is None:
        return result

    # Every float above the first failure has passed, so take one that is clear of the scores.
    if result.first_failed is None:
        moved = -np.inf
    else:
        failed = result.first_failed.thresholds[0, 0]
        moved = spacing.clear_above(_least_scores_from(tested, failed))
        if not moved > failed:
            return result
    width = tested.record.n_steps
    counted = count_each(tested, hypotheses, np.full((1, width), moved), width)
    recounted = fixed_sequence_test(counted, tested, hypotheses, level)
    return replace(result, last_passed=recounted.last_passed or result.last_passed)


def _least_scores_from(sample: Sample, lowest: float) -> Array:
    """The first few distinct scores from `lowest` up at which a row could be cut short."""
    least = np.full(spacing.LONGEST_TIE + 1, np.nan)
    lengths = lengths_of(sample.record, sample.rows)
    least_scores(sample.record.confidence, sample.rows, lengths, lowest, least)
    return least[~np.isnan(least)]


def least_alphas(hypothesis: Hypothesis, thresholds: Array, sums: Sums, level: float) -> Array:
    """For each candidate, the least alpha at which it passes: an upper bound on its risk.

    It is 1 where no alpha passes. A candidate's result is the largest bound among its promised
    columns, but one bound takes dozens of tests. So each round bounds only the column that looks
    worst, and merely tests the others at that bound. Those that fail go into the next round.
    """
    test, alphas = hypothesis.test, np.zeros(len(thresholds))
    test.check_invertible(sums.at((slice(None), OVERALL)), level)
    guesses = rough_bounds(sums, test.sigmas(level))
    failing = promised_columns(thresholds, hypothesis.control, sums.n.shape[1])
    while failing.any():
        rows = np.flatnonzero(failing.any(axis=1))
        worst = np.where(failing[rows], guesses[rows], -np.inf).argmax(axis=1)
        bounds = test.upper_bound(sums.at((rows, worst)), level)
        alphas[rows] = np.maximum(alphas[rows], bounds)
        failing[rows, worst] = False  # These columns now pass, at their own bound.
        failing[alphas == 1] = False  # No alpha passes for these candidates, so they are done.

        rows, columns = np.nonzero(failing)
        positive_alphas = np.maximum(alphas[rows], SMALLEST)
        failing[rows, columns] = ~test.passes(sums.at((rows, columns)), positive_alphas, level)
    return alphas


def rough_bounds(sums: Sums, sigmas: float) -> Array:
    """A quick likeness of the upper bounds, after Wilson's. No promise rests on it."""
    n = np.maximum(sums.n, 1)
    net = sums.loss_sum - sums.gain_sum
    spread = np.maximum(sums.square_sum - net**2 / n, 0)
    bounds = (net + sigmas**2 / 2 + sigmas * np.sqrt(spread + sigmas**2 / 4)) / (n + sigmas**2)
    return np.where(sums.n > 0, bounds, 1.0)
