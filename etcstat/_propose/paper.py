"""The proposer of Ringel et al.: one vector of thresholds, and its suffixes from the shortest."""

import numpy as np

from etcstat._base.arrays import Array, read_only
from etcstat._base.checks import RiskName
from etcstat._guarantee.claims import Check, are_marginal
from etcstat._guarantee.losses import losses_of
from etcstat._guarantee.procedure import Plan
from etcstat._guarantee.proposals import Brief, Screening, Suffixes
from etcstat._guarantee.sample import Block, exactly_summable
from etcstat._propose.paper_kernels import fill_by_step, screen

GRID = read_only(np.arange(101) / 100)  # arange(0, 1, 0.01) drifts off these values.
STEPS_AT_ONCE = 48  # Bounds the memory, and spares the later steps of rows that have halted.


def plan(n: int, checks: tuple[Check, ...], grid: Array | None) -> Plan:
    grid = GRID if grid is None else grid
    if are_marginal(checks):
        return Plan(grid=grid, paper=True)
    return Plan(propose, n // 2, grid=grid, paper=True)


def propose(screening: Screening, brief: Brief) -> list[Suffixes]:
    assert brief.grid is not None
    main = brief.checks[0]
    thresholds = screened_thresholds(screening, main.risk.name, main.claim.alpha, brief.grid)

    # With equal lengths this is step T - 1. With unequal ones, a shorter suffix could cut short
    # only the few longest sequences, and would end the walk for want of halts.
    middle = len(screening) // 2
    first = int(np.partition(screening.lengths(), middle)[middle]) - 2
    # As in the authors' code, a step without a threshold ends the walk.
    blocked = np.flatnonzero(thresholds[: first + 1] == np.inf)
    return [Suffixes(thresholds, first, int(blocked.max(initial=-1)) + 1)]


def screened_thresholds(screening: Screening, risk: RiskName, alpha: float, grid: Array) -> Array:
    """Step by step, the lowest threshold that keeps the accumulated risk within alpha."""
    horizon = int(screening.lengths().max())
    cuts, totals, running = np.full(horizon, len(grid)), np.zeros(2), np.arange(len(screening))
    for start in range(0, horizon - 1, STEPS_AT_ONCE):
        steps = range(start, min(start + STEPS_AT_ONCE, horizon - 1))
        cells = by_step(screening, running, risk, grid, steps)
        running = running[screen(*cells, alpha, len(grid), totals, cuts[start:])]
        del cells  # Before the next are made.
    return np.append(grid, np.inf)[cuts]


def by_step(
    screening: Screening, rows: Array, risk: RiskName, grid: Array, steps: range
) -> tuple[Array, Array]:
    """The bins and losses of these rows and steps, as `paper_kernels` describes them."""
    bins = np.zeros((len(steps), len(rows)), np.min_scalar_type(len(grid)))
    losses = np.zeros(bins.shape, exactly_summable(losses_of(screening.record(1), risk)).dtype)

    def fill(position: int, block: Block) -> None:
        fill_by_step(*block, grid, steps.start, position, bins, losses)

    screening.read(rows, risk, fill)
    return bins, losses
