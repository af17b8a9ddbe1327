"""How a sequence is known again.

A sequence is known by its id together with its scores. Ids alone will not do, since many logs
number from 0 each day. And with coarse scores, some new sequences match an old one by chance, so an
overlap is judged as a whole: it is a copy if far more of its rows match than chance would give.

A key has eight bytes. Four are a hash of the id. One holds the rough size of the scores, which an
export with fewer digits keeps. Three are a hash of the scores.
"""

from __future__ import annotations

import base64
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from etcstat._base.arrays import Array, row_chunks, within
from etcstat._data.contents import digest_in
from etcstat._data.hashes import float_bits, scramble
from etcstat._data.names import is_missing
from etcstat._data.record import Record, lengths_of

_SCORES, _DIGITS = np.uint64(2**32 - 1), np.uint64(2**24 - 1)  # The last bytes of a key.
_STEP = np.uint64(2**13)  # Of a float32's bits. Three digits remain, which any text file keeps.
ODDS_OF_A_COPY = 1000  # What an overlap must show, times the squared number of logs.
CHANCE_IF_FINE = 1e-5  # That scores with many digits match, if no third sequence has them.
CHANCE_OF_A_CHANGE = 0.01  # That a copy's scores differ, as when its row was still being written.
NEARLY_ALL = 0.9
# Equal inputs get one id from `record`, and come again by nature. Among such ids, a copy must have
# this many matches, and nearly all the rows of the update or of the log.
FEWEST_MATCHES = 3
LEAST_OVERLAP = 0.25  # Of an update whose rows are numbered anew. Less may be popular inputs.


class _Run(NamedTuple):
    keys: Array  # Sorted.
    logs: Array  # Of each key.
    scores: Array  # The keys without their ids, sorted on their own.


@dataclass(frozen=True)
class Seen:
    """The keys of the sequences met so far.

    Each belongs to a numbered *log*, within which no id recurs. The keys are kept in sorted runs of
    doubling sizes, so that an update takes time in proportion to its own size.
    """

    runs: tuple[_Run, ...] = ()
    sizes: tuple[int, ...] = ()  # Of the logs.
    n_pairs: int = 0  # The scores that exactly two sequences have.

    def after(self, record: Record, *, ids_may_shift: bool = False) -> tuple[Seen, Array]:
        """What is seen once these rows are, and the mask of those that are new."""
        keys, is_fine = _keys(record)
        order = np.argsort(keys >> np.uint64(32), kind="stable")
        ids, turns = keys[order] >> np.uint64(32), np.empty(len(keys), np.intp)
        turns[order] = np.arange(len(keys)) - np.searchsorted(ids, ids)
        by_content = record.ids is not None and digest_in(str(record.ids[0])) is not None
        seen, is_new = self, np.ones(len(keys), bool)
        # Where an id recurs in these rows, its second row is met after all first rows, and so on.
        for rows in np.split(np.argsort(turns, kind="stable"), np.bincount(turns).cumsum()[:-1]):
            is_repeat, log = seen._repeats(keys[rows], is_fine[rows], by_content)
            if ids_may_shift and not by_content:
                is_repeat[~is_repeat] = seen._renumbered(keys[rows[~is_repeat]])
            seen, is_new[rows] = seen._with(keys[rows[~is_repeat]], log), ~is_repeat
        return seen, is_new

    @property
    def _evidence_needed(self) -> float:
        return float(np.log(ODDS_OF_A_COPY * max(len(self.sizes), 1) ** 2))

    def _repeats(self, keys: Array, is_fine: Array, by_content: bool) -> tuple[Array, int]:
        """For keys with distinct ids: the mask of the repeats, and the log for the others."""
        n_logs, n_shared = len(self.sizes), self._n_matches(keys, _SCORES)
        if n_shared == 0:
            return np.zeros(len(keys), bool), n_logs if by_content else max(n_logs - 1, 0)
        # Where ids recur, one match may be of a model that has few scores, however fine they look.
        is_fine = is_fine & (n_logs == 1 or len(keys) >= FEWEST_MATCHES)
        is_repeat, log = self._overlap(keys, np.uint64(0), is_fine, by_content)
        # Rough sizes often match by chance, so it would be slow to compare them with many logs.
        if log == n_logs and n_shared < 2 * len(keys):
            is_rounded, log = self._overlap(keys, _DIGITS, np.zeros_like(is_fine), by_content)
            is_repeat |= is_rounded & (log < n_logs)
        return is_repeat, log

    def _overlap(
        self, keys: Array, ignored: np.uint64, is_fine: Array, by_content: bool
    ) -> tuple[Array, int]:
        """The mask of the copies, and the log that all shared ids repeat, or else a new one."""
        n_logs, needed = len(self.sizes), self._evidence_needed
        if self._n_matches(keys, ignored) * -np.log(CHANCE_IF_FINE) <= needed:
            return np.zeros(len(keys), bool), n_logs
        rows, old, logs = self._with_ids_of(keys)
        is_match, scores = (old ^ keys[rows]) <= ignored, keys & _SCORES | ignored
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

    def _renumbered(self, keys: Array) -> Array:
        """The mask of the repeats under another id, as when the last week is exported each day."""
        none = np.zeros(len(keys), bool)
        if self._n_matches(keys, _SCORES) <= LEAST_OVERLAP * len(keys):
            return none  # New ids are taken at their word.
        scores, codes, new = np.unique(keys & _SCORES, return_inverse=True, return_counts=True)
        old = self._copies_of(scores)
        across = np.count_nonzero((old == 1) & (new == 1))
        is_large = across > LEAST_OVERLAP * np.count_nonzero(new == 1)
        if not is_large or surprise(across, self._n_pairs_after(old, new)) <= self._evidence_needed:
            return none
        # New sequences with common scores would be skipped too, and those are mostly easy ones.
        if across < (1 - CHANCE_OF_A_CHANGE) * new[old > 0].sum():
            raise ValueError(
                f"traces repeats at least {across:,} sequences under other ids or row numbers, and "
                "has too many equal scores to tell which are new. Give each sequence an id that it "
                "keeps, or pass only the new ones."
            )
        return old[codes] > 0

    def _copies_of(self, scores: Array) -> Array:
        return self._counts(lambda run: run.scores, scores, scores)

    def _n_pairs_after(self, old: Array, new: Array) -> int:
        return self.n_pairs + int(np.count_nonzero(old + new == 2) - np.count_nonzero(old == 2))

    def _n_matches(self, keys: Array, ignored: np.uint64) -> int:
        return int(self._counts(lambda run: run.keys, keys & ~ignored, keys | ignored).sum())

    def _counts(self, column: Callable[[_Run], Array], lows: Array, highs: Array) -> Array:
        counts = np.zeros(len(lows), np.intp)
        for values in map(column, self.runs):
            counts += values.searchsorted(highs, "right") - values.searchsorted(lows)
        return counts

    def _with_ids_of(self, keys: Array) -> list[Array]:
        """For each old key that has the id of one of these: that one's row, itself, and its log."""
        found = []
        for old, logs, _ in self.runs:
            starts = old.searchsorted(keys & ~_SCORES)
            sizes = old.searchsorted(keys | _SCORES, "right") - starts
            places = np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
            found.append((np.repeat(np.arange(len(keys)), sizes), old[places], logs[places]))
        return list(map(np.concatenate, zip(*found, strict=True)))

    def _with(self, keys: Array, log: Array | int) -> Seen:
        if len(keys) == 0:
            return self
        runs, logs = list(self.runs), np.full(len(keys), log, np.int32)
        sizes = np.bincount(logs, None, len(self.sizes))
        sizes[: len(self.sizes)] += np.array(self.sizes, np.intp)
        scores, new = np.unique(keys & _SCORES, return_counts=True)
        n_pairs = self._n_pairs_after(self._copies_of(scores), new)
        while runs and len(runs[-1].keys) < 2 * len(keys):
            last = runs.pop()
            keys, logs = np.concatenate([last.keys, keys]), np.concatenate([last.logs, logs])
        order = np.argsort(keys, kind="stable")
        run = _Run(keys[order], logs[order], np.sort(keys & _SCORES))
        return Seen((*runs, run), tuple(sizes.tolist()), n_pairs)

    def to_dict(self) -> dict[str, Any]:
        """The keys in base64, log after log, and the size of each log."""
        keys = np.concatenate([np.empty(0, np.uint64), *(run.keys for run in self.runs)])
        logs = np.concatenate([np.empty(0, np.int32), *(run.logs for run in self.runs)])
        content = keys[np.argsort(logs, kind="stable")].astype("<u8").tobytes()
        return {"sizes": list(self.sizes), "keys": base64.b64encode(content).decode()}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Seen:
        keys = np.frombuffer(base64.b64decode(fields["keys"], validate=True), "<u8")
        if sum(sizes := fields["sizes"]) != len(keys):
            raise ValueError(f"the sizes of its logs must add up to {len(keys):,}.")
        return cls()._with(keys, np.repeat(np.arange(len(sizes)), np.array(sizes, np.intp)))


def surprise(across: Any, pairs: Any) -> Any:
    """Of pairs of equal rows, independence puts at most about half across two sets of rows.

    This is minus the logarithm of Chernoff's bound on the chance that so many are across.
    """
    counts = np.array([across, pairs - across])
    terms = counts * np.log(2 * np.maximum(counts, 1) / np.maximum(pairs, 1))
    return np.where(2 * across > pairs, terms.sum(axis=0), 0)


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
    means = np.empty(len(record))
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
            means[rows] = abs(plain).sum(1, float, where=np.isfinite(plain)) / lengths[rows]
    # Two digits of the mean. It is scaled so that no round number lies where they change.
    sizes = (float_bits(means * np.pi / 3) >> 16).astype(np.uint8).astype(np.uint64)
    return ids << np.uint64(32) | sizes << np.uint64(24) | hashes >> np.uint64(40), is_fine
