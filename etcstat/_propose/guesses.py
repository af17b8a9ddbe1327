"""What missing labels are likely to be, judging by those that are known.

They serve only on the screening rows. No candidate is ever tested on a guess.
"""

import math

import numpy as np

from etcstat._base.arrays import Array, at_last_step
from etcstat._data.labels import filled, is_final, unjudged
from etcstat._data.record import Record, lengths_of, replaced


def rival_columns(record: Record) -> Array:
    """For each row, where it is surest of an answer that is not its last. -1 if it has none."""
    differs = ~is_final(record)
    lowest = np.finfo(record.confidence.dtype).min
    surest = np.where(differs, np.fmax(record.confidence, lowest), -np.inf).argmax(axis=1)
    return np.where(differs.any(axis=1), surest, -1)


def guessed(record: Record) -> Record:
    """Each row of a graded record that lacks grades takes those of a like row that has them."""
    assert record.quality is not None
    rows, rivals = np.arange(len(record)), rival_columns(record)
    can_give = ~unjudged(record) & (rivals >= 0)
    if record.ungraded is None or not can_give.any():
        return replaced(record, ungraded=None)
    # The more steps disagree with the last, the likelier it is that the last is wrong.
    order = np.argsort((~is_final(record)).sum(axis=1) / lengths_of(record), kind="stable")
    donors, nearest = order[can_give[order]], np.empty_like(rows)
    nearest[order] = np.cumsum(can_give[order])
    reach = max(math.isqrt(len(donors)), 2)  # Neighbours take turns.
    donor = donors.take(nearest + rows % (2 * reach) - reach, mode="clip")
    early = record.quality[donor, rivals[donor]][:, None]
    if record.predictions is not None and record.binary:  # One answer at most is right.
        early = early & (record.predictions == record.predictions[rows, rivals][:, None])
    last = at_last_step(record.quality, record.lengths)[donor, None]
    return replaced(record, quality=filled(record, early=early, last=last), ungraded=None)
