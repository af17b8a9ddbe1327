"""Count the halts and losses of whole families of candidates, lazily and in order."""

from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from etcstat._base.arrays import CHUNK_CELLS, Array, unreachable_as_nan
from etcstat._guarantee import kernels
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.walk import Counted
from etcstat._propose.spacing import LARGEST

BATCH = 32
SUFFIX_BATCH_CELLS = 2**14
SINGLE_THRESHOLD_BATCH = 8192


def count_each(sample: Sample, candidates: Array) -> Iterator[Counted]:
    """Any candidates, one in each row."""

    def tally(bars: Array, part: slice) -> Array:
        arrays = sample.confidence, sample.losses, sample.lengths, sample.rows[part]
        return kernels.tally_candidates(*arrays, bars, np.fmin.accumulate(bars))

    for start in range(0, len(candidates), BATCH):
        batch = candidates[start : start + BATCH]
        parts = sample.in_parts(partial(tally, unreachable_as_nan(batch)))
        yield _accumulated(batch, reduce(np.add, parts))


def count_suffixes(sample: Sample, thresholds: Array, starts: range) -> Iterator[Counted]:
    """For each index in `starts`, which falls by ones, `thresholds` with inf before that index.

    All of them together cost O(nT + T^2).
    """
    width, bars = len(thresholds), unreachable_as_nan(thresholds)
    halts, batch = np.full(len(sample), width - 1), max(BATCH, SUFFIX_BATCH_CELLS // width)

    def tally(start: int, stop: int, part: slice) -> Array:
        arrays = sample.confidence, sample.losses, sample.lengths, sample.rows[part]
        return kernels.tally_suffixes(*arrays, halts[part], bars, start, stop)

    for stop in range(width - 1, starts.stop + 1, -batch):
        start = max(stop - batch, starts.stop + 1)
        tallies = reduce(np.add, sample.in_parts(partial(tally, start, stop))).cumsum(axis=0)
        firsts = np.arange(min(stop - 1, starts.start), start - 1, -1)
        in_suffix = np.arange(width) >= firsts[:, None]
        tallies = tallies[firsts - start]
        tallies[~in_suffix] = 0
        yield _accumulated(np.where(in_suffix, thresholds, np.inf), tallies)


def count_single_thresholds(sample: Sample, grid: Array | None) -> Iterator[Counted]:
    """One threshold for all steps, from the largest down, counted over all rows in one sort.

    Without a grid the sequence is every float64. Only infinity and the values at which the counts
    change are listed; each stands for the floats from it down to the next.
    """
    values, losses, gains = _loss_changes(sample)
    if grid is None:
        # An infinite confidence reaches every threshold but infinity itself.
        finite = np.minimum(values, LARGEST)
        thresholds = np.append(np.inf, np.unique(finite)[::-1])
    else:
        thresholds = grid[::-1]
    for start in range(0, len(thresholds), SINGLE_THRESHOLD_BATCH):
        batch = thresholds[start : start + SINGLE_THRESHOLD_BATCH, None]
        n_reached = np.where(batch == np.inf, 0, len(values) - np.searchsorted(values, batch))
        yield Counted(
            np.broadcast_to(batch, (len(batch), sample.confidence.shape[1])),
            np.full(batch.shape, float(len(sample))),
            losses[n_reached],
            gains[n_reached],
        )


def _loss_changes(sample: Sample) -> tuple[Array, Array, Array]:
    """Sorted thresholds, and the losses and gains once 0, 1, ... of the largest are reached."""

    def find(part: slice) -> list[Array]:
        rows = sample.rows[part]  # The kernel reserves room for every cell, so go by chunks.
        chunks = np.array_split(rows, 1 + len(rows) * sample.confidence.shape[1] // CHUNK_CELLS)
        return [
            kernels.loss_changes(sample.confidence, sample.losses, sample.lengths, chunk)
            for chunk in chunks
        ]

    changes = np.concatenate([chunk for part in sample.in_parts(find) for chunk in part])
    values, old, new = changes.take(np.argsort(changes[:, 0]), axis=0).T
    losses = np.append(0, (np.maximum(new, 0) - np.maximum(old, 0))[::-1]).cumsum()
    return values.copy(), losses, losses - np.append(0, (new - old)[::-1]).cumsum()


def _accumulated(thresholds: Array, tally: Array) -> Counted:
    totals = tally.cumsum(axis=1)
    channels = kernels.HALTS, kernels.LOSSES, kernels.GAINS
    return Counted(thresholds, *(totals[..., channel] for channel in channels))
