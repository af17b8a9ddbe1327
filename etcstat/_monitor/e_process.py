"""The monitor's e-process: the wealth of bets against a promise. docs/betting.md has the proof."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from etcstat._base import files
from etcstat._base.arrays import Array
from etcstat._base.checks import check_count
from etcstat._data.identity import Seen, repeats_of
from etcstat._data.labels import n_unjudged
from etcstat._data.record import Record, select_rows
from etcstat._guarantee.promise import Claim
from etcstat._measure.estimates import Outcomes
from etcstat._monitor.accounts import BETS, Accounts, Reading, Settlement, at_best, held_back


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


def _settled(capital: Capital, bets: Sequence[Settlement], stake: float = 0) -> Capital:
    return tuple(one.after(own, stake) for one, own in zip(capital, bets, strict=True))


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
        def bets_on(rows: Array, capital: Capital = self.accounts) -> list[Settlement]:
            pairs = zip(capital, claims, strict=True)
            return [one.bets_on(outcomes, claim, reading, rows) for one, claim in pairs]

        # Capital bets only on sequences that were first passed after it was paid in.
        rows, freed = np.ones(len(outcomes.record), bool), None
        bets, waiting, moments = bets_on(rows), [], []
        masks = repeats_of([one.refused for one in self.waiting], outcomes.record)
        for (refused, n_missing, accounts, then), mask in zip(self.waiting, masks, strict=True):
            accounts = _pooled(freed, _settled(accounts, bets))
            if (is_back := rows & mask).any():
                rows, n_missing = rows & ~is_back, max(n_missing - int(is_back.sum()), 0)
                bets, then = bets_on(rows), _settled(then, bets_on(is_back, then))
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
        accounts = _pooled(freed, _settled(self.accounts, bets, self.reserve - process.reserve))
        process = replace(process, accounts=accounts)
        peak = max([process.staked, *moments], key=_sum)
        if process.alarm is None and _sum(peak) + process.reserve >= 1 / level:
            return replace(process, alarm=strongest(peak))
        return process

    def waits_for(self, record: Record) -> Array:
        """The mask of the sequences that were refused before."""
        masks = repeats_of([one.refused for one in self.waiting], record)
        return np.any([np.zeros(len(record), bool), *masks], axis=0)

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
