"""Count what whole lists of candidates do to the rows of every claim, lazily and in order.

Sums are laid out by step. Along the last axis, column t covers the sequences that are cut short by
step t + 1. The last column is the exception: it covers all sequences. A sequence that is not cut
short has no loss, so that column differs from the one before it only in its number of sequences.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from etcstat._base import spacing
from etcstat._base.arrays import Array, unreachable_as_nan
from etcstat._base.checks import Control
from etcstat._base.jit import kernel
from etcstat._data.record import Record
from etcstat._guarantee.risks import Hypotheses, Hypothesis
from etcstat._guarantee.sample import Sample, spread_over
from etcstat.pvalues._sums import Sums, fields_of, sums_from

# Squares are rounded up and logarithms down to multiples of 1 / UNITS, so their sums are exact too.
UNITS = 2.0**24

OVERALL = -1  # The index of the column that covers all sequences.

# How many candidates are counted at once: any, single thresholds, and the cells of suffixes.
BATCH, SINGLE_BATCH, SUFFIX_BATCH_CELLS = 64, 8192, 2**19
UNORDERED_BATCH = 255  # Larger, since no failure can spare the counting of the rest.
ROWS_AT_ONCE = 256  # In `tally_nested`. So many stay in the processor's cache.


class Counted(NamedTuple):
    """Consecutive candidates, one in each row, and what they do on the test rows."""

    thresholds: Array
    sums: tuple[Sums, ...]  # For each claim, with a row for each candidate.

    def select(self, candidates: slice) -> "Counted":
        return Counted(self.thresholds[candidates], tuple(one.at(candidates) for one in self.sums))


def width_for(rule_steps: int, data_steps: int, *, open_ended: bool) -> int:
    """The columns that give a place of its own to every step at which a rule could stop a row.

    An open-ended rule can cut a sequence short at its own last step. Steps past both that and the
    longest row would only repeat the column before them.
    """
    return max(rule_steps + 1, data_steps) if open_ended else rule_steps


def promised_columns(thresholds: Array, control: Control, width: int) -> Array:
    """A mask of the columns in which a rule must keep its risk within alpha.

    This depends on thresholds alone, never on counts: a step at which no test row has halted is
    tested all the same, and fails, because rare halts can be mostly wrong.
    """
    if control == "conditional":
        promised = np.logical_or.accumulate(spread_over(thresholds, width) < np.inf, axis=-1)
    else:
        promised = np.zeros((*thresholds.shape[:-1], width), bool)
    promised[..., OVERALL] = True
    return promised


def share_read(record: Record, halts: Array) -> Array | None:
    """The share of all steps that are read, where the halts in each column suffice to tell."""
    if record.lengths is not None or record.cost is not None or halts.shape[-1] != record.n_steps:
        return None
    cells = halts[..., OVERALL] * record.n_steps
    return (cells - halts[..., :OVERALL].sum(axis=-1)) / cells  # Halted rows skip the next step.


def count_each(
    sample: Sample, hypotheses: Hypotheses, candidates: Array, width: int, size: int = BATCH
) -> Iterator[Counted]:
    """Any candidates, one in each row, in `width` columns and in batches of this `size`."""
    for start in range(0, len(candidates), size):
        batch = candidates[start : start + size]
        spread = np.ascontiguousarray(spread_over(batch, width))
        count = partial(_count, sample, *_kernel_for(spread), spread.shape)
        yield Counted(batch, tuple(map(count, hypotheses)))


def _kernel_for(candidates: Array) -> tuple[Callable[..., None], tuple[Array, ...]]:
    """The faster kernel for these candidates, and its own arguments."""
    n_candidates, width = candidates.shape
    reachable = unreachable_as_nan(candidates)
    owners, dips = np.nonzero(candidates[:-1] < candidates[1:])
    if len(dips) == 0 and n_candidates > width:
        boldest = np.full((width, 2 ** n_candidates.bit_length()), -np.inf)
        boldest[:, 0] = np.nan
        boldest[:, 1 : n_candidates + 1] = reachable.T
        return tally_nested, (boldest,)
    dip_starts = np.searchsorted(owners, np.arange(n_candidates + 1))
    return tally_candidates, (reachable, dips.copy(), dip_starts)


def count_unordered(sample: Sample, hypothesis: Hypothesis, candidates: Array) -> Sums:
    """The sums of all the candidates, in the order given.

    The kernels are fastest when each candidate is a little bolder than the last, so they are sorted
    first. That puts nested candidates in their own order.
    """
    width = candidates.shape[1]
    order = np.lexsort(-candidates.T[::-1])
    batches = count_each(sample, (hypothesis,), candidates[order], width, UNORDERED_BATCH)
    fields = np.concatenate([fields_of(batch.sums[0]) for batch in batches], axis=1)
    return sums_from(fields[:, np.argsort(order)])


def suffixes_of(thresholds: Array, starts: range) -> Array:
    """A row for each index in `starts`: `thresholds` with inf before that index."""
    applies = np.arange(len(thresholds)) >= np.array(starts)[:, None]
    return np.where(applies, thresholds, np.inf)


def count_suffixes(
    sample: Sample, hypotheses: Hypotheses, thresholds: Array, starts: range
) -> Iterator[Counted]:
    """The suffixes for `starts`, which falls by ones. A batch takes one pass over the rows."""
    width, reachable = len(thresholds), unreachable_as_nan(thresholds)
    size = max(BATCH, SUFFIX_BATCH_CELLS // width)
    for done in range(0, len(starts), size):
        rising = starts[done : done + size][::-1]
        shape = len(rising), width
        count = partial(_count, sample, tally_suffixes, (reachable, rising[0]), shape)
        suffixes = suffixes_of(thresholds, rising)
        yield Counted(suffixes, tuple(map(count, hypotheses))).select(slice(None, None, -1))


def _count(
    sample: Sample,
    tally_block: Callable[..., None],
    arguments: tuple[Array | int, ...],
    shape: tuple[int, ...],
    hypothesis: Hypothesis,
) -> Sums:
    members, bets = sample.covered_by(hypothesis), hypothesis.test.bets
    n_candidates, width = shape

    def tally_part(part: slice) -> Array:
        tally = _empty_tally(n_candidates, width, bets)
        for block in members.part(part).blocks(hypothesis.risk.name):
            tally_block(*block, *arguments, bets, tally)
        return tally

    by_step = reduce(np.add, members.in_parts(tally_part))[:-1].cumsum(axis=0)
    sums = sums_from(by_step.transpose(2, 0, 1).cumsum(axis=-1))
    sums.n[:, OVERALL] = len(members)
    return sums


def _empty_tally(n_candidates: int, width: int, bets: Array | None) -> Array:
    return np.zeros((n_candidates + 1, width, LOGS + (0 if bets is None else len(bets))))


def count_single(sample: Sample, hypotheses: Hypotheses, grid: Array | None) -> Iterator[Counted]:
    """For one threshold at all steps, from the largest down: the sums over each claim's rows.

    One sort gives them all. Without a grid, only infinity and the values at which some sum changes
    are listed. Each stands for the floats from it down to the next.
    """
    members = [sample.covered_by(hypothesis) for hypothesis in hypotheses]
    changes = list(map(_sorted_changes, members, hypotheses))
    if grid is None:
        # An infinite confidence reaches every threshold but infinity itself.
        finite = np.minimum(np.concatenate([one[:, 0] for one in changes]), spacing.LARGEST)
        grid = np.append(np.unique(finite), np.inf)
    batches = [grid[::-1][i : i + SINGLE_BATCH] for i in range(0, len(grid), SINGLE_BATCH)]
    counts = map(partial(_running_sums, batches), members, hypotheses, changes)
    for batch, *sums in zip(batches, *counts, strict=True):
        thresholds = np.broadcast_to(batch[:, None], (len(batch), sample.record.n_steps))
        yield Counted(thresholds, tuple(sums))


def _sorted_changes(sample: Sample, hypothesis: Hypothesis) -> Array:
    """All that `loss_changes` finds, from the largest threshold down."""

    def find(part: slice) -> Array:
        found = [np.empty((0, 3))]
        for block in sample.part(part).blocks(hypothesis.risk.name):
            room = np.empty((block.losses.size, 3))
            found.append(room[: loss_changes(*block, room)].copy())
        return np.concatenate(found)

    changes = np.concatenate(sample.in_parts(find))
    return changes.take(np.argsort(changes[:, 0])[::-1], axis=0)


def _running_sums(
    batches: list[Array], members: Sample, hypothesis: Hypothesis, changes: Array
) -> Iterator[Sums]:
    """For each batch of falling thresholds, the sums after the changes that each one reaches."""
    bets = hypothesis.test.bets
    (so_far,) = _empty_tally(0, 1, bets)
    so_far[:, HALTS] = len(members)
    for batch in batches:
        tally = _empty_tally(len(batch), 1, bets)
        tally[0] = so_far
        changes = changes[tally_changes(changes, unreachable_as_nan(batch), bets, tally) :]
        totals = tally[:-1].cumsum(axis=0)
        so_far = totals[-1]
        yield sums_from(totals.transpose(2, 0, 1))


# The kernels read a `Block` of n rows: `losses` is (n, T), and `rows` and `lengths` are (n,).
# Steps are indexed from 0. Thresholds arrive with NaN in place of infinity, because no confidence
# reaches NaN, not even an infinite one. An unsigned index needs no check for wrapping around.
#
# They add to a `tally` of shape (candidates + 1, width, fields), which holds the fields of `Sums`
# for the rows cut short at each step, and then a sum of logarithms for each of the `bets`. Where
# those are None, no code is compiled for them. Neighbouring candidates mostly stop a row at the
# same step, so each candidate's entry holds only its difference from the one before.
HALTS, LOSSES, GAINS, SQUARES, LOGS = range(5)


@kernel
def _add(
    tally: Array, on: np.uint64, off: np.uint64, at: np.uint64, loss: float, bets: Array | None
) -> None:
    """Count a halt at step `at` for the candidates from `on` up to `off`."""
    tally[on, at, HALTS] += 1.0
    tally[off, at, HALTS] -= 1.0
    if loss != 0:
        field, square = LOSSES if loss > 0 else GAINS, np.ceil(loss * loss * UNITS) / UNITS
        tally[on, at, field] += abs(loss)
        tally[off, at, field] -= abs(loss)
        tally[on, at, SQUARES] += square
        tally[off, at, SQUARES] -= square
        if bets is not None:
            for bet in range(len(bets)):
                log = np.floor(np.log(1 - bets[bet] * loss) * UNITS) / UNITS
                tally[on, at, LOGS + bet] += log
                tally[off, at, LOGS + bet] -= log


@kernel
def tally_candidates(
    confidence: Array,
    rows: Array,
    losses: Array,
    lengths: Array,
    thresholds: Array,
    dips: Array,
    dip_starts: Array,
    bets: Array | None,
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
        scores, last_step = confidence[rows[row]], np.uint64(min(lengths[row], width) - 1)
        candidate = past = np.uint64(n_candidates)
        halt = np.uint64(0)
        while candidate > 0:
            next_halt, next_candidate, candidate = halt, candidate, candidate - one
            for place in range(dip_starts[candidate], dip_starts[next_candidate]):
                step = np.uint64(dips[np.uint64(place)])
                if step >= halt:
                    break
                if scores[step] >= thresholds[candidate, step]:
                    halt = step
            while halt < last_step and not scores[halt] >= thresholds[candidate, halt]:
                halt += one
            if halt != next_halt:
                if next_halt < last_step:
                    loss = np.float64(losses[row, next_halt])
                    _add(tally, next_candidate, past, next_halt, loss, bets)
                past = next_candidate
        if halt < last_step:
            _add(tally, candidate, past, halt, np.float64(losses[row, halt]), bets)


@kernel
def tally_nested(
    confidence: Array,
    rows: Array,
    losses: Array,
    lengths: Array,
    boldest: Array,
    bets: Array | None,
    tally: Array,
) -> None:
    """Tally candidates whose thresholds never rise from one to the next.

    Those that still read a row are then the first few, and a bisection finds their number.
    `boldest[step, j]` is the lowest threshold among the first j, and -inf up to a power of two.
    Many rows take each step and each halving together, which leaves no branch to mispredict.
    """
    width, size = boldest.shape
    n_reading = np.full(len(lengths), len(tally) - 1, np.uint64)
    stopped, scores = np.empty(ROWS_AT_ONCE, np.uint64), np.empty(ROWS_AT_ONCE)
    n_going_on = np.empty(ROWS_AT_ONCE, np.uint64)
    for start in range(0, len(lengths), ROWS_AT_ONCE):
        for step in range(min(width, confidence.shape[1]) - 1):
            bars, n_stopped = boldest[step], np.uint64(0)
            for index in range(start, min(start + ROWS_AT_ONCE, len(lengths))):
                row = np.uint64(index)
                score = confidence[np.uint64(rows[row]), step]
                stopped[n_stopped], scores[n_stopped], n_going_on[n_stopped] = row, score, 0
                n_stopped += np.uint64((score >= bars[n_reading[row]]) & (step + 1 < lengths[row]))

            half = np.uint64(size // 2)
            while half > 0:
                for i in range(n_stopped):
                    n_going_on[i] += half * np.uint64(not scores[i] >= bars[n_going_on[i] + half])
                half >>= np.uint64(1)

            for i in range(n_stopped):
                row = stopped[i]
                loss = np.float64(losses[row, step])
                _add(tally, n_going_on[i], n_reading[row], np.uint64(step), loss, bets)
                n_reading[row] = n_going_on[i]


@kernel
def tally_suffixes(
    confidence: Array,
    rows: Array,
    losses: Array,
    lengths: Array,
    thresholds: Array,
    start: int,
    bets: Array | None,
    tally: Array,
) -> None:
    """Tally the suffixes of `thresholds`, (width,), that start at steps start, start + 1, ...

    A cell that reaches its threshold is the row's halt under every suffix that starts after the
    last such cell, up to its own step.
    """
    n_suffixes = np.uint64(len(tally) - 1)
    for row in range(len(lengths)):
        scores, first = confidence[rows[row]], np.uint64(0)
        for offset in range(min(lengths[row], len(thresholds)) - 1 - start):
            step = np.uint64(start + offset)
            if scores[step] >= thresholds[step]:
                past = min(np.uint64(offset + 1), n_suffixes)
                _add(tally, first, past, step, np.float64(losses[row, step]), bets)
                first = past
                if first == n_suffixes:
                    break


@kernel
def loss_changes(
    confidence: Array, rows: Array, losses: Array, lengths: Array, changes: Array
) -> int:
    """Find where a single falling threshold changes a row's loss, and return how often it does.

    Fills the first rows of `changes`, (n * T, 3), with the threshold, the old loss and the new one.
    A row's halt moves only when the threshold reaches one of its running maxima.
    """
    count = 0
    for row in range(len(lengths)):
        scores, lost = confidence[rows[row]], losses[row]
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
def tally_changes(changes: Array, thresholds: Array, bets: Array | None, tally: Array) -> int:
    """Tally the first `changes`, which falling `thresholds` reach, and return their number.

    The tally has a width of 1, and no net halts.
    """
    count, past, only = 0, np.uint64(len(thresholds)), np.uint64(0)
    for index, threshold in enumerate(thresholds):
        while count < len(changes) and changes[count, 0] >= threshold:
            _add(tally, np.uint64(index), past, only, changes[count, 2], bets)
            _add(tally, past, np.uint64(index), only, changes[count, 1], bets)  # Takes it back.
            count += 1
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
