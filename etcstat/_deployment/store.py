"""What the store keeps for one model: its options, its audits and their grades, and its state."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, TypeAlias

import sqlalchemy as sql

from etcstat._deployment.database import Database, audits, grades, looks, models, states
from etcstat._deployment.reading import Reading
from etcstat._deployment.state import State

OPEN, FINISHED, FAILED = "open", "finished", "failed"
SILENT_SECONDS = 60  # After this, an open audit's worker is taken to be dead.
GRACE_SECONDS = 10  # Enough for a worker to connect again, and to poll.
MOST_LISTED = 500  # Numbers in one query.

Audits: TypeAlias = dict[int, Reading]  # By number, in order.
Fields: TypeAlias = dict[str, Any]

# Each audit runs these, so they are built once.
_OF_MODEL = models.c.model == sql.bindparam("name")
_TAKE_NUMBER = models.update().where(_OF_MODEL).values(n_started=models.c.n_started + 1)
_LAST_NUMBER = sql.select(models.c.n_started).where(_OF_MODEL)
_NOW = sql.extract("epoch", sql.func.now())  # The store's clock, since the workers' may differ.
_START = audits.insert().values(alive=_NOW)
_CLOSE = audits.update().where(
    audits.c.model == sql.bindparam("name"),
    audits.c.number == sql.bindparam("audit"),
    audits.c.status == OPEN,
)


class Store:
    def __init__(self, database: Database, model: str) -> None:
        self.database, self.model = database, model

    def _run(self, statement: sql.Executable) -> Sequence[Any]:
        with self.database.transaction() as connection:
            result = connection.execute(statement)
            return result.all() if result.returns_rows else []

    def _select(self, *columns: Any) -> sql.Select[Any]:
        return sql.select(*columns).where(columns[0].table.c.model == self.model)

    def options(self) -> tuple[Fields, str] | None:
        """With the salt, if the store knows the model."""
        rows = self._run(self._select(models.c.options, models.c.salt))
        return (json.loads(rows[0].options), rows[0].salt) if rows else None

    def add_model(self, options: Fields, salt: str, state: State) -> None:
        with self.database.transaction() as connection:
            own = {"model": self.model}
            connection.execute(
                models.insert(), own | {"options": json.dumps(options), "salt": salt}
            )
            connection.execute(states.insert(), own | {"state": json.dumps(asdict(state))})

    # Serving

    def start(self, key: str) -> int | None:
        """Give an audit the next number, or None if its id has one.

        The model's row stays locked until the commit, so numbers appear in order, without gaps.
        """
        try:
            with self.database.transaction() as connection:
                connection.execute(_TAKE_NUMBER, {"name": self.model})
                number: int = connection.execute(_LAST_NUMBER, {"name": self.model}).scalar_one()
                row = {"model": self.model, "number": number, "key": key}
                connection.execute(_START, row | {"status": OPEN})
        except sql.exc.IntegrityError:
            self.add_counts({"n_retries": 1})
            return None
        return number

    def keep_alive(self, numbers: Sequence[int]) -> None:
        for some in _in_lists(numbers):
            chosen = audits.update().where(audits.c.model == self.model, audits.c.number.in_(some))
            self._run(chosen.values(alive=_NOW))

    def finish(self, number: int, reading: Reading) -> None:
        """One that has been given up stays failed."""
        audit = {"name": self.model, "audit": number}
        with self.database.transaction() as connection:
            connection.execute(_CLOSE, audit | {"status": FINISHED, "reading": reading.to_json()})

    def fail(self, number: int) -> None:
        audit = {"name": self.model, "audit": number}
        with self.database.transaction() as connection:
            connection.execute(_CLOSE, audit | {"status": FAILED, "key": None})

    def add_counts(self, counts: Mapping[str, int]) -> None:
        sums = {name: models.c[name] + count for name, count in counts.items()}
        self._run(models.update().where(models.c.model == self.model).values(sums))

    # Audits

    def closed_through(self) -> int:
        """The number up to which every audit has finished or failed.

        Those of dead workers fail now. A time limit in its place would leave out the slow runs.
        """
        n_started = self.counts()["n_started"]
        is_silent = (audits.c.model == self.model) & (audits.c.status == OPEN)
        is_silent &= audits.c.alive < _NOW - SILENT_SECONDS
        if self._run(sql.select(audits.c.number).where(is_silent).limit(1)):
            # The silence may be the store's own. Once it takes a write, the living can speak.
            self.add_counts({"n_missed": 0})
            time.sleep(GRACE_SECONDS)
            self._run(audits.update().where(is_silent).values(status=FAILED, key=None))
        first = self._first_open()
        return n_started if first is None else min(first - 1, n_started)

    def _first_open(self) -> int | None:
        still_open = self._select(audits.c.number).where(audits.c.status == OPEN)
        rows = self._run(still_open.order_by(audits.c.number).limit(1))
        return rows[0].number if rows else None

    def n_held_up(self) -> int:
        """The audits that have finished, but began after one that is open."""
        first = self._first_open()
        return 0 if first is None else self.n_audits(FINISHED, first)

    def counts(self) -> Fields:
        """Of the audits that were started, and of what went wrong."""
        names = ("n_started", "n_missed", "n_retries", "n_unstorable")
        (row,) = self._run(self._select(*(models.c[name] for name in names)))
        return row._asdict()

    def n_audits(self, status: str = FINISHED, after: int = 0, through: int | None = None) -> int:
        chosen = self._select(audits.c.number).where(_between(status, after, through))
        return self._run(chosen.with_only_columns(sql.func.count(audits.c.number)))[0][0]

    def finished(
        self, after: int = 0, through: int | None = None, most: int | None = None
    ) -> Audits:
        """In the order in which they started."""
        return self._readings(_between(FINISHED, after, through), most)

    def numbered(self, numbers: Sequence[int]) -> Audits:
        found: Audits = {}
        for some in _in_lists(numbers):
            found |= self._readings(audits.c.number.in_(some))
        return found

    def _readings(self, condition: Any, most: int | None = None) -> Audits:
        chosen = self._select(audits.c.number, audits.c.reading).where(condition)
        rows = self._run(chosen.order_by(audits.c.number).limit(most))
        return {number: Reading.from_json(text) for number, text in rows}

    # Grades

    def grades(self, numbers: Sequence[int]) -> dict[tuple[int, int], float | None]:
        """By the audit and the first step with that answer. None is for one that is skipped."""
        found = {}
        for some in _in_lists(numbers):
            chosen = self._select(grades.c.number, grades.c.step, grades.c.quality)
            for number, step, quality in self._run(chosen.where(grades.c.number.in_(some))):
                found[number, step] = quality
        return found

    def add_grade(self, number: int, step: int, quality: float | None) -> None:
        row = {"model": self.model, "number": number, "step": step, "quality": quality}
        self._run(grades.insert().values(row))

    # The state

    def state(self) -> State:
        return State(**json.loads(self._run(self._select(states.c.state))[0].state))

    def revision(self) -> int | None:
        """None if the store does not know the model."""
        rows = self._run(self._select(states.c.revision))
        return rows[0].revision if rows else None

    def monitor(self) -> Fields:
        return json.loads(self._run(self._select(states.c.monitor))[0].monitor)

    def certificate(self, era: int, look: int) -> Fields:
        chosen = self._select(looks.c.certificate).where(looks.c.era == era, looks.c.look == look)
        return json.loads(self._run(chosen)[0].certificate)

    def save(self, state: State, monitor: Fields | None, certificate: Fields | None) -> None:
        """All or nothing. The revision shows an update that has lost its lock to another."""
        values = {"state": json.dumps(asdict(state)), "revision": state.revision}
        if monitor is not None:
            values["monitor"] = json.dumps(monitor)
        is_last = (states.c.model == self.model) & (states.c.revision == state.revision - 1)
        with self.database.transaction() as connection:
            if connection.execute(states.update().where(is_last).values(values)).rowcount == 0:
                raise ConnectionError("Another update has overtaken this one. Call update again.")
            if certificate is not None:
                look = {"model": self.model, "era": state.era, "look": state.look}
                connection.execute(looks.insert(), look | {"certificate": json.dumps(certificate)})


def _between(status: str, after: int, through: int | None) -> Any:
    condition = (audits.c.status == status) & (audits.c.number > after)
    return condition if through is None else condition & (audits.c.number <= through)


def _in_lists(numbers: Sequence[int]) -> list[Sequence[int]]:
    return [numbers[start : start + MOST_LISTED] for start in range(0, len(numbers), MOST_LISTED)]
