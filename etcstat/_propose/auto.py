"""The default proposer: rules that spend losses where they save the most, safest first.

docs/earliness.md explains each stage.
"""

import math

import numpy as np

from etcstat._base.arrays import Array
from etcstat._guarantee.claims import Check, are_marginal
from etcstat._guarantee.procedure import Plan
from etcstat._guarantee.proposals import Brief, Ladder, Screening
from etcstat._propose.binned import Binned
from etcstat._propose.ladders import Candidates, ladder

CONDITIONAL_SHARE, MARGINAL_SHARE = 0.28, 0.22  # Of the rows, for screening.
ROWS_PER_ROOT = 10  # A marginal ladder learns little from more than this many times sqrt(n).
MAX_SCREENING_ROWS = 6_000

# The single threshold's share of delta, by how many times over the rows would suffice to certify
# a rule without a loss. With few, none can be spared to screen. With very many, screening is cheap.
SINGLE_SHARES = ((2.5, 1.0), (10, 0.6), (1000, 0.3), (math.inf, 0.0))


def plan(n: int, checks: tuple[Check, ...], grid: Array | None) -> Plan:
    if not are_marginal(checks):
        return Plan(propose, min(round(CONDITIONAL_SHARE * n), MAX_SCREENING_ROWS), grid=grid)
    plenty = n * math.log1p(-checks[0].claim.alpha) / math.log(checks[0].test.delta)
    single_share = next(share for limit, share in SINGLE_SHARES if plenty < limit)
    size = min(MARGINAL_SHARE * n, ROWS_PER_ROOT * math.sqrt(n), MAX_SCREENING_ROWS)
    return Plan(propose, round(size), single_share, grid)


def propose(screening: Screening, brief: Brief) -> list[Ladder]:
    if (found := _candidates(screening, brief)) is None:
        return []
    binned, candidates = found
    thresholds = binned.thresholds(candidates.cuts)
    if brief.open_ended and are_marginal(brief.checks):
        thresholds[:, -1] = thresholds[:, -2]  # For sequences longer than any screening row.
    is_new = np.append(True, (thresholds[1:] != thresholds[:-1]).any(axis=1))[: len(thresholds)]
    return [Ladder(thresholds[is_new])]


def expected_cost(screening: Screening, brief: Brief) -> float:
    """The share of the cost that the certified rule would likely spend."""
    found = _candidates(screening, brief)
    return 1.0 if found is None else found[1].expected_cost()


def _candidates(screening: Screening, brief: Brief) -> tuple[Binned, Candidates] | None:
    record = screening.record(MAX_SCREENING_ROWS)
    if record.n_steps == 1:
        return None
    with np.errstate(under="ignore"):
        binned = Binned.of(record, brief.grid)
        return binned, ladder(record, binned, brief)
