"""What one rule does to each row of some traces, and the totals by step."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.record import Record
from etcstat._guarantee.groups import Groups
from etcstat._guarantee.sample import Sample


def group_weights(traces: Record) -> Array | None:
    """Weights under which each group counts as one sequence."""
    return None if traces.groups is None else Groups(traces.groups).weights()


@dataclass(frozen=True)
class Outcomes:
    halt_times: Array
    losses: Array
    columns: Array  # The index of the step that cut a row short, or else the last index.
    weights: Array | None
    width: int

    @classmethod
    def of(
        cls, sample: Sample, thresholds: Array, weights: Array | None, width: int | None = None
    ) -> "Outcomes":
        width = width or len(thresholds)
        times = sample.halt_times(thresholds)
        columns = np.where(times < sample.lengths[sample.rows], np.minimum(times, width), width) - 1
        losses = sample.losses[sample.rows, times - 1].astype(np.float64)
        return cls(times, losses, columns, weights, width)

    def accumulate(self, values: Array | None = None) -> Array:
        """Sum `values`, or count, over the rows cut short by each step, and last over all rows."""
        if self.weights is not None:
            values = self.weights if values is None else values * self.weights
        return np.bincount(self.columns, values, self.width).cumsum()

    def mean(self, values: Array) -> float:
        return float(np.average(values, weights=self.weights))


def ratio(sums: Array, counts: Array) -> Any:
    """`sums / counts`, with NaN where there is nothing to average."""
    return np.divide(sums, counts, out=np.full(np.shape(sums), np.nan), where=counts > 0)
