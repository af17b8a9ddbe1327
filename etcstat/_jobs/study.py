"""The trials of `check_coverage`, and how they are spread over an executor."""

import time
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.checks import check_type
from etcstat._base.record import replaced
from etcstat._guarantee.claims import members_of
from etcstat._guarantee.groups import Groups
from etcstat._guarantee.promise import Promise
from etcstat._jobs.compatibility import check_rule_fits
from etcstat._jobs.job import Job
from etcstat._jobs.truth import Truth
from etcstat.certificate import Certificate
from etcstat.rule import StoppingRule
from etcstat.traces import Traces

ROUNDING = 1e-12  # A risk of exactly alpha is no violation, however its sum was rounded.
MAX_BATCHES = 64
# A started batch cannot be cancelled, so this is what keeps Ctrl-C prompt.
BATCH_SECONDS = 1.0

Calibrator = Callable[[Traces], StoppingRule | Certificate]


class Trial(NamedTuple):
    number: int
    rule: StoppingRule
    time_used: float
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

    def trials(self, indices: range) -> Generator[Trial, None, None]:
        population, claims = self.population, self.promise.claims
        groups = None if population.groups is None else Groups(population.groups)
        truth = Truth(population, claims)
        limits = np.array([[claim.alpha + ROUNDING] for claim in claims])
        for index in indices:
            rng = np.random.default_rng([self.entropy, index])
            rule = self._calibrate(self._draw(groups, index, rng), rng)
            risks, time_used = truth.of(rule)
            yield Trial(index, rule, time_used, np.fmax.reduce(risks, axis=1), risks > limits)

    def _draw(self, groups: Groups | None, index: int, rng: np.random.Generator) -> Traces:
        if groups is None:
            return self.population[rng.integers(len(self.population), size=self.n)]
        chosen = rng.integers(len(groups), size=self.n)
        # Each draw is a new group, even of one drawn before. The names start at a random place
        # below -2**62, so no screening set and no other trial has them.
        first = -(2**63) + self.entropy // 4 + index * self.n
        names = np.repeat(first + np.arange(self.n), groups.sizes[chosen])
        return replaced(self.population[groups.rows_of(chosen)], groups=names)

    def _calibrate(self, traces: Traces, rng: np.random.Generator) -> StoppingRule:
        if isinstance(self.calibrator, Job):
            walks = self.calibrator.run(traces, rng)
            return self.calibrator.rule(traces, walks, walks.cheapest())
        try:
            result = self.calibrator(traces)
        except ValueError:
            # To refuse a sample that lacks a claim's rows, as `calibrate` does, is to never stop.
            masks = (members_of(traces, claim) for claim in self.promise.also)
            if all(mask is None or mask.any() for mask in masks):
                raise
            never = np.full(traces.n_steps, np.inf)
            return StoppingRule(never, open_ended=traces.lengths is not None)
        rule = result.rule if isinstance(result, Certificate) else result
        check_type(rule, "The result of calibrator", StoppingRule)
        check_rule_fits(rule, self.population)
        return rule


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
