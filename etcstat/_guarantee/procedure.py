"""A whole calibration: split the rows, ask a proposer, divide delta, and walk each list."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from etcstat._base.arrays import Array
from etcstat._guarantee.claims import Check, are_marginal
from etcstat._guarantee.columns import share_read, width_for
from etcstat._guarantee.counting import count_each, count_suffixes
from etcstat._guarantee.proposals import Brief, Proposal, Proposer, Screening, Suffixes, vetted
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.single import walk_single
from etcstat._guarantee.split import split
from etcstat._guarantee.walk import Verdict, walk
from etcstat._learned.scorer import Scorer


@dataclass(frozen=True)
class Plan:
    """How to calibrate. It may depend only on the options and the number of rows."""

    propose: Proposer | None = None
    n_screening: int = 0
    single_share: float = 0.0  # Of delta, for one threshold at all steps, which all rows test.
    grid: Array | None = None
    paper: bool = False


@dataclass(frozen=True)
class Walked:
    """One list, after its walk."""

    verdict: Verdict
    tested: Sample  # With the list's own score as the confidence.
    n_screening: int = 0
    scorer: Scorer | None = None

    @cached_property
    def halt_times(self) -> Array:
        passed = self.verdict.last_passed
        return self.tested.halt_times(
            np.full(1, np.inf) if passed is None else passed.thresholds[0]
        )

    @cached_property
    def time_and_cost(self) -> tuple[float, float]:
        """The shares of the time and the cost that the last passed candidate uses."""
        passed, record = self.verdict.last_passed, self.tested.record
        if passed is not None and len(self.tested) > 0:
            share = share_read(record, passed.counts[0].n[0])
            if share is not None:
                return float(share), float(share)
        return self.tested.time_and_cost(self.halt_times)

    @property
    def spent(self) -> float:
        """The one of those two that is to be small."""
        time_used, cost_used = self.time_and_cost
        return time_used if self.tested.record.cost is None else cost_used


@dataclass(frozen=True)
class Walks:
    """All the lists of a calibration. With probability 1 - delta, nothing bad passed in any."""

    lists: Sequence[Walked]
    open_ended: bool
    screening: Screening | None = None
    brief: Brief | None = None

    def cheapest(self) -> Walked:
        """The list whose last passed candidate costs least. The test rows may decide that."""

        finalists = [walked for walked in self.lists if walked.verdict.last_passed is not None]
        if len(finalists) > 1:  # Only then is a cost worth working out.
            return min(reversed(finalists), key=lambda walked: walked.spent)
        return finalists[0] if finalists else self.lists[0]


def run(
    plan: Plan,
    checks: tuple[Check, ...],
    sample: Sample,
    apart: Sample | None,
    rng: np.random.Generator,
) -> Walks:
    """Calibrate on independent rows. If some are given `apart` to screen, all of `sample` test."""
    delta, lists = checks[0].test.delta, []
    open_ended = sample.record.lengths is not None
    single_share = 1.0 if plan.propose is None else min(max(plan.single_share, 0.0), 1.0)
    if single_share > 0:
        assert are_marginal(checks)
        lists.append(Walked(walk_single(sample, checks, plan.grid, single_share * delta), sample))
    if plan.propose is None or single_share == 1:
        return Walks(lists, open_ended)

    if apart is None:
        screened, tested = split(sample, plan.n_screening, rng, paper=plan.paper)
    else:
        screened, tested = apart, sample
    open_ended |= screened.record.lengths is not None
    level, screening = (1 - single_share) * delta, Screening(screened)
    brief = Brief(tuple(c.at_level(level) for c in checks), len(tested), open_ended, plan.grid)
    proposals = plan.propose(screening, brief) if len(screened) else []
    lists += walk_lists(proposals, tested, checks, level, len(screened), open_ended=open_ended)
    lists = lists or [Walked(Verdict(level, 0, None, None), tested, len(screened))]
    return Walks(lists, open_ended, screening, brief)


def walk_lists(
    proposals: Sequence[Proposal],
    tested: Sample,
    checks: Sequence[Check],
    level: float,
    n_screening: int,
    *,
    open_ended: bool,
) -> Iterator[Walked]:
    """Walk each list at its share of `level`."""
    n_steps = tested.record.n_steps
    for proposal in vetted(proposals, None if open_ended else n_steps):
        sample, thresholds = tested.scored_by(proposal.scorer), proposal.thresholds
        if isinstance(proposal, Suffixes):
            starts = range(proposal.first, proposal.last - 1, -1)
            counted = count_suffixes(sample, checks, thresholds, starts)
        else:
            width = width_for(thresholds.shape[1], n_steps, open_ended=open_ended)
            counted = count_each(sample, checks, thresholds, width)
        verdict = walk(counted, checks, proposal.share * level)
        yield Walked(verdict, sample, n_screening, proposal.scorer)
