"""A program that depends on etcstat. CI checks it with `mypy --strict` against the installed wheel.

Each `type: ignore` marks a mistake that must be caught, since an unused one is an error.
"""

from collections.abc import AsyncIterator, Iterator
from typing import assert_type

import numpy as np

import etcstat
from etcstat import Calibrator, Estimate, FixedStep, Interval, StoppingRule, Traces


def steps(number: int) -> Iterator[tuple[float, str]]:
    yield number / 10, "cat"
    yield 1.0, "dog"


async def priced(number: int) -> AsyncIterator[tuple[float, str, int]]:
    yield number / 10, "cat", 4


async def serve(rule: StoppingRule) -> None:
    assert_type(await etcstat.arecord(priced, range(10), catch=TimeoutError), Traces)
    assert_type((await rule.arun(priced(3))).step, int)


def at_random(traces: Traces, rng: np.random.Generator) -> StoppingRule:
    return StoppingRule(rng.random(traces.n_steps))


def exact(sums: etcstat.pvalues.Sums, alpha: float) -> np.typing.NDArray[np.float64]:
    return etcstat.pvalues.binomial(sums.loss_sum, sums.n, alpha)


traces = etcstat.record(steps, range(10))
rule = etcstat.calibrate(traces, alpha=0.1, pvalue=exact).rule
result = etcstat.evaluate(rule, traces)
calibrator: Calibrator = at_random
study = etcstat.check_coverage(traces, n=10, alpha=0.1, calibrator=calibrator)
etcstat.plot.thresholds(rule).set_title("Thresholds")

assert_type(rule.run(steps(3)).step, int)
assert_type(result.risk_interval, Interval[float])
assert_type(result.by_claim[0], Estimate)
assert_type(study.interval.high, float)
assert_type(etcstat.frontier(traces).fixed_steps[0], FixedStep)
assert_type(etcstat.pvalues.binomial(3, 100, 0.1), float)
assert_type(etcstat.bounds.unconditional(3, 1, 100, 0.1), float)
assert_type(etcstat.propose(traces, alpha=0.1, n=100), list[StoppingRule])
assert_type(etcstat.count([rule, [0.5, 0.5]], traces), etcstat.Counts)

etcstat.calibrat(traces, alpha=0.1)  # type: ignore[attr-defined]
etcstat.plot.threshold(rule)  # type: ignore[attr-defined]
etcstat.calibrate(traces, alpha=0.1, control="condtional")  # type: ignore[arg-type]
etcstat.evaluate(traces, rule)  # type: ignore[arg-type]
print(result.risk_interval.upper)  # type: ignore[attr-defined]

assert_type(etcstat.pvalues.critical_count(100, 0.1, 0.1), int)
etcstat.bounds.wsr([0.5], 0.1, seed=0).upper()  # type: ignore[union-attr]

live = etcstat.Deployment("audits.db", model="v1", alpha=0.1)
assert_type(live.run([(0.5, "cat")], id=1).audited, bool)
