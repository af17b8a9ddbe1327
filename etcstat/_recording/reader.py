"""One input, read to its end and graded. This is the part that may run in another process."""

import ast
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from numbers import Real
from typing import Any, NamedTuple

from etcstat._base.arrays import as_scalar, show
from etcstat._base.limits import check_steps
from etcstat._data.contents import PLAIN_DATA, answer_name, plain_name
from etcstat._data.names import TWIN_MARK
from etcstat._data.steps import StepError, Steps, settled, unpacked
from etcstat._files.journal import Reading
from etcstat._recording.sharing import Draw, watch_generators

LOST: Any = object()  # In place of an answer that a file does not hold.


class Outcome(NamedTuple):
    reading: Reading | None  # None if the model failed.
    failure: str | None = None  # What `catch` caught, as text: many errors cannot be unpickled.
    error: BaseException | None = None  # The grader's, to be raised once the reading is kept.
    bill: tuple[float, float] | None = None  # The clock before and after, if it gave any cost.
    draws: tuple[Draw, ...] = ()


@dataclass(frozen=True)
class Reader:
    """The user's functions."""

    steps: Callable[[Any], Any]
    grade: Callable[[Any, Any], Any] | None
    clock: Callable[[], float] | None
    catch: tuple[type[Exception], ...]
    can_await: bool

    def __post_init__(self) -> None:
        for name in "steps", "grade", "clock":
            function = getattr(self, name)
            if not callable(function) and (function is not None or name == "steps"):
                raise TypeError(
                    f"{name} must be a function, not {type(function).__name__}. Pass it without "
                    "calling it."
                )
        for kind in self.catch:
            if not (isinstance(kind, type) and issubclass(kind, Exception)):
                raise TypeError(
                    f"catch must be a subclass of Exception or a tuple of them, not {show(kind)}."
                )

    async def finish(self, row: int, item: Any, known: Reading | None, watch: bool) -> Outcome:
        """Read an input, or if it is `known`, only add the grades that it lacks."""
        draws = watch_generators(self.steps, self.grade, item) if watch else tuple
        grader, meter = _Grader(self, item), _Meter(self.clock)
        try:
            reading = await (grader.fill(known) if known else self._read(item, grader, meter))
            error: BaseException | None = grader.error
        except BaseException as raised:
            reading, error = None, raised
        if error is not None and self._catches(error):
            return Outcome(reading, f"{error!r} for inputs[{row}]", None, meter.bill, draws())
        if error is not None:
            error.add_note(f"This happened while recording inputs[{row}], {show(item)}.")
            if reading is None:
                raise error
        return Outcome(reading, None, error, meter.bill, draws())

    def _catches(self, error: BaseException) -> bool:
        if isinstance(error, ExceptionGroup) and all(map(self._catches, error.exceptions)):
            return True
        return isinstance(error, self.catch) and not isinstance(error, StepError)

    async def _read(self, item: Any, grader: "_Grader", meter: "_Meter") -> Reading:
        confidence: list[float | None] = []
        answers, quality, cost, probe_cost = _Answers(self.grade is not None), [], [0.0], []
        has_probes, number = False, 0
        meter.advance()
        async with Steps(self.steps(item), self.can_await) as source:
            async for step in source:
                _check_next(number := number + 1, confidence)
                if is_probe := callable(step):
                    cost.append(cost[-1] + meter.spent(None, number))
                    step, has_probes = await source.probe(step), True
                score, answer, stated = unpacked(step, number)
                spent = meter.spent(stated, number)
                if not is_probe:
                    cost.append(cost[-1] + spent)
                probe_cost.append(spent if is_probe else 0.0)
                confidence.append(None if math.isnan(score) else float(score))
                is_plain = answers.add(answer)
                if self.grade is not None:  # Now, since the model may yet change it in place.
                    quality.append(await grader.of(answer, answers.names[-1], is_plain))
                    meter.advance()  # Grading is not paid for live.
        if not confidence:
            raise StepError("steps gave no step. Yield at least one, with None as its answer.")
        has_costs = self.clock is not None or meter.is_stated
        reading = Reading(
            confidence,
            answers.names,
            quality or None,
            cost[1:] if has_costs else None,
            probe_cost if has_costs and has_probes else None,
            None if answers.are_names else answers.literals,
            self.clock is not None,
        )
        if grader.error and any(answer is LOST for answer in ungraded(reading).values()):
            raise grader.error  # It could not be graded later, so it must be read again.
        return reading


def ungraded(reading: Reading) -> dict[int, Any]:
    """The answers that lack a grade, by column, as the model gave them or else as `LOST`."""
    answers = {}
    for column, name in enumerate(reading.predictions):
        if reading.quality is None or reading.quality[column] is None:
            answers[column] = name if reading.answers is None else LOST
            if reading.answers and (literal := reading.answers[column]):
                with suppress(ValueError, SyntaxError):
                    if plain_name(answer := ast.literal_eval(literal)) == (True, name):
                        answers[column] = answer
    return answers


def _check_next(number: int, confidence: list[float | None]) -> None:
    try:
        check_steps(number, "The sequence")
    except ValueError as error:
        raise StepError(*error.args) from None
    if confidence and confidence[-1] is None:
        raise StepError(
            f"confidence is missing at step {number - 1}, which is not the last. If the model "
            "gave no score there, use -inf."
        )


class _Meter:
    """What the parts of one reading cost: as they state it, or else by the clock."""

    def __init__(self, clock: Callable[[], float] | None) -> None:
        self._clock, self._first, self._last = clock, math.inf, -math.inf
        self.is_stated = self._is_used = False

    @property
    def bill(self) -> tuple[float, float] | None:
        return (self._first, self._last) if self._is_used else None

    def spent(self, stated: Any, number: int) -> float:
        advance = self.advance()
        if stated is None:
            self._is_used |= advance > 0
            return advance
        cost, self.is_stated = as_scalar(stated), True
        if type(cost) not in (int, float) or not 0 <= cost < math.inf:
            raise StepError(
                f"Step {number} gave {show(stated)} as its third value, which must be what that "
                "step cost: a number that is finite, and not negative."
            )
        return float(cost)

    def advance(self) -> float:
        if self._clock is None:
            return 0.0
        before, now = self._last, as_scalar(self._clock())
        if not (isinstance(now, Real) and math.isfinite(now) and before <= float(now)):
            raise StepError(
                f"clock returned {show(now)}, but must return a total that never falls: all that "
                "has been spent so far, as a number."
            )
        self._first, self._last = min(self._first, float(now)), float(now)
        return self._last - before


class _Answers:
    """One input's answers as a file can hold them."""

    def __init__(self, are_graded: bool) -> None:
        self.names: list[Any] = []
        self.literals: list[str | None] = []
        self.are_names, self._are_graded = True, are_graded
        self._objects: dict[str, Any] = {}

    def add(self, answer: Any) -> bool:
        """Returns whether it is plain data."""
        if type(answer) in (str, int):  # Most answers are, and need no more work.
            self.names.append(answer)
            self.literals.append(repr(answer))
            return True
        number = len(self.names) + 1
        if getattr(answer, "ndim", 0) and not self._are_graded:
            raise StepError(
                f"prediction is an array of shape {tuple(answer.shape)} at step {number}, but "
                "must be one class. Give its argmax() or item()."
            )
        is_plain, name = plain_name(answer)
        if not is_plain and (name is None or self._objects.setdefault(name, answer) != answer):
            if not self._are_graded:
                raise StepError(
                    f"prediction is {show(answer)} at step {number}, which cannot be compared "
                    f"with other answers. Give it as {PLAIN_DATA}, or pass grade=."
                )
            name = answer_name(answer, number) if name is None else f"{name}{TWIN_MARK} {number}"
        is_scalar = isinstance(as_scalar(answer), str | int | float | None)
        is_scalar &= not isinstance(answer, Enum | bytes)  # The names of these are only values.
        is_literal = is_plain and type(answer) in (tuple, list, dict, set, bytes)
        self.names.append(name)
        self.literals.append(repr(name) if is_scalar else repr(answer) if is_literal else None)
        self.are_names &= is_scalar
        return is_plain


class _Grader:
    """One input's grades. After an error it grades no more, so that the reading can be kept."""

    def __init__(self, reader: Reader, item: Any) -> None:
        self.error: Exception | None = None
        self._reader, self._item = reader, item
        self._shared: dict[tuple[type, Any], float | None] = {}

    async def fill(self, reading: Reading) -> Reading:
        quality = list(reading.quality or [None] * len(reading.confidence))
        for column, answer in ungraded(reading).items():
            if answer is not LOST:
                quality[column] = await self.of(answer, reading.predictions[column], True)
        return reading._replace(quality=quality)

    async def of(self, answer: Any, name: Any, is_plain: bool) -> float | None:
        """Only plain data is known to be equal to an earlier answer, and shares its grade."""
        key = type(answer), name
        if not (is_plain and key in self._shared):
            self._shared[key] = None
            if self.error is None:
                try:
                    self._shared[key] = await self._ask(answer)
                except Exception as error:
                    self.error = error
        return self._shared[key]

    async def _ask(self, answer: Any) -> float | None:
        assert self._reader.grade is not None
        returned = self._reader.grade(self._item, answer)
        quality = as_scalar(await settled(returned, self._reader.can_await, "grade"))
        if quality is not None and not (isinstance(quality, int | float) and 0 <= quality <= 1):
            raise StepError(
                f"grade returned {show(quality)} for {show(answer)}, but must return True or "
                "False, a number from 0 to 1, or None if it cannot tell."
            )
        return quality
