"""What a model's function yields, read in one way for recording and for live use.

The logic of both is written once, as coroutines. Given plain functions, such a coroutine never
waits, so `completed` runs it without an event loop.
"""

import math
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterable
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from etcstat._base.arrays import as_floats, show

# A confidence, a prediction, and perhaps what they cost. A probe returns them when it is called.
Reply: TypeAlias = tuple[Any, Any] | tuple[Any, Any, Any]
Step: TypeAlias = Reply | Callable[[], Reply]
AsyncStep: TypeAlias = Step | Callable[[], Awaitable[Reply]]
AsyncSteps: TypeAlias = (
    Iterable[AsyncStep] | AsyncIterable[AsyncStep] | Awaitable[Iterable[AsyncStep]]
)
Result = TypeVar("Result")

NUMBERS = (float, np.floating, int, np.integer)
_IS_ASYNCHRONOUS = "is asynchronous. Use await etcstat.arecord(...) and await rule.arun(...)."
_END: Any = object()


class StepError(TypeError, ValueError):
    """A function of the user's gave what it must not. That is no failed call for ``catch=``."""


def completed(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """The result of a coroutine that never waits."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("A coroutine waited without an event loop.")


async def settled(value: Any, can_await: bool, source: str) -> Any:
    """What a plain or an asynchronous function has returned."""
    if not hasattr(value, "__await__"):
        return value
    if can_await:
        return await value
    if isinstance(value, Coroutine):
        value.close()
    raise StepError(f"{source} {_IS_ASYNCHRONOUS}")


class Steps:
    """Iterates over steps of either kind, and closes them so that the model frees what it holds."""

    def __init__(self, steps: Any, can_await: bool) -> None:
        self._steps, self._can_await = steps, can_await

    async def __aenter__(self) -> Self:
        steps = await settled(self._steps, self._can_await, "The function of the steps")
        self._is_async = self._can_await and hasattr(steps, "__aiter__")
        if self._is_async or hasattr(steps, "__iter__"):
            self._steps = aiter(steps) if self._is_async else iter(steps)
            return self
        if hasattr(steps, "__aiter__"):
            raise StepError(f"The function of the steps {_IS_ASYNCHRONOUS}")
        cure = "Call it on an input: rule.run(steps(input))." if callable(steps) else ""
        raise StepError(
            f"The steps must come from an iterator, not {show(steps)}. "
            + (cure or "Write a function that yields each step.")
        )

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._is_async and hasattr(self._steps, "aclose"):
            was_cancelling = _is_cancelling(error)
            await self._steps.aclose()
            if was_cancelling and not _is_cancelling(error):  # The generator has taken it back.
                raise StepError(
                    "A timeout around a yield ran out while the generator was paused, so it "
                    "cancelled other work. Put asyncio.timeout around each call of the model, "
                    "inside the probe if there is one, and yield outside it."
                ) from error
        elif not self._is_async and hasattr(self._steps, "close"):
            self._steps.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        step = await anext(self._steps, _END) if self._is_async else next(self._steps, _END)
        if step is _END:
            raise StopAsyncIteration
        return step

    async def probe(self, step: Callable[[], Any]) -> Any:
        reply = step()
        return reply if type(reply) is tuple else await settled(reply, self._can_await, "A probe")


def _is_cancelling(error: BaseException | None) -> bool:
    """Whether the error comes from a request to cancel this task, and the request still stands."""
    import asyncio  # Only now, since it is slow to import and most programs need none.

    task = asyncio.current_task() if isinstance(error, asyncio.CancelledError) else None
    return task is not None and task.cancelling() > 0


def unpacked(reply: Any, number: int) -> tuple[float, Any, Any]:
    """The confidence, with NaN for none; the prediction; and the cost, if it was stated."""
    if type(reply) is not tuple and hasattr(reply, "leader"):
        return reply, reply.leader, None  # `scores.vote_lead` unpacks the other way round.
    try:
        try:
            (confidence, prediction), cost = reply, None
        except ValueError:  # An array of three is more likely probabilities, and stays refused.
            confidence, prediction, cost = reply if isinstance(reply, (tuple, list)) else ()
        if not isinstance(confidence, NUMBERS):
            confidence = math.nan if confidence is None else as_float(confidence)
    except (TypeError, ValueError):
        cure = " Await it, or yield a function that returns it." * hasattr(reply, "__await__")
        raise StepError(
            f"Step {number} gave {show(reply)}, but must give (confidence, prediction), in that "
            f"order, where the confidence is one number. Its cost may come third.{cure}"
        ) from None
    return confidence, prediction, cost


def as_float(confidence: Any) -> float:
    if confidence is None:
        raise TypeError("confidence must be a number, not None. Pass NaN if there is none.")
    array = as_floats(confidence, "confidence")
    if array.ndim:
        raise ValueError(
            f"confidence must be one number, not an array of shape {array.shape}. "
            "For a batch, use rule.stream(size)."
        )
    return float(array)
