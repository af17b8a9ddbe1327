"""What kept a rule from stopping earlier, and what would help."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from etcstat._base.arrays import Array
from etcstat._text.claims import members_in_words
from etcstat._text.layout import plural
from etcstat.pvalues._sums import Sums

if TYPE_CHECKING:
    from etcstat.certificate import Certificate, Evidence

GROWTHS = 1.05 ** np.arange(1, 96)  # Up to a hundred times the rows.


def limit(certificate: Certificate) -> str:
    failed, passed = certificate.first_failed, certificate.last_passed
    if failed is None:
        if passed is None:
            return "There was no candidate to test."
        if certificate.notes.bounded:
            return _edge(passed)
        nearest = f" Nearest to failing was {_name(passed, _tightest(passed))}."
        return "Every candidate passed." + (nearest if passed.also else "")

    number = _tightest(failed)
    evidence = [failed, *failed.also][number]
    worst = int(evidence.pvalues.argmax())
    is_overall = worst == len(evidence.steps) - 1
    which = f" {_name(failed, number)}" if failed.also else ""
    place = "over all sequences" if is_overall else f"at step {evidence.steps[worst]}"
    counts = _counts_in_words(evidence, worst, "sequence" if is_overall else "halt")
    text = f"The {'next' if passed else 'first'} candidate failed{which} {place}: {counts}."
    if certificate.n_lists > 1 and evidence.level < certificate.delta * (1 - 1e-9):
        share = evidence.level / certificate.delta
        text += f" Its list, one of {certificate.n_lists}, had {share:.0%} of delta."
    return text + (_rows_wanted(certificate, evidence, number) if failed.also else "")


def advice(certificate: Certificate) -> str:
    rule, notes = certificate.rule, certificate.notes
    if rule.n_steps == 1 and not rule.open_ended:
        return "Record more steps: with one, there is nowhere to stop early."
    unit = _unit(certificate)
    for check, had in zip(notes.checks, notes.members, strict=True):
        if had < (needed := check.test.fewest_halts()):
            more = math.ceil((needed - had) * _rows_per_test_row(certificate))
            return (
                f"Record about {plural(more, f'more {unit}')}{members_in_words(check.claim)}: at "
                f"this alpha and delta a rule needs at least {needed:,} to test it, and had "
                f"{had:,}. A larger alpha or delta needs fewer."
            )

    afterwards = f"After a change, calibrate on fresh {unit}s, or add up the deltas of your tries."
    if notes.alternatives:
        verb, of = ("spend", "the cost") if notes.costs else ("read", "the input")
        (first, least), *others = notes.alternatives.items()
        rest = "".join(f"; {option}, {spent:.0%}" for option, spent in others)
        return (
            f"Judging by the screening rows, {first} would likely {verb} {least:.0%} of "
            f"{of}{rest}. {afterwards}"
        )
    other = {"paper": ', method="auto"', "given": ", safer candidates first"}.get(
        certificate.method, ""
    )
    return (
        f"More {unit}s{other}, a larger alpha, or a confidence that better tells safe stops from "
        f"unsafe ones would help. {afterwards}"
    )


def _edge(evidence: Evidence) -> str:
    """Why a point of a frontier has the alpha that it has."""
    worst = int(evidence.pvalues.argmax())
    is_overall = worst == len(evidence.steps) - 1
    place = "over all sequences" if is_overall else f"at step {evidence.steps[worst]}"
    halts, lost = evidence.halts[worst], evidence.losses[worst] - evidence.gains[worst]
    return (
        f"Its alpha is the least that passes {place}, with a mean loss of {lost / halts:.3g} "
        f"in {plural(halts, 'sequence' if is_overall else 'halt')}."
    )


def _tightest(evidence: Evidence) -> int:
    """The number of the claim with the largest p-value, where 0 is the main promise."""
    return int(np.argmax([part.pvalues.max() for part in (evidence, *evidence.also)]))


def _name(evidence: Evidence, number: int) -> str:
    if number == 0:
        return "the main promise"
    members = members_in_words(evidence.also[number - 1].claim)
    return f"claim {number}" + (f" (sequences{members})" if members else "")


def _counts_in_words(evidence: Evidence, column: int, unit: str) -> str:
    test, halts = evidence.check.test, int(evidence.halts[column])
    losses, gains, among = evidence.losses[column], evidence.gains[column], plural(halts, unit)
    if not evidence.check.risk.range.whole:
        if halts < (needed := test.fewest_halts()):
            return f"only {among}, where {needed:,} are needed even without a loss"
        bound = test.upper_bound(Sums(*_sums(evidence)[:, [column]]))[0]
        mean = (losses - gains) / halts
        return f"a mean loss of {mean:.3g} in {among}, which vouches only for {bound:.3g}"
    if (allowed := test.most_losses(halts, int(gains))) < 0:
        return f"only {among}, where {test.fewest_halts():,} are needed even without a loss"
    gained = f" and {plural(gains, 'gain')}" if gains else ""
    return f"{plural(losses, 'loss')}{gained} in {among}, where {allowed:,} would have passed"


def _rows_wanted(certificate: Certificate, evidence: Evidence, number: int) -> str:
    """How many more of a claim's rows would let the candidate pass, if they were like these."""
    if certificate.notes.members[number] == 0 or not evidence.halts.all():
        return ""
    grown = _sums(evidence)[:, None, :] * GROWTHS[:, None]
    counts = Sums(np.floor(grown[0]), *grown[1:])
    if evidence.check.risk.range.whole:
        counts = Sums.of_whole_losses(counts.n, np.floor(grown[1]), np.floor(grown[2]))
    enough = evidence.check.test.passes(counts).all(axis=1)
    rows = f"{_unit(certificate)}s{members_in_words(evidence.claim)}"
    if not enough.any():
        return f" At that rate of loss, even a hundred times the {rows} would not let it pass."
    had = certificate.notes.members[number] * _rows_per_test_row(certificate)
    more = math.ceil(had * (GROWTHS[enough.argmax()] - 1))
    return f" At that rate of loss, about {more:,} more {rows} would let it pass."


def _sums(evidence: Evidence) -> Array:
    return np.array([evidence.halts, evidence.losses, evidence.gains, evidence.squares], float)


def _rows_per_test_row(certificate: Certificate) -> float:
    return certificate.notes.n_independent / max(certificate.n_test, 1)


def _unit(certificate: Certificate) -> str:
    return "group" if certificate.promise.grouped else "sequence"
