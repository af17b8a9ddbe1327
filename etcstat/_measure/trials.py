"""The trials of `check_coverage`: true risks on a finite population, spread over an executor."""

import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.jit import kernel
from etcstat._data.record import Groups, Record, lengths_of, replaced, select_rows
from etcstat._guarantee.counting import OVERALL
from etcstat._guarantee.losses import losses_of
from etcstat._guarantee.procedure import Candidate
from etcstat._guarantee.risks import Hypotheses
from etcstat._guarantee.sample import Sample
from etcstat._measure.estimates import group_weights, ratio

ROUNDING = 1e-12  # A risk of exactly alpha is no violation, however its sum was rounded.
MAX_BATCHES = 64
# A started batch cannot be cancelled, so this is what keeps Ctrl-C prompt.
BATCH_SECONDS = 1.0


class Rules(NamedTuple):
    """What one calibration returned, and the alpha that each rule is held to."""

    rules: Sequence[Candidate]
    alphas: Sequence[float]
    own_alphas: bool  # Whether those are from the rules' promises, and not from the study's.


class Trial(NamedTuple):
    """Of several points, `rule` is the one whose true risk is the largest share of its alpha."""

    number: int
    rule: Any
    alpha: float
    own_alpha: bool
    time_used: float  # The mean over the points.
    cost_used: float  # The same, or NaN if the population has no costs.
    true_risks: Array  # (claims,) the largest risk that each covers.
    violated: Array  # (claims, T) booleans.


@dataclass(frozen=True)
class Study:
    """All that a worker needs to run any of the trials."""

    population: Record
    n: int
    hypotheses: Hypotheses
    calibrate: Callable[[Any, np.random.Generator], Rules]  # From rows of the population.
    entropy: int

    def trials(self, indices: range) -> Generator[Trial, None, None]:
        population, further = self.population, [one.alpha for one in self.hypotheses[1:]]
        groups = None if population.groups is None else Groups(population.groups)
        truth = Truth(population, self.hypotheses)
        for index in indices:
            rng = np.random.default_rng([self.entropy, index])
            rules, alphas, own_alphas = self.calibrate(self._draw(groups, index, rng), rng)
            limits = np.array([[alpha, *further] for alpha in alphas])[..., None] + ROUNDING
            by_step, times, costs = map(np.array, zip(*map(truth.of, rules), strict=True))
            risks = np.fmax.reduce(by_step, axis=2)  # (points, claims)
            worst = int(np.argmax(risks[:, 0] / alphas))
            largest = np.append(risks[worst, 0], risks[:, 1:].max(axis=0))
            violated = (by_step > limits).any(axis=0)
            yield Trial(
                index,
                rules[worst],
                alphas[worst],
                own_alphas,
                times.mean(),
                costs.mean(),
                largest,
                violated,
            )

    def _draw(self, groups: Groups | None, index: int, rng: np.random.Generator) -> Record:
        if groups is None:
            return select_rows(self.population, rng.integers(len(self.population), size=self.n))
        chosen = rng.integers(len(groups), size=self.n)
        # Each draw is a new group, even of one drawn before. The names start at a random place
        # below -2**62, so no screening set and no other trial has them.
        first = -(2**63) + self.entropy // 4 + index * self.n
        names = np.repeat(first + np.arange(self.n), groups.sizes[chosen])
        return replaced(select_rows(self.population, groups.rows_of(chosen)), groups=names)


class Truth:
    """Holds all that no rule can change, so that each further rule takes one pass over the rows."""

    def __init__(self, population: Record, hypotheses: Hypotheses) -> None:
        self._sample, self._lengths = Sample.of(population), lengths_of(population)
        weights = group_weights(population)
        self._weights = np.ones(len(population)) if weights is None else weights

        risks = [hypothesis.risk.name for hypothesis in hypotheses]
        losses = {risk: np.ascontiguousarray(losses_of(population, risk)) for risk in set(risks)}
        masks = [hypothesis.members(population) for hypothesis in hypotheses]
        self._claims = [
            (losses[risk], self._weights if mask is None else self._weights * mask)
            for risk, mask in zip(risks, masks, strict=True)
        ]
        self._is_marginal = np.array([one.control == "marginal" for one in hypotheses])

    def of(self, rule: Candidate) -> tuple[Array, float, float]:
        """The (claims, T) accumulated risks, NaN where none is promised; the time and cost used."""
        sample = self._sample.scored_by(rule.scorer)
        times = sample.halt_times(rule.thresholds)
        sums = np.zeros((len(self._claims), 2, self._sample.record.n_steps))
        for (losses, weights), by_column in zip(self._claims, sums, strict=True):
            add_halts(times, self._lengths, losses, weights, by_column)
        risks = ratio(*sums.cumsum(axis=-1).swapaxes(0, 1))
        risks[self._is_marginal, :OVERALL] = np.nan
        if sample.record.cost is not None:
            return risks, *sample.time_and_cost(rule.thresholds, times, self._weights)
        time_used = (times / self._lengths * self._weights).sum() / self._weights.sum()
        return risks, float(time_used), np.nan


@kernel
def add_halts(times: Array, lengths: Array, losses: Array, weights: Array, sums: Array) -> None:
    """Add each row's weighted loss, and its weight, to the first column that covers it.

    `losses` is (n, T), `sums` is (2, T), and the others are (n,).
    """
    for row in range(len(times)):
        step = times[row] - 1
        column = np.uint64(step if times[row] < lengths[row] else sums.shape[1] - 1)
        sums[0, column] += losses[row, np.uint64(step)] * weights[row]
        sums[1, column] += weights[row]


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
