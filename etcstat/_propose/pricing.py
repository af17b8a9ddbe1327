"""Give each claim's losses a price, and find the cuts that are worth what they lose."""

from collections.abc import Sequence

import numpy as np

from etcstat._base.arrays import Array
from etcstat._propose import kernels
from etcstat._propose.binned import NEVER, Binned
from etcstat._propose.outlook import Outlook

# The moves of the search for each price, in doublings. One price can be bisected. Several depend on
# each other, so they close in more slowly.
MOVES_OF_ONE, MOVES_OF_SEVERAL = 4.5 * 0.5 ** np.arange(6), 3 * 0.7 ** np.arange(10)
DOUBT = 0.7  # Cuts that gain within the price of this many losses of the best are as good.
# A step borrows up to this share of the next one's evidence, and less where steps are still few.
CARRY, CARRY_STEPS = 0.5, 5

_WHOLE_VECTOR = np.zeros((1, 2), np.int64)


def priced_cuts(binned: Binned, outlooks: Sequence[Outlook], factors: Array) -> Array:
    """The best cuts at each multiple of the prices that give every claim an even chance to pass."""
    log_prices = np.array([-4 - np.log2(outlook.forecast.alpha) for outlook in outlooks])
    for move in MOVES_OF_ONE if len(outlooks) == 1 else MOVES_OF_SEVERAL:
        cuts = _cheapest(binned, outlooks, log_prices, np.ones(1))
        is_safe = [outlook.score(cuts, _WHOLE_VECTOR)[1, 0] >= 0 for outlook in outlooks]
        log_prices += np.where(is_safe, -move, move)
    return binned.snapped(_cheapest(binned, outlooks, log_prices, factors))


def _cheapest(
    binned: Binned, outlooks: Sequence[Outlook], log_prices: Array, factors: Array
) -> Array:
    main, *others = outlooks
    prices = 2 ** np.minimum(log_prices, 60)
    penalties, mean_price = np.float32(prices[0]) * main.losses, prices[0] * main.typical_loss
    for outlook, price in zip(others, prices[1:], strict=True):
        penalties[:, outlook.rows] += np.float32(price) * outlook.losses
        mean_price += price * outlook.typical_loss * outlook.bins.shape[1] / main.bins.shape[1]

    steps = np.arange(1, len(binned.bins) + 1)
    carry = CARRY * steps / (steps + CARRY_STEPS)
    vectors = np.empty((len(factors), len(steps)), np.uint8)
    for factor, cuts in zip(factors.tolist(), vectors, strict=True):
        doubt = max(DOUBT * factor * mean_price, 1e-9)
        kernels.cheapest_cuts(
            binned.bins, penalties, binned.savings, carry, factor, doubt, NEVER, cuts
        )
    return vectors
