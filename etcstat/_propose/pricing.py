"""Give each claim's losses a price, and find the cuts that are worth what they lose."""

from collections.abc import Sequence

import numpy as np

from etcstat._base.arrays import Array
from etcstat._propose import kernels
from etcstat._propose.binned import NEVER, Binned
from etcstat._propose.outlook import Outlook

# The moves of the search for each price, in doublings. One price can be bisected. Several depend on
# each other, so they close in more slowly.
MOVES_OF_ONE = [4.5 * 0.5**turn for turn in range(6)]
MOVES_OF_SEVERAL = [3 * 0.7**turn for turn in range(10)]
FIRST_PRICE, HIGHEST_PRICE = 1 / 16, 1e15  # For losses of alpha, and for a whole loss.
DOUBT = 0.7  # Cuts that gain within the price of this many losses of the best are as good.
# A step borrows up to this share of the next one's evidence, and less where steps are still few.
CARRY, CARRY_STEPS = 0.5, 5

_WHOLE_VECTOR = np.zeros((1, 2), np.int64)


def priced_cuts(binned: Binned, outlooks: Sequence[Outlook], factors: Array) -> Array:
    """The best cuts at each multiple of the prices that give every claim an even chance to pass."""
    steps = np.arange(1, len(binned.bins) + 1)
    carry = CARRY * steps / (steps + CARRY_STEPS)

    def cheapest(prices: list[float], multiples: Sequence[float]) -> Array:
        penalties, mean_price = _penalties(outlooks, prices)
        vectors = np.empty((len(multiples), len(steps)), np.uint8)
        for index, multiple in enumerate(multiples):
            arrays, doubt = (binned.bins, penalties, binned.savings), DOUBT * multiple * mean_price
            kernels.cheapest_cuts(*arrays, carry, multiple, max(doubt, 1e-9), NEVER, vectors[index])
        return vectors

    prices = [min(FIRST_PRICE / outlook.forecast.alpha, HIGHEST_PRICE) for outlook in outlooks]
    for move in MOVES_OF_ONE if len(outlooks) == 1 else MOVES_OF_SEVERAL:
        cuts = cheapest(prices, [1.0])
        for index, outlook in enumerate(outlooks):
            is_safe = outlook.score(cuts, _WHOLE_VECTOR)[1, 0] >= 0
            prices[index] *= 2 ** (-move if is_safe else move)
    return binned.snapped(cheapest(prices, factors.tolist()))


def _penalties(outlooks: Sequence[Outlook], prices: list[float]) -> tuple[Array, float]:
    """What a stop in each cell pays for all claims, and what one loss of a mean row pays."""
    main, *others = outlooks
    penalties, mean_price = np.float32(prices[0]) * main.losses, prices[0] * main.typical_loss
    for outlook, price in zip(others, prices[1:], strict=True):
        penalties[:, outlook.rows] += np.float32(price) * outlook.losses
        mean_price += price * outlook.typical_loss * outlook.bins.shape[1] / main.bins.shape[1]
    return penalties, mean_price
