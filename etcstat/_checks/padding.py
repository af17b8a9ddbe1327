"""Padding that `lengths` did not declare, and that would pass for the full-input answer.

Padding gives itself away by never ending: a sequence that enters it stays in it. No rule reads the
last step's confidence, which may be anything, so these checks do not either.
"""

from collections import Counter
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, show
from etcstat._data.labels import are_selected
from etcstat._data.names import is_missing
from etcstat._data.record import (
    Record,
    first_steps,
    has_named_steps,
    replaced,
    sample_rows,
    select_rows,
)
from etcstat._data.spelling import is_placeholder

_ROWS, _CELLS = 2_000, 60_000
_FEWEST_ROWS, _MANY_ROWS = 3, 10
_COARSE_LEVELS = 10  # Scores with so few values get stuck honestly.
_ROUNDED_LEVELS = 101  # As with two decimals, or votes. Such scores often tie.


def check_padding(record: Record) -> str | None:
    if (sample := _rows_in_doubt(record)) is None:
        return None
    answer = _filler_answer(sample)
    if answer and not _is_only_last(answer[2]):
        return _sentence(answer, sample)
    early = first_steps(sample, sample.n_steps - 1)
    return _sentence(_filler_score(early) or _filler_pair(early) or _repeated_score(early), sample)


def check_last_step(record: Record) -> str | None:
    """The opposite of padding: an earlier model's answer would pass for the full-input answer."""
    if record.lengths is None or not has_named_steps(record):
        return None
    is_short = record.lengths < record.n_steps
    if record._unpadded is not None:
        is_short &= ~record._unpadded
    if not is_short.any():
        return None
    *_, last = record._table_steps or ()
    return (
        f"{is_short.sum():,} of {len(record):,} sequences end before the step {show(last)}, so an "
        "earlier answer would count as their full-input answer. If that call failed or was not "
        "made, make it again. If they really end there, say so with columns={'length': None}."
    )


def check_padded_votes(record: Record) -> str | None:
    """The same for a record whose predictions are the raw votes."""
    if (sample := _rows_in_doubt(record)) is None:
        return None
    return _sentence(_filler_answer(sample, "answers"), sample)


def check_failed_calls(record: Record) -> str | None:
    if (sample := _rows_in_doubt(record)) is None or sample.predictions is None:
        return None
    answer = _filler_answer(sample)
    if answer is None or not _is_only_last(answer[2]):
        return None
    last = sample.predictions[answer[2][:, -1], -1]
    return (
        f"The last answer is {'missing' if is_missing(last[:1]) else show(last.tolist()[0])} in "
        f"{len(last):,} of {len(sample):,} sequences. If that is the model's real answer, keep "
        "every sequence whole. If those calls failed, stopping looks better than it is: let the "
        "call raise its error, and pass catch= to record."
    )


def _rows_in_doubt(record: Record) -> Record | None:
    """A sample of the rows whose length nobody has stated, if there are any."""
    if record.lengths is not None and record._unpadded is None:
        return None
    record = sample_rows(record, rows=_ROWS, cells=_CELLS)
    if record._unpadded is not None:
        if record._unpadded.all():
            return None
        record = select_rows(record, ~record._unpadded)
    if record.lengths is not None:  # A join gave these rows the width of their part.
        width = int(np.bincount(record.lengths).argmax())
        record = first_steps(select_rows(record, record.lengths == width), width)
    return replaced(record, lengths=None) if record.n_steps > 1 else None


def _is_only_last(filled: Array) -> bool:
    """Padding begins at any step, but a last call that failed leaves only the last answer."""
    return bool(filled[:, -1].sum() >= 5 * filled[:, -2:].all(axis=1).sum())


def _sentence(found: tuple[str, int, *tuple[Any, ...]] | None, sample: Record) -> str | None:
    if found is None:
        return None
    what, rows = found[:2]
    return (
        f"{what} in at least {rows:,} of {len(sample):,} sequences. If that is padding, it would "
        "count as the full-input answer: pass lengths= with each sequence's own number of steps, "
        f"or end each sequence of a table at its own last step. If the model really gives that, "
        f"keep every sequence whole, and say so with lengths={sample.n_steps}, or for a table or "
        "file with columns={'length': None}."
    )


def _filler_answer(record: Record, name: str = "predictions") -> tuple[str, int, Array] | None:
    predictions, labels = record.predictions, record.labels
    if predictions is None:
        return None
    if is_missing(predictions[:, -1]).any() and (rows := _count_tails(is_missing(predictions))):
        return f"{name} ends in missing values", rows, is_missing(predictions)
    common = max(_MANY_ROWS, 0.02 * len(record))
    finals = Counter(predictions[:, -1].tolist())
    if labels is None and len(finals) <= 2:  # As from a detector, whose alarm is -1 and stays.
        return None
    is_sample = not are_selected(record)  # Otherwise, a class that is easy may have no label.
    for value, count in finals.items():
        is_stray = count >= common and is_sample and labels is not None and value not in labels
        if is_stray or (count >= _FEWEST_ROWS and is_placeholder(value)):
            filled = predictions == value
            is_class = labels is not None and (labels[filled[:, -1]] == value).mean() > 0.5
            if not is_class and not filled[:, 0].any() and (rows := _count_tails(filled)):
                return f"{name} ends in a run of {show(value)}", rows, filled
    return None


def _filler_score(record: Record) -> tuple[str, int] | None:
    levels = np.unique(record.confidence)
    lowest = levels[0]
    filled = record.confidence == lowest
    rows = _count_tails(filled)
    if rows < (_FEWEST_ROWS if len(levels) > _ROUNDED_LEVELS else _MANY_ROWS):
        return None
    is_deliberate = lowest == np.floor(lowest) or filled[:, -2:].all(axis=1).any()
    gaps = np.diff(levels)
    is_apart = len(gaps) > 2 and gaps[0] > 1.5 * gaps[1:].max()
    if is_deliberate and (len(levels) > _COARSE_LEVELS or is_apart) and _begins_vary(filled):
        return f"confidence ends in a run of {lowest:g}", rows
    return None


def _filler_pair(record: Record) -> tuple[str, int] | None:
    """One score and one outcome. Scores may saturate, but the outcome does not switch just then."""
    confidence, is_graded = record.confidence, record.quality is not None
    name = "quality" if is_graded else "predictions"
    if (outcomes := getattr(record, name)) is None or record.ungraded is not None:
        return None
    pairs = Counter(zip(confidence[:, -1].tolist(), outcomes[:, -1].tolist(), strict=True))
    # An answer may well turn right just as its model becomes sure.
    suspects = (item for item in pairs.most_common() if not (is_graded and item[0][1]))
    (score, outcome), count = next(suspects, ((0, 0), 0))
    if count < _MANY_ROWS or record.n_steps < 3 or len(np.unique(confidence)) <= _COARSE_LEVELS:
        return None
    filled = (confidence == score) & (outcomes == outcome)
    begins = filled[:, 1:] & ~filled[:, :-1]
    both_change = (outcomes[:, :-1] != outcome) & (confidence[:, :-1] != score)
    switches = begins & both_change
    by_step = switches.sum(axis=0)
    # One step may be what shows a class, and then the labels bear the switch out.
    if by_step.sum() < begins.sum() / 3 or by_step.sum() - by_step.max() < _MANY_ROWS:
        return None
    if record.labels is not None and (record.labels[switches.any(axis=1)] == outcome).mean() > 0.5:
        return None
    if rows := _count_tails(filled, returns=0.5):
        return f"confidence and {name} end in runs of {score:g} and {show(outcome)}", rows
    return None


def _repeated_score(record: Record) -> tuple[str, int] | None:
    """A sequence's own last score, copied to the end. High scores may just have saturated."""
    confidence = record.confidence
    before, after = confidence[:, :-1], confidence[:, 1:]
    if (after >= before).all() or (after <= before).all():  # A running extreme stays by design.
        return None
    low = confidence[confidence[:, -1] < np.sort(confidence[:, -1])[len(record) // 2]]
    repeats = np.zeros(low.shape, bool)  # Twice over, since rounded scores repeat once by chance.
    repeats[:, 2:] = (low[:, 2:] == low[:, 1:-1]) & (low[:, 2:] == low[:, :-2])
    rows = _count_tails(repeats, returns=0.5)
    scores = set(low[repeats[:, -1], -1].tolist())
    is_fine = len(scores) > _COARSE_LEVELS and len(np.unique(confidence)) > _ROUNDED_LEVELS
    if rows >= 0.05 * len(low) and is_fine:
        return "confidence ends in a run of one repeated score", rows
    return None


def _begins_vary(filled: Array) -> bool:
    """Runs that all begin at one step show only that the model of that step is unlike the rest."""
    return bool(np.count_nonzero((filled[:, 1:] & ~filled[:, :-1]).any(axis=0)) > 1)


def _count_tails(filled: Array, returns: float = 0.1) -> int:
    """The rows that end in `filled` cells, if such runs begin at different steps and last.

    For each such row, at most `returns` other runs may come to an end.
    """
    filled = filled & np.logical_or.accumulate(~filled, axis=1)  # Not "nothing yet" at the start.
    rows = int(filled[:, -1].sum())
    if rows < _FEWEST_ROWS or (filled == filled[0]).all():
        return 0
    ended = np.count_nonzero(filled[:, :-1] & ~filled[:, 1:])
    return rows if ended <= returns * rows else 0
