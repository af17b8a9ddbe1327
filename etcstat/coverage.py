"""How often a way to calibrate breaks its promise, measured against true risks."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from etcstat._base.arrays import Array, read_only
from etcstat._base.checks import Control, RiskName, check_count, check_type, make_rng
from etcstat._base.limits import MAX_CELLS
from etcstat._base.progress import progress_bar
from etcstat._guarantee.intervals import Interval, clopper_pearson
from etcstat._guarantee.promise import Claim, Promise
from etcstat._jobs.diagnosis import warn_if_off_the_papers_grid
from etcstat._jobs.job import ANY_ALPHA, Job, promise_for
from etcstat._jobs.study import Calibrator, Study, spread
from etcstat._text.coverage import coverage_in_words
from etcstat._text.layout import public_fields
from etcstat.pvalues import binomial
from etcstat.rule import StoppingRule
from etcstat.traces import Traces

if TYPE_CHECKING:
    from etcstat._base.checks import Seed

REFUTATION_LEVEL = 0.001
MAX_TRIALS = 10_000_000


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Coverage:
    """The outcome of many calibrations on samples of one population.

    Attributes
    ----------
    promise : Promise
        What was checked. With `own_alphas`, its alpha is only the largest of `alphas`.
    own_alphas : bool
        Whether each rule was held to the alpha that it promised, as the points of a frontier are.
    n, trials, violations : int
        The size of a sample, the number of samples, and how many of their rules broke any claim.
    violations_by_claim : ndarray, shape (claims,)
        How many broke each of `promise.claims`, of which the main promise is the first.
    violation_rate : float
    interval : Interval
        The exact 95% interval for that rate.
    pvalue : float
        Of the exact one-sided binomial test of "the rate is at most delta".
    refuted : bool
        Whether that test rejects at 0.001.
    violations_by_step : ndarray, shape (T,)
        The trials that broke a claim at each step. The last entry is for the overall risks.
    time_used : float
        The mean over trials. A rule that never stops is valid and useless, so read this too.
    true_risks, times_used : ndarray, shape (trials,)
        For each trial's rule, the largest risk that the main promise covers, and the time used.
    true_risks_by_claim : ndarray, shape (trials, claims)
        The same risk for each claim.
    rules : tuple of StoppingRule
        Each trial's rule. Of several, it is the one whose true risk is the largest share of its
        alpha. The time used is then their mean, and a further claim's risk their largest.
    alphas : ndarray, shape (trials,)
        The alpha that this rule was held to.
    n_unlabelled : int
        The labels that the population lacks. The risks count each as the worst that it could be.

    See Also
    --------
    check_coverage : Returns one.
    plot.true_risks : Draws it.
    """

    promise: Promise
    own_alphas: bool
    n: int
    trials: int
    violations: int
    violations_by_claim: Array
    violation_rate: float
    interval: Interval
    pvalue: float
    refuted: bool
    violations_by_step: Array
    time_used: float
    true_risks: Array
    times_used: Array
    true_risks_by_claim: Array
    rules: tuple[StoppingRule, ...]
    alphas: Array
    n_unlabelled: int

    @property
    def violation_steps(self) -> Array:
        """The steps, from 1, at which some trial broke the promise."""
        return np.flatnonzero(self.violations_by_step) + 1

    def to_dict(self) -> dict[str, Any]:
        """All but the results for each trial, ready for `json.dumps`."""
        return public_fields(
            self, without=("true_risks", "times_used", "true_risks_by_claim", "rules", "alphas")
        )

    def __repr__(self) -> str:
        return coverage_in_words(self)


def check_coverage(
    population: Traces,
    *,
    n: int,
    alpha: float | None = None,
    delta: float = 0.01,
    trials: int = 1000,
    control: Control = "conditional",
    risk: RiskName | None = None,
    also: Iterable[Claim] = (),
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
        Any traces, such as those of `etcstat.synthetic`. A missing label counts as the worst that
        it could be, as in `calibrate`, so the risks are then upper bounds on the true ones.
    n : int
        The rows in each sample, drawn with replacement. With groups, the number of whole groups.
    alpha, delta, control, risk, also
        The promise to check, as for `calibrate`. A rule that breaks any claim is a violation.
        A sample that lacks a claim's class or cohort gives the rule that never stops early.
        Without `alpha`, each trial makes a whole `frontier`, and any false point is a violation.
    trials : int, default 1000
    calibrator : callable, optional
        Your own method, from `Traces` to a `StoppingRule`. By default, `calibrate`. If it returns a
        `Frontier` or a list of certificates, or if `alpha` is left out, each rule is held to the
        alpha that it promises.
        A `ValueError` for a sample that lacks a claim's rows counts as never stopping early.
    seed : int or Generator, default 0
        Each trial is seeded by this and its index, so the executor never changes the result.
    executor : concurrent.futures.Executor, optional
        Threads, processes, or a Dask client's ``get_executor()``. It is left running.
    progress : bool, default True
        Show a bar on standard error once a run has taken two seconds.
    **options
        Passed to `calibrate`, such as ``method="paper"``.

    See Also
    --------
    etcstat.synthetic : Populations that strain the guarantee.
    evaluate : Measures one rule on one set of traces.

    Examples
    --------
    >>> import etcstat
    >>> population = etcstat.datasets.fashion_mnist()
    >>> etcstat.check_coverage(population, n=500, alpha=0.1, trials=100).refuted
    False
    """
    check_type(population, "population", Traces)
    n, trials = check_count(n, "n"), check_count(trials, "trials")
    _check_sizes(population, n, trials)
    promise = promise_for(
        population, ANY_ALPHA if alpha is None else alpha, delta, control, risk, also
    )
    _check_runner(calibrator, options, executor)
    if calibrator is None:
        job = Job.of(population, promise, **options)
        if job.method == "paper" and job.grid is None:
            warn_if_off_the_papers_grid(population)
    entropy = int(make_rng(seed).integers(2**63))
    runner = job if calibrator is None else calibrator
    study = Study(population, n, promise, runner, entropy, has_alpha=alpha is not None)

    true_risks, times_used = np.empty((trials, len(promise.claims))), np.empty(trials)
    alphas, own_alphas = np.empty(trials), alpha is None
    by_claim = np.zeros(len(promise.claims), np.int64)
    by_step, violations, rules = np.zeros(population.n_steps, np.int64), 0, {}
    results = study.trials(range(trials)) if executor is None else spread(study, trials, executor)
    with (
        progress_bar(trials, "Calibrating", show=progress, unit=" trials") as bar,
        closing(results),
    ):
        for index, rule, held_to, own_alpha, time_used, risks, violated in results:
            alphas[index], own_alphas = held_to, own_alphas or own_alpha
            rules[index], true_risks[index], times_used[index] = rule, risks, time_used
            if violated.any():
                violations += 1
                by_claim += violated.any(axis=1)
                by_step += violated.any(axis=0)
            bar.update()

    # P(at least this many violations), as a lower tail so that it stays accurate.
    pvalue = float(binomial(trials - violations, trials, min(1 - promise.delta, 1 - 2**-53)))
    return Coverage(
        promise=replace(promise, alpha=alphas.max()),
        own_alphas=own_alphas,
        n=n,
        trials=trials,
        violations=violations,
        violations_by_claim=read_only(by_claim),
        violation_rate=violations / trials,
        interval=Interval(*map(float, clopper_pearson(violations, trials, 0.95))),
        pvalue=pvalue,
        refuted=pvalue <= REFUTATION_LEVEL,
        violations_by_step=read_only(by_step),
        time_used=float(times_used.mean()),
        true_risks=read_only(true_risks[:, 0]),
        times_used=read_only(times_used),
        true_risks_by_claim=read_only(true_risks),
        rules=tuple(rules[index] for index in range(trials)),
        alphas=read_only(alphas),
        n_unlabelled=_n_unlabelled(population, promise),
    )


def _n_unlabelled(population: Traces, promise: Promise) -> int:
    needs_labels = any(claim.risk != "disagreement" for claim in promise.claims)
    missing = population.unlabelled
    return int(missing.sum()) if needs_labels and missing is not None else 0


def _check_sizes(population: Traces, n: int, trials: int) -> None:
    n_units = len(population if population.groups is None else np.unique(population.groups))
    cells = n * population.confidence.size // n_units
    if cells >= MAX_CELLS:
        raise ValueError(
            f"n={n:,} gives samples of {cells:,} cells, and the limit is below {MAX_CELLS:,}. "
            "Pass the number of sequences, or of groups, that you would really calibrate on."
        )
    if trials > MAX_TRIALS:
        raise ValueError(
            f"trials={trials:,} is above the limit of {MAX_TRIALS:,}, since each trial's rule is "
            "kept. Run several smaller studies with different seeds, and add up their violations."
        )


def _check_runner(calibrator: Any, options: dict[str, Any], executor: Any) -> None:
    if calibrator is not None and not callable(calibrator):
        raise TypeError(f"calibrator must be a function from Traces to a rule, not {calibrator!r}.")
    if calibrator is not None and options:
        raise TypeError(
            f"{', '.join(options)} would go to calibrate, which calibrator replaces. "
            "Pass one or the other."
        )
    known = inspect.signature(Job.of).parameters.keys() - {"traces", "promise"}
    if unknown := options.keys() - known:
        raise TypeError(f"{min(unknown)} is not an option of check_coverage or calibrate.")
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}. "
            "For a Dask client, pass client.get_executor()."
        )
