"""Tests of the hypothesis that a risk exceeds alpha, on arrays of counts."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, TypeAlias

import numpy as np
from scipy import special

from etcstat._base.arrays import Array
from etcstat._guarantee import tails
from etcstat._guarantee.adaptive import adaptive_passes, adaptive_pvalues, bets_share
from etcstat._guarantee.counts import Counts
from etcstat._guarantee.inversion import binomial_bound, least_passing
from etcstat._guarantee.trinomial import trinomial_pvalues
from etcstat._guarantee.unconditional import unconditional_pvalues

Levels: TypeAlias = Array | float


@dataclass(frozen=True)
class RiskTest(ABC):
    """A test at level `delta`.

    Its p-value is 1 without halts, never rises with alpha, and never falls when a whole loss is
    raised to 1, as it is for a missing label.
    """

    name: ClassVar[str]
    uses_squares: ClassVar[bool] = False  # Whether it gains from a small variance.
    alpha: float
    delta: float

    @classmethod
    @abstractmethod
    def pvalues_at(cls, counts: Counts, alpha: Levels, delta: Levels) -> Array:
        """The p-values of the tests of this kind at these levels. Everything broadcasts."""

    @classmethod
    def passes_at(cls, counts: Counts, alpha: Levels, delta: Levels) -> Array:
        return cls.pvalues_at(counts, alpha, delta) <= delta

    @classmethod
    def upper_bound_at(cls, counts: Counts, delta: Levels) -> Array:
        return least_passing(
            lambda alpha, delta, *sums: cls.passes_at(Counts(*sums), alpha, delta), delta, *counts
        )

    @property
    @abstractmethod
    def sigmas(self) -> float:
        """Roughly how many standard errors below alpha a mean loss must be. For proposers only."""

    def pvalues(self, counts: Counts) -> Array:
        return self.pvalues_at(counts, self.alpha, self.delta)

    def passes(self, counts: Counts) -> Array:
        """Where the p-value is at most delta."""
        return self.passes_at(counts, self.alpha, self.delta)

    def upper_bound(self, counts: Counts) -> Array:
        """The least alpha that would pass at this delta: 1 if none would, and 0 if all would."""
        return self.upper_bound_at(counts, self.delta)

    def fewest_halts(self) -> int:
        """The fewest halts that pass without a loss or a gain."""
        return bisect_left(range(2**53), True, key=lambda halts: self._passes_once(halts, 0, 0))

    def most_losses(self, halts: int, gains: int) -> int:
        """The most losses that pass beside these counts; -1 if not even none does."""
        possible = range(halts - gains + 1)
        return bisect_left(possible, True, key=lambda k: not self._passes_once(halts, k, gains)) - 1

    def _passes_once(self, *counts: int) -> bool:
        sums = Counts.of_whole_losses(*np.array(counts, float)[:, None])
        return bool(self.passes_at(sums, self.alpha, self.delta)[0])


class BinomialTest(RiskTest):
    name = "binomial"

    @classmethod
    def pvalues_at(cls, counts: Counts, alpha: Levels, delta: Levels) -> Array:
        return tails.binomial_cdf(counts.losses, counts.halts, alpha)

    @classmethod
    def upper_bound_at(cls, counts: Counts, delta: Levels) -> Array:
        return binomial_bound(counts.losses, counts.halts, delta)

    def passes(self, counts: Counts) -> Array:
        return counts.losses <= _critical_counts(counts.halts, self.alpha, self.delta)

    @property
    def sigmas(self) -> float:
        return float(-special.ndtri(self.delta))


class HoeffdingBentkusTest(RiskTest):
    name = "hoeffding-bentkus"

    @classmethod
    def pvalues_at(cls, counts: Counts, alpha: Levels, delta: Levels) -> Array:
        return tails.hoeffding_bentkus(counts.losses, counts.halts, alpha)

    def passes(self, counts: Counts) -> Array:
        by_bentkus = counts.losses <= _critical_counts(counts.halts, self.alpha, self.delta / np.e)
        return by_bentkus | (tails.hoeffding(counts.losses, counts.halts, self.alpha) <= self.delta)

    @property
    def sigmas(self) -> float:
        return float(-special.ndtri(self.delta / np.e))


class UnconditionalTest(RiskTest):
    name = "unconditional"

    @classmethod
    def pvalues_at(cls, counts: Counts, alpha: Levels, delta: Levels) -> Array:
        return unconditional_pvalues(counts.losses, counts.gains, counts.halts, alpha, delta)

    @classmethod
    def passes_at(cls, counts: Counts, alpha: Levels, delta: Levels) -> Array:
        n, losses, gains, _ = counts
        return unconditional_pvalues(losses, gains, n, alpha, delta, roughly=True) <= delta

    @property
    def sigmas(self) -> float:
        return float(-special.ndtri(self.delta))


class TrinomialTest(RiskTest):
    name = "trinomial"

    @classmethod
    def pvalues_at(cls, counts: Counts, alpha: Levels, delta: Levels) -> Array:
        return trinomial_pvalues(counts.losses, counts.gains, counts.halts, alpha)

    @classmethod
    def passes_at(cls, counts: Counts, alpha: Levels, delta: Levels) -> Array:
        return trinomial_pvalues(counts.losses, counts.gains, counts.halts, alpha, delta) <= delta

    @property
    def sigmas(self) -> float:
        return float(-special.ndtri(self.delta / 2))


class BettingTest(RiskTest):
    name = "betting"

    @classmethod
    def pvalues_at(cls, counts: Counts, alpha: Levels, delta: Levels) -> Array:
        return tails.betting(*np.broadcast_arrays(counts.losses, counts.gains, counts.halts, alpha))

    @property
    def sigmas(self) -> float:
        # About a third of the bets are near enough to the best one to share its winnings.
        return float(np.sqrt(2 * np.log(3 / self.delta)))


class AdaptiveTest(RiskTest):
    name = "adaptive"
    uses_squares = True
    signed: ClassVar[bool] = False

    @classmethod
    def pvalues_at(cls, counts: Counts, alpha: Levels, delta: Levels) -> Array:
        return adaptive_pvalues(counts, alpha, signed=cls.signed)

    @classmethod
    def passes_at(cls, counts: Counts, alpha: Levels, delta: Levels) -> Array:
        return adaptive_passes(counts, alpha, delta, signed=cls.signed)

    @property
    def sigmas(self) -> float:
        return float(np.sqrt(2 * np.log(3 / (self.delta * bets_share(self.signed)))))


class SignedAdaptiveTest(AdaptiveTest):
    signed = True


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
