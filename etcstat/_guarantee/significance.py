"""Tests of the hypothesis that a risk exceeds alpha, on arrays of counts."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np
from scipy import special

from etcstat._base.arrays import Array
from etcstat._guarantee import tails
from etcstat._guarantee.counts import Counts
from etcstat._guarantee.trinomial import trinomial_pvalues


@dataclass(frozen=True)
class RiskTest(ABC):
    """A test at level `delta`. Its p-value is 1 without halts, and never falls as losses rise."""

    name: ClassVar[str]
    alpha: float
    delta: float

    @abstractmethod
    def pvalues(self, counts: Counts) -> Array: ...

    @property
    @abstractmethod
    def sigmas(self) -> float:
        """Roughly how many standard errors below alpha a mean loss must be. For proposers only."""

    def passes(self, counts: Counts) -> Array:
        """Where the p-value is at most delta."""
        return self.pvalues(counts) <= self.delta

    def fewest_halts(self) -> int:
        """The fewest halts that pass without a loss or a gain."""
        return bisect_left(range(2**53), True, key=lambda halts: self._passes_once(halts, 0, 0))

    def most_losses(self, halts: int, gains: int) -> int:
        """The most losses that pass beside these counts; -1 if not even none does."""
        possible = range(halts - gains + 1)
        return bisect_left(possible, True, key=lambda k: not self._passes_once(halts, k, gains)) - 1

    def _passes_once(self, *counts: int) -> bool:
        return bool(
            self.pvalues(Counts.of_whole_losses(*np.array(counts, float)[:, None]))[0] <= self.delta
        )


class BinomialTest(RiskTest):
    name = "binomial"

    def pvalues(self, counts: Counts) -> Array:
        return tails.binomial_cdf(counts.losses, counts.halts, self.alpha)

    def passes(self, counts: Counts) -> Array:
        return counts.losses <= _critical_counts(counts.halts, self.alpha, self.delta)

    @property
    def sigmas(self) -> float:
        return float(-special.ndtri(self.delta))


class HoeffdingBentkusTest(RiskTest):
    name = "hoeffding-bentkus"

    def pvalues(self, counts: Counts) -> Array:
        return tails.hoeffding_bentkus(counts.losses, counts.halts, self.alpha)

    def passes(self, counts: Counts) -> Array:
        by_bentkus = counts.losses <= _critical_counts(counts.halts, self.alpha, self.delta / np.e)
        return by_bentkus | (tails.hoeffding(counts.losses, counts.halts, self.alpha) <= self.delta)

    @property
    def sigmas(self) -> float:
        return float(-special.ndtri(self.delta / np.e))


class TrinomialTest(RiskTest):
    name = "trinomial"

    def pvalues(self, counts: Counts) -> Array:
        return trinomial_pvalues(counts.losses, counts.gains, counts.halts, self.alpha)

    def passes(self, counts: Counts) -> Array:
        return (
            trinomial_pvalues(counts.losses, counts.gains, counts.halts, self.alpha, self.delta)
            <= self.delta
        )

    @property
    def sigmas(self) -> float:
        return float(-special.ndtri(self.delta / 2))


class BettingTest(RiskTest):
    name = "betting"

    def pvalues(self, counts: Counts) -> Array:
        return tails.betting(counts.losses, counts.gains, counts.halts, self.alpha)

    @property
    def sigmas(self) -> float:
        # About a third of the bets are near enough to the best one to share its winnings.
        return float(np.sqrt(2 * np.log(3 / self.delta)))


_UNKNOWN = -2
_FILLED_AT_ONCE = 8192


def _critical_counts(halts: Array, alpha: float, delta: float) -> Array:
    """`pvalues.critical_count`, remembered: a study asks for the same ones again and again."""
    n = np.asarray(halts).astype(np.int64)
    table = _critical_table(alpha, delta, 1 << int(n.max(initial=0)).bit_length())
    counts = table[n]
    if (counts == _UNKNOWN).any():  # Threads that race here write equal values.
        missing = np.unique(n[counts == _UNKNOWN])
        table[missing] = tails.critical_count(missing, alpha, delta)
        counts = table[n]
    return counts


@lru_cache(maxsize=64)
def _critical_table(alpha: float, delta: float, size: int) -> Array:
    if size <= _FILLED_AT_ONCE:
        return tails.critical_count(np.arange(size), alpha, delta)
    return np.full(size, _UNKNOWN, np.int32)
