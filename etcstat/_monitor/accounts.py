"""The bets against one claim, of which the monitor's capital is the sum.

A saved state is only meaningful with these bets and these shares of the capital, so changing any of
them needs a new format version.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.jit import kernel
from etcstat._guarantee.promise import Claim
from etcstat._monitor.audits import bets_of, weights_of

BETS = 0.9 / 2 ** np.arange(16)  # Shares of the largest bet that cannot go bankrupt.


def held_back(n_sequences: Array | int) -> Array:
    """The capital kept for later starts. It falls slowly, so that late shifts show too."""
    return np.asarray(0.5 / (1 + np.log1p(n_sequences / 1000)))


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

    @classmethod
    def opened(cls, claim: Claim, share: float, steps: range) -> Accounts:
        watched = steps if claim.control == "conditional" else range(0)
        empty = cls(claim.alpha, share, watched, 0, np.empty(0))
        return replace(empty, log_wealth=empty.log_stakes(1 - float(held_back(0))))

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

    def after(
        self, audits: Array, payoffs: Array, ends: Array, payments: Array
    ) -> tuple[Accounts, Array]:
        """The accounts after the updates that end at these rows, and their sum after each."""
        halts, is_cut_short = audits["halt"], audits["is_cut_short"]
        accounts = self._reaching(int(halts[is_cut_short].max(initial=0)))
        steps = accounts.steps
        by_step = np.clip(halts - steps.start, 0, len(steps))
        columns = np.where(is_cut_short, by_step, len(steps)).astype(np.intp)
        bets, parts = bets_of(audits), payoffs * weights_of(audits)
        if audits["group"].any():
            order = np.lexsort((columns, audits["group"], audits["update"]))
            bets, columns, parts = bets[order], columns[order], parts[order]
        log_wealth, totals = accounts.log_wealth.copy(), np.empty(len(ends))
        stakes = accounts.log_stakes(1)
        settle(log_wealth, stakes, BETS, bets, columns, parts, ends, payments, totals)
        return replace(accounts, log_wealth=log_wealth), totals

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


@kernel
def settle(
    log_wealth: Array,
    log_stakes: Array,
    sizes: Array,
    groups: Array,
    columns: Array,
    parts: Array,
    ends: Array,
    payments: Array,
    totals: Array,
) -> None:
    """Bet on each update's rows, and only then pay in. `totals` gets the wealth after each.

    A row counts in its own column and in all later ones. A group gives one factor, the mean of its
    rows' factors, and `parts` are their shares of its payoff. Its rows lie together, in the order
    of their columns, and each is credited with the change that it makes to that factor.
    """
    growth = np.zeros_like(log_wealth)
    start, before = 0, 0.0
    for update, end in enumerate(ends):
        for row in range(start, end):
            if row == 0 or groups[row] != groups[row - 1]:
                before = 0.0
            for bet, size in enumerate(sizes):
                growth[bet, columns[row]] += np.log1p(size * parts[row] / (1 + size * before))
            before += parts[row]
        log_payment, total = np.log(payments[update]), 0.0
        for bet in range(len(sizes)):
            grown = 0.0
            for column in range(log_wealth.shape[1]):
                grown += growth[bet, column]
                paid_in = log_stakes[bet, column] + log_payment
                log_wealth[bet, column] = np.logaddexp(log_wealth[bet, column] + grown, paid_in)
                total += np.exp(log_wealth[bet, column])
        totals[update] = total
        growth[:] = 0
        start = end
