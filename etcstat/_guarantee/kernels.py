"""Kernels that apply thresholds to rows and count what happens.

A tally has shape (..., width, 3): the halts, losses and gains at each step. A row that is not cut
short counts in the last column. Thresholds arrive with NaN in place of infinity, because no
confidence reaches NaN, not even an infinite one.
"""

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.jit import kernel

HALTS, LOSSES, GAINS = 0, 1, 2

Index = int | np.uint64  # An unsigned index needs no check for wrapping around.


@kernel
def halt_times(confidence: Array, lengths: Array, rows: Array, thresholds: Array) -> Array:
    """The step, from 1, at which each row stops."""
    times = np.empty(len(rows), np.int64)
    for i, row in enumerate(rows):
        length = time = lengths[row]
        for step in range(min(length - 1, len(thresholds))):  # No early exit, so it vectorises.
            time = min(time, step + 1 if confidence[row, step] >= thresholds[step] else length)
        times[i] = time
    return times


@kernel
def _add(tally: Array, candidate: Index, step: Index, loss: float) -> None:
    tally[candidate, step, HALTS] += 1.0
    if loss != 0:
        tally[candidate, step, LOSSES if loss > 0 else GAINS] += abs(loss)


@kernel
def tally_candidates(
    confidence: Array, losses: Array, lengths: Array, rows: Array, candidates: Array, lowest: Array
) -> Array:
    """Tally the candidates, reading each row once for all of them.

    Row j of `lowest` is the least threshold of candidates 0 to j at each step. Later candidates are
    mostly bolder and halt first, so one comparison passes over most cells.
    """
    n_candidates, width = candidates.shape
    tally, waiting = np.zeros((n_candidates, width, 3)), np.empty(n_candidates, np.uint64)
    for row in rows:
        n_waiting = n_candidates
        for index in range(n_candidates):
            waiting[index] = index
        for step in range(min(lengths[row], width) - 1):
            score = confidence[row, step]
            if score >= lowest[waiting[n_waiting - 1], step]:
                kept = 0
                for index in range(n_waiting):
                    if score >= candidates[waiting[index], step]:
                        _add(tally, waiting[index], step, float(losses[row, step]))
                    else:
                        waiting[kept] = waiting[index]
                        kept += 1
                n_waiting = kept
                if n_waiting == 0:
                    break
        for index in range(n_waiting):
            tally[waiting[index], width - 1, HALTS] += 1.0
    return tally


@kernel
def tally_suffixes(
    confidence: Array,
    losses: Array,
    lengths: Array,
    rows: Array,
    halts: Array,
    thresholds: Array,
    start: int,
    stop: int,
) -> Array:
    """Tally the suffixes that start at steps start, ..., stop - 1, in one pass.

    A cell that reaches its threshold is the row's halt under every suffix that starts after the
    last such cell, up to its own step. It is tallied once, under the first of them.

    `halts` holds each row's column under the suffix from `stop`, and is moved on to `start`.
    """
    end, bars = len(thresholds) - 1, thresholds[start:stop]
    tally = np.zeros((stop - start, end + 1, 3))
    for i, row in enumerate(rows):
        usable = slice(start, min(stop, lengths[row] - 1))
        scores, lost = confidence[row, usable], losses[row, usable]
        first, earliest = np.uint64(0), halts[i]
        for step in range(len(scores)):
            if scores[step] >= bars[step]:
                _add(tally, first, np.uint64(start + step), float(lost[step]))
                first, earliest = np.uint64(step + 1), min(earliest, start + step)
        if first < stop - start:
            _add(tally, first, halts[i], float(losses[row, halts[i]]) if halts[i] < end else 0.0)
        halts[i] = earliest
    return tally


@kernel
def loss_changes(confidence: Array, losses: Array, lengths: Array, rows: Array) -> Array:
    """Where a single falling threshold changes a row's loss: (threshold, old loss, new loss).

    A row's halt moves only when the threshold reaches one of its running maxima.
    """
    changes = np.empty((len(rows) * confidence.shape[1], 3))
    count = 0
    for row in rows:
        scores, lost = confidence[row], losses[row]
        settled = 0  # From this step on the loss is 0, as it is at the last step.
        for step in range(lengths[row] - 1):
            settled = max(settled, step + 1 if lost[step] != 0 else 0)
        if settled == 0:
            continue
        record, loss = float(scores[0]), float(lost[0])
        for step in range(1, lengths[row]):
            if scores[step] > record or step == lengths[row] - 1:
                if lost[step] != loss:
                    changes[count, 0], changes[count, 1], changes[count, 2] = (
                        record,
                        lost[step],
                        loss,
                    )
                    count += 1
                record, loss = float(scores[step]), float(lost[step])
                if step >= settled:
                    break
    return changes[:count].copy()


@kernel
def next_score_above(confidence: Array, lengths: Array, rows: Array, value: float) -> float:
    """The least confidence above `value` at which a row could be cut short; NaN if none is."""
    least, highest = np.inf, -np.inf
    for row in rows:
        for step in range(lengths[row] - 1):
            score = float(confidence[row, step])
            least = min(least, score if score > value else np.inf)
            highest = max(highest, score)
    return least if highest > value else np.nan
