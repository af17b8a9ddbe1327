"""How often a way to calibrate breaks its promise, measured against true risks."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from etcstat._base.arrays import Array, read_only
from etcstat._base.checks import (
    Control,
    RiskName,
    check_alpha,
    check_count,
    check_executor,
    check_flag,
    check_type,
    name_of,
)
from etcstat._base.version import VERSION
from etcstat._checks.fit import check_target
from etcstat._checks.halts import HaltFunction
from etcstat._data.record import Record
from etcstat._guarantee.procedure import Procedure
from etcstat._guarantee.promise import Claim, Promise
from etcstat._measure.estimates import Interval, clopper_pearson
from etcstat._study.calibrators import UsersMethod, warn_of_larger_delta
from etcstat._study.populations import MAX_TRIALS, Sampler, sources
from etcstat._study.trials import Rules, Study, run_trials
from etcstat._study.verdict import (
    REFUTATION_LEVEL,
    level_of_a_trial,
    settle,
    verdict_on_mean,
    verdict_on_rate,
)
from etcstat._text import studies as words
from etcstat._text.layout import public_fields, report
from etcstat._text.promises import claim_in_brief
from etcstat.calibration import procedure_for, seeded
from etcstat.certificate import Certificate, rules_of
from etcstat.frontiers import for_frontier
from etcstat.rule import StoppingRule, as_rule
from etcstat.traces import Traces

if TYPE_CHECKING:
    from etcstat._base.checks import Seed

Draw: TypeAlias = Callable[[np.random.Generator, int], Traces]
Result: TypeAlias = StoppingRule | Certificate | Callable[[Traces], Any] | Sequence[float] | Array


class RandomisedCalibrator(Protocol):
    def __call__(
        self, traces: Traces, /, *, rng: np.random.Generator
    ) -> Result | Iterable[Result]: ...


#: What `check_coverage` studies: a function of the traces, and optionally of ``rng``.
Calibrator: TypeAlias = Callable[[Traces], Result | Iterable[Result]] | RandomisedCalibrator

# The keys of `Coverage.to_row` that a study chooses. The others are its outcome.
SETTINGS = (
    *("n", "alpha", "delta", "control", "risk", "n_claims", "method", "test"),
    *("in_expectation", "shifted", "sampler", "trials", "seed", "version"),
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
    in_expectation : bool
        Whether the promise was that `mean_risk` is at most alpha, with no delta.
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
        The share of the trials that are violations. On a reference sample it is a plain estimate.
    certain_rate, possible_rate : float
        The same with each risk less, and more, by the reference's error. The true share lies
        between them. If the risks are exact, both equal `violation_rate`.
    interval : Interval
        The exact 95% interval for the chance of a violation. Its low end is that of the certain
        rate, and its high end that of the possible one.
    pvalue : float
        Of the exact one-sided binomial test of "the rate is at most delta". With `in_expectation`,
        of a betting test of "each claim's mean risk is at most its alpha". Both use only what is
        certain in spite of the reference's error.
    refuted : bool
        Whether that test rejects at 0.001.
    inconclusive : bool
        Whether it does not, but would on the plain estimates: the reference is too small to tell.
    violations_by_step : ndarray, shape (T,)
        The trials that broke a claim at each step. The last entry is for the overall risks.
    mean_risk, mean_risk_error : float
        The mean of `true_risks`, and its standard error over the trials.
    n_reference : int or None
        The independent sequences on which the risks are estimated. None if they are exact.
    unseen_excess : float or None
        By how much an estimated risk must exceed alpha to be a certain violation. It is the median
        over the rules that stop early, each at its least certain step and claim.
    time_used : float
        The mean over trials. A rule that never stops is valid and useless, so read this too.
    time_used_error : float
        The standard error of that mean.
    never_stops : float
        The share of the trials whose rule never stops early.
    cost_used : float or None
        The same for the share of the cost, if the population has `cost` or `probe_cost`.
    true_risks, times_used : ndarray, shape (trials,)
        For each trial's rule, the largest risk that the main promise covers, and the time used.
    true_risks_by_claim : ndarray, shape (trials, claims)
        The same risk for each claim.
    rules : tuple of StoppingRule
        Each trial's rule. Of several, it is the one whose true risk is the largest against its
        alpha. The time used is then their mean, and a further claim's risk their largest. A
        function is not kept, and None takes its place.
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
    certain_rate: float
    possible_rate: float
    interval: Interval[float]
    pvalue: float
    refuted: bool
    inconclusive: bool
    violations_by_step: Array
    time_used: float
    cost_used: float | None
    true_risks: Array
    times_used: Array
    true_risks_by_claim: Array
    rules: tuple[StoppingRule | None, ...]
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
    in_expectation: bool
    mean_risk: float
    mean_risk_error: float
    n_reference: int | None
    unseen_excess: float | None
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
        rates = ("violations", "violation_rate", "certain_rate", "possible_rate", "low", "high")
        verdict = ("pvalue", "refuted", "inconclusive")
        saving = ("time_used", "time_used_error", "cost_used", "never_stops")
        risk = ("mean_risk", "mean_risk_error", "n_reference", "unseen_excess")
        names = (*SETTINGS, *rates, *verdict, *risk, *saving)
        return {name: known[name] for name in names} | self.options

    def __repr__(self) -> str:
        promise, own_alphas, cost = self.promise, self.own_alphas, self.cost_used
        needed = math.ceil(math.log(REFUTATION_LEVEL) / math.log(promise.delta) - 1e-9)
        too_few = self.trials < needed and not self.in_expectation
        exact = self.n_reference is None
        verdict = (
            words.verdict(self.pvalue, refuted=self.refuted, inconclusive=self.inconclusive),
            words.too_few_trials(needed) if too_few else None,
            words.broken_on_purpose(shifted=self.shifted, sampled=bool(self.sampler), exact=exact),
        )
        mean_risk = words.mean_risk(self.mean_risk, self.mean_risk_error, promise)
        lines = {
            "Promise": words.studied(
                promise, own_alphas=own_alphas, in_expectation=self.in_expectation
            ),
            "Settings": words.settings(self.method, self.test, self.options, self.seed),
            "Violations": words.violations(self.violations, self.violation_rate, self.interval),
            **words.violations_by_claim(self.violations_by_claim, promise, own_alphas=own_alphas),
            "At steps": words.violations_by_step(self.violations_by_step),
            "Mean risk": None if own_alphas else mean_risk,
            "Reference": words.reference(
                self.n_reference, self.certain_rate, self.possible_rate, self.unseen_excess
            ),
            "Labels": words.unlabelled_population(self.n_unlabelled),
            "Time used": words.mean_time(self.time_used, self.time_used_error, self.never_stops),
            "Cost used": None if cost is None else f"{cost:.1%} of that of never stopping early.",
            "Verdict": " ".join(filter(None, verdict)),
        }
        return report(words.study_title(self.trials, self.n, promise, self.sampler), lines)


def check_coverage(
    population: Traces | Draw,
    *,
    n: int,
    alpha: float | None = None,
    delta: float = 0.01,
    trials: int = 1000,
    control: Control = "conditional",
    risk: RiskName | None = None,
    also: Iterable[Claim] = (),
    calibrator: Calibrator | None = None,
    in_expectation: bool = False,
    target: Traces | Draw | None = None,
    sampler: Sampler | None = None,
    seed: Seed = 0,
    executor: Executor | None = None,
    progress: bool = True,
    **options: Any,
) -> Coverage:
    """Calibrate on many samples of a population, and count the rules that break the promise.

    Parameters
    ----------
    population : Traces or callable
        Any traces, such as those of `etcstat.synthetic`, on which true risks are then exact. Or a
        function ``draw(rng, n)`` that returns fresh traces of n independent sequences, or groups.
        Risks are then estimated on a large reference sample, which grows if the verdict needs it.
        A missing label counts as the worst that it could be, as in `calibrate`.
    n : int
        The rows in each sample, drawn with replacement. With groups, the number of whole groups.
    alpha, delta, control, risk, also
        The promise to check, as for `calibrate`. A rule that breaks any claim is a violation.
        A sample that lacks a claim's class or cohort gives the rule that never stops early.
        Without `alpha`, each trial makes a whole `frontier`, and any false point is a violation.
    trials : int, default 1000
    calibrator : callable, optional
        Your own method, in place of `calibrate`. From `Traces`, it returns a `StoppingRule`, a
        certificate, a vector of thresholds, or a function from traces to their halt times.
        Thresholds apply to the population's confidence, so for another score return a function.
        That function sees whole rows, and must not look ahead.
        If it returns a `Frontier` or a list of certificates, or if `alpha` is left out, each rule
        is held to the alpha that it promises.
        A `ValueError` for a sample that lacks a claim's rows counts as never stopping early.
        If it has a parameter `rng`, it gets the trial's generator. Draw from no other: a generator
        of its own would be copied to each worker, and repeat its numbers there.
    in_expectation : bool, default False
        Check the promise that the mean risk over calibrations is at most `alpha`, as conformal
        risk control makes it. Under conditional control, a rule's risk is that of its worst step.
    target : Traces or callable, optional
        The population on which the true risks are taken, to study a shift. If `population` is a
        function, traces serve as a reference sample of your own size, which does not grow.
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
    n, trials = check_count(n, "n"), check_count(trials, "trials")
    alpha = None if alpha is None else check_alpha(alpha)
    if check_flag(in_expectation, "in_expectation") and alpha is None:
        raise ValueError("in_expectation needs alpha, which bounds the mean risk. Pass alpha=.")
    _check_trials(trials)
    _check_calibrator(calibrator, options)
    _check_populations(population, target, sampler)
    check_executor(executor)
    recorded_seed, rng = seeded(seed)
    entropy = int(rng.integers(2**63))

    samples, example, reference = sources(population, target, sampler, n, alpha, entropy)
    procedure = procedure_for(example, alpha, delta, control, risk, also, **options)
    hypotheses = procedure.hypotheses
    if target is not None:
        check_target(reference.first, example, hypotheses)
    method: Callable[[Traces, np.random.Generator], Rules]
    if calibrator is not None:
        own_alpha = partial(_own_alpha, procedure, alpha)
        method = UsersMethod(calibrator, _as_rule, own_alpha, alpha, hypotheses, reference.first)
    elif alpha is None:
        method = partial(_frontier_rules, for_frontier(procedure))
    else:
        method = partial(_calibrated_rule, procedure)
    if in_expectation:
        test = partial(verdict_on_mean, hypotheses)
    else:
        test = partial(verdict_on_rate, procedure.delta)

    level = level_of_a_trial(reference, trials)
    study = Study(samples, reference.first, level, hypotheses, method, entropy)
    done = run_trials(study, trials, executor, progress=progress, in_expectation=in_expectation)
    look, verdict = settle(study, reference, done, test, progress=progress)
    rules = tuple(trial.rule for trial in look.trials)
    if verdict.refuted and not in_expectation:
        warn_of_larger_delta(rules, procedure.delta)

    def each(field: str) -> Array:
        return read_only(np.array([getattr(trial, field) for trial in look.trials]))

    true_risks, times_used, violated = each("true_risks"), each("time_used"), each("violated")
    violations = int(violated.any(axis=1).sum())
    certain = int(each("is_certain").sum())
    possible = int(each("is_possible").sum())
    low, _ = clopper_pearson(certain, trials, 0.95)
    _, high = clopper_pearson(possible, trials, 0.95)
    errors = each("error")[each("stops_early")]
    return Coverage(
        promise=procedure.promise(each("alpha").max()),
        own_alphas=alpha is None or bool(each("own_alpha").any()),
        in_expectation=in_expectation,
        n=n,
        trials=trials,
        violations=violations,
        violations_by_claim=read_only(violated.sum(axis=0)),
        violation_rate=violations / trials,
        certain_rate=certain / trials,
        possible_rate=possible / trials,
        interval=Interval(float(low), float(high)),
        pvalue=verdict.pvalue,
        refuted=verdict.refuted,
        inconclusive=verdict.inconclusive,
        violations_by_step=read_only(each("violated_at").sum(axis=0)),
        mean_risk=float(true_risks[:, 0].mean()),
        mean_risk_error=_standard_error(true_risks[:, 0]),
        n_reference=None if level is None else look.n_rows,
        unseen_excess=float(np.median(errors)) if level is not None and len(errors) else None,
        time_used=float(times_used.mean()),
        time_used_error=_standard_error(times_used),
        cost_used=None if reference.first.cost is None else float(each("cost_used").mean()),
        never_stops=(trials - len(errors)) / trials,
        true_risks=true_risks[:, 0],
        times_used=times_used,
        true_risks_by_claim=true_risks,
        rules=rules,
        alphas=each("alpha"),
        n_unlabelled=look.n_unlabelled,
        method=procedure.method.name if calibrator is None else name_of(calibrator),
        test=hypotheses[0].test.name if calibrator is None else None,
        options=_described(options),
        shifted=target is not None,
        sampler=None if sampler is None else name_of(sampler),
        seed=recorded_seed,
    )


def _standard_error(values: Array) -> float:
    return float(values.std(ddof=1) / len(values) ** 0.5) if len(values) > 1 else math.nan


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


def _as_rule(result: Any, traces: Record) -> StoppingRule | HaltFunction:
    rule = result.rule if isinstance(result, Certificate) else result
    if callable(rule):
        return rule
    if isinstance(rule, str) or not isinstance(rule, StoppingRule | Iterable):
        raise TypeError(
            "The result of calibrator must be a certificate, a StoppingRule, a vector of "
            f"thresholds, or a function from traces to halt times, but it held {rule!r:.60}."
        )
    return as_rule(rule, traces, "The result of calibrator")


def _own_alpha(
    procedure: Procedure, alpha: float | None, rule: StoppingRule | HaltFunction
) -> float:
    """A rule without a promise is held to the study's. Another may differ only in alpha."""
    if callable(rule) or rule.promise is None:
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


def _described(options: dict[str, Any]) -> dict[str, str]:
    described = {}
    if (grid := options.get("grid")) is not None:
        described["grid"] = f"{len(grid):,} values from {min(grid):g} to {max(grid):g}"
    if (screening := options.get("screening")) is not None:
        described["screening"] = f"{len(screening):,} sequences"
    return described


def _check_trials(trials: int) -> None:
    if trials > MAX_TRIALS:
        raise ValueError(
            f"trials={trials:,} is above the limit of {MAX_TRIALS:,}, since each trial's rule is "
            "kept. Run several smaller studies with different seeds, and add up their violations."
        )


def _check_populations(population: Any, target: Any, sampler: Any) -> None:
    if not callable(population):
        check_type(population, "population", Traces)
    if target is not None and not callable(target):
        check_type(target, "target", Traces)
    if sampler is not None and not callable(sampler):
        raise TypeError(f"sampler must be a function from (rng, n) to rows, not {sampler!r:.60}.")
    if sampler is not None and callable(population):
        raise TypeError(
            "sampler picks rows of finite traces, but population is a function. Let that function "
            "draw the rows, and pass independent sequences as target=."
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
