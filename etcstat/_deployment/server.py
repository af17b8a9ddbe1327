"""Serving: the rule that a process follows, and the coin that makes a request an audit."""

from __future__ import annotations

import math
import os
import random
import secrets
import threading
import time
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple

from etcstat._data.contents import answer_name
from etcstat._data.identity import name_text
from etcstat._data.names import as_name
from etcstat._data.steps import AsyncSteps
from etcstat._deployment.database import StoreError
from etcstat._deployment.link import Link, logger
from etcstat._deployment.options import Options
from etcstat._deployment.reading import Reading, as_text, read_to_the_end
from etcstat._deployment.state import State, audit_rate
from etcstat._deployment.store import Store
from etcstat.rule import StoppingRule
from etcstat.streams import Halt, Stream, follow

_NEVER = StoppingRule([math.inf], open_ended=True)


class _AsAudited:
    """A rule's stream, which gets each step just as the audits' traces have it."""

    __slots__ = ("_in_text", "_is_lost", "_stream")

    def __init__(self, stream: Stream, in_text: bool) -> None:
        self._stream, self._in_text, self._is_lost = stream, in_text, False

    def should_stop(self, confidence: float, prediction: Any, /) -> bool:
        if self._is_lost:
            return False
        if self._in_text:
            prediction = as_text(answer_name(prediction, self._stream.step + 1))
        score = confidence if confidence == confidence else -math.inf
        try:
            return self._stream.should_stop(score, prediction)
        except TypeError:  # A given rule cannot read this answer. Such an audit raises the alarm.
            self._is_lost = True
            return False


class Plan(NamedTuple):
    """What a process serves. It is replaced whole, so a request never sees half of a change."""

    revision: int
    rule: StoppingRule | None
    era_start: int
    probed: tuple[bool, ...]
    in_text: bool = False  # Whether the rule was learned from answers as text.

    @classmethod
    def of(cls, state: State) -> Plan:
        rule = None if state.rule is None else StoppingRule.from_dict(state.rule)
        followed = rule or _NEVER
        probed = tuple(map(followed.probes, range(1, followed.n_steps + 1)))
        in_text = followed.scorer is not None and state.rule_look is not None
        return cls(state.revision, rule, state.era_start, probed, in_text)

    def follow(self, steps: AsyncSteps, can_await: bool = True) -> Coroutine[Any, Any, Halt]:
        """A sequence that ends too soon still gets its last answer. The audits will show it."""
        rule = self.rule or _NEVER
        return follow(
            _AsAudited(rule.stream(), self.in_text),
            self.probed,
            steps,
            open_ended=True,
            is_learned=rule.scorer is not None,
            can_await=can_await,
        )


class Server:
    def __init__(self, store: Store, options: Options, seed: int | None) -> None:
        self.store, self.options = store, options
        self.plan = Plan(-1, None, 0, (False,))  # Until the store says that a rule is safe.
        self.audit_rate, self._n_started = 1.0, 0
        secret = secrets.randbits(128) if seed is None else seed
        self.salt = blake2b(str(secret).encode(), digest_size=16).digest()
        self._random = random.Random(seed).random
        self._learning = threading.Lock()
        self._has_logged_answer = False
        outage = None
        try:
            self.refresh()
        except StoreError as error:
            outage = error
        self.link = Link(store, self.refresh)
        if outage is not None:
            self.link.pause(outage)

    def refresh(self) -> None:
        seen = self.plan
        if seen.revision < 0:
            self._open()
        while (revision := self.store.revision()) != seen.revision:  # A restored backup lowers it.
            if revision is None:
                self._open()
            plan, n_started = Plan.of(self.store.state()), self.store.counts()["n_started"]
            with self._learning:
                if self.plan is seen:  # Or else another thread's news may be fresher.
                    self.plan, self._n_started = plan, n_started
                seen = self.plan
            self._set_rate(0)

    def _set_rate(self, number: int) -> None:
        """`number` is that of an audit which has started."""
        with self._learning:
            self._n_started = max(self._n_started, number)
            rate = audit_rate(self._n_started - self.plan.era_start, self.options.audit)
            self.audit_rate = 1.0 if self.plan.rule is None else rate

    def _open(self) -> None:
        store = self.store
        with store.database.locked("schema"):
            store.database.create()
            if (known := store.options()) is None:
                store.add_model(self.options.to_dict(), self.salt.hex(), State.first(self.options))
                return
        options, salt = known
        stored = Options.from_dict(options)  # With the first rule, which this process may lack.
        self.options.check_same(stored, store.model)
        self.options, self.salt = stored, bytes.fromhex(salt)

    async def serve(
        self, steps: AsyncSteps, name: Any, cohort: Any, can_await: bool
    ) -> tuple[Halt, Any, bool]:
        """The answer, the request's id, and whether it was audited."""
        plan = self.plan
        if name is None or name != name or name == "":
            name, coin = os.urandom(16).hex(), self._random()
        else:  # A retry gets the same coin, or requests that are often retried would weigh more.
            coin = int.from_bytes(self._key(name)[:6]) / 2**48
        number = await self._start(name, can_await) if coin < self.audit_rate else None
        if number is None:
            return await plan.follow(steps, can_await), name, False
        self._set_rate(number)
        reading = Reading(as_name(name), as_name(cohort))
        halt, is_finished = await self._audit(number, plan, steps, reading, can_await)
        return halt, name, is_finished

    def _key(self, name: Any) -> bytes:
        return blake2b(name_text(name), digest_size=16, salt=self.salt).digest()

    async def _start(self, name: Any, can_await: bool) -> int | None:
        """The audit's number, or None if this request cannot be one."""
        if not self.link.is_up:
            self.link.count("n_missed")
            return None
        future, number = self.link.submit(partial(self.store.start, self._key(name).hex())), None
        try:
            number = await self.link.result(future, can_await)
        finally:
            if number is None:
                future.cancel()
                future.add_done_callback(self._give_up)
        if number is None and not self.link.is_up:
            self.link.count("n_missed")
        return number

    def _give_up(self, start: Future[int | None]) -> None:
        """A number that comes too late must not hold up the looks."""
        if not start.cancelled() and start.exception() is None and (number := start.result()):
            self.link.write(partial(self.store.fail, number))

    async def _audit(
        self, number: int, plan: Plan, steps: AsyncSteps, reading: Reading, can_await: bool
    ) -> tuple[Halt, bool]:
        fail = partial(self.store.fail, number)
        try:
            with self.link.reading(number) as deadline:
                halt, error = await read_to_the_end(steps, plan.follow, reading, can_await)
        except Exception:
            await self.link.result(self.link.write(fail), can_await)
            raise
        except BaseException:  # It was cancelled or interrupted, so it must not wait.
            self.link.write(fail)
            raise
        if time.monotonic() > deadline:
            error = TimeoutError("It took more than a day.")
        if error is None:
            self._note_lost_answers(reading)
            job = partial(self.store.finish, number, reading)
        else:
            logger.warning("Audit %d failed, and the rule's answer is served: %r", number, error)
            job = fail
        await self.link.result(self.link.write(job), can_await)
        return halt, error is None

    def _note_lost_answers(self, reading: Reading) -> None:
        if reading.is_whole(with_answers=self.options.needs_grades):
            return
        self.link.count("n_unstorable")
        if not self._has_logged_answer:
            self._has_logged_answer = True
            logger.warning(
                "The request %r has an answer that cannot be stored, and counts as the worst case. "
                "Give answers as text, numbers, or lists or dicts of those.",
                reading.id,
            )
