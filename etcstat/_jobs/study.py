"""The trials of `check_coverage`, and how they are spread over an executor."""

import time
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass
from typing import Any

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.checks import check_type
from etcstat._base.record import lengths_of, replaced
from etcstat._guarantee.groups import Groups
from etcstat._guarantee.outcomes import Outcomes, mean_loss
from etcstat._guarantee.promise import Promise
from etcstat._jobs.compatibility import check_rule_fits
from etcstat.calibration import calibrate
from etcstat.certificate import Certificate
from etcstat.rule import StoppingRule
from etcstat.traces import Traces

ROUNDING = 1e-12  # A risk of exactly alpha is no violation, however its sum was rounded.
MAX_BATCHES = 64
# A started batch cannot be cancelled, so this is what keeps Ctrl-C prompt.
BATCH_SECONDS = 1.0

Calibrator = Callable[[Traces], StoppingRule | Certificate]
Trial = tuple[int, float, float, Array]  # Index, true risk, time used, violated columns.


@dataclass(frozen=True)
class Study:
    """All that a worker needs to run any of the trials."""

    population: Traces
    n: int
    promise: Promise
    calibrator: Calibrator | None
    options: dict[str, Any]
    entropy: int

    def trials(self, indices: range) -> Generator[Trial, None, None]:
        population, promise = self.population, self.promise
        groups = None if population.groups is None else Groups(population.groups)
        weights = None if groups is None else groups.weights()
        for index in indices:
            rng = np.random.default_rng([self.entropy, index])
            rule = self._calibrate(self._draw(groups, rng), rng)
            outcomes = Outcomes.of(
                population, check_rule_fits(rule, population), rule.scorer, weights
            )
            risks = mean_loss(outcomes.counts(promise.claims[0]))
            if promise.control == "marginal":
                risks[:-1] = np.nan
            violated = np.flatnonzero(risks > promise.alpha + ROUNDING)
            time_used = outcomes.mean(outcomes.halt_times / lengths_of(population))
            yield index, np.nanmax(risks), time_used, violated

    def _draw(self, groups: Groups | None, rng: np.random.Generator) -> Traces:
        if groups is None:
            return self.population[rng.integers(len(self.population), size=self.n)]
        chosen = rng.integers(len(groups), size=self.n)
        # A group that is drawn twice stands for two independent groups.
        names = np.repeat(np.arange(self.n), groups.sizes[chosen])
        return replaced(self.population[groups.rows_of(chosen)], groups=names)

    def _calibrate(self, traces: Traces, rng: np.random.Generator) -> StoppingRule:
        promise = self.promise
        if self.calibrator is None:
            return calibrate(
                traces,
                alpha=promise.alpha,
                delta=promise.delta,
                control=promise.control,
                risk=promise.risk,
                seed=rng,
                **self.options,
            ).rule
        result = self.calibrator(traces)
        rule = result.rule if isinstance(result, Certificate) else result
        check_type(rule, "The result of calibrator", StoppingRule)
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
