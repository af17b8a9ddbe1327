"""Count what whole lists of candidates do to the rows of every claim, lazily and in order."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from etcstat._base.arrays import Array, unreachable_as_nan
from etcstat._guarantee import kernels
from etcstat._guarantee.claims import Check
from etcstat._guarantee.columns import accumulate_halts, spread_over
from etcstat._guarantee.sample import Sample
from etcstat.pvalues._sums import Sums

BATCH = 64
SUFFIX_BATCH_CELLS = 2**19


class Counted(NamedTuple):
    """Consecutive candidates, one in each row, and what they do on the test rows."""

    thresholds: Array
    counts: tuple[Sums, ...]  # For each claim, (candidates, width) arrays as `columns` has them.

    def select(self, candidates: slice) -> "Counted":
        counts = tuple(Sums(*(field[candidates] for field in one)) for one in self.counts)
        return Counted(self.thresholds[candidates], counts)


def count_each(
    sample: Sample, checks: Sequence[Check], candidates: Array, width: int
) -> Iterator[Counted]:
    """Any candidates, one in each row, in `width` columns."""
    for start in range(0, len(candidates), BATCH):
        batch = candidates[start : start + BATCH]
        spread = np.ascontiguousarray(spread_over(batch, width))
        owners, dips = np.nonzero(spread[:-1] < spread[1:])
        dip_starts = np.searchsorted(owners, np.arange(len(batch) + 1))
        arguments = unreachable_as_nan(spread), dips.copy(), dip_starts
        count = partial(_count, sample, kernels.tally_candidates, arguments, spread.shape)
        yield Counted(batch, tuple(map(count, checks)))


def count_suffixes(
    sample: Sample, checks: Sequence[Check], thresholds: Array, starts: range
) -> Iterator[Counted]:
    """For each index in `starts`, which falls by ones, `thresholds` with inf before that index.

    A batch of them takes one pass over the rows.
    """
    width, reachable = len(thresholds), unreachable_as_nan(thresholds)
    size = max(BATCH, SUFFIX_BATCH_CELLS // width)
    for done in range(0, len(starts), size):
        rising = starts[done : done + size][::-1]
        shape = len(rising), width
        count = partial(_count, sample, kernels.tally_suffixes, (reachable, rising[0]), shape)
        suffixes = np.where(np.arange(width) >= np.array(rising)[:, None], thresholds, np.inf)
        yield Counted(suffixes, tuple(map(count, checks))).select(slice(None, None, -1))


def _count(
    sample: Sample,
    kernel: Callable[..., None],
    arguments: tuple[Array | int, ...],
    shape: tuple[int, ...],
    check: Check,
) -> Sums:
    members, (n_candidates, width) = sample.covered_by(check.claim), shape

    def tally_part(part: slice) -> Array:
        tally = np.zeros((n_candidates + 1, width, len(Sums._fields)))
        for block in members.part(part).blocks(check.risk.name):
            kernel(*block, *arguments, tally)
        return tally

    by_step = reduce(np.add, members.in_parts(tally_part))[:-1].cumsum(axis=0)
    by_field = by_step.transpose(2, 0, 1)
    return Sums(accumulate_halts(by_field[0], len(members)), *by_field[1:].cumsum(axis=-1))
