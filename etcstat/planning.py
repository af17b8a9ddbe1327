"""How much data a certificate will take."""

import math
from bisect import bisect_left
from collections.abc import Callable
from itertools import count, product
from typing import NamedTuple

import numpy as np
from scipy import special

from etcstat._base.arrays import Array
from etcstat._base.checks import PVALUES, check_alpha, check_choice, check_share
from etcstat.pvalues import binomial, critical_count
from etcstat.pvalues._binomial import binomial_cdf
from etcstat.pvalues._significance import (
    BinomialTest,
    RiskTest,
    TestChoice,
    UsersTest,
    as_name_or_test,
    valid_tests,
)
from etcstat.pvalues._sums import Sums

MOST_HALTS = 2**40
MOST_GAIN_COUNTS = 64  # The power is averaged over no more than these.


class _PlannedTest(NamedTuple):
    kind: RiskTest
    alpha: float
    delta: float

    def passes(self, n: int, losses: Array | int, gains: Array | int) -> Array:
        return self.kind.passes_counts(n, losses, gains, self.alpha, self.delta)


def halts_needed(
    alpha: float,
    delta: float = 0.01,
    *,
    expected_risk: float = 0.0,
    power: float = 0.8,
    pvalue: TestChoice | None = None,
    expected_gains: float | None = None,
    expected_spread: float | None = None,
) -> int:
    """How many test rows must have stopped by a step for it to pass its test.

    Parameters
    ----------
    alpha, delta : float
        As for `calibrate`. An `alpha` of 0 takes `expected_gains` and a negative `expected_risk`.
    expected_risk : float, default 0
        The true risk that you expect among those halts, below `alpha`. At 0, and without gains,
        the result is the least number that can certify a step at all.
    power : float, default 0.8
        The chance with which the step should pass at that risk.
    pvalue : str or callable, optional
        The test, as for `calibrate`. By default it is the one that `calibrate` would use for
        the losses that the next two describe: without them, the exact binomial test.
    expected_gains : float, optional
        For the net drop: the share of halts that are right where the full input is wrong, or the
        mean gain in quality, counting other halts as 0. `expected_risk` is net of the gains, and
        may be negative. Gains add noise, so the net drop can need five times the halts of a gap
        of the same size, or more.
    expected_spread : float, optional
        For fractional losses: their standard deviation. Without it the losses are taken to be
        whole numbers, which vary the most. With it the power rests on a normal approximation,
        and the losses that are not 0 are taken to be of about one size. If rare large losses hide
        among small ones, plan with ``pvalue="adaptive"``, which allows for the worst shape.

    See Also
    --------
    check_coverage : Shows what a number of sequences would save, on pilot traces.

    Notes
    -----
    Sums are whole numbers, so the chance rises with the halts in a sawtooth, and a few halts more
    than the result can have slightly less than `power`. For the binomial test, no smaller number
    has that power. For the others, a slightly smaller one may.

    Examples
    --------
    >>> halts_needed(0.1, 0.01)
    44
    >>> halts_needed(0.1, 0.01, expected_risk=0.05)
    287
    >>> halts_needed(0.1, 0.01, expected_risk=0.05, expected_gains=0.1)
    1028
    >>> halts_needed(0.1, 0.01, expected_risk=0.08, expected_spread=0.03)
    346
    """
    alpha, delta = check_alpha(alpha), check_share(delta, "delta")
    if alpha == 0 and not (expected_gains and expected_risk < 0):
        raise ValueError(
            "alpha is 0, which only a net drop can pass, and only if gains outweigh losses. Pass "
            "expected_gains and a negative expected_risk, or a larger alpha."
        )
    power = check_share(power, "power")
    kind = _test_for(pvalue, expected_gains is not None, expected_spread is not None)
    test = _PlannedTest(kind, alpha, delta)
    gains = 0.0
    if expected_gains is not None:
        gains = check_share(expected_gains, "expected_gains", allow_zero=True)
    if gains > 0:
        losses = check_share(
            expected_risk + gains, "expected_risk + expected_gains", allow_zero=True
        )
    else:
        losses = check_share(expected_risk, "expected_risk", allow_zero=True)
    if expected_risk >= alpha:
        raise ValueError(
            f"expected_risk is {expected_risk:g}, but must be below alpha, {alpha:g}: no number "
            "of halts can certify that step. Raise alpha, or plan for stricter thresholds."
        )
    if losses + gains > 1:
        raise ValueError(
            f"expected_gains is {gains:g}, which at this expected_risk leaves losses of "
            f"{losses:g}. Together they cannot exceed 1. Lower expected_gains."
        )

    if expected_spread is not None:
        spread = check_share(expected_spread, "expected_spread", allow_zero=True)
        if spread > (widest := math.sqrt(losses + gains - (losses - gains) ** 2)) * (1 + 1e-9):
            raise ValueError(
                f"expected_spread is {spread:g}, but losses with this expected_risk and these "
                f"expected_gains have a standard deviation of at most {widest:g}. Lower it."
            )
        return _least(lambda n: _passes_when_unlucky(test, n, losses, gains, spread, power))
    if gains == 0:
        return _without_gains(test, losses, power)
    return _least(lambda n: _power(test, n, losses, gains) >= power)


def _test_for(pvalue: TestChoice | None, signed: bool, fractional: bool) -> RiskTest:
    """The named test, or the default, among those for such losses or for a wider range."""
    if isinstance(pvalue := as_name_or_test(pvalue), UsersTest):
        return pvalue
    signs = [True] if signed else [False, True]
    kinds = [False] if fractional else [True, False]
    tests = [
        test for s, w in product(signs, kinds) for test in valid_tests(signed=s, integer_valued=w)
    ]
    for test in tests:
        if pvalue is None or test.name == check_choice(pvalue, "pvalue", PVALUES):
            return test
    options = {"expected_gains": signed, "expected_spread": fractional}
    given = " and ".join(name for name, is_given in options.items() if is_given)
    valid = " or ".join(dict.fromkeys(repr(test.name) for test in tests))
    raise ValueError(f"With {given}, pvalue must be {valid}, not {pvalue!r}.")


def _passes_when_unlucky(
    test: _PlannedTest, n: int, losses: float, gains: float, spread: float, power: float
) -> bool:
    """Whether the test passes when the mean loss is at its `power` quantile."""
    losses = min(max(losses + special.ndtri(power) * spread / math.sqrt(n), 0), 1 - gains)
    means = np.array([[1], [losses], [gains], [(losses - gains) ** 2 + spread**2]])
    sums = test.kind.imagined(Sums(*(n * means)))
    return bool(test.kind.pvalues(sums, test.alpha, test.delta)[0] <= test.delta)


def _power(test: _PlannedTest, n: int, loss_rate: float, gain_rate: float) -> float:
    """The chance of passing with losses of -1, 0 or 1."""
    reach = 5 * math.sqrt(n * gain_rate) + 5
    first, last = max(n * gain_rate - reach, 0), min(n * gain_rate + reach, n)
    edges = np.unique(np.linspace(first, last + 1, MOST_GAIN_COUNTS + 1).astype(np.int64))
    weights = np.diff(binomial_cdf(edges[1:] - 1, n, gain_rate), prepend=0)
    gains = (edges[:-1] + edges[1:] - 1) // 2

    passing, failing = np.full(len(gains), -1), n - gains + 1
    while (rest := np.flatnonzero(failing - passing > 1)).size:
        losses = (passing[rest] + failing[rest]) // 2
        passes = test.passes(n, losses, gains[rest])
        passing[rest[passes]], failing[rest[~passes]] = losses[passes], losses[~passes]
    chances = binomial_cdf(passing, n - gains, min(loss_rate / (1 - gain_rate), 1))
    return float(weights @ np.where(passing >= 0, chances, 0))


def _without_gains(test: _PlannedTest, risk: float, power: float) -> int:
    """Among the sizes that allow the same number of losses, the smallest has the most power."""

    def halts_allowing(losses: int) -> int:
        return _least(lambda n: n > losses and bool(test.passes(n, losses, 0)))

    def has_power(losses: int) -> bool:
        return risk == 0 or binomial(losses, halts_allowing(losses), risk) >= power

    if risk == 0 or not isinstance(test.kind, BinomialTest):
        return halts_allowing(_least(lambda too_many: has_power(too_many - 1)) - 1)
    # The randomised test is the most powerful and has no sawtooth, so it gives a lower bound.
    bound = _least(lambda n: _randomised_power(n, test.alpha, test.delta, risk) >= power)
    fewest = max(critical_count(bound, test.alpha, test.delta), 0)
    return halts_allowing(next(filter(has_power, count(fewest))))


def _randomised_power(n: int, alpha: float, delta: float, risk: float) -> float:
    k = critical_count(n, alpha, delta)
    size, power = binomial(k, n, [alpha, risk]) if k >= 0 else (0.0, 0.0)
    next_size, next_power = binomial(k + 1, n, [alpha, risk])
    return power + (next_power - power) * (delta - size) / (next_size - size)


def _least(is_enough: Callable[[int], bool]) -> int:
    enough = 1
    while not is_enough(enough):
        if enough == MOST_HALTS:
            raise ValueError(
                "That needs over a trillion halts. Move alpha further above expected_risk."
            )
        enough *= 2
    return bisect_left(range(enough), True, lo=enough // 2 + 1, key=is_enough)
