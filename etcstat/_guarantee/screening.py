"""The border between the guarantee and a proposer: what goes out, and what may come back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.checks import PValue
from etcstat._data.record import (
    FIELDS,
    Record,
    evenly_spaced,
    first_steps,
    lengths_of,
    replaced,
    select_rows,
)
from etcstat._guarantee.bins import GridBins
from etcstat._guarantee.counting import Counted, count_each, count_suffixes, width_for
from etcstat._guarantee.losses import losses_of
from etcstat._guarantee.risks import Hypotheses
from etcstat._guarantee.sample import Sample
from etcstat._learned.scorer import Scorer

FEW_NEW = 0.15  # Of the labels so far.
_HIDDEN = [name for name, field in FIELDS.items() if not field.is_shown]


@dataclass(frozen=True, kw_only=True)
class Screening:
    """All that a proposer is given. It holds copies of screening rows, and no way to other rows."""

    record: Record  # As many of the rows as the method asks for.
    bins: GridBins | None = None  # All of them, on the grid, if the method asks for that.
    hypotheses: Hypotheses
    level: float  # What the proposer's lists share.
    n_test: int
    open_ended: bool
    grid: Array | None

    @property
    def rows_per_group(self) -> int:
        """The groups take turns in `record`, and each gives this many rows."""
        groups = self.record.groups
        return 1 if groups is None else max(int(np.count_nonzero(groups == 0)), 1)

    def at_most(self, n_rows: int) -> "Screening":
        rows = evenly_spaced(len(self.record), n_rows)
        return replace(self, record=select_rows(self.record, rows))


class CandidateSequence(NamedTuple):
    """A list of candidates, one in each row of `thresholds`, and its share of the level."""

    thresholds: Array
    share: float = 1.0
    scorer: Scorer | None = None  # What the thresholds apply to, if not the confidence.
    n_likely: int | None = None  # The rest are counted only if these all pass. It saves only time.

    @property
    def n_candidates(self) -> int:
        return len(self.thresholds)

    def counted(
        self, tested: Sample, hypotheses: Hypotheses, open_ended: bool
    ) -> Iterator[Counted]:
        width = width_for(self.thresholds.shape[1], tested.record.n_steps, open_ended=open_ended)
        n_likely = self.n_candidates if self.n_likely is None else self.n_likely
        for part in self.thresholds[:n_likely], self.thresholds[n_likely:]:
            yield from count_each(tested, hypotheses, part, width)


class Suffixes(NamedTuple):
    """A list of `thresholds` with inf before each index from `first` down to `last`."""

    thresholds: Array
    first: int
    last: int
    share: float = 1.0
    scorer: Scorer | None = None

    @property
    def starts(self) -> range:
        return range(self.first, self.last - 1, -1)

    @property
    def n_candidates(self) -> int:
        return len(self.starts)

    def counted(
        self, tested: Sample, hypotheses: Hypotheses, open_ended: bool
    ) -> Iterator[Counted]:
        return count_suffixes(tested, hypotheses, self.thresholds, self.starts)


Proposal: TypeAlias = CandidateSequence | Suffixes


def nothing(*options: object) -> int:
    return 0


def all_that_can_lose(screening: Screening) -> Array:
    worst, best = (losses_of(screening.record, "net", best_case=case) for case in (False, True))
    is_open = (worst != best).any(axis=1)
    return if_worth_a_round(np.flatnonzero(is_open), np.count_nonzero(worst.any(axis=1) & ~is_open))


def if_worth_a_round(rows: Array, n_known: int | np.integer[Any]) -> Array:
    """A few more screening labels would change little, and may be those that nobody can give."""
    return rows if len(rows) > FEW_NEW * n_known else rows[:0]


@dataclass(frozen=True, kw_only=True)
class Method:
    """How candidates come about. Sizes and shares depend only on n, the claims and delta."""

    name: str
    propose: Callable[[Screening], Sequence[Proposal]] | None = None
    n_screening: Callable[[int, Hypotheses, float], int] = nothing
    # Of delta, for one threshold at all steps, which all rows test. It has all without `propose`.
    single_share: Callable[[int, Hypotheses, float], float] = nothing
    most_rows: int = 0  # That are copied into `Screening.record`.
    most_rows_of_groups: int = 0  # That the screening groups give together, if more than one each.
    reads_bins: bool = False
    # The places in `Screening.record` whose labels it wants next. By default, all that can matter.
    ask: Callable[[Screening], Array] = all_that_can_lose
    grid: Array | None = None  # Unless the user gives one.
    pvalues: tuple[PValue, ...] = ()  # The tests that it prefers, unless the user names one.


def copied(screened: Sample, most_rows: int) -> Record:
    """Up to `most_rows` of the rows, without a trace of any other."""
    rows = screened.rows[evenly_spaced(len(screened), most_rows)]
    record = select_rows(screened.record, rows, without=_HIDDEN)
    own: dict[str, Any] = {}
    for name, values in vars(record).items():
        if values is not None and FIELDS[name].type == "mask" and not values.any():
            own[name] = None  # An empty mask would tell that other rows are marked.
        elif values is not None and FIELDS[name].per == "step":
            own[name] = values.copy()
    if (groups := screened.record.groups) is not None:  # Each is named by the place of a row.
        _, firsts, codes = np.unique(groups[rows], return_index=True, return_inverse=True)
        own["groups"] = firsts[codes]
    return replaced(record, **own)


def cropped(screened: Sample) -> Sample:
    """Without the steps past the longest of these rows, whose number a test row may have set."""
    if screened.record.lengths is None:
        return screened
    longest = int(lengths_of(screened.record, screened.rows).max(initial=1))
    return replace(screened, record=first_steps(screened.record, longest))


def vetted(proposals: Sequence[Proposal], n_steps: int | None) -> Iterator[Proposal]:
    """Copies whose shares sum to at most 1, and which mean to a rule what they mean to counting.

    `n_steps` is the length of every sequence, or None if the rule is to be open-ended.
    """
    usable = [proposal for proposal in proposals if 0 < proposal.share < np.inf]
    total = max(1.0, sum(proposal.share for proposal in usable))
    for proposal in usable:
        thresholds = np.array(proposal.thresholds, np.float64)
        thresholds[np.isnan(thresholds)] = np.inf
        width, share = thresholds.shape[-1], proposal.share / total
        assert width == (n_steps or max(width, 1)), "A candidate has the wrong number of steps."
        if isinstance(proposal, Suffixes):
            thresholds[-1] = np.inf  # Their last column counts no halts, so it must cause none.
            first, last = min(proposal.first, width - 2), max(proposal.last, 0)
            yield Suffixes(thresholds, first, last, share, proposal.scorer)
        else:
            yield CandidateSequence(thresholds, share, proposal.scorer, proposal.n_likely)
