"""How a sequence is known again.

A sequence is known by its id together with its scores. Ids alone will not do, since many logs
number from 0 each day. And with coarse scores, some new sequences match an old one by chance, so an
overlap is judged as a whole: it is a copy if far more of its rows match than chance would give.
"""

from __future__ import annotations

import base64
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, row_chunks, within
from etcstat._data.contents import CONTENT_ID
from etcstat._data.hashes import float_bits, scramble
from etcstat._data.names import is_missing
from etcstat._data.record import Record, lengths_of

_LOW_HALF = np.uint64(2**32 - 1)
_STEP = np.uint64(2**13)  # Of a float32's bits. Three digits remain, which any text file keeps.
ODDS_OF_A_COPY = 1000  # What an overlap must show, times the squared number of logs.
CHANCE_IF_FINE = 1e-5  # That scores with many digits match, if no third sequence has them.
CHANCE_OF_A_CHANGE = 0.01  # That a copy's scores differ, as when its row was still being written.
NEARLY_ALL = 0.9
# Equal inputs get one id from `record`, and come again by nature. Among such ids, a copy must have
# this many matches, and nearly all the rows of the update or of the log.
FEWEST_MATCHES = 3


@dataclass(frozen=True)
class Seen:
    """The sequences met so far, as keys of eight bytes: a hash of the id, and one of the scores.

    Each belongs to a numbered *log*, within which no id recurs. The keys are kept in sorted runs of
    doubling sizes, so that an update takes time in proportion to its own size.
    """

    runs: tuple[tuple[Array, Array], ...] = ()  # The keys, and the log of each.
    sizes: tuple[int, ...] = ()  # Of the logs.

    def after(self, record: Record) -> tuple[Seen, Array]:
        """What is seen once these rows are, and the mask of those that are new."""
        keys, is_fine = _keys(record)
        order = np.argsort(keys >> np.uint64(32), kind="stable")
        ids, turns = keys[order] >> np.uint64(32), np.empty(len(keys), np.intp)
        turns[order] = np.arange(len(keys)) - np.searchsorted(ids, ids)
        by_content = record.ids is not None and str(record.ids[0]).startswith(CONTENT_ID)
        seen, is_new = self, np.ones(len(keys), bool)
        # Where an id recurs in these rows, its second row is met after all first rows, and so on.
        for rows in np.split(np.argsort(turns, kind="stable"), np.bincount(turns).cumsum()[:-1]):
            is_repeat, log = seen._repeats(keys[rows], is_fine[rows], by_content)
            seen, is_new[rows] = seen._with(keys[rows[~is_repeat]], log), ~is_repeat
        return seen, is_new

    def _repeats(self, keys: Array, is_fine: Array, by_content: bool) -> tuple[Array, int]:
        """For keys with distinct ids: the mask of the repeats, and the log for the others."""
        n_logs = len(self.sizes)
        none, needed = np.zeros(len(keys), bool), np.log(ODDS_OF_A_COPY * max(n_logs, 1) ** 2)
        same_id = keys & ~_LOW_HALF, keys | _LOW_HALF
        if not self._count(*same_id):
            return none, n_logs if by_content else max(n_logs - 1, 0)
        if self._count(keys, keys) * -np.log(CHANCE_IF_FINE) <= needed:
            return none, n_logs

        # Where ids recur, one match may be of a model that has few scores, however fine they look.
        is_fine = is_fine & (n_logs == 1 or len(keys) >= FEWEST_MATCHES)
        rows, old, logs = self._between(*same_id)
        is_match, scores = old == keys[rows], keys & _LOW_HALF
        _, codes, copies = np.unique(scores, return_inverse=True, return_counts=True)
        n_alike = copies[codes] + np.bincount(rows, is_match, len(keys)) - 1
        n_others = len(keys) + np.bincount(rows, None, len(keys)) - 1
        chance = np.maximum(n_alike, 1) / np.maximum(n_others, 1)  # Of a match, for a new row.
        chance[is_fine & (n_alike == 1)] = CHANCE_IF_FINE
        chance[1:][scores[1:] == scores[:-1]] = 1  # Sorted rows match in runs, which count once.
        log_odds = np.where(is_match, -np.log(chance)[rows], np.log(CHANCE_OF_A_CHANGE))
        is_copy = np.bincount(logs, log_odds) > needed
        n_matches = np.bincount(logs, is_match)
        if by_content:
            sizes = np.minimum(self.sizes[: len(n_matches)], len(keys))
            is_copy &= n_matches >= np.maximum(FEWEST_MATCHES, NEARLY_ALL * sizes)
        is_whole = is_copy & (n_matches >= NEARLY_ALL * np.bincount(logs))
        is_repeat = np.bincount(rows, is_whole[logs] | (is_copy[logs] & is_match), len(keys)) > 0
        return is_repeat, int(is_whole.argmax()) if is_whole.any() else n_logs

    def _count(self, lows: Array, highs: Array) -> int:
        spans = (
            keys.searchsorted(highs, "right") - keys.searchsorted(lows) for keys, _ in self.runs
        )
        return sum(int(span.sum()) for span in spans)

    def _between(self, lows: Array, highs: Array) -> list[Array]:
        """For each key within one of these ranges: the range's index, the key, and its log."""
        found = []
        for keys, logs in self.runs:
            starts = keys.searchsorted(lows)
            sizes = keys.searchsorted(highs, "right") - starts
            places = np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
            found.append((np.repeat(np.arange(len(lows)), sizes), keys[places], logs[places]))
        return list(map(np.concatenate, zip(*found, strict=True)))

    def _with(self, keys: Array, log: Array | int) -> Seen:
        if len(keys) == 0:
            return self
        runs, logs = list(self.runs), np.full(len(keys), log, np.int32)
        sizes = np.bincount(logs, None, len(self.sizes))
        sizes[: len(self.sizes)] += np.array(self.sizes, np.intp)
        while runs and len(runs[-1][0]) < 2 * len(keys):
            keys, logs = map(np.concatenate, zip(runs.pop(), (keys, logs), strict=True))
        order = np.argsort(keys, kind="stable")
        return Seen((*runs, (keys[order], logs[order])), tuple(sizes.tolist()))

    def to_dict(self) -> dict[str, Any]:
        """The keys in base64, log after log, and the size of each log."""
        empty = np.empty(0, np.uint64), np.empty(0, np.int32)
        keys, logs = map(np.concatenate, zip(empty, *self.runs, strict=True))
        content = keys[np.argsort(logs, kind="stable")].astype("<u8").tobytes()
        return {"sizes": list(self.sizes), "keys": base64.b64encode(content).decode()}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Seen:
        keys = np.frombuffer(base64.b64decode(fields["keys"], validate=True), "<u8")
        if sum(sizes := fields["sizes"]) != len(keys):
            raise ValueError(f"the sizes of its logs must add up to {len(keys):,}.")
        return cls()._with(keys, np.repeat(np.arange(len(sizes)), np.array(sizes, np.intp)))


def name_text(name: Any) -> bytes:
    """The same for an id or a group that one file has as a number and another as text."""
    is_whole = isinstance(name, float) and name.is_integer()
    return str(int(name) if is_whole else name).encode(errors="backslashreplace")


def _keys(record: Record) -> tuple[Array, Array]:
    """Each row's key, and whether its scores have many digits. Without an id, its number serves."""
    names = np.arange(len(record)).astype(object)
    has_id = np.zeros(len(record), bool) if record.ids is None else ~is_missing(record.ids)
    if record.ids is not None:
        names[has_id] = record.ids[has_id]
    ids = np.fromiter(map(zlib.crc32, map(name_text, names)), np.uint64, len(names))
    hashes, is_fine, lengths = np.empty_like(ids), has_id, lengths_of(record)
    for rows in row_chunks(record.confidence):
        inside = within(lengths[rows], record.n_steps)
        bits = float_bits(np.where(inside, record.confidence[rows], 0))
        rounded = (bits.astype(np.uint64) + _STEP // np.uint64(2)) // _STEP
        cells = rounded + (np.arange(1, record.n_steps + 1, dtype=np.uint64) << np.uint64(32))
        hashes[rows] = scramble(scramble(cells)).sum(axis=1, where=inside)
        with np.errstate(all="ignore"):
            # Scores next to a whole number, as a sure model's are, lose their digits in the hash.
            plain, scaled = bits.view(np.float32) * np.array([1, 10_000], "f4")[:, None, None]
            has_digits = (abs(plain - plain.round()) > 0.01) & (abs(scaled - scaled.round()) > 0.01)
            is_fine[rows] &= has_digits.any(axis=1)
    return ids << np.uint64(32) | hashes >> np.uint64(32), is_fine
