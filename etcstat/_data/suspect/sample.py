"""The checks look for faults of a whole column, which a sample shows at a bounded cost."""

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.record import Record, select_rows

SAMPLED_ROWS = 10_000
SAMPLED_CELLS = 1_000_000
ENOUGH_ROWS = 20  # To say anything of shares.

_RUNS, _RUN_ROWS = 40, 50


def sample_rows(record: Record, *, rows: int = SAMPLED_ROWS, cells: int = SAMPLED_CELLS) -> Record:
    """Always the same rows, but at random places: a stride could miss a periodic fault."""
    size = min(rows, max(cells // record.n_steps, 2 * ENOUGH_ROWS))
    if len(record) <= size:
        return record
    chosen = np.random.default_rng(0).choice(len(record), size, replace=False, shuffle=False)
    return select_rows(record, np.sort(chosen))


def sample_runs(column: Array) -> Array:
    """Runs of neighbours, since the rows of a group usually lie together."""
    if len(column) <= 2 * SAMPLED_ROWS:
        return column
    starts = np.linspace(0, len(column) - _RUN_ROWS, _RUNS, dtype=int)
    return column[(starts[:, None] + np.arange(_RUN_ROWS)).ravel()]
