"""Whether a file is of today's model. No digest of code sees new weights, but the answers do.

A model has changed if it differs from the file on two of the first three inputs, and yet repeats
itself on all ten.

Take a model that samples, and ten independent inputs. For one input, let b be the chance that two
new readings both equal the stored one, and a the chance that they equal only each other. All three
differ with the chance 1 - 3a - b, so b <= 1 - 3a. The model is therefore refused with a chance of
at most (3 a^2 (1 - 3a) + a^3) (1 - 2a)^7, which is below 1 / 200 for every a.
"""

import math
from collections.abc import Awaitable, Callable
from itertools import cycle, islice
from typing import Any, Literal

import numpy as np

from etcstat._data.names import TWIN_MARK
from etcstat._files.journal import Reading

COMPARED, REPEATED, MOST_TRIED = 3, 10, 40
ROUNDING = 1e-3  # Of a score. Half precision keeps this much.


async def compare(
    stored: dict[int, Reading], read: Callable[[int], Awaitable[Reading | None]]
) -> Literal["same", "changed", "unknown", "failed"]:
    """`stored` has the oldest first, which are the likeliest to be of an earlier model."""
    rows = islice(cycle(stored), MOST_TRIED)
    fresh: list[tuple[int, Reading]] = []
    while len(fresh) < COMPARED:
        if (row := next(rows, None)) is None:
            return "failed"
        if reading := await read(row):
            fresh.append((row, reading))
    n_different = sum(not _agree(stored[row], reading) for row, reading in fresh)
    if n_different < 2:
        return "unknown" if n_different else "same"

    n_repeated = 0
    for row, reading in [*fresh, *((row, None) for row in rows)]:
        if (first := reading or await read(row)) and (second := await read(row)):
            if not _agree(first, second):
                return "unknown"
            if (n_repeated := n_repeated + 1) == REPEATED:
                return "changed"
    return "failed"


def _agree(first: Reading, second: Reading) -> bool:
    if len(first.confidence) != len(second.confidence):
        return False
    ours, theirs = np.array([first.confidence, second.confidence], float)
    sizes = abs(ours[np.isfinite(ours)])
    near_zero = ROUNDING * float(np.median(sizes)) if len(sizes) else 0
    is_close = np.allclose(ours, theirs, ROUNDING, near_zero, equal_nan=True)
    return is_close and all(map(_are_one_answer, first.predictions, second.predictions))


def _are_one_answer(first: Any, second: Any) -> bool:
    if isinstance(first, float) and isinstance(second, float):  # Estimates are rounded too.
        return math.isclose(first, second, rel_tol=ROUNDING)
    if isinstance(first, str) and isinstance(second, str):
        return first.partition(TWIN_MARK)[0] == second.partition(TWIN_MARK)[0]
    return first == second
