"""Long tables, with one row for each step of each sequence, as the arrays of `Traces`.

What the cells mean, and whether they form sequences, is decided here for every source.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from etcstat._base import limits
from etcstat._base.arrays import Array, show, within
from etcstat._base.checks import DataWarning, warn
from etcstat._checks.unread import as_unread_groups, other_quality, refuse_shared_values
from etcstat._data.names import decode, key
from etcstat._data.spelling import BOOLEANS, MISSING_OR_CLASS, is_mark, parse_number
from etcstat._files.long_table import (
    LongTable,
    Meanings,
    NoRowsError,
    ambiguous_number,
    check_one_type,
    doubtful_scale,
    first_row,
    missing_cell,
    read_cells,
    read_names,
    read_numbers,
    sort_names,
)
from etcstat._files.readers import read_columns, read_records
from etcstat._files.roles import NAMES, SOURCE, Roles

_ENOUGH_TO_EXPECT_EQUAL_LENGTHS = 20
_TIME_DECIMALS = 6  # Seconds since 1970 are exact to the microsecond.

Classes = dict[str, Meanings]  # By role.

_CODE_LIKE = re.compile(r"^[-+]?0\d|[%$€£¥]")


class Layout(NamedTuple):
    ids: list[Any]
    rows: NDArray[np.intp]  # The table's row for each (sequence, step), or one that stands in.
    is_absent: Array  # The steps before a sequence's end that have no row.
    lengths: NDArray[np.intp]
    steps: Array


def read_frame(
    table: Any, *, columns: Mapping[str, Any] | None = None, steps: Any = None, marks: bool = True
) -> dict[str, Any]:
    """Read a data frame, an Arrow table, a dict of columns, a structured array or dict rows."""
    roles = Roles(columns, steps=steps, marks=marks)
    if isinstance(table, list | tuple):
        return assemble(read_records(enumerate(table), roles, "The table", "row"), roles)
    return assemble(read_columns(table, roles), roles)


def assemble(table: LongTable, roles: Roles) -> dict[str, Any]:
    """The arguments of `Traces`, with None for those that the table lacks."""
    if not len(table.categories["id"].codes):
        raise NoRowsError(table.source)
    ids, rows, is_absent, lengths, steps = _lay_out(table, roles.steps)
    unread_groups = _unread_groups(table, rows)
    is_ragged = lengths.min() < len(steps)
    classes = _read_classes(table, roles) if "prediction" in table.categories else {}
    if doubt := _other_quality(table, roles, rows, has_labels="label" in classes):
        del table.numbers["quality"]
    doubts = [doubt, *_doubts(table, roles, has_labels="label" in classes, is_ragged=is_ragged)]

    def numbers(role: str) -> Array | None:
        if role not in table.numbers:
            return None
        optional: dict[str, Array | slice] = {"confidence": rows[:, -1], "quality": slice(None)}
        values = read_numbers(table, role, optional.get(role))[rows]
        is_kept = values.dtype in (np.bool_, np.float32)
        return values if is_kept else values.astype(float, copy=False)

    predictions = labels = None
    if "prediction" in classes:
        distinct, codes = _rank(table, "prediction", classes["prediction"])
        codes = codes[rows]
        if is_absent.any():
            codes[is_absent] = len(distinct)
            distinct.append(None)
        predictions = decode(distinct, codes)
    if "label" in classes:
        labels = _per_sequence(table, "label", classes["label"], rows)
    fields: dict[str, Any] = {
        "ids": decode(ids, np.arange(len(ids))),
        "confidence": numbers("confidence"),
        "predictions": predictions,
        "labels": labels,
        "quality": numbers("quality"),
        "ungraded": _ungraded(table, rows),
        "losses": numbers("loss"),
        "lengths": lengths if is_ragged else None,
        "cost": numbers("cost"),
        "probe_cost": numbers("probe_cost"),
        "step_names": None if _has_times(table) and steps[0] == 1 else steps,
        "marks": roles.marks,
        "presumed_quality": np.array("quality" in table.numbers and "quality" not in roles.chosen),
    }
    if "length" in roles.chosen or (is_absent.any() and not is_ragged):  # Gaps are no padding.
        fields["are_ends_stated"] = True
    if is_absent.any():
        fields |= _without_answers(fields, is_absent)
    for role in NAMES.keys() & table.categories.keys():
        try:
            fields[NAMES[role]] = _per_sequence(table, role, read_names(table, role), rows)
        except ValueError as error:
            if role != "cohort" or role in roles.chosen:
                raise
            # Only claims need the cohorts, and a column of that name may mean something else.
            doubts.append(f"{error} Until then it is not read; columns={{'cohort': None}} says so.")
    if unread_groups is not None:
        fields["unread_groups"] = unread_groups
    if any(doubts):
        warn("\n".join(filter(None, doubts)), DataWarning)
    return dict.fromkeys(NAMES.values()) | fields


def _without_answers(fields: dict[str, Any], is_absent: Array) -> dict[str, Array]:
    """An absent step has no score, is not right, and adds no cost."""
    blanks = {"confidence": -np.inf, "quality": 0, "ungraded": False, "losses": 1, "probe_cost": 0}
    changed = {}
    for name, blank in blanks.items():
        if (values := fields[name]) is not None:
            changed[name] = np.where(is_absent, values.dtype.type(blank), values)
    if fields["cost"] is not None:  # Each later step has the row, and so the total, before it.
        changed["cost"] = np.where(np.logical_and.accumulate(is_absent, axis=1), 0, fields["cost"])
    return changed


def _ungraded(table: LongTable, rows: NDArray[np.intp]) -> Array | None:
    if "quality" not in table.numbers:
        return None
    missing = np.isnan(np.asarray(table.numbers["quality"].values))
    return missing[rows] if missing.any() else None


def _other_quality(
    table: LongTable, roles: Roles, rows: NDArray[np.intp], *, has_labels: bool
) -> str | None:
    """Beside predictions, a column of that name may mean something else, such as the signal's."""
    if "quality" in roles.chosen or not {"quality", "prediction"} <= set(table.roles):
        return None
    if roles.is_judged and "label" not in table.roles:
        return None
    column = table.numbers["quality"]
    values = None if column.fault else np.asarray(column.values)[rows]
    doubt = other_quality(values, table.source, has_labels=has_labels)
    cure = "Pass columns={'quality': 'quality'} to use it, or columns={'quality': None}."
    return doubt and f"{doubt} {cure}"


def _unread_groups(table: LongTable, rows: NDArray[np.intp]) -> Array | None:
    """Columns such as "patient" are refused if they repeat, and else kept for a later join."""
    columns = {}
    for role, column in table.categories.items():
        if not role.startswith(SOURCE) or column.fault or "group" in table.categories:
            continue
        cells = read_cells(table, role)
        is_known = np.array([cell is not None for cell in cells])
        codes = np.where(is_known[column.codes], column.codes, -1)[rows]
        own = codes.max(axis=1)
        # What changes within most sequences, as the speaker of a dialogue does, is no source.
        if ((codes == own[:, None]) | (codes < 0)).all(axis=1).mean() > 0.5:
            refuse_shared_values(own[own >= 0], table.names[role], table.source)
            columns[table.names[role]] = [None if code < 0 else cells[code] for code in own]
    return as_unread_groups(columns)


def _has_times(table: LongTable) -> bool:
    return "step" in table.numbers and table.numbers["step"].times > 0


def _renumbering(table: LongTable) -> str:
    ids, step = table.names["id"], table.names["step"]
    return (
        " If no row is absent, but each sequence has steps of its own, such as clock times or "
        "counts of tokens, number them, after copying any such count to a cost column: "
        f"table.assign(**{{{step!r}: table.groupby({ids!r})[{step!r}].rank()}})."
    )


def _cure_for_gap(table: LongTable, steps: Array, longest: int) -> str:
    """Numbering the rows that are there would move a later answer into the absent step."""
    if _has_times(table):
        return "Add its row, with a confidence of -inf and no answer if the model gave none."
    listing = (
        "If the model gave no answer there, list the steps in their order with steps=, such as "
        f"steps={show(steps.tolist())}."
    )
    return listing if len(steps) == longest else listing + _renumbering(table)


def _doubts(table: LongTable, roles: Roles, *, has_labels: bool, is_ragged: bool) -> list[str]:
    """A sentence for each column that is not read although it may be meant to be."""
    settled = {*table.numbers, *table.categories}
    doubts = []
    if settled & {"quality", "loss"}:
        settled.add("label")
        if "quality" in settled and (name := roles.unread_label(table.unused)):
            doubts.append(
                f"{table.source} has a quality, so its column {show(name)} is not read, and the "
                "label of a claim means the full-input answer. For claims about true classes, pass "
                f"columns={{'cohort': {name!r}}}; otherwise, columns={{'label': None}}."
            )
    elif "label" in settled and not has_labels and not roles.awaits_labels:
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


def _numbered_steps(table: LongTable, sequence: Array) -> tuple[Array, Array]:
    """The distinct steps in order, and each row's position among them."""
    values = read_numbers(table, "step")
    if _has_times(table):
        values = _time_steps(values, sequence)
    steps = np.unique(values)
    if np.isinf(steps).any():
        raise table.error(np.isinf(values).argmax(), "the step is infinite. Correct it.")
    position = np.searchsorted(steps, values)
    if steps.dtype.kind == "f" and np.all((steps % 1 == 0) & (np.abs(steps) <= np.float64(2**53))):
        steps = steps.astype(np.int64)
    return steps, position


def _listed_steps(table: LongTable, listed: list[Any]) -> tuple[Array, Array]:
    """The same for the steps that the user has listed. Unless they increase, they become text."""
    keys = list(map(key, listed))
    places = {name: place for place, name in enumerate(keys)}
    found = [places.get(key(cell)) for cell in read_cells(table, "step")]
    if None in found:
        row = first_row(table, "step", found.index(None))
        problem = f"the step {table.cell('step', row)} is not among steps={show(listed)}."
        raise table.error(row, f"{problem} List it, or leave its rows out.")
    are_numbers = all(type(name) in (int, float) for name in keys)
    if not (are_numbers and all(earlier < later for earlier, later in pairwise(keys))):
        keys = list(map(str, listed))
    return np.array(keys), np.array(found)[table.categories["step"].codes]


def _lay_out(table: LongTable, listed: list[Any] | None) -> Layout:
    names = read_names(table, "id")
    if None in names:
        raise missing_cell(table, "id", first_row(table, "id", names.index(None)))
    ids, sequence = _rank(table, "id", names)
    if listed is None:
        steps, position = _numbered_steps(table, sequence)
    else:
        steps, position = _listed_steps(table, listed)
    n_rows = np.bincount(sequence)
    try:
        limits.check_size(len(ids), len(steps), table.source, filled=len(sequence))
    except ValueError as error:
        cure = _renumbering(table) if listed is None and len(steps) > n_rows.max() else ""
        raise ValueError(f"{error}{cure}") from None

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
            "Give each sequence an id of its own, and each of its steps once.",
        )
    after_gap = position >= n_rows[sequence]
    if listed is None and after_gap.any():
        row = after_gap.argmax()
        gap = rows[sequence[row]].argmin()
        raise table.error(
            row,
            f"the sequence has step {steps[position[row]]} but is missing step {steps[gap]}, "
            f"which {table.place(rows[:, gap].max())} has. "
            + _cure_for_gap(table, steps, n_rows.max()),
        )
    is_there = rows >= 0
    lengths = len(steps) - is_there[:, ::-1].argmax(axis=1)
    short = np.flatnonzero(lengths < len(steps)).tolist()
    if short == [sequence[-1]] and len(ids) >= _ENOUGH_TO_EXPECT_EQUAL_LENGTHS:
        warn(
            f"{table.source} may be cut off: its only short sequence ends it, at "
            f"{table.place(len(sequence) - 1)}. If so, complete that sequence.",
            DataWarning,
        )
    if not is_there.all():
        # The row before stands in, or the first, so that the table's order does not matter.
        latest = np.where(is_there, np.arange(len(steps)), is_there.argmax(axis=1)[:, None])
        rows = np.take_along_axis(rows, np.maximum.accumulate(latest, axis=1), axis=1)
    return Layout(ids, rows, ~is_there & within(lengths, len(steps)), lengths, steps)


def _rank(table: LongTable, role: str, meanings: Meanings) -> tuple[list[Any], NDArray[np.int32]]:
    """A column's distinct meanings in order, then None if it occurs, and each row's index."""
    distinct = sort_names(set(meanings) - {None})
    if None in meanings:
        distinct.append(None)
    rank = {meaning: i for i, meaning in enumerate(distinct)}
    ranks = np.array([rank[meaning] for meaning in meanings], dtype=np.int32)
    return distinct, ranks[table.categories[role].codes]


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


def _read_classes(table: LongTable, roles: Roles) -> Classes:
    """The predictions, and the labels unless there are none at all.

    Merging two classes hides losses, and so does splitting one.
    """
    classes = {"prediction": read_cells(table, "prediction")}
    if "label" in table.categories:
        labels = read_cells(table, "label")
        marks = {label for label in labels if isinstance(label, str) and is_mark(label)}
        if marks and all(_is_number(cell) for cell in classes["prediction"]):  # Keep them numbers.
            labels = [None if one in marks and not _is_number(one) else one for one in labels]
        if set(labels) - {None} - (MISSING_OR_CLASS if roles.marks else set()):
            classes["label"] = labels
    classes = _blank_missing(table, classes, roles)
    if table.delimiter:
        classes = _type_together(table, classes)
    for role, meanings in classes.items():
        check_one_type(table, role, meanings)
    return classes


def _is_number(cell: Any) -> bool:
    return not isinstance(cell, str) or cell.lower() in BOOLEANS or bool(parse_number(cell))


def _blank_missing(table: LongTable, classes: Classes, roles: Roles) -> Classes:
    """'NA' or 'None' is a class only among other words, and only if the model predicts it."""
    cells = set().union(*classes.values())
    markers = cells & MISSING_OR_CLASS
    if not all(map(_is_number, cells - markers)):
        if not roles.marks:
            return classes
        for marker in sorted(markers.intersection(classes["prediction"])):
            warn(
                f"{table.source}: {marker!r} is read as an answer. Leave missing cells empty, or "
                "pass marks=False if it is a class.",
                DataWarning,
            )
            markers.remove(marker)
    return {role: [None if c in markers else c for c in classes[role]] for role in classes}


def _type_together(table: LongTable, classes: Classes) -> Classes:
    """Give each spelling of a class, in either column, the same number, boolean or text."""
    texts = sorted(set().union(*classes.values()) - {None}, key=lambda text: (len(text), text))
    meaning = {text: _parse(table, classes, text) for text in texts}
    if not set(meaning.values()) <= {0, 1}:  # Only then does true mean 1.
        meaning |= {text: text.lower() for text in texts if isinstance(meaning[text], bool)}

    spellings = defaultdict(list)
    for text, value in meaning.items():
        spellings[value].append(text)
    for value, (first, *others) in list(spellings.items()):
        for other in others:
            # 3 and 3.0 are one number, but 007 and 7, or 1.1 and 1.10, may be codes.
            padded = isinstance(value, float) and first.replace(",", ".") != other.replace(",", ".")
            if not (padded or _CODE_LIKE.search(first) or _CODE_LIKE.search(other)):
                continue
            if len(classes) == 1 or not all({first, other} <= set(c) for c in classes.values()):
                raise table.error(
                    _locate(table, classes, other)[0],
                    f"{show(other)} and {show(first)} may be one class or two. "
                    "Spell them alike, or put a letter before every class.",
                )
            meaning[other], spellings[other] = other, [other]  # Labels and model both know both.

    typed = {role: [meaning.get(text) for text in classes[role]] for role in classes}
    if any(isinstance(value, str) for value in spellings):
        for role, values in typed.items():
            typed[role] = [None if value is None else spellings[value][0] for value in values]
    return typed


def _parse(table: LongTable, classes: Classes, text: str) -> bool | int | float | str:
    number = parse_number(text)
    if not number or abs(number.value) >= 2**53:  # Floats would merge longer integers.
        return BOOLEANS.get(text.lower(), text)
    scale = doubtful_scale(table, number.mark, set(), may_group=True) if number.doubtful else 1
    if scale is None:
        raise ambiguous_number(table, *_locate(table, classes, text), text)
    return round(number.value * scale) if scale != 1 or number.value.is_integer() else number.value


def _locate(table: LongTable, classes: Classes, text: str) -> tuple[int, str]:
    role = next(role for role in classes if text in classes[role])
    return first_row(table, role, classes[role].index(text)), role
