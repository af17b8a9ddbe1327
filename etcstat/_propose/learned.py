"""The default proposer on a fitted score, with the plain confidence as its rival."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from etcstat._base.arrays import Array
from etcstat._data.record import Record, replaced
from etcstat._guarantee.claims import Check, are_marginal, members_of
from etcstat._guarantee.losses import losses_of
from etcstat._guarantee.procedure import Plan
from etcstat._guarantee.proposals import Brief, Proposal, Screening
from etcstat._guarantee.sample import Sample
from etcstat._learned.fit import Aim, fit_scorer
from etcstat._propose import auto

# A fit needs rows and a good part of delta, so marginal control screens on more rows than by
# default, and leaves the single threshold this much of its usual share.
MARGINAL_SHARE, SINGLE_FACTOR = 0.36, 0.5
SHARE_PER_GAIN = 8.0  # How fast the learned list's share grows as its forecast cost falls.


class Leaning(NamedTuple):
    """The learned list's share of the level if the forecasts are even, and its bounds."""

    even: float
    least: float
    most: float


# Out-of-fold scores understate the fit, so it has the benefit of the doubt. But a claim about only
# some rows leaves few losses to learn from and little power to spare, and then the plain list has.
OVERALL, WITH_SUBSETS = Leaning(1.5, 0.5, 0.95), Leaning(0.15, 0.05, 0.85)


def plan(n: int, checks: tuple[Check, ...], grid: Array | None) -> Plan:
    default = auto.plan(n, checks, grid)
    if _has_subsets(checks) or not are_marginal(checks):
        return replace(default, propose=propose)
    n_screening = min(round(MARGINAL_SHARE * n), auto.MAX_SCREENING_ROWS)
    share = default.single_share
    return Plan(propose, n_screening, share if share == 1 else share * SINGLE_FACTOR)


def propose(screening: Screening, brief: Brief) -> list[Proposal]:
    record = screening.record(auto.MAX_SCREENING_ROWS)
    with np.errstate(under="ignore"):
        fit = fit_scorer(record, [_aim(record, check, brief.n_test) for check in brief.checks])
    if fit is None:
        return list(auto.propose(screening, brief))
    rescored = Screening(Sample.of(replaced(record, confidence=fit.out_of_fold)))
    share = _learned_share(screening, rescored, brief)
    learned = [p._replace(scorer=fit.scorer) for p in _lists(rescored, brief, share)]
    return [*learned, *_lists(screening, brief, 1 - share)]


def _learned_share(plain: Screening, rescored: Screening, brief: Brief) -> float:
    """More for the list that is forecast to be cheaper, but always some for the other."""
    before, after = (max(auto.expected_cost(rows, brief), 1e-9) for rows in (plain, rescored))
    even, least, most = WITH_SUBSETS if _has_subsets(brief.checks) else OVERALL
    share = float(np.clip(even + SHARE_PER_GAIN * np.log(before / after), least, most))
    return round(share * 20) / 20  # Few distinct levels, since each needs its own critical counts.


def _has_subsets(checks: tuple[Check, ...]) -> bool:
    return any(check.claim.label is not None or check.claim.cohort is not None for check in checks)


def _aim(record: Record, check: Check, n_test: int) -> Aim:
    members = members_of(record, check.claim)
    members = np.ones(len(record), bool) if members is None else members
    # The fewer test rows a claim has, the further below alpha its risk must be to pass.
    alpha, n_members = check.claim.alpha, max(n_test * members.mean(), 1)
    margin = check.test.sigmas * np.sqrt((1 - alpha) / (alpha * n_members))
    return Aim(losses_of(record, check.risk.name), members, alpha * max(1 - margin, 0.1))


def _lists(screening: Screening, brief: Brief, share: float) -> list[Proposal]:
    """The default's lists for this share of the level."""
    checks = tuple(check.at_level(share * check.test.delta) for check in brief.checks)
    proposals = auto.propose(screening, replace(brief, checks=checks))
    return [proposal._replace(share=share * proposal.share) for proposal in proposals]
