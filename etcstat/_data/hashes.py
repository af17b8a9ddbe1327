"""Hashes of rows' scores, which decide the split and show equal rows."""

from __future__ import annotations

import numpy as np

from etcstat._base.arrays import Array, within
from etcstat._data.record import Record, lengths_of

HASHED_ROWS = 4096  # At a time, so that they stay in the processor's cache.
_SCRAMBLER = np.uint64(0x9E3779B97F4A7C15)


def fingerprints(scores: Array) -> Array:
    """A hash of each row of an (n, k) array. As float32, copies match whatever their type."""
    prints = np.zeros(len(scores), np.uint64)
    for column in float_bits(scores).T:
        prints ^= column
        scramble(prints)
    return prints


def sampled_scores(record: Record, rows: Array | slice = slice(None)) -> Array:
    """Each row's confidence at the first, middle and last step that could cut it short."""
    if record.lengths is None:
        last = max(record.n_steps - 2, 0)
        return record.confidence[rows].T[[0, last // 2, last]].T
    steps = np.maximum(record.lengths[rows, None] - 2, 0) * np.arange(3) // 2
    return np.take_along_axis(record.confidence[rows], steps, axis=1)


def split_hashes(record: Record, rows: Array | slice = slice(None)) -> Array:
    return fingerprints(sampled_scores(record, rows))


def first_hashes(record: Record) -> Array:
    """The same for the confidence that the rows were built with."""
    return split_hashes(record) if record._first_hashes is None else record._first_hashes


def digest(record: Record) -> int:
    """The same for every order of the rows, and for any labels, so that those may arrive later."""
    parts = (slice(start, start + HASHED_ROWS) for start in range(0, len(record), HASHED_ROWS))
    return sum(int(split_hashes(record, rows).sum()) for rows in parts) % 2**64


def row_digests(record: Record, rows: Array) -> Array:
    """A hash of all the confidences of each of these rows, however wide their padding is."""
    bits = float_bits(record.confidence[rows]) * within(lengths_of(record, rows), record.n_steps)
    return weighted_sums(bits)


def weighted_sums(cells: Array) -> Array:
    """A hash of each row of whole numbers, which depends on their order but not on final zeros."""
    return cells @ np.full(cells.shape[1], _SCRAMBLER).cumprod()


def mixed_with(digest: int, rng: np.random.Generator) -> np.random.Generator:
    """A fixed seed alone would always pick the same positions, even from sorted rows."""
    return np.random.default_rng([int(rng.integers(2**63)), digest])


def float_bits(scores: Array) -> Array:
    with np.errstate(over="ignore", under="ignore"):  # Adding 0 turns -0 to 0.
        return (scores.astype(np.float32) + np.float32(0)).view(np.uint32)


def scramble(values: Array) -> Array:
    values *= _SCRAMBLER
    values ^= values >> np.uint64(29)
    return values
