"""The proposer of Ringel et al.: one vector of thresholds, and its suffixes from the shortest."""

import numpy as np

from etcstat._arrays import Array, read_only
from etcstat._kernels.screening import screen
from etcstat._sample import Sample

GRID = read_only(np.arange(101) / 100)  # arange(0, 1, 0.01) drifts off these values.


def screening_size(n: int) -> int:
    return n // 2


def propose(sample: Sample, horizon: int, alpha: float, grid: Array) -> tuple[Array, range]:
    """The screened thresholds, and the indices at which the suffixes to be tested start."""
    screened = screen(sample.confidence, sample.losses, sample.lengths, sample.rows, grid, alpha)
    thresholds = np.append(screened[: horizon - 1], np.inf)

    # With equal lengths this is step T - 1. With unequal ones, a shorter suffix could cut short
    # only the few longest sequences, and would end the walk for want of halts.
    lengths = sample.lengths[sample.rows]
    first = int(np.partition(lengths, len(lengths) // 2)[len(lengths) // 2]) - 2
    # As in the authors' code, a step without a threshold ends the walk.
    blocked = np.flatnonzero(thresholds[: first + 1] == np.inf)
    return thresholds, range(first, blocked.max(initial=-1), -1)
