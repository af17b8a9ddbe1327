"""A screening group gives the proposer several rows, and a test group gives the test one."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from etcstat import Claim, Traces, calibrate, frontier, rows_to_label
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.screening import CandidateSequence, Suffixes, copied, vetted
from etcstat._propose import BY_NAME
from tests.helpers import words


def in_groups(traces, sizes, *, labelled=True):
    """The first rows, in groups of these sizes. A row's cost at the last step tells its number."""
    groups = np.arange(len(sizes)).repeat(sizes)
    part, steps = traces[: len(groups)], np.arange(1, traces.n_steps + 1)
    cost = steps + (steps == traces.n_steps) * np.arange(len(groups))[:, None] / 2**14
    labels = part.labels if labelled else None
    return Traces(part.confidence, part.predictions, labels, groups=groups, cost=cost)


@pytest.fixture
def shown(monkeypatch):
    """For each call of the default proposer, the numbers of its rows, and what it was given."""
    calls, auto = [], BY_NAME["auto"]

    def propose(screening):
        calls.append(((screening.record.cost[:, -1] % 1 * 2**14).astype(int), screening))
        return auto.propose(screening)

    monkeypatch.setitem(BY_NAME, "auto", replace(auto, propose=propose))
    return calls


def test_groups_weigh_alike_for_the_proposer_whatever_their_size(fashion, shown):
    sizes = np.resize([1, 2, 6, 6, 6, 6, 6, 6, 6, 90], 500)
    traces = in_groups(fashion, sizes)
    certificate = calibrate(traces, alpha=0.1)
    ((rows, screening),) = shown
    assert (certificate.n_screening, certificate.n_test, screening.n_test) == (100, 400, 400)
    assert set(Counter(traces.groups[rows].tolist()).values()) == {6}
    assert len(set(rows)) == np.minimum(sizes, 6)[np.unique(traces.groups[rows])].sum()
    assert len(set(zip(traces.groups[rows], screening.record.groups, strict=True))) == 100
    assert "in 500 groups: 100 groups to propose rules, one sequence from each of the" in words(
        certificate
    )


def test_given_screening_groups_give_several_rows_up_to_a_limit(fashion, shown):
    traces = in_groups(fashion, [70] * 100 + [2] * 300)
    certificate = calibrate(traces[7000:], screening=traces[:7000], alpha=0.1)
    ((rows, _),) = shown
    assert (certificate.n_screening, certificate.n_test) == (100, 300)
    assert len(set(rows)) == len(rows) == 6000
    assert rows.max() < 7000


def test_a_group_is_asked_for_one_label_and_screening_groups_come_first(fashion, shown):
    sizes = np.resize([1, 8, 8], 900)
    traces, rounds = in_groups(fashion, sizes, labelled=False), []
    while len(rows := rows_to_label(traces, alpha=0.05)):
        rounds.append(rows)
        traces = traces.with_labels(rows, fashion.labels[rows])
    asked = np.concatenate(rounds)
    assert len(set(traces.groups[asked])) == len(asked)
    with_all = calibrate(in_groups(fashion, sizes), alpha=0.05)
    assert calibrate(traces, alpha=0.05).time_used < 1.06 * with_all.time_used
    assert all(np.array_equal(rows, shown[0][0]) for rows, _ in shown)
    screens = np.isin(traces.groups[asked], traces.groups[shown[0][0]])
    assert screens.tolist() == sorted(screens, reverse=True)
    assert 0 < screens.mean() < 1


@pytest.mark.parametrize("method", ["auto", "learned"])
def test_frontiers_and_claims_count_groups(fashion, method):
    traces = in_groups(fashion, [3] * 1500)
    points = frontier(traces, method=method)
    claimed = calibrate(traces, alpha=0.1, also=[Claim(0.3, label=6)], method=method)
    for certificate in (*points, claimed):
        assert (certificate.n_screening, certificate.n_test) == (300, 1200)
        assert certificate.stops_early


def test_the_other_rows_of_a_group_make_the_rule_earlier(fashion, monkeypatch):
    def mean_step():
        traces = in_groups(fashion, [60] * 100)
        rules = (calibrate(traces, alpha=0.15, delta=0.05, seed=seed).rule for seed in range(25))
        return np.mean([rule.halt_times(fashion.confidence[8000:]) for rule in rules])

    with_all = mean_step()
    monkeypatch.setitem(BY_NAME, "auto", replace(BY_NAME["auto"], most_rows_of_groups=0))
    assert with_all < 0.93 * mean_step()


@pytest.mark.parametrize(
    ("shares", "expected"),
    [([0.2, 0.3], [0.2, 0.3]), ([1, 3], [0.25, 0.75]), ([2, -0.5, 0, np.nan, np.inf], [1])],
)
def test_the_shares_of_the_lists_add_up_to_at_most_one(shares, expected):
    lists = [CandidateSequence(np.zeros((1, 3)), share) for share in shares]
    assert [one.share for one in vetted(lists, 3)] == expected


def test_proposed_suffixes_cause_no_halt_that_is_not_counted():
    (suffixes,) = vetted([Suffixes(np.array([0.5, np.nan, 0.5, 0.5]), 9, -9)], None)
    assert suffixes.thresholds.tolist() == [0.5, np.inf, 0.5, np.inf]
    assert list(suffixes.starts) == [2, 1, 0]


def test_a_proposer_cannot_learn_that_a_test_row_has_no_label():
    sample = Sample.of(Traces(np.zeros((3, 2)), np.zeros((3, 2), int), [0, 0, None]))
    assert copied(sample.part(slice(2)), 3).unlabelled is None
    assert copied(sample, 3).unlabelled.tolist() == [False, False, True]
