"""Checks that a rule and traces, or two sets of traces, speak of the same steps and score."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.checks import GuaranteeWarning, warn
from etcstat._data.record import Record
from etcstat._guarantee.losses import resolve_risk
from etcstat._guarantee.promise import Promise

if TYPE_CHECKING:
    from etcstat._guarantee.risks import Hypotheses


class Rule(Protocol):
    """What these checks read of a `StoppingRule`."""

    @property
    def thresholds(self) -> Array: ...
    @property
    def open_ended(self) -> bool: ...
    @property
    def promise(self) -> Promise | None: ...
    @property
    def score(self) -> str | None: ...
    @property
    def step_names(self) -> tuple[float, ...] | None: ...
    @property
    def origin(self) -> dict[str, Any] | None: ...


def check_rule_fits(rule: Rule, traces: Record) -> Array:
    """The rule's threshold for each column of the traces."""
    thresholds = thresholds_for(rule, traces.n_steps, traces.lengths, "traces")
    origin = rule.origin or {}
    numbered = range(1, len(rule.thresholds) + 1) if origin.get("steps_from_1") else ()
    names = _Names(rule.score, origin.get("model"), rule.step_names or numbered)
    _check_same_names(names, "the rule", traces)
    return thresholds


def thresholds_for(rule: Rule, n_steps: int, lengths: Array | None, name: str) -> Array:
    """The thresholds for each of the `n_steps` columns of some data, if the rule fits it."""
    longest, own = n_steps if lengths is None else lengths.max(), len(rule.thresholds)
    fits = longest == own or (lengths is not None and longest < own)
    if not (fits or rule.open_ended):
        raise ValueError(f"{name} has {longest} steps, but {describe_length(own)}")
    return rule.thresholds[np.minimum(np.arange(n_steps), own - 1)]


def describe_length(n_steps: int) -> str:
    return (
        f"the rule is for sequences of {n_steps} steps. "
        "For sequences of any length, calibrate on traces with lengths=."
    )


def check_promise_fits(rule: Rule, traces: Record) -> None:
    """Whether the traces can show what the rule promised, about the sequences that it meant."""
    if (promise := rule.promise) is None:
        return
    has_labels = traces.labels is not None
    if promise.labelled != has_labels and any(claim.label is not None for claim in promise.also):
        raise ValueError(
            "The rule was calibrated with labels, so its claims are about true classes, but traces "
            "has no labels. Build the traces with labels."
            if promise.labelled
            else "The rule was calibrated without labels, so its claims are about full-input "
            "answers, but traces has labels. Build the traces without them."
        )
    # Only a warning, since traces with one sequence from each group need no groups.
    if promise.grouped and traces.groups is None:
        warn(
            "The rule's promise is for a random sequence of a new group, but traces has no groups, "
            "so large groups weigh more and their sequences pass for independent. That can show a "
            "breach where there is none, or hide one. Build the traces with groups=, or with "
            "groups=range(n) if each sequence is from a group of its own.",
            GuaranteeWarning,
        )


def check_screening(screening: Record, traces: Record, hypotheses: Hypotheses) -> None:
    _check_recorded_alike(screening, "screening", traces, hypotheses)
    if screening.groups is not None and traces.groups is None:
        raise ValueError("screening has groups, but traces has none. Pass groups= to both.")
    if (screening.probe_cost is None) != (traces.probe_cost is None):
        raise ValueError("Only one of screening and traces has a probe_cost. Pass it to both.")


def check_target(target: Record, population: Record, hypotheses: Hypotheses) -> None:
    _check_recorded_alike(target, "target", population, hypotheses)
    if population.lengths is None and target.n_steps != population.n_steps:
        raise ValueError(
            f"target has {target.n_steps} steps, but the population's rules would be for "
            f"{population.n_steps}. Give the population lengths= too."
        )
    if (target.groups is None) != (population.groups is None):
        warn(
            "Only one of target and the population has groups, so one weighs groups equally and "
            "the other sequences. Unless that is what you study, pass groups= to both.",
            GuaranteeWarning,
        )
    for hypothesis in hypotheses:
        if hypothesis.label is not None and (target.labels is None) != (population.labels is None):
            raise ValueError(
                "Only one of target and the population has labels, so a claim's label would mean "
                "the true class in one and the answer in the other. Give both labels, or neither."
            )
        if (members := hypothesis.members(target)) is not None and not members.any():
            raise ValueError(
                f"target has no sequence for {hypothesis.claim}, so no rule could break it. Leave "
                "that claim out, or use another target."
            )


def _check_recorded_alike(other: Record, name: str, traces: Record, hypotheses: Hypotheses) -> None:
    if other.lengths is None and traces.lengths is None and other.n_steps != traces.n_steps:
        raise ValueError(
            f"{name} has {other.n_steps} steps, but traces has {traces.n_steps}. "
            "Record both at the same steps, or pass lengths= if lengths vary."
        )
    _check_same_names(_Names(other.score, other.model, other.table_steps or ()), name, traces)
    try:
        for hypothesis in hypotheses:
            resolve_risk(other, hypothesis.risk.name)
            hypothesis.members(other)
    except ValueError as error:
        raise ValueError(f"{name} must be recorded like traces. For {name}: {error}") from None


class _Names(NamedTuple):
    score: str | None
    model: str | None
    steps: Sequence[float]


def _check_same_names(other: _Names, name: str, traces: Record) -> None:
    if other.score and traces.score and other.score != traces.score:
        raise ValueError(
            f"traces has the score {traces.score}, but {name} has {other.score}. "
            f"Build the traces with score={other.score!r}."
        )
    if other.model and traces.model and other.model != traces.model:
        raise ValueError(
            f"traces has the model {traces.model!r}, but {name} has {other.model!r}. A promise is "
            "about one model, so record and calibrate each on its own."
        )
    pairs = zip(traces.table_steps or (), other.steps, strict=False)
    for step, (ours, theirs) in enumerate(pairs, start=1):
        if ours != theirs:
            raise ValueError(
                f"Step {step} is {ours} in traces, but {theirs} in {name}. "
                "Record both at the same steps."
            )
