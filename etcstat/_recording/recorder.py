"""One call of `record`: what to reuse, what to read, what to try again, and what to keep."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from etcstat._base import files
from etcstat._base.checks import GuaranteeWarning, quietly, warn
from etcstat._base.progress import progress_bar, say
from etcstat._data.contents import digest_in, plain_digest
from etcstat._files.journal import Journal, Reading, can_lock
from etcstat._recording.reader import LOST, Outcome, Reader, ungraded
from etcstat._recording.resuming import compare
from etcstat._recording.runners import InTurn, Job, Jobs
from etcstat._recording.sharing import CopiedGenerators, SharedMeter, SharingError

FEW = 32  # The first inputs, which show a slip before the rest are paid for.
TRIES = 2


class Recorder:
    def __init__(
        self,
        reader: Reader,
        runner: InTurn,
        items: list[Any],
        ids: list[str],
        model: str | None,
        progress: bool,
        check: Callable[[dict[int, Reading]], object],
    ) -> None:
        """`check` raises if the readings would not make traces."""
        self._reader, self._runner, self._items, self._ids = reader, runner, items, ids
        self._model, self._progress, self._check = model, progress, check
        self._readings: dict[int, Reading] = {}
        self._failures: dict[int, str] = {}  # What `catch` caught at each row's latest try.
        self._journal: Journal | None = None
        self._contents: dict[int, str | None] = {}
        self._meter: SharedMeter | None = None
        self._generators = CopiedGenerators()
        self._n_started = self._n_kept = 0
        self._is_spoiled = False

    async def run(self, path: files.FilePath | None) -> dict[int, Reading]:
        """The readings by row, without those that failed."""
        with ExitStack() as stack:
            if path is not None:
                await self._lock(files.check_path(path), stack)
                self._journal = Journal(path)
                await self._resume(self._journal)
            if rows := list(filter(self._is_unfinished, range(len(self._items)))):
                if self._journal is not None:
                    stack.enter_context(self._journal.open())
                try:
                    await self._finish(rows)
                except Exception as error:
                    error.add_note(self._what_is_kept())
                    raise
        return self._readings

    async def _lock(self, path: str, stack: ExitStack) -> None:
        """It polls, since the other call may be a task of the same event loop."""
        has_said = False
        while can_lock(path):
            with suppress(TimeoutError):
                return stack.enter_context(files.locked(path, wait=False))
            if not has_said:
                self._say(f"Waiting for another call that is recording to {path}.")
                has_said = True
            await self._runner.pause()

    async def _resume(self, journal: Journal) -> None:
        named = (row for row, name in enumerate(self._ids) if digest_in(name) is None)
        self._contents = {row: plain_digest(self._items[row]) for row in named}
        keys = journal.find(self._ids, self._items, self._contents)
        stored = {row: journal.readings[key] for row, key in keys.items()}
        self._check_fits(journal, stored)
        # These were found by their content, under an id of the other kind.
        moved = [row for row, key in keys.items() if isinstance(key, str) and key != self._ids[row]]
        stored |= {row: stored[row]._replace(content=self._contents.get(row)) for row in moved}
        # An id may now name another input, so the rows whose content has changed are read first.
        unchecked = {row: r for row, r in stored.items() if r.content != self._contents.get(row)}
        unchecked |= {row: r for row, r in stored.items() if not self._model or not r.model}
        fresh: list[Reading] = []
        verdict = await compare(unchecked, partial(self._reread, fresh)) if unchecked else "same"
        if verdict == "changed":
            raise ValueError(
                f"{journal.path} was recorded with another model, or with other inputs under these "
                "ids: the model now gives other scores or answers, and repeats them when asked "
                "again. Name a new file in path=."
            )
        if verdict == "failed":
            raise ValueError(
                f"The model cannot be compared with {journal.path}, since it keeps failing, as "
                f"with {self._failures.popitem()[1]}. Try again once it works."
            )
        for row, reading in unchecked.items():
            stored[row] = self._signed(row, reading)
            # Version 1 did not say whether its names are the answers themselves.
            if isinstance(keys[row], tuple) and all(new.answers is None for new in fresh):
                stored[row] = stored[row]._replace(answers=None)
        self._check_gradable(journal, stored)
        journal.replace({keys[row]: (self._ids[row], stored[row]) for row in (*unchecked, *moved)})
        self._readings = stored
        if verdict == "unknown":
            warn(
                f"The model's answers differ from those in {journal.path}. It may just sample, so "
                "the file is reused. If the model has changed, name a new file, or the promise is "
                "false. A name in model= spares later calls this check.",
                GuaranteeWarning,
            )
        if journal.readings:
            self._say(f"Reusing {len(stored):,} of {len(self._items):,} sequences: {journal.path}")

    def _signed(self, row: int, reading: Reading) -> Reading:
        return reading._replace(model=self._model or reading.model, content=self._contents.get(row))

    def _check_fits(self, journal: Journal, stored: dict[int, Reading]) -> None:
        others = {reading.model for reading in journal.readings.values()} - {None, self._model}
        if self._model and others:
            raise ValueError(
                f"model is {self._model!r}, but {journal.path} was recorded with "
                f"{others.pop()!r}. Name a new file in path=."
            )
        if self._reader.clock and not all(reading.clocked for reading in stored.values()):
            raise ValueError(
                f"{journal.path} was recorded without a clock. Leave it out, or name a new file."
            )

    def _check_gradable(self, journal: Journal, stored: dict[int, Reading]) -> None:
        for row, reading in stored.items() if self._reader.grade else ():
            if not reading.quality and any(a is LOST for a in ungraded(reading).values()):
                raise ValueError(
                    f"{journal.path} has only names for the answers to inputs[{row}], since they "
                    "are not text, numbers, or lists or dicts of those. So they cannot be graded "
                    "now. Name a new file in path=."
                )

    async def _reread(self, fresh: list[Reading], row: int) -> Reading | None:
        """Only the model is paid for this."""
        reader = replace(self._reader, grade=_no_grade, clock=None)
        outcomes: dict[int, Outcome] = {}
        await self._runner.run(iter([self._job(reader, row)]), outcomes.__setitem__, None)
        if (reading := self._accept(row, outcomes[row])) is not None:
            fresh.append(reading)
        return reading

    def _is_unfinished(self, row: int) -> bool:
        if (reading := self._readings.get(row)) is None:
            return True
        answers = ungraded(reading).values() if self._reader.grade else ()
        return any(answer is not LOST for answer in answers)

    async def _finish(self, rows: list[int]) -> None:
        if self._reader.clock is not None and self._runner.overlaps:
            self._meter = SharedMeter(self._reader.clock)
        n, tries = len(self._items), Counter[int]()
        waiting = partial(self._say, "Waiting for the running calls, to keep their results.")
        drain, self._failures = None if self._journal is None else waiting, {}
        with progress_bar(n, "Recording", show=self._progress, initial=n - len(rows)) as self._bar:
            while rows:
                await self._runner.run(self._jobs(rows, tries), self._keep, drain)
                if not self._readings and tries[rows[0]] == TRIES:
                    raise ValueError(
                        "Every input that was tried has failed, as with "
                        f"{self._failures[rows[0]]}. To see the whole error, leave catch= out."
                    )
                rows = [r for r in rows if tries[r] < (TRIES if r in self._failures else 1)]
        if self._failures:
            n_left_out = n - len(self._readings)
            self._say(
                f"Calls failed, such as {next(iter(self._failures.values()))}. Inputs left out: "
                f"{n_left_out:,}. Inputs that lack a grade: {len(self._failures) - n_left_out:,}."
            )

    def _jobs(self, rows: list[int], tries: Counter[int]) -> Jobs:
        first = rows[:FEW]
        for index, row in enumerate(rows):
            if index >= FEW and not self._readings and all(r in self._failures for r in first):
                return  # Nothing works, so try those again before paying for the rest.
            tries[row] += 1
            self._failures.pop(row, None)
            yield self._job(self._reader, row)

    def _job(self, reader: Reader, row: int) -> tuple[int, Job]:
        self._n_started += 1
        watch = self._runner.copies and self._n_started <= 2 * FEW
        return row, partial(reader.finish, row, self._items[row], self._readings.get(row), watch)

    def _accept(self, row: int, outcome: Outcome) -> Reading | None:
        if outcome.failure is not None:
            self._failures[row] = outcome.failure
        for draw in outcome.draws:
            self._generators.add(draw)
        if self._meter is not None and outcome.bill is not None:
            self._meter.add(*outcome.bill)
        return outcome.reading

    def _keep(self, row: int, outcome: Outcome) -> None:
        if self._is_spoiled:
            return
        try:
            reading = self._accept(row, outcome)
        except SharingError:
            self._is_spoiled = True
            if self._journal is not None:
                self._journal.undo()
            raise
        is_new = row not in self._readings
        if reading is not None and reading != self._readings.get(row):
            self._readings[row] = reading = self._signed(row, reading)
            if self._journal is not None:
                self._journal.add(self._ids[row], reading)
        if outcome.error is not None:
            raise outcome.error
        self._bar.update(outcome.failure is None)
        if reading is not None and is_new:
            self._n_kept += 1
            if self._n_kept == FEW < len(self._items):
                self._check_first()

    def _check_first(self) -> None:
        try:
            with quietly():  # Warnings are for the whole, where they are surer.
                self._check(self._readings)
        except (TypeError, ValueError) as error:
            error.add_note(f"This was found in the first {len(self._readings):,} sequences.")
            raise

    def _what_is_kept(self) -> str:
        if self._is_spoiled:
            return "What this call read is not kept."
        if self._journal is None:
            return "Pass path= to keep the finished sequences."
        return f"The finished sequences are in {self._journal.path}. A new call goes on from there."

    def _say(self, text: str) -> None:
        if self._progress:
            say(text)


def _no_grade(item: Any, answer: Any) -> None:
    return None
