"""Checks for data that can be read, but probably not as it was meant.

Each kind would certify a rule on losses that are not the true ones. What is certainly wrong is
refused. Any other check returns a sentence, or None, and one warning holds all the sentences.
"""

import re
from collections import Counter
from itertools import pairwise
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, as_array, at_last_step, show, within
from etcstat._base.checks import warn
from etcstat._data.census import ClassCensus, misspelt_pairs
from etcstat._data.names import is_missing, is_text
from etcstat._data.padding import check_padding
from etcstat._data.record import ENOUGH_ROWS, SAMPLED_ROWS, Record, sample_rows
from etcstat._data.repeats import check_repeats
from etcstat._data.spelling import PLACEHOLDERS, fold, numbers_in

_CELLS = 20_000  # For the checks that read every step.

_RUNS, _RUN_ROWS = 40, 50  # Of neighbouring rows, in which names are compared.

_INDEX_NAME = re.compile(r"|unnamed: \d+|(__)?index(_level_\d+__)?|idx|id|row(_nr)?", re.IGNORECASE)
_PER_SEQUENCE = ("labels", "lengths", "groups", "cohorts")


def inspect(record: Record, arguments: dict[str, Any], known: str | None = None) -> None:
    """Check a new record, and the `arguments` that it was made from, by name.

    `known` is a finding that the caller has made from what the record no longer shows.
    """
    sample = sample_rows(record)
    padding, answers = check_padding(sample), _check_answers(sample)
    of_rows = [
        padding or answers or known,  # Padding spoils the final answers too.
        check_repeats(sample, len(record)),
        _check_names(record),
    ]
    findings = [check_columns(arguments), _check_indexes(arguments), *of_rows]
    if any(of_rows) and len(sample) < len(record):
        findings.append(f"Where a count is of fewer than {len(record):,} rows, it is of a sample.")
    if any(findings):
        warn("\n".join(filter(None, findings)))


def _check_answers(record: Record) -> str | None:
    if record.predictions is None or record.quality is not None:
        return None
    few = sample_rows(record, cells=_CELLS)
    _refuse_continuous(few)
    if record.labels is None:
        return _spelling_between_steps(few)
    if is_text(record.predictions) != is_text(record.labels):
        raise ValueError(
            f"predictions ({_some(record.predictions[:, 0])}) can never equal labels "
            f"({_some(record.labels)}): one is text and the other is not. Convert them to one type."
        )
    census = ClassCensus()
    census.count(record)
    if not census.right:
        if census.misspelt.total() > 1 and (finding := census.finding()):
            raise ValueError(finding)
        if census.rows >= ENOUGH_ROWS and len(census.labels) > 1:
            _refuse_other_classes(record.predictions, record.labels)
    if census.rows == 0 and len(record) >= ENOUGH_ROWS:
        return (
            f"labels is missing in all {len(record):,} rows, so every change of answer counts as "
            "a loss. If there are no labels, leave the argument out."
        )
    return census.finding() or _spelling_between_steps(few)


def _refuse_continuous(record: Record) -> None:
    """Estimates or scores in place of classes. A few fractions are just wrong answers."""
    predictions, labels = record.predictions, record.labels
    if predictions is None or predictions.dtype.kind != "f":
        return
    final = at_last_step(predictions, record.lengths)
    rows = _is_fraction(final)
    many = rows.sum() >= ENOUGH_ROWS
    if rows.sum() < 2 or rows.mean() <= (0.25 if many else 0.5):
        return
    if labels is not None and np.mean(final[rows] == labels[rows]) >= 0.1:
        return
    moves = (predictions[:, 1:] != predictions[:, :-1])[_inside(record)[:, 1:] & rows[:, None]]
    never_settles = moves.sum() > 0.7 * moves.size
    others_are_whole = not _is_fraction(record.confidence[:, 0] if labels is None else labels).any()
    if never_settles or (many and rows.mean() > 0.5 and others_are_whole):
        raise ValueError(
            f"predictions holds continuous values such as {final[rows][0]:g}, but must hold the "
            "predicted class at each step. Are confidence and predictions swapped? For "
            "regression, use Traces.from_quality(confidence, 1 - np.minimum(abs(error) / cap, 1))."
        )


def _refuse_other_classes(predictions: Array, labels: Array) -> None:
    answers = predictions[~is_missing(predictions)]
    if len(answers) and set(labels.tolist()).isdisjoint(answers.tolist()):
        raise ValueError(
            f"predictions ({_some(answers)}) and labels ({_some(labels)}) have no class in "
            "common. Name the classes in the same way in both."
        )


def _spelling_between_steps(record: Record) -> str | None:
    predictions = record.predictions
    if predictions is None or not is_text(predictions):
        return None
    final = at_last_step(predictions, record.lengths)
    rows, steps = np.nonzero((predictions != final[:, None]) & _inside(record))
    for (early, last), count in misspelt_pairs(predictions[rows, steps], final[rows]).most_common():
        if len(early) > 1 or len(last) > 1:  # "c" and "C" may well be two classes.
            return (
                f"predictions has {show(early)} before a final {show(last)} at {count:,} steps of "
                f"{len(record):,} sequences, which counts as a change of answer. If they are one "
                "class, spell it in one way."
            )
    return None


def _inside(record: Record) -> Array:
    if record.lengths is None:
        return np.ones(record.confidence.shape, bool)
    return within(record.lengths, record.n_steps)


def _is_fraction(values: Array) -> Array:
    return values != np.floor(values) if values.dtype.kind == "f" else np.zeros(len(values), bool)


def _some(values: Array) -> str:
    classes = np.unique(values[~is_missing(values)]).tolist()
    return ", ".join(map(show, classes[:4])) + (", ..." if len(classes) > 4 else "")


def _check_names(record: Record) -> str | None:
    """One group or cohort split by its spelling, or many groups joined by a placeholder."""
    for argument, column in ("groups", record.groups), ("cohorts", record.cohorts):
        if column is None:
            continue
        names = _sample_runs(column)
        counts = Counter((names if is_text(names) else names[names < 0]).tolist())
        spellings: dict[Any, Any] = {}
        for name, count in counts.items():
            folded = fold(name) if isinstance(name, str) else name
            if (other := spellings.setdefault(folded, name)) != name:
                return (
                    f"{argument} has {show(other)} in {counts[other]:,} and {show(name)} in "
                    f"{count:,} of {len(names):,} rows, which count as two {argument}. If they are "
                    "one, spell it in one way."
                )
        # Among cohorts, "unknown" is a fair name. Among negative numbers, so is -1.
        if argument == "groups" and (is_text(names) or len(counts) == 1):
            for name in map(spellings.get, spellings.keys() & PLACEHOLDERS):
                if counts[name] > 1:
                    return (
                        f"groups has {show(name)} in {counts[name]:,} of {len(names):,} rows, "
                        "which count as one group. If it means that the group is unknown, fill in "
                        "the true groups, or drop those sequences."
                    )
    return None


def _sample_runs(column: Array) -> Array:
    """Runs of neighbours, since the rows of a group usually lie together."""
    if len(column) <= 2 * SAMPLED_ROWS:
        return column
    starts = np.linspace(0, len(column) - _RUN_ROWS, _RUNS, dtype=int)
    return column[(starts[:, None] + np.arange(_RUN_ROWS)).ravel()]


def check_columns(arguments: dict[str, Any]) -> str | None:
    frames = {
        argument: (frame, names)
        for argument, frame in arguments.items()
        if argument not in _PER_SEQUENCE and (names := _column_names(frame))
    }
    orders: dict[frozenset[str], tuple[str, list[str]]] = {}
    for argument, (frame, names) in frames.items():
        leftovers = [name for name in names if _INDEX_NAME.fullmatch(name)]
        if not leftovers and _starts_with_ids(frame):
            leftovers = names[:1]
        if leftovers:
            return (
                f"{argument} has a column {show(leftovers[0])} that looks like a row index, but is "
                f"read as a step. Pass {argument}.drop(columns={show(leftovers[0])})."
            )
        if (ordered := _in_natural_order(names)) != names:
            return (
                f"{argument} has its columns in the order {show(names)}, and they are read as "
                f"steps in that order, with {show(names[-1])} as the full input. If that is not "
                f"meant, select them in order: {argument}[{show(ordered)}]."
            )
        other, others = orders.setdefault(frozenset(names), (argument, names))
        if others != names:
            return (
                f"{argument} has the columns of {other} in another order, and both are read by "
                f"position. Pass {argument}[{other}.columns]."
            )
    return None


def _column_names(frame: Any) -> list[str]:
    for attribute in ("column_names", "columns"):  # An Arrow table's `columns` are its data.
        if hasattr(type(frame), attribute):
            return list(map(str, getattr(frame, attribute)))
    return []


def _starts_with_ids(frame: Any) -> bool:
    """Whether the first column holds distinct whole numbers, quite unlike the second."""
    head = as_array(frame.head(100) if hasattr(frame, "head") else frame[:100], "frame")
    if len(head) < ENOUGH_ROWS or head.shape[1] < 2 or head.dtype.kind not in "iuf":
        return False
    first, second = (len(np.unique(c[c == np.floor(c)])) for c in head[:, :2].T)
    return first == len(head) > 2 * second


def _in_natural_order(names: list[str]) -> list[str]:
    """With the names that differ only in their numbers sorted by them, and the rest in place."""
    parts = {name: numbers_in(name) for name in names}
    [(pattern, _)] = Counter(parts[name][0] for name in names).most_common(1)
    family = [name for name in names if parts[name][0] == pattern]
    numbers = {name: parts[name][1] for name in family}
    steps = list(pairwise(numbers[name] for name in family))
    sizes_grow = all(a[-1:] < b[-1:] for a, b in steps)  # As in model-3.2-1b, model-3.1-8b.
    counts_down = all(a > b for a, b in steps) and re.search(r"-\d", pattern)  # As in t-2, t-1.
    if sizes_grow or counts_down:
        return names
    ordered = iter(sorted(family, key=numbers.__getitem__))
    return [next(ordered) if name in numbers else name for name in names]


def _check_indexes(arguments: dict[str, Any]) -> str | None:
    indexes = [
        (argument, value.index)
        for argument, value in arguments.items()
        if hasattr(getattr(value, "index", None), "equals")
        and (argument != "cost" or value.ndim == 2)
    ]
    for (first, expected), (argument, index) in pairwise(indexes):
        if index.equals(expected) or _is_unrelated_default(index, expected):
            continue
        if differing := sum(str(a) != str(b) for a, b in zip(expected, index, strict=True)):
            return (
                f"{argument} and {first} have row indexes that disagree in {differing:,} of "
                f"{len(index):,} rows, and rows are matched by position. Pass "
                f"{argument}.loc[{first}.index] to match them by index, or {argument}.to_numpy() "
                "if the order is right."
            )
    return None


def _is_unrelated_default(first: Any, second: Any) -> bool:
    """0, 1, 2, ... beside names of another kind says nothing about the order."""
    return any(
        one.dtype.kind == "i"
        and np.array_equal(one, np.arange(len(one)))
        and not one.isin(other.to_flat_index()).any()
        for one, other in ((first, second), (second, first))
    )
