"""How sums over sequences are laid out, by step.

Along the last axis, column t covers the sequences that are cut short by step t + 1. The last column
is the exception: it covers all sequences. A sequence that is not cut short has no loss, so that
column differs from the one before it only in its number of sequences.
"""

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.checks import Control
from etcstat._data.record import Record

OVERALL = -1  # The index of the column that covers all sequences.


def width_for(rule_steps: int, data_steps: int, *, open_ended: bool) -> int:
    """The columns that give a place of its own to every step at which a rule could stop a row.

    An open-ended rule can cut a sequence short at its own last step. Steps past both that and the
    longest row would only repeat the column before them.
    """
    return max(rule_steps + 1, data_steps) if open_ended else rule_steps


def spread_over(thresholds: Array, width: int) -> Array:
    """A threshold for each of `width` steps. The last one serves for all later steps."""
    return thresholds[..., np.minimum(np.arange(width), thresholds.shape[-1] - 1)]


def first_columns(times: Array, lengths: Array, width: int) -> Array:
    """The first column that covers each row, given its halt time."""
    return np.where(times < lengths, np.minimum(times, width), width) - 1


def accumulate_halts(halts_by_step: Array, n_rows: int) -> Array:
    """From the rows cut short at each step, the rows that each column covers."""
    halts = halts_by_step.cumsum(axis=-1)
    halts[..., OVERALL] = n_rows
    return halts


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
