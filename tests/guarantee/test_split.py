"""The split, its seed, and the warning of ordered rows."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from scipy import stats

from etcstat import Traces, calibrate
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.split import Splitter, digest
from tests.helpers import one_decision, propose_with, words
from tests.strategies import generators, samples


def screening_rows(traces, size=50, seed=0):
    screened, tested = Splitter().split(Sample.of(traces), size, np.random.default_rng(seed))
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


def test_ordered_rows_are_warned_of_if_the_confidence_is_constant():
    losses = np.arange(400) < 40
    with pytest.warns(UserWarning, match="plainly ordered.*seed=None"):
        calibrate(one_decision(losses), alpha=0.1)
    calibrate(one_decision(losses), alpha=0.1, seed=None)
    calibrate(one_decision(losses), alpha=0.1, control="marginal", method="single")
    calibrate(one_decision(np.random.default_rng(0).permutation(losses)), alpha=0.1)


def test_like_rows_within_groups_are_no_order(fashion):
    rows = np.arange(600).repeat(5)
    part = fashion[rows]
    traces = Traces(part.confidence, part.predictions, part.labels, groups=rows)
    assert calibrate(traces, alpha=0.1, method="paper").n_test == 300


@pytest.mark.parametrize("order", ["losses", "labels"])
def test_the_papers_split_warns_of_ordered_rows(fashion, order):
    keys = fashion.losses().sum(axis=1) if order == "losses" else fashion.labels
    ordered = fashion[np.argsort(keys)]
    with pytest.warns(UserWarning, match="plainly ordered.*seed=None"):
        calibrate(ordered, alpha=0.1, method="paper")
    for quiet in ({"seed": None}, {"control": "marginal"}, {"method": "auto"}):
        calibrate(ordered, alpha=0.1, **{"method": "paper"} | quiet)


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
    assert seen[0].groups is None
    assert np.mean(np.diff(seen[0].confidence[:, 0]) < 0) > 0.2
