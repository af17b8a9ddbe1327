"""How much data a certificate will take."""

from bisect import bisect_left
from collections.abc import Callable
from itertools import count

from etcstat._base.checks import check_share
from etcstat.pvalues import binomial, critical_count

MOST_HALTS = 2**40


def halts_needed(
    alpha: float, delta: float = 0.01, *, expected_risk: float = 0.0, power: float = 0.8
) -> int:
    """The fewest halts among the test rows with which a step passes the exact binomial test.

    Parameters
    ----------
    alpha, delta : float
        As for `calibrate`.
    expected_risk : float, default 0
        The true risk that you expect among those halts, below `alpha`. At 0, the result is the
        least number that can certify a step at all.
    power : float, default 0.8
        The chance with which the step should pass at that risk.

    Notes
    -----
    Counts are whole numbers, so the chance rises with the halts in a sawtooth, and a few halts more
    than the result can have slightly less than `power`.

    Examples
    --------
    >>> halts_needed(0.1, 0.01)
    44
    >>> halts_needed(0.1, 0.01, expected_risk=0.05)
    287
    """
    alpha, delta = check_share(alpha, "alpha"), check_share(delta, "delta")
    risk = check_share(expected_risk, "expected_risk", allow_zero=True)
    power = check_share(power, "power")
    if risk >= alpha:
        raise ValueError(
            f"expected_risk is {risk:g}, but must be below alpha, {alpha:g}: no number of halts "
            "can certify that step. Raise alpha, or plan for stricter thresholds."
        )

    def halts_allowing(losses: int) -> int:
        return _least(lambda n: n > losses and binomial(losses, n, alpha) <= delta)

    if risk == 0:
        return halts_allowing(0)
    # The randomised test is the most powerful and has no sawtooth, so it gives a lower bound.
    bound = _least(lambda n: _randomised_power(n, alpha, delta, risk) >= power)
    # Among the sizes that allow the same number of losses, the smallest has the most power.
    teeth = ((k, halts_allowing(k)) for k in count(max(critical_count(bound, alpha, delta), 0)))
    return next(n for k, n in teeth if binomial(k, n, risk) >= power)


def _randomised_power(n: int, alpha: float, delta: float, risk: float) -> float:
    k = critical_count(n, alpha, delta)
    size, power = binomial(k, n, [alpha, risk]) if k >= 0 else (0.0, 0.0)
    next_size, next_power = binomial(k + 1, n, [alpha, risk])
    return power + (next_power - power) * (delta - size) / (next_size - size)


def _least(is_enough: Callable[[int], bool]) -> int:
    halts = bisect_left(range(MOST_HALTS), True, lo=1, key=is_enough)
    if halts == MOST_HALTS:
        raise ValueError(
            "That needs over a trillion halts. Move alpha further above expected_risk."
        )
    return halts
