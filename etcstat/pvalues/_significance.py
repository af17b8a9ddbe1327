"""Tests of the hypothesis that a risk exceeds alpha, on arrays of sums."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import numpy as np
from scipy import special

from etcstat._base.arrays import Array, show
from etcstat._base.checks import PVALUES, PValue, name_of
from etcstat.pvalues._betting import (
    MIXTURE_BETS,
    adaptive_bets,
    betting_pvalues,
    combined_passes,
    combined_pvalues,
    mixture_bets,
)
from etcstat.pvalues._binomial import (
    binomial_cdf,
    cached_critical_counts,
    hoeffding_bentkus_pvalues,
    hoeffding_pvalues,
)
from etcstat.pvalues._inversion import binomial_bound, least_passing
from etcstat.pvalues._sums import BetSums, Sums, fields_of, sums_from
from etcstat.pvalues._trinomial import trinomial_pvalues

Shares: TypeAlias = Array | float
PValueFunction: TypeAlias = Callable[[Sums, float], Any]
TestChoice: TypeAlias = PValue | PValueFunction

MOST_PARTS = 1e6  # Room for dividing delta, far finer than any method or frontier does.


class RiskTest(ABC):
    """A test that passes where its p-value is at most `level`. All arguments broadcast.

    Its p-value is 1 without sequences, never rises with alpha, and never falls when a whole loss is
    raised to 1, as it is for a missing label. Alpha may be 0, where only gains can make it pass.
    """

    name: str
    uses_squares: ClassVar[bool] = False  # Whether it gains from a small variance.
    bets: ClassVar[Array | None] = None  # Those whose `BetSums` it reads, and counting must add up.

    @abstractmethod
    def pvalues(self, sums: Sums, alpha: Shares, level: Shares) -> Array: ...

    def passes(self, sums: Sums, alpha: Shares, level: Shares) -> Array:
        return self.pvalues(sums, alpha, level) <= level

    def passes_cached(self, sums: Sums, alpha: float, level: float) -> Array:
        """The same, for an alpha and a level that will be asked about again and again."""
        return self.passes(sums, alpha, level)

    def upper_bound(self, sums: Sums, level: Shares) -> Array:
        """The least alpha that would pass: 1 if none would, and 0 if all would."""
        return least_passing(
            lambda alpha, level, *fields: self.passes(sums_from(fields), alpha, level),
            level,
            *fields_of(sums),
        )

    def check_invertible(self, sums: Sums, level: float) -> None:  # noqa: B027
        """Refuse a test whose `upper_bound` would be no confidence bound."""

    def sigmas(self, level: float) -> float:
        """Roughly how many standard errors below alpha a mean loss must be. For forecasts only."""
        return float(-special.ndtri(level))

    def allows_hidden_gains(self, n: int, delta: float) -> bool:
        """Whether it stays valid if a -1 is counted as 0, on up to n rows and within delta."""
        return True

    def imagined(self, sums: Sums) -> Sums:
        """All that it would read of losses that have these sums, and are 0 or of one size."""
        return sums

    def passes_counts(
        self, n: int, losses: Array | int, gains: Array | int, alpha: float, level: float
    ) -> Array:
        counts = np.array(np.broadcast_arrays(n, losses, gains), float)
        return self.passes(self.imagined(Sums.of_integer_losses(*counts)), alpha, level)


class BinomialTest(RiskTest):
    name = "binomial"

    def pvalues(self, sums: Sums, alpha: Shares, level: Shares) -> Array:
        return binomial_cdf(sums.loss_sum, sums.n, alpha)

    def passes_cached(self, sums: Sums, alpha: float, level: float) -> Array:
        return sums.loss_sum <= cached_critical_counts(sums.n, alpha, level)

    def upper_bound(self, sums: Sums, level: Shares) -> Array:
        return binomial_bound(sums.loss_sum, sums.n, level)


class HoeffdingBentkusTest(RiskTest):
    name = "hoeffding-bentkus"

    def pvalues(self, sums: Sums, alpha: Shares, level: Shares) -> Array:
        return hoeffding_bentkus_pvalues(sums.loss_sum, sums.n, alpha)

    def passes_cached(self, sums: Sums, alpha: float, level: float) -> Array:
        by_bentkus = sums.loss_sum <= cached_critical_counts(sums.n, alpha, level / np.e)
        return by_bentkus | (hoeffding_pvalues(sums.loss_sum, sums.n, alpha) <= level)

    def sigmas(self, level: float) -> float:
        return super().sigmas(level / np.e)


class UnconditionalTest(RiskTest):
    name = "unconditional"

    def pvalues(self, sums: Sums, alpha: Shares, level: Shares, *, roughly: bool = False) -> Array:
        from etcstat.pvalues._unconditional import unconditional_pvalues  # It loads Numba.

        n, losses, gains, _ = sums
        return unconditional_pvalues(losses, gains, n, alpha, level, roughly=roughly)

    def passes(self, sums: Sums, alpha: Shares, level: Shares) -> Array:
        return self.pvalues(sums, alpha, level, roughly=True) <= level

    def allows_hidden_gains(self, n: int, delta: float) -> bool:
        from etcstat.pvalues._unconditional import LEAST_DELTA, MOST_HALTS

        return n <= MOST_HALTS and delta >= LEAST_DELTA * MOST_PARTS


class TrinomialTest(RiskTest):
    name = "trinomial"

    def pvalues(self, sums: Sums, alpha: Shares, level: Shares) -> Array:
        return trinomial_pvalues(sums.loss_sum, sums.gain_sum, sums.n, alpha)

    def passes(self, sums: Sums, alpha: Shares, level: Shares) -> Array:
        return trinomial_pvalues(sums.loss_sum, sums.gain_sum, sums.n, alpha, level) <= level

    def sigmas(self, level: float) -> float:
        return super().sigmas(level / 2)

    def allows_hidden_gains(self, n: int, delta: float) -> bool:
        return False


class BettingTest(RiskTest):
    name = "betting"

    def pvalues(self, sums: Sums, alpha: Shares, level: Shares) -> Array:
        return betting_pvalues(*np.broadcast_arrays(sums.loss_sum, sums.gain_sum, sums.n, alpha))

    def sigmas(self, level: float) -> float:
        # About a third of the bets are near enough to the best one to share its winnings.
        return float(np.sqrt(2 * np.log(3 / level)))


class FractionalTest(RiskTest):
    """Bets beside Hoeffding-Bentkus, each with a fixed share of the level."""

    uses_squares = True
    unsigned_share: ClassVar[float]

    def __init__(self, *, signed: bool) -> None:
        # Only the bets can set gains against losses.
        self.bets_share = 0.9 if signed else self.unsigned_share

    @abstractmethod
    def by_bets(self, sums: Sums, alpha: Shares) -> Array:
        """The p-values of the bets alone."""

    def pvalues(self, sums: Sums, alpha: Shares, level: Shares) -> Array:
        return combined_pvalues(self.by_bets(sums, alpha), self.bets_share, sums, alpha)

    def passes(self, sums: Sums, alpha: Shares, level: Shares) -> Array:
        return combined_passes(self.by_bets(sums, alpha), self.bets_share, sums, alpha, level)

    def sigmas(self, level: float) -> float:
        return BettingTest().sigmas(level * self.bets_share)


class AdaptiveTest(FractionalTest):
    name = "adaptive"
    unsigned_share = 0.15

    def by_bets(self, sums: Sums, alpha: Shares) -> Array:
        return adaptive_bets(sums, alpha)


class MixtureTest(FractionalTest):
    name = "mixture"
    unsigned_share = 1 / 3  # More would cost losses near 0 or 1 what it saves the others.
    bets = MIXTURE_BETS

    def by_bets(self, sums: Sums, alpha: Shares) -> Array:
        assert isinstance(sums, BetSums)
        return mixture_bets(sums, alpha)

    def imagined(self, sums: Sums) -> Sums:
        _, losses, gains, squares = sums
        size = np.clip(squares / np.maximum(losses + gains, 1e-9), 1e-9, 1)
        log_sums = [
            (losses * np.log1p(-bet * size) + gains * np.log1p(bet * size)) / size
            for bet in MIXTURE_BETS
        ]
        return sums_from([*sums, *log_sums])


class UsersTest(RiskTest):
    """A function of the user's. It gets flat arrays of sums that are not empty, and one alpha."""

    def __init__(self, function: PValueFunction) -> None:
        name, self._function = name_of(function), function
        self.name = f"own {name}" if name in PVALUES else name  # A file keeps only the name.

    def pvalues(self, sums: Sums, alpha: Shares, level: Shares) -> Array:
        *fields, alphas, _ = np.broadcast_arrays(*sums, alpha, level)
        pvalues, can_tell = np.ones(alphas.shape), (fields[0] > 0) & (alphas == alphas)
        for value in np.unique(alphas[can_tell]).tolist():
            here = can_tell & (alphas == value)
            pvalues[here] = self._checked(Sums(*(f[here].astype(float) for f in fields)), value)
        return pvalues

    def check_invertible(self, sums: Sums, level: float) -> None:
        if not np.array_equal(self.upper_bound(sums, level), self.upper_bound(sums, level)):
            raise ValueError(
                "pvalue gives other results for the same sums, so a search for the least alpha "
                "would keep its luckiest draw. Draw its random numbers once, outside the function."
            )

    def _checked(self, sums: Sums, alpha: float) -> Array:
        pvalues = np.ma.filled(self._function(Sums(*(field.copy() for field in sums)), alpha), 1)
        if pvalues.shape != sums.n.shape or pvalues.dtype.kind not in "iuf":
            raise ValueError(
                f"pvalue returned {show(pvalues)}, but must return a number for each entry of the "
                f"sums, in their shape {sums.n.shape}."
            )
        if len(outside := np.flatnonzero(~((pvalues >= 0) & (pvalues <= 1)))):
            given = ", ".join(f"{k}={v:g}" for k, v in sums.at(outside[0])._asdict().items())
            raise ValueError(
                f"pvalue returned {pvalues[outside[0]]:g} for {given} and alpha={alpha:g}. A "
                "p-value lies in [0, 1]: return 1 where the test has no evidence."
            )
        return pvalues


def as_name_or_test(pvalue: Any) -> Any:
    """A function of `etcstat.pvalues` stands for its name, and any other for a `UsersTest`."""
    ours = sys.modules["etcstat.pvalues"]
    is_named_wsr = isinstance(pvalue, str) and pvalue == "wsr"
    if is_named_wsr or getattr(pvalue, "func", pvalue) is ours.wsr:  # It may be in a partial.
        raise ValueError(
            "pvalue cannot be wsr, which reads the losses one by one in a random order, while "
            "calibration keeps only their sums. Leave pvalue out: the default for fractional "
            'losses, "mixture", bets too. To test one fixed rule, call pvalues.wsr on its losses.'
        )
    if not callable(pvalue):
        return pvalue
    for name in PVALUES:
        if pvalue is getattr(ours, name.replace("-", "_")):
            return name
    return UsersTest(pvalue)


def valid_tests(*, signed: bool, integer_valued: bool) -> tuple[RiskTest, ...]:
    """The tests for losses in [0, 1], or [-1, 1], or for the whole numbers there. Best first."""
    if signed and integer_valued:
        return UnconditionalTest(), TrinomialTest(), BettingTest()
    if integer_valued:
        return BinomialTest(), HoeffdingBentkusTest()
    by_bets = MixtureTest(signed=signed), AdaptiveTest(signed=signed)
    return by_bets if signed else (*by_bets, HoeffdingBentkusTest())
