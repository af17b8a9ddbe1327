"""Kernels that apply thresholds to rows and count what happens.

A tally has shape (..., width, 3): the halts, losses and gains at each step. A row that is not cut
short counts in the last column. Thresholds arrive with NaN in place of infinity, because no
confidence reaches NaN, not even an infinite one.
"""

import numpy as np

from etcstat._arrays import Array
from etcstat._kernels.jit import kernel

HALTS, LOSSES, GAINS = 0, 1, 2


@kernel
def halt_times(confidence: Array, lengths: Array, rows: Array, thresholds: Array) -> Array:
    """The step, from 1, at which each row stops."""
    times = np.empty(len(rows), np.int64)
    for i, row in enumerate(rows):
        times[i] = lengths[row]
        for step in range(min(lengths[row] - 1, len(thresholds))):
            if confidence[row, step] >= thresholds[step]:
                times[i] = step + 1
                break
    return times


@kernel
def _add(tally: Array, candidate: int, step: int, loss: float, sign: float) -> None:
    tally[candidate, step, HALTS] += sign
    tally[candidate, step, LOSSES] += sign * max(loss, 0.0)
    tally[candidate, step, GAINS] += sign * max(-loss, 0.0)


@kernel
def tally_candidates(
    confidence: Array, losses: Array, lengths: Array, rows: Array, by_step: Array, strictest: Array
) -> Array:
    """Tally the candidates in the columns of `by_step`, reading each row once for all of them.

    `strictest` is the largest threshold at each step, or NaN if some candidate cannot stop there.
    """
    width, n_candidates = by_step.shape
    end = width - 1
    tally = np.zeros((n_candidates, width, 3))
    halts = np.empty(n_candidates, np.int64)
    for row in rows:
        halts[:] = end
        for step in range(min(lengths[row] - 1, end)):
            score = confidence[row, step]
            for candidate in range(n_candidates):  # Free of branches, so that it vectorises.
                reached = score >= by_step[step, candidate]
                halts[candidate] = min(halts[candidate], step if reached else end)
            if score >= strictest[step]:
                break
        for candidate in range(n_candidates):
            step = halts[candidate]
            _add(tally, candidate, step, float(losses[row, step]) if step < end else 0.0, 1.0)
    return tally


@kernel
def extend_suffix(
    confidence: Array,
    losses: Array,
    lengths: Array,
    rows: Array,
    halts: Array,
    thresholds: Array,
    start: int,
    stop: int,
) -> Array:
    """Switch on the thresholds at steps stop - 1, ..., start, and tally the change each makes.

    `halts` holds each row's column under the thresholds from `stop` on, and is kept up to date.
    """
    end = len(thresholds) - 1
    changes = np.zeros((stop - start, len(thresholds), 3))
    for i, row in enumerate(rows):
        halt = halts[i]
        loss = float(losses[row, halt]) if halt < end else 0.0
        for step in range(min(stop, lengths[row] - 1) - 1, start - 1, -1):
            if confidence[row, step] >= thresholds[step]:
                _add(changes, stop - 1 - step, halt, loss, -1.0)
                halt, loss = step, float(losses[row, step])
                _add(changes, stop - 1 - step, halt, loss, 1.0)
        halts[i] = halt
    return changes


@kernel
def loss_changes(confidence: Array, losses: Array, lengths: Array, rows: Array) -> Array:
    """Where a single falling threshold changes a row's loss: (threshold, old loss, new loss).

    A row's halt moves only when the threshold reaches one of its running maxima.
    """
    changes = np.empty((len(rows) * confidence.shape[1], 3))
    count = 0
    for row in rows:
        if lengths[row] == 1:
            continue
        record, loss = float(confidence[row, 0]), float(losses[row, 0])
        for step in range(1, lengths[row]):
            is_last = step == lengths[row] - 1
            if is_last or confidence[row, step] > record:
                later_loss = float(losses[row, step])
                if later_loss != loss:
                    changes[count, 0] = record
                    changes[count, 1] = later_loss
                    changes[count, 2] = loss
                    count += 1
                record, loss = float(confidence[row, step]), later_loss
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
