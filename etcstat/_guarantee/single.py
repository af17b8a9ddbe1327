"""The list that needs no screening: one threshold for all steps, from the largest down."""

from collections.abc import Iterator, Sequence

import numpy as np

from etcstat._base import spacing
from etcstat._base.arrays import Array
from etcstat._data.record import lengths_of
from etcstat._guarantee import kernels
from etcstat._guarantee.claims import Check
from etcstat._guarantee.counting import Counted, count_each
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.walk import Verdict, walk
from etcstat.pvalues._sums import Sums

BATCH = 8192


def walk_single(
    sample: Sample, checks: Sequence[Check], grid: Array | None, level: float
) -> Verdict:
    """Walk down the grid, or without one down every float64. All claims must be marginal."""
    verdict = walk(count_single(sample, checks, grid), checks, level)
    if grid is not None or verdict.last_passed is None:
        return verdict

    # Every float above the first failure has passed, so take one that is clear of the scores.
    if verdict.first_failed is None:
        moved = -np.inf
    else:
        failed = verdict.first_failed.thresholds[0, 0]
        moved = spacing.clear_above(_least_scores_from(sample, failed))
        if not moved > failed:
            return verdict
    width = sample.record.n_steps
    recounted = walk(count_each(sample, checks, np.full((1, width), moved), width), checks, level)
    return verdict._replace(last_passed=recounted.last_passed or verdict.last_passed)


def count_single(sample: Sample, checks: Sequence[Check], grid: Array | None) -> Iterator[Counted]:
    """The counts over all of each claim's rows, from one sort.

    Without a grid, only infinity and the values at which some count changes are listed. Each stands
    for the floats from it down to the next.
    """
    members = [sample.covered_by(check.claim) for check in checks]
    changes = [_loss_changes(rows, check) for rows, check in zip(members, checks, strict=True)]
    if grid is None:
        # An infinite confidence reaches every threshold but infinity itself.
        finite = np.minimum(np.concatenate([values for values, _ in changes]), spacing.LARGEST)
        grid = np.append(np.unique(finite), np.inf)
    for start in range(0, len(grid), BATCH):
        batch, counts = grid[::-1][start : start + BATCH, None], []
        for rows, (values, sums) in zip(members, changes, strict=True):
            n_reached = np.where(batch == np.inf, 0, len(values) - np.searchsorted(values, batch))
            counts.append(Sums(np.full(batch.shape, float(len(rows))), *sums[:, n_reached]))
        yield Counted(np.broadcast_to(batch, (len(batch), sample.record.n_steps)), tuple(counts))


def _loss_changes(sample: Sample, check: Check) -> tuple[Array, Array]:
    """Sorted thresholds, and the losses, gains and squares after the top 0, 1, ... of them."""

    def find(part: slice) -> Array:
        found = [np.empty((0, 3))]
        for block in sample.part(part).blocks(check.risk.name):
            room = np.empty((block.confidence.size, 3))
            found.append(room[: kernels.loss_changes(*block, room)].copy())
        return np.concatenate(found)

    def fields(losses: Array) -> Array:
        squares = np.ceil(losses**2 * kernels.UNITS) / kernels.UNITS
        return np.array([np.maximum(losses, 0), np.maximum(-losses, 0), squares])

    changes = np.concatenate(sample.in_parts(find))
    values, old, new = changes.take(np.argsort(changes[:, 0]), axis=0).T
    sums = np.zeros((3, len(values) + 1))
    np.cumsum((fields(new) - fields(old))[:, ::-1], axis=1, out=sums[:, 1:])
    return values.copy(), sums


def _least_scores_from(sample: Sample, lowest: float) -> Array:
    """The first few distinct scores from `lowest` up at which a row could be cut short."""
    least, lengths = (
        np.full(spacing.LONGEST_TIE + 1, np.nan),
        lengths_of(sample.record, sample.rows),
    )
    kernels.least_scores(sample.record.confidence, sample.rows, lengths, lowest, least)
    return least[~np.isnan(least)]
