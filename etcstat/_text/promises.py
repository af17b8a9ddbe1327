"""Claims and costs in words."""

from etcstat._guarantee.promise import Claim
from etcstat._guarantee.risks import LABELS, Risk
from etcstat._guarantee.sample import Costs
from etcstat._text.layout import percent, rounded

# A last step that costs this share of the whole is most likely a cascade's largest model.
RIVAL_SHARE = 0.25

# With {alpha} for a plain number, and {percent} for the same times 100.
_BOUNDS = {
    "gap": "at most {percent}% lose an answer that the full input gets right",
    "net": "the net drop in accuracy from the full input's is at most {percent} points",
    "disagreement": "at most {percent}% get an answer that disagrees with the full input's",
    "custom": "the mean of your loss is at most {alpha}",
}
_FRACTIONAL_BOUNDS = _BOUNDS | {
    "gap": "the mean shortfall in quality from the full input's is at most {alpha}",
    "net": "the net drop in mean quality from the full input's is at most {alpha}",
}


def members_in_words(claim: Claim) -> str:
    """What follows "sequences", such as " of class 3". Nothing for a claim about all of them."""
    of_class = "" if claim.label is None else f" of class {claim.label!r}"
    return of_class + ("" if claim.cohort is None else f" in cohort {claim.cohort!r}")


def risk_in_words(claim: Claim) -> str:
    return "risk" if claim.risk is None else LABELS[claim.risk]


def claim_in_brief(claim: Claim) -> str:
    """Such as "marginal control of the gap at 0.1 for sequences of class 3"."""
    members = members_in_words(claim)
    text = f"{claim.control} control of the {risk_in_words(claim)} at {rounded(claim.alpha)}"
    return f"{text} for sequences{members}" if members else text


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, this leaves the names of classes as they are."""
    return text[:1].upper() + text[1:]


def claim_in_words(claim: Claim, risk: Risk, *, open_ended: bool) -> str:
    template = (_BOUNDS if risk.integer_valued else _FRACTIONAL_BOUNDS)[risk.name]
    bound = template.format(alpha=rounded(claim.alpha), percent=percent(claim.alpha).rstrip("%"))
    if claim.alpha == 0:
        measure = "accuracy" if risk.integer_valued else "mean quality"
        bound = f"the {measure} is no lower than with the full input"
    if claim.control == "marginal":
        return f"Among all sequences{members_in_words(claim)}, {bound}."
    stopped = "cut short" if open_ended else "stopped"
    return f"Among the sequences{members_in_words(claim)} {stopped} by any step, {bound}."


def costs_in_words(costs: Costs) -> str:
    text = f"{amount(costs.spent)} for a mean sequence, against {amount(costs.whole)}"
    if costs.last_step is None:
        return f"{text} for reading everything and answering once."
    text += " for all steps"
    if costs.last_step < RIVAL_SHARE * costs.whole or costs.last_step == 0:
        return f"{text}."
    return (
        f"{text}. That is {costs.spent / costs.last_step:.0%} of the last step's own cost, "
        f"{amount(costs.last_step)}, which is the rival if that step can run alone: "
        "then pass each step's own price as probe_cost= in place of cost=, or record a function "
        "that yields probes."
    )


def amount(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e15 else f"{value:.3g}"
