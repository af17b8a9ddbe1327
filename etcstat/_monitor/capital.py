"""A monitor's capital, as a function of its audits in the order of their updates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from etcstat._base.arrays import Array
from etcstat._guarantee.promise import Claim
from etcstat._monitor.accounts import Accounts, held_back
from etcstat._monitor.audits import Case, are_open, payoffs_of


class Watched(Protocol):
    """What the accounts need to know of a `StoppingRule`."""

    @property
    def n_steps(self) -> int: ...
    @property
    def first_step(self) -> int | None: ...
    @property
    def open_ended(self) -> bool: ...


def past_last(rule: Watched) -> int:
    """The step after the last at which the rule has a threshold that can stop early."""
    return rule.n_steps + rule.open_ended


class Alarm(NamedTuple):
    claim: int  # Its index, where 0 is the main promise.
    step: int | None  # None for the overall risk.


@dataclass(frozen=True)
class Capital:
    """With every label known, it is a supermartingale from 1 while the promise holds."""

    accounts: tuple[Accounts, ...]  # For each claim.
    n_sequences: int = 0  # That it has bet on.
    alarm: Alarm | None = None  # From the first update after which it reached 1 / level.

    @classmethod
    def opened(cls, claims: Sequence[Claim], rule: Watched) -> Capital:
        """The main promise gets as much as all further claims together."""
        steps = range(rule.first_step or past_last(rule), past_last(rule))
        n_further = len(claims) - 1
        shares = [0.5] + [0.5 / n_further] * n_further if n_further else [1.0]
        pairs = zip(claims, shares, strict=True)
        return cls(tuple(Accounts.opened(claim, share, steps) for claim, share in pairs))

    @property
    def total(self) -> float:
        with np.errstate(over="ignore", under="ignore"):
            staked = sum(np.exp(one.log_wealth).sum() for one in self.accounts)
        return float(staked + held_back(self.n_sequences))

    def after(self, audits: Array, claims: Sequence[Claim], case: Case, level: float) -> Capital:
        """Bet on these audits, which are whole updates."""
        capital, ends, totals = self._betting_on(audits, claims, case)
        has_reached = totals >= 1 / level
        if self.alarm is not None or not has_reached.any():
            return capital
        then, _, _ = self._betting_on(audits[: ends[has_reached.argmax()]], claims, case)
        return replace(capital, alarm=then.strongest())

    def _betting_on(
        self, audits: Array, claims: Sequence[Claim], case: Case
    ) -> tuple[Capital, Array, Array]:
        """The new capital, the row at which each update ends, and the total there."""
        ends = np.flatnonzero(np.diff(audits["update"], append=-1)) + 1
        reserves = held_back(self.n_sequences + np.append(0, ends))
        payments, totals = -np.diff(reserves), reserves[1:]
        accounts = []
        for number, claim in enumerate(claims):
            payoffs = payoffs_of(audits, number, claim, case)
            settled, staked = self.accounts[number].after(audits, payoffs, ends, payments)
            accounts.append(settled)
            with np.errstate(over="ignore"):
                totals = totals + staked
        return Capital(tuple(accounts), self.n_sequences + len(audits), self.alarm), ends, totals

    def strongest(self) -> Alarm:
        """The column whose best bet grew the most, whatever its share of the stakes."""
        growths = [(one.log_wealth - one.log_stakes(1)).max(axis=0) for one in self.accounts]
        claim = _first_largest(np.array([growth.max() for growth in growths]))
        steps = [*self.accounts[claim].steps, None]
        return Alarm(claim, steps[_first_largest(growths[claim])])


def _first_largest(values: Array) -> int:
    """Columns that have seen the same sequences tie, up to rounding."""
    return int(np.argmax(values >= values.max() - 1e-9))


class Verdict(NamedTuple):
    """The capital with each missing label at its best, which raises the alarm, and at its worst."""

    best: Capital
    worst: Capital  # The same object, until a label that matters is missing.

    @classmethod
    def opened(cls, claims: Sequence[Claim], rule: Watched) -> Verdict:
        capital = Capital.opened(claims, rule)
        return cls(capital, capital)

    @property
    def alarm(self) -> Alarm | None:
        return self.best.alarm

    @property
    def checked(self) -> bool:
        """False if there is no alarm, but the missing labels could raise one."""
        return self.best.alarm is not None or self.worst.alarm is None

    def after(self, audits: Array, claims: Sequence[Claim], level: float) -> Verdict:
        audits = audits if audits["is_bet"].all() else audits[audits["is_bet"]]
        if len(audits) == 0:
            return self
        best = self.best.after(audits, claims, "best", level)
        if self.worst is self.best and not are_open(audits, claims).any():
            return Verdict(best, best)
        return Verdict(best, self.worst.after(audits, claims, "worst", level))

    def with_alarm(self, alarm: Alarm | None) -> Verdict:
        """An alarm that was raised stays as it was, even if a label is corrected."""
        if alarm is None:
            return self
        best = replace(self.best, alarm=alarm)
        return Verdict(best, best if self.worst is self.best else self.worst)
