"""Small tools for (sequence, step) arrays."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

CHUNK_CELLS = 2**19


def read_only(array: Array) -> Array:
    """A view that cannot be written through. The caller's own array keeps its flags."""
    view = array.view()
    view.flags.writeable = False
    return view


def row_chunks(array: Array) -> Iterator[slice]:
    """Slices of rows small enough that temporary copies do not matter."""
    size = max(1, CHUNK_CELLS * len(array) // max(1, array.size))
    return (slice(start, start + size) for start in range(0, len(array), size))


def within(lengths: Array, n_steps: int) -> Array:
    """The (n, n_steps) mask of the cells that are not padding."""
    return np.arange(n_steps) < lengths[:, None]


def at_last_step(values: Array, lengths: Array | None) -> Array:
    if lengths is None:
        return values[:, -1].copy()
    return values[np.arange(len(values)), lengths - 1]


def unreachable_as_nan(thresholds: Array) -> Array:
    """Replace inf by NaN, so that a plain `>=` is false even for an infinite confidence."""
    return np.where(thresholds == np.inf, np.nan, thresholds)
