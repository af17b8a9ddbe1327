"""The trials of `check_coverage`, spread over an executor."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.progress import progress_bar
from etcstat._checks.halts import HaltFunction
from etcstat._data.record import Record
from etcstat._guarantee.procedure import Candidate
from etcstat._guarantee.risks import Hypotheses
from etcstat._study.populations import Drawn, Finite
from etcstat._study.truth import Measured, Truth, risks_and_errors

ROUNDING = 1e-12  # A risk of exactly alpha is no violation, however its sum was rounded.
FIRST_BATCHES, MAX_BATCHES = 8, 64  # Each takes a copy of the population to its worker.
# A started batch cannot be cancelled, so this is what keeps Ctrl-C prompt.
BATCH_SECONDS = 1.0


class Rules(NamedTuple):
    """What one calibration returned, and the alpha that each rule is held to."""

    rules: Sequence[Candidate | HaltFunction]
    alphas: Sequence[float]
    own_alphas: bool  # Whether those are from the rules' promises, and not from the study's.


class Trial(NamedTuple):
    """Of several points, `rule` is the one whose true risk is the largest against its alpha."""

    number: int
    rule: Any  # None for a function, which may not pickle, and may hold on to its sample.
    alpha: float
    own_alpha: bool
    stops_early: bool
    time_used: float  # The mean over the points.
    cost_used: float  # The same, or NaN if the population has no costs.
    true_risks: Array  # (claims,) the largest risk that each covers.
    least_risks: Array  # The same, less the error of a reference sample.
    error: float  # The largest such error in any risk of that rule.
    violated_at: Array  # (T,) whether any claim is broken at each step, by the plain estimate.
    violated: Array  # (claims,) the same for each claim.
    is_certain: bool  # Whether a claim is broken even if each risk is less by its error,
    is_possible: bool  # and whether one is if each is more.
    returned: Rules | None  # For a larger reference to judge, unless there is a function in it.


@dataclass(frozen=True)
class Study:
    """All that a worker needs to run any of the trials."""

    population: Finite | Drawn
    judged_on: Record
    level: float | None  # As in `risks_and_errors`, for one trial.
    hypotheses: Hypotheses
    calibrate: Callable[[Any, np.random.Generator], Rules]  # From a sample.
    entropy: int

    def trials(self, indices: range) -> Generator[Trial, None, None]:
        truth = Truth(self.judged_on, self.hypotheses)
        for index in indices:
            with in_trial(index):
                returned = self.rules(index)
                points = [truth.of(rule) for rule in returned.rules]
            yield self.judged(index, returned, points)

    def rules(self, index: int) -> Rules:
        rng = np.random.default_rng([self.entropy, index])
        return self.calibrate(self.population.draw(index, rng), rng)

    def judged(self, index: int, returned: Rules, points: Sequence[Measured]) -> Trial:
        rules, alphas, own_alphas = returned
        sums = np.array([point.sums for point in points])
        by_step, errors = risks_and_errors(sums, self.hypotheses, self.level)
        further = [one.alpha for one in self.hypotheses[1:]]
        limits = np.array([[alpha, *further] for alpha in alphas])[..., None] + ROUNDING
        violated = (by_step > limits).any(axis=0)

        risks = np.fmax.reduce(by_step, axis=2)
        lowest = self.hypotheses[0].risk.lowest  # Below any alpha, also a net drop's of 0.
        worst = int(((risks[:, 0] - lowest) / np.subtract(alphas, lowest)).argmax())
        largest = risks.max(axis=0)
        largest[0] = risks[worst, 0]
        rule: Any = rules[worst]
        if callable(rule):
            rule = None
            stops_early = bool(sums[worst, 0, 0, :-1].any())
        else:
            stops_early = rule.first_step is not None
        is_kept = self.level is not None and not any(map(callable, rules))
        return Trial(
            number=index,
            rule=rule,
            alpha=alphas[worst],
            own_alpha=own_alphas,
            stops_early=stops_early,
            time_used=sum(point.time_used for point in points) / len(points),
            cost_used=sum(point.cost_used for point in points) / len(points),
            true_risks=largest,
            least_risks=np.fmax.reduce(by_step[worst] - errors[worst], axis=1),
            error=np.fmax.reduce(errors[worst], axis=None),
            violated_at=violated.any(axis=0),
            violated=violated.any(axis=1),
            is_certain=bool((by_step - errors > limits).any()),
            is_possible=bool((by_step + errors > limits).any()),
            returned=returned if is_kept else None,
        )


@contextmanager
def in_trial(index: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"This happened in trial {index} of the study, counting from 0.")
        raise


def run_trials(
    study: Study, trials: int, executor: Executor | None, *, progress: bool, in_expectation: bool
) -> list[Trial]:
    results = study.trials(range(trials)) if executor is None else _spread(study, trials, executor)
    done = []
    with (
        progress_bar(trials, "Calibrating", show=progress, unit=" trials") as bar,
        closing(results),
    ):
        for trial in results:
            if in_expectation and trial.own_alpha:
                raise ValueError(
                    "in_expectation needs one rule from each sample, but calibrator returned a "
                    "list. Return one, and make a study for each alpha."
                )
            done.append(trial)
            bar.update()
    return sorted(done, key=lambda trial: trial.number)


def _spread(study: Study, trials: int, executor: Executor) -> Generator[Trial, None, None]:
    """All trials, in any order. Batches double in number while each has long to go."""
    pending: dict[Future[list[Trial]], range] = {}

    def submit(indices: range) -> None:
        if indices:
            pending[executor.submit(_run_batch, study, indices)] = indices

    try:
        for first in range(FIRST_BATCHES):
            submit(range(first, trials, FIRST_BATCHES))
        while pending:
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                finished = future.result()
                rest = pending.pop(future)[len(finished) :]
                is_long = len(rest) > 2 * len(finished) and len(pending) + 1 < MAX_BATCHES
                for part in (rest[::2], rest[1::2]) if is_long else (rest,):
                    submit(part)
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
