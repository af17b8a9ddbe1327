"""What missing labels are likely to be, judging by those that are known.

They serve only on the screening rows. No candidate is ever tested on a guess.
"""

import math

import numpy as np

from etcstat._base.arrays import Array, at_last_step
from etcstat._data.labels import filled, is_final, unjudged
from etcstat._data.record import Record, lengths_of, replaced
from etcstat._guarantee.losses import losses_of


def rival_columns(record: Record) -> Array:
    """For each row, where it is surest of an answer that is not its last. -1 if it has none."""
    differs = ~is_final(record)
    lowest = np.finfo(record.confidence.dtype).min
    surest = np.where(differs, np.fmax(record.confidence, lowest), -np.inf).argmax(axis=1)
    return np.where(differs.any(axis=1), surest, -1)


def at_known_rates(record: Record) -> Record:
    """A graded record in which a changed answer without a grade loses as those of its step do.

    Each step has one imagined loss, so one of which nothing is known stays at the worst case.
    """
    assert record.quality is not None
    losses = losses_of(record, "gap")
    is_known = (losses == losses_of(record, "gap", best_case=True)) & ~is_final(record)
    rates = (losses.sum(axis=0, where=is_known) + 1) / (is_known.sum(axis=0) + 1)
    record = replaced(record, quality=record.quality.astype(np.float64))
    return replaced(record, quality=filled(record, early=1 - rates, last=1), ungraded=None)


def guessed(record: Record) -> Record:
    """Each row of a graded record that lacks grades takes those of a like row that has them."""
    assert record.quality is not None
    rivals = rival_columns(record)
    can_give = ~unjudged(record) & (rivals >= 0)
    if record.ungraded is None or not can_give.any():
        return replaced(record, ungraded=None)
    donors = _donors(record, can_give)
    early = record.quality[donors, rivals[donors]][:, None]
    if record.predictions is not None and record.binary:  # One answer at most is right.
        rival_answers = record.predictions[np.arange(len(record)), rivals]
        early = early & (record.predictions == rival_answers[:, None])
    last = at_last_step(record.quality, record.lengths)[donors, None]
    return replaced(record, quality=filled(record, early=early, last=last), ungraded=None)


def _donors(record: Record, can_give: Array) -> Array:
    """For each row, one that can give grades, and that disagrees with its last answer as often.

    The more steps disagree, the likelier it is that the last answer is wrong.
    """
    disagreement = (~is_final(record)).sum(axis=1) / lengths_of(record)
    order = np.argsort(disagreement, kind="stable")
    donors = order[can_give[order]]
    places = np.empty(len(record), np.intp)  # Where each row would stand among the donors.
    places[order] = np.cumsum(can_give[order])
    # The donors around that place take turns, so that no one row's grades are copied to many.
    reach = max(math.isqrt(len(donors)), 2)
    turns = np.arange(len(record)) % (2 * reach) - reach
    return donors.take(places + turns, mode="clip")
