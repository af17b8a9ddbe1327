"""One audited request, read to its end while the rule follows it as usual."""

from __future__ import annotations

import ast
import json
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn, Self

from etcstat._base.arrays import as_scalar, show
from etcstat._base.limits import check_steps
from etcstat._data.contents import answer_name, plain_name
from etcstat._data.identity import name_text
from etcstat._data.steps import AsyncSteps, StepError, Steps, unpacked
from etcstat.streams import Halt


def as_text(name: Any) -> str | None:
    """Answers of all kinds can then stand side by side."""
    return None if name is None else name_text(name).decode()


@dataclass
class Reading:
    """What the store keeps of an audit. Each list has an entry for each step."""

    id: Any
    cohort: Any
    confidence: list[float] = field(default_factory=list)
    names: list[Any] = field(default_factory=list)  # Of the answers.
    prices: list[float | None] = field(default_factory=list)  # As the steps state them.
    are_probes: list[bool] = field(default_factory=list)
    are_named: bool = True  # An object without a name equals no other answer.
    # By step, for the answers that are not their own names: a literal, or None if there is none.
    literals: dict[str, str | None] = field(default_factory=dict)

    def add(self, reply: Any, *, is_probe: bool) -> None:
        step = len(self.confidence) + 1
        check_steps(step, "The sequence")
        confidence, answer, price = unpacked(reply, step)
        price = as_scalar(price)
        if price is not None and not (type(price) in (int, float) and 0 <= price < math.inf):
            raise StepError(f"Step {step} gave {show(price)} as its cost, which is no price.")
        name = answer_name(answer, step)
        if type(answer) not in (str, int):
            self._keep(answer, name, step)
        self.confidence.append(-math.inf if math.isnan(confidence) else float(confidence))
        self.names.append(name)
        self.prices.append(price)
        self.are_probes.append(is_probe)

    def _keep(self, answer: Any, name: Any, step: int) -> None:
        """A grader must get an answer that equals the model's, or else none."""
        is_plain, own_name = plain_name(answer)
        self.are_named &= is_plain or own_name is not None
        self.literals[str(step)] = None
        with suppress(Exception):  # The answer's own repr and equality may do anything.
            if answer is None or answer != answer or bool(name == answer):
                del self.literals[str(step)]
            elif is_plain and bool(ast.literal_eval(repr(answer)) == answer):
                self.literals[str(step)] = repr(answer)

    def is_whole(self, *, with_answers: bool) -> bool:
        """Whether its answers can be compared, and if need be, given to a grader."""
        return None not in self.literals.values() if with_answers else self.are_named

    def has_answer(self, step: int) -> bool:
        return self.literals.get(str(step), "") is not None

    def answer(self, step: int) -> Any:
        literal = self.literals.get(str(step))
        return self.names[step - 1] if literal is None else ast.literal_eval(literal)

    def first_steps(self) -> list[int]:
        """For each step, the first that gave the same answer. They share a grade."""
        firsts: dict[Any, int] = {}
        return [firsts.setdefault(name, step) for step, name in enumerate(self.names, start=1)]

    def to_json(self) -> str:
        return json.dumps(vars(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Reading:
        return cls(**json.loads(text))


async def read_to_the_end(
    steps: AsyncSteps,
    follow: Callable[[AsyncSteps], Awaitable[Halt]],
    reading: Reading,
    can_await: bool,
) -> tuple[Halt, Exception | None]:
    """The full-input answer, or the rule's and the error that ended the audit.

    It raises only what the rule would have met without the audit.
    """
    halt = None
    try:
        async with Steps(steps, can_await) as source:
            tap = _Tap(source, reading)
            halt = await follow(tap)
            while tap.error is None and await anext(tap, tap) is not tap:
                pass
    except Exception as error:
        if halt is None:
            raise
        return halt, error
    if tap.error is not None:
        return halt, tap.error
    confidence, answer, _ = unpacked(tap.last_reply, 0)
    return Halt(answer, float(confidence), len(reading.confidence)), None


class _Tap:
    """Hands the rule each step, and takes it down on the way. It closes nothing."""

    def __init__(self, source: Steps, reading: Reading) -> None:
        self._source, self._reading = source, reading
        self._has_ended = False
        self.error: Exception | None = None
        self.last_reply: Any = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        step = self if self._has_ended else await anext(self._source, self)
        if step is self:
            self._has_ended = True
            raise StopAsyncIteration
        if self.error is not None:  # The audit is over, so the rule pays only for its own probes.
            return partial(self._source.probe, step) if callable(step) else step
        try:
            reply = await self._source.probe(step) if callable(step) else step
        except Exception as error:
            self.error = error
            return partial(_raise, error)  # The rule may not need this probe.
        try:
            self._reading.add(reply, is_probe=callable(step))
            self.last_reply = reply
        except Exception as error:
            self.error = error
        return reply


def _raise(error: Exception) -> NoReturn:
    raise error
