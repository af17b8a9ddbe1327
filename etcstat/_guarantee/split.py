"""Which rows count, and which of those screen. docs/guarantee.md has the proof.

The split is uniform. Any other can make the screening rows resemble the test rows more than chance
would, and a proposer that fits the one then fits the other. But a fixed seed would always pick the
same positions, which is not random if the rows are sorted. So the seed is mixed with a digest of
the confidences, which is the same for every order of the rows.
"""

import numpy as np

from etcstat._base.arrays import Array
from etcstat._data.identity import fingerprints
from etcstat._data.record import Groups, Record, evenly_spaced
from etcstat._guarantee.sample import Sample

# With fewer distinct rows than this among those inspected, the digest takes too few values.
FEWEST_DISTINCT, INSPECTED_ROWS = 10, 1000
HASHED_ROWS = 4096  # At a time, so that they stay in the processor's cache.


class Splitter:
    """Draws one row from each group, and the screening rows from those."""

    def independent_rows(self, record: Record, rng: np.random.Generator, workers: int) -> Sample:
        """All rows, or one drawn from each group."""
        if record.groups is None:
            return Sample.of(record, workers)
        rows = Groups(record.groups).draw_one_each(self._generator(record, rng))
        return Sample(record, self._in_order(rows), workers)

    def split(self, sample: Sample, size: int, rng: np.random.Generator) -> tuple[Sample, Sample]:
        """`size` screening rows, and the test rows."""
        screens, rng = np.zeros(len(sample), bool), self._generator(sample.record, rng)
        screens[rng.choice(len(sample), size, replace=False, shuffle=False)] = True
        screened = self._for_proposer(screens.nonzero()[0], rng)
        return sample.part(screened), sample.part((~screens).nonzero()[0])

    def is_fixed(self, record: Record) -> bool:
        """Whether one seed picks the same few sets of positions from all records like this one."""
        inspected = evenly_spaced(len(record), INSPECTED_ROWS)
        return len(np.unique(_row_hashes(record, inspected))) < FEWEST_DISTINCT

    def _generator(self, record: Record, rng: np.random.Generator) -> np.random.Generator:
        return np.random.default_rng([int(rng.integers(2**63)), digest(record)])

    def _in_order(self, drawn: Array) -> Array:
        return drawn  # By group, so that what was drawn cannot move a row across the split.

    def _for_proposer(self, rows: Array, rng: np.random.Generator) -> Array:
        return rng.permutation(rows)  # How the user sorted the rows may tell of the test rows.


class PaperSplitter(Splitter):
    """That of method="paper", whose rule for a seed must never change: the seed alone decides."""

    def is_fixed(self, record: Record) -> bool:
        return True

    def _generator(self, record: Record, rng: np.random.Generator) -> np.random.Generator:
        return rng

    def _in_order(self, drawn: Array) -> Array:
        return np.sort(drawn)

    def _for_proposer(self, rows: Array, rng: np.random.Generator) -> Array:
        return rows  # Its proposer reads only exact sums, which no order can change.


def digest(record: Record) -> int:
    """It leaves out labels and losses, so that the split stays put while they arrive."""
    parts = (slice(start, start + HASHED_ROWS) for start in range(0, len(record), HASHED_ROWS))
    return sum(int(_row_hashes(record, rows).sum()) for rows in parts) % 2**64


def _row_hashes(record: Record, rows: Array | slice) -> Array:
    """Of each row's confidence at the first, middle and last step that could cut it short."""
    if record.lengths is None:
        last = max(record.n_steps - 2, 0)
        return fingerprints(record.confidence[rows].T[[0, last // 2, last]].T)
    steps = np.maximum(record.lengths[rows, None] - 2, 0) * np.arange(3) // 2
    return fingerprints(np.take_along_axis(record.confidence[rows], steps, axis=1))
