"""Who is who: an id names one sequence of its source, and a row without one is always new.

The ids that `record` makes from inputs count as none, since equal inputs recur by nature.
"""

import zlib
from hashlib import blake2b
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, row_chunks, within
from etcstat._data.contents import digest_in
from etcstat._data.hashes import fingerprints, float_bits, sampled_scores, scramble, weighted_sums
from etcstat._data.names import Categories, is_missing, is_text, key
from etcstat._data.record import Record, SomeRecord, lengths_of, replaced

# Enough of a sequence to notice that its id has been given to another.
SIGNATURE = np.dtype([("scores", "<f4", 3), ("answers", "<u4")])
ROUNDING = 0.0051  # An export keeps at least two decimals, or three digits.


def name_text(name: Any) -> bytes:
    """The same for an id or a group that one file has as a number and another as text."""
    if isinstance(name, float) and name.is_integer():
        name = int(name)
    return str(name).encode(errors="backslashreplace")


def has_id(record: Record) -> Array:
    """The mask of the rows that the user has named."""
    if record.ids is None:
        return np.zeros(len(record), bool)
    is_named = ~is_missing(record.ids)
    if is_text(record.ids):
        is_named &= [digest_in(name) is None for name in record.ids.tolist()]
    return is_named


def keys_of(names: Array, source: str | None) -> Array:
    """A hash of 64 bits for each name in this source."""
    salt = b"" if source is None else blake2b(name_text(source), digest_size=16).digest()
    hashes = (blake2b(name_text(name), digest_size=8, salt=salt) for name in names.tolist())
    return np.frombuffer(b"".join(one.digest() for one in hashes), "<u8")


def first_rows(record: Record) -> Array:
    """For each row, the first row with the same id, which is itself unless the id repeats."""
    firsts = np.arange(len(record))
    named = np.flatnonzero(has_id(record))
    if record.ids is not None and len(named):
        _, places, codes = np.unique(record.ids[named], return_index=True, return_inverse=True)
        firsts[named] = named[places[codes]]
    return firsts


def in_source(record: SomeRecord, source: str) -> SomeRecord:
    """The record with ids such as "monday/7", which no other source has."""
    if record.ids is None:
        return record
    ids = [name_text(name).decode() for name in record.ids.tolist()]
    own = np.where(has_id(record), [f"{source}/{name}" for name in ids], ids)
    own[is_missing(record.ids)] = ""
    return replaced(record, ids=own, groups=own if are_own_groups(record) else record.groups)


def are_own_groups(record: Record) -> bool:
    """Whether the ids serve as the groups, which then belong to the source as the ids do."""
    if record.ids is None or record.groups is None:
        return False
    pairs = zip(record.ids.tolist(), record.groups.tolist(), strict=True)
    return all(name_text(name) == name_text(group) for name, group in pairs)


def signatures_of(record: Record) -> Array:
    signatures, lengths = np.empty(len(record), SIGNATURE), lengths_of(record)
    signatures["scores"] = float_bits(sampled_scores(record)).view(np.float32)
    for rows in row_chunks(record.confidence):
        cells = within(lengths[rows], record.n_steps).astype(np.uint64)
        if record.predictions is not None:
            cells *= scramble(_answer_bits(record.predictions[rows]) + cells)
        signatures["answers"][rows] = scramble(weighted_sums(cells)) >> np.uint64(32)
    return signatures


def differ(first: Array, second: Array) -> Array:
    """The mask of the pairs of signatures that cannot be of one sequence."""
    are_close = np.isclose(first["scores"], second["scores"], rtol=ROUNDING, atol=ROUNDING)
    return (first["answers"] != second["answers"]) | ~are_close.all(axis=1)


def prints_of(signatures: Array) -> Array:
    """One number for each signature, so that equal rows are quick to find."""
    return scramble(fingerprints(signatures["scores"]) ^ signatures["answers"])


def _answer_bits(answers: Array) -> Array:
    """The same for an answer in each type and spelling that a file may give it."""
    if answers.dtype.kind in "biuf":
        return float_bits(np.where(is_missing(answers), -np.inf, answers))
    found = Categories.of(answers)
    names = list(map(key, found.values))
    bits = float_bits(np.array([_as_number(name) for name in names]))
    for place, name in enumerate(names):
        if isinstance(name, str):
            bits[place] = zlib.crc32(name_text(name))
    return bits[found.codes].reshape(answers.shape)


def _as_number(name: Any) -> float:
    return float(str(+name)) if isinstance(name, int | float) else -np.inf  # A huge one gives inf.
