"""What one rule does to each row of a record, and each claim's totals by step."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.record import Record, lengths_of
from etcstat._guarantee.claims import members_of
from etcstat._guarantee.columns import first_columns
from etcstat._guarantee.counts import Counts
from etcstat._guarantee.groups import Groups
from etcstat._guarantee.losses import losses_at, resolve_risk
from etcstat._guarantee.promise import Claim
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.scorer import Scorer


def group_weights(record: Record) -> Array | None:
    """Weights under which each group counts as one sequence."""
    return None if record.groups is None else Groups(record.groups).weights()


@dataclass(frozen=True)
class Outcomes:
    """Arrays with an entry for each row. Totals have `width` columns, as `columns` has them."""

    record: Record
    halt_times: Array
    first_columns: Array
    weights: Array | None
    width: int

    @classmethod
    def of(
        cls,
        record: Record,
        thresholds: Array,
        scorer: Scorer | None,
        weights: Array | None,
        width: int | None = None,
    ) -> "Outcomes":
        width = width or record.n_steps
        times = Sample.of(record).scored_by(scorer).halt_times(thresholds)
        return cls(record, times, first_columns(times, lengths_of(record), width), weights, width)

    def losses(self, claim: Claim, *, best_case: bool = False) -> Array:
        """Each row's loss under the claim's risk, whether or not the claim covers it."""
        risk = resolve_risk(self.record, claim.risk)
        losses = losses_at(self.record, risk, self.halt_times, best_case=best_case)
        return losses.astype(np.float64)

    def counts(self, claim: Claim) -> Counts:
        """The totals over the rows that the claim covers."""
        members, losses = members_of(self.record, claim), self.losses(claim)
        if members is not None:
            losses *= members
        fields = members, np.maximum(losses, 0), np.maximum(-losses, 0), losses**2
        return Counts(*map(self.accumulate, fields))

    def accumulate(self, values: Array | None = None) -> Array:
        """Sum `values`, or count the rows, in each column."""
        if self.weights is not None:
            values = self.weights if values is None else values * self.weights
        return np.bincount(self.first_columns, values, self.width).cumsum()

    def mean(self, values: Array) -> float:
        return float(np.average(values, weights=self.weights))


def mean_loss(counts: Counts) -> Any:
    """The accumulated risk, with NaN where there is nothing to average."""
    return ratio(counts.losses - counts.gains, counts.halts)


def ratio(sums: Array, counts: Array) -> Any:
    return np.divide(sums, counts, out=np.full(np.shape(sums), np.nan), where=counts > 0)
