"""The trials of `check_coverage`, and how they are spread over an executor."""

import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.checks import check_type
from etcstat._data.record import Groups, replaced, select_rows
from etcstat._guarantee.claims import members_of
from etcstat._guarantee.promise import Promise
from etcstat._jobs.compatibility import check_rule_fits
from etcstat._jobs.curve import at_least_alphas
from etcstat._jobs.job import Job
from etcstat._jobs.truth import Truth
from etcstat._text.claims import claim_in_brief
from etcstat.certificate import Certificate
from etcstat.rule import StoppingRule
from etcstat.traces import Traces

ROUNDING = 1e-12  # A risk of exactly alpha is no violation, however its sum was rounded.
MAX_BATCHES = 64
# A started batch cannot be cancelled, so this is what keeps Ctrl-C prompt.
BATCH_SECONDS = 1.0

Result = StoppingRule | Certificate
Calibrator = Callable[[Traces], Result | Iterable[Result]]


class Trial(NamedTuple):
    """Of several points, `rule` is the one whose true risk is the largest share of its alpha."""

    number: int
    rule: StoppingRule
    alpha: float
    own_alpha: bool  # Whether that is from the rule's promise, and not from the study's.
    time_used: float  # The mean over the points.
    true_risks: Array  # (claims,) the largest risk that each covers.
    violated: Array  # (claims, T) booleans.


@dataclass(frozen=True)
class Study:
    """All that a worker needs to run any of the trials."""

    population: Traces
    n: int
    promise: Promise
    calibrator: Job | Calibrator
    entropy: int
    has_alpha: bool = True  # If not, a job makes a frontier, and each rule brings its own alpha.

    def trials(self, indices: range) -> Generator[Trial, None, None]:
        population, claims = self.population, self.promise.claims
        groups = None if population.groups is None else Groups(population.groups)
        truth, further = Truth(population, claims), [claim.alpha for claim in claims[1:]]
        for index in indices:
            rng = np.random.default_rng([self.entropy, index])
            rules, own_alpha = self._calibrate(self._draw(groups, index, rng), rng)
            alphas = [self._alpha_of(rule) if own_alpha else claims[0].alpha for rule in rules]
            limits = np.array([[alpha, *further] for alpha in alphas])[..., None] + ROUNDING
            by_step, times = map(np.array, zip(*map(truth.of, rules), strict=True))
            risks = np.fmax.reduce(by_step, axis=2)  # (points, claims)
            worst = int(np.argmax(risks[:, 0] / alphas))
            largest = np.append(risks[worst, 0], risks[:, 1:].max(axis=0))
            violated = (by_step > limits).any(axis=0)
            yield Trial(
                index, rules[worst], alphas[worst], own_alpha, times.mean(), largest, violated
            )

    def _draw(self, groups: Groups | None, index: int, rng: np.random.Generator) -> Traces:
        if groups is None:
            return select_rows(self.population, rng.integers(len(self.population), size=self.n))
        chosen = rng.integers(len(groups), size=self.n)
        # Each draw is a new group, even of one drawn before. The names start at a random place
        # below -2**62, so no screening set and no other trial has them.
        first = -(2**63) + self.entropy // 4 + index * self.n
        names = np.repeat(first + np.arange(self.n), groups.sizes[chosen])
        return replaced(self.population[groups.rows_of(chosen)], groups=names)

    def _calibrate(
        self, traces: Traces, rng: np.random.Generator
    ) -> tuple[list[StoppingRule], bool]:
        """The rules of one trial, and whether each is to be held to its own alpha."""
        if isinstance(job := self.calibrator, Job):
            if not self.has_alpha:
                found = at_least_alphas(job, traces, rng)
                return [point.rule(traces, walks, chosen) for point, walks, chosen in found], True
            walks = job.run(traces, rng)
            return [job.rule(traces, walks, walks.cheapest())], False
        try:
            result = job(traces)
        except ValueError:
            # To refuse a sample that lacks a claim's rows, as `calibrate` does, is to never stop.
            masks = (members_of(traces, claim) for claim in self.promise.also)
            if all(mask is None or mask.any() for mask in masks):
                raise
            never = np.full(traces.n_steps, np.inf)
            return [StoppingRule(never, open_ended=traces.lengths is not None)], False
        if not isinstance(result, Iterable):
            return [self._rule_of(result)], not self.has_alpha
        if not (rules := list(map(self._rule_of, result))):
            raise ValueError("calibrator returned no rule. Return one that never stops early.")
        return rules, True

    def _rule_of(self, result: Any) -> StoppingRule:
        rule = result.rule if isinstance(result, Certificate) else result
        check_type(rule, "The result of calibrator", StoppingRule)
        check_rule_fits(rule, self.population)
        return rule

    def _alpha_of(self, rule: StoppingRule) -> float:
        """A rule without a promise is held to the study's. Another may differ only in alpha."""
        if rule.promise is None:
            if not self.has_alpha:
                raise ValueError(
                    "alpha is needed, because calibrator returned a rule that carries no promise. "
                    "Pass alpha=, or return certificates."
                )
            return self.promise.alpha
        ours, theirs = replace(self.promise, alpha=rule.promise.alpha).claims, rule.promise.claims
        if ours != theirs:
            made, checked = (" and ".join(map(claim_in_brief, one)) for one in (theirs, ours))
            raise ValueError(
                f"calibrator promises {made}, but the study would check {checked}. Pass the same "
                "control, risk and also to check_coverage."
            )
        return rule.promise.alpha


def spread(study: Study, trials: int, executor: Executor) -> Generator[Trial, None, None]:
    """All trials, in any order, with at most MAX_BATCHES submitted at a time."""
    pending: dict[Future[list[Trial]], range] = {}

    def submit(indices: range) -> None:
        if indices:
            pending[executor.submit(_run_batch, study, indices)] = indices

    try:
        for first in range(MAX_BATCHES):
            submit(range(first, trials, MAX_BATCHES))
        while pending:
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                finished = future.result()
                submit(pending.pop(future)[len(finished) :])
                yield from finished
    finally:  # After an error or Ctrl-C, leave no work behind.
        for future in pending:
            future.cancel()


def _run_batch(study: Study, indices: range) -> list[Trial]:
    """As many of the trials as fit in BATCH_SECONDS, and at least one."""
    finished, deadline = [], time.monotonic() + BATCH_SECONDS
    for trial in study.trials(indices):
        finished.append(trial)
        if time.monotonic() > deadline:
            break
    return finished
