"""Which test rows are worth a label. Any choice of them is valid: docs/guarantee.md says why."""

from dataclasses import replace

import numpy as np

from etcstat._base.arrays import Array
from etcstat._data.labels import as_graded, filled
from etcstat._data.record import replaced
from etcstat._guarantee.counting import count_each, width_for
from etcstat._guarantee.fixed_sequence import FixedSequenceResult, fails_claim, fixed_sequence_test
from etcstat._guarantee.losses import is_open_at


def rows_in_the_way(result: FixedSequenceResult, may_ask: Array) -> Array:
    """The rows, within a mask, whose missing labels make a list's first failure fail.

    There are none if no labels would let it pass.
    """
    if (failed := result.first_failed) is None:
        return np.empty(0, np.intp)
    tested, record = result.tested, result.tested.record
    times = np.ones(len(record), np.intp)
    times[tested.rows] = tested.halt_times(failed.thresholds[0])
    is_wanted = np.zeros(len(record), bool)
    for hypothesis, sums in zip(result.hypotheses, failed.sums, strict=True):
        if fails_claim(hypothesis, failed.thresholds, sums, result.level)[0]:
            rows = tested.covered_by(hypothesis).rows
            is_wanted[rows] |= (is_open_at(record, hypothesis.risk.name, times) & may_ask)[rows]
    is_hopeful = is_wanted.any() and _passes_at_best(result, failed.thresholds, is_wanted)
    return np.flatnonzero(is_wanted & is_hopeful)


def _passes_at_best(result: FixedSequenceResult, thresholds: Array, is_wanted: Array) -> bool:
    record = as_graded(result.tested.record)
    assert record.quality is not None
    quality = np.where(is_wanted[:, None], filled(record, early=1, last=0), record.quality)
    tested = replace(result.tested, record=replaced(record, quality=quality))
    is_open = record.lengths is not None or thresholds.shape[1] != record.n_steps
    width = width_for(thresholds.shape[1], record.n_steps, open_ended=is_open)
    counted = count_each(tested, result.hypotheses, thresholds, width)
    return fixed_sequence_test(counted, tested, result.hypotheses, result.level).n_passed > 0
