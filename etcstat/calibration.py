"""The main job: split the rows, propose candidates, count them and certify one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from etcstat._base.arrays import Array, read_only
from etcstat._base.checks import check_choice, check_type, warn
from etcstat._base.options import METHODS, Control, Method, PValue, RiskName
from etcstat._data.convert import as_floats
from etcstat._guarantee import counting
from etcstat._guarantee.kernels import next_score_above
from etcstat._guarantee.overlap import check_disjoint
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.significance import RiskTest
from etcstat._guarantee.walk import Counted, Verdict, walk
from etcstat._jobs.compatibility import check_alike, check_rule_fits
from etcstat._jobs.job import Job
from etcstat._propose import auto, paper
from etcstat._propose.spacing import LARGEST, between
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
    method: Method = "auto",
    risk: RiskName | None = None,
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
    method : {"auto", "paper"}, default "auto"
        "auto" stops earlier and takes scores on any scale. Its rule for a seed may improve between
        releases; its guarantee does not change. "paper" is the procedure of [1]_.
    risk : {"gap", "net", "disagreement", "custom"}, optional
        By default "gap" with labels, "disagreement" without, and "custom" for your own losses.
    screening : Traces, optional
        Other sequences to propose candidates, so that all of `traces` test them. By default a
        random part of `traces` proposes. Marginal control needs none.
    grid : array_like, optional
        The values that thresholds may take, chosen without looking at `traces`. By default
        0, 0.01, ..., 1 for "paper", and any number for "auto".
    pvalue : {"binomial", "hoeffding-bentkus", "trinomial", "betting"}, optional
        By default, the most powerful test that is valid for the risk.
    seed : int or Generator, default 0
        For the split, and the draw from each group. Keeping the best of several seeds voids the
        guarantee.
    workers : int, default 1
        Threads for large inputs, or -1 for one on each core. It never changes the result.

    Returns
    -------
    Certificate
        If no early stop can be certified, its rule reads every sequence to the end.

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
    job = Job.of(traces, alpha, delta, control, risk, pvalue, seed, workers)
    method = check_choice(method, "method", METHODS)
    values = _as_grid(grid, method, traces)
    if screening is not None:
        check_type(screening, "screening", Traces)
        check_alike(screening, traces)
        check_disjoint(screening, traces)

    tested = job.sample(traces)
    if control == "marginal":
        verdict = walk(counting.count_single_thresholds(tested, values), job.test, control)
        verdict = _clear_of_scores(verdict, tested) if values is None else verdict
        rule = _last_passed_rule(verdict, traces.n_steps, traces.lengths is not None)
        return job.certificate(rule, verdict, method, tested)

    if screening is None:
        size = (paper if method == "paper" else auto).screening_size(len(tested))
        screened, tested = _split(tested, size, job.rng)
    else:
        screened = job.sample(screening)
    open_ended = any(part is not None and part.lengths is not None for part in (traces, screening))
    # With unequal lengths the horizon depends on the data, so no test row may set it.
    horizon = int(screened.lengths[screened.rows].max(initial=1)) if open_ended else traces.n_steps
    candidates = _counted_proposals(screened, tested, horizon, method, values, job.test)
    verdict = walk(candidates, job.test, control)
    rule = _last_passed_rule(verdict, horizon, open_ended)
    n_apart = 0 if screening is None else len(screening)
    return job.certificate(rule, verdict, method, tested, len(screened), n_apart)


def certify(
    candidates: Iterable[StoppingRule | ArrayLike],
    traces: Traces,
    *,
    alpha: float,
    delta: float = 0.01,
    control: Control = "conditional",
    risk: RiskName | None = None,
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
    alpha, delta, control, risk, pvalue, seed
        As for `calibrate`. The seed matters only with groups.

    Examples
    --------
    >>> import etcstat
    >>> traces = etcstat.datasets.fashion_mnist()
    >>> ladder = ([bar] * traces.n_steps for bar in (0.99, 0.9, 0.1))
    >>> etcstat.certify(ladder, traces, alpha=0.1, control="marginal").n_passed
    2
    """
    job = Job.of(traces, alpha, delta, control, risk, pvalue, seed, workers=1)
    if not isinstance(candidates, Iterable) or isinstance(candidates, str | set | frozenset):
        raise TypeError(
            f"candidates must be an ordered collection of rules, not {type(candidates).__name__}. "
            "For one rule, pass [rule]."
        )
    tested, open_ended = job.sample(traces), traces.lengths is not None
    rules = [StoppingRule(np.full(traces.n_steps, np.inf), open_ended=open_ended)]

    def counted() -> Iterator[Counted]:
        for index, candidate in enumerate(candidates):
            rules.append(_as_rule(candidate, traces, f"candidates[{index}]"))
            yield from counting.count_each(tested, _spelled_out(rules[-1], traces)[None])

    verdict = walk(counted(), job.test, control)
    return job.certificate(rules[verdict.n_passed], verdict, "given", tested)


def _as_grid(grid: ArrayLike | None, method: Method, traces: Traces) -> Array | None:
    if grid is None and method == "auto":
        return None
    if grid is None:
        first_steps = traces.confidence[:1000, 0]  # No padding, and enough to show the scale.
        if first_steps.min() < 0 or first_steps.max() > 1.001:
            warn(
                'method="paper" tries thresholds from 0 to 1, but confidence goes outside that '
                'range, so the rule may stop late. Pass grid=, or use method="auto".'
            )
        return paper.GRID
    values = as_floats(grid, "grid").astype(np.float64)
    if values.ndim != 1 or np.isnan(values).any() or not (values < np.inf).any():
        raise ValueError("grid must be a flat list of thresholds, with no NaN and some below inf.")
    return read_only(np.unique(values[values < np.inf]))


def _split(sample: Sample, size: int, rng: np.random.Generator) -> tuple[Sample, Sample]:
    screens = np.zeros(len(sample), bool)
    screens[rng.choice(len(sample), size, replace=False, shuffle=False)] = True
    screened, tested = (sample.rows.compress(mask) for mask in (screens, ~screens))
    return replace(sample, rows=screened), replace(sample, rows=tested)


def _counted_proposals(
    screened: Sample,
    tested: Sample,
    horizon: int,
    method: Method,
    grid: Array | None,
    test: RiskTest,
) -> Iterable[Counted]:
    """Propose on the screening rows, and count on the test rows."""
    if len(screened) == 0 or horizon == 1:
        return []
    if method == "paper":
        assert grid is not None
        return counting.count_suffixes(tested, *paper.propose(screened, horizon, test.alpha, grid))

    return counting.count_each(tested, auto.propose(screened, grid, test, len(tested)))


def _clear_of_scores(verdict: Verdict, tested: Sample) -> Verdict:
    """Every float above the first failure has passed: take the one midway to the next score."""
    if verdict.last_passed is None:
        return verdict
    threshold = -np.inf
    if verdict.first_failed is not None:
        failed = verdict.first_failed.thresholds[0, 0]
        above = next_score_above(tested.confidence, tested.lengths, tested.rows, failed)
        threshold = (
            np.inf if np.isnan(above) or failed == LARGEST else float(between(failed, above))
        )
    thresholds = np.full(verdict.last_passed.thresholds.shape, threshold)
    return verdict._replace(last_passed=verdict.last_passed._replace(thresholds=thresholds))


def _last_passed_rule(verdict: Verdict, n_steps: int, open_ended: bool) -> StoppingRule:
    passed = verdict.last_passed
    thresholds = np.full(n_steps, np.inf) if passed is None else passed.thresholds[0]
    return StoppingRule(thresholds, open_ended=open_ended)


def _as_rule(candidate: Any, traces: Traces, name: str) -> StoppingRule:
    try:
        if not isinstance(candidate, StoppingRule):
            candidate = StoppingRule(candidate, open_ended=traces.lengths is not None)
        check_rule_fits(candidate, traces)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None
    return candidate


def _spelled_out(rule: StoppingRule, traces: Traces) -> Array:
    """The thresholds at every step that needs a test, and a last one for the test of all rows.

    An open-ended rule can cut a sequence short at its own last step, so that step needs a test of
    its own. Steps past the longest test row would only repeat its counts.
    """
    if not rule.open_ended:
        return rule.thresholds
    return rule._thresholds_for(max(rule.n_steps + 1, traces.n_steps), None, "traces")
