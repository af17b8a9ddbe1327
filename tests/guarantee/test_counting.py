"""The counting and screening kernels, and each shortcut, against counting one by one."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from etcstat import StoppingRule
from etcstat._data.record import replaced
from etcstat._guarantee import counting
from etcstat._guarantee.counting import count_single
from etcstat._guarantee.sample import Sample, exactly_summable
from etcstat._propose import paper
from etcstat.pvalues._betting import MIXTURE_BETS
from etcstat.pvalues._significance import BinomialTest, MixtureTest
from etcstat.pvalues._sums import fields_of, sums_of_losses
from tests import naive
from tests.strategies import SCORES, binned_rows, generators, hypotheses_for, sample_of, samples


def assert_counted(sample, count, *arguments):
    """Check each candidate's counts, and return the candidates.

    One claim has all rows and a test with bets. The other has a cohort and a test without.
    """
    cohorts = np.arange(len(sample.record)) % 3
    sample = Sample(replaced(sample.record, cohorts=cohorts), sample.rows)
    members = [sample, sample.part(sample.rows % 3 == 1)]
    candidates = []
    main, further = hypotheses_for(sample, [None, 1])
    hypotheses = replace(main, test=MixtureTest(signed=True)), replace(further, test=BinomialTest())
    for batch in count(sample, hypotheses, *arguments):
        for index, thresholds in enumerate(batch.thresholds):
            for rows, sums, bets in zip(members, batch.sums, [MIXTURE_BETS, ()], strict=True):
                counts = np.array(fields_of(sums.at(index)))
                expected = naive.counts(rows, thresholds, bets)
                assert_array_equal(counts, expected[:, -counts.shape[1] :])
            candidates.append(thresholds.tolist())
    return candidates


@given(samples(), generators)
def test_halt_times(sample, rng):
    record = sample.record
    thresholds = rng.choice(SCORES, record.n_steps)
    expected = naive.halt_times(sample, thresholds)
    assert_array_equal(sample.halt_times(thresholds), expected)
    in_numpy = StoppingRule(thresholds).halt_times(record.confidence, lengths=record.lengths)
    assert_array_equal(in_numpy[sample.rows], expected)


@given(samples(), generators, st.sampled_from([1, 3, counting.BATCH + 1]), st.integers(1, 7))
def test_count_each(sample, rng, n_candidates, width):
    candidates = rng.choice(SCORES, (n_candidates, width))
    candidates[:, -1] = np.inf
    assert assert_counted(sample, counting.count_each, candidates, width) == candidates.tolist()


@given(samples(), generators, st.sampled_from([8, 15, counting.BATCH]), st.integers(1, 7))
def test_count_nested(sample, rng, n_candidates, width):
    candidates = np.sort(rng.choice(SCORES, (n_candidates, width)), axis=0)[::-1]
    candidates[:, -1] = np.inf
    assert counting._kernel_for(candidates)[0] is counting.tally_nested
    assert assert_counted(sample, counting.count_each, candidates, width) == candidates.tolist()


def test_count_nested_on_more_rows_than_it_takes_at_once():
    rng, shape = np.random.default_rng(0), (2 * counting.ROWS_AT_ONCE + 1, 3)
    losses = (rng.random(shape) < 0.3) * np.float32([1, 1, 0])
    sample = sample_of(rng.choice([*SCORES, np.nan], shape), losses)
    assert_counted(sample, counting.count_each, SCORES[::-1, None].repeat(3, axis=1), 3)


@given(samples(least_steps=2), generators)
def test_count_suffixes(sample, rng):
    width = sample.record.n_steps
    thresholds = rng.choice(SCORES, width)
    first = rng.integers(width - 1)
    starts = range(first, rng.integers(-1, first + 1), -1)
    expected = [[np.inf] * start + thresholds[start:].tolist() for start in starts]
    assert assert_counted(sample, counting.count_suffixes, thresholds, starts) == expected


def test_count_suffixes_across_batches_and_blocks(monkeypatch):
    monkeypatch.setattr(counting, "SUFFIX_BATCH_CELLS", 0)
    monkeypatch.setattr(counting, "BATCH", 8)
    monkeypatch.setattr("etcstat._guarantee.sample.CHUNK_CELLS", 50)
    rng, width = np.random.default_rng(0), 21
    losses = (rng.random((9, width)) < 0.3) & (np.arange(width) < width - 1)
    sample, starts = sample_of(rng.random((9, width)), losses), range(width - 2, -1, -1)
    assert len(assert_counted(sample, counting.count_suffixes, np.full(width, 0.9), starts)) == 20


@given(samples())
def test_single_thresholds_on_a_grid(sample):
    candidates = assert_counted(sample, count_single, SCORES[:-1])
    assert [candidate[0] for candidate in candidates] == SCORES[-2::-1].tolist()


@pytest.mark.parametrize("batch", [1, 7, 1000])
def test_single_thresholds_across_batches_on_any_fractions(batch, monkeypatch):
    monkeypatch.setattr(counting, "SINGLE_BATCH", batch)
    rng = np.random.default_rng(0)
    sample = sample_of(rng.random((12, 5)), rng.uniform(-1, 1, (12, 5)) * [1, 1, 1, 1, 0])
    assert len(assert_counted(sample, count_single, None)) > 20


@given(samples())
def test_single_thresholds_without_a_grid_miss_no_change(sample):
    listed = np.array(assert_counted(sample, count_single, None))[:, 0]
    assert listed[0] == np.inf
    assert (listed[1:] < listed[:-1]).all()
    width = sample.record.n_steps
    for value in [*np.unique(sample.record.confidence), 1e300, 0.4]:
        stands_for_it = listed[listed >= value].min()
        counts = [naive.counts(sample, [float(v)] * width)[:, -1] for v in (value, stands_for_it)]
        assert_array_equal(*counts)


@given(samples(), st.sampled_from(SCORES), st.integers(1, 5))
def test_least_scores(sample, lowest, size):
    confidence, lengths = sample.record.confidence, sample.record.lengths
    usable = {float(score) for row in sample.rows for score in confidence[row, : lengths[row] - 1]}
    least = np.full(size, np.nan)
    counting.least_scores(confidence, sample.rows, lengths[sample.rows], lowest, least)
    assert_array_equal(least, [*sorted(s for s in usable if s >= lowest), *[np.nan] * size][:size])


def bins_by_step(sample, grid, steps):
    bins, losses, _ = binned_rows(sample, grid)
    return bins[steps], losses[steps]


@given(
    samples(),
    st.lists(st.sampled_from(SCORES[:-1]) | st.floats(max_value=1e308), min_size=1, unique=True),
    st.integers(0, 3),
)
def test_bins_by_step(sample, grid, first):
    record, steps = sample.record, np.arange(first, sample.record.lengths[sample.rows].max() - 1)
    bins, losses = bins_by_step(sample, np.sort(grid), steps)
    cells, can_stop = np.ix_(sample.rows, steps), steps < record.lengths[sample.rows, None] - 1
    reached = (record.confidence[cells][..., None] >= np.array(grid)).sum(axis=2)
    assert_array_equal(bins.T, reached * can_stop)
    assert_array_equal(losses.T, record.losses()[cells])


def test_bins_at_and_beside_each_value_of_a_large_grid():
    grid = np.arange(1001) / 1000
    scores = np.array([np.nextafter(grid, -1), grid, np.nextafter(grid, 2), grid]).T.copy()
    bins, _ = bins_by_step(sample_of(scores, np.zeros(scores.shape, bool)), grid, range(3))
    assert_array_equal(bins, np.arange(1001) + np.c_[[0, 1, 1]])


@given(samples(), st.sampled_from([0.1, 0.25, 0.5]), st.integers(0, 6))
def test_screen(sample, alpha, lowest):
    grid = SCORES[lowest:-1]
    screened = paper.screened_thresholds(binned_rows(sample, grid), alpha, grid)
    assert_array_equal(screened, naive.screen(sample, grid, alpha))


def test_fractional_losses_round_up_and_sum_alike_in_any_order(monkeypatch):
    rng = np.random.default_rng(0)
    losses = rng.random((5000, 2)) ** 8 * [1, 0]
    rounded = exactly_summable(losses)
    assert (losses <= rounded).all()
    assert (rounded - losses <= 2**-24).all()
    sample = sample_of(losses, losses)
    monkeypatch.setattr("etcstat._guarantee.sample.CELLS_WORTH_A_THREAD", 1000)

    def overall(rows):
        counted = counting.count_each(rows, hypotheses_for(sample), np.zeros((1, 2)), 2)
        return next(counted).sums[0].at((0, -1))

    sums = overall(sample)
    for same in (
        overall(sample.part(rng.permutation(5000))),
        overall(replace(sample, workers=3)),
        sums_of_losses(losses[::-1, 0], MIXTURE_BETS, signed=False),
    ):
        assert_array_equal(fields_of(same), fields_of(sums))
    assert 0 < sums.square_sum - (losses**2).sum() <= 5000 * 2**-22
    rounded_off = np.log1p(-MIXTURE_BETS[:, None] * losses[:, 0]).sum(axis=1) - sums.log_sums
    assert ((rounded_off > 0) & (rounded_off < 5000 * 2**-22)).all()
