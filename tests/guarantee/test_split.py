"""The split, its seed, and ordered rows."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from scipy import stats

from etcstat import Traces, calibrate, frontier, least_alpha
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.split import digest, split
from tests.helpers import one_decision, propose_with, words
from tests.strategies import generators, samples


def screening_rows(traces, size=50, seed=0):
    screened, tested = split(Sample.of(traces), size, np.random.default_rng(seed))
    assert sorted([*screened.rows, *tested.rows]) == list(range(len(traces)))
    return screened.rows.tolist()


def test_every_subset_is_equally_likely_for_one_seed(fashion):
    subsets = Counter(
        frozenset(screening_rows(fashion[at : at + 5], 2)) for at in range(0, 5000, 5)
    )
    assert len(subsets) == 10
    assert stats.chisquare(list(subsets.values())).pvalue > 0.001


@given(samples(), generators)
def test_the_digest_is_the_same_for_every_order(sample, rng):
    traces = sample.record
    assert digest(traces[rng.permutation(len(traces))]) == digest(traces)


def test_the_split_stays_put_while_labels_arrive_and_files_change_hands(fashion):
    confidence, predictions = fashion.confidence[:500].astype(np.float32), fashion.predictions[:500]
    lengths = 10 + np.arange(500) % 19
    is_unread = np.arange(28) >= lengths[:, None] - 1
    expected = screening_rows(Traces(confidence, predictions, lengths=lengths))
    for same in (
        Traces(confidence, predictions, fashion.labels[:500], lengths=lengths),
        Traces(confidence.astype(str).astype(float), predictions, lengths=lengths),
        Traces(np.where(is_unread, 0.5, confidence), predictions, lengths=lengths),
    ):
        assert screening_rows(same) == expected
    assert screening_rows(Traces(confidence**2, predictions, lengths=lengths)) != expected


def test_ordered_rows_need_a_drawn_seed_if_the_confidence_is_constant():
    losses = np.arange(400) < 40
    for draw in (
        lambda traces: calibrate(traces, alpha=0.1),
        lambda traces: calibrate(traces, alpha=0.1, method="paper"),
        lambda traces: frontier(traces),
        lambda traces: traces.split(0.5),
    ):
        with pytest.raises(ValueError, match=r"order of their losses.*seed=None"):
            draw(one_decision(losses))
    calibrate(one_decision(losses), alpha=0.1, seed=None)
    calibrate(one_decision(losses), alpha=0.1, control="marginal", method="single")
    calibrate(one_decision(np.random.default_rng(0).permutation(losses)), alpha=0.1)


def test_like_rows_within_groups_are_no_order(fashion):
    rows = np.arange(600).repeat(5)
    part = fashion[rows]
    traces = Traces(part.confidence, part.predictions, part.labels, groups=rows)
    assert calibrate(traces, alpha=0.1, method="paper").n_test == 300


def test_labels_that_arrive_from_the_top_are_no_order():
    early = np.random.default_rng(0).integers(2, size=400)
    traces = Traces(np.ones((400, 2)), np.c_[early, np.zeros(400, int)])
    assert len(traces.with_labels(range(200), early[:200]).split(0.5)[0]) == 200


def test_an_order_within_groups_needs_a_drawn_seed_too():
    first_visits = np.c_[np.arange(400) % 2 == 0, np.zeros(400, bool)]
    traces = Traces.from_losses(np.ones((400, 2)), first_visits, groups=np.arange(400) // 2)
    with pytest.raises(ValueError, match="within each group"):
        least_alpha([0, 0], traces)
    assert 0.4 < least_alpha([0, 0], traces, seed=None) < 0.8


@pytest.mark.parametrize("place", [1, 3, -2])
def test_an_order_shows_at_any_place_in_groups_of_any_size(place):
    sizes = np.random.default_rng(0).integers(5, 30, size=100)
    losses = np.concatenate([np.arange(size) == place % size for size in sizes])
    groups = np.arange(100).repeat(sizes)
    with pytest.raises(ValueError, match="within each group"):
        least_alpha([0, 0], one_decision(losses, groups=groups))
    shuffled = np.random.default_rng(0).permutation(len(groups))
    least_alpha([0, 0], one_decision(losses[shuffled], groups=groups[shuffled]))


def test_a_few_scores_that_are_each_common_vary_enough():
    scores = np.random.default_rng(0).integers(6, size=(400, 1)).repeat(2, axis=1)
    losses = np.c_[np.arange(400) < 40, np.zeros(400, bool)]
    calibrate(Traces.from_losses(scores, losses), alpha=0.1)


def test_one_seed_cuts_other_positions_from_other_traces(fashion):
    def firsts(start):
        part = fashion[start : start + 5]
        return frozenset(Traces(part.confidence, part.predictions, ids=range(5)).split(0.4)[0].ids)

    subsets = Counter(map(firsts, range(0, 2500, 5)))
    assert len(subsets) == 10
    assert stats.chisquare(list(subsets.values())).pvalue > 0.001


def test_another_score_and_new_labels_keep_the_split(fashion, tmp_path):
    traces = Traces(fashion.confidence[:300], fashion.predictions[:300], ids=range(300))
    rescored = traces.with_confidence(traces.confidence**2)
    rescored.save(tmp_path / "traces.npz")
    expected = traces.split(0.3)[0].ids.tolist()
    for same in (
        rescored,
        rescored.with_confidence(traces.confidence**3),
        Traces.load(tmp_path / "traces.npz"),
        Traces.concatenate([rescored[:100], traces[100:]]),
        traces.with_labels([0, 1], fashion.labels[:2]),
    ):
        assert same.split(0.3)[0].ids.tolist() == expected


def test_the_certificate_records_its_seed(fashion):
    first, second = (calibrate(fashion[:1500], alpha=0.1, seed=None) for _ in range(2))
    assert first.seed != second.seed
    assert f"seed {first.seed}" in words(first)
    assert calibrate(fashion[:1500], alpha=0.1, seed=first.seed).to_dict() == first.to_dict()
    assert calibrate(fashion[:100], alpha=0.1, seed=np.random.default_rng(1)).seed is None


def test_a_proposer_learns_nothing_from_the_order_or_the_groups(fashion, monkeypatch):
    seen = []
    propose_with(monkeypatch, lambda screening: seen.append(screening.record) or [])
    rows = fashion[np.argsort(fashion.confidence[:, 0])]
    calibrate(Traces(rows.confidence, rows.predictions, groups=range(len(rows))), alpha=0.1)
    assert seen[0].groups.tolist() == list(range(len(seen[0])))
    assert np.mean(np.diff(seen[0].confidence[:, 0]) < 0) > 0.2
