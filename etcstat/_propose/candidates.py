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

# The bisection for each price starts with a loss of alpha at this price, and moves by doublings.
FIRST_PRICE, MOVES = 1 / 16, [4.5 * 0.5**turn for turn in range(6)]
HIGHEST_PRICE = 1e15  # Of a whole loss, so that a float32 holds the penalties.

# Which steps earn their probes depends on the rows that the earlier ones stop, so it takes rounds.
ROUNDS = 3
_FROM_THE_START = np.zeros((1, 2), np.int64)  # The one suffix of one vector.
_NO_PRICES, _NO_REACH = np.zeros((0, 0), np.float32), np.zeros(0, np.int64)

# Marginal control: the cuts for these multiples of the price, and so many candidates between them.
MARGINAL_FACTORS = 2 ** np.array([6, 3.5, 1.8, 0.8, 0.3, -0.1, -0.6, -1.5, -3, -6])
N_INTERPOLATED = 48

# Conditional control: the cuts of each multiple are raised until they have each of these z-scores.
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
    z_score: Array  # For passing every claim.
    spent: Array  # The share of the cost.

    def expected_cost(self) -> float:
        """Of the last that passes, if they are tested in this order."""
        reached = np.minimum.accumulate(special.ndtr(self.z_score))
        return float(1 + reached @ np.diff(self.spent, prepend=1))


def ordered_cuts(screening: Screening, binned: RankBins) -> ScoredCuts:
    def forecasts(smoothing: float) -> list[RiskForecast]:
        return [RiskForecast.of(screening, binned, one, smoothing) for one in screening.hypotheses]

    smooth = forecasts(1)
    seeks_gains = any(forecast.needs_gains for forecast in smooth)
    if not any(forecast.conditional for forecast in smooth):
        vectors = _priced_cuts(binned, smooth, MARGINAL_FACTORS, nested=True)
        candidates = _interpolated(_nested(vectors), binned, smooth)
        if binned.prices is None and not any(forecast.favours_gains for forecast in smooth):
            return candidates
        # A bolder candidate may gain more, or open a step whose probes cost more than it saves.
        cuts = candidates.cuts
        pool = ScoredCuts(cuts, *_scores(cuts, _unshortened(cuts), binned, smooth))
        adds_flat = seeks_gains
    else:
        vectors = _priced_cuts(binned, smooth, CONDITIONAL_FACTORS).repeat(len(Z_SCORES), axis=0)
        for forecast in smooth:
            if forecast.conditional:
                forecast.raise_until_safe(vectors, np.tile(Z_SCORES, len(CONDITIONAL_FACTORS)))
        pool = _suffixes(binned.snapped(vectors), binned, smooth)
        # Steps that few rows reach must share thresholds.
        adds_flat = seeks_gains or binned.n_scores[-1] < binned.n_scores[0]
    if adds_flat:
        flat = _suffixes(binned.flat_cuts(FLAT_THRESHOLDS), binned, forecasts(FLAT_SMOOTHING))
        pool = ScoredCuts(*map(np.concatenate, zip(pool, flat, strict=True)))
    return _ever_cheaper(pool)


def _nested(vectors: Array) -> Array:
    """Cuts that run from stopping no row to the boldest, and never rise at any step."""
    # After a step that stops every row, cuts change nothing. At 0, they let that step come later.
    vectors = vectors * np.logical_and.accumulate(vectors > 0, axis=1)
    never = np.full_like(vectors[0], NEVER)
    return np.sort(np.vstack([vectors, never]), axis=0)[::-1].copy()


def _interpolated(nested: Array, binned: RankBins, forecasts: Sequence[RiskForecast]) -> ScoredCuts:
    """Candidates between the nested cuts, closest together where the test is likely to end."""
    z_score, spent = _scores(nested, _unshortened(nested), binned, forecasts)
    places, indices = _places(z_score, spent), np.arange(len(nested))
    before = np.minimum(places.astype(int), len(nested) - 2)
    return ScoredCuts(
        cuts=_between(nested[before], nested[before + 1], places - before),
        z_score=np.interp(places, indices, z_score),
        spent=np.interp(places, indices, spent),
    )


def _places(z_score: Array, spent: Array) -> Array:
    """Fractional indices into these arrays, at even distances.

    Distance is the change in the z-score and in the cost. Both count most near a z-score of 0.
    """
    by_z_score = abs(np.diff(np.arctan(z_score / 3)))
    by_cost = abs(np.diff(np.log(np.maximum(spent, 1e-6)))) / (1 + (z_score[1:] / 3) ** 2)
    distance = np.append(0, np.cumsum(by_z_score + 0.2 * by_cost + 1e-9))
    even = np.linspace(0, distance[-1], N_INTERPOLATED + 1)[1:]
    return np.interp(even, distance, np.arange(len(distance)))


def _between(careful: Array, bold: Array, progress: Array) -> Array:
    """For each row, the cuts that have come this share of the way from `careful` to `bold`.

    Later steps move first. Otherwise, steps whose scores all tie would all give way at once.
    """
    n_moving = (careful != bold).cumsum(axis=1)
    head_start = (n_moving - 0.5) / np.maximum(n_moving[:, -1:], 1)
    share = np.clip(2 * progress[:, None] - 1 + head_start, 0, 1)
    return np.rint(careful * (1 - share) + bold * share).astype(np.uint8)


def _suffixes(vectors: Array, binned: RankBins, forecasts: Sequence[RiskForecast]) -> ScoredCuts:
    """Each vector, with some numbers of its first thresholds left out.

    A step needs many halts to pass, and a later start gives the first step more of them.
    """
    distinct = {vector.tobytes(): index for index, vector in enumerate(vectors)}
    vectors = vectors[list(distinct.values())]
    can_stop = vectors < NEVER
    n_left_out = can_stop.cumsum(axis=1) - 1  # By a suffix that starts at this step.
    next_offset = SUFFIX_OFFSETS.take(SUFFIX_OFFSETS.searchsorted(n_left_out), mode="clip")
    is_start = can_stop & (n_left_out == next_offset)
    suffixes = np.argwhere(is_start)[::-1].copy()  # The kernels want the latest start first.
    indices, starts = suffixes.T
    cuts = vectors[indices]
    cuts[np.arange(cuts.shape[1]) < starts[:, None]] = NEVER
    return ScoredCuts(cuts, *_scores(vectors, suffixes, binned, forecasts))


def _unshortened(vectors: Array) -> Array:
    """Each vector as the suffix that starts at the first step."""
    return np.arange(len(vectors))[:, None] * [1, 0]


def _scores(
    vectors: Array, suffixes: Array, binned: RankBins, forecasts: Sequence[RiskForecast]
) -> tuple[Array, Array]:
    """The z-score of each suffix for all claims together, and the share that it spends."""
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
    prices = [min(FIRST_PRICE / _allowance(forecast), HIGHEST_PRICE) for forecast in forecasts]
    last_safe = np.full(len(binned.bins), NEVER)
    for move in MOVES:
        cuts = _cheapest(binned, _penalties(forecasts, prices), 1.0)
        passes = [forecast.score(cuts[None], _FROM_THE_START)[1, 0] >= 0 for forecast in forecasts]
        for index, is_safe in enumerate(passes):
            prices[index] *= 2 ** (-move if is_safe else move)
        if all(passes):
            last_safe = cuts

    penalties = _penalties(forecasts, prices)
    if nested and binned.prices is not None:
        # The search may end just past a jump to a rule that probes other steps, and fails.
        is_probed = (_cheapest(binned, penalties, 1.0) < NEVER) | (last_safe < NEVER)
        binned = replace(binned, bins=binned.bins * is_probed[:, None])
    return binned.snapped(np.array([_cheapest(binned, penalties, f) for f in factors.tolist()]))


def _allowance(forecast: RiskForecast) -> float:
    """About the mean loss that a claim can afford: its alpha, or what a rule gains."""
    if not forecast.needs_gains:
        return forecast.planned.alpha
    gains = np.maximum(-forecast.losses, 0).sum(axis=1).max()
    return max(forecast.planned.alpha, float(gains + 1) / (forecast.losses.shape[1] + 1))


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
