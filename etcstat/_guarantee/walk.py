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
from etcstat._guarantee.screening import Screening
from etcstat._learned.scorer import Scorer
from etcstat.pvalues._inversion import SMALLEST
from etcstat.pvalues._sums import Sums


@dataclass(frozen=True)
class Walk:
    """What the test rows say of one list of candidates. Every way to calibrate results in these."""

    tested: Sample
    hypotheses: Hypotheses
    level: float  # The chance, at most, that this walk alone passes a bad candidate.
    n_passed: int = 0
    last_passed: Counted | None = None
    first_failed: Counted | None = None
    alpha_is_found: bool = False  # As the least that passes, and not asked for.
    too_dear: float | None = None  # What the last passed would spend, if it was set aside for that.

    # Its place in the whole procedure.
    n_screening: int = 0  # The rows that proposed this list.
    open_ended: bool = False
    others: tuple[Walk, ...] = ()  # The lists that had the rest of delta.
    screening: Screening | None = None  # What the proposer of any of them was given.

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
        if self.open_ended and self.screening is not None:
            return np.full(self.screening.record.n_steps, np.inf)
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


def walk(
    candidates: Iterable[Counted],
    tested: Sample,
    hypotheses: Hypotheses,
    level: float,
    n_screening: int = 0,
) -> Walk:
    """Test the candidates in order, and stop for good at the first that fails any claim."""
    n_passed, last_passed, first_failed = 0, None, None
    for batch in candidates:
        fails = np.zeros(len(batch.thresholds), bool)
        for hypothesis, sums in zip(hypotheses, batch.sums, strict=True):
            fails |= fails_claim(hypothesis, batch.thresholds, sums, level)
        stop = int(fails.argmax()) if fails.any() else len(fails)
        n_passed += stop
        if stop > 0:
            last_passed = batch.select(slice(stop - 1, stop))
        if stop < len(fails):
            first_failed = batch.select(slice(stop, stop + 1))
            break
    return Walk(
        tested, hypotheses, level, n_passed, last_passed, first_failed, n_screening=n_screening
    )


def fails_claim(hypothesis: Hypothesis, thresholds: Array, sums: Sums, level: float) -> Array:
    """Which candidates fail the claim's test in some column that it promises."""
    promised = promised_columns(thresholds, hypothesis.control, sums.n.shape[1])
    fails = np.zeros(promised.shape, bool)
    fails[promised] = ~hypothesis.test.passes_cached(sums.at(promised), hypothesis.alpha, level)
    return np.asarray(fails.any(axis=1))


def walk_single(tested: Sample, hypotheses: Hypotheses, level: float, grid: Array | None) -> Walk:
    """Walk one threshold for all steps down the grid, or without one down every float64."""
    assert are_marginal(hypotheses)
    walked = walk(count_single(tested, hypotheses, grid), tested, hypotheses, level)
    if grid is not None or walked.last_passed is None:
        return walked

    # Every float above the first failure has passed, so take one that is clear of the scores.
    if walked.first_failed is None:
        moved = -np.inf
    else:
        failed = walked.first_failed.thresholds[0, 0]
        moved = spacing.clear_above(_least_scores_from(tested, failed))
        if not moved > failed:
            return walked
    width = tested.record.n_steps
    counted = count_each(tested, hypotheses, np.full((1, width), moved), width)
    recounted = walk(counted, tested, hypotheses, level)
    return replace(walked, last_passed=recounted.last_passed or walked.last_passed)


def _least_scores_from(sample: Sample, lowest: float) -> Array:
    """The first few distinct scores from `lowest` up at which a row could be cut short."""
    least = np.full(spacing.LONGEST_TIE + 1, np.nan)
    lengths = lengths_of(sample.record, sample.rows)
    least_scores(sample.record.confidence, sample.rows, lengths, lowest, least)
    return least[~np.isnan(least)]


def least_alphas(hypothesis: Hypothesis, thresholds: Array, sums: Sums, level: float) -> Array:
    """For each candidate, the least alpha at which it passes: an upper bound on its risk.

    It is 1 where no alpha passes. A bound takes dozens of tests, so only the likeliest worst
    column is bounded, and the others are tested at that bound until none fails.
    """
    test, alphas = hypothesis.test, np.zeros(len(thresholds))
    failing = promised_columns(thresholds, hypothesis.control, sums.n.shape[1])
    guesses = rough_bounds(sums, test.sigmas(level))
    test.check_invertible(sums.at((slice(None), OVERALL)), level)
    while len(rows := np.flatnonzero(failing.any(axis=1))) > 0:
        worst = np.where(failing[rows], guesses[rows], -np.inf).argmax(axis=1)
        alphas[rows] = np.maximum(alphas[rows], test.upper_bound(sums.at((rows, worst)), level))
        failing[rows, worst] = failing[alphas == 1] = False
        cells = np.nonzero(failing)
        failing[cells] = ~test.passes(sums.at(cells), np.maximum(alphas[cells[0]], SMALLEST), level)
    return alphas


def rough_bounds(sums: Sums, sigmas: float) -> Array:
    """A quick likeness of the upper bounds, after Wilson's. No promise rests on it."""
    n = np.maximum(sums.n, 1)
    net = sums.loss_sum - sums.gain_sum
    spread = np.maximum(sums.square_sum - net**2 / n, 0)
    bounds = (net + sigmas**2 / 2 + sigmas * np.sqrt(spread + sigmas**2 / 4)) / (n + sigmas**2)
    return np.where(sums.n > 0, bounds, 1.0)
