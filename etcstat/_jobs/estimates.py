"""The risk of a rule among some of the sequences: those of a claim, a class or a cohort."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from etcstat._base.arrays import Array
from etcstat._data.names import is_missing
from etcstat._guarantee.intervals import Interval
from etcstat._guarantee.outcomes import Outcomes, mean_loss, membership, tally
from etcstat._guarantee.promise import Claim
from etcstat._guarantee.risks import LossRange, risk_of
from etcstat.pvalues._sums import Sums

# Smaller classes are not searched for an excess. They could hardly show one, and with open answers
# thousands of them would drown the evidence about the rest.
FEWEST_SEARCHED = 10


@dataclass(frozen=True)
class Estimate:
    """A rule's mean loss among some sequences.

    Attributes
    ----------
    risk : float
        NaN if there is no such sequence.
    interval : Interval
        For this figure on its own.
    n_sequences : int
    step : int or None
        If given, they are only those cut short by this step, the worst of a conditional claim.
    """

    risk: float
    interval: Interval
    n_sequences: int
    step: int | None = None


NO_ESTIMATE = Estimate(math.nan, Interval(math.nan, math.nan), 0)


class Totals(NamedTuple):
    """What the estimates by step are made from."""

    counts: Sums
    n_rows: Array
    range: LossRange

    def overall(self, level: float) -> Estimate:
        return self._at(len(self.n_rows) - 1, level)

    def largest(self, level: float) -> Estimate:
        return self._at(int(np.nan_to_num(mean_loss(self.counts), nan=-np.inf).argmax()), level)

    def _at(self, column: int, level: float) -> Estimate:
        if not self.n_rows[column]:
            return NO_ESTIMATE
        counts = Sums(*(field[column] for field in self.counts))
        interval = Interval(*map(float, self.range.interval(counts, level)))
        step = None if column == len(self.n_rows) - 1 else column + 1
        return Estimate(float(mean_loss(counts)), interval, int(self.n_rows[column]), step)


def totals_of(outcomes: Outcomes, claim: Claim) -> Totals | str:
    """The totals over the rows known to belong to a claim, or why the traces cannot give them."""
    try:
        risk = risk_of(outcomes.record, claim.risk)
        members, _ = membership(outcomes.record, claim)
    except ValueError as error:
        return str(error)
    counts = outcomes.counts(outcomes.losses(risk.name), members)
    return Totals(counts, outcomes.n_rows(members), risk.range)


class Excess(NamedTuple):
    """The classes or cohorts whose risk is clearly above alpha."""

    worst: Any
    estimate: Estimate  # Its interval allows for the search.
    n_above: int
    n_searched: int


@dataclass(frozen=True)
class Breakdown:
    """The losses by class or by cohort. Nothing is computed until it is asked for."""

    names: Array  # For each row.
    losses: Array
    weights: Array | None
    range: LossRange
    level: float

    def estimates(self) -> dict[Any, Estimate]:
        names, sizes, counts = self._totals
        lows, highs = self.range.interval(counts, self.level)
        rows = zip(
            *(a.tolist() for a in (names, mean_loss(counts), lows, highs, sizes)), strict=True
        )
        return {name: Estimate(risk, Interval(low, high), n) for name, risk, low, high, n in rows}

    def excess(self, alpha: float, without: Collection[Any]) -> Excess | None:
        """By Bonferroni's bound, one is found falsely with a chance of at most (1 - level) / 2."""
        names, sizes, counts = self._totals
        searched = (sizes >= FEWEST_SEARCHED) & np.array([n not in without for n in names], bool)
        suspects = np.flatnonzero(searched & (mean_loss(counts) > alpha))
        if not len(suspects):
            return None
        n_searched, counts = int(searched.sum()), Sums(*(field[suspects] for field in counts))
        lows, highs = self.range.interval(counts, 1 - (1 - self.level) / n_searched)
        if not (n_above := int((lows > alpha).sum())):
            return None
        worst = int(np.where(lows > alpha, mean_loss(counts), -np.inf).argmax())
        interval = Interval(float(lows[worst]), float(highs[worst]))
        estimate = Estimate(float(mean_loss(counts)[worst]), interval, int(sizes[suspects[worst]]))
        return Excess(names.tolist()[suspects[worst]], estimate, n_above, n_searched)

    @cached_property
    def _totals(self) -> tuple[Array, Array, Sums]:
        known = ~is_missing(self.names)
        names, codes, sizes = np.unique(self.names[known], return_inverse=True, return_counts=True)
        weights = None if self.weights is None else self.weights[known]
        return names, sizes, tally(codes, len(names), self.losses[known], weights)
