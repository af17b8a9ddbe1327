"""Sequences that come twice: by their ids, or without ids, far more than chance would have it.

Independent sequences can be equal too, so one match proves nothing. These checks only warn or
refuse. None of them decides which rows count.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from etcstat._base.arrays import Array, row_chunks, show
from etcstat._data.hashes import fingerprints, row_digests, scramble, split_hashes, weighted_sums
from etcstat._data.identity import differ, first_rows, has_id, name_text, prints_of, signatures_of
from etcstat._data.record import Record, lengths_of, select_rows

# A run of rows is too long to recur by chance if it has so many that all differ, or else changes so
# often. For independent rows, however popular some are, the chance at one place is at most 2**-64.
DISTINCT_RUN, CHANGING_RUN = 16, 65
FALSE_ALARM_RATE = 1e-7
_MOST_SEARCHED = 200_000
_COMPARED_STEPS = 16
_FEWEST_REPEATED = 10
_SHARE_REPEATED = 0.1


def check_repeats(sample: Record, n: int) -> str | None:
    """Copies of a sequence, outside its group, in a sample of `n` sequences without ids.

    Coarse scores such as votes also repeat by chance, but then other sequences nearly match too.
    So a sequence counts only if its even steps and its odd steps each set it apart from the rest.
    """
    if len(sample) < 2 * _FEWEST_REPEATED or sample.ids is not None:
        return None
    span = sample.n_steps if sample.lengths is None else int(np.median(sample.lengths))
    scores = _compared_scores(sample, span)
    scores = scores[:, (scores != scores[0]).any(axis=0)]
    halves = fingerprints(scores[:, ::2]), fingerprints(scores[:, 1::2])
    prints = halves[0] + np.uint64(3) * halves[1]
    if _n_repeated(prints) < _FEWEST_REPEATED:
        return None

    _, first, codes, copies = np.unique(
        prints, return_index=True, return_inverse=True, return_counts=True
    )
    if sample.groups is not None:
        groups = np.unique(sample.groups, return_inverse=True)[1]
        copies = np.bincount(np.unique(codes * len(sample) + groups) // len(sample))
    apart = _is_alone(halves[0][first]) & _is_alone(halves[1][first])
    fractional = (scores[first] != np.floor(scores[first])).any(axis=1)
    repeated = apart & fractional & (copies > 1)
    extra = int((copies[repeated] - 1).sum())
    # A sample holds both of two twins only now and then.
    share = max(extra, repeated.sum() * n / len(sample)) / len(sample)
    if repeated.sum() < _FEWEST_REPEATED or share < _SHARE_REPEATED or apart.mean() < 0.5:
        return None
    return (
        f"{extra:,} of {len(sample):,} sequences repeat another's confidence, with scores too "
        "fine to do so by chance. If they are copies, pass each once, or a certificate would claim "
        "too much. If the same inputs come again by nature, keep them all, and say so by giving "
        "each an id of its own: ids=range(n)."
    )


def check_disjoint(parts: Sequence[Record], joined: Record, titles: Sequence[str]) -> None:
    """Refuse parts of which one repeats another. Within a group, copies count as one anyway."""
    if joined.groups is not None:
        return
    owners = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    firsts = first_rows(joined)
    if (is_shared := owners[firsts] != owners).any():
        row = int(is_shared.argmax())
        first, second = titles[owners[firsts[row]]], titles[owners[row]]
        raise ValueError(
            f"{first} and {second} both have the id {_id_of(joined, row)}. If they share "
            "sequences, pass each once, since copies are not independent. If the ids start again "
            "in each, name each source: Traces.concatenate({'monday': first, 'tuesday': second})."
        )
    if (index := _first_repeating_unnamed(parts)) is not None:
        raise ValueError(
            f"{titles[index]} repeats sequences that come before it, far beyond chance. Copies are "
            "not independent, so pass each once. If they are new, give each an id of its own."
        )


def check_one_sequence_each(record: Record, firsts: Array) -> None:
    """Refuse two sequences under one id. `firsts` is from `first_rows`."""
    rows = np.flatnonzero(firsts != np.arange(len(record)))
    if len(rows) == 0:
        return
    ours, theirs = (signatures_of(select_rows(record, some)) for some in (rows, firsts[rows]))
    if (is_other := differ(ours, theirs)).any():
        row = rows[is_other.argmax()]
        raise ValueError(
            f"Rows {firsts[row]} and {row} of traces have the id {_id_of(record, row)}, but other "
            "answers or scores. Give each sequence an id of its own. Where ids start again, pass "
            "each source apart: to a monitor with source=, or to Traces.concatenate by its name."
        )


def check_no_repeats(traces: Record, screening: Record | None = None) -> None:
    """Refuse a sequence that would test twice, or both propose and test."""
    if traces.ids is not None and traces.groups is None:
        firsts = first_rows(traces)
        check_one_sequence_each(traces, firsts)
        if (is_copy := firsts != np.arange(len(traces))).any():
            raise ValueError(
                f"{is_copy.sum():,} sequences of traces repeat another's id, such as "
                f"{_id_of(traces, is_copy.argmax())}. Copies are not independent, so a certificate "
                "would claim too much. Pass each once. To study resamples, use check_coverage."
            )
    if traces.groups is None and _repeats_itself(traces):
        raise ValueError(
            "traces repeats a long run of its own sequences in the same order. Copies are not "
            "independent, so pass each once. If they are not copies, give each an id of its own."
        )
    if screening is None:
        return
    cure = "Split them first: screening, test = traces.split(0.3, seed=0)."
    if screening.groups is not None and traces.groups is not None:
        shared = set(screening.groups.tolist()).intersection(traces.groups.tolist())
        if shared:
            raise ValueError(
                f"screening and traces share the group {min(shared)!r}, and no group may both "
                f"propose and test. {cure} If those are different groups, name them apart."
            )
    elif shared := _ids_of(screening) & _ids_of(traces):
        raise ValueError(
            f"screening and traces share rows, such as the id {show(min(shared).decode())}, and no "
            f"row may both propose and test. {cure} If the ids start again in each, name a source: "
            "screening=Traces.concatenate({'screening': screening})."
        )
    if _are_views(screening, traces) or _first_repeating_unnamed([screening, traces]) is not None:
        raise ValueError(
            f"screening and traces share rows, and no row may both propose and test. {cure} If "
            "they are different sequences, give each an id of its own."
        )


def _repeats_itself(record: Record) -> bool:
    record = select_rows(record, slice(_MOST_SEARCHED))
    if _n_repeated(split_hashes(record)) < DISTINCT_RUN or has_id(record).all():
        return False
    return _n_repeated(_distinct_runs(*_stretches(_prints(record)))) > 0


def _prints(record: Record) -> Array:
    """Of all the scores and answers of each row."""
    numbers = np.arange(len(record))
    digests = [row_digests(record, numbers[rows]) for rows in row_chunks(record.confidence)]
    return prints_of(signatures_of(record)) + scramble(np.concatenate(digests))


def _n_repeated(hashes: Array) -> int:
    ordered = np.sort(hashes)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def _id_of(record: Record, row: Any) -> str:
    assert record.ids is not None
    return show(record.ids[[row]].tolist()[0])


def _ids_of(record: Record) -> set[bytes]:
    return set() if record.ids is None else set(map(name_text, record.ids[has_id(record)].tolist()))


def _first_repeating_unnamed(parts: Sequence[Record]) -> int | None:
    if all(has_id(part).all() for part in parts):
        return None
    firsts: dict[int, int] = {}
    for index, part in enumerate(parts):
        if firsts.setdefault(id(part), index) != index:  # The very same object.
            return index
    return first_repeating(list(map(_prints, parts)))


def first_repeating(parts: Sequence[Array]) -> int | None:
    """Among the prints of some rows, the first part that repeats earlier ones far beyond chance."""
    repeats = _share_runs(parts) | _share_pairs(parts)
    return int(repeats.argmax()) if repeats.any() else None


def _share_runs(parts: Sequence[Array]) -> Array:
    """For each part, whether it has a long run of rows in the same order as an earlier part."""
    runs = list(map(_long_runs, parts))
    owners = np.repeat(np.arange(len(parts)), list(map(len, runs)))
    _, firsts, codes = np.unique(np.concatenate(runs), return_index=True, return_inverse=True)
    return np.bincount(owners, owners[firsts[codes]] < owners, len(parts)) > 0


def _long_runs(prints: Array) -> Array:
    """A hash of each."""
    values, stretches = _stretches(prints)
    changing = weighted_sums(_windows(stretches, CHANGING_RUN))
    return np.append(_distinct_runs(values, stretches), changing)


def _stretches(prints: Array) -> tuple[Array, Array]:
    """The print of each stretch of equal rows, alone and with its length. Sorting makes no run."""
    starts = np.flatnonzero(np.append(True, prints[1:] != prints[:-1]))
    lengths = np.diff(starts, append=len(prints)).astype(np.uint64)
    return prints[starts], scramble(prints[starts] + lengths)


def _distinct_runs(values: Array, stretches: Array) -> Array:
    ordered = np.sort(_windows(values, DISTINCT_RUN))
    all_differ = (ordered[:, 1:] != ordered[:, :-1]).all(axis=1)
    return weighted_sums(_windows(stretches, DISTINCT_RUN))[all_differ]


def _windows(values: Array, size: int) -> Array:
    return sliding_window_view(values, size) if len(values) >= size else values[:0].reshape(0, size)


def _share_pairs(parts: Sequence[Array]) -> Array:
    """For each part, whether it holds too many halves of the rows that so far occur exactly twice.

    This shows copies in any order. Of independent rows, at most about half of the pairs straddle.
    """
    n_parts, prints = len(parts), np.concatenate(parts)
    order = np.argsort(prints, kind="stable")
    owners = np.repeat(np.arange(n_parts), list(map(len, parts)))[order]
    _, starts, copies = np.unique(prints[order], return_index=True, return_counts=True)
    starts, copies = starts[copies > 1], copies[copies > 1]
    first, second = owners[starts], owners[starts + 1]  # The parts of each print's first rows.
    third = np.where(copies > 2, owners.take(starts + 2, mode="clip"), n_parts)
    made, unmade = (np.bincount(one, minlength=n_parts + 1)[:-1] for one in (second, third))
    straddling = np.bincount(second[(first < second) & (second < third)], minlength=n_parts)
    return _surprise(straddling, (made - unmade).cumsum()) > -np.log(FALSE_ALARM_RATE)


def _surprise(heads: Array, tosses: Array) -> Array:
    """Minus the logarithm of Chernoff's bound on so many heads from a fair coin."""
    counts, expected = np.array([heads, tosses - heads]), np.maximum(tosses, 1) / 2
    evidence = (counts * np.log(np.maximum(counts, 1) / expected)).sum(axis=0)
    return np.where(heads > expected, evidence, 0)


def _compared_scores(record: Record, span: int) -> Array:
    """The confidence at a few of the first `span` steps, with 0 for padding."""
    steps = np.unique(np.linspace(0, span - 1, _COMPARED_STEPS).astype(int))
    scores = record.confidence.take(steps, axis=1, mode="clip")
    scores[steps >= lengths_of(record)[:, None]] = 0
    return scores


def _is_alone(values: Array) -> Array:
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[codes] == 1


def _are_views(first: Record, second: Record) -> bool:
    def outcomes(traces: Record) -> Array | None:
        return traces.custom_losses if traces.predictions is None else traces.predictions

    return all(
        a is not None and b is not None and a.strides[0] != 0 and np.shares_memory(a, b)
        for a, b in ((first.confidence, second.confidence), (outcomes(first), outcomes(second)))
    )
