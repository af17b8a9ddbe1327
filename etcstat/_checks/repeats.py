"""Sequences that repeat one another, within one record or across two, known by fingerprint.

Independent sequences can be equal too, so one match proves nothing. Each check asks whether the
matches are more than chance would give.
"""

from collections.abc import Sequence

import numpy as np

from etcstat._base.arrays import Array, show
from etcstat._data.hashes import fingerprints
from etcstat._data.identity import Seen, surprise
from etcstat._data.record import Record, lengths_of

FALSE_ALARM_RATE = 1e-7
_COMPARED_STEPS = 16
_FEWEST_REPEATED = 10
_SHARE_REPEATED = 0.1


def check_repeats(sample: Record, n: int) -> str | None:
    """Copies of a sequence, outside its group, in a sample of `n` sequences.

    Coarse scores such as votes also repeat by chance, but then other sequences nearly match too.
    So a sequence counts only if its even steps and its odd steps each set it apart from the rest.
    """
    if len(sample) < 2 * _FEWEST_REPEATED:
        return None
    span = sample.n_steps if sample.lengths is None else int(np.median(sample.lengths))
    scores = _compared_scores(sample, span)
    scores = scores[:, (scores != scores[0]).any(axis=0)]
    halves = fingerprints(scores[:, ::2]), fingerprints(scores[:, 1::2])
    prints = halves[0] + np.uint64(3) * halves[1]
    ordered = np.sort(prints)
    if np.count_nonzero(ordered[1:] == ordered[:-1]) < _FEWEST_REPEATED:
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
        "fine to do so by chance. Copies are not independent, so a certificate would claim too "
        "much. Give each sequence and its copies one name in groups=."
    )


def check_disjoint(parts: Sequence[Record], titles: Sequence[str]) -> None:
    """Refuse parts that are to be joined if one repeats another. Within a group, copies are one."""
    if parts[0].groups is None and (index := first_repeating(parts)) is not None:
        raise ValueError(
            f"{titles[index]} repeats sequences that come before it. Copies are not independent, "
            "so a certificate would claim too much. Pass each sequence once."
        )


def check_no_repeats(traces: Record, screening: Record | None = None) -> None:
    """Refuse a sequence that would test twice, or both propose and test."""
    ids = [] if traces.ids is None or traces.groups is not None else traces.ids.tolist()
    if len(set(ids)) < len(ids) and not (is_new := Seen().after(traces)[1]).all():
        raise ValueError(
            f"{np.count_nonzero(~is_new):,} sequences of traces repeat another's id and scores, "
            f"such as {show(ids[is_new.argmin()])}. Copies are not independent, so a certificate "
            "would claim too much. Pass each once. To study resamples, use check_coverage."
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
    if _are_views(screening, traces) or first_repeating([screening, traces]) is not None:
        raise ValueError(
            f"screening and traces share rows, and no row may both propose and test. {cure}"
        )


def first_repeating(parts: Sequence[Record]) -> int | None:
    """The index of the first part that has copies of earlier parts' rows, if any has."""
    repeats = _share_scores(parts)
    firsts: dict[int, int] = {}
    seen = Seen()
    for index, part in enumerate(parts):
        seen, is_new = seen.after(part)
        has_old = index > 0 and not is_new.all() and (is_new != Seen().after(part)[1]).any()
        if has_old or repeats[index] or firsts.setdefault(id(part), index) != index:
            return index
    return None


def _share_scores(parts: Sequence[Record]) -> Array:
    """For each part, whether it has more of the earlier parts' scores than chance would give.

    The evidence is in the rows that occur exactly twice in the parts so far.
    """
    span, n_parts = int(np.median([part.n_steps for part in parts])), len(parts)
    prints = np.concatenate([fingerprints(_compared_scores(part, span)) for part in parts])
    owners = np.repeat(np.arange(n_parts), list(map(len, parts)))[np.argsort(prints, kind="stable")]
    _, starts, copies = np.unique(np.sort(prints), return_index=True, return_counts=True)
    starts, copies = starts[copies > 1], copies[copies > 1]
    first, second = owners[starts], owners[starts + 1]  # The parts of each print's first rows.
    third = np.where(copies > 2, owners.take(starts + 2, mode="clip"), n_parts)
    pairs = (
        np.bincount(second, None, n_parts + 1) - np.bincount(third, None, n_parts + 1)
    ).cumsum()
    across = np.bincount(second[(first < second) & (second < third)], None, n_parts + 1)
    return surprise(across, pairs) > -np.log(FALSE_ALARM_RATE)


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
