"""The monitor's e-process: the wealth of bets against a promise. docs/betting.md has the proof.

A saved state is only meaningful with these bets and these shares of the capital, so changing any of
them needs a new format version.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from etcstat._base import files
from etcstat._base.arrays import Array
from etcstat._base.checks import RiskName, check_count
from etcstat._data.identity import Seen
from etcstat._data.labels import n_unjudged
from etcstat._data.record import Groups, Record, select_rows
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

    def after(
        self, outcomes: Outcomes, claim: Claim, reading: Reading, bet_on: Array, stake: float
    ) -> Accounts:
        """Settle the bets on these rows of an update, and only then place a new `stake`."""
        payoffs, n_members = _payoffs(outcomes, claim, reading)
        accounts = self._reaching(int(outcomes.halt_times[outcomes.is_cut_short].max(initial=0)))
        steps = accounts.steps
        by_step = np.clip(outcomes.halt_times - steps.start, 0, len(steps))
        first_columns = np.where(outcomes.is_cut_short, by_step, len(steps))
        settled = accounts.log_wealth + _log_growth(
            outcomes.groups, payoffs * bet_on, first_columns, len(steps) + 1
        )
        with np.errstate(under="ignore", divide="ignore"):  # The stake may be 0.
            log_wealth = np.logaddexp(settled, accounts.log_stakes(stake))
        return replace(accounts, log_wealth=log_wealth, n_members=self.n_members + n_members)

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


Capital: TypeAlias = tuple[Accounts, ...]  # For each claim.


class Waiting(NamedTuple):
    """An update that was refused for want of labels."""

    refused: Seen
    n_missing: int  # Its sequences that have not been passed again.
    accounts: Capital  # What was paid in before it, but after the refusal before.
    then: Capital  # All the capital of that moment, which bets on this update alone.


def _pooled(first: Capital | None, second: Capital) -> Capital:
    if first is None:
        return second
    with np.errstate(under="ignore"):
        return tuple(
            replace(other, log_wealth=np.logaddexp(one.log_wealth, other.log_wealth))
            for one, other in zip(first, second, strict=True)
        )


def _at_least(capital: Capital, n_missing: int) -> Capital:
    """After losing the bets on so many sequences."""
    lost = n_missing * np.log1p(-BETS[:, None])
    return tuple(replace(one, log_wealth=one.log_wealth + lost) for one in capital)


def _sum(capital: Capital) -> float:
    with np.errstate(over="ignore", under="ignore"):
        return float(sum(np.exp(one.log_wealth).sum() for one in capital))


def strongest(capital: Capital) -> Alarm:
    """The column whose best bet grew the most, whatever its share of the stakes."""
    growths = [(one.log_wealth - one.log_stakes(1)).max(axis=0) for one in capital]
    claim = _first_largest(np.array([growth.max() for growth in growths]))
    return Alarm(claim, [*capital[claim].steps, None][_first_largest(growths[claim])])


def _first_largest(values: Array) -> int:
    """Columns that have seen the same sequences tie, up to rounding."""
    return int(np.argmax(values >= values.max() - 1e-9))


@dataclass(frozen=True)
class EProcess:
    """All of a monitor's capital: at most a supermartingale from 1, while the promise holds."""

    accounts: Capital  # What was paid in since the last refusal that still waits.
    n_sequences: int = 0
    n_unlabelled: int = 0
    alarm: Alarm | None = None
    waiting: tuple[Waiting, ...] = ()  # The oldest first.

    @classmethod
    def opened(cls, claims: Sequence[Claim], rule: Watched) -> EProcess:
        """The main promise gets as much as all further claims together."""
        steps = range(rule.first_step or past_last(rule), past_last(rule))
        n_further = len(claims) - 1
        shares = [0.5] + [0.5 / n_further] * n_further if n_further else [1.0]
        pairs = zip(claims, shares, strict=True)
        return cls(tuple(Accounts.opened(claim, share, steps) for claim, share in pairs))

    @property
    def n_waiting(self) -> int:
        return sum(one.n_missing for one in self.waiting)

    @property
    def reserve(self) -> float:
        return held_back(self.n_sequences + self.n_waiting)

    @property
    def staked(self) -> Capital:
        """A bet on a refused sequence counts as lost until that is passed again."""
        capital = None
        for one in self.waiting:
            capital = _at_least(_pooled(capital, one.accounts), one.n_missing)
        return _pooled(capital, self.accounts)

    @property
    def total(self) -> float:
        return _sum(self.staked) + self.reserve

    def after(
        self, outcomes: Outcomes, claims: Sequence[Claim], level: float, reading: Reading = at_best
    ) -> EProcess:
        def settled(capital: Capital, rows: Array, stake: float = 0) -> Capital:
            pairs = zip(capital, claims, strict=True)
            return tuple(one.after(outcomes, claim, reading, rows, stake) for one, claim in pairs)

        # Capital bets only on sequences that were first passed after it was paid in.
        bet_on, freed = np.ones(len(outcomes.record), bool), None
        waiting, moments = [], []
        for refused, n_missing, accounts, then in self.waiting:
            accounts = _pooled(freed, settled(accounts, bet_on))
            is_back = bet_on & ~refused.after(outcomes.record)[1]
            bet_on, n_missing = bet_on & ~is_back, max(n_missing - int(is_back.sum()), 0)
            then = settled(then, is_back)
            moments.append(_at_least(then, n_missing))
            if n_missing:
                waiting.append(Waiting(refused, n_missing, accounts, then))
            freed = None if n_missing else accounts
        process = replace(
            self,
            n_sequences=self.n_sequences + len(outcomes.record),
            n_unlabelled=self.n_unlabelled + n_unjudged(outcomes.record),
            waiting=tuple(waiting),
        )
        accounts = _pooled(freed, settled(self.accounts, bet_on, self.reserve - process.reserve))
        process = replace(process, accounts=accounts)
        peak = max([process.staked, *moments], key=_sum)
        if process.alarm is None and _sum(peak) + process.reserve >= 1 / level:
            return replace(process, alarm=strongest(peak))
        return process

    def waits_for(self, record: Record) -> Array:
        """The mask of the sequences that were refused before."""
        is_new = np.ones(len(record), bool)
        for one in self.waiting:
            is_new &= one.refused.after(record)[1]
        return ~is_new

    def refusing(self, record: Record) -> EProcess:
        """The capital so far waits for these sequences, and a new stake bets on those after them.

        Updates with few labels may be those with few losses. To drop them for free would overstate
        the risk in the rest.
        """
        is_new = ~self.waits_for(record)
        if self.n_sequences == 0 or not is_new.any():  # It begins with the first accepted update.
            return self
        refused, _ = Seen().after(select_rows(record, is_new))
        waiting = Waiting(refused, int(is_new.sum()), self.accounts, self.staked)
        process = replace(self, waiting=(*self.waiting, waiting))
        stake = self.reserve - process.reserve
        fresh = tuple(replace(one, log_wealth=one.log_stakes(stake)) for one in self.accounts)
        return replace(process, accounts=fresh)


def e_process_to_dict(process: EProcess) -> dict[str, Any]:
    """The evidence, as a monitor file holds it."""
    return {
        "n_sequences": process.n_sequences,
        "n_unlabelled": process.n_unlabelled,
        "alarm": None if process.alarm is None else process.alarm._asdict(),
        "accounts": _capital_to_list(process.accounts),
        "waiting": [
            {
                "refused": one.refused.to_dict(),
                "n_missing": one.n_missing,
                "accounts": _capital_to_list(one.accounts),
                "then": _capital_to_list(one.then),
            }
            for one in process.waiting
        ],
    }


def _capital_to_list(capital: Capital) -> list[dict[str, Any]]:
    return [
        {
            "n_members": accounts.n_members,
            "n_later": accounts.n_later,
            "log_wealth": accounts.log_wealth.ravel().tolist(),
        }
        for accounts in capital
    ]


def e_process_from_dict(
    document: dict[str, Any], fresh: EProcess, rule: Watched, *, plain: bool
) -> EProcess:
    """The saved state of a monitor that began as `fresh`. A `plain` one is of version 1."""
    n_sequences = check_count(document["n_sequences"], "n_sequences", least=0)

    def capital(saved: list[dict[str, Any]]) -> Capital:
        if len(saved) != (n_claims := len(fresh.accounts)):
            raise ValueError(f"accounts must have {n_claims} entries, one for each claim.")
        pairs = zip(fresh.accounts, saved, strict=True)
        return tuple(_restored(one, fields, rule.open_ended) for one, fields in pairs)

    accounts = capital(
        [{"n_members": n_sequences, "n_later": 0, "log_wealth": document["log_wealth"]}]
        if plain
        else document["accounts"]
    )
    waiting = tuple(
        Waiting(
            Seen.from_dict(one["refused"]),
            check_count(one["n_missing"], "n_missing"),
            capital(one["accounts"]),
            capital(one["then"]),
        )
        for one in document.get("waiting", ())
    )
    n_unlabelled = check_count(document.get("n_unlabelled", 0), "n_unlabelled", least=0)
    process = EProcess(accounts, n_sequences, n_unlabelled, waiting=waiting)

    name = "alarm_column" if plain else "alarm"
    if (raised := document[name]) is None:
        return process
    for claim, one in enumerate(accounts):
        for step in *one.steps, None:
            alarm = Alarm(claim, step)
            written = _column(alarm, rule) if plain else alarm._asdict()
            if type(raised) is type(written) and raised == written:
                return replace(process, alarm=alarm)
    raise ValueError(f"{name} is {raised!r:.60}, which this monitor does not watch.")


def _column(alarm: Alarm, rule: Watched) -> int:
    """Version 1 counts steps from 0, and puts the overall risk after the last that is watched."""
    return (alarm.step or past_last(rule)) - 1


def _restored(fresh: Accounts, fields: dict[str, Any], open_ended: bool) -> Accounts:
    n_later = check_count(fields["n_later"], "n_later", least=0)
    if n_later and not (open_ended and fresh.own_steps):
        raise ValueError(f"n_later is {n_later}, but this monitor has no later steps.")
    log_wealth = np.array(files.decode_floats(fields["log_wealth"], "log_wealth"))
    size = fresh.log_wealth.size + len(BETS) * n_later
    if log_wealth.size != size or not np.isfinite(log_wealth).all():
        raise ValueError(f"log_wealth must hold {size} finite numbers.")
    return replace(
        fresh,
        n_later=n_later,
        log_wealth=log_wealth.reshape(len(BETS), -1),
        n_members=check_count(fields["n_members"], "n_members", least=0),
    )
