"""Sequences that repeat one another, within one record or across two, known by fingerprint.

Independent sequences can be equal too, so one match proves nothing. Each check asks whether the
matches are more than chance would give.
"""

import numpy as np

from etcstat._base.arrays import Array
from etcstat._data.record import Record

FALSE_ALARM_RATE = 1e-7
_COMPARED_STEPS = 16
_FEWEST_REPEATED = 10
_SHARE_REPEATED = 0.1
_SCRAMBLER = np.uint64(0x9E3779B97F4A7C15)


def fingerprints(scores: Array) -> Array:
    """A hash of each row of an (n, k) array. As float32, copies match whatever their type."""
    with np.errstate(over="ignore", under="ignore"):
        rounded = scores.astype(np.float32) + np.float32(0)  # Adding 0 turns -0 to 0.
    prints = np.zeros(len(rounded), np.uint64)
    for column in rounded.view(np.uint32).T:
        prints ^= column
        prints *= _SCRAMBLER
        prints ^= prints >> np.uint64(29)
    return prints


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


def share_rows(first: Record, second: Record) -> bool:
    """Whether some rows of one record are views or copies of rows of the other."""
    if first is second or _are_views(first, second):
        return True
    span = min(first.n_steps, second.n_steps)
    prints = [fingerprints(_compared_scores(record, span)) for record in (first, second)]
    values, counts = np.unique(np.concatenate(prints), return_counts=True)
    twice = values[counts == 2]
    straddling = np.count_nonzero(np.isin(twice, prints[0]) & np.isin(twice, prints[1]))
    # Of the rows that occur exactly twice, independence puts at most about half with one copy in
    # each record. This is Chernoff's bound on the chance of so many.
    counts = np.array([straddling, len(twice) - straddling])
    surprise = counts @ np.log(2 * np.maximum(counts, 1) / max(len(twice), 1))
    return bool(2 * straddling > len(twice) and surprise > -np.log(FALSE_ALARM_RATE))


def _compared_scores(record: Record, span: int) -> Array:
    """The confidence at a few of the first `span` steps, with 0 for padding."""
    steps = np.unique(np.linspace(0, span - 1, _COMPARED_STEPS).astype(int))
    scores = record.confidence[:, steps]
    if record.lengths is not None:
        scores[steps >= record.lengths[:, None]] = 0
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
