"""All of a scorer but its entries: the stages, their edges, and the classes to tell apart."""

from collections import Counter
from itertools import pairwise
from statistics import NormalDist

import numpy as np

from etcstat._base.arrays import Array, within
from etcstat._base.spacing import clear_of_unseen
from etcstat._data.record import Record, lengths_of
from etcstat._guarantee.scorer import Scorer, Stage
from etcstat._guarantee.scorer_classes import can_be_class
from etcstat._guarantee.scorer_history import N_LEVELS, Features, feature_sizes

MOST_STAGES = 16
MOST_CLASSES, LEAST_ROWS_OF_A_CLASS = 32, 5

# Levels are evenly spaced normal scores, which keeps the surest rows well apart.
LEVELS_PER_SIGMA = 12
_QUANTILES = [NormalDist(N_LEVELS / 2, LEVELS_PER_SIGMA).cdf(i) for i in range(1, N_LEVELS)]


def stage_bounds(n_columns: int) -> Array:
    """The first column of each stage, then the end. Early stages are short: much changes there."""
    n_stages = min(n_columns, MOST_STAGES)
    index = np.arange(n_stages + 1)
    return index + (n_columns - n_stages) * index**2 // n_stages**2


def blank_scorer(record: Record, bounds: Array) -> Scorer:
    """A scorer that suits these rows, with every entry 0."""
    can_stop = within(lengths_of(record) - 1, record.n_steps)
    classes = () if record.predictions is None else _classes(record.predictions, can_stop)
    zeros = Features(*((0,) * size for size in feature_sizes(len(classes))))
    stages = (
        Stage(start + 1, _edges(record.confidence[:, start:end][can_stop[:, start:end]]), zeros)
        for start, end in pairwise(bounds.tolist())
    )
    return Scorer(tuple(stages), classes)


def _edges(confidences: Array) -> tuple[float, ...]:
    """Each quantile moves to the nearest gap, so a block of ties gets the level of its middle."""
    values, counts = np.unique(confidences.astype(np.float64), return_counts=True)
    middles = (counts.cumsum() - counts / 2) / len(confidences)
    above = np.maximum(np.searchsorted(middles, _QUANTILES), int(values[0] == -np.inf))
    above = above[above < len(values)]
    return tuple(clear_of_unseen(np.append(-np.inf, values)[above], values[above]).tolist())


def _classes(predictions: Array, can_stop: Array) -> tuple[str | float, ...]:
    """The answers that the most rows give."""
    is_new = can_stop.copy()
    is_new[:, 1:] &= predictions[:, 1:] != predictions[:, :-1]
    rows, answers = is_new.nonzero()[0].tolist(), predictions[is_new].tolist()
    # For each row, the answers that it gave, in order of first appearance.
    given = [
        pair for pair in dict.fromkeys(zip(rows, answers, strict=True)) if can_be_class(pair[1])
    ]
    if _are_numbered_by_row(given):
        return ()
    common = Counter(answer for _, answer in given).most_common(MOST_CLASSES)
    return tuple(sorted(answer for answer, n_rows in common if n_rows >= LEAST_ROWS_OF_A_CLASS))


def _are_numbered_by_row(given: list[tuple[int, str | float]]) -> bool:
    """Whether nearly every row calls its first answer 0, its second 1, and so on (or from 1).

    Such numbers stand for open answers, and mean nothing across rows. With only two, they are more
    likely the classes of a model that starts from the common one.
    """
    if not given or isinstance(given[0][1], str):
        return False
    rows, answers = np.array(given, np.int64).T
    place = np.arange(len(rows)) - np.searchsorted(rows, rows)
    return bool(np.ptp(answers) > 1 and np.mean(answers == answers.min() + place) > 0.95)
