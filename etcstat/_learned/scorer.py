"""A learned score: a sum of integers, looked up in tables by what the steps so far have shown.

Past one comparison of the confidence with some edges, all arithmetic is on small integers. So
calibration, a live stream and a port to another language get the same bits.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import pairwise
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.checks import check_choice
from etcstat._data.names import Categories, as_class, key
from etcstat._data.record import Record
from etcstat._data.spelling import fold, parse_number

Value = TypeVar("Value")

N_LEVELS, MOST_HELD = 64, 31

LARGEST_ENTRY = 2**20  # So that a float32 holds every sum exactly.
ROWS_AT_ONCE = 8192


class Features(NamedTuple, Generic[Value]):
    """One value for each feature of a step. A feature is a small integer, from 0 up."""

    level: Value  # How many of the stage's edges the confidence reaches.
    trend: Value  # A moving average of the levels.
    held: Value  # For how many steps the answer has not changed, up to MOST_HELD.
    predicted: Value  # The number of its class, or 0 for any other answer.


def feature_sizes(n_classes: int) -> Features[int]:
    """How many values each feature can take."""
    return Features(N_LEVELS, N_LEVELS, MOST_HELD + 1, n_classes + 1)


def can_be_class(value: Any) -> bool:
    """Whether every reader of JSON keeps this answer exactly. No mark of a missing one is such."""
    if type(value) is str:
        return value != ""
    return type(value) in (bool, int, float) and abs(value) <= 2**53 and value == int(value)


class Classes:
    """Reads answers for a learned rule, in the same way in calibration and live."""

    def __init__(self, names: tuple[Any, ...], *, keyed: bool) -> None:
        kinds = {type(name) is str for name in names}
        if not all(map(can_be_class, names)) or len(kinds) > 1 or len(set(names)) < len(names):
            raise ValueError("classes must be all strings or all whole numbers, each named once.")
        self.numbers = {name: number for number, name in enumerate(names, start=1)}
        self._keyed = keyed
        self._by_key = {key(name): name for name in names if key(name) is not None}
        self.are_text, self._are_numbers = True in kinds, False in kinds
        self._are_words = len(names) > 1 and all(type(key(name)) is str for name in names)

    def read(self, answer: Any) -> Any:
        """The class that an answer spells, or else its key or, if not `keyed`, itself."""
        try:
            if answer in self.numbers:
                return answer
        except TypeError:
            if getattr(answer, "ndim", None) != 0:  # An array of one cell is fine.
                raise TypeError(
                    "prediction must be one string, number or other name, or None for no answer, "
                    f"not {type(answer).__name__}. Pass it as it was recorded."
                ) from None
        if (found := key(answer)) in self._by_key:
            return self._by_key[found]
        if self._are_numbers and type(found) is str and parse_number(found):
            return float(fold(found))  # As a table has read "$1" or "1,500".
        self._refuse_other_naming(answer, found)
        return found if self._keyed else as_class(answer)

    def read_all(self, answers: Array) -> Array:
        """The same for a flat array."""
        if answers.dtype.kind in "biu" and not self.are_text and answers.min() >= 0:
            return answers
        distinct = Categories.of(answers)
        if distinct.fault:
            self.read(distinct.fault[1])
        return np.fromiter(map(self.read, distinct.values), object)[distinct.codes]

    def _refuse_other_naming(self, answer: Any, found: Any) -> None:
        """To take "cat" for a new class, and not for class 3, would run a rule never tested."""
        if isinstance(answer, Enum) and answer.name in self.numbers:
            raise TypeError(
                f"prediction is {answer!r}, which stands for its value, but the rule knows it as "
                f"{answer.name!r}. Pass its .name."
            )
        is_position = not isinstance(answer, str) and found in range(len(self.numbers))
        if (self._are_words and is_position) or (self._are_numbers and type(found) is str):
            raise TypeError(
                f"prediction is {answer!r}, but the rule knows classes such as "
                f"{next(iter(self.numbers))!r}: one is text and the other is not. "
                "Pass it in the type in which it was recorded."
            )


class History:
    """The state of some sequences that are all at the same step.

    It is fed one step at a time, so a score can never know of a later one.
    """

    def __init__(self, n: int, classes: Classes) -> None:
        self._classes = classes
        self._state = np.zeros((3, n), np.int64)
        self._answers: Array | None = None
        self._is_new = True

    def advance(self, edges: Array, confidence: Array, answers: Array | None) -> Features[Array]:
        """Take in the next step, and return its features."""
        trend, held, predicted = self._state
        level = np.searchsorted(edges, confidence.astype(np.float64), side="right")
        level[np.isnan(confidence)] = 0
        trend = 16 * level if self._is_new else trend - trend // 4 + 4 * level
        if answers is not None:
            answers, numbers = self._classes.read_all(answers), self._classes.numbers
            changed = np.ones(len(level), bool) if self._is_new else answers != self._answers
            held = np.where(changed, 0, np.minimum(held + 1, MOST_HELD))
            predicted = predicted.copy()
            predicted[changed] = [numbers.get(answer, 0) for answer in answers[changed].tolist()]
        self._state = np.array([trend, held, predicted])
        self._answers, self._is_new = answers, False
        return Features(level, trend // 16, held, predicted)

    def keep(self, rows: Array) -> None:
        """Forget all sequences but those of a mask."""
        self._state = self._state[:, rows]
        self._answers = None if self._answers is None else self._answers[rows]


@dataclass(frozen=True)
class Stage:
    """The edges and tables that serve from `first_step` until the next stage begins."""

    first_step: int
    edges: tuple[float, ...]
    tables: Features[tuple[int, ...]]  # With an entry for each value of the feature.

    def __post_init__(self) -> None:
        vars(self).update(edges=tuple(self.edges), tables=Features(*map(tuple, self.tables)))

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Stage:
        """Every entry is checked here, since a file may hold anything."""
        first_step, edges = fields["first_step"], _list_in(fields, "edges")
        tables = Features(*(_list_in(fields, name) for name in Features._fields))
        if type(first_step) is not int:
            raise TypeError(f"first_step must be an integer, not {first_step!r}.")
        where = f"the stage from step {first_step}"
        are_numbers = all(type(edge) in (int, float) and math.isfinite(edge) for edge in edges)
        if not are_numbers or len(edges) >= N_LEVELS or any(a > b for a, b in pairwise(edges)):
            raise ValueError(
                f"the edges of {where} must be up to {N_LEVELS - 1} finite numbers that never fall."
            )
        for name, table in tables._asdict().items():
            if any(type(entry) is not int or abs(entry) > LARGEST_ENTRY for entry in table):
                raise ValueError(
                    f"the table {name!r} of {where} must hold integers from {-LARGEST_ENTRY} to "
                    f"{LARGEST_ENTRY}."
                )
        return cls(first_step, tuple(map(float, edges)), tables)

    @cached_property
    def edge_array(self) -> Array:
        return np.array(self.edges, np.float64)

    @cached_property
    def _table_arrays(self) -> list[Array]:
        return [np.array(table) for table in self.tables]

    def scores(self, features: Features[Array], confidence: Array) -> Array:
        total = sum(table[value] for table, value in zip(self._table_arrays, features, strict=True))
        return np.where(np.isnan(confidence), np.nan, total)


@dataclass(frozen=True, repr=False)
class Scorer:
    """The score that a learned rule compares with its thresholds, in place of the confidence.

    Attributes
    ----------
    stages : tuple
        Each has the tables for a range of steps. The last serves for all later steps.
    classes : tuple
        The predictions that the tables tell apart. All others count alike.
    spellings : {"exact", "keyed", "merged"}
        Whether other answers are compared as they stand, or by their keys. "merged" is "keyed"
        where the recorded answers showed that it matters.
    """

    stages: tuple[Stage, ...]
    classes: tuple[str | float, ...] = ()
    spellings: str = "exact"

    def __post_init__(self) -> None:
        vars(self).update(stages=tuple(self.stages), classes=tuple(self.classes))
        check_choice(self.spellings, "spellings", ("exact", "keyed", "merged"))
        steps = self._first_steps
        if steps[:1] != [1] or any(a >= b for a, b in pairwise(steps)):
            raise ValueError("the first_step of the stages must start at 1, and rise.")
        sizes = feature_sizes(len(self.classes))
        if any(tuple(map(len, stage.tables)) != sizes for stage in self.stages):
            raise ValueError(f"the tables of each stage must have the lengths {sizes._asdict()}.")
        _ = self.numbering  # Refuses bad classes now, and not at the first live step.

    @cached_property
    def numbering(self) -> Classes:
        return Classes(self.classes, keyed=self.spellings != "exact")

    @cached_property
    def _first_steps(self) -> list[int]:
        return [stage.first_step for stage in self.stages]

    @cached_property
    def tables(self) -> Features[Array]:
        """For each feature, its tables as one (stages, values) array."""
        by_feature = zip(*(stage.tables for stage in self.stages), strict=True)
        return Features(*(np.array(tables, np.int64) for tables in by_feature))

    @cached_property
    def uses(self) -> tuple[str, ...]:
        """The names of the features that can change the score."""
        tables = self.tables._asdict()
        return tuple(name for name, table in tables.items() if (table != table[:, :1]).any())

    @cached_property
    def needs_predictions(self) -> bool:
        """Whether the score depends on more than the confidences."""
        return not {"held", "predicted"}.isdisjoint(self.uses)

    def stage_at(self, step: int) -> Stage:
        return self.stages[bisect_right(self._first_steps, step) - 1]

    def check_can_read(self, record: Record) -> None:
        if self.needs_predictions and record.predictions is None:
            raise ValueError(
                "This learned rule also uses the model's predictions, but there are none. "
                "Pass predictions=, with the answer at each step of each sequence."
            )

    def scores(self, record: Record) -> Array:
        """The (n, T) scores: whole numbers as float32, or NaN where the confidence is NaN."""
        self.check_can_read(record)
        answers = record.predictions if self.needs_predictions else None
        scores = np.zeros(record.confidence.shape, np.float32)
        for start in range(0, len(record), ROWS_AT_ONCE):
            rows = np.arange(start, min(start + ROWS_AT_ONCE, len(record)))
            history = History(len(rows), self.numbering)
            for column in range(record.n_steps):
                if record.lengths is not None and (ended := record.lengths[rows] == column).any():
                    rows = rows[~ended]
                    history.keep(~ended)
                if len(rows) == 0:
                    break
                stage, confidence = self.stage_at(column + 1), record.confidence[rows, column]
                given = None if answers is None else answers[rows, column]
                features = history.advance(stage.edge_array, confidence, given)
                scores[rows, column] = stage.scores(features, confidence)
        return scores

    def to_dict(self) -> dict[str, Any]:
        """The scorer, ready for `json.dumps`."""
        stages = [
            {"first_step": stage.first_step, "edges": list(stage.edges)}
            | dict(zip(Features._fields, map(list, stage.tables), strict=True))
            for stage in self.stages
        ]
        spellings = {} if self.spellings == "exact" else {"spellings": self.spellings}
        return {"classes": list(self.classes), **spellings, "stages": stages}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Scorer:
        """The inverse of `to_dict`."""
        stages = map(Stage.from_dict, _list_in(fields, "stages"))
        return cls(tuple(stages), _list_in(fields, "classes"), fields.get("spellings", "exact"))

    def __repr__(self) -> str:
        return f"<Scorer: uses {', '.join(self.uses) or 'nothing'}>"


def _list_in(fields: Any, key: str) -> tuple[Any, ...]:
    if not isinstance(fields, dict) or not isinstance(fields[key], list):
        raise TypeError(f"the scorer must have a list under {key!r}.")
    return tuple(fields[key])


def probed_steps(thresholds: Array, scorer: Scorer | None) -> Array:
    """Where a rule needs the answer. A learned score also needs all steps before a stop."""
    can_stop = thresholds < np.inf
    return can_stop if scorer is None else np.logical_or.accumulate(can_stop[::-1])[::-1]
