"""The proposer of Ringel et al.: one vector of thresholds, and its suffixes from the shortest."""

from dataclasses import replace

import numpy as np

from etcstat._base.arrays import Array, read_only
from etcstat._guarantee.sample import Sample
from etcstat._propose.paper_kernels import fill_by_step, screen

GRID = read_only(np.arange(101) / 100)  # arange(0, 1, 0.01) drifts off these values.
STEPS_AT_ONCE = 48  # Bounds the memory, and spares the later steps of rows that have halted.


def screening_size(n: int) -> int:
    return n // 2


def propose(sample: Sample, horizon: int, alpha: float, grid: Array) -> tuple[Array, range]:
    """The screened thresholds, and the indices at which the suffixes to be tested start."""
    cuts, totals, running = np.full(horizon, len(grid)), np.zeros(2), sample
    for start in range(0, horizon - 1, STEPS_AT_ONCE):
        steps = range(start, min(start + STEPS_AT_ONCE, horizon - 1))
        left = screen(*by_step(running, grid, steps), alpha, len(grid), totals, cuts[start:])
        running = replace(running, rows=running.rows[left])
    thresholds = np.append(grid, np.inf)[cuts]

    # With equal lengths this is step T - 1. With unequal ones, a shorter suffix could cut short
    # only the few longest sequences, and would end the walk for want of halts.
    lengths = sample.lengths[sample.rows]
    first = int(np.partition(lengths, len(lengths) // 2)[len(lengths) // 2]) - 2
    # As in the authors' code, a step without a threshold ends the walk.
    blocked = np.flatnonzero(thresholds[: first + 1] == np.inf)
    return thresholds, range(first, blocked.max(initial=-1), -1)


def by_step(sample: Sample, grid: Array, steps: range) -> tuple[Array, Array]:
    """The bins and losses at these indices, as `_kernels.screening` describes them."""
    bins = np.zeros((len(steps), len(sample)), np.min_scalar_type(len(grid)))
    losses = np.zeros(bins.shape, sample.losses.dtype)
    source = sample.confidence, sample.losses, sample.lengths, sample.rows

    def fill(part: slice) -> None:
        fill_by_step(source, grid, steps.start, part.indices(len(sample))[:2], bins, losses)

    sample.in_parts(fill)
    return bins, losses
