"""Run a model to its end on many inputs, and keep what it said and spent at each step."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from etcstat._base.arrays import Array, show
from etcstat._base.checks import DataWarning, check_count, check_executor, check_flag, warn
from etcstat._data.build import as_model_name
from etcstat._data.contents import PLAIN_DATA, content_ids, digest_in, label_names
from etcstat._data.digests import input_digest
from etcstat._data.names import as_names
from etcstat._data.record import replaced, with_failures
from etcstat._data.steps import AsyncSteps, Step, completed
from etcstat._files.journal import Key, Reading
from etcstat._recording.reader import Reader
from etcstat._recording.recorder import Recorder
from etcstat._recording.runners import AsTasks, InTurn, OnExecutor
from etcstat.traces import Traces

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from numpy.typing import ArrayLike

    from etcstat._base.files import FilePath

Input = TypeVar("Input")
Errors: TypeAlias = type[Exception] | tuple[type[Exception], ...]

# How each kind of table gives its rows. A Polars frame has `to_dict` too, but by columns.
_ROWS_OF_TABLES = {
    "to_dicts": "inputs.to_dicts()",
    "collect_schema": "inputs.collect().to_dicts()",
    "to_pylist": "inputs.to_pylist()",
}


def record(
    steps: Callable[[Input], Iterable[Step]],
    inputs: Iterable[Input],
    labels: Sequence[Hashable] | ArrayLike | None = None,
    *,
    grade: Callable[[Input, Any], Any] | None = None,
    clock: Callable[[], float] | None = None,
    path: FilePath | None = None,
    ids: ArrayLike | None = None,
    model: str | None = None,
    catch: Errors = (),
    executor: Executor | None = None,
    progress: bool = True,
    open_ended: bool = False,
    groups: ArrayLike | None = None,
    cohorts: ArrayLike | None = None,
    marks: bool = True,
) -> Traces:
    """Traces from the same function that `StoppingRule.run` will follow live.

    Parameters
    ----------
    steps : callable
        ``steps(input)`` yields, for each step, a ``(confidence, prediction)`` pair or a *probe*: a
        function without arguments that returns one. A third value is what that step or probe alone
        cost. Live, a rule calls only some of the probes, so no later step may depend on a probe
        having been called. The last one may be called after the iterator has ended.
    inputs : iterable
        Independent, like those to come, and new to the model.
    labels : array_like, optional
        The true class of each input, or None where it is not known.
    grade : callable, optional
        In place of labels, ``grade(input, prediction)`` gives an answer's quality: True or False,
        a number in [0, 1], or None for a grade that is missing. An input's equal answers share one
        call if they are plain data. Answers in `path` that lack a grade get one too.
    clock : callable, optional
        Returns what has been spent so far, such as ``time.perf_counter``. Its advance inside a
        probe is the `probe_cost`, and up to a yield the `cost`, unless that cost is stated. Grading
        does not count. Without a clock or stated costs, every step counts alike.
    path : str or Path, optional
        Each finished sequence is appended to this file, and a later call reads only the inputs
        that it lacks. That call must give the file's `model`. A new grader needs a new file.
    ids : array_like, optional
        A distinct name for each input, by which `path` knows it. By default, inputs that are plain
        data are named by their content. Plain data that has changed under its id is read again.
    model : str, optional
        A name for the model, with its prompt and settings. Change it whenever they change: files,
        traces and rules with another name are refused, and nothing else shows a change. To reuse
        a file that was recorded without a name, pass "unnamed".
    catch : exception class, or tuple of them, optional
        These errors, and groups of only these, fail one input without ending the run. It is tried
        again at the end, and is left out of the traces if it fails again. From `grade`, they leave
        a grade missing.
    executor : concurrent.futures.Executor, optional
        Reads several inputs at once. The clock is called in the worker, and must tell the time or
        count only that worker's spending.
    progress : bool, default True
        Show a bar on standard error, and say there how many sequences were reused or failed.
    open_ended : bool, default False
        Whether future sequences may have any length, even if these all have the same.
    groups, cohorts : array_like, optional
        As for `Traces`.
    marks : bool, default True
        As for `Traces`: False says that labels such as "unknown" are classes.

    See Also
    --------
    arecord : For asynchronous models.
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
    check_executor(executor)
    runner = InTurn() if executor is None else OnExecutor(executor)
    reader = Reader(steps, grade, clock, _as_tuple(catch), can_await=False)
    names = {"ids": ids, "groups": groups, "cohorts": cohorts}
    return completed(
        _record(reader, runner, inputs, labels, names, path, model, progress, open_ended, marks)
    )


async def arecord(
    steps: Callable[[Input], AsyncSteps],
    inputs: Iterable[Input],
    labels: Sequence[Hashable] | ArrayLike | None = None,
    *,
    grade: Callable[[Input, Any], Any] | None = None,
    clock: Callable[[], float] | None = None,
    path: FilePath | None = None,
    ids: ArrayLike | None = None,
    model: str | None = None,
    catch: Errors = (),
    concurrency: int = 8,
    progress: bool = True,
    open_ended: bool = False,
    groups: ArrayLike | None = None,
    cohorts: ArrayLike | None = None,
    marks: bool = True,
) -> Traces:
    """As `record`, where the generator, a probe and the grader may each be asynchronous.

    It reads `concurrency` inputs at a time, as tasks of `asyncio`. If it is cancelled, it closes
    their generators, and the finished sequences stay in `path`.

    See Also
    --------
    StoppingRule.arun : Follows the same steps live, up to the halt.

    Examples
    --------
    >>> import asyncio
    >>> async def steps(digits):
    ...     for count in (1, 2, 3):
    ...         yield count / 3, max(digits[:count]), 5
    >>> asyncio.run(arecord(steps, ["351"])).cost
    array([[ 5., 10., 15.]])
    """
    runner = AsTasks(check_count(concurrency, "concurrency"))
    reader = Reader(steps, grade, clock, _as_tuple(catch), can_await=True)
    names = {"ids": ids, "groups": groups, "cohorts": cohorts}
    return await _record(
        reader, runner, inputs, labels, names, path, model, progress, open_ended, marks
    )


async def _record(
    reader: Reader,
    runner: InTurn,
    inputs: Any,
    labels: Any,
    names: dict[str, Any],
    path: FilePath | None,
    model: str | None,
    progress: bool,
    open_ended: bool,
    marks: bool,
) -> Traces:
    items = _as_inputs(inputs)
    check_flag(open_ended, "open_ended")
    check_flag(marks, "marks")
    name = as_model_name(model)
    if labels is not None and reader.grade is not None:
        raise ValueError("labels and grade both say which answers are right. Pass one of them.")
    truths = None if labels is None else label_names(labels, len(items))
    has_ids = names["ids"] is not None
    if not has_ids:
        names["ids"] = content_ids(items)
    columns = {k: as_names(v, k, len(items)) for k, v in names.items() if v is not None}
    ids = _as_texts(columns.get("ids"), path)
    keys = []
    if path is not None:
        contents = map(input_digest, items) if has_ids else map(digest_in, ids)
        keys = [Key(one, name, content) for one, content in zip(ids, contents, strict=True)]

    def as_traces(by_row: dict[int, Reading]) -> Traces:
        rows = sorted(by_row)
        readings = [by_row[row] for row in rows]
        known = None if truths is None else [truths[row] for row in rows]
        predictions, known = _of_one_kind([reading.predictions for reading in readings], known)
        predictions = _stacked(predictions, object)
        confidence = _stacked([reading.confidence for reading in readings])
        shared: dict[str, Any] = {field: column[rows] for field, column in columns.items()}
        shared |= _costs(readings, rows, has_clock=reader.clock is not None)
        lengths = list(map(len, confidence))  # So no step that was read can pass for padding.
        shared["lengths"] = lengths if open_ended or len(set(lengths)) > 1 else lengths[0]
        if reader.grade is None:
            traces = Traces(confidence, predictions, known, marks=marks, **shared)
        else:
            quality: Any = [r.quality or [None] * len(r.confidence) for r in readings]
            traces = Traces.from_quality(confidence, quality, predictions=predictions, **shared)
        retried = np.array([reading.retried for reading in readings])
        traces = replaced(traces, model=name, _retried=retried if retried.any() else None)
        return with_failures(traces, len(items) - len(rows))

    recorder = Recorder(reader, runner, items, keys, model, progress, as_traces)
    return as_traces(await recorder.run(path))


def _as_tuple(catch: Any) -> tuple[Any, ...]:
    return catch if isinstance(catch, tuple) else (catch,)


def _as_inputs(inputs: Any) -> list[Any]:
    if hasattr(type(inputs), "columns"):
        cures = (cure for method, cure in _ROWS_OF_TABLES.items() if hasattr(type(inputs), method))
        cure = next(cures, 'inputs.to_dict("records")')
        raise TypeError(
            f"inputs is a table, which would be read column by column. Pass its rows: {cure}"
        )
    if isinstance(inputs, str | bytes | set | frozenset):
        raise TypeError(f"inputs must be a list of inputs in order, not {type(inputs).__name__}.")
    if not (items := list(inputs)):
        raise ValueError("inputs is empty. Pass at least one.")
    return items


def _as_texts(ids: Array | None, path: FilePath | None) -> list[str]:
    """The ids as a file has them, which is the same for 3, 3.0 and "3"."""
    if ids is None:
        if path is None:
            return []
        raise ValueError(
            f"path= must know each input again, but some are not {PLAIN_DATA}. Pass ids=, with a "
            "name for each input. If their order never changes, range(len(inputs)) will do."
        )
    texts = [str(int(i) if isinstance(i, float) and i.is_integer() else i) for i in ids.tolist()]
    distinct, counts = np.unique(ids, return_counts=True)
    if counts.max() > 1:
        raise ValueError(
            f"ids has {show(distinct.tolist()[counts.argmax()])} in {counts.max():,} rows. Give "
            "each row its own id, also where an input recurs."
        )
    return texts


def _costs(readings: list[Reading], rows: list[int], *, has_clock: bool) -> dict[str, Any]:
    """What a clock once measured is left out if this call has none."""
    is_left_out = [reading.clocked and not has_clock for reading in readings]
    has_cost = [r.cost is not None and (has_clock or not r.clocked) for r in readings]
    if not any(has_cost):
        return {}
    if any(is_left_out):
        warn(
            f"The traces have no costs, since {sum(is_left_out):,} of the sequences in path= got "
            "theirs from a clock, and this call has none. For costs, name a new file.",
            DataWarning,
        )
        return {}
    if not all(has_cost):
        raise ValueError(
            f"The steps of inputs[{rows[has_cost.index(True)]}] state a cost, but those of "
            f"inputs[{rows[has_cost.index(False)]}] do not. State one for every input, even if it "
            "is 0. If the file in path= got its costs in another way, or has none, name a new one."
        )
    costs = {"cost": _stacked([reading.cost for reading in readings])}
    if any(reading.probe_cost for reading in readings):
        prices = [r.probe_cost or [0.0] * len(r.confidence) for r in readings]
        costs["probe_cost"] = _stacked(prices)
    return costs


def _stacked(rows: list[Any], dtype: type = float) -> Any:
    """`Traces` checks an array much faster than lists, which it does row by row."""
    return np.array(rows, dtype) if len(set(map(len, rows))) == 1 else rows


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
