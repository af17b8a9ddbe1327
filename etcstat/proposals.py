"""The first stage of a calibration on its own: from screening rows to candidates."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from etcstat._base.checks import (
    Control,
    MethodName,
    RiskName,
    check_alpha,
    check_count,
    check_type,
    make_rng,
)
from etcstat._guarantee.counting import suffixes_of
from etcstat._guarantee.procedure import Procedure
from etcstat._guarantee.promise import Claim
from etcstat._guarantee.screening import CandidateSequence, Proposal, Suffixes
from etcstat.calibration import procedure_for
from etcstat.pvalues._significance import TestChoice
from etcstat.rule import StoppingRule
from etcstat.traces import Traces

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from etcstat._base.checks import Seed


def propose(
    screening: Traces,
    *,
    alpha: float,
    n: int | None = None,
    delta: float = 0.01,
    control: Control = "conditional",
    method: MethodName = "auto",
    risk: RiskName | None = None,
    also: Iterable[Claim] = (),
    grid: ArrayLike | None = None,
    pvalue: TestChoice | None = None,
    seed: Seed = 0,
) -> list[StoppingRule]:
    """The candidate rules of a method, in the order in which to test them.

    They promise nothing until `certify`, or a test of your own, has passed them on other sequences.

    Parameters
    ----------
    screening : Traces
        The sequences that choose the candidates. None of them, and none of their groups, may be
        among the test rows.
    alpha, delta, control, risk, also, grid, pvalue
        As for `calibrate`. They describe the test that the candidates are meant to pass.
    n : int, optional
        The number of test rows, or of their groups. "auto" and "learned" need it, since more rows
        can certify bolder rules. A wrong number costs earliness, never validity.
    method : {"auto", "learned", "single", "paper"}, default "auto"
        "auto" gives its main list, without the single thresholds that `calibrate` may test beside
        it. "learned" gives the rules on the fitted score, or plain ones if there is nothing to
        learn. "paper" gives the suffixes of its screened thresholds, from the shortest. Under
        marginal control it gives the grid from the top, as does "single", which needs a `grid`.
    seed : int, Generator or None, default 0
        For the draw from each group. It matters only with groups.

    Returns
    -------
    list of StoppingRule
        It is empty if the method finds no rule worth testing.

    See Also
    --------
    certify : The second stage, which tests the candidates in order.
    count : What each candidate does on the test rows, for a test of your own.

    Examples
    --------
    >>> import etcstat
    >>> screening, test = etcstat.datasets.fashion_mnist().split(0.5)
    >>> candidates = etcstat.propose(screening, alpha=0.1, method="paper")
    >>> [rule.first_step for rule in candidates[:3]]
    [27, 26, 25]
    >>> etcstat.certify(candidates, test, alpha=0.1).stops_early
    True
    """
    check_type(screening, "screening", Traces)
    alpha = check_alpha(alpha)
    procedure = procedure_for(
        screening, alpha, delta, control, risk, also, method=method, grid=grid, pvalue=pvalue
    )
    if n is None and method in ("auto", "learned"):
        raise TypeError(
            f'method="{method}" fits its candidates to the number of test rows. Pass n=len(test), '
            "or with groups, the number of test groups."
        )
    n_test = 0 if n is None else check_count(n, "n")
    rng = make_rng(seed)
    if procedure.method.propose is None:
        return _as_rules(_single_thresholds(procedure, screening.n_steps), screening)
    proposals = replace(procedure, screening_rows=screening).proposals(n_test, rng)
    return _as_rules(proposals[0], screening) if proposals else []


def _single_thresholds(procedure: Procedure, n_steps: int) -> CandidateSequence:
    if procedure.grid is None:
        raise ValueError(
            'method="single" tests every float64 from the top, which are too many to list. Pass '
            "the thresholds that you want as grid=."
        )
    return CandidateSequence(procedure.grid[::-1, None].repeat(n_steps, axis=1))


def _as_rules(proposal: Proposal, screening: Traces) -> list[StoppingRule]:
    candidates = proposal.thresholds
    if isinstance(proposal, Suffixes):
        candidates = suffixes_of(proposal.thresholds, proposal.starts)
    return [
        StoppingRule(
            thresholds,
            open_ended=screening.lengths is not None,
            score=screening.score,
            step_names=screening.step_names,
            scorer=proposal.scorer,
        )
        for thresholds in candidates
    ]
