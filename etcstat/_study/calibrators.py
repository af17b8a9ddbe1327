"""A user's own way to calibrate: what it returned, and the alpha that each rule is held to."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from etcstat._base.checks import GuaranteeWarning, warn
from etcstat._data.hashes import row_digests
from etcstat._data.record import Record
from etcstat._guarantee.procedure import LEAST_ALPHA
from etcstat._guarantee.risks import Hypotheses
from etcstat._study.trials import Rules


@dataclass(frozen=True)
class UsersMethod:
    """From a sample to `Rules`. The public classes are known only to `as_rule` and `own_alpha`."""

    calibrator: Callable[..., Any]
    as_rule: Callable[[Any, Record], Any]  # A `StoppingRule` that fits the traces, or a function.
    own_alpha: Callable[[Any], float]
    alpha: float | None
    hypotheses: Hypotheses
    population: Record

    def __call__(self, sample: Record, rng: np.random.Generator) -> Rules:
        options = {"rng": rng} if _takes_rng(self.calibrator) else {}
        try:
            result = self.calibrator(sample, **options)
        except ValueError:
            # To refuse a sample that lacks a claim's rows, as `calibrate` does, is to never stop.
            masks = (hypothesis.members(sample) for hypothesis in self.hypotheses)
            if all(mask is None or mask.any() for mask in masks):
                raise
            never = self.as_rule(np.full(sample.n_steps, np.inf), sample)
            alpha = LEAST_ALPHA if self.alpha is None else self.alpha
            return Rules([never], [alpha], own_alphas=False)

        results, is_one = _listed(result)
        rules = [self._checked(one, sample) for one in results]
        if self.alpha is not None and is_one:
            return Rules(rules, [self.alpha], own_alphas=False)
        return Rules(rules, [self.own_alpha(rule) for rule in rules], own_alphas=True)

    def _checked(self, result: Any, sample: Record) -> Any:
        if isinstance(result, list) and len(result) == len(sample) > self.population.n_steps:
            raise ValueError(
                "calibrator returned a number for each sequence of its sample, but a rule must "
                "apply to other sequences. Return the function that gives the halt times of any "
                "traces."
            )
        rule = self.as_rule(result, self.population)
        if not callable(rule):
            _check_same_score(rule, sample, self.population)
        return rule


def warn_of_larger_delta(rules: Iterable[Any], delta: float) -> None:
    theirs = max((rule.promise.delta for rule in rules if rule and rule.promise), default=0)
    if theirs > delta:
        warn(
            f"calibrator promises delta={theirs:g}, but the study holds it to delta={delta:g}, "
            f"which may be all that is refuted. Pass delta={theirs:g} to check_coverage.",
            GuaranteeWarning,
        )


def _listed(result: Any) -> tuple[list[Any], bool]:
    """What stands for each rule, and whether that was one rule and no list of them."""
    if not isinstance(result, Iterable) or isinstance(result, str | Record):
        return [result], True
    items = list(result)
    if not items:
        raise ValueError("calibrator returned no rule. Return one that never stops early.")
    if all(isinstance(item, Real) for item in items):  # A vector of thresholds.
        return [items], True
    return items, False


def _check_same_score(rule: Any, sample: Record, population: Record) -> None:
    """Any rows of these two may have calibrated the rule, in any order, but no other scores."""
    unknown = np.array([int(one, 16) for one in (rule.origin or {}).get("row_digests", ())], "u8")
    for traces in sample, population:
        if len(unknown):
            unknown = unknown[~np.isin(unknown, row_digests(traces, np.arange(len(traces))))]
    if len(unknown):
        raise ValueError(
            "calibrator returned a rule that was calibrated on other confidences than those of its "
            "sample, but its thresholds would be applied to the population's. Return a function "
            "that gives the halt times on the rule's own score, such as "
            "lambda traces: etcstat.evaluate(rule, rescore(traces)).halt_times. If it is the same "
            "score on other sequences, leave out rescore."
        )


def _takes_rng(calibrator: Callable[..., Any]) -> bool:
    try:
        return "rng" in inspect.signature(calibrator).parameters
    except ValueError:  # Compiled functions may have no signature.
        return False
