"""The bets against one claim, of which the monitor's e-process is the sum.

A saved state is only meaningful with these bets and these shares of the capital, so changing any of
them needs a new format version.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.checks import RiskName
from etcstat._data.record import Groups
from etcstat._guarantee.promise import Claim
from etcstat._guarantee.risks import risk_of
from etcstat._measure.estimates import Outcomes, membership

BETS = 0.9 / 2 ** np.arange(16)  # Shares of the largest bet that cannot go bankrupt.


def held_back(n_sequences: int) -> float:
    """The capital kept for later starts. It falls slowly, so that late shifts show too."""
    return float(0.5 / (1 + np.log1p(n_sequences / 1000)))


# Each row's loss under a claim, the mask of its rows, and that of the rows that may be its own.
Reading: TypeAlias = Callable[[Outcomes, Claim, RiskName], tuple[Array, Array, Array]]


def at_best(outcomes: Outcomes, claim: Claim, risk: RiskName) -> tuple[Array, Array, Array]:
    """Where a label is missing, a row pays no more than it would with any label."""
    return outcomes.losses(risk, best_case=True), *membership(outcomes.record, claim)


def _payoffs(outcomes: Outcomes, claim: Claim, reading: Reading) -> tuple[Array, int]:
    """What each row pays for each unit bet, at least -1; and how many rows the claim covers."""
    risk = risk_of(outcomes.record, claim.risk)
    losses, members, unsure = reading(outcomes, claim, risk.name)
    payoffs = (losses - claim.alpha) / (claim.alpha - risk.lowest)
    return payoffs * members + np.minimum(payoffs, 0) * unsure, int(members.sum())


def _log_growth(groups: Groups | None, payoffs: Array, first_columns: Array, width: int) -> Array:
    """For each bet and column, the log of the product of the factors of the rows in it.

    The columns are nested. A group gives one factor, the arithmetic mean of its rows' factors,
    in which a row outside the column counts as 1.
    """
    if groups is None:
        logs = (np.log1p(bet * payoffs) for bet in BETS)
    else:
        # Add each group's rows in the order in which the columns take them in. Each is then
        # credited with the change that it makes to its group's factor.
        order = np.lexsort((first_columns, groups.codes))
        first_columns, parts = first_columns[order], (payoffs * groups.weights())[order]
        sizes, before = groups.sizes, parts.cumsum() - parts
        before -= np.repeat(before[sizes.cumsum() - sizes], sizes)
        logs = (np.log1p(bet * (before + parts)) - np.log1p(bet * before) for bet in BETS)
    return np.array([np.bincount(first_columns, log, width) for log in logs]).cumsum(axis=1)


class Settlement(NamedTuple):
    log_growth: Array  # For each bet and column.
    last_halt: int
    n_members: int


@dataclass(frozen=True)
class Accounts:
    """The capital staked against one claim: a row for each bet, and a column for each risk.

    The columns are the watched steps and then the overall risk. An open-ended rule has infinitely
    many steps, but those past the latest halt have all seen the same sequences. So the last step's
    column also holds their capital, until a later halt sets them apart.
    """

    alpha: float
    share: float  # Of every stake.
    own_steps: range  # Those that the rule has a threshold for. Empty for a marginal claim.
    n_later: int  # The steps after those that have columns so far.
    log_wealth: Array
    n_members: int = 0

    @classmethod
    def opened(cls, claim: Claim, share: float, steps: range) -> Accounts:
        watched = steps if claim.control == "conditional" else range(0)
        empty = cls(claim.alpha, share, watched, 0, np.empty(0))
        return replace(empty, log_wealth=empty.log_stakes(1 - held_back(0)))

    @property
    def steps(self) -> range:
        return range(self.own_steps.start, self.own_steps.stop + self.n_later)

    def log_stakes(self, total: float) -> Array:
        """Spread this claim's share of `total`. Any fixed spread is valid; this one is quick."""
        by_bet = np.where(self.alpha / 10 <= BETS, 1.0, 0.1)
        n_own = len(self.own_steps)
        by_column = np.ones(1)
        if n_own:
            by_column = np.hstack([np.ones(n_own - 1), _later_shares(self.n_later), n_own])
        spread = np.outer(by_bet / by_bet.sum(), by_column / by_column.sum())
        return np.log(total * self.share * spread)

    def bets_on(
        self, outcomes: Outcomes, claim: Claim, reading: Reading, rows: Array
    ) -> Settlement:
        """The result of betting on these rows of an update."""
        payoffs, n_members = _payoffs(outcomes, claim, reading)
        last_halt = int(outcomes.halt_times[outcomes.is_cut_short].max(initial=0))
        steps = self._reaching(last_halt).steps
        by_step = np.clip(outcomes.halt_times - steps.start, 0, len(steps))
        first_columns = np.where(outcomes.is_cut_short, by_step, len(steps))
        growth = _log_growth(outcomes.groups, payoffs * rows, first_columns, len(steps) + 1)
        return Settlement(growth, last_halt, n_members)

    def after(self, settlement: Settlement, stake: float = 0) -> Accounts:
        """Settle the bets on an update, and only then place a new `stake`."""
        accounts = self._reaching(settlement.last_halt)
        log_wealth = accounts.log_wealth + settlement.log_growth
        if stake > 0:
            with np.errstate(under="ignore"):
                log_wealth = np.logaddexp(log_wealth, accounts.log_stakes(stake))
        n_members = self.n_members + settlement.n_members
        return replace(accounts, log_wealth=log_wealth, n_members=n_members)

    def _reaching(self, step: int) -> Accounts:
        """The same capital, with a column for each step up to this one."""
        if not self.own_steps or step < self.steps.stop:
            return self
        n_later = step - self.own_steps[-1]
        shares = _later_shares(n_later)[self.n_later :]
        earlier, last, overall = np.split(self.log_wealth, [-2, -1], axis=1)
        log_wealth = np.hstack([earlier, last + np.log(shares / shares.sum()), overall])
        return replace(self, n_later=n_later, log_wealth=log_wealth)


def _later_shares(n_later: int) -> Array:
    """Shares for a rule's last step and those after it. From j steps later on, 1 / (j + 1)."""
    onwards = 1 / np.arange(1, n_later + 2)
    return onwards - np.append(onwards[1:], 0)
