"""The default test for losses in {-1, 0, 1}. docs/pvalues.md has the proof.

Outcomes are ranked by an approximate upper limit on their net drop. The p-value is the largest
exact chance of an outcome that ranks as well, over the rates of gains that the counts leave open.
"""

import math

import numpy as np
from scipy import special

from etcstat._base.arrays import Array
from etcstat._base.jit import kernel
from etcstat.pvalues._trinomial import trinomial_pvalues

MOST_HALTS = 20_000  # Beyond this the sums are slow, and the trinomial test takes over.
LEAST_DELTA = 1e-12  # So it does below this.
RULED_OUT = 0.005  # The share of delta that is spent on ruling out rates of gains.
TOLERANCE = 1e-7  # The search ends once it brackets the largest chance this closely.
MOST_PROBES = 2000
NEGLIGIBLE = 1e-8  # Tails below this share of delta are bounded, and not summed.
EDGE = 1e-12  # How near to 0 and 1 a mix is probed.
TINY = 1e-200  # A recurrence is not trusted below this.


def unconditional_pvalues(
    losses: Array,
    gains: Array,
    n: Array,
    alpha: Array | float,
    delta: Array | float,
    *,
    roughly: bool = False,
) -> Array:
    """The p-values, or `roughly`, quicker upper bounds that are on the same side of delta."""
    shape = np.broadcast_shapes(*map(np.shape, (losses, gains, n, alpha, delta)))
    cases = np.array(
        [np.broadcast_to(x, shape).ravel() for x in (losses, gains, n, alpha, delta)], float
    )
    losses, gains, n, alpha, delta = cases
    pvalues = np.ones(len(n))
    exact = (n <= MOST_HALTS) & (delta >= LEAST_DELTA)
    if not exact.all():
        sums = losses[~exact], gains[~exact], n[~exact]
        pvalues[~exact] = trinomial_pvalues(
            *sums, alpha[~exact], delta[~exact] if roughly else None
        )

    # Chernoff's bounds rule out a rate of gains too low for `gains` or too high for `losses`.
    surprise = -np.log(RULED_OUT * np.maximum(delta, LEAST_DELTA) / 2)
    fewest_gains = np.maximum(gains - np.sqrt(2 * surprise * gains), 0)
    most_gains = losses + surprise + np.sqrt(surprise * (surprise + 2 * losses)) - alpha * n
    most_gains = np.minimum(most_gains, (1 - alpha) / 2 * n)
    below = exact & (losses - gains < alpha * n)
    pvalues[below] = RULED_OUT * delta[below]

    # Steps at which nothing halts repeat the counts before them.
    entries = np.flatnonzero(below & (fewest_gains <= most_gains))
    repeats = np.zeros(len(entries), bool)
    repeats[1:] = (np.diff(cases[:, entries]) == 0).all(axis=0)
    new = entries[~repeats]
    if len(new) > 0:
        z = np.maximum(-special.ndtri(delta[new]), 0.5)
        searches = np.column_stack([*cases[:, new], z, fewest_gains[new], most_gains[new]])
        chances = np.empty(len(new))
        _search_each(
            searches, roughly, chances, np.empty(MOST_HALTS + 1), np.empty((MOST_PROBES, 5))
        )
        pvalues[entries] += chances[np.cumsum(~repeats) - 1]
    return np.minimum(pvalues, 1).reshape(shape)


@kernel
def _search_each(
    searches: Array, roughly: bool, chances: Array, limits: Array, spans: Array
) -> None:
    """Fill `chances` (k,) with upper bounds for the (k, 8) `searches`, by branch and bound.

    A law with a net drop of alpha is named by its mix: its rate of gains over the largest possible.
    `limits` (n + 1,) and `spans` (MOST_PROBES, 5) are scratch space. A span holds its two mixes,
    the chances at them, and a ceiling on the chance between them.
    """
    for i in range(len(searches)):
        case = searches[i]
        n, alpha, delta = case[2], case[3], case[4]
        depth, spent = -math.log(NEGLIGIBLE * delta), RULED_OUT * delta
        most = n * (1 - alpha) / 2
        low = min(max(case[6] / most, EDGE), 1 - EDGE)
        high = min(max(case[7] / most, EDGE), 1 - EDGE)
        reach = _reach(low * most, high * most, n, depth + 1)  # Wider than any one sum's.
        _fill_limits(limits, case[0], case[1], case[5], reach)
        at_low = _chance(limits, n, alpha, low, depth)
        at_high = _chance(limits, n, alpha, high, depth)
        _set_span(spans[0], low, high, at_low, at_high, n, 1.0)

        largest, worst = max(at_low, at_high), 0
        for size in range(1, MOST_PROBES):
            span = spans[worst]
            low, high, at_low, at_high, ceiling = span[0], span[1], span[2], span[3], span[4]
            if ceiling - largest <= TOLERANCE * (spent + largest):
                break
            if roughly and (spent + ceiling <= delta or spent + largest > delta * (1 + TOLERANCE)):
                break
            middle = (math.sqrt(low) + math.sqrt(high)) ** 2 / 4
            at_middle = _chance(limits, n, alpha, middle, depth)
            largest = max(largest, at_middle)
            _set_span(span, low, middle, at_low, at_middle, n, ceiling)
            _set_span(spans[size], middle, high, at_middle, at_high, n, ceiling)
            for other in range(size + 1):
                if spans[other, 4] > spans[worst, 4]:
                    worst = other
        chances[i] = spans[worst, 4]


@kernel
def _set_span(
    span: Array, low: float, high: float, at_low: float, at_high: float, n: float, ceiling: float
) -> None:
    """Lower the `ceiling`, since the chance is a Bernstein polynomial of degree n in the mix."""
    up, down = math.log(high / low), math.log1p((high - low) / (1 - high))
    log_low, log_high = math.log(at_low), math.log(at_high)
    widest = min(max(0.5, low), high)
    bulge, rise = n * widest * (1 - widest) * (up + down) ** 2 / 2, abs(log_high - log_low)
    excess = (bulge - rise) ** 2 / (4 * bulge) if bulge > rise else 0.0
    by_curvature = max(log_low, log_high) + excess
    by_slope = min(log_low + n * up, log_high + n * down)
    beyond_edges = 2 * n * EDGE
    span[0], span[1], span[2], span[3] = low, high, at_low, at_high
    span[4] = min(math.exp(min(by_curvature, by_slope, 0.0) + beyond_edges), ceiling)


@kernel
def _rank(losses: float, gains: float, z: float) -> float:
    """About n times an upper limit on the net drop. It rises with losses and falls with gains."""
    more_losses = (math.sqrt(losses + 0.5) + z / 2) ** 2 - losses
    fewer_gains = gains - max(math.sqrt(gains) - z / 2, 0.0) ** 2
    return losses - gains + math.sqrt(more_losses**2 + fewer_gains**2)


@kernel
def _fill_limits(
    limits: Array, losses: float, gains: float, z: float, reach: tuple[int, int]
) -> None:
    """Set limits[g] to the most losses that rank as well with g gains, for each g within reach."""
    observed = _rank(losses, gains, z)
    limit = losses
    for g in range(int(gains), reach[0] - 1, -1):
        while limit >= 0 and _rank(limit, float(g), z) > observed:
            limit -= 1
        limits[g] = limit
    limit = losses
    for g in range(int(gains), reach[1] + 1):
        while _rank(limit + 1, float(g), z) <= observed:
            limit += 1
        limits[g] = limit


@kernel
def _reach(low: float, high: float, n: float, depth: float) -> tuple[int, int]:
    """A binomial count with a mean in [low, high] passes each end with a chance below e**-depth."""
    first = low - math.sqrt(2 * depth * low)
    last = high + depth / 3 + math.sqrt(depth**2 / 9 + 2 * depth * high)
    return int(max(first, 0.0)), int(min(last, n))


@kernel
def _chance(limits: Array, n: float, alpha: float, mix: float, depth: float) -> float:
    """An upper bound on P(losses <= limits[gains]), summed by recurrences that only add."""
    gain_rate = mix * (1 - alpha) / 2
    gain_odds = gain_rate / (1 - gain_rate)
    loss_odds = (alpha + gain_rate) / ((1 - alpha) * (1 - mix))  # Among the rows without a gain.
    first, last = _reach(n * gain_rate, n * gain_rate, n, depth)
    fewest = (n - last) * loss_odds / (1 + loss_odds)
    k = float(_reach(fewest, fewest, n, depth)[0])

    rest = n - first
    of_gains, of_losses = _mass(float(first), n, gain_odds), _mass(k, rest, loss_odds)
    at_most_k, total = of_losses, 0.0
    for g in range(first, last + 1):
        while k < min(limits[g], rest):
            k += 1
            step = (rest - k + 1) / k * loss_odds
            of_losses = of_losses * step if of_losses > TINY else _mass(k, rest, loss_odds)
            at_most_k += of_losses
        if k <= limits[g]:
            total += of_gains * at_most_k
        step = rest / (g + 1) * gain_odds
        of_gains = of_gains * step if of_gains > TINY else _mass(g + 1.0, n, gain_odds)
        step = (rest - k) / max(rest, 1.0) * (1 + loss_odds)
        rest -= 1
        of_losses = of_losses * step if of_losses > TINY else _mass(k, rest, loss_odds)
        at_most_k += of_losses * (loss_odds / (1 + loss_odds))
    return total + 3 * math.exp(-depth)


@kernel
def _mass(k: float, n: float, odds: float) -> float:
    """P(Binomial(n, odds / (1 + odds)) = k)."""
    if k > n:
        return 0.0
    ways = math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
    return math.exp(ways + k * math.log(odds) - n * math.log1p(odds))
