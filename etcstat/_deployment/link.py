"""A process's link to the store. One thread does all that serving needs, so no request hangs."""

from __future__ import annotations

import asyncio
import logging
import os
import queue
import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

from etcstat._deployment.database import StoreError
from etcstat._deployment.store import Store

POLL_SECONDS = 1.0
PATIENCE_SECONDS = 2.0  # Of a request that is audited. After that, audits pause.
HUNG_SECONDS = 24 * 3600  # An audit that takes longer fails, or it would hold up all the others.

logger = logging.getLogger("etcstat")


class Link:
    def __init__(self, store: Store, refresh: Callable[[], None]) -> None:
        """`refresh` is called every second, and fetches what has changed."""
        self._store, self._refresh = store, refresh
        self.is_up = True
        self._trouble: type | None = None
        self._is_closed = False
        self._begin()
        _LINKS.add(self)

    def _begin(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._jobs = queue.SimpleQueue()
        self._backlog: deque[Callable[[], Any]] = deque()
        self._counts: Counter[str] = Counter()
        self._deadlines: dict[int, float] = {}  # Of the audits that this process is reading.
        self._counting, self._working = threading.Lock(), threading.Lock()
        threading.Thread(target=self._work, name="etcstat store", daemon=True).start()

    def close(self) -> None:
        self._is_closed = True
        self._jobs.put(None)

    def submit(self, job: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((job, future))
        return future

    def write(self, job: Callable[[], Any]) -> Future[Any]:
        """As `submit`, for a write that is tried again until the store takes it."""

        def kept() -> None:
            try:
                job()
            except StoreError:
                self._backlog.append(job)
                raise

        return self.submit(kept)

    async def result(self, future: Future[Any], can_await: bool) -> Any:
        """None if the job has failed or is slow, and then audits pause until the store is back."""
        try:
            if can_await and self.is_up:
                await _finished(future)
            return future.result(PATIENCE_SECONDS if self.is_up and not can_await else 0)
        except Exception as error:
            self.pause(error)
            return None

    def pause(self, error: Exception) -> None:
        if self.is_up or type(error) is not self._trouble:
            cause = str(error) or f"{self._store.database.name} is slow to answer"
            logger.warning("Audits pause, and requests are still served: %s", cause)
        self.is_up, self._trouble = False, type(error)

    @contextmanager
    def reading(self, number: int) -> Iterator[float]:
        """Each poll tells the store that this audit is alive, until the deadline that it gives."""
        self._deadlines[number] = deadline = time.monotonic() + HUNG_SECONDS
        try:
            yield deadline
        finally:
            self._deadlines.pop(number, None)

    def count(self, name: str) -> None:
        """The store gets the count with the next poll that reaches it."""
        with self._counting:
            self._counts[name] += 1

    def unsaved_counts(self) -> Counter[str]:
        with self._counting:
            return self._counts.copy()

    def _work(self) -> None:
        due = time.monotonic() + POLL_SECONDS
        while not self._is_closed:
            with suppress(queue.Empty):
                if entry := self._jobs.get(timeout=max(due - time.monotonic(), 0)):
                    self._do(*entry)
            if time.monotonic() >= due and not self._is_closed:
                self._poll()
                due = time.monotonic() + POLL_SECONDS
        self._store.database.engine.dispose()

    def _do(self, job: Callable[[], Any], future: Future[Any]) -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            with self._working:
                result = job()
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    def _poll(self) -> None:
        try:
            with self._working:
                self._refresh()
                self._catch_up()
        except Exception as error:
            self.pause(error)

    def _catch_up(self) -> None:
        """Audits go on once a write has succeeded."""
        now, deadlines = time.monotonic(), self._deadlines.copy()
        self._store.keep_alive([number for number in deadlines if deadlines[number] > now])
        while self._backlog:
            self._backlog[0]()
            self._backlog.popleft()
        counts, was_down = self.unsaved_counts(), not self.is_up
        if counts or was_down:
            self._store.add_counts(counts or {"n_missed": 0})
            with self._counting:
                self._counts -= counts
        if was_down:
            logger.warning("Audits go on: %s is back.", self._store.database.name)
            self.is_up = True

    def before_fork(self) -> None:
        """A connection must not cross a fork."""
        self._was_stopped = self._working.acquire(timeout=PATIENCE_SECONDS)
        self._store.database.engine.dispose()

    def in_parent(self) -> None:
        if self._was_stopped:
            self._working.release()

    def in_child(self) -> None:
        self._store.database.engine.dispose(close=False)
        self._begin()


async def _finished(future: Future[Any]) -> None:
    """Wait a short while, without blocking the event loop and without cancelling the job."""
    waiter = asyncio.wrap_future(future)
    waiter.add_done_callback(lambda done: done.cancelled() or done.exception())  # It was seen.
    await asyncio.wait([waiter], timeout=PATIENCE_SECONDS)


_LINKS: weakref.WeakSet[Link] = weakref.WeakSet()
_FORKING = threading.local()


def _before_fork() -> None:
    _FORKING.links = list(_LINKS)
    for link in _FORKING.links:
        link.before_fork()


def _after_fork(resume: Callable[[Link], None]) -> None:
    while _FORKING.links:
        resume(_FORKING.links.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(Link.in_parent),
        after_in_child=lambda: _after_fork(Link.in_child),
    )
