"""What one rule does to the rows of a record: its risk with an interval, overall and in parts."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.checks import RiskName
from etcstat._data.labels import are_selected, n_unjudged
from etcstat._data.names import is_missing
from etcstat._data.record import Groups, Record, lengths_of, replaced, select_rows
from etcstat._guarantee.losses import losses_at
from etcstat._guarantee.promise import Claim, members_of
from etcstat._guarantee.risks import Risk, risk_of
from etcstat._guarantee.sample import Sample
from etcstat._learned.scorer import Scorer
from etcstat.pvalues._inversion import GUESS_ERROR, binomial_bound, least_passing
from etcstat.pvalues._significance import AdaptiveTest
from etcstat.pvalues._sums import Sums

TOLERANCE = 3 * GUESS_ERROR  # A good guess then needs no search.

# Smaller classes are not searched for an excess. They could hardly show one, and with open answers
# thousands of them would drown the evidence about the rest.
FEWEST_SEARCHED = 10


End = TypeVar("End")


class Interval(NamedTuple, Generic[End]):
    """The ends of a confidence interval: two numbers, or two arrays with one for each step."""

    low: End
    high: End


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
    interval: Interval[float]
    n_sequences: int
    step: int | None = None


NO_ESTIMATE = Estimate(math.nan, Interval(math.nan, math.nan), 0)


def interval_of(sums: Sums, risk: Risk, level: float) -> Interval[Any]:
    """The two-sided interval for a mean loss. NaN where there is no sequence."""
    if not risk.integer_valued:
        return _of_bounded_losses(sums, level, signed=risk.signed)
    if not risk.signed:
        return clopper_pearson(sums.loss_sum, sums.n, level)
    # Each of the two exact intervals may miss half as often.
    lost = clopper_pearson(sums.loss_sum, sums.n, (1 + level) / 2)
    gained = clopper_pearson(sums.gain_sum, sums.n, (1 + level) / 2)
    return Interval(lost.low - gained.high, lost.high - gained.low)


def interval_between(best: Sums, worst: Sums, risk: Risk, level: float) -> Interval[Any]:
    """Where labels are missing, the low end is from the best case and the high from the worst."""
    interval = interval_of(worst, risk, level)
    return interval if best is worst else interval._replace(low=interval_of(best, risk, level).low)


def percentile(values: Array, weights: Array | None, share: float) -> float:
    """The least value that this share of the weight does not exceed."""
    order = np.argsort(values)
    below = np.cumsum(np.ones(len(values)) if weights is None else weights[order])
    return float(values[order[np.searchsorted(below, share * below[-1] * (1 - 1e-12))]])


def clopper_pearson(k: Any, n: Any, level: float) -> Interval[Any]:
    """The exact interval for a share: the binomial bounds on it and on the rest."""
    k, n = np.broadcast_arrays(k, n)
    rest, high = binomial_bound(np.array([np.maximum(n - k, 0), k]), n, (1 - level) / 2, TOLERANCE)
    return _where_defined(1 - rest, high, n)


def _of_bounded_losses(sums: Sums, level: float, *, signed: bool) -> Interval[Any]:
    """For losses L in [0, 1], or in [-1, 1] if `signed`: adaptive bounds on L and its mirror."""
    n, losses, gains, squares = sums
    if signed:
        mirror, lowest, centre = Sums(n, gains, losses, squares), -1.0, 0.0
    else:
        rest = np.maximum(n - losses, 0)
        mirror, lowest, centre = Sums(n, rest, gains, rest - losses + squares), 0.0, 0.5

    def passes(place: Array, *fields: Array) -> Array:
        alpha = lowest + place * (1 - lowest)
        return AdaptiveTest(signed=signed).passes(Sums(*fields), alpha, (1 - level) / 2)

    both = np.stack([np.broadcast_arrays(*mirror), np.broadcast_arrays(*sums)], axis=1)
    of_mirror, high = lowest + least_passing(passes, *both, tolerance=1e-7) * (1 - lowest)
    return _where_defined(2 * centre - of_mirror, high, n)


def _where_defined(low: Array, high: Array, n: Any) -> Interval[Any]:
    return Interval(np.where(n > 0, low, np.nan)[()], np.where(n > 0, high, np.nan)[()])


def group_weights(record: Record) -> Array | None:
    """Weights under which each group counts as one sequence."""
    return None if record.groups is None else Groups(record.groups).weights()


def membership(record: Record, claim: Claim) -> tuple[Array, Array]:
    """Masks of the rows that a claim covers, and of the unlabelled rows that it may cover."""
    nobody = np.zeros(len(record), bool)
    if claim.label is None or record.unlabelled is None:
        members = members_of(record, claim.label, claim.cohort)
        return ~nobody if members is None else members, nobody
    labelled = members_of(replaced(record, unlabelled=None), claim.label, claim.cohort)
    in_cohort, _ = membership(record, Claim(claim.alpha, cohort=claim.cohort))
    return labelled & ~record.unlabelled, in_cohort & record.unlabelled


def tally(places: Array, width: int, losses: Array, weights: Array | None) -> Sums:
    """The weighted sums over the rows at each of `width` places."""
    with np.errstate(under="ignore"):
        fields = [np.maximum(losses, 0), np.maximum(-losses, 0), losses**2]
        weighted = fields if weights is None else [field * weights for field in fields]
    return Sums(*(np.bincount(places, values, width) for values in (weights, *weighted)))


@dataclass(frozen=True)
class Outcomes:
    """Arrays with an entry for each row. Totals are laid out as `counting` has them."""

    record: Record
    sample: Sample  # The same rows, with the score that the thresholds apply to.
    halt_times: Array
    first_columns: Array  # The first column that covers the row.
    groups: Groups | None

    @classmethod
    def of(
        cls, record: Record, thresholds: Array, scorer: Scorer | None, times: Array | None = None
    ) -> "Outcomes":
        sample = Sample.of(record).scored_by(scorer)
        times = sample.halt_times(thresholds) if times is None else times
        return cls.at(record, sample, times)

    @classmethod
    def at(cls, record: Record, sample: Sample, times: Array) -> "Outcomes":
        columns = np.where(times < lengths_of(record), times, record.n_steps) - 1
        groups = None if record.groups is None else Groups(record.groups)
        return cls(record, sample, times, columns, groups)

    def part(self, mask: Array) -> "Outcomes":
        if mask.all():
            return self
        scored = Sample.of(select_rows(self.sample.record, mask))
        sample = replace(scored, scorer=self.sample.scorer)
        return Outcomes.at(select_rows(self.record, mask), sample, self.halt_times[mask])

    @cached_property
    def weights(self) -> Array | None:
        return None if self.groups is None else self.groups.weights()

    @property
    def is_cut_short(self) -> Array:
        return self.halt_times < lengths_of(self.record)

    def losses(self, risk: RiskName, *, best_case: bool = False) -> Array:
        losses = losses_at(self.record, risk, self.halt_times, best_case=best_case)
        return losses.astype(np.float64)

    def both_cases(self, risk: RiskName) -> tuple[Array, Array]:
        """The losses at best and at worst. They are one array if no missing label matters."""
        worst = self.losses(risk)
        best = self.losses(risk, best_case=True) if n_unjudged(self.record) else worst
        return worst if np.array_equal(best, worst) else best, worst

    def totals(self, kind: Risk, rows: Array | slice = slice(None)) -> "Totals":
        best, worst = self.both_cases(kind.name)
        sums = self.sums(worst, rows)
        return Totals(
            sums, sums if best is worst else self.sums(best, rows), self.n_rows(rows), kind
        )

    def sums(self, losses: Array, rows: Array | slice = slice(None)) -> Sums:
        """The totals over these rows in each column."""
        weights = None if self.weights is None else self.weights[rows]
        by_step = tally(self.first_columns[rows], self.record.n_steps, losses[rows], weights)
        return Sums(*(field.cumsum() for field in by_step))

    def n_rows(self, rows: Array | slice = slice(None)) -> Array:
        """How many of these rows each column covers, whatever their weights."""
        return np.bincount(self.first_columns[rows], None, self.record.n_steps).cumsum()

    def mean(self, values: Array, rows: Array | slice = slice(None)) -> float:
        if self.weights is None:
            return float(values[rows].mean(dtype=np.float64))
        return float(np.average(values[rows], weights=self.weights[rows]))


class RunningShare(NamedTuple):
    """The share of the time, or of the cost, that a rule has used over many batches."""

    weight: float = 0.0  # The number of sequences or groups, or their whole cost.
    total: float = 0.0
    latest: float = 0.0  # The share in the last batch alone.

    @property
    def mean(self) -> float | None:
        return self.total / self.weight if self.weight else None

    def after(self, share: float, weight: float) -> "RunningShare":
        return RunningShare(self.weight + weight, self.total + weight * share, share)


def mean_loss(sums: Sums) -> Any:
    """The accumulated risk, with NaN where there is nothing to average."""
    return ratio(sums.loss_sum - sums.gain_sum, sums.n)


def ratio(totals: Array, counts: Array) -> Any:
    return np.divide(totals, counts, out=np.full(np.shape(totals), np.nan), where=counts > 0)


class Totals(NamedTuple):
    """What the estimates by step are made from."""

    sums: Sums
    best: Sums  # The same, with the best case in place of the worst for a missing label.
    n_rows: Array
    kind: Risk

    def intervals(self, level: float) -> Interval[Any]:
        return interval_between(self.best, self.sums, self.kind, level)

    def overall(self, level: float) -> Estimate:
        return self._at(len(self.n_rows) - 1, level)

    def largest(self, level: float) -> Estimate:
        return self._at(int(np.nan_to_num(mean_loss(self.sums), nan=-np.inf).argmax()), level)

    def _at(self, column: int, level: float) -> Estimate:
        if not self.n_rows[column]:
            return NO_ESTIMATE
        sums = self.sums.at(column)
        best = sums if self.best is self.sums else self.best.at(column)
        interval = Interval(*map(float, interval_between(best, sums, self.kind, level)))
        step = None if column == len(self.n_rows) - 1 else column + 1
        return Estimate(float(mean_loss(sums)), interval, int(self.n_rows[column]), step)


def why_unmeasured(record: Record, claim: Claim) -> str | None:
    """What the record lacks to show a claim at all."""
    try:
        risk_of(record, claim.risk)
        membership(record, claim)
    except ValueError as error:
        return str(error)
    return None


def totals_of(outcomes: Outcomes, claim: Claim) -> Totals | str:
    """The totals over the rows known to belong to a claim, or why the traces cannot give them."""
    record = outcomes.record
    if reason := why_unmeasured(record, claim):
        return reason
    if claim.label is not None and record.labels is not None and are_selected(record):
        return "The known labels are no random sample of their classes."
    members, _ = membership(record, claim)
    return outcomes.totals(risk_of(record, claim.risk), members)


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
    cases: tuple[Array, Array]  # The losses at best and at worst.
    weights: Array | None
    kind: Risk
    level: float

    def estimates(self) -> dict[Any, Estimate]:
        names, sizes, best, sums = self._totals
        lows, highs = interval_between(best, sums, self.kind, self.level)
        rows = zip(*(a.tolist() for a in (names, mean_loss(sums), lows, highs, sizes)), strict=True)
        return {name: Estimate(risk, Interval(low, high), n) for name, risk, low, high, n in rows}

    def excess(self, alpha: float, without: Collection[Any]) -> Excess | None:
        """By Bonferroni's bound, one is found falsely with a chance of at most (1 - level) / 2."""
        names, sizes, best, sums = self._totals
        searched = (sizes >= FEWEST_SEARCHED) & np.array([n not in without for n in names], bool)
        suspects = np.flatnonzero(searched & (mean_loss(best) > alpha))
        if not len(suspects):
            return None
        n_searched, sums = int(searched.sum()), sums.at(suspects)
        level = 1 - (1 - self.level) / n_searched
        lows, highs = interval_between(best.at(suspects), sums, self.kind, level)
        if not (n_above := int((lows > alpha).sum())):
            return None
        worst = int(np.where(lows > alpha, mean_loss(sums), -np.inf).argmax())
        interval = Interval(float(lows[worst]), float(highs[worst]))
        estimate = Estimate(float(mean_loss(sums)[worst]), interval, int(sizes[suspects[worst]]))
        return Excess(names.tolist()[suspects[worst]], estimate, n_above, n_searched)

    @cached_property
    def _totals(self) -> tuple[Array, Array, Sums, Sums]:
        known = ~is_missing(self.names)
        names, codes, sizes = np.unique(self.names[known], return_inverse=True, return_counts=True)
        weights = None if self.weights is None else self.weights[known]
        best, worst = (tally(codes, len(names), case[known], weights) for case in self.cases)
        return names, sizes, worst if self.cases[0] is self.cases[1] else best, worst
