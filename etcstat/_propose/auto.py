"""The default proposer."""

import numpy as np

from etcstat._arrays import Array
from etcstat._kernels.screening import screen
from etcstat._propose.paper import GRID
from etcstat._significance import RiskTest


def screening_size(n: int) -> int:
    return min(n // 2, 20_000)


def propose(
    confidence: Array,
    losses: Array,
    lengths: Array,
    cost: Array,
    *,
    alpha: float,
    delta: float,
    n_test: int,
    grid: Array | None,
    test: RiskTest,
) -> Array:
    """Candidates in the order in which they are to be tested, one in each row."""
    rows, steps = np.arange(len(lengths)), np.arange(confidence.shape[1])
    screened = screen(confidence, losses, lengths, rows, GRID if grid is None else grid, alpha)
    return np.where(steps >= steps[-2::-1, None], screened, np.inf)[: len(steps) - 1]
