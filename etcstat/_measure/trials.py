"""The trials of `check_coverage`: true risks on a finite population, spread over an executor."""

import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from etcstat._base.arrays import Array, show
from etcstat._base.jit import kernel
from etcstat._data.record import Groups, Record, lengths_of, replaced, select_rows
from etcstat._guarantee.counting import promised_columns, share_read
from etcstat._guarantee.losses import losses_of
from etcstat._guarantee.procedure import Candidate
from etcstat._guarantee.risks import Hypotheses
from etcstat._guarantee.sample import Sample, spread_over
from etcstat._measure.estimates import group_weights

ROUNDING = 1e-12  # A risk of exactly alpha is no violation, however its sum was rounded.
FIRST_BATCHES, MAX_BATCHES = 8, 64  # Each takes a copy of the population to its worker.
# A started batch cannot be cancelled, so this is what keeps Ctrl-C prompt.
BATCH_SECONDS = 1.0

Sampler: TypeAlias = Callable[[np.random.Generator, int], Any]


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
    target: Record | None = None  # Where the risks are taken, if not on the population.
    sampler: Sampler | None = None

    def trials(self, indices: range) -> Generator[Trial, None, None]:
        population = self.population
        groups = None if population.groups is None else Groups(population.groups)
        truth = Truth(population if self.target is None else self.target, self.hypotheses)
        for index in indices:
            rng = np.random.default_rng([self.entropy, index])
            try:
                returned = self.calibrate(self._draw(groups, index, rng), rng)
                trial = self._judged(index, returned, truth)
            except Exception as error:
                error.add_note(f"This happened in trial {index} of the study, counting from 0.")
                raise
            yield trial

    def _judged(self, index: int, returned: Rules, truth: "Truth") -> Trial:
        rules, alphas, own_alphas = returned
        further = [one.alpha for one in self.hypotheses[1:]]
        limits = np.array([[alpha, *further] for alpha in alphas])[..., None] + ROUNDING
        by_step, times, costs = zip(*map(truth.of, rules), strict=True)
        risks = np.fmax.reduce(by_step, axis=2)  # (points, claims)
        worst = int((risks[:, 0] / alphas).argmax())
        largest = risks.max(axis=0)
        largest[0] = risks[worst, 0]
        violated = (by_step > limits).any(axis=0)
        time_used, cost_used = sum(times) / len(rules), sum(costs) / len(rules)
        return Trial(
            index, rules[worst], alphas[worst], own_alphas, time_used, cost_used, largest, violated
        )

    def _draw(self, groups: Groups | None, index: int, rng: np.random.Generator) -> Record:
        if self.sampler is not None:
            rows = _as_sample(self.sampler(rng, self.n), len(self.population))
            return select_rows(self.population, rows, without=["ids"])
        if groups is None:
            return select_rows(
                self.population, rng.integers(len(self.population), size=self.n), without=["ids"]
            )
        chosen = rng.integers(len(groups), size=self.n)
        # Each draw is a new group, even of one drawn before. The names start at a random place
        # below -2**62, so no screening set and no other trial has them.
        first = -(2**63) + self.entropy // 4 + index * self.n
        names = np.repeat(first + np.arange(self.n), groups.sizes[chosen])
        return replaced(
            select_rows(self.population, groups.rows_of(chosen), without=["ids"]), groups=names
        )


def _as_sample(drawn: Any, size: int) -> Array:
    rows = np.asarray(drawn)
    is_list = rows.ndim == 1 and rows.size > 0 and rows.dtype.kind in "iu"
    if not is_list or rows.min() < 0 or rows.max() >= size:
        raise ValueError(
            f"sampler returned {show(drawn)}, but must return a list of row numbers of the "
            f"population, from 0 to {size - 1:,}."
        )
    return rows


class Truth:
    """Holds all that no rule can change, so that each further rule takes one pass over the rows."""

    def __init__(self, population: Record, hypotheses: Hypotheses) -> None:
        self._sample, self._lengths = Sample.of(population), lengths_of(population)
        self._by_step = np.ascontiguousarray(population.confidence.T[:-1])
        weights = group_weights(population)
        self._weights = np.ones(len(population)) if weights is None else weights

        risks = [hypothesis.risk.name for hypothesis in hypotheses]
        losses = {risk: np.ascontiguousarray(losses_of(population, risk)) for risk in set(risks)}
        masks = [hypothesis.members(population) for hypothesis in hypotheses]
        self._claims = [
            (losses[risk], self._weights if mask is None else self._weights * mask)
            for risk, mask in zip(risks, masks, strict=True)
        ]
        stops = np.zeros(population.n_steps)
        self._is_promised = np.array(
            [promised_columns(stops, h.control, len(stops)) for h in hypotheses]
        )

    def of(self, rule: Candidate) -> tuple[Array, float, float]:
        """The (claims, T) accumulated risks, NaN where none is promised; the time and cost used."""
        sample, n_steps = self._sample.scored_by(rule.scorer), self._sample.record.n_steps
        if rule.scorer is None:
            times = self._lengths.copy()
            shorten_by_step(self._by_step, spread_over(rule.thresholds, n_steps), times)
        else:
            times = sample.halt_times(rule.thresholds)
        sums = np.zeros((2, len(self._claims), n_steps))
        for claim, (losses, weights) in enumerate(self._claims):
            add_halts(times, self._lengths, losses, weights, sums[0, claim], sums[1, claim])
        lost, halts = sums.cumsum(axis=-1)
        risks = lost / np.where(self._is_promised & (halts > 0), halts, np.nan)
        if (share := share_read(sample.record, halts[0])) is not None:
            return risks, float(share), np.nan
        time_used, cost_used = sample.time_and_cost(rule.thresholds, times, self._weights)
        return risks, time_used, np.nan if sample.record.cost is None else cost_used


@kernel
def shorten_by_step(confidence: Array, thresholds: Array, times: Array) -> None:
    """Lower `times`, which holds the lengths, to the halt times. `confidence` is (T - 1, n)."""
    for step in range(len(confidence)):
        scores, threshold = confidence[step], thresholds[step]
        for row in range(len(times) if threshold < np.inf else 0):
            times[row] = min(times[row], step + 1 if scores[row] >= threshold else times[row])


@kernel
def add_halts(
    times: Array, lengths: Array, losses: Array, weights: Array, lost: Array, halts: Array
) -> None:
    """Add each row's weighted loss, and its weight, to the first column that covers it.

    `losses` is (n, T), `lost` and `halts` are (T,), and the others are (n,).
    """
    for row in range(len(times)):
        step = times[row] - 1
        column = np.uint64(step if times[row] < lengths[row] else len(halts) - 1)
        lost[column] += losses[row, np.uint64(step)] * weights[row]
        halts[column] += weights[row]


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
