"""Price each claim's losses, find the cuts that are worth it, and order them safest first."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from etcstat._base.arrays import Array
from etcstat._guarantee.screening import Screening
from etcstat._propose import kernels
from etcstat._propose.forecast import NEVER, RankBins, RiskForecast

MOVES = [4.5 * 0.5**turn for turn in range(6)]  # Of the bisection for each price, in doublings.
FIRST_PRICE, HIGHEST_PRICE = 1 / 16, 1e15  # For losses of alpha, and for a whole loss.

# Which steps earn their probes depends on the rows that the earlier ones stop, so it takes rounds.
ROUNDS = 3
_FIRST_WHOLE = np.zeros((1, 2), np.int64)
_NO_PRICES, _NO_REACH = np.zeros((0, 0), np.float32), np.zeros(0, np.int64)

# Marginal control: these multiples of the balancing price, and so many rungs between their cuts.
MARGINAL_FACTORS = 2 ** np.array([6, 3.5, 1.8, 0.8, 0.3, -0.1, -0.6, -1.5, -3, -6])
RUNGS = 48

# Conditional control: the cuts of each multiple are raised until they have each of these z_scores.
CONDITIONAL_FACTORS = np.array([0, 0.55, 0.75, 0.95, 1.25, 2.2, 5, 20])
Z_SCORES = np.array([-np.inf, -1.0, -0.4, 0.2, 0.8, 1.4, 2.2])
# How many of a vector's first thresholds its suffixes leave out: 0, 1, 2, 4, 6, 9, ...
SUFFIX_OFFSETS = np.unique((1.4 ** np.arange(36)).astype(np.int64) - 1)
# One threshold for all steps can hardly overfit, so its forecast trusts the raw losses more.
FLAT_THRESHOLDS, FLAT_SMOOTHING = 16, 0.6
# Each candidate takes time to count, so it must be this much cheaper than the last.
LEAST_GAIN = 0.01


class ScoredCuts(NamedTuple):
    """Each array has an entry for each candidate."""

    cuts: Array
    z_score: Array  # A z-score for passing every claim.
    spent: Array  # The share of the cost.

    def expected_cost(self) -> float:
        """Of the last that passes, if they are tested in this order."""
        reached = np.minimum.accumulate(special.ndtr(self.z_score))
        return float(1 + reached @ np.diff(self.spent, prepend=1))


def ordered_cuts(screening: Screening, binned: RankBins) -> ScoredCuts:
    def forecasts(smoothing: float) -> list[RiskForecast]:
        return [RiskForecast.of(screening, binned, one, smoothing) for one in screening.hypotheses]

    smooth = forecasts(1)
    if not any(forecast.conditional for forecast in smooth):
        rungs = _rungs(_priced_cuts(binned, smooth, MARGINAL_FACTORS, nested=True), binned, smooth)
        if binned.prices is None:
            return rungs
        # A bolder rung may open a step that costs more than it saves.
        pool = ScoredCuts(rungs.cuts, *_scores(rungs.cuts, _each_whole(rungs.cuts), binned, smooth))
        return _ever_cheaper(pool)

    vectors = np.repeat(_priced_cuts(binned, smooth, CONDITIONAL_FACTORS), len(Z_SCORES), axis=0)
    for forecast in smooth:
        if forecast.conditional:
            forecast.raise_until_safe(vectors, np.tile(Z_SCORES, len(CONDITIONAL_FACTORS)))
    pool = _suffixes(binned.snapped(vectors), binned, smooth)
    if binned.n_scores[-1] < binned.n_scores[0]:  # Steps that few rows reach must share thresholds.
        flat = _suffixes(binned.flat_cuts(FLAT_THRESHOLDS), binned, forecasts(FLAT_SMOOTHING))
        pool = ScoredCuts(*map(np.concatenate, zip(pool, flat, strict=True)))
    return _ever_cheaper(pool)


def _rungs(vectors: Array, binned: RankBins, forecasts: Sequence[RiskForecast]) -> ScoredCuts:
    """Nested cuts from none to the boldest, closest together where the test is likely to end."""
    # After a step that stops every row, cuts change nothing. At 0, they let that step come later.
    vectors = vectors * np.logical_and.accumulate(vectors > 0, axis=1)
    nested = np.sort(np.vstack([vectors, np.full_like(vectors[0], NEVER)]), axis=0)[::-1].copy()
    z_score, spent = _scores(nested, _each_whole(nested), binned, forecasts)
    by_z_score = abs(np.diff(np.arctan(z_score / 3)))
    by_cost = abs(np.diff(np.log(np.maximum(spent, 1e-6)))) / (1 + (z_score[1:] / 3) ** 2)
    distance = np.append(0, np.cumsum(by_z_score + 0.2 * by_cost + 1e-9))

    places = np.interp(np.linspace(0, distance[-1], RUNGS + 1)[1:], distance, range(len(nested)))
    before = np.minimum(places.astype(int), len(nested) - 2)
    careful, bold = nested[before], nested[before + 1]
    # Later steps move first. Otherwise, steps whose scores all tie would all give way at one rung.
    moving = (careful != bold).cumsum(axis=1)
    head_start = (moving - 0.5) / np.maximum(moving[:, -1:], 1)
    share = np.clip(2 * (places - before)[:, None] - 1 + head_start, 0, 1)
    cuts = np.rint(careful * (1 - share) + bold * share).astype(np.uint8)
    expected = (np.interp(places, range(len(nested)), values) for values in (z_score, spent))
    return ScoredCuts(cuts, *expected)


def _suffixes(vectors: Array, binned: RankBins, forecasts: Sequence[RiskForecast]) -> ScoredCuts:
    """A step needs many halts to pass, and a later start gives the first step more of them."""
    vectors = vectors[list({vector.tobytes(): i for i, vector in enumerate(vectors)}.values())]
    can_stop, is_offset = vectors < NEVER, np.zeros(vectors.shape[1] + 1, bool)
    is_offset[SUFFIX_OFFSETS[: np.searchsorted(SUFFIX_OFFSETS, len(is_offset))]] = True
    suffixes = np.argwhere(can_stop & is_offset[can_stop.cumsum(axis=1) - 1])[::-1].copy()
    cuts = vectors.take(suffixes[:, 0], axis=0)
    cuts[np.arange(vectors.shape[1]) < suffixes[:, 1:]] = NEVER
    return ScoredCuts(cuts, *_scores(vectors, suffixes, binned, forecasts))


def _each_whole(vectors: Array) -> Array:
    """The suffixes that leave nothing out."""
    return np.arange(len(vectors))[:, None] * [1, 0]


def _scores(
    vectors: Array, suffixes: Array, binned: RankBins, forecasts: Sequence[RiskForecast]
) -> tuple[Array, Array]:
    """The z_score of each suffix for all claims together, and the share that it spends."""
    scores = [forecast.score(vectors, suffixes) for forecast in forecasts]
    z_scores = [
        np.minimum(by_step, overall) if forecast.conditional else overall
        for forecast, (by_step, overall, _) in zip(forecasts, scores, strict=True)
    ]
    spent = scores[0][2]
    if binned.prices is not None:
        spent = spent + kernels.probes_paid(binned.bins, binned.prices, vectors, suffixes, NEVER)
    if len(z_scores) == 1:
        return z_scores[0], spent
    # A soft minimum: two claims that are both near failing are less safe than one.
    return -np.logaddexp.reduce(-2 * np.array(z_scores)) / 2, spent


def _ever_cheaper(pool: ScoredCuts) -> ScoredCuts:
    """From the safest on, those that are clearly cheaper than all before them, and than 1."""
    order = np.lexsort((pool.spent, -pool.z_score))
    spent = pool.spent[order]
    order = order[spent == np.minimum.accumulate(spent)]  # No other can be kept.
    kept, last = [], np.inf
    for index, cost in zip(order.tolist(), pool.spent[order].tolist(), strict=True):
        if cost < min(last * (1 - LEAST_GAIN), 1):
            kept.append(index)
            last = cost
    return ScoredCuts(*(field[kept] for field in pool))


def _priced_cuts(
    binned: RankBins, forecasts: Sequence[RiskForecast], factors: Array, *, nested: bool = False
) -> Array:
    """The best cuts at each multiple of the prices that give every claim an even chance to pass.

    Cuts that are to be `nested` share their probed steps, or together they would probe too many.
    """
    prices = [min(FIRST_PRICE / forecast.planned.alpha, HIGHEST_PRICE) for forecast in forecasts]
    for move in MOVES:
        cuts = _cheapest(binned, _penalties(forecasts, prices), 1.0)[None]
        for index, forecast in enumerate(forecasts):
            is_safe = forecast.score(cuts, _FIRST_WHOLE)[1, 0] >= 0
            prices[index] *= 2 ** (-move if is_safe else move)

    penalties = _penalties(forecasts, prices)
    if nested and binned.prices is not None:
        is_probed = _cheapest(binned, penalties, 1.0) < NEVER
        binned = replace(binned, bins=binned.bins * is_probed[:, None])
    return binned.snapped(np.array([_cheapest(binned, penalties, f) for f in factors.tolist()]))


def _cheapest(binned: RankBins, penalties: Array, factor: float) -> Array:
    cuts, arrays = np.empty(len(binned.bins), np.uint8), (binned.bins, penalties, binned.savings)
    if binned.prices is None:
        kernels.cheapest_cuts(*arrays, _NO_PRICES, _NO_REACH, factor, NEVER, cuts)
        return cuts
    reach = np.full(binned.bins.shape[1], len(cuts))
    for _ in range(ROUNDS):
        kernels.cheapest_cuts(*arrays, binned.prices, reach, factor, NEVER, cuts)
        reach[:] = len(cuts)
        for step in np.flatnonzero(cuts < NEVER)[::-1]:
            reach[binned.bins[step] > cuts[step]] = step
    return cuts


def _penalties(forecasts: Sequence[RiskForecast], prices: list[float]) -> Array:
    """What a stop in each cell pays for all claims."""
    main, *others = forecasts
    penalties = np.float32(prices[0]) * main.losses
    for forecast, price in zip(others, prices[1:], strict=True):
        penalties[:, forecast.rows] += np.float32(price) * forecast.losses
    return penalties
