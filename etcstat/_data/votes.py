"""Sampled answers, and their leader and lead after each sample.

The leader is the commonest answer so far, and the earliest to appear among ties. Its lead is its
count less that of the runner-up. A missing answer is no vote.
"""

from collections import Counter
from collections.abc import Iterable, Sized
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from etcstat._base.arrays import Array, as_array, row_chunks, show, within
from etcstat._base.limits import check_size
from etcstat._data.names import TWIN_MARK, Categories, as_class, as_name, decode, encode
from etcstat._data.sequences import as_lengths, without_padding


def leader_and_lead(answers: Any) -> tuple[Any, int]:
    """For one sequence, live. The leader is given as it was first sampled."""
    if not _is_samples(answers):
        raise TypeError(f"answers must list the answers sampled so far, not {show(answers)}.")
    cells = as_cells(answers, "answers").tolist()
    classes = list(map(as_class, cells))
    try:
        counts = Counter(value for value in classes if value is not None)
    except TypeError as error:
        raise TypeError(
            f"answers must list one sequence's answers, each hashable ({error}). For many "
            "sequences, use Traces.from_votes."
        ) from None
    (leader, most), (_, second), *_ = [*counts.most_common(2), (None, 0), (None, 0)]
    return None if leader is None else cells[classes.index(leader)], most - second


class Votes(NamedTuple):
    samples: Array  # (n, T) classes.
    leaders: Array  # (n, T) classes.
    leads: Array  # (n, T) floats.
    labels: Array | None  # Named like the classes, but not yet checked.
    lengths: Array | None


def count_votes(answers: Any, labels: Any, lengths: Any) -> Votes:
    votes, lengths = _as_votes(answers, lengths)
    distinct, codes = encode(votes, "answers")
    classes = Categories.of([None, *map(as_class, distinct)])  # Code 0 is the missing answer.
    distinct, codes = classes.values, classes.codes[1:][codes]
    leads, leaders = np.empty(votes.shape, np.float32), np.empty(votes.shape, np.int32)
    for rows in row_chunks(codes):
        leads[rows], leaders[rows] = _running_leads(codes[rows])
    if labels is not None:
        labels = as_cells(labels, "labels")
    if not _is_one_kind(distinct):
        distinct, labels = _as_text(distinct, labels)
    return Votes(_named(distinct, codes), _named(distinct, leaders), leads, labels, lengths)


def _named(distinct: list[Any], codes: Array) -> Array:
    """Booleans keep their type unless an answer is missing."""
    return decode(distinct[1:], codes - 1) if codes.all() else decode(distinct, codes)


def _running_leads(codes: Array) -> tuple[Array, Array]:
    n, n_steps = codes.shape
    rows = np.arange(n)
    # Each answer is tallied in the cell of its first appearance in its row, which also breaks ties.
    keys = rows[:, None] * (int(codes.max()) + 1) + codes
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    cells = first[inverse].reshape(n, n_steps)

    tally = np.zeros(codes.size, np.intp)
    leader, most, second = np.full(n, -1), np.zeros(n, np.intp), np.zeros(n, np.intp)
    leads, leaders = np.empty_like(cells), np.empty_like(cells)
    for step, cell in enumerate(cells.T):
        tally[cell] += codes[:, step] > 0
        count = tally[cell]
        second = np.where(cell == leader, second, np.maximum(second, np.minimum(count, most)))
        leader = np.where((count > most) | ((count == most) & (cell < leader)), cell, leader)
        most = np.maximum(most, count)
        leads[:, step], leaders[:, step] = most - second, leader
    return leads, np.where(leaders < 0, 0, codes.ravel()[leaders])


def _as_votes(answers: Any, lengths: Any) -> tuple[Array, Array | None]:
    """As `as_sequences`, but an answer may itself be a tuple."""
    found = None
    votes = as_cells(answers, "answers")
    if votes.ndim == 1 and len(votes) and all(map(_is_samples, votes)):
        rows = [row if isinstance(row, list) else as_cells(row, "answers") for row in votes]
        sizes = np.array(list(map(len, rows)))
        if not sizes.all():
            raise ValueError(
                f"answers has no samples in row {sizes.argmin()}. For no answer, pass [None]."
            )
        check_size(len(sizes), sizes.max(), "answers", filled=sizes.sum())
        votes = np.full((len(sizes), sizes.max()), None)
        votes[within(sizes, sizes.max())] = np.fromiter(chain.from_iterable(rows), object)
        found = sizes if sizes.min() < sizes.max() else None
    if votes.ndim != 2 or not votes.size:
        raise ValueError(
            "answers must have a row of sampled answers for each sequence, not shape "
            f"{votes.shape}. For one sequence, pass [answers]."
        )
    lengths = as_lengths(lengths, found, votes.shape)
    return without_padding(votes, lengths), lengths


def _is_samples(value: Any) -> bool:
    is_ordered = not isinstance(value, str | bytes | set | frozenset | dict)
    return isinstance(value, Sized) and isinstance(value, Iterable) and is_ordered


def as_cells(values: Any, name: str) -> Array:
    """As `as_array`, but a list is flat, whatever it holds: an answer may itself be a tuple."""
    if hasattr(values, "__array__") or hasattr(values, "detach") or not _is_samples(values):
        return as_array(values, name)
    return np.fromiter(values, object, len(values))


def _is_one_kind(distinct: list[Any]) -> bool:
    return any(all(isinstance(v, kind | None) for v in distinct) for kind in (str, int | float))


def _as_text(distinct: list[Any], labels: Array | None) -> tuple[list[Any], Array | None]:
    """Name answers of any other kind by their text, keeping unequal ones apart."""
    truths, codes = ([], None) if labels is None else encode(labels, "labels")
    truths = list(map(as_class, truths))
    names = {value: value for value in (*distinct, *truths) if isinstance(value, str | None)}
    taken = set(names)
    for value in (*distinct, *truths):
        if value not in names:
            name = str(as_name(value))
            names[value] = f"{name}{TWIN_MARK} #{len(names)}" if name in taken else name
            taken.add(names[value])
    if codes is not None:
        labels = np.array([names[truth] for truth in truths], object)[codes]
    return [names[value] for value in distinct], labels
