"""An evaluation in words."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from etcstat._guarantee.promise import Claim
from etcstat._guarantee.risks import RISKS
from etcstat._guarantee.sample import Costs
from etcstat._text.claims import costs_in_words, members_in_words, risk_in_words
from etcstat._text.layout import plural, report

if TYPE_CHECKING:
    from etcstat._jobs.estimates import Breakdown, Estimate, Totals
    from etcstat.evaluation import Evaluation

REPORTED_SHARES = (0.2, 0.5)


@dataclass(frozen=True, kw_only=True)
class Notes:
    """What an evaluation's sentences and breakdowns need beside its public fields."""

    totals: Totals
    gaps: Totals | None
    claims: tuple[Totals | str, ...]  # For each claim, or why it could not be measured.
    breakdowns: Mapping[str, Breakdown]  # By "label" and by "cohort", where the traces have them.
    costs: Costs | None
    graded: bool  # Whether answers have a fractional quality.
    unequal_lengths: bool
    n_groups: int | None
    best_case_risk: float | None  # If missing labels leave the risk open.


def describe(result: Evaluation, notes: Notes) -> str:
    level, overall = result.level, notes.totals.overall(result.level)
    earliest = (f"{result.risk_on_earliest(s):.3f} on the first {s:.0%}" for s in REPORTED_SHARES)
    order = ", counting those cut short first" if notes.unequal_lengths else ""
    worst = notes.totals.largest(level)
    differs = not np.isclose(result.cost_used, result.time_used)
    whole = "the total" if notes.costs else "all steps together, where long sequences weigh more"
    lines = {
        "Time used": f"{result.time_used:.1%} of the input.",
        "Cost used": f"{result.cost_used:.1%} of {whole}." if differs else None,
        "Cost": costs_in_words(notes.costs) if notes.costs else None,
        "Quality" if notes.graded else "Accuracy": _accuracy(result, notes),
        RISKS[
            result.risk_name
        ].label.capitalize(): f"{_figure(overall, level)} over all sequences.",
        "Earliest": f"{' and '.join(earliest)} to stop{order}.",
        "Worst step": f"{_figure(worst, level, 'pointwise ')} "
        + ("over all sequences." if worst.step is None else f"{_among(worst, '')}."),
        **_claims(result, notes),
        "Worst class": _excess(result, notes, "label", "class"),
        "Worst cohort": _excess(result, notes, "cohort", "cohort"),
        "Labels": _missing_labels(result, notes),
    }
    groups = f" in {plural(notes.n_groups, 'group')}, which weigh alike" if notes.n_groups else ""
    return report(f"Evaluation on {plural(len(result.halt_times), 'sequence')}{groups}", lines)


def _figure(estimate: Estimate, level: float, kind: str = "") -> str:
    low, high = estimate.interval
    return f"{estimate.risk:.3f} ({kind}{100 * level:g}% interval {low:.3f} to {high:.3f})"


def _among(estimate: Estimate, members: str) -> str:
    if estimate.step is None:
        return f"among the {plural(estimate.n_sequences, 'sequence')}{members}"
    return f"among the {plural(estimate.n_sequences, 'halt')}{members} by step {estimate.step}"


def _accuracy(result: Evaluation, notes: Notes) -> str | None:
    if result.full_accuracy is None:
        return None
    form = ".3f" if notes.graded else ".1%"
    return (
        f"{result.early_accuracy:{form}} stopping early, {result.full_accuracy:{form}} reading all."
    )


def _claims(result: Evaluation, notes: Notes) -> dict[str, str]:
    """The further claims. The lines above them cover the main promise."""
    claims = result.rule.promise.claims if result.rule.promise else ()
    rows = list(zip(claims, result.by_claim, notes.claims, strict=True))[1:]
    return {
        f"Claim {number}": f"Not measured. {totals}"
        if isinstance(totals, str)
        else _claim(claim, estimate, result.level)
        for number, (claim, estimate, totals) in enumerate(rows, start=1)
    }


def _claim(claim: Claim, estimate: Estimate, level: float) -> str:
    members = members_in_words(claim)
    if not estimate.n_sequences:
        return f"Not measured. There is no sequence{members}."
    figure = _figure(estimate, level, "pointwise " if claim.control == "conditional" else "")
    return (
        f"{risk_in_words(claim).capitalize()} {figure} {_among(estimate, members)}, against "
        f"a promised {claim.alpha:g}."
    )


def _excess(result: Evaluation, notes: Notes, field: str, noun: str) -> str | None:
    promise, breakdown = result.rule.promise, notes.breakdowns.get(field)
    if promise is None or promise.risk != result.risk_name or breakdown is None:
        return None
    alone = [claim for claim in promise.also if None in (claim.label, claim.cohort)]
    claimed = {getattr(claim, field) for claim in alone if claim.risk == promise.risk}
    if (excess := breakdown.excess(promise.alpha, without=claimed)) is None:
        return None
    others = excess.n_above - 1
    return (
        f"{_figure(excess.estimate, result.level, 'simultaneous ')} "
        f"{_among(excess.estimate, f' of {noun} {excess.worst!r:.60}')}. That is clearly above "
        f"{promise.alpha:g}{f', as for {others:,} more' * (others > 0)}, allowing for a search of "
        f"{plural(excess.n_searched, noun)}. The promise covers a {noun} only if you calibrate "
        f"with also=[etcstat.Claim(alpha, {field}=...)]."
    )


def _missing_labels(result: Evaluation, notes: Notes) -> str | None:
    if not result.n_unlabelled:
        return None
    text = (
        f"missing for {plural(result.n_unlabelled, 'sequence')}. Those are left out of the "
        "accuracy and of the figures for a class."
    )
    if notes.best_case_risk is None:
        return text
    return (
        f"{text} The other figures count each change of their answer as a loss, and so are upper "
        f"bounds: with their labels, the {RISKS[result.risk_name].label} over all sequences would "
        f"be {notes.best_case_risk:.3f} to {result.risk:.3f}."
    )
