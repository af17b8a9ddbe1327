"""Several lists share delta, and no proposer can break the promise."""

import gc
from dataclasses import replace
from functools import partial
from types import FunctionType, ModuleType

import numpy as np
import pytest

from etcstat import Traces, calibrate, check_coverage, frontier, synthetic
from etcstat._base import spacing
from etcstat._guarantee import procedure
from etcstat._guarantee.screening import Ladder, Suffixes
from etcstat._guarantee.walk import walk_single
from etcstat._propose import BY_NAME

INF, FALSE_ALARM = np.inf, 1e-6


def propose_with(monkeypatch, proposer, single_share=0.0):
    method = replace(
        BY_NAME["auto"],
        propose=proposer,
        n_screening=lambda n, *_: n // 4,
        single_share=lambda *_: single_share,
    )
    monkeypatch.setitem(BY_NAME, "auto", method)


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
    propose_with(monkeypatch, lambda screening: widths.append(screening.record.n_steps) or [])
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
    monkeypatch.setattr(procedure, "walk_single", lambda *given: walk_single(*given[:2], 0.2, None))
    assert check_coverage(synthetic.no_slack(), **study).refuted


def hostile(seed):
    """A proposer that returns anything, and overwrites what it was given."""
    rng = np.random.default_rng(seed)
    values = [np.nan, INF, INF, -INF, -INF, 0.0, 0.5, 1e308]

    def propose(screening):
        record = screening.record
        for array in (record.confidence, record.predictions, *(screening.condensed or ())):
            owner = array if array.base is None else array.base
            owner[...] = 0
        proposals = []
        for share in rng.choice([1, 1, 1, 50, 0, -3, np.nan, INF], 6):
            width = rng.integers(1, 14) if screening.open_ended else record.n_steps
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
    monkeypatch.setitem(BY_NAME, method, replace(BY_NAME[method], propose=hostile(0)))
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


def arrays_within_reach(start):
    """Every array that attributes, items, closures and the bases of views lead to."""
    seen, pending = {}, [start]
    while pending:
        thing = pending.pop()
        if id(thing) in seen or isinstance(thing, type | ModuleType):
            continue
        seen[id(thing)] = thing
        if isinstance(thing, np.ndarray):
            yield thing
            pending.append(thing.base)
        elif isinstance(thing, FunctionType):
            pending += thing.__closure__ or ()
        else:
            pending += gc.get_referents(thing)


@pytest.mark.parametrize("method", ["auto", "learned", "paper"])
@pytest.mark.parametrize("way", [partial(calibrate, alpha=0.1), frontier])
def test_no_attribute_leads_a_proposer_to_a_test_row(method, way, monkeypatch):
    marks = np.arange(1000.0)[:, None] + 5000  # Each row has a cost of its own.
    traces = Traces.from_losses(
        marks * [1e-4, 1e-4], np.zeros((1000, 2), bool), cost=marks * [1, 1]
    )
    given = []
    spy = replace(BY_NAME[method], propose=lambda screening: given.append(screening) or [])
    monkeypatch.setitem(BY_NAME, method, spy)
    result = way(traces, method=method)
    n_screening = (result if way is not frontier else result[0]).n_screening

    arrays = list(arrays_within_reach(given))
    assert max(len(array) for array in arrays if array.ndim) == n_screening < 1000
    assert len(np.intersect1d(marks, np.concatenate(arrays, axis=None))) <= n_screening
    assert not any(np.shares_memory(array, traces.confidence) for array in arrays)
