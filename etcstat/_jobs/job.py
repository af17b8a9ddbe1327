"""What `calibrate` and `certify` share: checked options going in, and a certificate coming out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from etcstat._base.checks import check_type, check_workers, make_rng
from etcstat._base.options import Control, PValue, RiskName
from etcstat._guarantee.groups import Groups
from etcstat._guarantee.promise import Promise
from etcstat._guarantee.risks import Risk, risk_of
from etcstat._guarantee.sample import Sample, exactly_summable
from etcstat._guarantee.significance import RiskTest
from etcstat._guarantee.walk import Verdict
from etcstat.certificate import Certificate, Evidence
from etcstat.rule import StoppingRule
from etcstat.traces import Traces

if TYPE_CHECKING:
    from etcstat._base.checks import Seed


@dataclass(frozen=True)
class Job:
    traces: Traces
    promise: Promise
    risk: Risk
    test: RiskTest
    rng: np.random.Generator
    workers: int

    @classmethod
    def of(
        cls,
        traces: Traces,
        alpha: float,
        delta: float,
        control: Control,
        risk: RiskName | None,
        pvalue: PValue | None,
        seed: Seed,
        workers: int,
    ) -> Job:
        check_type(traces, "traces", Traces)
        kind, grouped = risk_of(traces, risk), traces.groups is not None
        promise = Promise(
            alpha=alpha, delta=delta, control=control, risk=kind.name, grouped=grouped
        )
        test = kind.test(pvalue, promise.alpha, promise.delta)
        return cls(traces, promise, kind, test, make_rng(seed), check_workers(workers))

    def sample(self, traces: Traces) -> Sample:
        """Independent rows: all of them, or one drawn from each group."""
        sample = Sample.of(traces, exactly_summable(traces.losses(self.risk.name)), self.workers)
        if traces.groups is None:
            return sample
        return replace(sample, rows=Groups(traces.groups).draw_one_each(self.rng))

    def certificate(
        self,
        rule: StoppingRule,
        verdict: Verdict,
        method: str,
        tested: Sample,
        n_screening: int = 0,
        n_supplied_apart: int = 0,
    ) -> Certificate:
        traces = self.traces
        rule = replace(
            rule,
            promise=self.promise,
            score=traces.score or rule.score,
            step_names=traces.step_names or rule.step_names,
        )
        last_passed, first_failed = (
            None if candidate is None else Evidence._of(candidate, self.test, self.promise.control)
            for candidate in (verdict.last_passed, verdict.first_failed)
        )
        times = tested.halt_times(rule._thresholds_for(traces.n_steps, traces.lengths, "traces"))
        time_used, cost_used = tested.time_and_cost(times)
        return Certificate(
            rule=rule,
            method=method,
            n_sequences=len(traces) + n_supplied_apart,
            n_screening=n_screening,
            n_test=len(tested),
            n_passed=verdict.n_passed,
            last_passed=last_passed,
            first_failed=first_failed,
            time_used=time_used,
            cost_used=cost_used,
            _has_cost=traces.cost is not None,
            _risk=self.risk,
            _test=self.test,
        )
