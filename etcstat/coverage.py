"""How often a way to calibrate breaks its promise, measured against true risks."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from etcstat._base.arrays import Array, read_only
from etcstat._base.checks import (
    Control,
    GuaranteeWarning,
    RiskName,
    check_count,
    check_executor,
    check_share,
    check_type,
    name_of,
    warn,
)
from etcstat._base.limits import MAX_CELLS
from etcstat._base.progress import progress_bar
from etcstat._base.version import VERSION
from etcstat._checks.fit import check_rule_fits, check_target
from etcstat._data.labels import n_unjudged
from etcstat._guarantee.procedure import LEAST_ALPHA, Procedure
from etcstat._guarantee.promise import Claim, Promise
from etcstat._measure.estimates import Interval, clopper_pearson
from etcstat._measure.trials import Rules, Sampler, Study, spread
from etcstat._text import studies as words
from etcstat._text.layout import public_fields, report
from etcstat._text.promises import claim_in_brief
from etcstat.calibration import procedure_for, seeded
from etcstat.certificate import Certificate, rules_of
from etcstat.pvalues import binomial
from etcstat.rule import StoppingRule
from etcstat.traces import Traces
from etcstat.tradeoff import for_frontier

if TYPE_CHECKING:
    from etcstat._base.checks import Seed

REFUTATION_LEVEL = 0.001
MAX_TRIALS = 10_000_000

Result = StoppingRule | Certificate


class RandomisedCalibrator(Protocol):
    def __call__(
        self, traces: Traces, /, *, rng: np.random.Generator
    ) -> Result | Iterable[Result]: ...


#: What `check_coverage` studies: a function of the traces, and optionally of ``rng``.
Calibrator: TypeAlias = Callable[[Traces], Result | Iterable[Result]] | RandomisedCalibrator

# The keys of `Coverage.to_row` that a study chooses. The others are its outcome.
SETTINGS = (
    *("n", "alpha", "delta", "control", "risk", "n_claims", "method", "test"),
    *("shifted", "sampler", "trials", "seed", "version"),
)
OPTIONS = ("grid", "screening")  # Further settings, which a row has only if they were given.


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
    method : str
        That of `calibrate`, or the name of the calibrator.
    test : str or None
        The name of the p-value. None with a calibrator.
    options : dict
        The `grid` and the `screening` in words, if they were given.
    shifted : bool
        Whether the true risks are those of a `target`.
    sampler : str or None
        Its name.
    seed : int or None
        The seed that repeats the study, also one drawn for ``seed=None``. None for a generator.
    version : str
        Of etcstat.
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
    time_used_error : float
        The standard error of that mean.
    never_stops : float
        The share of `rules` that never stop early.
    cost_used : float or None
        The same for the share of the cost, if the population has `cost` or `probe_cost`.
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
    plot.true_risks, plot.coverage : Draw one study, or a grid of them.
    """

    promise: Promise
    own_alphas: bool
    n: int
    trials: int
    violations: int
    violations_by_claim: Array
    violation_rate: float
    interval: Interval[float]
    pvalue: float
    refuted: bool
    violations_by_step: Array
    time_used: float
    cost_used: float | None
    true_risks: Array
    times_used: Array
    true_risks_by_claim: Array
    rules: tuple[StoppingRule, ...]
    alphas: Array
    n_unlabelled: int
    time_used_error: float
    never_stops: float
    method: str
    test: str | None
    options: dict[str, Any]
    shifted: bool
    sampler: str | None
    seed: int | None
    version: str = VERSION

    @property
    def violation_steps(self) -> Array:
        """The steps, from 1, at which some trial broke the promise."""
        return np.flatnonzero(self.violations_by_step) + 1

    def to_dict(self) -> dict[str, Any]:
        """All but the results for each trial, ready for `json.dumps`."""
        return public_fields(
            self, without=("true_risks", "times_used", "true_risks_by_claim", "rules", "alphas")
        )

    def to_row(self) -> dict[str, Any]:
        """The settings and the outcome as one flat record, for a data frame of many studies.

        `alpha` is None where each rule had its own, and `low` and `high` are the `interval`.
        """
        promise = self.promise
        known = vars(self) | vars(promise) | self.interval._asdict()
        known |= {"alpha": None if self.own_alphas else promise.alpha}
        known |= {"n_claims": len(promise.claims)}
        outcome = ("violations", "violation_rate", "low", "high", "pvalue", "refuted")
        saving = ("time_used", "time_used_error", "cost_used", "never_stops")
        return {name: known[name] for name in (*SETTINGS, *outcome, *saving)} | self.options

    def __repr__(self) -> str:
        promise, own_alphas, cost = self.promise, self.own_alphas, self.cost_used
        needed = math.ceil(math.log(REFUTATION_LEVEL) / math.log(promise.delta) - 1e-9)
        verdict = (
            f"{'Refuted' if self.refuted else 'Not refuted'} (p = {self.pvalue:.2g}).",
            words.too_few_trials(needed) if self.trials < needed else None,
            words.broken_on_purpose(shifted=self.shifted, sampled=self.sampler is not None),
        )
        lines = {
            "Promise": words.studied(promise, own_alphas=own_alphas),
            "Settings": words.settings(self.method, self.test, self.options, self.seed),
            "Violations": words.violations(self.violations, self.violation_rate, self.interval),
            **words.violations_by_claim(self.violations_by_claim, promise, own_alphas=own_alphas),
            "At steps": words.violations_by_step(self.violations_by_step),
            "Labels": words.unlabelled_population(self.n_unlabelled),
            "Time used": words.mean_time(self.time_used, self.time_used_error, self.never_stops),
            "Cost used": None if cost is None else f"{cost:.1%} of that of never stopping early.",
            "Verdict": " ".join(filter(None, verdict)),
        }
        return report(words.study_title(self.trials, self.n, promise, self.sampler), lines)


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
    target: Traces | None = None,
    sampler: Sampler | None = None,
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
        If it has a parameter `rng`, it gets the trial's generator. Draw from no other: a generator
        of its own would be copied to each worker, and repeat its numbers there.
    target : Traces, optional
        The population on which the true risks are taken, to study a shift.
    sampler : callable, optional
        ``sampler(rng, n)`` returns the row numbers of one sample, to study rows that are dependent,
        sorted or unevenly drawn. Rows keep their groups, so a group drawn twice counts once.
    seed : int, Generator or None, default 0
        Each trial is seeded by this and its index, so the executor never changes the result. None
        draws a seed, which the result records.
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
    alpha = None if alpha is None else check_share(alpha, "alpha")
    _check_calibrator(calibrator, options)
    check_executor(executor)
    procedure = procedure_for(population, alpha, delta, control, risk, also, **options)
    judged_on = population if target is None else target
    if target is not None:
        check_type(target, "target", Traces)
        check_target(target, population, procedure.hypotheses)
    if sampler is not None and not callable(sampler):
        raise TypeError(f"sampler must be a function from (rng, n) to rows, not {sampler!r:.60}.")
    if calibrator is not None:
        run = partial(_users_rules, calibrator, _takes_rng(calibrator), procedure, alpha, judged_on)
    elif alpha is None:
        run = partial(_frontier_rules, for_frontier(procedure))
    else:
        run = partial(_calibrated_rule, procedure)
    recorded_seed, rng = seeded(seed)
    entropy = int(rng.integers(2**63))
    study = Study(population, n, procedure.hypotheses, run, entropy, target, sampler)

    n_claims = len(procedure.hypotheses)
    true_risks, (times_used, costs_used) = np.empty((trials, n_claims)), np.empty((2, trials))
    alphas, own_alphas = np.empty(trials), alpha is None
    by_claim = np.zeros(n_claims, np.int64)
    by_step, violations, rules = np.zeros(judged_on.n_steps, np.int64), 0, {}
    results = study.trials(range(trials)) if executor is None else spread(study, trials, executor)
    with (
        progress_bar(trials, "Calibrating", show=progress, unit=" trials") as bar,
        closing(results),
    ):
        for index, rule, held_to, own_alpha, time_used, cost_used, risks, violated in results:
            alphas[index], own_alphas = held_to, own_alphas or own_alpha
            rules[index], true_risks[index], times_used[index] = rule, risks, time_used
            costs_used[index] = cost_used
            if violated.any():
                violations += 1
                by_claim += violated.any(axis=1)
                by_step += violated.any(axis=0)
            bar.update()

    promise = procedure.promise(alphas.max())
    # P(at least this many violations), as a lower tail so that it stays accurate.
    pvalue = float(binomial(trials - violations, trials, min(1 - promise.delta, 1 - 2**-53)))
    if pvalue <= REFUTATION_LEVEL:
        _warn_of_larger_delta(rules.values(), promise.delta)
    return Coverage(
        promise=promise,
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
        cost_used=None if judged_on.cost is None else float(costs_used.mean()),
        true_risks=read_only(true_risks[:, 0]),
        times_used=read_only(times_used),
        true_risks_by_claim=read_only(true_risks),
        rules=tuple(rules[index] for index in range(trials)),
        alphas=read_only(alphas),
        n_unlabelled=_n_unlabelled(judged_on, promise),
        time_used_error=float(times_used.std(ddof=1) / trials**0.5) if trials > 1 else math.nan,
        never_stops=sum(rule.first_step is None for rule in rules.values()) / trials,
        method=procedure.method.name if calibrator is None else name_of(calibrator),
        test=procedure.hypotheses[0].test.name if calibrator is None else None,
        options=_described(options),
        shifted=target is not None,
        sampler=None if sampler is None else name_of(sampler),
        seed=recorded_seed,
    )


def _calibrated_rule(procedure: Procedure, traces: Traces, rng: np.random.Generator) -> Rules:
    calibration = procedure.calibrate(traces, rng)
    return Rules(
        rules_of([calibration], procedure, traces), [calibration.chosen.alpha], own_alphas=False
    )


def _frontier_rules(procedure: Procedure, traces: Traces, rng: np.random.Generator) -> Rules:
    points = procedure.frontier(traces, rng)
    return Rules(
        rules_of(points, procedure, traces), [p.chosen.alpha for p in points], own_alphas=True
    )


def _users_rules(
    calibrator: Callable[..., Result | Iterable[Result]],
    takes_rng: bool,
    procedure: Procedure,
    alpha: float | None,
    population: Traces,
    traces: Traces,
    rng: np.random.Generator,
) -> Rules:
    try:
        result = calibrator(traces, rng=rng) if takes_rng else calibrator(traces)
    except ValueError:
        # To refuse a sample that lacks a claim's rows, as `calibrate` does, is to never stop.
        masks = (hypothesis.members(traces) for hypothesis in procedure.hypotheses)
        if all(mask is None or mask.any() for mask in masks):
            raise
        never = StoppingRule(np.full(traces.n_steps, np.inf), open_ended=traces.lengths is not None)
        return Rules([never], [alpha or LEAST_ALPHA], own_alphas=False)
    results = list(result) if isinstance(result, Iterable) else [result]
    rules = [one.rule if isinstance(one, Certificate) else one for one in results]
    if not rules:
        raise ValueError("calibrator returned no rule. Return one that never stops early.")
    for rule in rules:
        check_type(rule, "The result of calibrator", StoppingRule)
        check_rule_fits(rule, population)
    if alpha is not None and not isinstance(result, Iterable):
        return Rules(rules, [alpha], own_alphas=False)
    return Rules(rules, [_own_alpha(rule, procedure, alpha) for rule in rules], own_alphas=True)


def _takes_rng(calibrator: Calibrator) -> bool:
    try:
        return "rng" in inspect.signature(calibrator).parameters
    except ValueError:  # Compiled functions may have no signature.
        return False


def _described(options: dict[str, Any]) -> dict[str, str]:
    described = {}
    if (grid := options.get("grid")) is not None:
        described["grid"] = f"{len(grid):,} values from {min(grid):g} to {max(grid):g}"
    if (screening := options.get("screening")) is not None:
        described["screening"] = f"{len(screening):,} sequences"
    return described


def _warn_of_larger_delta(rules: Iterable[StoppingRule], delta: float) -> None:
    theirs = max((rule.promise.delta for rule in rules if rule.promise), default=0)
    if theirs > delta:
        warn(
            f"calibrator promises delta={theirs:g}, but the study holds it to delta={delta:g}, "
            f"which may be all that is refuted. Pass delta={theirs:g} to check_coverage.",
            GuaranteeWarning,
        )


def _own_alpha(rule: StoppingRule, procedure: Procedure, alpha: float | None) -> float:
    """A rule without a promise is held to the study's. Another may differ only in alpha."""
    if rule.promise is None:
        if alpha is None:
            raise ValueError(
                "alpha is needed, because calibrator returned a rule that carries no promise. "
                "Pass alpha=, or return certificates."
            )
        return alpha
    ours, theirs = procedure.promise(rule.promise.alpha).claims, rule.promise.claims
    if ours != theirs:
        made, checked = (" and ".join(map(claim_in_brief, one)) for one in (theirs, ours))
        raise ValueError(
            f"calibrator promises {made}, but the study would check {checked}. Pass the same "
            "control, risk and also to check_coverage."
        )
    return rule.promise.alpha


def _n_unlabelled(population: Traces, promise: Promise) -> int:
    needs_labels = any(claim.risk != "disagreement" for claim in promise.claims)
    return n_unjudged(population) if needs_labels else 0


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


def _check_calibrator(calibrator: Any, options: dict[str, Any]) -> None:
    if calibrator is not None and not callable(calibrator):
        raise TypeError(f"calibrator must be a function from Traces to a rule, not {calibrator!r}.")
    if calibrator is not None and options:
        raise TypeError(
            f"{', '.join(options)} would go to calibrate, which calibrator replaces. "
            "Pass one or the other."
        )
    if unknown := options.keys() - inspect.getfullargspec(procedure_for).kwonlyargs:
        raise TypeError(f"{min(unknown)} is not an option of check_coverage or calibrate.")
