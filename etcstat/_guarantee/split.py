"""Which rows count, and which of those screen. Only positions and the seed decide."""

import numpy as np

from etcstat._base.arrays import Array
from etcstat._data.record import Groups, Record
from etcstat._data.repeats import share_rows
from etcstat._guarantee.sample import Sample


class Splitter:
    """Draws one row from each group, and the screening rows from those."""

    def independent_rows(self, record: Record, rng: np.random.Generator, workers: int) -> Sample:
        """All rows, or one drawn from each group."""
        if record.groups is None:
            return Sample.of(record, workers)
        return Sample(record, self._draw(Groups(record.groups), rng), workers)

    def split(self, sample: Sample, size: int, rng: np.random.Generator) -> tuple[Sample, Sample]:
        """`size` screening rows, and the test rows."""
        screens = np.zeros(len(sample), bool)
        if size > 0:
            screens[self._choose(len(sample), size, rng)] = True
        return sample.part(np.flatnonzero(screens)), sample.part(np.flatnonzero(~screens))

    def _draw(self, groups: Groups, rng: np.random.Generator) -> Array:
        """A row keeps its group's position, so that the draw cannot move it across the split."""
        return groups.draw_one_each(rng)

    def _choose(self, n: int, size: int, rng: np.random.Generator) -> Array:
        """One from each of `size` consecutive blocks."""
        edges = np.arange(size + 1) * n // size
        return rng.integers(edges[:-1], edges[1:])


class PaperSplitter(Splitter):
    """That of method="paper", whose rule for a seed must never change."""

    def _draw(self, groups: Groups, rng: np.random.Generator) -> Array:
        return np.sort(groups.draw_one_each(rng))

    def _choose(self, n: int, size: int, rng: np.random.Generator) -> Array:
        return rng.choice(n, size, replace=False, shuffle=False)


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
