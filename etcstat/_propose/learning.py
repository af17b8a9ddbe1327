"""Fit a scorer to screening rows: the log odds that stopping now is safe.

docs/learned.md explains the model. It starts from the confidence's rank, and shrinks towards it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from etcstat._base.arrays import Array, at_last_step
from etcstat._base.record import Record, lengths_of, select_rows
from etcstat._guarantee.scorer import LARGEST_ENTRY, Scorer
from etcstat._guarantee.scorer_history import N_LEVELS, Features, feature_sizes
from etcstat._propose.learning_layout import (
    LEVELS_PER_SIGMA,
    MOST_STAGES,
    blank_scorer,
    stage_bounds,
)
from etcstat._propose.learning_regression import Fold, fit_folds

N_FOLDS, N_HATS = 4, 4
# The levels, in standard deviations, at which the slope may change. Without such bends, the other
# terms would stand in for the curve, and add only noise.
KNOTS = np.array([-1.6, -0.9, -0.3, 0.3, 0.9, 1.6])
POINTS_PER_LOG_ODDS = 256

# The penalties on a coefficient's mean over the stages, and on each bend away from that mean.
RIDGE, BEND_RIDGE = 25.0, 8.0
# Losses are rare, and changes of the answer tell where they lie. This is their share of the target.
CHANGE_SHARE = 0.35
MOST_PRICE = 100.0  # Of a claim's loss, in losses of the claim that can afford the most.
GOLDEN_RATIO = (5**0.5 - 1) / 2


class Aim(NamedTuple):
    """A claim, as the fit sees it."""

    losses: Array  # (n, T)
    members: Array  # (n,) booleans
    alpha: float  # The highest risk that is likely to pass.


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
    safe, unsafe = _weights(record, aims, columns) * can_stop * (MOST_STAGES / len(columns)) ** 0.5
    if not unsafe.any():
        return None

    blank = blank_scorer(record, bounds)
    bases = _bases(len(blank.classes))
    terms = _terms(record, blank, bases, columns)
    means = (can_stop[:, None] @ terms)[:, 0] / np.maximum(can_stop.sum(axis=1), 1)[:, None]
    terms -= means[:, None]
    terms[..., 0] = 1
    offsets = np.log((safe.sum(axis=1) + 0.5) / (unsafe.sum(axis=1) + 0.5))

    folds = [slice(first, None, N_FOLDS) for first in range(N_FOLDS)]
    data = [Fold(terms[:, rows], safe[:, rows], unsafe[:, rows]) for rows in folds]
    curves = _curves(bounds)
    fits = fit_folds(data, offsets, curves, *_prior(curves.shape[1], terms.shape[2]))
    constants = offsets + fits[..., 0] - (fits * means).sum(axis=-1)
    scorer, *others = (_filled(blank, bases, *fit) for fit in zip(fits, constants, strict=True))

    out_of_fold = np.empty(record.confidence.shape, np.float32)
    for rows, other in zip(folds, others, strict=True):
        out_of_fold[rows] = other.scores(select_rows(record, rows))
    return Fit(scorer, out_of_fold)


def _weights(record: Record, aims: Sequence[Aim], columns: Array) -> Array:
    """How much each chosen cell counts as safe and as unsafe. Each claim prices its own losses."""
    cells, changes = (np.arange(len(record)), columns), np.zeros(columns.shape, bool)
    if record.predictions is not None:
        changes = record.predictions[cells] != at_last_step(record.predictions, record.lengths)
        changes &= columns < lengths_of(record)
    losses = [aim.losses[cells] * aim.members.astype(np.float64) for aim in aims]
    lost, target = np.zeros((2, *columns.shape))
    for aim, signed, price in zip(aims, losses, _prices(aims, losses), strict=True):
        loss, changed = np.maximum(signed, 0), changes & aim.members & (signed >= 0)
        smooth = changed * (loss.sum() / changed.sum()) if changed.any() else loss
        lost += price * loss
        target += price * (CHANGE_SHARE * smooth + (1 - CHANGE_SHARE) * loss)
    # In units of a typical loss, the penalties mean the same for any scale of losses.
    unit = (lost**2).sum() / lost.sum() if lost.any() else 1.0
    return np.array([np.maximum(1 - target / unit, 0), target / unit])


def _prices(aims: Sequence[Aim], losses: Sequence[Array]) -> Array:
    """What a loss costs each claim: more if it can afford few, and if it is the first to bind."""
    budgets = np.array([aim.alpha * max(aim.members.sum(), 1) for aim in aims])
    strains = np.array([np.maximum(loss, 0).sum() for loss in losses]) / budgets
    scarcities = np.minimum(budgets.max() / budgets, MOST_PRICE)
    return scarcities * (strains / (strains.max() or 1)) ** 2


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
