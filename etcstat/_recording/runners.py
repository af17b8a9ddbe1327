"""Three ways to run many jobs: in turn, on an executor, and as asynchronous tasks.

Each passes on a result to `keep` as soon as it is there, and an error to `fail`, which raises it.
Then no more jobs start. With `drain`, the results of those that are running are still passed on,
since they are paid for.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile
from queue import Empty, SimpleQueue
from typing import Any, NoReturn, TypeAlias
from uuid import uuid4

from etcstat._data.steps import completed

Job: TypeAlias = Callable[[], Coroutine[Any, Any, Any]]
Jobs: TypeAlias = Iterator[tuple[int, Job]]
Keep: TypeAlias = Callable[[int, Any], None]
Fail: TypeAlias = Callable[[int, BaseException], NoReturn]
Drain: TypeAlias = Callable[[], None] | None  # It is called when the waiting begins.

FEWEST_PENDING, MOST_PENDING = 32, 1024  # Jobs that an executor holds at a time.
POLL_SECONDS = 0.05


class InTurn:
    overlaps = False  # Whether jobs run at the same time,
    copies = False  # and whether they may get copies of what they refer to.

    async def pause(self) -> None:
        time.sleep(POLL_SECONDS)

    async def run(self, jobs: Jobs, keep: Keep, fail: Fail, drain: Drain) -> None:
        for row, job in jobs:
            keep(row, await _result(row, job, fail))


async def _result(row: int, job: Job, fail: Fail) -> Any:
    try:
        return await job()
    except BaseException as error:
        fail(row, error)


class OnExecutor(InTurn):
    """It holds about two jobs for each worker, so that little is left to run after an error."""

    overlaps = True

    def __init__(self, executor: Executor) -> None:
        self._executor, self.copies = executor, not isinstance(executor, ThreadPoolExecutor)

    async def run(self, jobs: Jobs, keep: Keep, fail: Fail, drain: Drain) -> None:
        pending: dict[Future[Any], tuple[int, float]] = {}
        done: SimpleQueue[tuple[Future[Any], float]] = SimpleQueue()
        room, call = FEWEST_PENDING, uuid4().hex
        try:
            while True:
                for row, job in islice(jobs, max(min(room, MOST_PENDING) - len(pending), 0)):
                    # Dask takes equal calls for one, so each gets a ticket of its own.
                    future = self._executor.submit(partial(_timed, job), f"{call}-{row}")
                    pending[future] = row, time.perf_counter()
                    future.add_done_callback(lambda ended: done.put((ended, time.perf_counter())))
                if not pending:
                    return
                try:
                    future, finished = done.get(timeout=POLL_SECONDS)
                except Empty:  # If the newest job is running, workers may be idle.
                    room += len(pending) * next(reversed(pending)).running()
                    continue
                row, submitted = pending.pop(future)
                result, seconds = _result_of(row, future, fail)
                has_waited = finished - submitted > 2 * seconds
                room = max(min(room, MOST_PENDING) + (-1 if has_waited else 1), FEWEST_PENDING)
                keep(row, result)
        except BaseException:
            # Dask, for one, also cancels a job that is running, and drops its result.
            if isinstance(self._executor, ThreadPoolExecutor | ProcessPoolExecutor):
                for future in reversed(pending):
                    future.cancel()
            if drain is not None and not all(future.done() for future in pending):
                drain()
            while drain is not None and pending:
                for future in [future for future in pending if future.done()]:
                    row, _ = pending.pop(future)
                    with suppress(BaseException):  # The first error is the one to report.
                        keep(row, _result_of(row, future, fail)[0])
                time.sleep(POLL_SECONDS * bool(pending))
            raise
        finally:
            for future in reversed(pending):
                future.cancel()


def _result_of(row: int, future: Future[Any], fail: Fail) -> Any:
    error = future.exception()
    if error is not None:
        fail(row, error)
    return future.result()


def _timed(job: Job, ticket: str) -> tuple[Any, float]:
    began = time.perf_counter()
    return completed(job()), time.perf_counter() - began


class AsTasks(InTurn):
    def __init__(self, concurrency: int) -> None:
        self._concurrency, self.overlaps = concurrency, concurrency > 1

    async def pause(self) -> None:
        await asyncio.sleep(POLL_SECONDS)

    async def run(self, jobs: Jobs, keep: Keep, fail: Fail, drain: Drain) -> None:
        errors: list[BaseException] = []

        async def work() -> None:
            try:
                for row, job in takewhile(lambda _: not errors, jobs):
                    keep(row, await _result(row, job, fail))
                    await asyncio.sleep(0)  # Jobs that never wait must not block the loop.
            except BaseException as error:
                errors.append(error)

        running = {asyncio.create_task(work()) for _ in range(self._concurrency)}
        try:
            while running and not errors:
                _, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            if running and drain is not None:
                drain()
                await asyncio.wait(running)
            if errors and isinstance(errors[0], asyncio.CancelledError):
                # Passed on, it would end the caller's task without a word.
                raise RuntimeError(
                    "The model or the grader was cancelled, although arecord was not. Let a call "
                    "that gives up raise an error, such as TimeoutError."
                ) from errors[0]
            if errors:
                raise errors[0]
        finally:
            errors.append(asyncio.CancelledError())  # Also stops a model that ignores it.
            for task in running:
                task.cancel()
            if running:  # So that their steps are closed before the file is.
                await asyncio.wait(running)
