"""A monitor's table and capital as its file holds them, in this version and in the earlier ones."""

import base64
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from etcstat._base import files
from etcstat._base.arrays import Array
from etcstat._base.checks import check_count
from etcstat._base.limits import MAX_AUDITS, MAX_STEPS
from etcstat._monitor.accounts import BETS, Accounts
from etcstat._monitor.audits import UNSURE, row_type
from etcstat._monitor.capital import Alarm, Capital, Verdict, Watched, past_last
from etcstat._monitor.earlier import Earlier
from etcstat._monitor.table import Table

Fields = dict[str, Any]
KEY = np.dtype("<u8")


def table_to_dict(table: Table) -> Fields:
    audits = table.audits.copy()
    audits["worst"][audits["worst"] == audits["best"]] = np.nan  # Then it packs to nothing.
    return {
        "audits": _packed(audits),
        "groups": _packed(np.fromiter(table.group_keys, KEY)),
        "sources": list(table.sources),
        "names": [[place, *name] for place, name in table.names.items()],
    }


def table_from_dict(fields: Fields, n_claims: int) -> Table:
    audits = _unpacked(fields["audits"], row_type(n_claims), "audits")
    audits["worst"] = np.where(np.isnan(audits["worst"]), audits["best"], audits["worst"])
    in_range = (audits["best"] >= -1) & (audits["best"] <= audits["worst"]) & (audits["worst"] <= 1)
    has_halt = (audits["halt"] >= 1) & (audits["halt"] <= MAX_STEPS)
    if not (in_range.all() and has_halt.all() and (audits["membership"] <= UNSURE).all()):
        raise ValueError("audits holds values that no audit can have.")
    table = Table(n_claims)
    table.extend(audits)
    table.group_keys = set(_unpacked(fields["groups"], KEY, "groups").tolist())
    table.sources = dict.fromkeys(map(str, fields["sources"]))
    table.names = {int(place): (source, name) for place, source, name in fields["names"]}
    return table


def _packed(rows: Array) -> Fields:
    """All first bytes, then all second bytes and so on, since those are alike and compress well."""
    planes = rows.view(np.uint8).reshape(len(rows), rows.itemsize).T
    content = zlib.compress(planes.tobytes(), 1)
    return {"size": len(rows), "bytes": base64.b64encode(content).decode()}


def _unpacked(fields: Fields, kind: np.dtype[Any], name: str) -> Array:
    size = check_count(fields["size"], f"the size of {name}", least=0)
    if size > MAX_AUDITS:
        raise ValueError(f"{name} has more rows than the limit of {MAX_AUDITS:,}.")
    unpacker = zlib.decompressobj()
    try:
        content = unpacker.decompress(base64.b64decode(fields["bytes"]), size * kind.itemsize + 1)
    except zlib.error as error:
        raise ValueError(f"{name} is damaged ({error}).") from None
    if len(content) != size * kind.itemsize or not unpacker.eof:
        raise ValueError(f"{name} must hold {size:,} rows.")
    planes = np.frombuffer(content, np.uint8).reshape(kind.itemsize, size)
    return planes.T.copy().ravel().view(kind)


def earlier_to_dict(earlier: Earlier) -> Fields:
    best, worst = earlier.verdict
    return {
        "n_sequences": best.n_sequences,
        "n_members": earlier.n_members,
        "best": _accounts_to_list(best),
        "worst": None if worst is best else _accounts_to_list(worst),
        "keys": _packed(earlier.keys.astype(KEY)),
        "log_sizes": earlier.log_sizes,
    }


def _accounts_to_list(capital: Capital) -> list[Fields]:
    return [
        {"n_later": one.n_later, "log_wealth": one.log_wealth.ravel().tolist()}
        for one in capital.accounts
    ]


def earlier_from_dict(document: Fields, fresh: Capital, rule: Watched) -> Earlier:
    """From a whole monitor file of any version. `fresh` is the capital that it began with."""
    fields = document["earlier"] if document["version"] >= 4 else _as_earlier(document)
    n_sequences = check_count(fields["n_sequences"], "n_sequences", least=0)
    best = worst = Capital(_accounts(fields["best"], fresh, rule), n_sequences)
    if fields["worst"] is not None:
        worst = Capital(_accounts(fields["worst"], fresh, rule), n_sequences)
        if worst.total >= 1 / document["level"]:
            worst = replace(worst, alarm=worst.strongest())
    n_members = tuple(check_count(n, "n_members", least=0) for n in fields["n_members"])
    if len(n_members) != len(fresh.accounts):
        raise ValueError("n_members must have one entry for each claim.")
    keys = _unpacked(fields["keys"], KEY, "keys")
    log_sizes = tuple(check_count(n, "a log's size", least=0) for n in fields["log_sizes"])
    if sum(log_sizes) != len(keys):
        raise ValueError(f"the sizes of its logs must add up to {len(keys):,}.")
    return Earlier(Verdict(best, worst), n_members, keys, log_sizes)


def _as_earlier(document: Fields) -> Fields:
    """A file of versions 1 to 3, as version 4 keeps it."""
    n_sequences = check_count(document["n_sequences"], "n_sequences", least=0)
    if document["version"] == 1:
        only = {"n_members": n_sequences, "n_later": 0, "log_wealth": document["log_wealth"]}
        document = document | {"accounts": [only]}
    seen: Fields = {"keys": "", "sizes": []}
    twin = None
    if document["version"] == 3:
        seen, twin = document["seen"], document["twin"]
    n_refused = sum(one["n_missing"] for one in document.get("waiting", ()))
    return {
        "n_sequences": n_sequences + n_refused,
        "n_members": [n_sequences, *(one["n_members"] for one in document["accounts"][1:])],
        "best": _pooled(document),
        "worst": None if twin is None else _pooled(twin),
        "keys": _packed(np.frombuffer(base64.b64decode(seen["keys"], validate=True), KEY)),
        "log_sizes": seen["sizes"],
    }


def _pooled(state: Fields) -> list[Fields]:
    """Version 3 set apart the capital that had bet on each refused update, and lost those bets."""
    pooled, n_missing = [dict(one) for one in state["accounts"]], 0
    for waiting in reversed(state.get("waiting", ())):
        n_missing += check_count(waiting["n_missing"], "n_missing")
        for total, part in zip(pooled, waiting["accounts"], strict=True):
            left = _log_wealth(part) + n_missing * np.log1p(-BETS[:, None])
            with np.errstate(under="ignore"):
                total["log_wealth"] = np.logaddexp(_log_wealth(total), left).ravel().tolist()
    return pooled


def _log_wealth(fields: Fields) -> Array:
    values = np.array(files.decode_floats(fields["log_wealth"], "log_wealth"))
    if len(values) % len(BETS) or not np.isfinite(values).all():
        raise ValueError(f"log_wealth must hold finite numbers for each of {len(BETS)} bets.")
    return values.reshape(len(BETS), -1)


def _accounts(saved: Sequence[Fields], fresh: Capital, rule: Watched) -> tuple[Accounts, ...]:
    if len(saved) != len(fresh.accounts):
        raise ValueError(f"accounts must have {len(fresh.accounts)} entries, one for each claim.")
    restored = []
    for opened, fields in zip(fresh.accounts, saved, strict=True):
        n_later = check_count(fields["n_later"], "n_later", least=0)
        if n_later and not (rule.open_ended and opened.own_steps):
            raise ValueError(f"n_later is {n_later}, but this monitor has no later steps.")
        log_wealth, n_columns = _log_wealth(fields), opened.log_wealth.shape[1] + n_later
        if log_wealth.shape[1] != n_columns:
            raise ValueError(f"log_wealth must hold {len(BETS) * n_columns} numbers.")
        restored.append(replace(opened, n_later=n_later, log_wealth=log_wealth))
    return tuple(restored)


def alarm_from_dict(document: Fields, capital: Capital, rule: Watched) -> Alarm | None:
    """`capital` has the columns that the monitor watches."""
    name = "alarm_column" if document["version"] == 1 else "alarm"
    if (raised := document[name]) is None:
        return None
    for claim, accounts in enumerate(capital.accounts):
        for step in *accounts.steps, None:
            alarm = Alarm(claim, step)
            # Version 1 counts steps from 0, and puts the overall risk after the last one watched.
            written = (step or past_last(rule)) - 1 if name == "alarm_column" else alarm._asdict()
            if type(raised) is type(written) and raised == written:
                return alarm
    raise ValueError(f"{name} is {raised!r:.60}, which this monitor does not watch.")
