"""An evaluation in words."""

from collections.abc import Mapping, Sequence

import numpy as np

from etcstat._base.checks import RiskName
from etcstat._guarantee.promise import Claim
from etcstat._guarantee.risks import LABELS
from etcstat._guarantee.sample import Costs
from etcstat._measure.estimates import Estimate, Excess
from etcstat._text.layout import percent, plural, rounded
from etcstat._text.promises import (
    amount,
    costs_in_words,
    members_in_words,
    risk_in_words,
)

AGAIN = "Calibrate again on recent sequences."
NOT_CHECKED = "NOT CHECKED. The known labels do not refute the promise, but the missing ones could."
UNCHECKED_EVALUATION = (
    f"{NOT_CHECKED} Label the sequences whose answer stopping changes, or all of them for a claim "
    "about a class."
)


def evaluation_title(n_sequences: int, n_groups: int | None) -> str:
    groups = f" in {plural(n_groups, 'group')}, which weigh alike" if n_groups else ""
    return f"Evaluation on {plural(n_sequences, 'sequence')}{groups}"


def spending(time_used: float, cost_used: float, costs: Costs | None) -> dict[str, str | None]:
    whole = (
        "that of never stopping early"
        if costs
        else "all steps together, where long sequences weigh more"
    )
    return {
        "Time used": f"{time_used:.1%} of the input.",
        "Cost used": None if np.isclose(cost_used, time_used) else f"{cost_used:.1%} of {whole}.",
        "Cost": costs_in_words(costs) if costs else None,
    }


def tails(spent: Sequence[float], whole: Sequence[float]) -> str:
    return (
        f"The median cost is {amount(spent[0])} and the 95th percentile {amount(spent[1])}, "
        f"against {amount(whole[0])} and {amount(whole[1])} without stopping early."
    )


def accuracy(early: float | None, full: float | None, *, graded: bool) -> dict[str, str]:
    if full is None:
        return {}
    label, form = ("Quality", ".3f") if graded else ("Accuracy", ".1%")
    return {label: f"{early:{form}} stopping early, {full:{form}} reading all."}


def overall_risk(risk: RiskName, estimate: Estimate, level: float) -> dict[str, str]:
    return {LABELS[risk].capitalize(): f"{_figure(estimate, level)} over all sequences."}


def earliest(risk_by_share: Mapping[float, float], *, unequal_lengths: bool) -> str:
    risks = (f"{risk:.3f} on the first {share:.0%}" for share, risk in risk_by_share.items())
    order = ", counting those cut short first" if unequal_lengths else ""
    return f"{' and '.join(risks)} to stop{order}."


def worst_step(estimate: Estimate, level: float) -> str:
    among = "over all sequences" if estimate.step is None else _among(estimate, "")
    return f"{_figure(estimate, level, 'pointwise ')} {among}."


def measured_claim(claim: Claim, estimate: Estimate, level: float) -> str:
    members = members_in_words(claim)
    if not estimate.n_sequences:
        return f"Not measured. There is no sequence{members}."
    figure = _figure(estimate, level, "pointwise " if claim.control == "conditional" else "")
    return (
        f"{risk_in_words(claim).capitalize()} {figure} {_among(estimate, members)}, against "
        f"a promised {rounded(claim.alpha)}."
    )


def worst_member(excess: Excess | None, field: str, alpha: float, level: float) -> str | None:
    """Of the classes or the cohorts, as the `field` of a claim names them."""
    if excess is None:
        return None
    noun = "class" if field == "label" else field
    others = f", as for {excess.n_above - 1:,} more" if excess.n_above > 1 else ""
    return (
        f"{_figure(excess.estimate, level, 'simultaneous ')} "
        f"{_among(excess.estimate, f' of {noun} {excess.worst!r:.60}')}. That is clearly above "
        f"{alpha:g}{others}, allowing for a search of {plural(excess.n_searched, noun)}. The "
        f"promise covers a {noun} only if you calibrate with "
        f"also=[etcstat.Claim(alpha, {field}=...)]."
    )


def unlabelled(count: int, risk: RiskName, best_case: float | None, worst: float) -> str | None:
    if not count:
        return None
    text = (
        f"missing for {plural(count, 'sequence')}. Those are left out of the accuracy and of the "
        "figures for a class, which are given only if the rest may be a random sample."
    )
    if best_case is None or best_case == worst:
        return text
    return (
        f"{text} The other figures count them as the worst case, and so are upper "
        f"bounds: with their labels, the {LABELS[risk]} over all sequences would be "
        f"{best_case:.3f} to {worst:.3f}."
    )


def _figure(estimate: Estimate, level: float, kind: str = "") -> str:
    low, high = estimate.interval
    return (
        f"{estimate.risk:.3f} ({kind}{percent(level, down=True)} interval {low:.3f} to {high:.3f})"
    )


def _among(estimate: Estimate, members: str) -> str:
    if estimate.step is None:
        return f"among the {plural(estimate.n_sequences, 'sequence')}{members}"
    return f"among the {plural(estimate.n_sequences, 'halt')}{members} by step {estimate.step}"


def verdict(claim: Claim | None, step: int | None, level: float, *, open_ended: bool) -> str:
    """Of a promise, with the claim that an evaluation refutes, if any."""
    if claim is None:
        return "Not refuted by these sequences, allowing for a search of every step and claim."
    excess = excess_in_words(claim, step, open_ended)
    return (
        f"BROKEN. These sequences refute it: {excess} Allowing for every step and claim, chance "
        f"would explain that at most {percent(1 - level)} of the time. {AGAIN}"
    )


def excess_in_words(claim: Claim, step: int | None, open_ended: bool) -> str:
    members, stopped = members_in_words(claim), "cut short" if open_ended else "stopped"
    among = (
        f"all sequences{members}" if step is None else f"those{members} {stopped} by step {step}"
    )
    return f"the {risk_in_words(claim)} among {among} exceeds {claim.alpha:g}."
