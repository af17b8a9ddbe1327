"""The trials of `check_coverage`, spread over an executor."""

import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from etcstat._base.arrays import Array
from etcstat._checks.halts import HaltFunction
from etcstat._data.record import Record
from etcstat._guarantee.procedure import Candidate
from etcstat._guarantee.risks import Hypotheses
from etcstat._study.populations import Drawn, Finite
from etcstat._study.truth import Truth

ROUNDING = 1e-12  # A risk of exactly alpha is no violation, however its sum was rounded.
BETS = 0.5 ** np.arange(8)  # Against a promise in expectation, as shares of the wealth.
FIRST_BATCHES, MAX_BATCHES = 8, 64  # Each takes a copy of the population to its worker.
# A started batch cannot be cancelled, so this is what keeps Ctrl-C prompt.
BATCH_SECONDS = 1.0


class Rules(NamedTuple):
    """What one calibration returned, and the alpha that each rule is held to."""

    rules: Sequence[Candidate | HaltFunction]
    alphas: Sequence[float]
    own_alphas: bool  # Whether those are from the rules' promises, and not from the study's.


class Trial(NamedTuple):
    """Of several points, `rule` is the one whose true risk is the largest share of its alpha."""

    number: int
    rule: Any  # None for a function, which may not pickle, and may hold on to its sample.
    alpha: float
    own_alpha: bool
    cuts_short: bool
    time_used: float  # The mean over the points.
    cost_used: float  # The same, or NaN if the population has no costs.
    true_risks: Array  # (claims,) the largest risk that each covers.
    least_risks: Array  # The same, less the error of a reference sample.
    error: float  # The largest such error in any risk of that rule.
    violated_at: Array  # The steps, from 0, at which any claim is broken.
    violated: Array  # (claims,) booleans.


@dataclass(frozen=True)
class Study:
    """All that a worker needs to run any of the trials."""

    population: Finite | Drawn
    judged_on: Record
    level: float | None  # As in `Truth`, for all the rules of one trial together.
    hypotheses: Hypotheses
    calibrate: Callable[[Any, np.random.Generator], Rules]  # From a sample.
    entropy: int

    def trials(self, indices: range) -> Generator[Trial, None, None]:
        truth = Truth(self.judged_on, self.hypotheses)
        for index in indices:
            rng = np.random.default_rng([self.entropy, index])
            try:
                returned = self.calibrate(self.population.draw(index, rng), rng)
                trial = self._judged(index, returned, truth)
            except Exception as error:
                error.add_note(f"This happened in trial {index} of the study, counting from 0.")
                raise
            yield trial

    def _judged(self, index: int, returned: Rules, truth: Truth) -> Trial:
        rules, alphas, own_alphas = returned
        level = None if self.level is None else self.level / len(rules)
        points = [truth.of(rule, level) for rule in rules]
        by_step = np.array([point.risks for point in points])  # (points, claims, T)
        at_least = by_step - [point.errors for point in points]
        further = [one.alpha for one in self.hypotheses[1:]]
        limits = np.array([[alpha, *further] for alpha in alphas])[..., None] + ROUNDING
        violated = (at_least > limits).any(axis=0)

        risks = np.fmax.reduce(by_step, axis=2)
        worst = int((risks[:, 0] / alphas).argmax())
        largest = risks.max(axis=0)
        largest[0] = risks[worst, 0]
        return Trial(
            number=index,
            rule=None if callable(rules[worst]) else rules[worst],
            alpha=alphas[worst],
            own_alpha=own_alphas,
            cuts_short=points[worst].cuts_short,
            time_used=sum(point.time_used for point in points) / len(points),
            cost_used=sum(point.cost_used for point in points) / len(points),
            true_risks=largest,
            least_risks=np.fmax.reduce(at_least[worst], axis=1),
            error=np.fmax.reduce(points[worst].errors, axis=None),
            violated_at=violated.any(axis=0).nonzero()[0],
            violated=violated.any(axis=1),
        )


def pvalue_of_mean(risks: Array, alpha: float, lowest: float) -> float:
    """Of "these independent values, none below `lowest`, have a mean of at most alpha".

    Under that, no fixed bet expects to gain, so the mean of the bets' wealths is an e-value. A
    t-test would refute a valid method whose rare rules never stop early.
    """
    ratios = np.maximum(risks - ROUNDING - lowest, 0) / (alpha - lowest)
    with np.errstate(divide="ignore", under="ignore"):
        wealths = [np.log1p(bet * (ratios - 1)).sum() for bet in BETS]
        return float(np.exp(min(np.log(len(BETS)) - np.logaddexp.reduce(wealths), 0)))


def spread(study: Study, trials: int, executor: Executor) -> Generator[Trial, None, None]:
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
