"""Rows that belong together, such as the sequences of one patient."""

import numpy as np

from etcstat._base.arrays import Array


class Groups:
    """The rows of each group, with the groups numbered from 0."""

    def __init__(self, groups: Array) -> None:
        _, self.codes, self.sizes = np.unique(groups, return_inverse=True, return_counts=True)
        self._rows = np.argsort(self.codes, kind="stable")
        self._starts = np.cumsum(self.sizes) - self.sizes

    def __len__(self) -> int:
        return len(self.sizes)

    def weights(self) -> Array:
        """For each row, its chance of being the one drawn from its group."""
        return 1 / self.sizes[self.codes]

    def draw_one_each(self, rng: "np.random.Generator") -> Array:
        """One row of each group, in the order of the groups' names."""
        return self._rows[self._starts + rng.integers(self.sizes)]

    def rows_of(self, chosen: Array) -> Array:
        """All the rows of the chosen groups, group after group."""
        sizes = self.sizes[chosen]
        offsets = self._starts[chosen] - (np.cumsum(sizes) - sizes)
        return self._rows[np.repeat(offsets, sizes) + np.arange(sizes.sum())]
