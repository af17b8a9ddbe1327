"""The candidates of a frontier: the best of a method's lists for a few alphas, spread over cost."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from etcstat._base.arrays import Array, within
from etcstat._base.spacing import clear_of_unseen
from etcstat._data.record import Record, lengths_of
from etcstat._guarantee.counting import promised_columns, share_read
from etcstat._guarantee.fixed_sequence import rough_bounds
from etcstat._guarantee.losses import losses_at
from etcstat._guarantee.risks import Hypotheses, are_marginal, with_alpha
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.screening import (
    CandidateSequence,
    Method,
    Proposal,
    Screening,
    Suffixes,
    nothing,
)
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


def frontier_method(method: Method) -> Method:
    """The same method, proposing the points of a frontier in place of lists for one alpha."""
    return replace(
        method,
        propose=partial(_propose_points, method),
        n_screening=method.n_screening if method.propose else _few_rows,
        most_rows=MOST_ROWS,
        reads_bins=method.reads_bins and method.propose is not None,
    )


def fixed_steps_method(*, open_ended: bool) -> Method:
    """The frontier's rival. Only unequal lengths need screening rows."""
    size = _few_rows if open_ended else nothing
    return Method(name="fixed", propose=_fixed_steps, n_screening=size, most_rows=SINGLE_ROWS)


def _few_rows(n: int, hypotheses: Hypotheses, delta: float) -> int:
    """Enough to learn the scale of the scores, or the usual lengths."""
    return min(round(SINGLE_SCREENING_SHARE * n), SINGLE_ROWS)


def _propose_points(method: Method, screening: Screening) -> list[CandidateSequence]:
    """The candidates, which are single thresholds if the method has no proposer."""
    record, grid = screening.record, screening.grid
    if len(record) == 0 or record.n_steps == 1:
        return []
    n_points = int(np.clip(POINTS_PER_ROOT * np.sqrt(screening.n_test), FEWEST_POINTS, MOST_POINTS))
    if method.propose is None:
        return [CandidateSequence(_single_thresholds(record, grid, n_points))]
    screening = replace(screening, level=screening.level / n_points)
    fewer = screening.at_most(method.most_rows)
    pool: list[CandidateSequence] = []
    for alpha in _alphas_to_aim_at(screening):
        aimed = replace(fewer, hypotheses=with_alpha(screening.hypotheses, alpha))
        pool += map(_as_sequence, method.propose(aimed))
    if are_marginal(screening.hypotheses):
        pool.append(CandidateSequence(_single_thresholds(record, grid, n_points)))
    return _best_of(list(_merged(pool)), screening, n_points)


def _fixed_steps(screening: Screening) -> list[CandidateSequence]:
    """Rules that stop every sequence at one step, at even distances in the steps read."""
    record = screening.record
    lengths = np.array([record.n_steps]) if record.lengths is None else record.lengths
    if len(lengths) == 0:
        return []
    n_going_on = np.bincount(lengths - 1)[:0:-1].cumsum()[::-1]  # Past each step.
    read, firsts = n_going_on.cumsum(), np.arange(len(n_going_on))
    if len(read) > MOST_FIXED_STEPS:
        firsts = np.unique(np.searchsorted(read, np.linspace(0, read[-1], MOST_FIXED_STEPS)))
    return [
        CandidateSequence(np.where(np.arange(lengths.max()) >= firsts[:, None], -np.inf, np.inf))
    ]


def _alphas_to_aim_at(screening: Screening) -> list[float]:
    """From a little above what a rule without a loss could promise to near the boldest's risk."""
    record, risk = screening.record, screening.hypotheses[0].risk.name
    boldest = losses_at(record, risk, np.ones(len(record), int)).mean(dtype=np.float64)
    low = min(ABOVE_LOSSLESS * -np.log(screening.level) / max(screening.n_test, 1), 0.5)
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


def _as_sequence(proposal: Proposal) -> CandidateSequence:
    if not isinstance(proposal, Suffixes):
        return proposal
    stride = max(proposal.n_candidates // MOST_SUFFIXES, 1)
    starts = np.arange(proposal.last, proposal.first + 1, stride)
    is_kept = np.arange(len(proposal.thresholds)) >= starts[:, None]
    return CandidateSequence(np.where(is_kept, proposal.thresholds, np.inf), scorer=proposal.scorer)


def _merged(pool: Sequence[CandidateSequence]) -> Iterator[CandidateSequence]:
    """One list for each score and number of steps, so that each takes one pass to count."""
    alike: dict[tuple[int, int], list[CandidateSequence]] = {}
    for sequence in pool:
        if len(sequence.thresholds) > 0:
            kind = id(sequence.scorer), sequence.thresholds.shape[1]
            alike.setdefault(kind, []).append(sequence)
    for sequences in alike.values():
        rows = {row.tobytes(): row for sequence in sequences for row in sequence.thresholds}
        yield CandidateSequence(np.array(list(rows.values())), scorer=sequences[0].scorer)


def _best_of(
    pool: Sequence[CandidateSequence], screening: Screening, count: int
) -> list[CandidateSequence]:
    if not pool:
        return []
    alphas, costs = np.concatenate([_forecast(sequence, screening) for sequence in pool], axis=1)
    # Ties are kept: of several without a loss, the cheapest is the likeliest to be overfitted.
    order = np.lexsort((-costs, alphas))
    order = order[(alphas[order] < 1) & (costs[order] < 1)]
    best = order[costs[order] == np.minimum.accumulate(costs[order])].tolist()
    while len(best) > count:  # Drop the one whose neighbours are nearest to each other.
        del best[1 + np.argmin(costs[best[:-2]] - costs[best[2:]])]
    borders = np.cumsum([len(sequence.thresholds) for sequence in pool])[:-1]
    masks = np.split(np.isin(np.arange(len(costs)), best), borders)
    return [
        sequence._replace(thresholds=sequence.thresholds[mask])
        for sequence, mask in zip(pool, masks, strict=True)
        if mask.any()
    ]


def _forecast(sequence: CandidateSequence, screening: Screening) -> Array:
    """Each candidate's likely alpha, which is 1 if it would likely fail a claim, and its cost."""
    sample = Sample.of(screening.record).scored_by(sequence.scorer)
    hypotheses = screening.hypotheses
    ratio, alphas, costs = screening.n_test / len(sample), [], []
    for thresholds, all_sums in sequence.counted(sample, hypotheses, screening.open_ended):
        worst = []
        for hypothesis, sums in zip(hypotheses, all_sums, strict=True):
            on_test = Sums(*(ratio * field for field in sums))
            bounds = rough_bounds(on_test, hypothesis.test.sigmas(screening.level))
            promised = promised_columns(thresholds, hypothesis.control, sums.n.shape[1])
            worst.append(bounds.max(axis=1, where=promised, initial=0))
        for hypothesis, bound in zip(hypotheses[1:], worst[1:], strict=True):
            worst[0][bound > CLAIM_SLACK * hypothesis.alpha] = 1
        alphas.append(worst[0])
        costs.append(_costs(sample, thresholds, all_sums[0].n))
    return np.array([np.concatenate(alphas), np.concatenate(costs)])


def _costs(sample: Sample, thresholds: Array, halts: Array) -> Array:
    if (shares := share_read(sample.record, halts)) is not None:
        return shares
    return np.array([sample.time_and_cost(row, sample.halt_times(row))[1] for row in thresholds])
