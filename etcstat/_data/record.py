"""The plain arrays behind `Traces`: what `_data` makes, and all that the layers above it read."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from etcstat._base.arrays import Array, read_only

SAMPLED_ROWS = 10_000
SAMPLED_CELLS = 1_000_000
ENOUGH_ROWS = 20  # To say anything of shares.
COSTS = ("cost", "probe_cost")  # The fields that may hold one row for all sequences.


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Record:
    """n sequences of up to T steps. Cells past a sequence's length may hold anything.

    Classes compare rightly with `==`: none is NaN, and a missing answer equals another missing
    answer but no known label.
    """

    confidence: Array  # (n, T) floats.
    predictions: Array | None = None  # (n, T) classes.
    labels: Array | None = None  # (n,) classes.
    unlabelled: Array | None = None  # (n,) booleans: where `labels` says nothing, if anywhere.
    quality: Array | None = None  # (n, T) booleans, or floats in [0, 1].
    custom_losses: Array | None = None  # The same.
    ungraded: Array | None = None  # (n, T) booleans: where `quality` is only the worst case.
    lengths: Array | None = None  # (n,) integers.
    groups: Array | None = None  # (n,) names.
    cohorts: Array | None = None  # (n,) names.
    cost: Array | None = None  # (T,) or (n, T) floats.
    probe_cost: Array | None = None  # The same, but not cumulative. With it, `cost` is never None.
    score: str | None = None
    step_names: tuple[float, ...] | None = None
    asked: bool = False  # Whether labels were added on demand, and so are no random sample.

    def __len__(self) -> int:
        return len(self.confidence)

    @property
    def n_steps(self) -> int:
        """T, the number of columns."""
        return self.confidence.shape[1]

    @property
    def binary(self) -> bool:
        """False only for a quality, or losses of your own, that may be fractions."""
        return all(a is None or a.dtype == bool for a in (self.quality, self.custom_losses))


SomeRecord = TypeVar("SomeRecord", bound=Record)


def set_fields(record: Record, **fields: Any) -> None:
    for name, value in fields.items():
        vars(record)[name] = read_only(value) if isinstance(value, np.ndarray) else value


def replaced(record: SomeRecord, **fields: Any) -> SomeRecord:
    """A copy with some fields replaced by values that need no checking."""
    copy = object.__new__(type(record))
    vars(copy).update(vars(record))
    set_fields(copy, **fields)
    return copy


def select_rows(record: SomeRecord, rows: Any, without: Iterable[str] = ()) -> SomeRecord:
    """The sequences that a slice, a mask or row numbers choose. Fields left out become None."""
    are_numbers, chosen = isinstance(rows, np.ndarray) and rows.dtype == np.intp, replaced(record)
    vars(chosen).update(dict.fromkeys(without))
    for name, values in vars(chosen).items():
        if isinstance(values, np.ndarray) and (name not in COSTS or values.ndim == 2):
            can_take = are_numbers and values.flags.c_contiguous  # Else it would copy all rows.
            vars(chosen)[name] = part = values.take(rows, 0) if can_take else values[rows]
            part.setflags(write=False)
    return chosen


def first_steps(record: SomeRecord, n_steps: int) -> SomeRecord:
    """A view without the columns from `n_steps` on."""
    by_step = {
        name: value[..., :n_steps]
        for name, value in vars(record).items()
        if isinstance(value, np.ndarray) and (name in COSTS or value.ndim == 2)
    }
    return replaced(record, step_names=None, **by_step)


def lengths_of(record: Record, rows: Array | None = None) -> Array:
    """The number of steps in each of these rows, or in every row, as a new array."""
    if record.lengths is None:
        return np.full(len(record if rows is None else rows), record.n_steps)
    return record.lengths.copy() if rows is None else record.lengths[rows]


def sample_rows(record: Record, *, rows: int = SAMPLED_ROWS, cells: int = SAMPLED_CELLS) -> Record:
    """Enough rows to show a fault of a whole column, at a bounded cost.

    They are always the same, but at random places: a stride could miss a periodic fault.
    """
    size = min(rows, max(cells // record.n_steps, 2 * ENOUGH_ROWS))
    if len(record) <= size:
        return record
    chosen = np.random.default_rng(0).choice(len(record), size, replace=False, shuffle=False)
    return select_rows(record, np.sort(chosen))


class Groups:
    """Rows that belong together, such as those of one patient. Groups are numbered from 0."""

    def __init__(self, groups: Array) -> None:
        _, self.codes, self.sizes = np.unique(groups, return_inverse=True, return_counts=True)
        self._rows = np.argsort(self.codes, kind="stable")
        self._starts = np.cumsum(self.sizes) - self.sizes

    def __len__(self) -> int:
        return len(self.sizes)

    def weights(self) -> Array:
        """For each row, its chance of being the one drawn from its group."""
        return 1 / self.sizes[self.codes]

    def draw_one_each(self, rng: "np.random.Generator") -> Array:
        """One row of each group, in the order of the groups' names."""
        return self._rows[self._starts + rng.integers(self.sizes)]

    def rows_of(self, chosen: Array) -> Array:
        """All the rows of the chosen groups, group after group."""
        sizes = self.sizes[chosen]
        offsets = self._starts[chosen] - (np.cumsum(sizes) - sizes)
        return self._rows[np.repeat(offsets, sizes) + np.arange(sizes.sum())]


def evenly_spaced(n: int, most: int) -> Array:
    """The numbers of n rows, or if those are more than `most`, of that many at even distances."""
    if (size := min(most, n)) in (0, n):
        return np.arange(size)
    return np.arange(size) * n // size


def cost_at(record: Record, rows: Array, steps: Array, field: str = "cost") -> Array:
    """The cost, or the probe's, at one step of each of these rows. Without any, a step costs 1."""
    if (values := getattr(record, field)) is None:
        return steps.astype(np.float64) * (field == "cost")
    return (values[steps - 1] if values.ndim == 1 else values[rows, steps - 1]).astype(np.float64)


def whole_cost(record: Record, rows: Array) -> Array:
    """Of reading each of these rows to its end, and probing only there."""
    lengths = lengths_of(record, rows)
    return cost_at(record, rows, lengths) + cost_at(record, rows, lengths, "probe_cost")
