"""Kernels that apply thresholds to rows and count what happens.

They read n rows of T steps: `confidence` and `losses` are (n, T), and `lengths` is (n,). Steps are
indexed from 0. Thresholds arrive with NaN in place of infinity, because no confidence reaches NaN,
not even an infinite one. An unsigned index needs no check for wrapping around.

They add to a `tally` of shape (candidates + 1, width, 4), which holds the fields of `Sums` for
the rows cut short at each step. Neighbouring candidates mostly stop a row at the same step, so each
candidate's entry holds only its difference from the one before.
"""

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.jit import kernel

HALTS, LOSSES, GAINS, SQUARES = range(4)
UNITS = 2.0**24  # Every sum is a whole number of 1 / UNITS, and so exact.


@kernel
def shorten(confidence: Array, rows: Array, thresholds: Array, times: Array) -> None:
    """Lower `times`, which holds the lengths of these `rows`, to their halt times from 1."""
    for i, row in enumerate(rows):
        length = time = times[i]
        for step in range(length - 1):  # No early exit, so it vectorises.
            time = min(time, step + 1 if confidence[row, step] >= thresholds[step] else length)
        times[i] = time


@kernel
def _add(tally: Array, on: np.uint64, off: np.uint64, at: np.uint64, loss: float) -> None:
    """Count a halt at step `at` for the candidates from `on` up to `off`."""
    tally[on, at, HALTS] += 1.0
    tally[off, at, HALTS] -= 1.0
    if loss != 0:
        field, square = LOSSES if loss > 0 else GAINS, np.ceil(loss * loss * UNITS) / UNITS
        tally[on, at, field] += abs(loss)
        tally[off, at, field] -= abs(loss)
        tally[on, at, SQUARES] += square
        tally[off, at, SQUARES] -= square


@kernel
def tally_candidates(
    confidence: Array,
    losses: Array,
    lengths: Array,
    thresholds: Array,
    dips: Array,
    dip_starts: Array,
    tally: Array,
) -> None:
    """Tally any `thresholds`, (candidates, width), from the last candidate back to the first.

    A candidate can stop a row before the next one does only at a step where its threshold is the
    lower. Those steps, which are few, are `dips[dip_starts[j] : dip_starts[j + 1]]` for candidate
    j.
    """
    n_candidates, width = thresholds.shape
    one = np.uint64(1)
    for row in range(len(lengths)):
        last_step = np.uint64(min(lengths[row], width) - 1)
        candidate = past = np.uint64(n_candidates)
        halt = np.uint64(0)
        while candidate > 0:
            next_halt, next_candidate, candidate = halt, candidate, candidate - one
            for place in range(dip_starts[candidate], dip_starts[next_candidate]):
                step = np.uint64(dips[np.uint64(place)])
                if step >= halt:
                    break
                if confidence[row, step] >= thresholds[candidate, step]:
                    halt = step
            while halt < last_step and not confidence[row, halt] >= thresholds[candidate, halt]:
                halt += one
            if halt != next_halt:
                if next_halt < last_step:
                    _add(tally, next_candidate, past, next_halt, np.float64(losses[row, next_halt]))
                past = next_candidate
        if halt < last_step:
            _add(tally, candidate, past, halt, np.float64(losses[row, halt]))


@kernel
def tally_suffixes(
    confidence: Array, losses: Array, lengths: Array, thresholds: Array, start: int, tally: Array
) -> None:
    """Tally the suffixes of `thresholds`, (width,), that start at steps start, start + 1, ...

    A cell that reaches its threshold is the row's halt under every suffix that starts after the
    last such cell, up to its own step.
    """
    n_suffixes = np.uint64(len(tally) - 1)
    for row in range(len(lengths)):
        first = np.uint64(0)
        for offset in range(min(lengths[row], len(thresholds)) - 1 - start):
            step = np.uint64(start + offset)
            if confidence[row, step] >= thresholds[step]:
                past = min(np.uint64(offset + 1), n_suffixes)
                _add(tally, first, past, step, np.float64(losses[row, step]))
                first = past
                if first == n_suffixes:
                    break


@kernel
def loss_changes(confidence: Array, losses: Array, lengths: Array, changes: Array) -> int:
    """Find where a single falling threshold changes a row's loss, and return how often it does.

    Fills the first rows of `changes`, (n * T, 3), with the threshold, the old loss and the new one.
    A row's halt moves only when the threshold reaches one of its running maxima.
    """
    count = 0
    for row in range(len(lengths)):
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
                    changes[count, 0] = record
                    changes[count, 1] = lost[step]
                    changes[count, 2] = loss
                    count += 1
                record, loss = float(scores[step]), float(lost[step])
                if step >= settled:
                    break
    return count


@kernel
def least_scores(
    confidence: Array, rows: Array, lengths: Array, lowest: float, least: Array
) -> None:
    """Fill `least`, all NaN, with the first distinct scores from `lowest` up.

    Only cells that can cut a row short count. `lengths` has an entry for each of the `rows`.
    """
    for i, row in enumerate(rows):
        for step in range(lengths[i] - 1):
            score = float(confidence[row, step])
            if (score >= lowest) != (score >= least[-1]):  # Between the two, in one branch.
                for place in range(len(least)):
                    if score == least[place]:
                        break
                    if not score > least[place]:
                        score, least[place] = least[place], score
                        if np.isnan(score):
                            break
