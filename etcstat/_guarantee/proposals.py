"""The border between the guarantee and a proposer: what goes out, and what may come back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.checks import RiskName
from etcstat._data.record import Record, first_steps, lengths_of, select_rows
from etcstat._guarantee.claims import Check
from etcstat._guarantee.sample import Block, Sample
from etcstat._learned.scorer import Scorer


class Screening:
    """The screening rows, numbered from 0. They are only ever handed out as copies."""

    def __init__(self, sample: Sample) -> None:
        if sample.record.lengths is not None:  # A test row may have set the number of columns.
            longest = int(lengths_of(sample.record, sample.rows).max(initial=1))
            sample = replace(sample, record=first_steps(sample.record, longest))
        self._sample = sample

    def __len__(self) -> int:
        return len(self._sample)

    def lengths(self) -> Array:
        return lengths_of(self._sample.record, self._sample.rows)

    def record(self, most: int) -> Record:
        """The rows, or if there are more than `most`, that many at even distances."""
        size = min(most, len(self))
        spaced = np.arange(size) * len(self) // size
        return select_rows(self._sample.record, self._sample.rows[spaced])

    def read(self, rows: Array, risk: RiskName, work: Callable[[int, Block], object]) -> None:
        """Call `work` on blocks of these rows, with their positions, maybe in several threads."""
        chosen = self._sample.part(rows)

        def read_part(part: slice) -> None:
            position = part.start
            for block in chosen.part(part).blocks(risk):
                work(position, block)
                position += len(block.lengths)

        chosen.in_parts(read_part)


@dataclass(frozen=True)
class Brief:
    """All that a proposer may know of the test to come. Of the test rows, that is their number."""

    checks: tuple[Check, ...]  # At the level that the proposer's lists share.
    n_test: int
    open_ended: bool
    grid: Array | None


class Ladder(NamedTuple):
    """A list of candidates, one in each row of `thresholds`, and its share of the level."""

    thresholds: Array
    share: float = 1.0
    scorer: Scorer | None = None  # What the thresholds apply to, if not the confidence.


class Suffixes(NamedTuple):
    """A list of `thresholds` with inf before each index from `first` down to `last`."""

    thresholds: Array
    first: int
    last: int
    share: float = 1.0
    scorer: Scorer | None = None


Proposal: TypeAlias = Ladder | Suffixes
Proposer: TypeAlias = Callable[[Screening, Brief], Sequence[Proposal]]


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
            yield Ladder(thresholds, share, proposal.scorer)
