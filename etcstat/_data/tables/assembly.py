"""From a long table to (sequence, step) arrays, with the checks that every source shares."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from etcstat._base import limits
from etcstat._base.arrays import Array
from etcstat._base.checks import warn
from etcstat._data.tables.classes import read_classes
from etcstat._data.tables.long_table import LongTable
from etcstat._data.tables.messages import show
from etcstat._data.tables.values import Meanings, first_row, read_names, read_numbers, sort_names

_MAX_TEXT_PADDING = 10  # The longest string of a large array over the mean one.
_ENOUGH_TO_EXPECT_EQUAL_LENGTHS = 20


def assemble(table: LongTable) -> dict[str, Any]:
    if not len(table.categories["id"].codes):
        raise ValueError(f"{table.source} has no rows of data. Check the export that made it.")
    rows, lengths, steps = _lay_out(table)
    n_steps = len(steps)

    def numbers(role: str) -> Array | None:
        if role not in table.numbers:
            return None
        values = read_numbers(table, role)[rows]
        return (
            values if values.dtype in (np.bool_, np.float32) else values.astype(float, copy=False)
        )

    meanings = read_classes(table) if "prediction" in table.categories else {}
    if "group" in table.categories:
        meanings["group"] = read_names(table, "group")

    def categories(role: str) -> Array | None:
        return _gather(table, role, meanings[role], rows) if role in meanings else None

    return {
        "confidence": numbers("confidence"),
        "losses": numbers("loss"),
        "cost": numbers("cost"),
        "labels": categories("label"),
        "groups": categories("group"),
        "predictions": categories("prediction"),
        "lengths": None if lengths.min() == n_steps else lengths,
        "step_names": None if np.array_equal(steps, np.arange(1, n_steps + 1)) else steps,
    }


def _lay_out(table: LongTable) -> tuple[NDArray[np.intp], NDArray[np.intp], Array]:
    """The table's row for each (sequence, step), the sequences' lengths, and the step values."""
    step_values = read_numbers(table, "step")
    steps = np.unique(step_values)
    if np.isinf(steps).any():
        raise table.error(np.isinf(step_values).argmax(), "the step is infinite. Correct it.")
    position = np.searchsorted(steps, step_values)
    if steps.dtype.kind == "f" and np.all((steps % 1 == 0) & (np.abs(steps) <= np.float64(2**53))):
        steps = steps.astype(np.int64)
    ids, sequence = _rank(table, "id", read_names(table, "id"))
    limits.check_size(len(ids), len(steps), table.source, filled=len(sequence))

    rows = np.full((len(ids), len(steps)), -1)
    everyone = np.arange(len(sequence))
    rows[sequence, position] = everyone
    if (overwritten := rows[sequence, position] != everyone).any():
        row = overwritten.argmax()
        twins = (sequence == sequence[row]) & (position == position[row])
        first, second = np.flatnonzero(twins)[:2]
        raise table.error(
            second,
            f"step {steps[position[row]]} repeats {table.place(first)}. "
            "Remove one of the rows, or give each sequence an id of its own.",
        )
    lengths = np.bincount(sequence)
    if (after_gap := position >= lengths[sequence]).any():
        row = after_gap.argmax()
        gap = rows[sequence[row]].argmin()
        raise table.error(
            row,
            f"the sequence has step {steps[position[row]]} but is missing step {steps[gap]}, "
            f"which {table.place(rows[:, gap].max())} has. Sequences must share their steps, "
            "and may only end early. Add the step, or remove this id's rows.",
        )
    short = np.flatnonzero(lengths < len(steps)).tolist()
    if short == [sequence[-1]] and len(ids) >= _ENOUGH_TO_EXPECT_EQUAL_LENGTHS:
        warn(
            f"{table.source} may be cut off: its only short sequence ends it, at "
            f"{table.place(len(sequence) - 1)}. If so, complete or remove that sequence."
        )
    # Padding repeats the last step, so that it too is independent of the order of the rows.
    np.copyto(rows, rows[np.arange(len(ids)), lengths - 1, None], where=rows < 0)
    return rows, lengths, steps


def _rank(table: LongTable, role: str, meanings: Meanings) -> tuple[list[Any], NDArray[np.int32]]:
    """A column's distinct meanings in order, and each row's index into them."""
    distinct = sort_names(set(meanings))
    rank = {meaning: i for i, meaning in enumerate(distinct)}
    ranks = np.array([rank[meaning] for meaning in meanings], dtype=np.int32)
    return distinct, ranks[np.asarray(table.categories[role].codes)]


def _gather(table: LongTable, role: str, meanings: Meanings, rows: NDArray[np.intp]) -> Array:
    """Predictions for each step, or the one label or group of each sequence."""
    distinct, codes = _rank(table, role, meanings)
    codes = codes[rows]
    if role != "prediction":
        if (changed := codes != codes[:, :1]).any():
            sequence, step = divmod(int(changed.argmax()), changed.shape[1])
            first, row = rows[sequence, 0], rows[sequence, step]
            raise table.error(
                row,
                f"the {role} is {table.cell(role, row)}, but {table.place(first)} has "
                f"{table.cell(role, first)}. Give all rows of a sequence the same {role}.",
            )
        codes = codes[:, 0]

    if not isinstance(distinct[0], str):
        values = np.array(distinct)
        if values.dtype != object and values.tolist() == distinct:
            return values[codes]
        if role == "group":
            return np.array(list(map(str, distinct)))[codes]
        raise ValueError(f"{table.source} has a {role} too large for 64 bits. Use strings.")

    # NumPy gives every string the room of the longest, at four bytes a character.
    widths = np.array(list(map(len, distinct)))
    longest = distinct[widths.argmax()]
    needed = int(widths @ np.bincount(codes.ravel()))
    allowed = max(limits.FREELY_PADDED_CELLS, _MAX_TEXT_PADDING * needed)
    if codes.size * len(longest) > min(allowed, limits.MAX_ARCHIVE_BYTES // 4):
        raise table.error(
            first_row(table, role, meanings.index(longest)),
            f"the {role} {show(longest)} has {len(longest):,} characters, above the limit for "
            f"an array of {codes.size:,} strings. Use short names or numbers.",
        )
    return np.array(distinct)[codes]
