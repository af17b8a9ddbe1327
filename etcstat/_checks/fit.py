"""Checks that a rule and traces, or two sets of traces, speak of the same steps and score."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from etcstat._base.arrays import Array, at_last_step
from etcstat._base.checks import DataWarning, GuaranteeWarning, warn
from etcstat._checks.census import may_be_two
from etcstat._data.names import has_name, is_text
from etcstat._data.record import Record, StepNames, lengths_of
from etcstat._data.spelling import fold
from etcstat._guarantee.losses import resolve_risk
from etcstat._guarantee.promise import Claim, Promise, classes_of

if TYPE_CHECKING:
    from etcstat._guarantee.risks import Hypotheses

FEWEST_HALTS, NEARLY_ALL = 10, 0.8
_RUN_ON = "let a random sample run to its end, and pass only that sample."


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
    def step_names(self) -> StepNames | None: ...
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
    return rule.thresholds.take(np.arange(n_steps), mode="clip")


def describe_length(n_steps: int) -> str:
    return (
        f"the rule is for sequences of {n_steps} steps. "
        "For sequences of any length, calibrate on traces with lengths=, one for each sequence."
    )


def check_whole_rows(rule: Rule, traces: Record) -> None:
    """A row that ends early would pass for a full read, and could not lose."""
    n_steps = len(rule.thresholds)
    if rule.open_ended or (traces.lengths is None and traces.n_steps >= n_steps):
        return
    if n_short := np.count_nonzero(lengths_of(traces) < n_steps):
        raise ValueError(
            f"{n_short:,} of {len(traces):,} sequences in traces end before step {n_steps}, but "
            f"{describe_length(n_steps)} If they end where the rule stopped, {_RUN_ON}"
        )


class Endings(NamedTuple):
    """A tally that shows a production log, whose sequences end at their halts."""

    n_sequences: int = 0
    n_steps: int = 0
    n_halts: int = 0  # The sequences that reach a threshold.
    n_ending: int = 0  # Those of them that end right there.

    @classmethod
    def of(cls, rule: Rule, scored: Record, halt_times: Array) -> Endings:
        lengths = lengths_of(scored)
        bars = rule.thresholds[np.minimum(lengths, len(rule.thresholds)) - 1]
        is_sure = (at_last_step(scored.confidence, scored.lengths) >= bars) & (bars < np.inf)
        n_ending = np.count_nonzero(is_sure & (halt_times == lengths))
        n_halts = n_ending + np.count_nonzero(halt_times < lengths)
        return cls(len(lengths), int(lengths.sum()), int(n_halts), int(n_ending))

    def are_of_a_log(self, rule: Rule, fewest: int) -> bool:
        """A model may also end where it is sure, but then its lengths are as in calibration."""
        origin = rule.origin or {}
        time_used, usual = origin.get("time_used", 0.0), origin.get("mean_length", np.inf)
        is_short = self.n_steps / self.n_sequences < (1 + time_used) / 2 * usual
        most_end = self.n_ending >= max(fewest, NEARLY_ALL * self.n_halts)
        return rule.open_ended and most_end and time_used < NEARLY_ALL and is_short


def check_can_audit(
    rule: Rule,
    claims: Sequence[Claim],
    scored: Record,
    halt_times: Array,
    before: Endings = Endings(),  # noqa: B008
) -> Endings:
    """Refuse traces on which a check of these claims would pass without having looked.

    A few sequences cannot show that, so a monitor passes in what its last call returned: the tally
    of the latest updates in a row that looked like a production log.
    """
    _check_promise_fits(rule, scored)
    check_whole_rows(rule, scored)
    own = Endings.of(rule, scored, halt_times)
    total = Endings(*map(add, before, own))
    # Looking after every update gives bad luck more chances.
    adds_up = own.are_of_a_log(rule, 1) and total.are_of_a_log(rule, 2 * FEWEST_HALTS)
    if adds_up or own.are_of_a_log(rule, FEWEST_HALTS):
        shown = total if adds_up else own
        raise ValueError(
            f"{shown.n_ending:,} of the {shown.n_halts:,} sequences that reach a threshold end "
            "right there, as in a log of the rule at work. They cannot show what stopping lost, so "
            + _RUN_ON
        )
    _check_names_fit(claims, scored)
    return total if own.n_ending >= NEARLY_ALL * own.n_halts else Endings()


def _check_names_fit(claims: Sequence[Claim], traces: Record) -> None:
    """A claim's cohort or class may be absent, but must not be there under another spelling."""
    for claim in claims:
        columns = (
            ("cohort", claim.cohort, traces.cohorts),
            ("label", claim.label, classes_of(traces)),
        )
        for field, name, column in columns:
            if not isinstance(name, str) or column is None or not is_text(column):
                continue
            is_other = ~has_name(column, name)
            for other, count in Counter(column[is_other].tolist()).items():
                is_alike = other and fold(other) == fold(name) and not may_be_two(other, name)
                if is_alike and count > np.count_nonzero(~is_other):
                    doubt = (
                        f"A claim is about the {field} {name!r}, but traces has {other!r} in "
                        f"{count:,} sequences, which it would overlook. Spell both alike."
                    )
                    if field == "cohort":
                        raise ValueError(doubt)
                    warn(doubt, DataWarning)  # To refuse audits by their labels biases the rest.


def _check_promise_fits(rule: Rule, traces: Record) -> None:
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
    if promise.grouped and traces.groups is None:
        raise ValueError(
            "The rule's promise is for a random sequence of a new group, but traces has no groups, "
            "so it could show a breach where there is none, or hide one. Build the traces with "
            "groups=. If each sequence is from a group of its own, use the ids as the groups."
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
    _check_same_names(_Names(other.score, other.model, other._table_steps or ()), name, traces)
    try:
        for hypothesis in hypotheses:
            resolve_risk(other, hypothesis.risk.name)
            hypothesis.members(other)
    except ValueError as error:
        raise ValueError(f"{name} must be recorded like traces. For {name}: {error}") from None


class _Names(NamedTuple):
    score: str | None
    model: str | None
    steps: Sequence[float | str]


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
    pairs = zip(traces._table_steps or (), other.steps, strict=False)
    for step, (ours, theirs) in enumerate(pairs, start=1):
        if ours != theirs:
            raise ValueError(
                f"Step {step} is {ours!r} in traces, but {theirs!r} in {name}. "
                "Record both at the same steps."
            )
