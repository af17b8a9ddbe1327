"""The monitor file, in each of its versions."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from etcstat._base import files
from etcstat._base.checks import check_count
from etcstat._data.census import ClassCensus
from etcstat._guarantee.promise import Claim
from etcstat._guarantee.wealth import BETS, Accounts, Alarm, Ledger
from etcstat.rule import StoppingRule

OPTIONS = ("alpha", "level", "control", "risk")

_FORMAT = "etcstat-monitor"
# Version 1 has room for one claim, at the rule's own steps. Its readers ignore unknown keys, so
# "census" and "n_unlabelled", which the evidence does not rest on, may be in either version.
_PLAIN, _WITH_ACCOUNTS = 1, 2


def write(
    path: files.FilePath,
    rule: StoppingRule,
    options: dict[str, Any],
    also: tuple[Claim, ...],
    ledger: Ledger,
    census: ClassCensus,
) -> None:
    main, alarm = ledger.accounts[0], ledger.alarm
    is_plain = not also and not main.n_later
    document = {
        "format": _FORMAT,
        "version": _PLAIN if is_plain else _WITH_ACCOUNTS,
        "rule": rule.to_dict(),
        **options,
        "n_sequences": ledger.n_sequences,
        "n_unlabelled": ledger.n_unlabelled,
        "census": census.to_dict(),
    }
    if is_plain:
        document["alarm_column"] = None if alarm is None else _column(alarm.step, rule)
        document["log_wealth"] = main.log_wealth.ravel().tolist()
    else:
        document["also"] = [asdict(claim) for claim in also]
        document["alarm"] = None if alarm is None else alarm._asdict()
        document["accounts"] = [
            {
                "n_members": accounts.n_members,
                "n_later": accounts.n_later,
                "log_wealth": accounts.log_wealth.ravel().tolist(),
            }
            for accounts in ledger.accounts
        ]
    files.write_document(path, document)


@dataclass(frozen=True)
class Saved:
    """A file's content. Damage raises the errors that `files.reading` puts into words."""

    document: dict[str, Any]

    @classmethod
    def read(cls, path: files.FilePath) -> Saved:
        document = files.read_document(path)
        files.check_document(document, _FORMAT, _WITH_ACCOUNTS)
        return cls(document)

    def rule(self) -> StoppingRule:
        return StoppingRule.from_dict(self.document["rule"])

    def options(self) -> dict[str, Any]:
        also = [] if self._is_plain else [Claim(**claim) for claim in self.document["also"]]
        return {name: self.document[name] for name in OPTIONS} | {"also": also}

    def census(self) -> ClassCensus:
        fields = self.document.get("census")
        return ClassCensus() if fields is None else ClassCensus.from_dict(fields)

    def ledger(self, fresh: Ledger, rule: StoppingRule) -> Ledger:
        """The saved state of a monitor that began as `fresh`."""
        document = self.document
        n_sequences = check_count(document["n_sequences"], "n_sequences", least=0)
        if self._is_plain:
            saved = [{"n_members": n_sequences, "n_later": 0, "log_wealth": document["log_wealth"]}]
        elif len(saved := document["accounts"]) != len(fresh.accounts):
            raise ValueError(
                f"accounts must have {len(fresh.accounts)} entries, one for each claim."
            )
        pairs = zip(fresh.accounts, saved, strict=True)
        accounts = tuple(_restored(one, fields, rule) for one, fields in pairs)
        n_unlabelled = check_count(document.get("n_unlabelled", 0), "n_unlabelled", least=0)
        return Ledger(accounts, n_sequences, n_unlabelled, self._alarm(accounts, rule))

    @property
    def _is_plain(self) -> bool:
        return bool(self.document["version"] == _PLAIN)

    def _alarm(self, accounts: tuple[Accounts, ...], rule: StoppingRule) -> Alarm | None:
        name = "alarm_column" if self._is_plain else "alarm"
        if (saved := self.document[name]) is None:
            return None
        for claim, one in enumerate(accounts):
            for step in *one.steps, None:
                alarm = Alarm(claim, step)
                written = _column(step, rule) if self._is_plain else alarm._asdict()
                if type(saved) is type(written) and saved == written:
                    return alarm
        raise ValueError(f"{name} is {saved!r:.60}, which this monitor does not watch.")


def _column(step: int | None, rule: StoppingRule) -> int:
    """Version 1 counts steps from 0, and puts the overall risk after the last that is watched."""
    return (step or rule.n_steps + rule.open_ended) - 1


def _restored(fresh: Accounts, fields: dict[str, Any], rule: StoppingRule) -> Accounts:
    n_later = check_count(fields["n_later"], "n_later", least=0)
    if n_later and not (rule.open_ended and fresh.own_steps):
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
