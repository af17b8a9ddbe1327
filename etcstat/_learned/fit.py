"""Fit a scorer to screening rows: the log odds that stopping now is safe.

docs/methods.md explains the model. It starts from the confidence's rank, and shrinks towards it.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import islice, pairwise
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from etcstat._base.arrays import Array, within
from etcstat._base.spacing import clear_of_unseen
from etcstat._data.names import is_text, key
from etcstat._data.record import Groups, Record, lengths_of, select_rows
from etcstat._learned.replay import features_of, looked_up
from etcstat._learned.scorer import (
    LARGEST_ENTRY,
    N_LEVELS,
    Classes,
    Features,
    Scorer,
    Stage,
    can_be_class,
    feature_sizes,
)

MOST_STAGES = 16
MOST_CLASSES, LEAST_OF_A_CLASS = 32, 5

# Levels are evenly spaced normal scores, which keeps the surest rows well apart.
LEVELS_PER_SIGMA = 12
_QUANTILES = [NormalDist(N_LEVELS / 2, LEVELS_PER_SIGMA).cdf(i) for i in range(1, N_LEVELS)]

MOST_PRICE = 100.0  # Of a claim's loss, in losses of the claim that can afford the most.
NEUTRAL_WEIGHT = 0.1  # Where gains are needed, a stop without a loss is worth this much of one.

N_FOLDS, N_HATS = 4, 4
POINTS_PER_LOG_ODDS = 256

# The penalties on a coefficient's mean over the stages, and on each bend away from that mean.
RIDGE, BEND_RIDGE = 25.0, 8.0
GOLDEN_RATIO = (5**0.5 - 1) / 2

MOST_ITERATIONS, LONGEST_MOVE, TOLERANCE = 25, 1.5, 0.02


class Aim(NamedTuple):
    """A claim, as the fit sees it."""

    losses: Array  # (n, T)
    members: Array  # (n,) booleans
    alpha: float  # The highest risk that is likely to pass. At 0, only gains pay for losses.


class Fit(NamedTuple):
    scorer: Scorer
    out_of_fold: Array  # (n, T): each row's scores from a fit to the other folds.


def fit_scorer(record: Record, aims: Sequence[Aim]) -> Fit | None:
    """The fit, or None if these rows have no loss to learn from."""
    n, lengths = len(record), lengths_of(record)
    groups = np.arange(n) if record.groups is None else Groups(record.groups).codes
    if groups.max(initial=0) < N_FOLDS - 1 or lengths.max() == 1:
        return None
    bounds = _stage_bounds(int(lengths.max()) - 1)
    # A row's neighbouring steps say much the same, so one step of each stage will do.
    phases = np.arange(n) * GOLDEN_RATIO % 1
    columns = bounds[:-1, None] + (phases * np.diff(bounds)[:, None]).astype(np.int64)
    can_stop = columns < lengths - 1
    safe, unsafe = _weights(record, aims, columns) * can_stop * (MOST_STAGES / len(columns)) ** 0.5
    if not unsafe.any():
        return None

    is_early = within(lengths - 1, record.n_steps)
    classes = () if record.predictions is None else _classes(record.predictions, is_early, groups)
    edges = _edges(record.confidence, is_early, bounds)
    stage_of = np.searchsorted(bounds[:-1], np.arange(record.n_steps), side="right") - 1
    features = features_of(record, stage_of, edges, Classes(classes, keyed=True))
    bases = _bases(len(classes))
    terms = _terms(features[np.arange(n), columns], bases)
    means = (can_stop[:, None] @ terms)[:, 0] / np.maximum(can_stop.sum(axis=1), 1)[:, None]
    terms -= means[:, None]
    terms[..., 0] = 1
    # A group stays in one fold, or its other rows would flatter each row's score.
    folds = [np.flatnonzero(groups % N_FOLDS == fold) for fold in range(N_FOLDS)]
    curves = _curves(bounds)
    offsets = np.log((safe.sum(axis=1) + 0.5) / (unsafe.sum(axis=1) + 0.5))
    data = [Fold(*(part.take(rows, axis=1) for part in (terms, safe, unsafe))) for rows in folds]
    fits = fit_folds(data, offsets, curves, *_prior(curves.shape[1], terms.shape[2]))
    constants = offsets + fits[..., 0] - (fits * means).sum(axis=-1)
    tables, *others = (_tables(bases, *fit) for fit in zip(fits, constants, strict=True))

    out_of_fold = np.empty(record.confidence.shape, np.float32)
    for rows, other in zip(folds, others, strict=True):
        part = select_rows(record, rows)
        out_of_fold[rows] = looked_up(part, features[rows], stage_of, other)
    stages = (
        Stage(start + 1, edges[i], Features(*(table[i].tolist() for table in tables)))
        for i, start in enumerate(bounds[:-1].tolist())
    )
    spellings = "merged" if _keys_merge(record) else "keyed"
    return Fit(Scorer(tuple(stages), classes, spellings), out_of_fold)


@cache
def _bases(n_classes: int) -> Features[Array]:
    """For each feature, what each of its values adds to each term of the regression.

    The first two terms are a constant and the level. The larger a term, the less it is penalised.
    """
    sizes = feature_sizes(n_classes)
    sigmas, held = (np.arange(N_LEVELS) - N_LEVELS / 2) / LEVELS_PER_SIGMA, np.arange(sizes.held)
    terms: list[dict[str, Array]] = [
        {},
        {"level": sigmas},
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


def _terms(features: Array, bases: Features[Array]) -> Array:
    """The (stages, n, terms) values of the terms, from the (stages, n, features) of some cells."""
    terms = np.zeros((*features.shape[:2], bases.level.shape[1]))
    for index, basis in enumerate(bases):
        terms += basis.take(features[..., index], axis=0)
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


def _tables(bases: Features[Array], coefficients: Array, constants: Array) -> Features[Array]:
    """For each feature, the (stages, values) integers that stand for its share of the log odds."""
    log_odds = [coefficients @ basis.T for basis in bases]
    log_odds[0] += constants[:, None]
    points = (np.rint(POINTS_PER_LOG_ODDS * table) for table in log_odds)
    return Features(*(one.clip(-LARGEST_ENTRY, LARGEST_ENTRY).astype(np.int64) for one in points))


# The layout of a scorer: its stages, their edges, and the classes to tell apart.


def _stage_bounds(n_columns: int) -> Array:
    """The first column of each stage, then the end. Early stages are short: much changes there."""
    n_stages = min(n_columns, MOST_STAGES)
    index = np.arange(n_stages + 1)
    return index + (n_columns - n_stages) * index**2 // n_stages**2


def _keys_merge(record: Record) -> bool:
    """Whether two of the recorded answers, or one and a missing answer, have one key."""
    if record.predictions is None or not is_text(record.predictions):
        return False
    answers = {"", *record.predictions[within(lengths_of(record), record.n_steps)].tolist()}
    return len(set(map(key, answers))) < len(answers)


def _edges(confidence: Array, can_stop: Array, bounds: Array) -> list[tuple[float, ...]]:
    """For each stage, the edges between its levels."""
    gaps = [_gaps(confidence[:, a:b][can_stop[:, a:b]]) for a, b in pairwise(bounds.tolist())]
    edges = iter(clear_of_unseen(*np.hstack(gaps)).tolist())
    return [tuple(islice(edges, gap.shape[1])) for gap in gaps]


def _gaps(confidences: Array) -> Array:
    """Both sides of the gap nearest each quantile. A block of ties gets the level of its middle."""
    values, counts = np.unique(confidences.astype(np.float64), return_counts=True)
    middles = (counts.cumsum() - counts / 2) / len(confidences)
    above = np.maximum(np.searchsorted(middles, _QUANTILES), int(values[0] == -np.inf))
    above = above[above < len(values)]
    return np.array([np.append(-np.inf, values)[above], values[above]])


def _classes(predictions: Array, can_stop: Array, groups: Array) -> tuple[str | float, ...]:
    """The answers that the most groups give. A row may be a group of its own."""
    is_new = can_stop.copy()
    is_new[:, 1:] &= predictions[:, 1:] != predictions[:, :-1]
    rows, answers = is_new.nonzero()[0].tolist(), predictions[is_new].tolist()
    spellings: dict[Any, Any] = {None: None}  # The first of each key stands for all.
    as_class = {one: spellings.setdefault(key(one), one) for one in dict.fromkeys(answers)}
    # For each row, the answers that it gave, in order of first appearance.
    pairs = dict.fromkeys(zip(rows, map(as_class.get, answers), strict=True))
    given: list[tuple[int, Any]] = [pair for pair in pairs if can_be_class(pair[1])]
    if _are_numbered_by_row(given):
        return ()
    group_of = groups.tolist()
    by_group = dict.fromkeys((group_of[row], answer) for row, answer in given)
    common = Counter(answer for _, answer in by_group).most_common(MOST_CLASSES)
    return tuple(sorted(answer for answer, count in common if count >= LEAST_OF_A_CLASS))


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


# The targets: how much each chosen cell, of shape (stages, rows), counts as safe and as unsafe.


def _weights(record: Record, aims: Sequence[Aim], columns: Array) -> Array:
    """How much each chosen cell counts as safe and as unsafe. Each claim prices its own losses."""
    cells = np.arange(len(record)), columns
    losses = [aim.losses[cells] * aim.members.astype(np.float64) for aim in aims]
    lost, gained = np.zeros((2, *columns.shape))
    for aim, signed, price in zip(aims, losses, _prices(aims, losses), strict=True):
        lost += price * np.maximum(signed, 0)
        if aim.alpha == 0:
            gained += price * np.maximum(-signed, 0)
    # In units of a typical loss, the penalties mean the same for any scale of losses.
    unit = (lost**2).sum() / lost.sum() if lost.any() else 1.0
    safe = np.maximum(1 - lost / unit, 0)
    if gained.any():
        safe = NEUTRAL_WEIGHT * safe + gained / unit
    return np.array([safe, lost / unit])


def _prices(aims: Sequence[Aim], losses: Sequence[Array]) -> Array:
    """What a loss costs each claim: more if it can afford few, and if it is the first to bind."""
    budgets = np.array(list(map(_budget, aims, losses)))
    strains = np.array([np.maximum(loss, 0).sum() for loss in losses]) / budgets
    scarcities = np.minimum(budgets.max() / budgets, MOST_PRICE)
    return scarcities * (strains / (strains.max() or 1)) ** 2


def _budget(aim: Aim, losses: Array) -> float:
    """About the sum of the losses that a claim can afford, given those of the chosen cells."""
    if aim.alpha == 0:
        return float(np.maximum(-losses, 0).sum(axis=1).max()) + 1
    return aim.alpha * max(int(aim.members.sum()), 1)


# Ridge logistic regression whose coefficients change smoothly from stage to stage.


class Fold(NamedTuple):
    """One cell for each stage and row."""

    terms: Array  # (stages, rows, terms)
    safe: Array  # (stages, rows): the weight of the cell as a safe stop,
    unsafe: Array  # and as an unsafe one.


def fit_folds(
    folds: Sequence[Fold], offsets: Array, curves: Array, centre: Array, penalty: Array
) -> Array:
    """The (stages, terms) coefficients of the log odds of safety: on all folds, then without each.

    They are ``curves @ weights``, for (stages, curves) curves. The (curves, terms) weights are
    pulled towards `centre` by `penalty`. A stage's log odds also get its entry of `offsets`.
    """
    weights, ridge = centre.ravel() / 2, np.diag(penalty.ravel())
    for _ in range(MOST_ITERATIONS):
        coefficients = curves @ weights.reshape(centre.shape)
        parts = [_derivatives(fold, offsets, curves, coefficients) for fold in folds]
        gradient = sum(part[0] for part in parts) + ridge @ (weights - centre.ravel())
        hessian = sum(part[1] for part in parts) + ridge
        move, start = np.linalg.solve(hessian, gradient), weights
        weights = weights - move / max(1, abs(move).max() / LONGEST_MOVE)
        if abs(move).max() < TOLERANCE:
            break
    # Leaving a fold out moves the optimum so little that one more Newton step finds it.
    without = [start - np.linalg.solve(hessian - h, gradient - g) for g, h in parts]
    return curves @ np.reshape([weights, *without], (-1, *centre.shape))


def _derivatives(
    fold: Fold, offsets: Array, curves: Array, coefficients: Array
) -> tuple[Array, Array]:
    """The gradient and the Hessian of the fold's log loss, in the flattened weights."""
    log_odds = (fold.terms @ coefficients[..., None])[..., 0] + offsets[:, None]
    chance, weight = (1 + np.tanh(log_odds / 2)) / 2, fold.safe + fold.unsafe
    gradient = curves.T @ ((weight * chance - fold.safe)[:, None] @ fold.terms)[:, 0]
    curvature = weight * chance * (1 - chance)
    by_stage = (fold.terms * curvature[..., None]).swapaxes(1, 2) @ fold.terms
    hessian = np.tensordot(curves[:, :, None] * curves[:, None], by_stage, axes=(0, 0))
    return gradient.ravel(), hessian.swapaxes(1, 2).reshape(gradient.size, gradient.size)
