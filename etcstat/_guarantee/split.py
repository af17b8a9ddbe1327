"""Which rows count, and which of those screen. Only positions and the seed decide."""

import numpy as np

from etcstat._data.record import Groups, Record
from etcstat._data.repeats import share_rows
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


def check_disjoint(screening: Record, traces: Record) -> None:
    """Refuse screening rows that are also test rows, which would void the guarantee."""
    cure = "Split them first: screening, test = traces.split(0.3, seed=0)."
    if screening.groups is not None and traces.groups is not None:
        shared = set(screening.groups.tolist()).intersection(traces.groups.tolist())
        if shared:
            raise ValueError(
                f"screening and traces share the group {min(shared)!r}, and no group may both "
                f"propose and test. {cure} If those are different groups, name them apart."
            )
    if share_rows(screening, traces):
        raise ValueError(
            f"screening and traces share rows, and no row may both propose and test. {cure}"
        )
