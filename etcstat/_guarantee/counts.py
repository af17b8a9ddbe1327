"""The sums that every test reads."""

from typing import NamedTuple

from etcstat._base.arrays import Array


class Counts(NamedTuple):
    """Arrays of one shape. Each entry sums over some independent sequences."""

    halts: Array  # How many there are.
    losses: Array  # The sum of their positive losses.
    gains: Array  # The sum of their negative losses, as a positive number.
    squares: Array  # At least the sum of their squared losses.

    @classmethod
    def of_whole_losses(cls, halts: Array, losses: Array, gains: Array) -> "Counts":
        """For losses of -1, 0 or 1."""
        return cls(halts, losses, gains, losses + gains)
