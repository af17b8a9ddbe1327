"""What each claim can expect to lose in each cell, judging by the screening rows."""

from dataclasses import dataclass

import numpy as np

from etcstat._base.arrays import Array, row_chunks
from etcstat._data.record import Record, select_rows
from etcstat._guarantee.claims import Check, members_of
from etcstat._guarantee.losses import losses_of
from etcstat._propose import kernels
from etcstat._propose.binned import NEVER, Binned
from etcstat._propose.kernels import Forecast

# Each loss is pulled towards the loss rate of nearby cells: halfway with this many rows, and less
# with more, when the bias would outweigh the noise.
SMOOTHING_ROWS = 3000
# The reach of "nearby", as shares of all bins and of the steps read so far.
BIN_WIDTH, STEP_WIDTH = 0.08, 0.12
# Seeing no loss does not show that there is none. So each step gets about one imagined loss, spread
# over its bins like this: mostly on the least sure answers.
IMAGINED_LOSS = 6 * (1 - np.arange(NEVER + 1) / NEVER) ** 4


@dataclass(frozen=True)
class Outlook:
    """One claim on the rows that it covers. The arrays are (steps, rows), as `kernels` has them."""

    rows: Array | slice
    bins: Array
    losses: Array
    squares: Array
    savings: Array
    forecast: Forecast
    conditional: bool
    typical_loss: float

    @classmethod
    def of(
        cls, record: Record, binned: Binned, check: Check, n_test: int, smoothing: float = 1.0
    ) -> "Outlook":
        forecast = Forecast(check.claim.alpha, check.test.sigmas, n_test / len(record))
        rows: Array | slice = slice(None)
        if (members := members_of(record, check.claim)) is not None:
            rows = np.flatnonzero(members)
            record = select_rows(record, rows)
        bins, savings = (np.ascontiguousarray(a[:, rows]) for a in (binned.bins, binned.savings))
        seen = np.ascontiguousarray(
            losses_of(record, check.risk.name)[:, : len(bins)].T, np.float32
        )

        # Losses and gains fall with the confidence in different ways, so they are smoothed apart.
        is_whole, size = check.risk.range.whole, abs(seen).sum(dtype=np.float64)
        typical = (
            1.0 if is_whole or size == 0 else float(np.square(seen).sum(dtype=np.float64) / size)
        )
        losses = squares = _smoothed(np.maximum(seen, 0), bins, smoothing, typical, typical)
        if (seen < 0).any():
            gains = _smoothed(np.maximum(-seen, 0), bins, smoothing, typical, 0)
            losses, squares = losses - gains, losses + gains
        if not is_whole and check.test.uses_squares:
            squares = _smoothed(np.square(seen), bins, smoothing, typical**2, typical**2)
        is_conditional = check.claim.control == "conditional"
        return cls(rows, bins, losses, squares, savings, forecast, is_conditional, typical)

    def score(self, vectors: Array, suffixes: Array) -> Array:
        """For each suffix: its least safety by step, its overall safety, and its cost."""
        arrays = self.bins, self.losses, self.squares
        return kernels.score_suffixes(*arrays, self.forecast, self.savings, vectors, suffixes).T

    def raise_until_safe(self, vectors: Array, least_safeties: Array) -> None:
        arrays = self.bins, self.losses, self.squares
        kernels.raise_until_safe(*arrays, self.forecast, least_safeties, NEVER, vectors)


def _smoothed(amounts: Array, bins: Array, smoothing: float, unit: float, imagined: float) -> Array:
    """`amounts`, pulled in place towards their rate nearby. One of them is about `unit` in size."""
    counts, sums = np.zeros((2, len(bins), NEVER + 1))
    kernels.add_by_bin(bins, amounts, counts, sums)
    # Steps lend each other only the shape over ranks. Their levels can fall steeply.
    n_rows = counts.sum(axis=1, keepdims=True) + 1
    levels = (sums.sum(axis=1, keepdims=True) + unit) / n_rows
    rates = levels * _blurred(sums) / np.maximum(_blurred(counts * levels), np.finfo(float).tiny)
    # The few rows that reach a late step are the hard ones, so such a step imagines more losses.
    rates += imagined / n_rows * np.sqrt((bins.shape[1] + 1) / n_rows) * IMAGINED_LOSS

    pull = smoothing * SMOOTHING_ROWS / (SMOOTHING_ROWS + bins.shape[1])
    rates = (pull * np.minimum(rates, 1)).astype(np.float32)
    amounts *= 1 - pull
    for steps in row_chunks(amounts):
        starts = np.arange(len(bins))[steps, None] * (NEVER + 1)
        amounts[steps] += rates.take(starts + bins[steps])
    return amounts


def _blurred(table: Array) -> Array:
    steps = np.arange(1, len(table))
    kernels.blur(table, (steps / (steps + 1)) ** (1 / STEP_WIDTH))
    table = table.T.copy()
    kernels.blur(table, np.full(NEVER, np.exp(-1 / (BIN_WIDTH * NEVER))))
    return table.T
