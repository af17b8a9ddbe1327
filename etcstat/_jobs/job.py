"""The checked options of a calibration, and the way from them to a rule."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from etcstat._base.arrays import Array, as_floats, read_only
from etcstat._base.checks import (
    METHODS,
    Control,
    MethodName,
    PValue,
    RiskName,
    check_choice,
    check_type,
    check_workers,
    make_rng,
)
from etcstat._guarantee.claims import Check, check_members_occur, checks_of
from etcstat._guarantee.procedure import Plan, Walked, Walks, run
from etcstat._guarantee.promise import Claim, Promise, as_claims
from etcstat._guarantee.risks import risk_of
from etcstat._guarantee.split import independent_rows
from etcstat._jobs.compatibility import check_screening
from etcstat._propose import auto, learned, paper
from etcstat.rule import StoppingRule
from etcstat.traces import Traces

if TYPE_CHECKING:
    from etcstat._base.checks import Seed

ANY_ALPHA = 0.05  # Holds the place of an alpha that is still to be found.

# From the number of independent rows, the checks and the grid.
PLANS: dict[MethodName, Callable[[int, tuple[Check, ...], Array | None], Plan]] = {
    "auto": auto.plan,
    "learned": learned.plan,
    "paper": paper.plan,
    "single": lambda n, checks, grid: Plan(grid=grid),
}


@dataclass(frozen=True)
class Job:
    """A way to calibrate. It serves for any traces that are like those it was checked against."""

    promise: Promise
    checks: tuple[Check, ...]
    method: MethodName
    screening: Traces | None
    grid: Array | None
    workers: int

    @classmethod
    def of(
        cls,
        traces: Traces,
        promise: Promise,
        *,
        method: MethodName = "auto",
        screening: Traces | None = None,
        grid: Any = None,
        pvalue: PValue | None = None,
        workers: int = 1,
    ) -> Job:
        method = check_choice(method, "method", METHODS)
        if method == "single" and any(claim.control != "marginal" for claim in promise.claims):
            raise ValueError(
                'method="single" gives marginal control only. Pass control="marginal", also in '
                'each claim, or use method="auto".'
            )
        if method == "learned" and grid is not None:
            raise ValueError(
                'grid lists thresholds for the confidence, but method="learned" sets them on a '
                'score of its own. Leave grid out, or use method="auto".'
            )
        checks = checks_of(promise, traces, pvalue, paper=method == "paper")
        if screening is not None:
            check_screening(screening, traces, promise)
        return cls(promise, checks, method, screening, _as_grid(grid), check_workers(workers))

    def run(self, traces: Traces, rng: np.random.Generator) -> Walks:
        is_paper = self.method == "paper"
        sample = independent_rows(traces, rng, self.workers, paper=is_paper)
        plan, apart = PLANS[self.method](len(sample), self.checks, self.grid), None
        if self.screening is not None and plan.propose is not None:
            apart = independent_rows(self.screening, rng, self.workers, paper=is_paper)
        return run(plan, self.checks, sample, apart, rng)

    def rule(self, traces: Traces, walks: Walks, chosen: Walked) -> StoppingRule:
        """The last candidate that passed in the chosen list, or else the rule that never stops."""
        horizon, passed = traces.n_steps, chosen.verdict.last_passed
        if passed is None and walks.open_ended and walks.screening is not None:
            horizon = int(walks.screening.lengths().max(initial=1))
        return StoppingRule(
            np.full(horizon, np.inf) if passed is None else passed.thresholds[0],
            open_ended=walks.open_ended,
            promise=self.promise,
            score=traces.score,
            step_names=traces.step_names,
            scorer=None if passed is None else chosen.scorer,
        )


def promise_for(
    traces: Traces,
    alpha: float,
    delta: float,
    control: Control,
    risk: RiskName | None,
    also: Iterable[Claim] | None = (),
) -> Promise:
    """The promise that these options ask of these traces, if it can be tested on them."""
    check_type(traces, "traces", Traces)
    claims = as_claims(also)
    promise = Promise(
        alpha=alpha,
        delta=delta,
        control=control,
        risk=risk_of(traces, risk).name,
        grouped=traces.groups is not None,
        also=claims,
        labelled=traces.labels is not None or all(claim.label is None for claim in claims),
    )
    for claim in promise.also:
        risk_of(traces, claim.risk)
    check_members_occur(traces, promise.also)
    return promise


def seeded(seed: Seed) -> tuple[int | None, np.random.Generator]:
    """The number that would repeat this run, unless `seed` is a generator, and a generator."""
    if seed is None:
        seed = secrets.randbits(53)  # JSON readers keep this many bits.
    return int(seed) if isinstance(seed, Integral) else None, make_rng(seed)


def _as_grid(grid: Any) -> Array | None:
    if grid is None:
        return None
    values = as_floats(grid, "grid").astype(np.float64)
    if values.ndim != 1 or np.isnan(values).any() or not (values < np.inf).any():
        raise ValueError("grid must be a flat list of thresholds, with no NaN and some below inf.")
    return read_only(np.unique(values[values < np.inf]))
