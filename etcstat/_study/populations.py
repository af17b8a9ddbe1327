"""Where a study's samples come from: the rows of finite traces, or a function of the user's."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from etcstat._base.arrays import show
from etcstat._base.limits import MAX_CELLS
from etcstat._data.record import Groups, Record, replaced, select_rows
from etcstat._guarantee.losses import measurable_risks

# A piece of a reference sample has PIECE_LOSSES / alpha rows, if those have at most PIECE_CELLS
# cells. Its error in an overall risk is then about a twentieth of alpha.
PIECE_LOSSES, PIECE_CELLS = 20_000, 10_000_000
FRONTIER_ALPHA = 0.05  # What a piece is sized for, if each rule has its own.
MAX_TRIALS = 10_000_000  # Trial i is seeded by [entropy, i], so this index is free for the pieces.

Sampler: TypeAlias = Callable[[np.random.Generator, int], Any]


class Finite:
    """Samples are n rows, or n whole groups, drawn with replacement unless a sampler draws them."""

    def __init__(self, record: Record, n: int, sampler: Sampler | None, entropy: int) -> None:
        _check_sample_size(record, n)
        # A row that is drawn twice is two sequences, so none has an id.
        self._record, self._n, self._sampler = replaced(record, ids=None), n, sampler
        self._groups = None if record.groups is None else Groups(record.groups)
        # Each draw is a new group, even of one drawn before. The names start at a random place
        # below -2**62, so no screening set and no other trial has them.
        self._first_name = -(2**63) + entropy // 4

    def draw(self, index: int, rng: np.random.Generator) -> Record:
        record, groups, n = self._record, self._groups, self._n
        if self._sampler is not None:
            return select_rows(record, self._checked(self._sampler(rng, n)))
        if groups is None:
            return select_rows(record, rng.integers(len(record), size=n))
        chosen = rng.integers(len(groups), size=n)
        names = np.repeat(self._first_name + index * n + np.arange(n), groups.sizes[chosen])
        return replaced(select_rows(record, groups.rows_of(chosen)), groups=names)

    def _checked(self, drawn: Any) -> Any:
        if isinstance(drawn, Record):
            raise TypeError(
                "sampler returned traces, but must return row numbers of the population. Pass a "
                "function that draws traces as the population: check_coverage(draw, ...)."
            )
        rows, size = np.asarray(drawn), len(self._record)
        is_list = rows.ndim == 1 and rows.size > 0 and rows.dtype.kind in "iu"
        if not is_list or rows.min() < 0 or rows.max() >= size:
            raise ValueError(
                f"sampler returned {show(drawn)}, but must return a list of row numbers of the "
                f"population, from 0 to {size - 1:,}."
            )
        return rows


class Drawn:
    """Samples are what ``function(rng, n)`` returns. All must be recorded like the `first`."""

    def __init__(
        self, function: Sampler, name: str, n: int, alpha: float, rng: np.random.Generator
    ) -> None:
        self._function, self._name, self._n = function, name, n
        before = _state(rng)
        self.first = self._call(rng, n)
        if _state(rng) == before:
            raise ValueError(
                f"{name} took no random number from the generator that it was given, so its "
                "samples would repeat, or change with the executor. Draw them all from rng."
            )
        size = PIECE_CELLS * n // self.first.confidence.size
        if size * alpha > PIECE_LOSSES:
            size = round(PIECE_LOSSES / alpha)
        self._piece_size = max(size, n)

    def draw(self, index: int, rng: np.random.Generator) -> Record:
        return self._like_first(self._call(rng, self._n))

    def piece(self, rng: np.random.Generator) -> Record:
        """A sample that is large enough to stand for the population."""
        return self._like_first(self._call(rng, self._piece_size))

    def _call(self, rng: np.random.Generator, n: int) -> Record:
        try:
            drawn = self._function(rng, n)
        except Exception as error:
            error.add_note(f"The study called {self._name}(rng, {n}), for {n:,} fresh sequences.")
            raise
        if not isinstance(drawn, Record):
            raise TypeError(
                f"{self._name} returned {type(drawn).__name__}, but must return an etcstat.Traces. "
                "Build one with etcstat.Traces(...) or Traces.from_losses(...)."
            )
        if len(drawn) != n and (drawn.groups is None or len(Groups(drawn.groups)) != n):
            raise ValueError(
                f"{self._name} returned {len(drawn):,} sequences for n={n:,}. Return n sequences, "
                "or n groups, for any n: it is also asked for large reference samples."
            )
        return replaced(drawn, ids=None)

    def _like_first(self, drawn: Record) -> Record:
        if (found := _kind(drawn)) != (wanted := _kind(self.first)):
            raise ValueError(
                f"{self._name} returned traces with {wanted}, and then with {found}. Build them "
                "alike each time, and pass lengths= if lengths can vary."
            )
        return drawn


class Reference(NamedTuple):
    """The rows on which true risks are taken."""

    first: Record
    is_exact: bool  # Otherwise the rows are only independent draws from the population.
    source: Drawn | None  # Of further pieces, if there can be any.
    entropy: int

    def pieces(self, count: int) -> Iterator[Record]:
        """The same at each call. They are drawn as they are needed, and not kept."""
        yield self.first
        if self.source is not None:
            for index in range(1, count):
                rng = np.random.default_rng([self.entropy, MAX_TRIALS, index])
                yield _independent_rows(self.source.piece(rng), rng)


def sources(
    population: Record | Sampler,
    target: Record | Sampler | None,
    sampler: Sampler | None,
    n: int,
    alpha: float | None,
    entropy: int,
) -> tuple[Finite | Drawn, Any, Reference]:
    """What draws the samples, traces that show what they hold, and what judges the rules."""
    rng = np.random.default_rng([entropy, MAX_TRIALS])
    if alpha is None:
        alpha = FRONTIER_ALPHA
    samples: Finite | Drawn
    if callable(population):
        samples = source = Drawn(population, "population", n, alpha, rng)
        example = source.piece(rng)
    else:
        samples = Finite(population, n, sampler, entropy)
        source, example = None, population

    if target is None:
        first = example
    elif callable(target):
        source = Drawn(target, "target", n, alpha, rng)
        first = source.piece(rng)
    else:
        source, first = None, target
    is_exact = not callable(population) and not callable(target)
    if not is_exact:
        first = _independent_rows(first, rng)
    return samples, example, Reference(first, is_exact, source, entropy)


def _independent_rows(record: Record, rng: np.random.Generator) -> Record:
    """All rows, or one drawn from each group."""
    if record.groups is None:
        return record
    return select_rows(record, Groups(record.groups).draw_one_each(rng))


def _check_sample_size(population: Record, n: int) -> None:
    n_units = len(population if population.groups is None else np.unique(population.groups))
    cells = n * population.confidence.size // n_units
    if cells >= MAX_CELLS:
        raise ValueError(
            f"n={n:,} gives samples of {cells:,} cells, and the limit is below {MAX_CELLS:,}. "
            "Pass the number of sequences, or of groups, that you would really calibrate on."
        )


def _state(rng: np.random.Generator) -> object:
    seeds: Any = rng.bit_generator.seed_seq
    return rng.bit_generator.state, seeds.n_children_spawned


def _kind(record: Record) -> str:
    """All that a procedure, once it is set up, takes for granted of its samples."""
    steps = f"{record.n_steps} steps" if record.lengths is None else "lengths"
    losses = f"{'whole' if record.binary else 'fractional'} {measurable_risks(record)[0]} losses"
    return f"{steps} and {losses}{'' if record.groups is None else ', in groups'}"
