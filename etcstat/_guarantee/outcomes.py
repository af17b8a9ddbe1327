"""What one rule does to each row of a record, and the totals by step."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.checks import RiskName
from etcstat._data.record import Groups, Record, lengths_of, replaced
from etcstat._guarantee.claims import members_of
from etcstat._guarantee.columns import first_columns
from etcstat._guarantee.losses import losses_at
from etcstat._guarantee.promise import Claim
from etcstat._guarantee.sample import Sample
from etcstat._learned.scorer import Scorer
from etcstat.pvalues._sums import Sums


def group_weights(record: Record) -> Array | None:
    """Weights under which each group counts as one sequence."""
    return None if record.groups is None else Groups(record.groups).weights()


def membership(record: Record, claim: Claim) -> tuple[Array, Array]:
    """Masks of the rows that a claim covers, and of the unlabelled rows that it may cover."""
    nobody = np.zeros(len(record), bool)
    if claim.label is None or record.unlabelled is None:
        members = members_of(record, claim)
        return ~nobody if members is None else members, nobody
    labelled = members_of(replaced(record, unlabelled=None), claim)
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
    """Arrays with an entry for each row. Totals are laid out as `columns` has them."""

    record: Record
    halt_times: Array
    first_columns: Array
    weights: Array | None

    @classmethod
    def of(cls, record: Record, thresholds: Array, scorer: Scorer | None) -> "Outcomes":
        times = Sample.of(record).scored_by(scorer).halt_times(thresholds)
        columns = first_columns(times, lengths_of(record), record.n_steps)
        return cls(record, times, columns, group_weights(record))

    def losses(self, risk: RiskName, *, best_case: bool = False) -> Array:
        losses = losses_at(self.record, risk, self.halt_times, best_case=best_case)
        return losses.astype(np.float64)

    def counts(self, losses: Array, rows: Array | slice = slice(None)) -> Sums:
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


def mean_loss(counts: Sums) -> Any:
    """The accumulated risk, with NaN where there is nothing to average."""
    return ratio(counts.loss_sum - counts.gain_sum, counts.n)


def ratio(sums: Array, counts: Array) -> Any:
    return np.divide(sums, counts, out=np.full(np.shape(sums), np.nan), where=counts > 0)
