"""From a long table to (sequence, step) arrays, with the checks that every source shares."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from etcstat._base import limits
from etcstat._base.arrays import Array
from etcstat._base.checks import warn
from etcstat._data.classes import decode
from etcstat._data.tables.classes import read_classes
from etcstat._data.tables.long_table import LongTable
from etcstat._data.tables.roles import Roles
from etcstat._data.tables.values import (
    Meanings,
    first_row,
    missing_cell,
    read_names,
    read_numbers,
    sort_names,
)

_ENOUGH_TO_EXPECT_EQUAL_LENGTHS = 20
_RENUMBER = (
    "If the steps differ between sequences, as counts of tokens do, number them and keep them as "
    "the cost: table.assign(cost=table['step'], step=table.groupby('id')['step'].rank())."
)
_TIME_DECIMALS = 6  # Seconds since 1970 are exact to the microsecond.


def assemble(table: LongTable, roles: Roles) -> dict[str, Any]:
    """The arguments of `Traces`, with None for those that the table lacks."""
    if not len(table.categories["id"].codes):
        raise ValueError(f"{table.source} has no rows of data. Check the export that made it.")
    rows, lengths, steps = _lay_out(table)
    is_ragged = lengths.min() < len(steps)
    classes = read_classes(table) if "prediction" in table.categories else {}
    doubts = _doubts(table, roles, has_labels="label" in classes, is_ragged=is_ragged)
    if classes and _is_another_quality(table, roles, has_labels="label" in classes):
        del table.numbers["quality"]
        doubts.append(
            f"{table.source} has labels, or no number for a quality, so its quality is not read. "
            "Pass columns={'quality': 'quality'} to use it, or columns={'quality': None}."
        )

    def numbers(role: str) -> Array | None:
        if role not in table.numbers:
            return None
        values = read_numbers(table, role)[rows]
        is_kept = values.dtype in (np.bool_, np.float32)
        return values if is_kept else values.astype(float, copy=False)

    def names(role: str) -> Array | None:
        if role not in table.categories:
            return None
        return _per_sequence(table, role, read_names(table, role), rows)

    predictions = labels = cohorts = None
    if "prediction" in classes:
        distinct, codes = _rank(table, "prediction", classes["prediction"])
        predictions = decode(distinct, codes[rows])
    if "label" in classes:
        labels = _per_sequence(table, "label", classes["label"], rows)
    try:
        cohorts = names("cohort")
    except ValueError as error:
        if "cohort" in roles.chosen:
            raise
        # Only claims need the cohorts, and a column of that name may mean something else.
        doubts.append(f"{error} Until then it is not read; columns={{'cohort': None}} says so.")
    fields = {
        "confidence": numbers("confidence"),
        "predictions": predictions,
        "labels": labels,
        "quality": numbers("quality"),
        "losses": numbers("loss"),
        "lengths": lengths if is_ragged else None,
        "groups": names("group"),
        "cohorts": cohorts,
        "cost": numbers("cost"),
        "step_names": None if np.array_equal(steps, np.arange(1, len(steps) + 1)) else steps,
    }
    if doubts:
        warn("\n".join(doubts))
    return fields


def _is_another_quality(table: LongTable, roles: Roles, *, has_labels: bool) -> bool:
    """Beside predictions, a column of that name may mean something else, such as the signal's."""
    if "quality" not in table.numbers or "quality" in roles.chosen:
        return False
    return has_labels or bool(np.isnan(table.numbers["quality"].values).all())


def _doubts(table: LongTable, roles: Roles, *, has_labels: bool, is_ragged: bool) -> list[str]:
    """A sentence for each column that is not read although it may be meant to be."""
    settled = {*table.numbers, *table.categories}
    doubts = []
    if settled & {"quality", "loss"}:
        settled.add("label")
    elif "label" in settled and not has_labels:
        doubts.append(
            f"{table.source} has an empty label column, so the risk is disagreement with the "
            "full-input prediction. If that is meant, pass columns={'label': None}."
        )
    if is_ragged:
        settled.add("length")
    return doubts + roles.overlooked(table.unused, settled, table.source)


def _time_steps(seconds: Array, sequence: Array) -> Array:
    """The seconds since each sequence began or, where those are irregular, the positions."""
    order = np.lexsort((seconds, sequence))
    lengths = np.bincount(sequence)
    starts = (np.cumsum(lengths) - lengths)[sequence]
    elapsed = np.round(seconds - seconds[order][starts], _TIME_DECIMALS)
    if len(np.unique(elapsed)) <= lengths.max():
        return elapsed
    # Equal times get one position, and so are refused as repeats.
    ranks = np.empty_like(order)
    ranks[order] = np.cumsum(np.diff(elapsed[order], prepend=-1) != 0)
    return ranks - ranks[order][starts] + 1


def _lay_out(table: LongTable) -> tuple[NDArray[np.intp], NDArray[np.intp], Array]:
    """The table's row for each (sequence, step), the sequences' lengths, and the step values."""
    names = read_names(table, "id")
    if None in names:
        raise missing_cell(table, "id", first_row(table, "id", names.index(None)))
    ids, sequence = _rank(table, "id", names)
    step_values = read_numbers(table, "step")
    if table.numbers["step"].times:
        step_values = _time_steps(step_values, sequence)
    steps = np.unique(step_values)
    if np.isinf(steps).any():
        raise table.error(np.isinf(step_values).argmax(), "the step is infinite. Correct it.")
    position = np.searchsorted(steps, step_values)
    if steps.dtype.kind == "f" and np.all((steps % 1 == 0) & (np.abs(steps) <= np.float64(2**53))):
        steps = steps.astype(np.int64)
    lengths = np.bincount(sequence)
    try:
        limits.check_size(len(ids), len(steps), table.source, filled=len(sequence))
    except ValueError as error:
        raise ValueError(f"{error} {_RENUMBER}" if len(steps) > lengths.max() else error) from None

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
    if (after_gap := position >= lengths[sequence]).any():
        row = after_gap.argmax()
        gap = rows[sequence[row]].argmin()
        raise table.error(
            row,
            f"the sequence has step {steps[position[row]]} but is missing step {steps[gap]}, "
            f"which {table.place(rows[:, gap].max())} has. Sequences must share their steps, "
            "and may only end early. Add the step, or remove this id's rows. " + _RENUMBER,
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
    """A column's distinct meanings in order, then None if it occurs, and each row's index."""
    distinct = sort_names(set(meanings) - {None}) + [None] * (None in meanings)
    rank = {meaning: i for i, meaning in enumerate(distinct)}
    ranks = np.array([rank[meaning] for meaning in meanings], dtype=np.int32)
    return distinct, ranks[np.asarray(table.categories[role].codes)]


def _per_sequence(table: LongTable, role: str, meanings: Meanings, rows: NDArray[np.intp]) -> Array:
    """The one label, group or cohort of each sequence. One of its rows may give it for all."""
    distinct, codes = _rank(table, role, meanings)
    codes = codes[rows]
    known = np.array([meaning is not None for meaning in distinct])[codes]
    everyone, first = np.arange(len(rows)), known.argmax(axis=1)
    chosen = codes[everyone, first]
    if (changed := known & (codes != chosen[:, None])).any():
        sequence, step = divmod(int(changed.argmax()), changed.shape[1])
        earlier, row = rows[sequence, first[sequence]], rows[sequence, step]
        raise table.error(
            row,
            f"the {role} is {table.cell(role, row)}, but {table.place(earlier)} has "
            f"{table.cell(role, earlier)}. Give all rows of a sequence the same {role}.",
        )
    if (unknown := ~known[everyone, first]).any():
        if role != "label":
            raise missing_cell(table, role, rows[unknown.argmax(), 0])
    elif distinct[-1] is None:
        distinct.pop()
    return decode(distinct, chosen)
