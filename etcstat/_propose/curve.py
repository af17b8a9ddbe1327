"""The candidates of a frontier: the best of a method's lists for a few alphas, spread over cost."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from etcstat._base.arrays import Array, within
from etcstat._base.spacing import clear_of_unseen
from etcstat._data.record import Record, lengths_of
from etcstat._guarantee.claims import Check, are_marginal
from etcstat._guarantee.columns import promised_columns, share_read, width_for
from etcstat._guarantee.counting import count_each
from etcstat._guarantee.edge import rough_bounds
from etcstat._guarantee.losses import losses_at
from etcstat._guarantee.proposals import Brief, Ladder, Proposal, Proposer, Screening, Suffixes
from etcstat._guarantee.sample import Sample
from etcstat.pvalues._sums import Sums

# Points may lie about as close in cost as the test rows can tell costs apart.
POINTS_PER_ROOT, FEWEST_POINTS, MOST_POINTS = 0.6, 16, 64
MOST_SUFFIXES = MOST_FIXED_STEPS = 32
MOST_ROWS = 20_000
# A list for one alpha has good rules for others within about this ratio of it.
ALPHA_RATIO, MOST_ALPHAS = 2.0, 6
ABOVE_LOSSLESS, BELOW_BOLDEST, HIGHEST_AIM = 5.0, 0.5, 0.2
CLAIM_SLACK = 1.1  # A forecast a little above a claim's alpha may still pass.
SINGLE_SCREENING_SHARE, SINGLE_ROWS = 0.1, 1000


def rows_to_screen_single(n: int) -> int:
    """Single thresholds need screening rows only to learn the scale of the scores."""
    return min(round(SINGLE_SCREENING_SHARE * n), SINGLE_ROWS)


def propose_points(propose: Proposer | None, screening: Screening, brief: Brief) -> list[Ladder]:
    """Ladders that hold the candidates. Without `propose`, they are single thresholds."""
    record = screening.record(MOST_ROWS)
    if record.n_steps == 1:
        return []
    n_points = int(np.clip(POINTS_PER_ROOT * np.sqrt(brief.n_test), FEWEST_POINTS, MOST_POINTS))
    if propose is None:
        return [Ladder(_single_thresholds(record, brief.grid, n_points))]
    main, *others = (check.at_level(check.test.delta / n_points) for check in brief.checks)
    brief = replace(brief, checks=(main, *others))
    pool: list[Ladder] = []
    for alpha in _alphas_to_aim_at(record, main, brief.n_test):
        aimed = replace(brief, checks=(main.at_alpha(alpha), *others))
        pool += map(_as_ladder, propose(screening, aimed))
    if are_marginal(brief.checks):
        pool.append(Ladder(_single_thresholds(record, brief.grid, n_points)))
    return _best_of(list(_merged(pool)), Sample.of(record), brief, n_points)


def fixed_steps(lengths: Array) -> Ladder:
    """Rules that stop every sequence at one step, at even distances in the steps read."""
    read = np.bincount(lengths - 1)[:0:-1].cumsum()[::-1].cumsum()
    firsts = np.arange(len(read))
    if len(read) > MOST_FIXED_STEPS:
        firsts = np.unique(np.searchsorted(read, np.linspace(0, read[-1], MOST_FIXED_STEPS)))
    return Ladder(np.where(np.arange(lengths.max()) >= firsts[:, None], -np.inf, np.inf))


def _alphas_to_aim_at(record: Record, main: Check, n_test: int) -> list[float]:
    """From a little above what a rule without a loss could promise to near the boldest's risk."""
    boldest = losses_at(record, main.risk.name, np.ones(len(record), int)).mean(dtype=np.float64)
    low = min(ABOVE_LOSSLESS * -np.log(main.test.delta) / max(n_test, 1), 0.5)
    high = max(min(BELOW_BOLDEST * boldest, HIGHEST_AIM), low)
    count = min(1 + round(np.log(high / low) / np.log(ALPHA_RATIO)), MOST_ALPHAS)
    return list(map(float, np.geomspace(low, high, count)))


def _single_thresholds(record: Record, grid: Array | None, count: int) -> Array:
    """Quantiles of the highest score so far, which are at even distances in the steps read."""
    record_highs = np.fmax.accumulate(record.confidence[:SINGLE_ROWS], axis=1, dtype=np.float64)
    highs = record_highs[within(lengths_of(record)[:SINGLE_ROWS] - 1, record.n_steps)]
    highs = np.sort(np.append(highs[~np.isnan(highs)], -np.inf))
    upper = np.unique(highs[((len(highs) - 1) * np.arange(1, count) / count).astype(int)])
    upper = upper[upper > -np.inf]
    values = np.append(-np.inf, clear_of_unseen(highs[np.searchsorted(highs, upper) - 1], upper))
    if grid is not None:
        values = np.unique(grid[np.minimum(np.searchsorted(grid, values), len(grid) - 1)])
    return np.repeat(values[::-1, None], record.n_steps, axis=1)


def _as_ladder(proposal: Proposal) -> Ladder:
    if not isinstance(proposal, Suffixes):
        return proposal
    starts = np.arange(proposal.first, proposal.last - 1, -1)
    starts = starts[::-1][:: max(len(starts) // MOST_SUFFIXES, 1), None]
    is_kept = np.arange(len(proposal.thresholds)) >= starts
    return Ladder(np.where(is_kept, proposal.thresholds, np.inf), scorer=proposal.scorer)


def _merged(pool: Sequence[Ladder]) -> Iterator[Ladder]:
    """One ladder for each score and number of steps, so that each takes one pass to count."""
    alike: dict[tuple[int, int], list[Ladder]] = {}
    for ladder in pool:
        if len(ladder.thresholds) > 0:
            alike.setdefault((id(ladder.scorer), ladder.thresholds.shape[1]), []).append(ladder)
    for ladders in alike.values():
        rows = {row.tobytes(): row for ladder in ladders for row in ladder.thresholds}
        yield Ladder(np.array(list(rows.values())), scorer=ladders[0].scorer)


def _best_of(pool: Sequence[Ladder], sample: Sample, brief: Brief, count: int) -> list[Ladder]:
    if not pool:
        return []
    alphas, costs = np.concatenate([_forecast(ladder, sample, brief) for ladder in pool], axis=1)
    # Ties are kept: of several without a loss, the cheapest is the likeliest to be overfitted.
    order = np.lexsort((-costs, alphas))
    order = order[(alphas[order] < 1) & (costs[order] < 1)]
    best = order[costs[order] == np.minimum.accumulate(costs[order])].tolist()
    while len(best) > count:  # Drop the one whose neighbours are nearest to each other.
        del best[1 + np.argmin(costs[best[:-2]] - costs[best[2:]])]
    borders = np.cumsum([len(ladder.thresholds) for ladder in pool])[:-1]
    masks = np.split(np.isin(np.arange(len(costs)), best), borders)
    return [
        ladder._replace(thresholds=ladder.thresholds[mask])
        for ladder, mask in zip(pool, masks, strict=True)
        if mask.any()
    ]


def _forecast(ladder: Ladder, sample: Sample, brief: Brief) -> Array:
    """Each candidate's likely alpha, which is 1 if it would likely fail a claim, and its cost."""
    sample, ratio = sample.scored_by(ladder.scorer), brief.n_test / len(sample)
    n_steps, alphas, costs = ladder.thresholds.shape[1], [], []
    width = width_for(n_steps, sample.record.n_steps, open_ended=brief.open_ended)
    for thresholds, tallies in count_each(sample, brief.checks, ladder.thresholds, width):
        worst = []
        for check, counts in zip(brief.checks, tallies, strict=True):
            bounds = rough_bounds(Sums(*(ratio * sums for sums in counts)), check.test.sigmas)
            promised = promised_columns(thresholds, check.claim.control, width)
            worst.append(bounds.max(axis=1, where=promised, initial=0))
        for check, bound in zip(brief.checks[1:], worst[1:], strict=True):
            worst[0][bound > CLAIM_SLACK * check.claim.alpha] = 1
        alphas.append(worst[0])
        costs.append(_costs(sample, thresholds, tallies[0].n))
    return np.array([np.concatenate(alphas), np.concatenate(costs)])


def _costs(sample: Sample, thresholds: Array, halts: Array) -> Array:
    if (shares := share_read(sample.record, halts)) is not None:
        return shares
    return np.array([sample.time_and_cost(sample.halt_times(row))[1] for row in thresholds])
