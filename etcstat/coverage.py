"""How often a way to calibrate breaks its promise, measured against true risks."""

from __future__ import annotations

import inspect
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from etcstat._base.arrays import Array, read_only
from etcstat._base.checks import check_count, check_type, make_rng
from etcstat._base.options import Control, RiskName
from etcstat._base.progress import progress_bar
from etcstat._guarantee.intervals import Interval, clopper_pearson
from etcstat._guarantee.promise import Promise
from etcstat._guarantee.risks import RISKS, risk_of
from etcstat._jobs.study import Calibrator, Study, spread
from etcstat._text.layout import plural, public_fields, report
from etcstat.calibration import calibrate
from etcstat.pvalues import binomial
from etcstat.traces import Traces

if TYPE_CHECKING:
    from etcstat._base.checks import Seed

REFUTATION_LEVEL = 0.001


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Coverage:
    """The outcome of many calibrations on samples of one population.

    Attributes
    ----------
    promise : Promise
        What was checked.
    n, trials, violations : int
        The size of a sample, the number of samples, and how many of their rules broke the promise.
    violation_rate : float
    interval : Interval
        The exact 95% interval for that rate.
    pvalue : float
        Of the exact one-sided binomial test of "the rate is at most delta".
    refuted : bool
        Whether that test rejects at 0.001.
    violations_by_step : ndarray, shape (T,)
        The trials whose accumulated risk exceeded alpha at each step that the promise covers.
    time_used : float
        The mean over trials. A rule that never stops is valid and useless, so read this too.
    true_risks, times_used : ndarray, shape (trials,)
        For each trial's rule, the largest risk that the promise covers, and the time used.
    """

    promise: Promise
    n: int
    trials: int
    violations: int
    violation_rate: float
    interval: Interval
    pvalue: float
    refuted: bool
    violations_by_step: Array
    time_used: float
    true_risks: Array
    times_used: Array

    @property
    def violation_steps(self) -> Array:
        """The steps, from 1, at which some trial broke the promise."""
        return np.flatnonzero(self.violations_by_step) + 1

    def to_dict(self) -> dict[str, Any]:
        """All but the results for each trial, ready for `json.dumps`."""
        return public_fields(self, without=("true_risks", "times_used"))

    def __repr__(self) -> str:
        promise, steps = self.promise, self.violation_steps
        commonest = sorted(steps, key=lambda step: -self.violations_by_step[step - 1])[:5]
        where = ", ".join(f"{s} ({self.violations_by_step[s - 1]:,})" for s in sorted(commonest))
        lines = {
            "Promise": f"{promise.control.capitalize()} control of the {RISKS[promise.risk].label} "
            f"at {promise.alpha:g}, broken in at most {100 * promise.delta:.10g}% of calibrations.",
            "Violations": f"{self.violations:,}, or {self.violation_rate:.2%} "
            f"(95% interval {self.interval.low:.2%} to {self.interval.high:.2%}).",
            "At steps": where + (f", and {len(steps) - 5} more." if len(steps) > 5 else ".")
            if len(steps)
            else None,
            "Time used": f"{self.time_used:.1%} of the input.",
            "Verdict": f"{'Refuted' if self.refuted else 'Not refuted'} (p = {self.pvalue:.2g}).",
        }
        unit = plural(self.n, "group" if promise.grouped else "sequence")
        return report(f"Coverage of {plural(self.trials, 'calibration')} on {unit} each", lines)


def check_coverage(
    population: Traces,
    *,
    n: int,
    alpha: float,
    delta: float = 0.01,
    trials: int = 1000,
    control: Control = "conditional",
    risk: RiskName | None = None,
    calibrator: Calibrator | None = None,
    seed: Seed = 0,
    executor: Executor | None = None,
    progress: bool = True,
    **options: Any,
) -> Coverage:
    """Calibrate on many samples of a population, and count the rules that break the promise.

    The population is finite, so each rule's true risks are computed exactly, not estimated.

    Parameters
    ----------
    population : Traces
        Any traces, such as those of `etcstat.synthetic`.
    n : int
        The rows in each sample, drawn with replacement. With groups, the number of whole groups.
    alpha, delta, control, risk
        The promise to check, as for `calibrate`.
    trials : int, default 1000
    calibrator : callable, optional
        Your own method, from `Traces` to a `StoppingRule`. By default, `calibrate`.
    seed : int or Generator, default 0
        Each trial is seeded by this and its index, so the executor never changes the result.
    executor : concurrent.futures.Executor, optional
        Threads, processes, or a Dask client's ``get_executor()``. It is left running.
    progress : bool, default True
        Show a bar on standard error once a run has taken two seconds.
    **options
        Passed to `calibrate`, such as ``method="paper"``.

    Examples
    --------
    >>> import etcstat
    >>> population = etcstat.datasets.fashion_mnist()
    >>> etcstat.check_coverage(population, n=500, alpha=0.1, trials=100).refuted
    False
    """
    check_type(population, "population", Traces)
    n, trials = check_count(n, "n"), check_count(trials, "trials")
    promise = Promise(
        alpha=alpha,
        delta=delta,
        control=control,
        risk=risk_of(population, risk).name,
        grouped=population.groups is not None,
    )
    _check_runner(calibrator, options, executor)
    entropy = int(make_rng(seed).integers(2**63))
    study = Study(population, n, promise, calibrator, options, entropy)

    true_risks, times_used = np.empty(trials), np.empty(trials)
    by_step, violations = np.zeros(population.n_steps, np.int64), 0
    results = study.trials(range(trials)) if executor is None else spread(study, trials, executor)
    with (
        progress_bar(trials, "Calibrating", show=progress, unit=" trials") as bar,
        closing(results),
    ):
        for index, true_risk, time_used, violated in results:
            true_risks[index], times_used[index] = true_risk, time_used
            by_step[violated] += 1
            violations += len(violated) > 0
            bar.update()

    # P(at least this many violations), as a lower tail so that it stays accurate.
    pvalue = float(binomial(trials - violations, trials, min(1 - promise.delta, 1 - 2**-53)))
    return Coverage(
        promise=promise,
        n=n,
        trials=trials,
        violations=violations,
        violation_rate=violations / trials,
        interval=Interval(*map(float, clopper_pearson(violations, trials, 0.95))),
        pvalue=pvalue,
        refuted=pvalue <= REFUTATION_LEVEL,
        violations_by_step=read_only(by_step),
        time_used=float(times_used.mean()),
        true_risks=read_only(true_risks),
        times_used=read_only(times_used),
    )


def _check_runner(calibrator: Any, options: dict[str, Any], executor: Any) -> None:
    if calibrator is not None and not callable(calibrator):
        raise TypeError(f"calibrator must be a function from Traces to a rule, not {calibrator!r}.")
    if calibrator is not None and options:
        raise TypeError(
            f"{', '.join(options)} would go to calibrate, which calibrator replaces. "
            "Pass one or the other."
        )
    for name in options.keys() - inspect.signature(calibrate).parameters.keys():
        raise TypeError(f"{name} is not an option of check_coverage or calibrate.")
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}. "
            "For a Dask client, pass client.get_executor()."
        )
