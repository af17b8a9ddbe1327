"""Which rows count, and which of those screen. Only positions and the seed decide."""

import numpy as np

from etcstat._base.record import Record
from etcstat._guarantee.groups import Groups
from etcstat._guarantee.sample import Sample


def independent_rows(
    record: Record, rng: np.random.Generator, workers: int = 1, *, paper: bool = False
) -> Sample:
    """All rows, or one drawn from each group.

    A drawn row keeps its group's position, so that what was drawn cannot move it across the split.
    The paper's split treats all positions alike, and takes the rows in their own order.
    """
    if record.groups is None:
        return Sample.of(record, workers)
    rows = Groups(record.groups).draw_one_each(rng)
    return Sample(record, np.sort(rows) if paper else rows, workers)


def split(
    sample: Sample, size: int, rng: np.random.Generator, *, paper: bool = False
) -> tuple[Sample, Sample]:
    """`size` screening rows, and the test rows.

    One row is drawn from each of `size` consecutive blocks, so both parts span the whole of any
    order that the rows have. The paper draws from all rows at once.
    """
    screens = np.zeros(len(sample), bool)
    if paper:
        screens[rng.choice(len(sample), size, replace=False, shuffle=False)] = True
    elif size > 0:
        edges = np.arange(size + 1) * len(sample) // size
        screens[rng.integers(edges[:-1], edges[1:])] = True
    return sample.part(np.flatnonzero(screens)), sample.part(np.flatnonzero(~screens))
