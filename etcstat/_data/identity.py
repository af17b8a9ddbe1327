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
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from etcstat._base.arrays import Array, row_chunks, within
from etcstat._base.checks import check_flag
from etcstat._data.contents import digest_in
from etcstat._data.hashes import float_bits, scramble
from etcstat._data.names import is_missing
from etcstat._data.record import Record, lengths_of

# Masks of a key: its id; with the rough size too; all of it; and all but its id.
_ID, _ROUGH, _EXACT = (np.uint64(2**64 - 2**bits) for bits in (32, 24, 0))
_SCORES = ~_ID
_STEP = np.uint64(2**13)  # Of a float32's bits. Three digits remain, which any text file keeps.
ODDS_OF_A_COPY = 1000  # What an overlap must show, times the squared number of logs.
CHANCE_IF_FINE = 1e-5  # That scores with many digits match, if no third sequence has them.
CHANCE_OF_A_CHANGE = 0.01  # That a copy's scores differ, as when its row was still being written.
NEARLY_ALL = 0.9
# Equal inputs get one id from `record`, and come again by nature. Among such ids, a copy must have
# this many matches, and nearly all the rows of the update or of the log.
FEWEST_MATCHES = 3
LEAST_OVERLAP = 0.1  # Of an update whose rows are numbered anew. Less may be popular inputs.
MOST_TIES = 0.01  # Among rows that are to be skipped for their scores alone.
_NEEDS_IDS = (
    "Sequences have come again under other ids or row numbers, and too many have equal scores to "
    "tell the old from the new. Give each sequence an id that no other has had and that it keeps, "
    "and go on from the first that was not counted."
)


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
    has_shifted: bool = False  # Whether sequences have come again under other ids.
    needs_ids: bool = False  # Whether their scores then could not tell the old from the new.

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
                is_repeat[~is_repeat] = shifted = seen._renumbered(keys[rows[~is_repeat]])
                seen = replace(seen, has_shifted=seen.has_shifted or bool(shifted.any()))
            seen, is_new[rows] = seen._with(keys[rows[~is_repeat]], log), ~is_repeat
        return seen, is_new

    @property
    def _evidence_needed(self) -> float:
        return float(np.log(ODDS_OF_A_COPY * max(len(self.sizes), 1) ** 2))

    def _repeats(self, keys: Array, is_fine: Array, by_content: bool) -> tuple[Array, int]:
        """For keys with distinct ids: the mask of the repeats, and the log for the others."""
        n_logs, n_shared = len(self.sizes), self._n_matches(keys, _ID)
        if n_shared == 0:
            return np.zeros(len(keys), bool), n_logs if by_content else max(n_logs - 1, 0)
        # Where ids recur, one match may be of a model that has few scores, however fine they look.
        is_fine = is_fine & (n_logs == 1 or len(keys) >= FEWEST_MATCHES)
        is_repeat, log = self._overlap(keys, _EXACT, is_fine, by_content)
        # Rough sizes often match by chance, so they are not compared with many logs.
        if log is None and n_shared < 2 * len(keys):
            is_rounded, log = self._overlap(keys, _ROUGH, np.zeros_like(is_fine), by_content)
            is_repeat = is_repeat if log is None else is_rounded
        return is_repeat, n_logs if log is None else log

    def _overlap(
        self, keys: Array, mask: np.uint64, is_fine: Array, by_content: bool
    ) -> tuple[Array, int | None]:
        """Which keys are copies in these bits, and the log, if any, that nearly all repeat."""
        needed = self._evidence_needed
        if self._n_matches(keys, mask) * -np.log(CHANCE_IF_FINE) <= needed:
            return np.zeros(len(keys), bool), None
        rows, old, logs = self._with_ids_of(keys)
        is_match, scores = (old & mask) == (keys[rows] & mask), keys & mask & _SCORES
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
        return is_repeat, int(is_whole.argmax()) if is_whole.any() else None

    def _renumbered(self, keys: Array) -> Array:
        """The mask of the repeats under another id, as when the last week is exported each day.

        The evidence is in the scores that occur once among these keys, and once among the old.
        """
        none = np.zeros(len(keys), bool)
        if self._n_matches(keys, _ID) <= LEAST_OVERLAP * len(keys):
            return none  # New ids are taken at their word.
        if self.needs_ids:
            raise ValueError(_NEEDS_IDS)
        scores, codes, n_now = np.unique(keys & _SCORES, return_inverse=True, return_counts=True)
        n_before = self._copies_of(scores)
        across = np.count_nonzero((n_before == 1) & (n_now == 1))
        # Half holds even if the scores drift. Once ids have shifted, a smaller overlap must show.
        own = len(keys) / (len(keys) + sum(self.sizes))
        chance = 2 * own * (1 - own) if self.has_shifted else 0.5
        is_large = self.has_shifted or across > LEAST_OVERLAP * np.count_nonzero(n_now == 1)
        evidence = surprise(across, self._n_pairs_after(n_before, n_now), chance)
        if not is_large or evidence <= self._evidence_needed:
            return none
        # New sequences with common scores would be skipped too, and those are mostly easy ones.
        if across < (1 - MOST_TIES) * n_now[n_before > 0].sum():
            raise ValueError(_NEEDS_IDS)
        return n_before[codes] > 0

    def _copies_of(self, scores: Array) -> Array:
        return self._counts(lambda run: run.scores, scores, scores)

    def _n_pairs_after(self, n_before: Array, n_now: Array) -> int:
        return self.n_pairs + int((n_before + n_now == 2).sum() - (n_before == 2).sum())

    def _n_matches(self, keys: Array, mask: np.uint64) -> int:
        return int(self._counts(lambda run: run.keys, keys & mask, keys | ~mask).sum())

    def _counts(self, column: Callable[[_Run], Array], lows: Array, highs: Array) -> Array:
        counts = np.zeros(len(lows), np.intp)
        for values in map(column, self.runs):
            counts += values.searchsorted(highs, "right") - values.searchsorted(lows)
        return counts

    def _with_ids_of(self, keys: Array) -> list[Array]:
        """For each old key that has the id of one of these: that one's row, itself, and its log."""
        found = []
        for old, logs, _ in self.runs:
            starts = old.searchsorted(keys & _ID)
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
        scores, n_now = np.unique(keys & _SCORES, return_counts=True)
        n_pairs = self._n_pairs_after(self._copies_of(scores), n_now)
        while runs and len(runs[-1].keys) < 2 * len(keys):
            last = runs.pop()
            keys, logs = np.concatenate([last.keys, keys]), np.concatenate([last.logs, logs])
        order = np.argsort(keys, kind="stable")
        run = _Run(keys[order], logs[order], np.sort(keys & _SCORES))
        return replace(self, runs=(*runs, run), sizes=tuple(sizes.tolist()), n_pairs=n_pairs)

    def to_dict(self) -> dict[str, Any]:
        """The keys in base64, log after log, and the size of each log."""
        keys = np.concatenate([np.empty(0, np.uint64), *(run.keys for run in self.runs)])
        logs = np.concatenate([np.empty(0, np.int32), *(run.logs for run in self.runs)])
        content = keys[np.argsort(logs, kind="stable")].astype("<u8").tobytes()
        flags = {"has_shifted": self.has_shifted, "needs_ids": self.needs_ids}
        return {**flags, "sizes": list(self.sizes), "keys": base64.b64encode(content).decode()}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Seen:
        keys = np.frombuffer(base64.b64decode(fields["keys"], validate=True), "<u8")
        if sum(sizes := fields["sizes"]) != len(keys):
            raise ValueError(f"the sizes of its logs must add up to {len(keys):,}.")
        has_shifted, needs_ids = (check_flag(fields[k], k) for k in ("has_shifted", "needs_ids"))
        empty = cls(has_shifted=has_shifted, needs_ids=needs_ids)
        return empty._with(keys, np.repeat(np.arange(len(sizes)), np.array(sizes, np.intp)))


def repeats_of(several: Sequence[Seen], record: Record) -> list[Array]:
    """For each, the mask of the rows that it has seen. Most have none, which is quick to tell."""
    if not several:
        return []
    keys, none = _keys(record)[0], np.zeros(len(record), bool)
    return [~one.after(record)[1] if one._n_matches(keys, _ROUGH) else none for one in several]


def surprise(across: Any, pairs: Any, chance: float = 0.5) -> Any:
    """Minus the logarithm of Chernoff's bound on so many pairs of equal rows being across two sets.

    If the rows are independent, the `chance` of that for one pair is at most about a half.
    """
    counts = np.array([across, pairs - across])
    expected = np.array([chance * pairs, (1 - chance) * pairs])
    terms = counts * np.log(np.maximum(counts, 1) / np.where(expected > 0, expected, 1))
    return np.where(across > expected[0], terms.sum(axis=0), 0)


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
    # The second byte of a float32 holds its first two digits. The odd factor keeps round means
    # away from where that byte changes.
    rough = (float_bits(means * np.pi / 3) >> 16 & 0xFF).astype(np.uint64)
    return ids << np.uint64(32) | rough << np.uint64(24) | hashes >> np.uint64(40), is_fine
