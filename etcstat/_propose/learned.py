"""The default proposer on a fitted score, with the plain confidence as its rival."""

from dataclasses import replace

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.record import Record, replaced
from etcstat._guarantee.claims import Check, members_of
from etcstat._guarantee.losses import losses_of
from etcstat._guarantee.procedure import Plan
from etcstat._guarantee.proposals import Brief, Proposal, Screening
from etcstat._guarantee.sample import Sample
from etcstat._propose import auto
from etcstat._propose.learning import Aim, fit_scorer

MOST_ROWS = 20_000
SHARE = 0.8


def plan(n: int, checks: tuple[Check, ...], grid: Array | None) -> Plan:
    default = auto.plan(n, checks, grid)
    return default if default.propose is None else replace(default, propose=propose)


def propose(screening: Screening, brief: Brief) -> list[Proposal]:
    record = screening.record(MOST_ROWS)
    fit = fit_scorer(record, [_aim(record, check) for check in brief.checks])
    if fit is None:
        return list(auto.propose(screening, brief))
    rescored = Screening(Sample.of(replaced(record, confidence=fit.out_of_fold)))
    learned = [p._replace(scorer=fit.scorer) for p in _lists(rescored, brief, SHARE)]
    return [*learned, *_lists(screening, brief, 1 - SHARE)]


def _aim(record: Record, check: Check) -> Aim:
    members = members_of(record, check.claim)
    members = np.ones(len(record), bool) if members is None else members
    return Aim(losses_of(record, check.risk.name), members, check.claim.alpha)


def _lists(screening: Screening, brief: Brief, share: float) -> list[Proposal]:
    """The default's lists for this share of the level."""
    if share == 0:
        return []
    checks = tuple(check.at_level(share * check.test.delta) for check in brief.checks)
    proposals = auto.propose(screening, replace(brief, checks=checks))
    return [proposal._replace(share=share * proposal.share) for proposal in proposals]
