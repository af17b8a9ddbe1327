"""Calibrate a rule, or certify or bound one of your own."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from etcstat._base.checks import Control, MethodName, PValue, RiskName, check_type
from etcstat._guarantee.columns import width_for
from etcstat._guarantee.counting import Counted, count_each
from etcstat._guarantee.edge import least_alphas
from etcstat._guarantee.procedure import Walked, Walks
from etcstat._guarantee.promise import Claim
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.split import check_disjoint, independent_rows
from etcstat._guarantee.walk import walk
from etcstat._jobs.certifying import certificate_of
from etcstat._jobs.compatibility import check_rule_fits
from etcstat._jobs.diagnosis import warn_if_off_the_papers_grid, warn_if_ordered
from etcstat._jobs.job import ANY_ALPHA, Job, promise_for, seeded
from etcstat.certificate import Certificate
from etcstat.rule import StoppingRule
from etcstat.traces import Traces

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from etcstat._base.checks import Seed


def calibrate(
    traces: Traces,
    *,
    alpha: float,
    delta: float = 0.01,
    control: Control = "conditional",
    method: MethodName = "auto",
    risk: RiskName | None = None,
    also: Iterable[Claim] = (),
    screening: Traces | None = None,
    grid: ArrayLike | None = None,
    pvalue: PValue | None = None,
    seed: Seed = 0,
    workers: int = 1,
) -> Certificate:
    """Find a rule that stops early and whose risk is at most `alpha`, with probability 1 - `delta`.

    Parameters
    ----------
    traces : Traces
        Independent sequences (or groups) like those to come, which the model was not trained on.
    alpha : float
        The tolerated risk, such as 0.1.
    delta : float, default 0.01
        The tolerated chance, over the draw of `traces`, that the promise is false.
    control : {"conditional", "marginal"}, default "conditional"
        Bound the risk among the sequences stopped by each step, or only over all sequences.
    method : {"auto", "learned", "single", "paper"}, default "auto"
        "auto" can set a threshold for each step, and takes a confidence on any scale. Its rule for
        a seed may improve between releases; its guarantee does not change. "learned" also uses the
        predicted class and the steps so far. "single" finds one threshold for all steps, for
        marginal control only. "paper" is the procedure of [1]_.
    risk : {"gap", "net", "disagreement", "custom"}, optional
        "gap" is the share of sequences that the full input gets right and the early answer gets
        wrong. "net" is the drop in accuracy, or in mean quality. "disagreement" is the share whose
        answer changes. By default it is "gap" with labels or a quality, "disagreement" without,
        and "custom" for your own losses.
    also : list of Claim, optional
        Further promises, such as one for a rare class. All hold together, at the one `delta`.
    screening : Traces, optional
        Candidate rules are proposed on some rows and tested on others. By default a random part of
        `traces` proposes them. Pass other sequences for that, and all of `traces` test.
    grid : array_like, optional
        The values that thresholds may take, chosen without looking at `traces`. By default
        0, 0.01, ..., 1 for "paper", and otherwise any number. "learned" takes none.
    pvalue : str, optional
        The name of a test in `etcstat.pvalues`, such as "hoeffding-bentkus".
        By default, the one that suits the values that the loss can take.
    seed : int, Generator or None, default 0
        For the split, and the draw from each group. None draws a seed, which the certificate
        records. Keeping the best of several seeds voids the guarantee.
    workers : int, default 1
        Threads for large inputs, or -1 for one on each core. It never changes the result.

    Returns
    -------
    Certificate
        If no early stop can be certified, its rule reads every sequence to the end.

    See Also
    --------
    frontier : Certificates for a whole range of `alpha`, to pick from after looking.
    certify : The same test on candidates of your own.
    evaluate : Measures a rule on held-out traces.
    halts_needed : How much data a promise takes.

    References
    ----------
    .. [1] Ringel, Cohen, Freedman, Elad and Romano, "Early Time Classification with Accumulated
       Accuracy Gap Control", ICML 2024, arXiv:2402.00857.

    Examples
    --------
    >>> import etcstat
    >>> certificate = etcstat.calibrate(etcstat.datasets.fashion_mnist(), alpha=0.1)
    >>> certificate.stops_early
    True
    """
    promise = promise_for(traces, alpha, delta, control, risk, also)
    job = Job.of(
        traces,
        promise,
        method=method,
        screening=screening,
        grid=grid,
        pvalue=pvalue,
        workers=workers,
    )
    if screening is not None:
        check_disjoint(screening, traces)
    if method == "paper" and grid is None:
        warn_if_off_the_papers_grid(traces)

    recorded_seed, rng = seeded(seed)
    walks = job.run(traces, rng)
    splits = walks.screening is not None and screening is None
    if method == "paper" and splits and seed is not None:
        warn_if_ordered(traces, promise.risk)
    chosen = walks.cheapest()
    rule = job.rule(traces, walks, chosen)
    return certificate_of(job, traces, rule, walks, chosen, method=job.method, seed=recorded_seed)


def certify(
    candidates: Iterable[StoppingRule | ArrayLike],
    traces: Traces,
    *,
    alpha: float,
    delta: float = 0.01,
    control: Control = "conditional",
    risk: RiskName | None = None,
    also: Iterable[Claim] = (),
    pvalue: PValue | None = None,
    seed: Seed = 0,
) -> Certificate:
    """Test your own rules in order, and certify the last before the first that fails.

    Parameters
    ----------
    candidates : iterable of StoppingRule or of array_like
        Rules or vectors of thresholds, safest first. They and their order must be chosen without
        looking at `traces`. A generator is read no further than the first failure.
    traces : Traces
        The test rows.
    alpha, delta, control, risk, also, pvalue, seed
        As for `calibrate`. The seed matters only with groups.

    See Also
    --------
    calibrate : Proposes the candidates for you.
    least_alpha : The alpha at which one rule starts to pass.

    Examples
    --------
    >>> import etcstat
    >>> traces = etcstat.datasets.fashion_mnist()
    >>> ladder = ([bar] * traces.n_steps for bar in (0.99, 0.9, 0.1))
    >>> etcstat.certify(ladder, traces, alpha=0.1, control="marginal").n_passed
    2
    """
    job = Job.of(traces, promise_for(traces, alpha, delta, control, risk, also), pvalue=pvalue)
    if not isinstance(candidates, Iterable) or isinstance(candidates, str | set | frozenset):
        raise TypeError(
            f"candidates must be an ordered collection of rules, not {type(candidates).__name__}. "
            "For one rule, pass [rule]."
        )
    recorded_seed, rng = seeded(seed)
    tested, open_ended = independent_rows(traces, rng), traces.lengths is not None
    rules = [StoppingRule(np.full(traces.n_steps, np.inf), open_ended=open_ended)]

    def counted() -> Iterator[Counted]:
        for index, candidate in enumerate(candidates):
            rules.append(rule := _as_rule(candidate, traces, f"candidates[{index}]"))
            yield _count(rule, tested, job)

    verdict = walk(counted(), job.checks, job.promise.delta)
    given = rules[verdict.n_passed]
    rule = replace(
        given,
        promise=job.promise,
        score=traces.score or given.score,
        step_names=traces.step_names or given.step_names,
    )
    chosen = Walked(verdict, tested.scored_by(rule.scorer), scorer=rule.scorer)
    walks = Walks([chosen], rule.open_ended)
    return certificate_of(job, traces, rule, walks, chosen, method="given", seed=recorded_seed)


def least_alpha(
    rule: StoppingRule | ArrayLike,
    traces: Traces,
    *,
    delta: float = 0.01,
    control: Control = "conditional",
    risk: RiskName | None = None,
    pvalue: PValue | None = None,
    seed: Seed = 0,
) -> float:
    """The strongest promise that can be made for a rule that you already have.

    With probability 1 - `delta`, the rule's risk is at most the result. ``certify([rule], ...)``
    passes at this alpha and above, and fails below it.

    Parameters
    ----------
    rule : StoppingRule or array_like
        A rule or a vector of thresholds, chosen without looking at `traces`. For a calibrated
        rule, use other traces than those that it was calibrated on.
    traces : Traces
        The test rows.
    delta, control, risk, pvalue, seed
        As for `calibrate`, whatever the rule itself promises. The seed matters only with groups.

    Returns
    -------
    float
        1 if no alpha passes, as under conditional control when no sequence has stopped by the
        rule's first step. 0 if every alpha does, as a net drop can when stopping gains accuracy.

    See Also
    --------
    certify : Gives the rule a certificate, at an alpha that you fix beforehand.
    frontier : Such bounds for many rules, which all hold at once.

    Examples
    --------
    >>> import etcstat
    >>> traces = etcstat.datasets.fashion_mnist()
    >>> round(etcstat.least_alpha([0.9] * traces.n_steps, traces, control="marginal"), 3)
    0.019
    """
    job = Job.of(traces, promise_for(traces, ANY_ALPHA, delta, control, risk), pvalue=pvalue)
    if isinstance(rule, Certificate | str | os.PathLike):
        check_type(rule, "rule", StoppingRule)
    tested = independent_rows(traces, seeded(seed)[1])
    thresholds, (counts,) = _count(_as_rule(rule, traces, "rule"), tested, job)
    return float(least_alphas(job.checks[0], thresholds, counts)[0])


def _count(rule: StoppingRule, tested: Sample, job: Job) -> Counted:
    width = width_for(rule.n_steps, tested.record.n_steps, open_ended=rule.open_ended)
    return next(count_each(tested.scored_by(rule.scorer), job.checks, rule.thresholds[None], width))


def _as_rule(candidate: Any, traces: Traces, name: str) -> StoppingRule:
    try:
        if not isinstance(candidate, StoppingRule):
            candidate = StoppingRule(candidate, open_ended=traces.lengths is not None)
        check_rule_fits(candidate, traces)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None
    return candidate
