"""Fit a scorer to screening rows: the log odds that stopping now is safe.

docs/learned.md explains the model. It starts from the confidence's rank, and shrinks towards it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from etcstat._base.arrays import Array
from etcstat._data.record import Record, lengths_of, select_rows
from etcstat._guarantee.scorer import LARGEST_ENTRY, Scorer
from etcstat._guarantee.scorer_history import N_LEVELS, Features, feature_sizes
from etcstat._propose.learning_layout import (
    LEVELS_PER_SIGMA,
    MOST_STAGES,
    blank_scorer,
    stage_bounds,
)
from etcstat._propose.learning_regression import Fold, fit_folds
from etcstat._propose.learning_targets import Aim, against_going_on, weights_now

N_FOLDS, N_HATS = 4, 4
# The levels, in standard deviations, at which the slope may change. Without such bends, the other
# terms would stand in for the curve, and add only noise.
KNOTS = np.array([-1.6, -0.9, -0.3, 0.3, 0.9, 1.6])
POINTS_PER_LOG_ODDS = 256

# The penalties on a coefficient's mean over the stages, and on each bend away from that mean.
RIDGE, BEND_RIDGE = 25.0, 8.0
GOLDEN_RATIO = (5**0.5 - 1) / 2


class Fit(NamedTuple):
    scorer: Scorer
    out_of_fold: Array  # (n, T): each row's scores from a fit to the other folds.


def fit_scorer(record: Record, aims: Sequence[Aim]) -> Fit | None:
    """The fit, or None if these rows have no loss to learn from."""
    n, lengths = len(record), lengths_of(record)
    if n < N_FOLDS or lengths.max() == 1:
        return None
    bounds = stage_bounds(int(lengths.max()) - 1)
    # A row's neighbouring steps say much the same, so one step of each stage will do.
    phases = np.arange(n) * GOLDEN_RATIO % 1
    columns = bounds[:-1, None] + (phases * np.diff(bounds)[:, None]).astype(np.int64)
    can_stop = columns < lengths - 1
    weights = weights_now(record, aims, columns) * can_stop * (MOST_STAGES / len(columns)) ** 0.5
    if not weights[1].any():
        return None

    blank = blank_scorer(record, bounds)
    bases = _bases(len(blank.classes))
    terms = _terms(record, blank, bases, columns)
    means = (can_stop[:, None] @ terms)[:, 0] / np.maximum(can_stop.sum(axis=1), 1)[:, None]
    terms -= means[:, None]
    terms[..., 0] = 1
    folds, curves = [slice(first, None, N_FOLDS) for first in range(N_FOLDS)], _curves(bounds)

    def regress(safe: Array, unsafe: Array) -> tuple[Array, Array]:
        offsets = np.log((safe.sum(axis=1) + 0.5) / (unsafe.sum(axis=1) + 0.5))
        data = [Fold(terms[:, rows], safe[:, rows], unsafe[:, rows]) for rows in folds]
        return fit_folds(data, offsets, curves, *_prior(curves.shape[1], terms.shape[2])), offsets

    fits, offsets = regress(*weights)
    log_odds = (terms @ fits[0, ..., None])[..., 0] + offsets[:, None]
    weights = against_going_on(weights, log_odds, can_stop, np.diff(bounds), aims[0].alpha)
    fits, offsets = regress(*weights)
    constants = offsets + fits[..., 0] - (fits * means).sum(axis=-1)
    scorer, *others = (_filled(blank, bases, *fit) for fit in zip(fits, constants, strict=True))

    out_of_fold = np.empty(record.confidence.shape, np.float32)
    for rows, other in zip(folds, others, strict=True):
        out_of_fold[rows] = other.scores(select_rows(record, rows))
    return Fit(scorer, out_of_fold)


def _bases(n_classes: int) -> Features[Array]:
    """For each feature, what each of its values adds to each term of the regression.

    The first two terms are a constant and the level. The larger a term, the less it is penalised.
    """
    sizes = feature_sizes(n_classes)
    sigmas, held = (np.arange(N_LEVELS) - N_LEVELS / 2) / LEVELS_PER_SIGMA, np.arange(sizes.held)
    terms: list[dict[str, Array]] = [
        {},
        {"level": sigmas},
        *({"level": 3 * np.maximum(np.sign(knot) * (sigmas - knot), 0)} for knot in KNOTS),
        {"trend": 0.7 * sigmas, "level": -0.7 * sigmas},
        {"held": np.log1p(held)},
        {"held": 1.5 * (held == 0)},
        *({"predicted": indicator} for indicator in np.eye(sizes.predicted)[1:]),
    ]
    return Features(
        *(
            np.column_stack([term.get(name, np.zeros(size)) for term in terms])
            for name, size in sizes._asdict().items()
        )
    )


def _terms(record: Record, blank: Scorer, bases: Features[Array], columns: Array) -> Array:
    """The (stages, n, terms) values of the terms at the chosen cells."""
    terms = np.zeros((*columns.shape, bases.level.shape[1]))
    first_columns = [stage.first_step - 1 for stage in blank.stages]
    for (rows, column), features in blank.replay(record, with_answers=True):
        stage = np.searchsorted(first_columns, column, side="right") - 1
        chosen = columns[stage, rows] == column
        terms[stage, rows[chosen]] = sum(
            basis[values[chosen]] for basis, values in zip(bases, features, strict=True)
        )
    return terms


def _curves(bounds: Array) -> Array:
    """At each stage, a constant and some hat functions of the square root of the step."""
    roots, n_hats = np.sqrt(bounds[:-1] + bounds[1:] + 1), min(N_HATS, len(bounds) - 1)
    places = np.interp(roots, roots[[0, -1]], [0, n_hats - 1])
    hats = np.maximum(1 - abs(places[:, None] - np.arange(n_hats)), 0)
    return np.column_stack([np.ones(len(roots)), hats])


def _prior(n_curves: int, n_terms: int) -> tuple[Array, Array]:
    """The centre and the penalty of each weight. With no data, the score is the level."""
    centre, penalty = np.zeros((n_curves, n_terms)), np.full((n_curves, n_terms), BEND_RIDGE)
    centre[0, 1], penalty[0], penalty[0, 1] = 1, RIDGE, 2 * RIDGE
    penalty[:, 0] = 0.01  # The constant is all but free.
    return centre, penalty


def _filled(blank: Scorer, bases: Features[Array], coefficients: Array, constants: Array) -> Scorer:
    log_odds = [coefficients @ basis.T for basis in bases]
    log_odds[0] += constants[:, None]
    entries = [
        np.rint(POINTS_PER_LOG_ODDS * table)
        .clip(-LARGEST_ENTRY, LARGEST_ENTRY)
        .astype(int)
        .tolist()
        for table in log_odds
    ]
    stages = (
        replace(stage, tables=Features(*tables))
        for stage, *tables in zip(blank.stages, *entries, strict=True)
    )
    return Scorer(tuple(stages), blank.classes)
