"""One call of `record`: what to reuse, what to read, what to try again, and what to keep."""

from asyncio import CancelledError
from collections import Counter
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NoReturn

from etcstat._base import files
from etcstat._base.checks import quietly
from etcstat._base.progress import progress_bar, say
from etcstat._files.journal import UNNAMED, Journal, Key, Reading, can_lock
from etcstat._recording.reader import LOST, Outcome, Reader, ungraded
from etcstat._recording.runners import InTurn, Jobs
from etcstat._recording.sharing import CopiedGenerators, SharedMeter

FEW = 32  # The first inputs, which show a slip before the rest are paid for.
TRIES = 2


class Recorder:
    def __init__(
        self,
        reader: Reader,
        runner: InTurn,
        items: list[Any],
        keys: list[Key],
        model: str | None,
        progress: bool,
        check: Callable[[dict[int, Reading]], object],
    ) -> None:
        """`check` raises if the readings would not make traces."""
        self._reader, self._runner, self._items, self._keys = reader, runner, items, keys
        self._model, self._progress, self._check = model, progress, check
        self._readings: dict[int, Reading] = {}
        self._reused: dict[int, Reading] = {}  # As the file had them.
        self._failures: dict[int, str] = {}  # What `catch` caught at each row's latest try.
        self._failed_before: set[int] = set()  # Where the model has failed, in any call.
        self._journal: Journal | None = None
        self._meter: SharedMeter | None = None
        self._generators = CopiedGenerators()
        self._n_started = 0

    async def run(self, path: files.FilePath | None) -> dict[int, Reading]:
        """The readings by row, without those that failed."""
        with ExitStack() as stack:
            if path is not None:
                await self._lock(files.check_path(path), stack)
                self._journal = Journal(path)
                self._resume(self._journal)
            if rows := list(filter(self._is_unfinished, range(len(self._items)))):
                if self._journal is not None:
                    stack.enter_context(self._journal.open())
                try:
                    await self._finish(rows)
                except BaseException as error:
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

    def _resume(self, journal: Journal) -> None:
        self._check_model(journal)
        found = journal.find(self._keys, self._items)
        for row, key in found.items():
            reading = journal.readings[key]
            if reading is None or reading.retried:
                self._failed_before.add(row)
            if reading is not None and not reading.dependent:
                self._reused[row] = reading
        self._check_costs(journal)
        self._check_gradable(journal)
        journal.rename({key: self._keys[row] for row, key in found.items()})
        self._readings = dict(self._reused)
        if journal.models:
            n_reused = len(self._reused)
            self._say(f"Reusing {n_reused:,} of {len(self._items):,} sequences: {journal.path}")

    def _check_model(self, journal: Journal) -> None:
        if journal.models and self._model not in journal.models:
            own = min(journal.models - {UNNAMED}, default=UNNAMED)
            whose = "a model without a name" if own == UNNAMED else f"the model {own!r}"
            given = "is not given" if self._model is None else f"is {self._model!r}"
            raise ValueError(
                f"model {given}, but {journal.path} was recorded with {whose}. If today's model "
                f"is that one, with the same prompt and settings, pass model={own!r}. Otherwise "
                "name a new file in path=."
            )

    def _check_costs(self, journal: Journal) -> None:
        are_clocked = (r.clocked and r.cost is not None for r in self._reused.values())
        if self._reader.clock and not all(are_clocked):
            raise ValueError(
                f"{journal.path} was recorded without a clock, or with one that was refused. "
                "Leave clock= out, or name a new file in path=."
            )

    def _check_gradable(self, journal: Journal) -> None:
        for row, reading in self._reused.items() if self._reader.grade else ():
            if not reading.quality and any(a is LOST for a in ungraded(reading).values()):
                raise ValueError(
                    f"{journal.path} has only names for the answers to inputs[{row}], so they "
                    "cannot be graded now. Leave grade= out, or name a new file in path=."
                )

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
        drain = None if self._journal is None else waiting
        with progress_bar(n, "Recording", show=self._progress, initial=n - len(rows)) as self._bar:
            while rows:
                await self._runner.run(self._jobs(rows, tries), self._keep, self._fail, drain)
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
            self._n_started += 1
            watch = self._runner.copies and self._n_started <= 2 * FEW
            known = self._readings.get(row)
            yield row, partial(self._reader.finish, row, self._items[row], known, watch)

    def _keep(self, row: int, outcome: Outcome) -> None:
        is_new = outcome.reading is not None and row not in self._readings
        if outcome.failure is not None:
            self._failures[row] = outcome.failure
        if outcome.reading is None:
            self._note_failure(row)
        else:
            self._store(row, outcome.reading._replace(retried=row in self._failed_before))
        self._check_sharing(outcome)
        if outcome.error is not None:
            raise outcome.error
        self._bar.update(outcome.failure is None)
        if is_new and len(self._readings) - len(self._reused) == FEW < len(self._items):
            self._check_first()

    def _fail(self, row: int, error: BaseException) -> NoReturn:
        if not isinstance(error, KeyboardInterrupt | CancelledError | BrokenExecutor):
            self._note_failure(row)
        raise error

    def _note_failure(self, row: int) -> None:
        if row not in self._readings and row not in self._failed_before:
            self._failed_before.add(row)
            if self._journal is not None:
                self._journal.add(self._keys[row], None)

    def _store(self, row: int, reading: Reading) -> None:
        """What sharing has put in doubt is marked, so that no later call uses it."""
        if self._generators.is_refused:  # Of a reused reading, only the grades are new.
            reading = self._reused.get(row) or reading._replace(dependent=True)
        if self._meter is not None and self._meter.is_refused and row not in self._reused:
            reading = reading._replace(cost=None, probe_cost=None)
        if self._journal is not None and reading != self._readings.get(row):
            self._journal.add(self._keys[row], reading)
        self._readings[row] = reading

    def _check_sharing(self, outcome: Outcome) -> None:
        try:
            for draw in outcome.draws:
                self._generators.add(draw)
            if self._meter is not None and outcome.bill is not None:
                self._meter.add(*outcome.bill)
        except ValueError:
            for row, reading in self._readings.items():
                self._store(row, reading)
            raise

    def _check_first(self) -> None:
        try:
            with quietly():  # Warnings are for the whole, where they are surer.
                self._check(self._readings)
        except (TypeError, ValueError) as error:
            error.add_note(f"This was found in the first {len(self._readings):,} sequences.")
            raise

    def _what_is_kept(self) -> str:
        if self._journal is None:
            return "Pass path= to keep the finished sequences."
        kept = f"The finished sequences are in {self._journal.path}."
        call = f"A new call with model={self._model or UNNAMED!r}"
        if self._generators.is_refused:
            return f"{kept} {call} reads those of this call again, since they may be dependent."
        if self._meter is not None and self._meter.is_refused:
            return (
                f"{kept} {call} and no clock goes on from there, and gives traces without costs. "
                "For costs, name a new file in path=."
            )
        return f"{kept} {call} goes on from there. If you change the model, name a new file."

    def _say(self, text: str) -> None:
        if self._progress:
            say(text)
