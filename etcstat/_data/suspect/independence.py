"""Rows that would count as independent although they are not, and misnamed groups."""

from collections import Counter
from typing import Any

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.record import Record
from etcstat._data.classes import is_text
from etcstat._data.convert import show
from etcstat._data.suspect.lookalikes import PLACEHOLDERS, fold
from etcstat._data.suspect.sample import sample_runs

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
    scores = _compared_scores(sample)
    halves = _fingerprints(scores[:, ::2]), _fingerprints(scores[:, 1::2])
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
        "much. Remove the duplicates, or give each sequence and its copies one name in groups=."
    )


def _compared_scores(record: Record) -> Array:
    """Some steps, spread over a typical sequence, at which the sequences differ."""
    span = record.n_steps if record.lengths is None else int(np.median(record.lengths))
    steps = np.unique(np.linspace(0, span - 1, _COMPARED_STEPS).astype(int))
    scores = record.confidence[:, steps].astype(np.float64, order="F")
    if record.lengths is not None:
        scores[steps >= record.lengths[:, None]] = 0
    return scores[:, (scores != scores[0]).any(axis=0)]


def _fingerprints(scores: Array) -> Array:
    prints = np.zeros(len(scores), np.uint64)
    for column in scores.view(np.uint64).T if scores.size else ():
        prints = (prints ^ column ^ (prints >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    return prints


def _is_alone(values: Array) -> Array:
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[codes] == 1


def check_names(record: Record) -> str | None:
    """One group or cohort split by its spelling, or many groups joined by a placeholder."""
    for argument, column in ("groups", record.groups), ("cohorts", record.cohorts):
        if column is None:
            continue
        names = sample_runs(column)
        counts = Counter((names if is_text(names) else names[names < 0]).tolist())
        spellings: dict[Any, Any] = {}
        for name, count in counts.items():
            folded = fold(name) if isinstance(name, str) else name
            if (other := spellings.setdefault(folded, name)) != name:
                return (
                    f"{argument} has {show(other)} in {counts[other]:,} and {show(name)} in "
                    f"{count:,} of {len(names):,} rows, which count as two {argument}. If they are "
                    "one, spell it in one way."
                )
        # Among cohorts, "unknown" is a fair name. Among negative numbers, so is -1.
        if argument == "groups" and (is_text(names) or len(counts) == 1):
            for name in map(spellings.get, spellings.keys() & PLACEHOLDERS):
                if counts[name] > 1:
                    return (
                        f"groups has {show(name)} in {counts[name]:,} of {len(names):,} rows, "
                        "which count as one group. If it means that the group is unknown, fill in "
                        "the true groups, or drop those sequences."
                    )
    return None
