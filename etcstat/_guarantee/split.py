"""Which rows count, and which of those screen. docs/guarantee.md has the proof.

The split is uniform. Any other can make the screening rows resemble the test rows more than chance
would, and a proposer that fits the one then fits the other. The seed is mixed with a digest of the
confidences, which is the same for every order of the rows.
"""

from dataclasses import replace

import numpy as np

from etcstat._data.hashes import digest, mixed_with
from etcstat._data.record import Groups, Record
from etcstat._guarantee.sample import Sample

USUAL_SIZE = 0.75  # Each screening group gives as many rows as this quantile of their sizes.


def independent_rows(record: Record, rng: np.random.Generator, workers: int) -> Sample:
    """All rows, or one drawn from each group.

    They are in the order of the groups, so that what was drawn cannot move a row across the split.
    """
    if record.groups is None:
        return Sample.of(record, workers)
    rows = Groups(record.groups).draw_one_each(mixed_with(digest(record), rng))
    return Sample(record, rows, workers)


def split(
    sample: Sample, size: int, rng: np.random.Generator, shuffle: bool = True
) -> tuple[Sample, Sample]:
    """`size` screening rows, and the test rows."""
    screens, rng = np.zeros(len(sample), bool), mixed_with(digest(sample.record), rng)
    screens[rng.choice(len(sample), size, replace=False, shuffle=False)] = True
    # How the user sorted the rows may tell of the test rows, so a proposer gets them shuffled.
    screened = screens.nonzero()[0]
    return sample.part(rng.permutation(screened) if shuffle else screened), sample.part(
        (~screens).nonzero()[0]
    )


def with_their_groups(screened: Sample, most_rows: int, rng: np.random.Generator) -> Sample:
    """Equally many rows from the group of each screening row, and `most_rows` in all if possible.

    Groups weigh alike in the promise, so they must here too: a small one repeats its rows. The
    groups take turns, each with its rows shuffled.
    """
    if screened.record.groups is None or not 0 < 2 * len(screened) <= most_rows:
        return screened
    groups = Groups(screened.record.groups)
    chosen = groups.codes[screened.rows]
    sizes, rows = groups.sizes[chosen], groups.rows_of(chosen)
    shuffled = rows[np.lexsort((rng.random(len(rows)), np.arange(len(sizes)).repeat(sizes)))]
    n_each = min(int(np.quantile(sizes, USUAL_SIZE)), most_rows // len(screened))
    places = sizes.cumsum() - sizes + np.arange(n_each)[:, None] % sizes
    return replace(screened, rows=shuffled[places.ravel()])


def n_independent(sample: Sample) -> int:
    """The number of rows, or of the groups that they are from."""
    groups = sample.record.groups
    return len(sample if groups is None else np.unique(groups[sample.rows]))
