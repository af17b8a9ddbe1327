"""Calibrate a rule, or certify or bound one of your own."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from etcstat._base.arrays import Array, as_floats, read_only
from etcstat._base.checks import (
    CONTROLS,
    METHODS,
    Control,
    MethodName,
    RiskName,
    check_alpha,
    check_choice,
    check_share,
    check_type,
    check_workers,
    make_rng,
)
from etcstat._checks.asked import (
    check_tests_are_fixed,
    warn_if_asked_otherwise,
    warn_of_another_split,
)
from etcstat._checks.fit import check_screening, check_whole_rows
from etcstat._checks.misread import refuse_misread
from etcstat._checks.order import check_order
from etcstat._checks.repeats import check_no_repeats
from etcstat._data.labels import n_unjudged
from etcstat._guarantee.asking import rows_in_the_way
from etcstat._guarantee.procedure import Procedure
from etcstat._guarantee.promise import Claim, as_claims, spelt_as_recorded
from etcstat._guarantee.risks import check_worst_case_is_safe, hypotheses_for
from etcstat._guarantee.screening import Method
from etcstat._measure.diagnosis import warn_if_off_the_papers_grid
from etcstat._propose import check_serves, method_named
from etcstat.certificate import Certificate, certificates_of
from etcstat.pvalues._significance import TestChoice
from etcstat.rule import StoppingRule, as_rule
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
    pvalue: TestChoice | None = None,
    seed: Seed = 0,
    workers: int = 1,
) -> Certificate:
    """Find a rule that stops early and whose risk is at most `alpha`, with probability 1 - `delta`.

    Parameters
    ----------
    traces : Traces
        Independent sequences (or groups) like those to come, which the model was not trained on.
    alpha : float
        The tolerated risk, such as 0.1. With ``risk="net"``, 0 means no worse than the full input.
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
    pvalue : str or callable, optional
        A test of `etcstat.pvalues`, or its name, such as "hoeffding-bentkus". Any other function is
        called as ``pvalue(sums, alpha)`` with `etcstat.pvalues.Sums`, and returns a p-value for
        each entry. The promise then rests on that test.
        By default, the one that suits the values that the loss can take.
    seed : int, Generator or None, default 0
        For the split, and the draw from each group. These also depend on the confidences, so other
        rows or another score get another split. None draws a seed, which the certificate records.
        Keeping the best of several seeds voids the guarantee.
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
    procedure = procedure_for(
        traces,
        check_alpha(alpha),
        delta,
        control,
        risk,
        also,
        method=method,
        screening=screening,
        grid=grid,
        pvalue=pvalue,
        workers=workers,
    )
    check_rows(traces, procedure, seed)
    recorded_seed, rng = seeded(seed)
    if screening is None and not isinstance(seed, Integral):
        warn_of_another_split(traces, "a seed that is not an integer")
    wanted = None
    if n_unjudged(traces):
        wanted = procedure.labels_wanted(traces, deepcopy(rng), rows_in_the_way)
        if isinstance(seed, Integral):
            warn_if_asked_otherwise(traces, procedure, int(seed), wanted)
    calibration = procedure.calibrate(traces, rng)
    return next(certificates_of([calibration], procedure, traces, recorded_seed, wanted))


def certify(
    candidates: Iterable[StoppingRule | ArrayLike],
    traces: Traces,
    *,
    alpha: float,
    delta: float = 0.01,
    control: Control = "conditional",
    risk: RiskName | None = None,
    also: Iterable[Claim] = (),
    pvalue: TestChoice | None = None,
    seed: Seed = 0,
) -> Certificate:
    """Test your own rules in order, and certify the last before the first that fails.

    If probes have a price, it is the cheapest of those before that one.

    Parameters
    ----------
    candidates : iterable of StoppingRule or of array_like
        Rules or vectors of thresholds, safest first. They and their order must be chosen without
        looking at `traces`. A list or an array is counted together, which is faster. A generator
        is read no further than the first failure.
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
    >>> rules = ([bar] * traces.n_steps for bar in (0.99, 0.9, 0.1))
    >>> etcstat.certify(rules, traces, alpha=0.1, control="marginal").n_passed
    2
    """
    alpha = check_alpha(alpha)
    procedure = procedure_for(traces, alpha, delta, control, risk, also, pvalue=pvalue)
    procedure = replace(procedure, method=Method(name="given"))
    if not isinstance(candidates, Iterable) or isinstance(candidates, str | set | frozenset):
        raise TypeError(
            f"candidates must be an ordered collection of rules, not {type(candidates).__name__}. "
            "For one rule, pass [rule]."
        )
    check_rows(traces, procedure, seed)
    recorded_seed, rng = seeded(seed)
    given: list[StoppingRule | _Vector] = []

    def batches() -> Iterator[Sequence[StoppingRule | _Vector]]:
        for batch in _in_batches(candidates, traces):
            given.extend(batch)
            yield batch

    calibration = procedure.certify(batches(), traces, rng)
    certificate = next(certificates_of([calibration], procedure, traces, recorded_seed))
    if calibration.chosen.last_passed is None:
        return certificate
    # The chosen rule keeps what it knows of its score and steps, where the traces say nothing.
    chosen = next(
        r
        for r in given[calibration.chosen.n_passed - 1 :: -1]
        if np.array_equal(r.thresholds, calibration.thresholds)
    )
    score, step_names = traces.score or chosen.score, traces.step_names or chosen.step_names
    return replace(certificate, rule=replace(certificate.rule, score=score, step_names=step_names))


def least_alpha(
    rule: StoppingRule | ArrayLike,
    traces: Traces,
    *,
    delta: float = 0.01,
    control: Control = "conditional",
    risk: RiskName | None = None,
    pvalue: TestChoice | None = None,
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
    procedure = procedure_for(traces, None, delta, control, risk, pvalue=pvalue)
    check_rows(traces, replace(procedure, method=Method(name="given")), seed)
    return procedure.least_alpha(_as_rule(rule, traces, "rule"), traces, seeded(seed)[1])


def procedure_for(
    traces: Traces,
    alpha: float | None,
    delta: float,
    control: Control,
    risk: RiskName | None,
    also: Iterable[Claim] | None = (),
    *,
    method: MethodName = "auto",
    screening: Traces | None = None,
    grid: Any = None,
    pvalue: TestChoice | None = None,
    workers: int = 1,
) -> Procedure:
    """Check the options against the traces. Without `alpha`, the test rows are to find it."""
    check_type(traces, "traces", Traces)
    delta, control = check_share(delta, "delta"), check_choice(control, "control", CONTROLS)
    claims = tuple(spelt_as_recorded(claim, traces) for claim in as_claims(also))
    marginal = control == "marginal" and all(claim.control == "marginal" for claim in claims)
    name = _as_method_name(method, marginal=marginal, has_grid=grid is not None)
    probes, grouped = traces.probe_cost is not None, traces.groups is not None
    chosen = method_named(name, marginal=marginal, probes=probes, grouped=grouped)
    hypotheses = hypotheses_for(traces, alpha, control, risk, claims, pvalue, chosen.pvalues)
    check_serves(name, hypotheses)
    check_worst_case_is_safe(hypotheses, traces, delta)
    check_tests_are_fixed(hypotheses, traces, delta)
    if screening is not None:
        check_type(screening, "screening", Traces)
        check_screening(screening, traces, hypotheses)
    if grid is None and chosen.grid is not None:
        warn_if_off_the_papers_grid(traces)
    return Procedure(
        hypotheses=hypotheses,
        delta=delta,
        method=chosen,
        screening_rows=screening,
        grid=chosen.grid if grid is None else _as_grid(grid),
        workers=check_workers(workers),
        grouped=traces.groups is not None,
        labelled=traces.labels is not None or all(claim.label is None for claim in claims),
    )


def check_rows(traces: Traces, procedure: Procedure, seed: Seed) -> None:
    """Refuse rows that look misread, repeat, or that this seed would not draw from at random."""
    risks = {hypothesis.risk.name for hypothesis in procedure.hypotheses}
    refuse_misread(traces, reads_grades=risks != {"disagreement"})
    check_no_repeats(traces, procedure.screening_rows)
    is_split = procedure.screening_rows is None and procedure.method.propose is not None
    if is_split or traces.groups is not None:
        check_order(traces, seed)


def seeded(seed: Seed) -> tuple[int | None, np.random.Generator]:
    """The number that would repeat this run, unless `seed` is a generator, and a generator."""
    if seed is None:
        seed = secrets.randbits(53)  # JSON readers keep this many bits.
    return int(seed) if isinstance(seed, Integral) else None, make_rng(seed)


def _as_method_name(method: Any, *, marginal: bool, has_grid: bool) -> MethodName:
    name = check_choice(method, "method", METHODS)
    if name == "single" and not marginal:
        raise ValueError(
            'method="single" gives marginal control only. Pass control="marginal", also in '
            'each claim, or use method="auto".'
        )
    if name == "learned" and has_grid:
        raise ValueError(
            'grid lists thresholds for the confidence, but method="learned" sets them on a '
            'score of its own. Leave grid out, or use method="auto".'
        )
    return name


def _as_grid(grid: Any) -> Array:
    values = as_floats(grid, "grid").astype(np.float64)
    if values.ndim != 1 or np.isnan(values).any() or not (values < np.inf).any():
        raise ValueError("grid must be a flat list of thresholds, with no NaN and some below inf.")
    return read_only(np.unique(values[values < np.inf]))


class _Vector(NamedTuple):
    """A candidate that is only thresholds. Making a whole rule takes longer than counting it."""

    thresholds: Array
    open_ended: bool
    scorer: None = None
    score: None = None
    step_names: None = None


def _in_batches(candidates: Any, traces: Traces) -> Iterator[Sequence[StoppingRule | _Vector]]:
    """The checked candidates. A bad one raises only once all those before it have been taken."""
    # Any other iterable may do work, or have effects, when it is read.
    is_at_hand = isinstance(candidates, list | tuple | np.ndarray)
    if is_at_hand and (vectors := _as_vectors(candidates, traces)):
        yield vectors
        return
    batch = []
    for index, candidate in enumerate(candidates):
        try:
            batch.append(_as_rule(candidate, traces, f"candidates[{index}]"))
        except Exception:
            yield batch
            raise
        if not is_at_hand:
            yield [batch.pop()]
    yield batch


def _as_vectors(candidates: Any, traces: Traces) -> list[_Vector]:
    """The rows of a faultless table of thresholds, or none if the candidates are anything else."""
    if any(isinstance(candidate, StoppingRule) for candidate in candidates):
        return []
    with suppress(TypeError, ValueError):
        table = as_floats(candidates, "candidates").astype(np.float64)
        if table.ndim == 2 and len(table) > 0 and not np.isnan(table).any():
            first = _as_rule(table[0], traces, "candidates[0]")  # If it fits, they all do.
            return [_Vector(row, first.open_ended) for row in table]
    return []


def _as_rule(candidate: Any, traces: Traces, name: str) -> StoppingRule:
    check_whole_rows(rule := as_rule(candidate, traces, name), traces)
    return rule
