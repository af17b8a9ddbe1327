"""The default proposer: rules that spend losses where they save the most, safest first.

docs/earliness.md explains each stage. They use only the ranks of the confidences within each step.
"""

import numpy as np

from etcstat._base.arrays import Array
from etcstat._guarantee.claims import Check
from etcstat._guarantee.losses import losses_of
from etcstat._guarantee.procedure import Plan
from etcstat._guarantee.proposals import Brief, Ladder, Screening
from etcstat._propose import kernels
from etcstat._propose.binned import NEVER, Binned
from etcstat._propose.kernels import Forecast

SCREENING_SHARE = 0.3
MAX_SCREENING_ROWS = 20_000

LOG2_PRICE_RANGE, PRICE_BISECTIONS = (-10.0, 6.0), 6
# Each multiple of the balancing price gives a floor: the lowest cuts that are worth their losses.
PRICE_FACTORS = np.array([0, 0.55, 0.75, 0.95, 1.25, 2.2])
# Each floor is raised until it has each of these safeties.
SAFETIES = (-np.inf, -1.0, -0.4, 0.2, 0.8, 1.4, 2.2)
# How many of a vector's first thresholds its suffixes leave out: ..., 9, 6, 4, 3, 2, 1, 0.
SUFFIX_OFFSETS = np.unique((1.4 ** np.arange(36)).astype(np.int64) - 1)[::-1]
# Each candidate is one more chance to end the walk, so it must be this much cheaper than the last.
LEAST_GAIN = 0.005
SURE, LEAST_GAIN_BEFORE_SURE = 4.0, 0.15


def plan(n: int, checks: tuple[Check, ...], grid: Array | None) -> Plan:
    if all(check.claim.control == "marginal" for check in checks):
        return Plan(grid=grid)
    return Plan(propose, min(round(SCREENING_SHARE * n), MAX_SCREENING_ROWS), grid=grid)


def propose(screening: Screening, brief: Brief) -> list[Ladder]:
    """Candidates in the order in which they are to be tested, one in each row."""
    sample, test, n_test = screening.record(MAX_SCREENING_ROWS), brief.checks[0].test, brief.n_test
    if screening.lengths().max() == 1:
        return []
    data = Binned.of(sample, losses_of(sample, brief.checks[0].risk.name), brief.grid)
    forecast = Forecast(test.alpha, test.sigmas, n_test / len(sample), 2 * data.gain_rate)

    prices = _balancing_price(data, forecast) * PRICE_FACTORS
    floors = [_floor(data, price)[0] for price in prices]
    vectors = [_raised(data, floor, safety, forecast) for floor in floors for safety in SAFETIES]
    distinct = np.array(list({vector.tobytes(): vector for vector in vectors}.values()))
    return [Ladder(data.thresholds(_best_suffixes(data, distinct, forecast)))]


def _floor(data: Binned, price: float) -> tuple[Array, float]:
    """The cuts that are best when a loss has this price, and the total loss under them."""
    cuts = np.empty(len(data.bins), np.uint8)
    lost = kernels.cheapest_cuts(data.bins, data.losses, data.savings, price, NEVER, cuts)
    return cuts, lost


def _balancing_price(data: Binned, forecast: Forecast) -> float:
    """The price at which the floor has an even chance to pass the test of all rows."""
    low, high = LOG2_PRICE_RANGE
    for _ in range(PRICE_BISECTIONS):
        middle = (low + high) / 2
        lost = _floor(data, 2**middle)[1]
        is_safe = kernels.safety(float(data.bins.shape[1]), lost, forecast) >= 0
        low, high = (low, middle) if is_safe else (middle, high)
    return 2**high


def _raised(data: Binned, floor: Array, safety: float, forecast: Forecast) -> Array:
    cuts = floor.copy()
    kernels.raise_until_safe(data.bins, data.losses, safety, forecast, NEVER, cuts)
    return cuts


def _best_suffixes(data: Binned, vectors: Array, forecast: Forecast) -> Array:
    """Suffixes of the vectors, safest first, each cheaper than those before it."""
    n_steps = vectors.shape[1]
    suffixes, scores = [], []
    for index, cuts in enumerate(vectors):
        can_stop = np.flatnonzero(cuts < NEVER)
        starts = can_stop[SUFFIX_OFFSETS[len(can_stop) > SUFFIX_OFFSETS]]
        suffixes += [(index, start) for start in starts.tolist()]
        arrays = data.bins, data.losses, data.savings
        scores.append(kernels.score_suffixes(*arrays, cuts, starts, forecast))
    kept = _frontier(*np.concatenate(scores).T)
    vector, start = np.array(suffixes, int).reshape(-1, 2)[kept].T
    return np.where(np.arange(n_steps) >= start[:, None], vectors[vector], NEVER)


def _frontier(safety: Array, spent: Array) -> list[int]:
    order = np.lexsort((spent, -safety))
    order = order[spent[order] < np.minimum.accumulate(np.append(1, spent[order]))[:-1]]
    # Before a candidate that is all but sure to pass, a coarse ladder of fallbacks will do.
    gains = np.where(np.append(safety[order], 0)[1:] > SURE, LEAST_GAIN_BEFORE_SURE, LEAST_GAIN)
    kept: list[int] = []
    for index, gain in zip(order.tolist(), gains.tolist(), strict=True):
        if not kept or spent[index] < spent[kept[-1]] * (1 - gain):
            kept.append(index)
    return kept
