"""A monitor in words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from etcstat._base.arrays import show
from etcstat._guarantee.promise import Claim
from etcstat._measure.estimates import RunningShare
from etcstat._monitor.capital import Alarm
from etcstat._text.layout import percent, plural
from etcstat._text.measurements import AGAIN, NOT_CHECKED, excess_in_words
from etcstat._text.promises import capitalised, claim_in_brief, risk_in_words

MOST_IDS_LISTED = 5
ONLY_KNOWN_GROUPS = (
    "Every sequence of traces is of a group that was counted before, so none was counted: a group "
    "has one bet. If the groups are numbered anew in each log, give each a name of its own. If "
    "the sequences are independent all the same, leave the groups out."
)


def title(n_sequences: int) -> str:
    return f"Monitor after {plural(n_sequences, 'audited sequence')}"


def watched(claims: Sequence[Claim], n_members: Sequence[int], level: float) -> dict[str, str]:
    main, *others = (capitalised(claim_in_brief(claim)) for claim in claims)
    further = f", and {plural(len(others), 'further claim')}" if others else ""
    chance = f"a {percent(level)} chance of ever raising a false alarm"
    lines = {"Watches": f"{main}{further}, with {chance}."}
    for number, text in enumerate(others, start=1):
        lines[f"Claim {number}"] = f"{text}: {n_members[number]:,} audited."
    return lines


def observed(claim: Claim, risk: float | None, *, is_open: bool) -> str | None:
    if risk is None:
        return None
    bound = "at most " if is_open else ""
    return f"The {risk_in_words(claim)} over these audits is {bound}{risk:.3f}."


def missing_labels(n_open: int, ids: Sequence[Any]) -> str | None:
    if n_open == 0:
        return None
    text = f"missing for {plural(n_open, 'sequence')} where they matter, which can delay the alarm."
    if not ids:
        return text
    more = f", and {len(ids) - MOST_IDS_LISTED:,} more" if len(ids) > MOST_IDS_LISTED else ""
    return f"{text} To label: {', '.join(map(show, ids[:MOST_IDS_LISTED]))}{more}."


def not_checked(n_to_label: int) -> str:
    if n_to_label:
        wanted = plural(n_to_label, "audit")
        return f"{NOT_CHECKED} Label the {wanted} in ids_to_label, and pass those again."
    return (
        f"{NOT_CHECKED} No label can be added to those audits, since the monitor has no ids for "
        "them. Label them, and pass all the audits to a new monitor, with ids."
    )


def skipped(n: int) -> str | None:
    return f"{plural(n, 'sequence')} that had been counted, or whose group had." if n else None


def usage(time: RunningShare, cost: RunningShare, origin: Mapping[str, Any]) -> dict[str, str]:
    if time.mean is None:
        return {}
    lines = {"Time used": _share(time, "input", origin.get("time_used"))}
    if cost.mean is not None and not np.isclose(cost.mean, time.mean):
        lines["Cost used"] = _share(cost, "cost", origin.get("cost_used"))
    return lines


def _share(used: RunningShare, noun: str, expected: object) -> str:
    beside = f", against {expected:.0%} expected" if isinstance(expected, float) else ""
    return f"{used.latest:.0%} of the {noun} in the last update and {used.mean:.0%} in all{beside}."


def alarm(raised: Alarm | None, claims: Sequence[Claim], open_ended: bool) -> str:
    if raised is None:
        return "Not raised."
    which = f" for claim {raised.claim}" if raised.claim else ""
    excess = excess_in_words(claims[raised.claim], raised.step, open_ended)
    return f"RAISED{which}: {excess} {AGAIN}"
