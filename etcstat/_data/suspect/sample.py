"""The checks look for faults of a whole column, which a sample shows at a bounded cost."""

import numpy as np

from etcstat._base.record import Record, select_rows

SAMPLED_ROWS = 10_000
SAMPLED_CELLS = 1_000_000
ENOUGH_ROWS = 20  # To say anything of shares.


def sample_rows(record: Record, cells: int = SAMPLED_CELLS) -> Record:
    """Always the same rows, but at random places: a stride could miss a periodic fault."""
    size = min(SAMPLED_ROWS, max(cells // record.n_steps, 2 * ENOUGH_ROWS))
    if len(record) <= size:
        return record
    rows = np.random.default_rng(0).choice(len(record), size, replace=False, shuffle=False)
    return select_rows(record, np.sort(rows))
