"""What a monitor bets on: each audit's halt, and its loss under each claim at best and at worst."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np

from etcstat._base.arrays import Array
from etcstat._checks.repeats import check_one_sequence_each
from etcstat._data.identity import SIGNATURE, first_rows
from etcstat._data.labels import unjudged, with_blank_labels, with_grades
from etcstat._data.record import Record, SomeRecord
from etcstat._guarantee.losses import measurable_risks, resolve_risk
from etcstat._guarantee.promise import Claim, Promise
from etcstat._measure.estimates import Outcomes, membership

Case: TypeAlias = Literal["best", "worst"]  # What a missing label counts as.
OUTSIDE, INSIDE, UNSURE = 0, 1, 2  # Of a claim's class and cohort.


@cache
def row_type(n_claims: int) -> np.dtype[Any]:
    return np.dtype(
        [
            ("key", "<u8"),  # Of its source and id, or 0 if nothing names it.
            ("has_id", "?"),
            ("signature", SIGNATURE),
            ("update", "<u4"),  # The number of the update that brought it.
            ("group", "<u4"),  # Its number within that update, from 1, or 0 without groups.
            ("is_bet", "?"),  # False if the monitor had counted it before it kept this row.
            ("halt", "<i4"),
            ("is_cut_short", "?"),
            ("is_judged", "?"),  # Whether it has its label, or all its grades.
            ("membership", "u1", (n_claims,)),
            ("best", "<f8", (n_claims,)),
            ("worst", "<f8", (n_claims,)),
        ]
    )


def awaiting_labels(
    record: SomeRecord, claims: Sequence[Claim], promise: Promise | None
) -> SomeRecord:
    """Answers that come without labels, as rows whose labels are missing if a claim needs them."""
    if measurable_risks(record) != ("disagreement",):
        return record
    needs_judging = any(claim.risk in ("gap", "net") for claim in claims)
    has_classes = promise is not None and any(claim.label is not None for claim in claims)
    if has_classes and promise is not None and not promise.labelled:
        blank = np.full(record.confidence.shape, np.nan)  # Labels would change what a class is.
        return with_grades(record, blank, binary=True) if needs_judging else record
    return with_blank_labels(record) if needs_judging or has_classes else record


def audits_of(outcomes: Outcomes, claims: Sequence[Claim]) -> Array:
    """A row for each sequence, which does not yet say who it is."""
    record = outcomes.record
    audits = np.zeros(len(record), row_type(len(claims)))
    audits["is_bet"] = True
    audits["halt"] = outcomes.halt_times
    audits["is_cut_short"] = outcomes.is_cut_short
    audits["is_judged"] = ~unjudged(record)
    if outcomes.groups is not None:
        audits["group"] = outcomes.groups.codes + 1
    for number, claim in enumerate(claims):
        best, worst = outcomes.both_cases(resolve_risk(record, claim.risk))
        members, unsure = membership(record, claim)
        audits["best"][:, number] = best
        audits["worst"][:, number] = worst
        audits["membership"][:, number] = INSIDE * members + UNSURE * unsure
    return audits


def once_each(audits: Array, record: Record) -> Array:
    """The mask of the first rows of their ids. They take the labels of the later ones."""
    firsts = first_rows(record)
    is_first = firsts == np.arange(len(record))
    check_one_sequence_each(record, firsts)
    relabel(audits, firsts[~is_first], audits[~is_first])
    return is_first


def relabel(audits: Array, places: Array, again: Array) -> bool:
    """Let the audits at these places learn from `again`, and say whether any loss has changed.

    A whole label replaces what was known. A row without one takes nothing away.
    """
    old, is_whole = audits[places], again["is_judged"][:, None]
    best = np.maximum(old["best"], again["best"])
    worst = np.minimum(old["worst"], again["worst"])
    agrees = best <= worst
    new = old.copy()
    new["is_judged"] |= again["is_judged"]
    new["best"] = np.select([is_whole, agrees], [again["best"], best], old["best"])
    new["worst"] = np.select([is_whole, agrees], [again["worst"], worst], old["worst"])
    is_unsure = again["membership"] == UNSURE
    new["membership"] = np.where(is_unsure, old["membership"], again["membership"])
    has_changed = np.zeros(len(places), bool)
    for column in "best", "worst", "membership":
        has_changed |= (new[column] != old[column]).any(axis=1)
    has_changed &= again["halt"] == old["halt"]  # A loss at another step says nothing.
    audits[places[has_changed]] = new[has_changed]
    audits["is_judged"][places[again["is_judged"]]] = True
    return bool(has_changed.any())


def payoffs_of(audits: Array, number: int, claim: Claim, case: Case) -> Array:
    """What each audit pays for a unit bet against the claim of this number. It is at least -1."""
    lowest = -1 if claim.risk == "net" else 0
    payoffs = (audits[case][:, number] - claim.alpha) / (claim.alpha - lowest)
    if_unsure = np.minimum(payoffs, 0) if case == "best" else np.maximum(payoffs, 0)
    return np.choose(audits["membership"][:, number], [0.0, payoffs, if_unsure])


def are_open(audits: Array, claims: Sequence[Claim]) -> Array:
    """The mask of the audits whose missing label could change a bet."""
    is_open = np.zeros(len(audits), bool)
    for number, claim in enumerate(claims):
        best = payoffs_of(audits, number, claim, "best")
        is_open |= best != payoffs_of(audits, number, claim, "worst")
    return is_open & audits["is_bet"]


def bets_of(audits: Array) -> Array:
    """For each audit, a number that it shares only with the rest of its group."""
    groups = audits["update"].astype(np.int64) << 32 | audits["group"]
    return np.where(audits["group"] > 0, groups, -1 - np.arange(len(audits)))


def weights_of(audits: Array) -> Array:
    """Under these, each group counts as one sequence."""
    if not audits["group"].any():
        return np.ones(len(audits))
    _, codes, sizes = np.unique(bets_of(audits), return_inverse=True, return_counts=True)
    return 1 / sizes[codes]
