"""The screening rows as the default proposer sees them: ranks, smoothed losses and savings."""

from dataclasses import dataclass

import numpy as np

from etcstat._arrays import Array, row_chunks
from etcstat._kernels import proposing
from etcstat._propose.spacing import quantile_grid
from etcstat._sample import Sample

GRID_SIZE = 128
SAMPLED_SCORES = 8192
GOLDEN_RATIO = (1 + 5**0.5) / 2  # Its multiples spread evenly, with no period to match the steps'.

# Each loss is pulled towards the loss rate of nearby cells: halfway with this many rows, and less
# with more, when the bias would outweigh the noise.
SMOOTHING_ROWS = 3000
BIN_WIDTH, STEP_WIDTH = 0.07, 0.04  # The reach of "nearby", as shares of all bins and steps.


@dataclass(frozen=True)
class Binned:
    """Arrays of shape (T - 1, n), in the terms of `_kernels.screening`."""

    grid: Array
    bins: Array
    losses: Array
    savings: Array  # What stopping there saves, where a mean row costs 1 to read whole.
    gain_rate: float

    @classmethod
    def of(cls, sample: Sample, allowed: Array | None) -> "Binned":
        lengths = sample.lengths[sample.rows]
        n_steps = int(lengths.max()) - 1
        grid = quantile_grid(_some_scores(sample), GRID_SIZE, allowed)
        bins, losses = sample.by_step(grid, range(n_steps))
        gain_rate = np.count_nonzero(losses < 0) / np.sum(lengths - 1)
        losses = losses.astype(np.float32, copy=False)
        _smooth(losses, bins, len(grid) + 1)
        return cls(grid, bins, losses, _savings(sample, n_steps), float(gain_rate))

    @property
    def never(self) -> int:
        return len(self.grid)

    def thresholds(self, cuts: Array) -> Array:
        """For each row of cuts, a threshold for every step, the last included."""
        thresholds = np.full((len(cuts), cuts.shape[1] + 1), np.inf)
        thresholds[:, :-1] = np.append(self.grid, np.inf)[cuts]
        return thresholds


def _some_scores(sample: Sample) -> Array:
    """Confidences from all over the cells at which a row can be cut short."""
    usable = sample.lengths[sample.rows] - 1
    ends = np.cumsum(usable)
    cells = np.arange(min(ends[-1], SAMPLED_SCORES))
    if ends[-1] > SAMPLED_SCORES:
        cells = np.sort(cells * GOLDEN_RATIO % 1 * ends[-1]).astype(np.int64)
    index = np.searchsorted(ends, cells, side="right")
    return sample.confidence[sample.rows[index], cells - (ends - usable)[index]]


def _smooth(losses: Array, bins: Array, n_bins: int) -> None:
    counts, sums = np.zeros((2, len(bins), n_bins))
    proposing.add_by_bin(bins, losses, counts, sums)
    rates = _blurred(sums) / np.maximum(_blurred(counts), np.finfo(float).tiny)
    pull = SMOOTHING_ROWS / (SMOOTHING_ROWS + bins.shape[1])
    rates = (pull * rates).astype(np.float32)
    losses *= 1 - pull
    for steps in row_chunks(losses):
        losses[steps] += np.take_along_axis(rates[steps], bins[steps], axis=1)


def _blurred(table: Array) -> Array:
    for width in (STEP_WIDTH, BIN_WIDTH):
        proposing.blur(table, np.exp(-1 / (width * len(table))))
        table = table.T.copy()
    return table


def _savings(sample: Sample, n_steps: int) -> Array:
    lengths = sample.lengths[sample.rows]
    if sample.cost is None:
        return 1 - np.arange(1, n_steps + 1, dtype=np.float32)[:, None] / lengths.astype(np.float32)
    whole = sample.cost[sample.rows, lengths - 1].astype(np.float64)
    spent = np.where(
        np.arange(n_steps)[:, None] < lengths, sample.cost[sample.rows, :n_steps].T, whole
    )
    return np.ascontiguousarray((whole - spent) / (whole.mean() or 1), np.float32)
