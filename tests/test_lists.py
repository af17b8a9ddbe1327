"""Several lists share delta, and no proposer can break the promise."""

from dataclasses import replace

import numpy as np
import pytest

from etcstat import Traces, calibrate, check_coverage, synthetic
from etcstat._base import spacing
from etcstat._guarantee import procedure, single
from etcstat._guarantee.procedure import Plan
from etcstat._guarantee.proposals import Ladder, Suffixes
from etcstat._jobs.job import PLANS
from etcstat._propose import auto, paper

INF, FALSE_ALARM = np.inf, 1e-6


def propose_with(monkeypatch, proposer, single_share=0.0):
    monkeypatch.setitem(PLANS, "auto", lambda n, *_: Plan(proposer, n // 4, single_share))


def stop_at(*steps, n_steps=10):
    return np.array([np.where(np.arange(1, n_steps + 1) < step, INF, -INF) for step in steps])


def loses_at(step, n_steps=10):
    losses = np.tile(np.arange(1, n_steps + 1) == step, (400, 1))
    return Traces.from_losses(np.zeros(losses.shape), losses)


def test_one_failure_does_not_end_the_other_lists(monkeypatch):
    lists = [Ladder(stop_at(9, 8, 2), 0.5), Ladder(stop_at(5, 4), 0.2), Ladder(stop_at(6), 0.3)]
    propose_with(monkeypatch, lambda *_: lists)
    certificate = calibrate(loses_at(8), alpha=0.1, delta=0.1)
    assert (certificate.rule.first_step, certificate.n_lists, certificate.n_passed) == (4, 3, 4)
    assert certificate.last_passed.level == pytest.approx(0.02)


def test_the_certificate_gives_the_share_of_the_list_that_won(monkeypatch):
    propose_with(monkeypatch, lambda *_: [Ladder(stop_at(9, 8), 0.6), Ladder(stop_at(3, 1), 0.4)])
    certificate = calibrate(loses_at(1), alpha=0.1, delta=0.1)
    assert certificate.last_passed.level == certificate.first_failed.level == pytest.approx(0.04)
    assert "one of 2, had 40% of delta" in " ".join(str(certificate).split())


def test_a_proposer_cannot_learn_the_longest_test_row(monkeypatch):
    widths = []
    propose_with(monkeypatch, lambda rows, _: widths.append(rows.record(5).n_steps) or [])
    lengths = np.where(np.arange(400) == 0, 10, 4)
    traces = Traces.from_losses(np.zeros((400, 10)), np.zeros((400, 10), bool), lengths=lengths)
    calibrate(traces, alpha=0.1)
    assert widths == [4]


def test_giving_each_list_the_whole_of_delta_is_refuted(monkeypatch):
    propose_with(monkeypatch, lambda *_: [Ladder(stop_at(step)) for step in range(1, 10)])
    study = {"n": 400, "alpha": 0.1, "delta": 0.1, "trials": 400}
    sound = check_coverage(synthetic.no_slack(), **study)
    assert sound.violations > 0
    assert not sound.refuted
    monkeypatch.setattr(procedure, "vetted", lambda proposals, n_steps: proposals)
    assert check_coverage(synthetic.no_slack(), **study).refuted


def test_giving_the_single_threshold_the_whole_of_delta_too_is_refuted(monkeypatch):
    propose_with(monkeypatch, lambda *_: [Ladder(stop_at(5))], single_share=0.5)
    study = {"n": 400, "alpha": 0.1, "delta": 0.2, "control": "marginal", "trials": 1500}
    assert not check_coverage(synthetic.no_slack(), **study).refuted
    whole = lambda *given: single.walk_single(*given[:-1], 0.2)  # noqa: E731
    monkeypatch.setattr(procedure, "walk_single", whole)
    assert check_coverage(synthetic.no_slack(), **study).refuted


def hostile(seed):
    """A proposer that returns anything, and overwrites what it was given."""
    rng = np.random.default_rng(seed)
    values = [np.nan, INF, INF, -INF, -INF, 0.0, 0.5, 1e308]

    def propose(screening, brief):
        record = screening.record(10**9)
        for array in (record.confidence, record.predictions, screening.lengths()):
            owner = array if array.base is None else array.base
            owner[...] = 0
        proposals = []
        for share in rng.choice([1, 1, 1, 50, 0, -3, np.nan, INF], 6):
            width = rng.integers(1, 14) if brief.open_ended else record.n_steps
            thresholds = rng.choice(values, (rng.integers(4), width))
            last_only = np.append(np.full(width - 1, INF), -INF)
            proposals += [
                Ladder(thresholds, share),
                Ladder(last_only[None], share),
                Suffixes(rng.choice(values, width), *rng.integers(-3, 15, 2).tolist(), share),
                Suffixes(last_only, width, -1, share),
            ]
        return [proposals[index] for index in rng.permutation(len(proposals))[: rng.integers(8)]]

    return propose


@pytest.mark.parametrize("method", ["auto", "paper"])
@pytest.mark.parametrize("control", ["conditional", "marginal"])
@pytest.mark.parametrize("name", ["no_slack", "rare_early_halts", "unequal_lengths", "grouped"])
def test_hostile_proposers_cannot_break_the_promise(name, control, method, monkeypatch):
    for module in (auto, paper):
        monkeypatch.setattr(module, "propose", hostile(0))
    population = synthetic.by_name(name, alpha=0.2)[:2000]
    study = {"n": 200, "alpha": 0.2, "delta": 0.1, "control": control, "method": method}
    assert check_coverage(population, trials=150, **study).pvalue > FALSE_ALARM


@pytest.mark.parametrize("wrong", [-INF, 0.0, 0.45, INF, np.nan])
def test_a_fault_in_placing_the_single_threshold_cannot_return_a_failed_one(wrong, monkeypatch):
    # Thresholds above 0.8 pass, 0.8 fails, and those below 0.5 would pass again.
    confidence = np.repeat([[0.9, 0.0, 0.0], [0.8, 0.0, 0.0], [0.5, 0.8, 0.0]], 100, axis=0)
    losses = np.repeat([[0, 0, 0], [0, 0, 0], [0, 1, 0]], 100, axis=0).astype(bool)
    traces, options = (
        Traces.from_losses(confidence, losses),
        {"control": "marginal", "method": "single"},
    )
    assert calibrate(traces, alpha=0.1, **options).rule.thresholds[0] == pytest.approx(0.85)
    monkeypatch.setattr(spacing, "between", lambda *_: wrong)
    assert calibrate(traces, alpha=0.1, **options).rule.thresholds[0] > 0.8


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_a_proposer_is_handed_copies_of_screening_rows_only(method, monkeypatch):
    traces = Traces.from_losses(
        np.arange(1000.0)[:, None] * [1e-3, 1e-3], np.zeros((1000, 2), bool)
    )
    seen = []

    def spy(screening, brief):
        seen.append(screening.record(10**9).confidence)
        screening.read(np.arange(len(screening)), "custom", lambda _, b: seen.append(b.confidence))
        return []

    plan = PLANS[method]
    monkeypatch.setitem(PLANS, method, lambda *given: replace(plan(*given), propose=spy))
    certificate = calibrate(traces, alpha=0.1, method=method)
    assert len(np.unique(seen)) == certificate.n_screening == 1000 - certificate.n_test
    assert not any(np.shares_memory(array, traces.confidence) for array in seen)
