"""The plain arrays behind `Traces`: what `_data` makes, and all that the layers above it read."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, TypeVar, get_type_hints

import numpy as np

from etcstat._base.arrays import Array, read_only

SAMPLED_ROWS = 10_000
SAMPLED_CELLS = 1_000_000
ENOUGH_ROWS = 20  # To say anything of shares.

StepNames: TypeAlias = tuple[float, ...] | tuple[str, ...]


class Field(NamedTuple):
    """How a field of the record is selected, joined, saved and loaded."""

    # Its shape is (n, T), (T,) or (n, T), or (n,). A field of the whole recording has no rows.
    per: Literal["cell", "step", "sequence", "recording"]
    type: Literal["number", "class", "name", "id", "mask", "hash", "share", "text", "count", "flag"]
    # Of the parts that are joined, "all" or none have it; or "any" may, and blanks fill the rest;
    # or those that have it must be "equal".
    join: Literal["all", "any", "equal"] = "all"
    is_shown: bool = True  # To a proposer. The others would tell it of rows beside its own.
    saved_as: str | None = None  # In an archive, if not under its own name.
    column: str | None = None  # Of a table, for a name that is read as it stands.


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Record:
    """n sequences of up to T steps, and the table of their fields.

    Cells past a sequence's length may hold anything. Classes compare rightly with `==`: none is
    NaN, and a missing answer equals another missing answer but no known label. The fields with an
    underscore are for the whole package, and hidden only from users.
    """

    confidence: Annotated[Array, Field("cell", "number")]
    predictions: Annotated[Array | None, Field("cell", "class")] = None
    labels: Annotated[Array | None, Field("sequence", "class")] = None
    # These two hold booleans, or floats in [0, 1].
    quality: Annotated[Array | None, Field("cell", "number")] = None
    custom_losses: Annotated[Array | None, Field("cell", "number", saved_as="losses")] = None
    # Where `labels` says nothing, and where `quality` is only the worst case, if anywhere.
    unlabelled: Annotated[Array | None, Field("sequence", "mask", "any")] = None
    ungraded: Annotated[Array | None, Field("cell", "mask", "any")] = None
    # The text of each mark that counts as a missing label. More rows may show it to be a class.
    _marked_labels: Annotated[Array | None, Field("sequence", "text", "any", is_shown=False)] = None
    # Whether the user has said that no label is a mark.
    _literal_labels: Annotated[bool, Field("recording", "flag", "any")] = False
    # Whether only its name in a file says that `quality` holds grades.
    _presumed_quality: Annotated[bool, Field("recording", "flag", "any")] = False
    # The grades taken from an equal answer. None is, once the known ones show that they differ.
    _borrowed: Annotated[Array | None, Field("cell", "mask", "any")] = None
    _grades_differ: Annotated[bool, Field("recording", "flag", "any")] = False
    # The rows that `with_labels` has judged, which are no random sample.
    _asked: Annotated[Array | None, Field("sequence", "mask", "any", is_shown=False)] = None
    lengths: Annotated[Array | None, Field("sequence", "count", "any")] = None
    # The rows that are said to have no padding, where there are no `lengths` to say so.
    _unpadded: Annotated[Array | None, Field("sequence", "mask", "any", is_shown=False)] = None
    ids: Annotated[Array | None, Field("sequence", "id", "any", is_shown=False)] = None
    # Of the confidence before `with_confidence`, so that `Traces.split` stays as it was.
    _first_hashes: Annotated[Array | None, Field("sequence", "hash", "any", is_shown=False)] = None
    groups: Annotated[Array | None, Field("sequence", "name", is_shown=False, column="group")] = (
        None
    )
    # Digests of a file's unread columns such as "patient", which may repeat once it is joined.
    _unread_groups: Annotated[Array | None, Field("sequence", "text", "any", is_shown=False)] = None
    cohorts: Annotated[Array | None, Field("sequence", "name", column="cohort")] = None
    # The cost is cumulative, and the probe's is not. With a probe's, `cost` is never None.
    probe_cost: Annotated[Array | None, Field("step", "number")] = None
    cost: Annotated[Array | None, Field("step", "number")] = None
    _table_steps: Annotated[
        StepNames | None, Field("recording", "number", "equal", saved_as="step_names")
    ] = None
    score: Annotated[str | None, Field("recording", "text", "equal")] = None
    model: Annotated[str | None, Field("recording", "text", "equal")] = None
    # Each row's share of the inputs that the model failed on, so that parts add up to the whole.
    _failures: Annotated[Array | None, Field("sequence", "share", "any", is_shown=False)] = None
    # The rows on which the model finished only when it was tried again.
    _retried: Annotated[Array | None, Field("sequence", "mask", "any", is_shown=False)] = None

    def __len__(self) -> int:
        return len(self.confidence)

    @property
    def n_steps(self) -> int:
        """T, the number of columns."""
        return self.confidence.shape[1]

    @property
    def step_names(self) -> StepNames | None:
        """What a table called steps 1 to T, if it called them something else."""
        return None if self._table_steps == tuple(range(1, self.n_steps + 1)) else self._table_steps

    @property
    def n_failed(self) -> int:
        """The inputs that are left out because the model failed on them. A part has its share."""
        return 0 if self._failures is None else math.ceil(round(self._failures.sum(), 6))

    @property
    def binary(self) -> bool:
        """False only for a quality, or losses of your own, that may be fractions."""
        return all(a is None or a.dtype == bool for a in (self.quality, self.custom_losses))


FIELDS: dict[str, Field] = {
    name: hint.__metadata__[0] for name, hint in get_type_hints(Record, include_extras=True).items()
}
COSTS = tuple(name for name, field in FIELDS.items() if field.per == "step")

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


def with_failures(record: SomeRecord, n_failed: int) -> SomeRecord:
    shares = np.full(len(record), n_failed / len(record)) if n_failed else None
    return replaced(record, _failures=shares)


def has_named_steps(record: Record) -> bool:
    """Such as the models of a cascade, of which a sequence should reach the last."""
    return any(isinstance(name, str) for name in record._table_steps or ())


def as_unpadded(record: SomeRecord) -> SomeRecord:
    """With the word that no row is padded. Unlike `lengths`, that leaves rules of fixed length."""
    return replaced(record, _unpadded=np.ones(len(record), bool))


def select_rows(record: SomeRecord, rows: Any, without: Iterable[str] = ()) -> SomeRecord:
    """The sequences that a slice, a mask or row numbers choose. Some fields may be left out."""
    are_numbers, chosen = isinstance(rows, np.ndarray) and rows.dtype == np.intp, replaced(record)
    for name in without:
        vars(chosen).pop(name, None)
    for name, values in vars(chosen).items():
        if isinstance(values, np.ndarray) and (FIELDS[name].per != "step" or values.ndim == 2):
            can_take = are_numbers and values.flags.c_contiguous  # Else it would copy all rows.
            vars(chosen)[name] = part = values.take(rows, 0) if can_take else values[rows]
            part.setflags(write=False)
    return chosen


def first_steps(record: SomeRecord, n_steps: int) -> SomeRecord:
    """A view without the columns from `n_steps` on."""
    by_step = {
        name: value[..., :n_steps]
        for name, value in vars(record).items()
        if value is not None and FIELDS[name].per in ("cell", "step")
    }
    return replaced(record, _table_steps=None, **by_step)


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
