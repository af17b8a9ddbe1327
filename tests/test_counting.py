"""The counting and screening kernels, and each shortcut, against counting one by one."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from etcstat import StoppingRule
from etcstat._guarantee import counting, kernels
from etcstat._guarantee.sample import Sample, exactly_summable
from etcstat._propose import paper
from tests import naive
from tests.strategies import SCORES, generators, samples


def assert_counted(sample, batches):
    """Check each candidate's counts, and return the candidates."""
    candidates = []
    for batch in batches:
        for thresholds, *counts in zip(*batch, strict=True):
            assert_array_equal(counts, naive.counts(sample, thresholds)[:, -len(counts[0]) :])
            candidates.append(thresholds.tolist())
    return candidates


@given(samples(), generators)
def test_halt_times(sample, rng):
    thresholds = rng.choice(SCORES, sample.confidence.shape[1])
    expected = naive.halt_times(sample, thresholds)
    assert_array_equal(sample.halt_times(thresholds), expected)
    in_numpy = StoppingRule(thresholds).halt_times(sample.confidence, lengths=sample.lengths)
    assert_array_equal(in_numpy[sample.rows], expected)


@given(samples(), generators, st.sampled_from([1, 3, counting.BATCH + 1]), st.integers(1, 7))
def test_count_each(sample, rng, n_candidates, width):
    candidates = rng.choice(SCORES, (n_candidates, width))
    candidates[:, -1] = np.inf
    assert assert_counted(sample, counting.count_each(sample, candidates)) == candidates.tolist()


@given(samples(least_steps=2), generators)
def test_count_suffixes(sample, rng):
    width = sample.confidence.shape[1]
    thresholds = rng.choice(SCORES, width)
    first = rng.integers(width - 1)
    starts = range(first, rng.integers(-1, first + 1), -1)
    expected = [[np.inf] * start + thresholds[start:].tolist() for start in starts]
    assert assert_counted(sample, counting.count_suffixes(sample, thresholds, starts)) == expected


def test_count_suffixes_across_batches(monkeypatch):
    monkeypatch.setattr(counting, "SUFFIX_BATCH_CELLS", 0)
    rng, width = np.random.default_rng(0), 2 * counting.BATCH + 5
    losses = (rng.random((9, width)) < 0.3).astype(np.int8)
    losses[:, -1] = 0
    sample = Sample(rng.random((9, width)), losses, np.full(9, width), None, np.arange(9))
    batches = counting.count_suffixes(sample, np.full(width, 0.9), range(width - 2, -1, -1))
    assert len(assert_counted(sample, batches)) == width - 1


@given(samples())
def test_single_thresholds_on_a_grid(sample):
    candidates = assert_counted(sample, counting.count_single_thresholds(sample, SCORES[:-1]))
    assert [candidate[0] for candidate in candidates] == SCORES[-2::-1].tolist()


@given(samples())
def test_single_thresholds_without_a_grid_miss_no_change(sample):
    listed = np.array(assert_counted(sample, counting.count_single_thresholds(sample, None)))[:, 0]
    assert listed[0] == np.inf
    assert (listed[1:] < listed[:-1]).all()
    width = sample.confidence.shape[1]
    for value in [*np.unique(sample.confidence), 1e300, 0.4]:
        stands_for_it = listed[listed >= value].min()
        counts = [naive.counts(sample, [float(v)] * width)[:, -1] for v in (value, stands_for_it)]
        assert_array_equal(*counts)


@given(samples(), st.sampled_from(SCORES))
def test_next_score_above(sample, value):
    usable = [float(s) for r in sample.rows for s in sample.confidence[r, : sample.lengths[r] - 1]]
    found = kernels.next_score_above(sample.confidence, sample.lengths, sample.rows, value)
    assert_array_equal(found, min((s for s in usable if s > value), default=np.nan))


@given(
    samples(),
    st.lists(st.sampled_from(SCORES[:-1]) | st.floats(max_value=1e308), min_size=1, unique=True),
    st.integers(0, 3),
)
def test_bins_by_step(sample, grid, first):
    steps = np.arange(first, sample.confidence.shape[1] - 1)
    bins, losses = paper.by_step(sample, np.sort(grid), range(first, first + len(steps)))
    cells, can_stop = np.ix_(sample.rows, steps), steps < sample.lengths[sample.rows, None] - 1
    reached = (sample.confidence[cells][..., None] >= np.array(grid)).sum(axis=2)
    assert_array_equal(bins.T, reached * can_stop)
    assert_array_equal(losses.T, sample.losses[cells])


def test_bins_at_and_beside_each_value_of_a_large_grid():
    grid = np.arange(1001) / 1000
    scores = np.array([np.nextafter(grid, -1), grid, np.nextafter(grid, 2), grid]).T.copy()
    sample = Sample(
        scores, np.zeros(scores.shape, np.int8), np.full(1001, 4), None, np.arange(1001)
    )
    assert_array_equal(paper.by_step(sample, grid, range(3))[0], np.arange(1001) + np.c_[[0, 1, 1]])


@given(samples(), st.sampled_from([0.1, 0.25, 0.5]), st.integers(0, 6), st.sampled_from([2, 48]))
def test_screen(sample, alpha, lowest, steps_at_once):
    grid = SCORES[lowest:-1]
    with patch.object(paper, "STEPS_AT_ONCE", steps_at_once):
        screened, _ = paper.propose(sample, sample.confidence.shape[1], alpha, grid)
    assert_array_equal(screened, naive.screen(sample, grid, alpha))


def test_fractional_losses_round_up_and_sum_alike_in_any_order():
    rng = np.random.default_rng(0)
    losses = rng.random((5000, 2)) ** 8 * [1, 0]
    rounded = exactly_summable(losses)
    assert (losses <= rounded).all()
    assert (rounded - losses <= 2**-24).all()
    sample = Sample(losses, rounded, np.full(5000, 2), None, np.arange(5000))
    sums = [
        next(counting.count_each(replace(sample, rows=rows), np.zeros((1, 2)))).losses
        for rows in (sample.rows, rng.permutation(5000))
    ]
    assert_array_equal(*sums)
