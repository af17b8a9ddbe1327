"""The two ways to a frontier's certificates: at alphas that are given, or that are found."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from etcstat._guarantee.curve import Point, bound_each, rounded_up
from etcstat._guarantee.procedure import Walked, Walks
from etcstat._guarantee.proposals import Brief, Screening
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.split import independent_rows, split
from etcstat._guarantee.walk import Verdict
from etcstat._jobs.certifying import certificate_of
from etcstat._jobs.job import PLANS, Job
from etcstat._propose.curve import fixed_steps, propose_points, rows_to_screen_single
from etcstat.certificate import Certificate
from etcstat.traces import Traces


class Found(NamedTuple):
    """A point of a frontier, before it is put into a certificate."""

    job: Job  # With the point's own promise.
    walks: Walks
    chosen: Walked


class FixedStep(NamedTuple):
    """What can be promised for stopping every sequence at one step, and its share of the cost."""

    step: int
    alpha: float
    cost_used: float


def at_given_alphas(
    job: Job, traces: Traces, alphas: Sequence[float], rng: np.random.Generator
) -> list[Found]:
    """A whole calibration for each alpha, at an equal share of delta and on one split."""
    found, start = [], rng.bit_generator.state
    for alpha in alphas:
        rng.bit_generator.state = start
        point = _for_point(job, alpha, job.promise.delta / len(alphas), len(alphas))
        walks = point.run(traces, rng)
        found.append(Found(point, walks, walks.cheapest()))
    return found


def at_least_alphas(job: Job, traces: Traces, rng: np.random.Generator) -> list[Found]:
    """The screening rows' candidates, each at its least alpha, less those that another beats."""
    is_paper = job.method == "paper"
    tested = independent_rows(traces, rng, job.workers, paper=is_paper)
    plan = PLANS[job.method](len(tested), job.checks, job.grid)
    if job.screening is not None:
        screened = independent_rows(job.screening, rng, job.workers, paper=is_paper)
    else:
        size = rows_to_screen_single(len(tested)) if plan.propose is None else plan.n_screening
        screened, tested = split(tested, size, rng, paper=is_paper)
    open_ended = traces.lengths is not None or screened.record.lengths is not None
    screening, brief = Screening(screened), Brief(job.checks, len(tested), open_ended, plan.grid)
    ladders = propose_points(plan.propose, screening, brief) if len(screened) else []
    points = list(bound_each(ladders, tested, job.checks, len(screened), open_ended=open_ended))

    lists = [point.walked for point in points]
    kept = _unbeaten(points) or [_never_stopping(points, tested, len(screened), job)]
    return [
        Found(
            _for_point(job, alpha, walked.verdict.level, len(kept)),
            Walks(lists if walked.verdict.last_passed else [walked], open_ended),
            walked,
        )
        for alpha, walked in kept
    ]


def certificates_of(
    found: Sequence[Found], traces: Traces, seed: int | None, *, bounded: bool
) -> tuple[Certificate, ...]:
    certificates: list[Certificate] = []
    for job, walks, chosen in found:
        rule = job.rule(traces, walks, chosen)
        # A bounded point is no rival of the others, and their failures are not its limit.
        own = Walks([chosen], walks.open_ended) if bounded else walks
        like = certificates[0] if certificates else None
        made = certificate_of(
            job, traces, rule, own, chosen, method=job.method, seed=seed, like=like
        )
        notes = replace(made.notes, bounded=bounded, saves_little=not made.stops_early)
        certificates.append(replace(made, n_lists=len(walks.lists), notes=notes))
    return tuple(certificates)


def bound_fixed_steps(job: Job, traces: Traces, rng: np.random.Generator) -> tuple[FixedStep, ...]:
    """The frontier's rival, at a delta of its own. Only unequal lengths need screening rows."""
    tested, lengths = independent_rows(traces, rng, job.workers), np.array([traces.n_steps])
    if traces.lengths is not None:
        screened, tested = split(tested, rows_to_screen_single(len(tested)), rng)
        if len(screened) == 0:
            return ()
        lengths = Screening(screened).lengths()
    ladder = fixed_steps(lengths)
    points = bound_each([ladder], tested, job.checks, 0, open_ended=traces.lengths is not None)
    return tuple(
        FixedStep(int(walked.halt_times.max()), alpha, _cost(walked))
        for alpha, walked in _unbeaten(list(points))
    )


def _for_point(job: Job, alpha: float, level: float, n_points: int) -> Job:
    main, *others = (check.at_level(level) for check in job.checks)
    promise = replace(job.promise, alpha=alpha, one_of=n_points)
    return replace(job, promise=promise, checks=(main.at_alpha(alpha), *others))


def _unbeaten(points: Sequence[Point]) -> list[Point]:
    """By rising alpha, those that passed and cost less than all before them."""
    passed = [(point, _cost(point.walked)) for point in points if point.walked.verdict.last_passed]
    kept, least = [], np.inf
    for point, cost in sorted(passed, key=lambda pair: (pair[0].alpha, pair[1])):
        if cost < least:
            kept.append(point)
            least = cost
    return kept


def _cost(walked: Walked) -> float:
    return walked.time_and_cost[1]


def _never_stopping(failed: Sequence[Point], tested: Sample, n_screening: int, job: Job) -> Point:
    """It has no risk, so any alpha is true. This one is about the least that the rows can test."""
    alpha = rounded_up(min(-np.log(job.promise.delta) / len(tested), 0.5))
    if failed:
        return Point(alpha, min(failed, key=lambda point: point.alpha).walked)
    return Point(alpha, Walked(Verdict(job.promise.delta, 0, None, None), tested, n_screening))
