"""The table of a monitor's audits, in which each has one row. It says which rows are new."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from etcstat._base.arrays import Array, show
from etcstat._checks.repeats import first_repeating
from etcstat._data.identity import (
    are_own_groups,
    differ,
    has_id,
    keys_of,
    prints_of,
    signatures_of,
)
from etcstat._data.record import Record
from etcstat._guarantee.promise import Claim
from etcstat._monitor.audits import are_open, relabel, row_type

RECENT_ROWS = 10_000  # Audits without ids are compared with these, and with twice their number.
FEWEST_TO_TELL = 20  # Known ids, to tell a few changed rows from ids that start again.
UNKNOWN = -1


class Arrival(NamedTuple):
    """Who the rows of an update are."""

    source: str | None
    ids: Array  # Or where there are none, the row numbers.
    has_id: Array
    keys: Array
    signatures: Array
    places: Array  # In the table, or UNKNOWN.
    group_keys: Array | None
    has_known_group: Array

    @property
    def is_known(self) -> Array:
        return self.places != UNKNOWN


class Table:
    def __init__(self, n_claims: int) -> None:
        self._room = np.zeros(0, row_type(n_claims))  # It doubles, so that adding rows is cheap.
        self._size = 0
        self._places: dict[int, int] = {}  # By key.
        self.group_keys: set[int] = set()
        self.sources: dict[str, None] = {}  # A set that keeps its order.
        self.names: dict[int, tuple[str | None, Any]] = {}  # By place, for rows that were open.

    @property
    def audits(self) -> Array:
        return self._room[: self._size]

    def identify(self, record: Record, source: str | None, file: str | None) -> Arrival:
        """Within one unchanged `file`, a row number names a row that has no id."""
        is_named, numbers = has_id(record), np.arange(len(record))
        ids = numbers if record.ids is None else record.ids
        keys = np.zeros(len(record), np.uint64)
        keys[is_named] = keys_of(ids[is_named], source)
        if file is not None:
            keys[~is_named] = keys_of(numbers[~is_named], file)
        places = self._places_of(keys)
        group_keys, has_known_group = None, np.zeros(len(record), bool)
        if record.groups is not None:
            group_keys = keys_of(record.groups, source if are_own_groups(record) else None)
            has_known_group = np.array([key in self.group_keys for key in group_keys.tolist()])
        signatures = signatures_of(record)
        arrival = Arrival(
            source, ids, is_named, keys, signatures, places, group_keys, has_known_group
        )
        self._check_known_rows(arrival)
        self._check_source_is_not_forgotten(arrival)
        return arrival

    def _check_known_rows(self, arrival: Arrival) -> None:
        rows = np.flatnonzero(arrival.is_known)
        stored = self.audits["signature"][arrival.places[rows]]
        if len(others := rows[differ(stored, arrival.signatures[rows])]) == 0:
            return
        within = "" if arrival.source is None else f" of the source {show(arrival.source)}"
        cure = "If the ids start again, name this log and each later one with source=."
        if 10 * len(others) < len(rows) and len(rows) >= FEWEST_TO_TELL:
            cure = "The others agree, so restore those rows or leave them out."
        raise ValueError(
            f"{len(others):,} of these {len(arrival.ids):,} ids{within}, such as "
            f"{show(arrival.ids[others].tolist()[0])}, were counted with other answers or scores, "
            "so nothing was counted now. An export of the same audits must keep at least two "
            f"decimals. {cure}"
        )

    def _check_source_is_not_forgotten(self, arrival: Arrival) -> None:
        """Late labels that came without their source would count as new audits, and lossy ones."""
        rows = np.flatnonzero(arrival.has_id & ~arrival.is_known)
        if arrival.source is not None or len(rows) == 0:
            return
        for source in self.sources:
            if self._places_of(keys_of(arrival.ids[rows[:1]], source))[0] == UNKNOWN:
                continue
            places = self._places_of(keys_of(arrival.ids[rows], source))
            stored = self.audits["signature"][places[places != UNKNOWN]]
            if not differ(stored, arrival.signatures[rows[places != UNKNOWN]]).any():
                raise ValueError(
                    f"These ids were counted with source={show(source)}, so nothing was counted "
                    "now. Pass that source again, or a new one if they are other sequences."
                )

    def _places_of(self, keys: Array) -> Array:
        return np.array([self._places.get(key, UNKNOWN) for key in keys.tolist()])

    def check_new_rows(self, arrival: Arrival, is_new: Array) -> None:
        """The one guard where ids cannot tell, because the old rows or the new have none."""
        recent = self.audits[-(RECENT_ROWS + 2 * len(is_new)) :]
        is_comparable = ~recent["has_id"] | (not arrival.has_id[is_new].all())
        if not is_new.any() or not is_comparable.any():
            return
        old, new = recent["signature"][is_comparable], arrival.signatures[is_new]
        if first_repeating([prints_of(old), prints_of(new)]) is not None:
            raise ValueError(
                "traces repeats earlier audits far beyond chance, and without ids nothing says "
                "which are new. Nothing was counted now. Pass only the new sequences. To pass a "
                "log that grows, or to add labels later, give each sequence an id of its own with "
                "ids=, and begin the log at the first that was not counted."
            )

    def add(self, audits: Array, arrival: Arrival, rows: Array, claims: Sequence[Claim]) -> Array:
        """Store these rows of an update, and return them as they are stored."""
        new = audits[rows]
        new["key"] = arrival.keys[rows]
        new["has_id"] = arrival.has_id[rows]
        new["signature"] = arrival.signatures[rows]
        new["update"] = self.audits["update"][-1] + 1 if self._size else 0
        waiting = np.flatnonzero(are_open(new, claims) & (new["key"] != 0))
        for row, name in zip(waiting.tolist(), arrival.ids[rows][waiting].tolist(), strict=True):
            self.names[self._size + row] = arrival.source, name
        if arrival.source is not None:
            self.sources[arrival.source] = None
        if arrival.group_keys is not None:
            self.group_keys.update(arrival.group_keys[rows].tolist())
        self.extend(new)
        return new

    def extend(self, audits: Array) -> None:
        start, end = self._size, self._size + len(audits)
        if end > len(self._room):
            room = np.zeros(2 * end, self._room.dtype)
            room[:start] = self.audits
            self._room = room
        self._room[start:end] = audits
        self._size = end
        self._places.update(zip(audits["key"].tolist(), range(start, end), strict=True))
        self._places.pop(0, None)

    def relabel(self, places: Array, again: Array, claims: Sequence[Claim]) -> bool:
        """Take the labels of audits that are passed again, and say whether any loss has changed."""
        has_changed = relabel(self.audits, places, again)
        for place in places[~are_open(self.audits[places], claims)].tolist():
            self.names.pop(place, None)
        return has_changed
