"""Run a model to its end on many inputs, and keep what it said and spent at each step."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4

from etcstat._base.arrays import as_scalar, show
from etcstat._base.checks import check_executor, check_flag
from etcstat._base.limits import check_steps
from etcstat._base.progress import progress_bar
from etcstat._data.contents import answer_name, input_print, label_names
from etcstat._data.names import as_names
from etcstat._files import journal
from etcstat._files.journal import Reading
from etcstat.streams import Step, iterating, reply_of
from etcstat.traces import Traces

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from etcstat._base.files import FilePath

Input = TypeVar("Input")

MOST_PENDING = 1024  # Inputs that an executor holds at a time.


def record(
    steps: Callable[[Input], Iterable[Step]],
    inputs: Iterable[Input],
    labels: Sequence[Hashable] | ArrayLike | None = None,
    *,
    grade: Callable[[Input, Any], Any] | None = None,
    clock: Callable[[], float] | None = None,
    path: FilePath | None = None,
    executor: Executor | None = None,
    progress: bool = True,
    open_ended: bool = False,
    groups: ArrayLike | None = None,
    cohorts: ArrayLike | None = None,
) -> Traces:
    """Traces from the same function that `StoppingRule.run` will follow live.

    Parameters
    ----------
    steps : callable
        ``steps(input)`` yields, for each step, a ``(confidence, prediction)`` pair or a *probe*: a
        function without arguments that returns one. Live, a rule calls only some of the probes, so
        no later step may depend on a probe having been called.
    inputs : iterable
        Independent, like those to come, and new to the model.
    labels : array_like, optional
        The true class of each input, or None where it is not known.
    grade : callable, optional
        In place of labels, ``grade(input, prediction)`` gives an answer's quality: True or False,
        a number in [0, 1], or None for a grade that is missing. It is called once for each distinct
        answer to an input.
    clock : callable, optional
        Returns what has been spent so far, in any unit, such as ``time.perf_counter``. Its advance
        inside a probe is the `probe_cost`, and elsewhere in `steps` the `cost`. Without it, every
        step counts alike.
    path : str or Path, optional
        Each finished sequence is appended to this file, and a later call reads only the inputs
        that it lacks. It cannot tell that the model or the grader has changed: name a new file.
    executor : concurrent.futures.Executor, optional
        Reads several inputs at once. The clock is called where the input is read, and must then
        count only that input's spending: a meter that threads share bills each for all of them.
    progress : bool, default True
        Show a bar on standard error.
    open_ended : bool, default False
        Whether future sequences may have any length, even if these all have the same.
    groups, cohorts : array_like, optional
        As for `Traces`.

    See Also
    --------
    StoppingRule.run : Follows the same steps live, up to the halt.
    Traces.concatenate : Joins several recordings.

    Examples
    --------
    >>> def steps(digits):
    ...     for count in (1, 2, 3):
    ...         yield count / 3, max(digits[:count])
    >>> record(steps, ["351", "927"]).predictions.tolist()
    [['3', '5', '5'], ['9', '9', '9']]
    """
    reader, items = _Reader(steps, grade, clock), _as_inputs(inputs)
    check_executor(executor)
    check_flag(open_ended, "open_ended")
    if labels is not None and grade is not None:
        raise ValueError("labels and grade both say which answers are right. Pass one of them.")
    # These are checked again with the traces, but by then the model's work is paid for.
    truths = None if labels is None else label_names(labels, len(items))
    for name, column in ("groups", groups), ("cohorts", cohorts):
        if column is not None:
            as_names(column, name, len(items))

    readings = _read_all(reader, items, path, executor, progress)
    predictions, named = _of_one_kind([reading.predictions for reading in readings], truths)
    confidence: Any = [reading.confidence for reading in readings]
    shared: dict[str, Any] = {"groups": groups, "cohorts": cohorts}
    if open_ended:
        shared["lengths"] = list(map(len, confidence))
    if clock is not None:
        shared["cost"] = [reading.cost for reading in readings]
        if any(reading.probe_cost for reading in readings):
            shared["probe_cost"] = [r.probe_cost or [0.0] * len(r.confidence) for r in readings]
    if grade is None:
        return Traces(confidence, predictions, named, **shared)
    quality: Any = [reading.quality for reading in readings]
    return Traces.from_quality(confidence, quality, predictions=predictions, **shared)


@dataclass(frozen=True)
class _Reader:
    """The user's functions. Called with an input, it reads that to its end."""

    steps: Callable[[Any], Iterable[Step]]
    grade: Callable[[Any, Any], Any] | None
    clock: Callable[[], float] | None

    def __post_init__(self) -> None:
        for name, function in vars(self).items():
            if not callable(function) and (function is not None or name == "steps"):
                raise TypeError(
                    f"{name} must be a function, not {type(function).__name__}. Pass it without "
                    "calling it."
                )

    def __call__(self, item: Any, ticket: str = "") -> Reading:
        """Dask takes equal calls for one, with one result. A `ticket` makes each its own."""
        confidence: list[float | None] = []
        answers, meter = _Answers(item, self.grade), _Meter(self.clock)
        cost, probe_cost, total, has_probes = [], [], 0.0, False
        with iterating(self.steps(item)) as steps:
            for number, step in enumerate(steps, start=1):
                check_steps(number, "The sequence")
                if confidence and confidence[-1] is None:
                    raise ValueError(
                        f"confidence is missing at step {number - 1}, which is not the last. If "
                        "the model gave no score there, use -inf."
                    )
                total += meter.advance()
                score, prediction = reply_of(step, number)
                cost.append(total)
                probe_cost.append(meter.advance() if callable(step) else 0.0)
                has_probes |= callable(step)
                confidence.append(None if math.isnan(score) else float(score))
                answers.add(prediction)
                meter.advance()  # Grading is not paid for live.
        if not confidence:
            raise ValueError("steps gave no step. Yield at least one, with None as its answer.")
        is_timed = self.clock is not None
        return Reading(
            confidence,
            answers.names,
            answers.grades,
            cost if is_timed else None,
            probe_cost if is_timed and has_probes else None,
        )


class _Meter:
    def __init__(self, clock: Callable[[], float] | None) -> None:
        self._clock, self._last = clock, -math.inf
        self.advance()

    def advance(self) -> float:
        """What has been spent since the last call."""
        if self._clock is None:
            return 0.0
        before, now = self._last, as_scalar(self._clock())
        if not (isinstance(now, Real) and math.isfinite(now) and before <= float(now)):
            raise ValueError(
                f"clock returned {show(now)}, but must return a total that never falls: all that "
                "has been spent so far, as a number."
            )
        self._last = float(now)
        return self._last - before


class _Answers:
    """One input's answers as a file can hold them, and their grades."""

    def __init__(self, item: Any, grade: Callable[[Any, Any], Any] | None) -> None:
        self.names: list[Any] = []
        self._item, self._grade = item, grade
        self._by_name: dict[Any, float | None] = {}

    @property
    def grades(self) -> list[float | None] | None:
        return None if self._grade is None else [self._by_name[name] for name in self.names]

    def add(self, prediction: Any) -> None:
        if getattr(prediction, "ndim", 0) and self._grade is None:
            raise ValueError(
                f"prediction is an array of shape {tuple(prediction.shape)} at step "
                f"{len(self.names) + 1}, but must be one class. Give its argmax() or item()."
            )
        self.names.append(name := answer_name(prediction))
        if self._grade is not None and name not in self._by_name:
            self._by_name[name] = _as_grade(self._grade(self._item, prediction), prediction)


def _as_grade(returned: Any, prediction: Any) -> float | None:
    quality = as_scalar(returned)
    if quality is not None and not (isinstance(quality, int | float) and 0 <= quality <= 1):
        raise ValueError(
            f"grade returned {show(quality)} for {show(prediction)}, but must return True or "
            "False, a number from 0 to 1, or None if it cannot tell."
        )
    return quality


def _as_inputs(inputs: Any) -> list[Any]:
    if hasattr(inputs, "columns"):
        raise TypeError(
            "inputs is a table, which would be read column by column. Pass its rows, such as "
            'inputs.to_dict("records") or inputs.to_numpy().'
        )
    if isinstance(inputs, str | bytes | set | frozenset):
        raise TypeError(f"inputs must be a list of inputs in order, not {type(inputs).__name__}.")
    if not (items := list(inputs)):
        raise ValueError("inputs is empty. Pass at least one.")
    return items


def _read_all(
    reader: _Reader,
    items: list[Any],
    path: FilePath | None,
    executor: Executor | None,
    progress: bool,
) -> list[Reading]:
    unkept: Any = nullcontext(({}, lambda row, reading: None))
    kept = unkept if path is None else journal.opened(path, list(map(input_print, items)))
    with kept as (readings, append):
        _check_complete(readings.values(), reader, path)
        missing = [row for row in range(len(items)) if row not in readings]
        with progress_bar(len(items), "Recording", show=progress, initial=len(readings)) as bar:

            def finish(row: int, result: Callable[[], Reading]) -> None:
                with _naming_input(row, items[row], path):
                    readings[row] = result()
                append(row, readings[row])
                bar.update()

            if executor is None:
                for row in missing:
                    finish(row, partial(reader, items[row]))
            else:
                _spread(
                    lambda row: executor.submit(reader, items[row], uuid4().hex), missing, finish
                )
    return [readings[row] for row in range(len(items))]


def _spread(
    submit: Callable[[int], Future[Reading]],
    rows: list[int],
    finish: Callable[[int, Callable[[], Reading]], None],
) -> None:
    """After a failure or Ctrl-C, nothing more starts, and what has been paid for is still kept."""
    pending: dict[Future[Reading], int] = {}
    waiting = iter(rows)
    try:
        while True:
            for row in islice(waiting, MOST_PENDING - len(pending)):
                pending[submit(row)] = row
            if not pending:
                return
            for future in sorted(
                wait(pending, None, FIRST_COMPLETED).done, key=pending.__getitem__
            ):
                finish(pending.pop(future), future.result)
    finally:
        started = [future for future in reversed(pending) if not future.cancel()]
        for future in reversed(started):
            if future.exception() is None:
                finish(pending[future], future.result)


@contextmanager
def _naming_input(row: int, item: Any, path: FilePath | None) -> Iterator[None]:
    """The user's error keeps its type, so that a caller can catch it and try again."""
    try:
        yield
    except Exception as error:
        kept = (
            "Pass path= to keep the finished sequences."
            if path is None
            else f"The finished sequences are in {path}, and the same call goes on from there."
        )
        error.add_note(f"This happened while recording inputs[{row}], {show(item)}. {kept}")
        raise


def _check_complete(readings: Iterable[Reading], reader: _Reader, path: FilePath | None) -> None:
    for reading in readings:
        for name, values in ("grade", reading.quality), ("clock", reading.cost):
            if values is None and getattr(reader, name) is not None:
                raise ValueError(
                    f"{path} was recorded without a {name}. Leave {name}= out, or name a new file."
                )


def _of_one_kind(predictions: list[list[Any]], labels: Any) -> tuple[Any, Any]:
    """Where some answers are text and others numbers, all of them and the labels become text."""
    truths = labels or []
    kinds = {isinstance(name, str) for row in predictions for name in row if name is not None}
    truth_kinds = {isinstance(name, str) for name in truths if name is not None}
    if len(kinds) > 1 or len(truth_kinds) > 1:
        texts: dict[Any, Any] = {None: None}  # One text for 1 and 1.0, which are equal.
        truths, *predictions = (
            [texts.setdefault(name, str(name)) for name in row] for row in (truths, *predictions)
        )
    return predictions, None if labels is None else truths
