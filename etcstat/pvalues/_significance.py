"""Tests of the hypothesis that a risk exceeds alpha, on arrays of counts."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np
from scipy import special

from etcstat._base.arrays import Array
from etcstat.pvalues._betting import adaptive_passes, adaptive_pvalues, bets_share, betting_pvalues
from etcstat.pvalues._binomial import (
    binomial_cdf,
    cached_critical_counts,
    hoeffding_bentkus_pvalues,
    hoeffding_pvalues,
)
from etcstat.pvalues._inversion import binomial_bound, least_passing
from etcstat.pvalues._sums import Sums
from etcstat.pvalues._trinomial import trinomial_pvalues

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
    def pvalues_at(cls, sums: Sums, alpha: Levels, delta: Levels) -> Array:
        """The p-values of the tests of this kind at these levels. Everything broadcasts."""

    @classmethod
    def passes_at(cls, sums: Sums, alpha: Levels, delta: Levels) -> Array:
        return cls.pvalues_at(sums, alpha, delta) <= delta

    @classmethod
    def upper_bound_at(cls, sums: Sums, delta: Levels) -> Array:
        return least_passing(
            lambda alpha, delta, *sums: cls.passes_at(Sums(*sums), alpha, delta), delta, *sums
        )

    @property
    @abstractmethod
    def sigmas(self) -> float:
        """Roughly how many standard errors below alpha a mean loss must be. For proposers only."""

    def pvalues(self, sums: Sums) -> Array:
        return self.pvalues_at(sums, self.alpha, self.delta)

    def passes(self, sums: Sums) -> Array:
        """Where the p-value is at most delta."""
        return self.passes_at(sums, self.alpha, self.delta)

    def upper_bound(self, sums: Sums) -> Array:
        """The least alpha that would pass at this delta: 1 if none would, and 0 if all would."""
        return self.upper_bound_at(sums, self.delta)

    def fewest_halts(self) -> int:
        """The fewest halts that pass without a loss or a gain."""
        return bisect_left(range(2**53), True, key=lambda halts: self._passes_once(halts, 0, 0))

    def most_losses(self, halts: int, gains: int) -> int:
        """The most losses that pass beside these counts; -1 if not even none does."""
        possible = range(halts - gains + 1)
        return bisect_left(possible, True, key=lambda k: not self._passes_once(halts, k, gains)) - 1

    def _passes_once(self, *counts: int) -> bool:
        sums = Sums.of_whole_losses(*np.array(counts, float)[:, None])
        return bool(self.passes_at(sums, self.alpha, self.delta)[0])


class BinomialTest(RiskTest):
    name = "binomial"

    @classmethod
    def pvalues_at(cls, sums: Sums, alpha: Levels, delta: Levels) -> Array:
        return binomial_cdf(sums.loss_sum, sums.n, alpha)

    @classmethod
    def upper_bound_at(cls, sums: Sums, delta: Levels) -> Array:
        return binomial_bound(sums.loss_sum, sums.n, delta)

    def passes(self, sums: Sums) -> Array:
        return sums.loss_sum <= cached_critical_counts(sums.n, self.alpha, self.delta)

    @property
    def sigmas(self) -> float:
        return float(-special.ndtri(self.delta))


class HoeffdingBentkusTest(RiskTest):
    name = "hoeffding-bentkus"

    @classmethod
    def pvalues_at(cls, sums: Sums, alpha: Levels, delta: Levels) -> Array:
        return hoeffding_bentkus_pvalues(sums.loss_sum, sums.n, alpha)

    def passes(self, sums: Sums) -> Array:
        by_bentkus = sums.loss_sum <= cached_critical_counts(sums.n, self.alpha, self.delta / np.e)
        return by_bentkus | (hoeffding_pvalues(sums.loss_sum, sums.n, self.alpha) <= self.delta)

    @property
    def sigmas(self) -> float:
        return float(-special.ndtri(self.delta / np.e))


class UnconditionalTest(RiskTest):
    name = "unconditional"

    @classmethod
    def pvalues_at(cls, sums: Sums, alpha: Levels, delta: Levels) -> Array:
        from etcstat.pvalues._unconditional import unconditional_pvalues  # It loads Numba.

        return unconditional_pvalues(sums.loss_sum, sums.gain_sum, sums.n, alpha, delta)

    @classmethod
    def passes_at(cls, sums: Sums, alpha: Levels, delta: Levels) -> Array:
        from etcstat.pvalues._unconditional import unconditional_pvalues

        n, losses, gains, _ = sums
        return unconditional_pvalues(losses, gains, n, alpha, delta, roughly=True) <= delta

    @property
    def sigmas(self) -> float:
        return float(-special.ndtri(self.delta))


class TrinomialTest(RiskTest):
    name = "trinomial"

    @classmethod
    def pvalues_at(cls, sums: Sums, alpha: Levels, delta: Levels) -> Array:
        return trinomial_pvalues(sums.loss_sum, sums.gain_sum, sums.n, alpha)

    @classmethod
    def passes_at(cls, sums: Sums, alpha: Levels, delta: Levels) -> Array:
        return trinomial_pvalues(sums.loss_sum, sums.gain_sum, sums.n, alpha, delta) <= delta

    @property
    def sigmas(self) -> float:
        return float(-special.ndtri(self.delta / 2))


class BettingTest(RiskTest):
    name = "betting"

    @classmethod
    def pvalues_at(cls, sums: Sums, alpha: Levels, delta: Levels) -> Array:
        return betting_pvalues(*np.broadcast_arrays(sums.loss_sum, sums.gain_sum, sums.n, alpha))

    @property
    def sigmas(self) -> float:
        # About a third of the bets are near enough to the best one to share its winnings.
        return float(np.sqrt(2 * np.log(3 / self.delta)))


class AdaptiveTest(RiskTest):
    name = "adaptive"
    uses_squares = True
    signed: ClassVar[bool] = False

    @classmethod
    def pvalues_at(cls, sums: Sums, alpha: Levels, delta: Levels) -> Array:
        return adaptive_pvalues(sums, alpha, signed=cls.signed)

    @classmethod
    def passes_at(cls, sums: Sums, alpha: Levels, delta: Levels) -> Array:
        return adaptive_passes(sums, alpha, delta, signed=cls.signed)

    @property
    def sigmas(self) -> float:
        return float(np.sqrt(2 * np.log(3 / (self.delta * bets_share(self.signed)))))


class SignedAdaptiveTest(AdaptiveTest):
    signed = True
