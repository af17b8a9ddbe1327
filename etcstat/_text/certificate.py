"""A certificate in words."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from etcstat._guarantee.claims import Check
from etcstat._guarantee.sample import Costs
from etcstat._text.claims import claim_in_words, costs_in_words
from etcstat._text.layout import plural, report
from etcstat._text.learned import Neglect, neglects, uses
from etcstat._text.limits import advice, limit

if TYPE_CHECKING:
    from etcstat.certificate import Certificate


@dataclass(frozen=True, kw_only=True)
class Notes:
    """What a certificate's sentences need beside its public fields."""

    checks: tuple[Check, ...]  # At the level of the rule's list.
    members: tuple[int, ...]  # For each check, the test rows that it covers.
    n_independent: int  # The sequences, or groups, that the test rows were split from.
    costs: Costs | None
    graded: bool  # Whether answers have a fractional quality.
    saves_little: bool
    backwards: bool  # Whether higher scores seem to be the less sure.
    alternatives: Mapping[str, float]  # What other options would likely spend.
    rival: float | None  # What the best rule of the other kind, learned or plain, would spend.
    neglect: Neglect | None
    bounded: bool = False  # Whether alpha was found from the counts, and not asked for.


def describe(certificate: Certificate) -> str:
    rule, notes = certificate.rule, certificate.notes
    main, *others = (
        claim_in_words(check.claim, check.risk, open_ended=rule.open_ended)
        for check in notes.checks
    )
    caveat = " Those that stop first may fare worse." if certificate.control == "marginal" else ""
    lines = {
        "Promise": main + caveat,
        **{f"Claim {number}": text for number, text in enumerate(others, start=1)},
        "Holds": _holds(certificate),
        "Frontier": _frontier(certificate),
        "Assumes": _assumes(notes),
        "Data": _data(certificate),
        "Read": _read(certificate),
        "Score": rule.score and f"etcstat.scores.{rule.score}; use the same live.",
        "Steps": _steps(rule.step_names),
        "Stops": _stops(certificate),
        "Cost": costs_in_words(notes.costs) if notes.costs else None,
        "Uses": uses(certificate),
        "Neglects": neglects(certificate),
        "Limit": limit(certificate),
        "Warning": _BACKWARDS if notes.backwards else None,
        "Advice": advice(certificate) if notes.saves_little else None,
    }
    length = "any length" if rule.open_ended else plural(rule.n_steps, "step")
    return report(f"Stopping rule for sequences of {length}", lines)


_BACKWARDS = (
    "The confidence seems to run the wrong way: higher scores lose more often. It must be higher "
    "where the model is surer, so for an entropy or a variance, pass its negative."
)


def probability(delta: float) -> str:
    return f"{100 * (1 - delta):.12g}%" if delta > 1e-9 else f"1 - {delta:g}"


def _frontier(certificate: Certificate) -> str | None:
    if (n_points := certificate.promise.one_of) == 1:
        return None
    return (
        f"This rule is one of {n_points} on a frontier. That probability (delta = "
        f"{certificate.delta:g}) is for all of them at once, so any may be picked after looking."
    )


def _holds(certificate: Certificate) -> str:
    promise = certificate.promise
    chance = probability(promise.delta)
    together = "all together, " if promise.also else ""
    if promise.grouped:
        return (
            f"{together}with probability {chance} over the draw of the calibration groups and of "
            "one sequence from each, for a random sequence of a new group drawn like them."
        )
    return (
        f"{together}with probability {chance} over the draw of the calibration data, for future "
        "sequences drawn like them."
    )


def _assumes(notes: Notes) -> str | None:
    risk = notes.checks[0].risk
    if not risk.declared_by_user:
        return None
    return (
        f"that your loss is always {risk.range.description}, and 0 at a sequence's last step, also "
        "for sequences not seen."
    )


def _data(certificate: Certificate) -> str:
    n_screening, n_test = certificate.n_screening, certificate.n_test
    supplied = plural(certificate.n_sequences, "sequence")
    if certificate.promise.grouped:
        supplied += f", of which one from each of {plural(n_screening + n_test, 'group')}"
    uses = (
        f"{n_screening:,} to propose rules, {n_test:,} to test them"
        if n_screening
        else "all to test rules"
    )
    is_random = n_screening > 0 or certificate.n_lists > 1 or certificate.promise.grouped
    seed = f", seed {certificate.seed}" if is_random and certificate.seed is not None else ""
    return f"{supplied}: {uses} ({certificate.test} test{seed})."


def _read(certificate: Certificate) -> str | None:
    facts, accuracy = [], certificate.full_accuracy
    if certificate.n_classes is not None:
        facts.append(plural(certificate.n_classes, "class"))
    if accuracy is not None and certificate.notes.graded:
        facts.append(f"a mean full-input quality of {accuracy:.3f}")
    elif accuracy is not None:
        facts.append(f"a full-input accuracy of {accuracy:.1%}")
    if not facts:
        return None
    if not certificate.n_unlabelled:
        return f"{', and '.join(facts)}."
    return (
        f"{', and '.join(facts)}. The label is missing for "
        f"{plural(certificate.n_unlabelled, 'sequence')}. Those are left out of the accuracy, and "
        "any change of their answer counts as a loss, which can only make the rule more careful."
    )


def _steps(names: tuple[float, ...] | None) -> str | None:
    if names is None:
        return None
    pairs = [f"{step} = {name}" for step, name in enumerate(names, start=1)]
    shown = pairs if len(pairs) <= 12 else [*pairs[:6], "...", pairs[-1]]
    return f"are positions; the data names them {', '.join(shown)}."


def _stops(certificate: Certificate) -> str:
    if not certificate.stops_early:
        return "never early: no rule that does could be certified. Reading everything is safe."
    start = f"from step {certificate.rule.first_step} on"
    if certificate.time_used == 1:
        return f"{start}, but at thresholds that no test sequence reached."
    cost = f" ({certificate.cost_used:.0%} of the cost)" if certificate.notes.costs else ""
    return f"{start}, and reads {certificate.time_used:.0%} of the input on average{cost}."
