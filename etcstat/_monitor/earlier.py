"""What a monitor of versions 1 to 3 had counted. It kept its capital, but no table.

Version 3 has a key of eight bytes for each sequence. Four are a checksum of its id, or of its row
number. One holds the rough size of its scores, and three are a hash of them. The keys lie in
*logs*, within which no id recurs.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from etcstat._base.arrays import Array, row_chunks, within
from etcstat._data.hashes import float_bits, scramble
from etcstat._data.identity import has_id, name_text
from etcstat._data.names import is_missing
from etcstat._data.record import Record, lengths_of
from etcstat._monitor.capital import Verdict

NEARLY_ALL = 0.9
ODDS_OF_A_COPY = 1000
SHARE_BY_CHANCE = 0.01
_ID_SHIFT, _SIZE_SHIFT, _SCORES = np.uint64(32), np.uint64(24), np.uint64(2**32 - 1)


@dataclass(frozen=True)
class Earlier:
    """Where the table's bets begin. A new monitor has counted nothing."""

    verdict: Verdict
    n_members: tuple[int, ...]  # For each claim. The first is about all sequences.
    keys: Array = field(default_factory=lambda: np.empty(0, np.uint64))  # Log after log.
    log_sizes: tuple[int, ...] = ()

    def has_counted(self, record: Record, source: str | None) -> Array:
        """The mask of the rows that are among its keys."""
        is_counted = np.zeros(len(record), bool)
        if len(self.keys) == 0:
            return is_counted
        keys = _keys_of(record)
        rows, old, logs = self._with_ids_of(keys)
        agrees = old == keys[rows]
        if len(self.log_sizes) == 1 and source is None and has_id(record).all():
            _check_same_scores(agrees, len(record))  # The ids are unique.
        else:
            # The ids may have started again, so the scores must tell. Common ones tell little.
            evidence = np.bincount(logs, agrees * self._rarity(keys)[rows])
            is_same_log = np.bincount(logs, agrees) >= NEARLY_ALL * np.bincount(logs)
            is_same_log &= evidence > np.log(ODDS_OF_A_COPY * len(self.log_sizes))
            agrees &= is_same_log[logs]
        is_counted[rows[agrees]] = True
        return is_counted

    @cached_property
    def _sorted(self) -> tuple[Array, Array, Array]:
        """The keys, the log of each, and their scores sorted on their own."""
        order = np.argsort(self.keys)
        logs = np.repeat(np.arange(len(self.log_sizes)), self.log_sizes)
        return self.keys[order], logs[order], np.sort(self.keys & _SCORES)

    def _with_ids_of(self, keys: Array) -> tuple[Array, Array, Array]:
        """For each old key that has the id of one of these: that one's row, itself, and its log."""
        old, logs, _ = self._sorted
        starts = old.searchsorted(keys & ~_SCORES)
        counts = old.searchsorted(keys | _SCORES, "right") - starts
        places = np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
        return np.repeat(np.arange(len(keys)), counts), old[places], logs[places]

    def _rarity(self, keys: Array) -> Array:
        """Minus the logarithm of the share of the other old keys that have the same scores."""
        _, _, scores = self._sorted
        counts = scores.searchsorted(keys & _SCORES, "right") - scores.searchsorted(keys & _SCORES)
        return -np.log(np.maximum(counts - 1, 1 / ODDS_OF_A_COPY) / len(scores))


def _check_same_scores(agrees: Array, n_rows: int) -> None:
    """A few new ids may share a checksum with an old one."""
    if (n_others := np.count_nonzero(~agrees)) >= 2 + SHARE_BY_CHANCE * n_rows:
        raise ValueError(
            f"An earlier release counted {n_others:,} of these ids with other scores, so nothing "
            "was counted now. If these are the same audits with fewer digits, leave them out. If "
            "the ids start again, name this log and each later one with source=."
        )


def _keys_of(record: Record) -> Array:
    """As version 3 made them. This must never change."""
    names = np.arange(len(record)).astype(object)
    if record.ids is not None:
        is_named = ~is_missing(record.ids)
        names[is_named] = record.ids[is_named]
    ids = np.fromiter(map(zlib.crc32, map(name_text, names)), np.uint64, len(names))
    hashes, means, lengths = np.empty_like(ids), np.empty(len(record)), lengths_of(record)
    steps = np.arange(1, record.n_steps + 1, dtype=np.uint64) << _ID_SHIFT
    for rows in row_chunks(record.confidence):
        inside = within(lengths[rows], record.n_steps)
        bits = float_bits(np.where(inside, record.confidence[rows], 0))
        rounded = (bits.astype(np.uint64) + np.uint64(2**12)) >> np.uint64(13)
        hashes[rows] = scramble(scramble(rounded + steps)).sum(axis=1, where=inside)
        scores = bits.view(np.float32)
        means[rows] = abs(scores).sum(1, float, where=np.isfinite(scores)) / lengths[rows]
    sizes = (float_bits(means * np.pi / 3) >> 16 & 0xFF).astype(np.uint64)
    return ids << _ID_SHIFT | sizes << _SIZE_SHIFT | hashes >> np.uint64(40)
