"""A learned score on recorded rows, compiled for calibration and studies.

`scorer.py` has the same in NumPy, for serving. The tests hold the two equal, bit for bit.
"""

from collections.abc import Sequence

import numpy as np

from etcstat._base.arrays import Array, within
from etcstat._base.jit import kernel
from etcstat._data.names import Categories
from etcstat._data.record import Record, lengths_of, select_rows
from etcstat._learned.scorer import MOST_HELD, N_LEVELS, Classes, Features, Scorer

CELLS_AT_ONCE = 2**18


def scores_of(scorer: Scorer, record: Record) -> Array:
    """What `scorer.scores(record)` gives."""
    scorer.check_can_read(record)
    steps = np.arange(1, record.n_steps + 1)
    stage_of = np.searchsorted([stage.first_step for stage in scorer.stages], steps, "right") - 1
    edges = [stage.edges for stage in scorer.stages]
    classes = scorer.numbering if scorer.needs_predictions else None
    scores = np.empty(record.confidence.shape, np.float32)
    size = max(CELLS_AT_ONCE // record.n_steps, 1)
    for start in range(0, len(record), size):
        part = select_rows(record, slice(start, start + size))
        features = features_of(part, stage_of, edges, classes)
        scores[start : start + size] = looked_up(part, features, stage_of, scorer.tables)
    return scores


def features_of(
    record: Record, stage_of: Array, edges: Sequence[Sequence[float]], classes: Classes | None
) -> Array:
    """The (n, T, features) values, given each column's stage and each stage's edges.

    They are 0 past a row's end. Without `classes`, so are those that depend on the answers.
    """
    padded = np.full((len(edges), N_LEVELS), np.nan)  # No confidence reaches NaN.
    for row, values in zip(padded, edges, strict=True):
        row[: len(values)] = values
    answers, known = _as_integers(record, classes)
    dtype = np.min_scalar_type(max(N_LEVELS, len(known)))
    features = np.zeros((*record.confidence.shape, len(Features._fields)), dtype)
    confidence = record.confidence.astype(np.float64, order="C")  # One type compiles once.
    replay(confidence, lengths_of(record), answers, known, stage_of, padded, MOST_HELD, features)
    return features


def looked_up(record: Record, features: Array, stage_of: Array, tables: Features[Array]) -> Array:
    """The (n, T) scores of these features, under a (stages, values) table for each."""
    scores = np.zeros(record.confidence.shape, np.float32)
    add_entries(features, lengths_of(record), stage_of, *tables, scores)
    if (is_nan := np.isnan(record.confidence)).any():
        scores[is_nan & within(lengths_of(record), record.n_steps)] = np.nan
    return scores


def _as_integers(record: Record, classes: Classes | None) -> tuple[Array, Array]:
    """The answers and the classes, as integers that are equal where `classes` reads them alike."""
    if classes is None or (answers := record.predictions) is None:
        return np.empty((0, 0), np.int64), np.empty(0, np.int64)
    if np.can_cast(answers.dtype, np.int64) and not classes.are_text:
        return answers.astype(np.int64, order="C"), np.array(list(classes.numbers), np.int64)
    is_read = within(lengths_of(record), record.n_steps)  # Padding may hold what `read` refuses.
    distinct, numbers = Categories.of(answers[is_read]), dict(classes.numbers)
    by_value = [numbers.setdefault(classes.read(one), len(numbers) + 1) for one in distinct.values]
    integers = np.zeros(answers.shape, np.int64)
    integers[is_read] = np.array(by_value)[distinct.codes]
    return integers, np.array(list(classes.numbers.values()), np.int64)


@kernel
def replay(
    confidence: Array,
    lengths: Array,
    answers: Array,
    classes: Array,
    stage_of: Array,
    edges: Array,
    most_held: int,
    features: Array,
) -> None:
    """Fill `features` as `History.advance` would, one row at a time. `answers` may be empty.

    The number of `edges` in a stage is a power of two, so that bisection needs no branch.
    """
    for row in range(len(confidence)):
        trend, held, predicted = 0, 0, 0
        for step in range(lengths[row]):
            stage, level, half = stage_of[step], 0, edges.shape[1] // 2
            while half > 0:
                level += half * (edges[stage, np.uint64(level + half - 1)] <= confidence[row, step])
                half //= 2
            trend = 16 * level if step == 0 else trend - trend // 4 + 4 * level
            if len(answers) > 0:
                if step > 0 and answers[row, step] == answers[row, step - 1]:
                    held = min(held + 1, most_held)
                else:
                    held, predicted = 0, 0
                    for index in range(len(classes)):
                        predicted += (index + 1) * (classes[index] == answers[row, step])
            features[row, step, 0], features[row, step, 1] = level, trend // 16
            features[row, step, 2], features[row, step, 3] = held, predicted


@kernel
def add_entries(
    features: Array,
    lengths: Array,
    stage_of: Array,
    by_level: Array,
    by_trend: Array,
    by_held: Array,
    by_class: Array,
    scores: Array,
) -> None:
    """Fill `scores`, up to each row's end, with the sum of each feature's entry in its table."""
    for row in range(len(scores)):
        for step in range(lengths[row]):
            stage = stage_of[step]
            scores[row, step] = (
                by_level[stage, features[row, step, 0]]
                + by_trend[stage, features[row, step, 1]]
                + by_held[stage, features[row, step, 2]]
                + by_class[stage, features[row, step, 3]]
            )
