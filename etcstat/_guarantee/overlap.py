"""Catch screening rows that are also test rows, which would void the guarantee."""

import numpy as np

from etcstat._base.arrays import Array, row_chunks
from etcstat._base.record import Record
from etcstat._guarantee.tails import binomial_cdf

FALSE_ALARM_RATE = 1e-7
COMPARED_STEPS = 16
_CURE = "Split them first: screening, test = traces.split(0.3, seed=0)."


def check_disjoint(screening: Record, traces: Record) -> None:
    if screening.groups is not None and traces.groups is not None:
        shared = set(screening.groups.tolist()).intersection(traces.groups.tolist())
        if shared:
            raise ValueError(
                f"screening and traces share the group {min(shared)!r}, and no group may both "
                f"propose and test. {_CURE} If those are different groups, name them apart."
            )
    if screening is traces or _are_views(screening, traces) or _are_copies(screening, traces):
        raise ValueError(
            f"screening and traces share rows, and no row may both propose and test. {_CURE}"
        )


def _are_views(first: Record, second: Record) -> bool:
    def outcomes(traces: Record) -> Array | None:
        return traces.custom_losses if traces.predictions is None else traces.predictions

    return all(
        a is not None and b is not None and a.strides[0] != 0 and np.shares_memory(a, b)
        for a, b in ((first.confidence, second.confidence), (outcomes(first), outcomes(second)))
    )


def _are_copies(first: Record, second: Record) -> bool:
    """Whether equal rows straddle the two sets more often than chance allows.

    Independent rows can be equal, so one match proves nothing. But of the rows that occur exactly
    twice, independence puts at most about half with one copy in each set.
    """
    width = min(first.n_steps, second.n_steps)
    steps = np.arange(0, width, -(-width // COMPARED_STEPS))
    prints = [_fingerprints(traces, steps) for traces in (first, second)]
    values, counts = np.unique(np.concatenate(prints), return_counts=True)
    twice = values[counts == 2]
    straddling = np.count_nonzero(np.isin(twice, prints[0]) & np.isin(twice, prints[1]))
    return bool(binomial_cdf(len(twice) - straddling, len(twice), 0.5) < FALSE_ALARM_RATE)


def _fingerprints(traces: Record, steps: Array) -> Array:
    multipliers = np.random.default_rng(0).integers(2**62, size=len(steps)) * 2 + 1
    prints = np.empty(len(traces), np.int64)
    for rows in row_chunks(traces.confidence):
        with np.errstate(over="ignore"):  # As float32, copies match whatever their type.
            bits = traces.confidence[rows, steps].astype(np.float32).view(np.int32)
        if traces.lengths is not None:
            bits = np.where(steps < traces.lengths[rows, None], bits, 0)
        prints[rows] = (bits * multipliers).sum(axis=1)
    return prints
