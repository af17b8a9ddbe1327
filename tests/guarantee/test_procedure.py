"""How lists share delta, which rule is chosen, and what a proposer can see."""

import gc
from dataclasses import replace
from functools import partial
from types import FunctionType, ModuleType

import numpy as np
import pytest

from etcstat import Claim, StoppingRule, Traces, calibrate, certify, frontier
from etcstat._base import spacing
from etcstat._guarantee import procedure
from etcstat._guarantee.procedure import Procedure
from etcstat._guarantee.screening import CandidateSequence
from etcstat._propose import BY_NAME
from tests.helpers import propose_with, stop_at

INF = np.inf


def loses_at(step, n_steps=10):
    losses = np.tile(np.arange(1, n_steps + 1) == step, (400, 1))
    return Traces.from_losses(np.zeros(losses.shape), losses)


def test_one_failure_does_not_end_the_other_lists(monkeypatch):
    lists = [
        CandidateSequence(stop_at(9, 8, 2), 0.5),
        CandidateSequence(stop_at(5, 4), 0.2),
        CandidateSequence(stop_at(6), 0.3),
    ]
    propose_with(monkeypatch, lambda *_: lists)
    certificate = calibrate(loses_at(8), alpha=0.1, delta=0.1)
    assert (certificate.rule.first_step, certificate.n_lists, certificate.n_passed) == (4, 3, 4)
    assert certificate.last_passed.level == pytest.approx(0.02)


def test_the_certificate_gives_the_share_of_the_list_that_won(monkeypatch):
    propose_with(
        monkeypatch,
        lambda *_: [CandidateSequence(stop_at(9, 8), 0.6), CandidateSequence(stop_at(3, 1), 0.4)],
    )
    certificate = calibrate(loses_at(1), alpha=0.1, delta=0.1)
    assert certificate.last_passed.level == certificate.first_failed.level == pytest.approx(0.04)
    assert "of delta" not in " ".join(str(certificate).split())


@pytest.mark.filterwarnings("ignore:No sequence loses anything")
def test_a_proposer_cannot_learn_the_longest_test_row(monkeypatch):
    widths = []
    propose_with(monkeypatch, lambda screening: widths.append(screening.record.n_steps) or [])
    lengths = np.where(np.arange(400) == 0, 10, 4)
    traces = Traces.from_losses(np.zeros((400, 10)), np.zeros((400, 10), bool), lengths=lengths)
    calibrate(traces, alpha=0.1)
    assert widths == [4]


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
@pytest.mark.parametrize("size", [None, 5], ids=["rows", "groups"])
@pytest.mark.filterwarnings("ignore:No sequence loses anything")
def test_no_attribute_leads_a_proposer_to_a_test_row(method, way, size, monkeypatch):
    marks = np.arange(1000.0) + 5000  # Each row has a cost of its own.
    units = marks if size is None else marks // size + 9000
    traces = Traces.from_losses(
        np.c_[marks, marks] * 1e-4,
        np.zeros((1000, 2), bool),
        cost=np.c_[marks, marks],
        groups=size and units.astype(int),
    )
    given, tested = [], []
    spy = replace(BY_NAME[method], propose=lambda screening: given.append(screening) or [])
    monkeypatch.setitem(BY_NAME, method, spy)
    propose = Procedure._propose
    monkeypatch.setattr(Procedure, "_propose", lambda *a: tested.extend(a[2].rows) or propose(*a))
    result = way(traces, method=method)
    n_screening = (result if way is not frontier else result[0]).n_screening

    arrays = list(arrays_within_reach(given))
    values = np.concatenate(arrays, axis=None)
    n_each = 1 if size is None or method == "paper" else size
    assert max(len(array) for array in arrays if array.ndim) <= max(n_each * n_screening, 101)
    assert len(set(units[tested])) == len(tested) == len(set(units)) - n_screening
    is_reached = np.isin(marks, values) | np.isin(units, values)
    assert is_reached.sum() == (0 if method == "paper" else n_each * n_screening)
    assert not np.isin(units[is_reached], units[tested]).any()
    assert not any(np.shares_memory(array, traces.confidence) for array in arrays)


@pytest.mark.parametrize(("share", "expected"), [(0.3, [0.03, 0.07]), (-1, [0.1]), (2, [0.1])])
def test_the_single_thresholds_and_the_lists_divide_delta(share, expected, monkeypatch):
    levels, single = [], procedure.single_threshold_test
    monkeypatch.setattr(
        procedure, "single_threshold_test", lambda *given: levels.append(given[2]) or single(*given)
    )
    propose_with(monkeypatch, lambda screening: levels.append(screening.level) or [], share)
    calibrate(loses_at(1), alpha=0.1, delta=0.1, control="marginal")
    assert levels == pytest.approx(expected)


def propose_points(monkeypatch, *lists):
    """A frontier tests just these, and does not thin them out by its forecasts."""
    propose_with(monkeypatch, lambda *_: list(map(CandidateSequence, lists)))
    monkeypatch.setattr("etcstat.frontiers.frontier_method", lambda method: method)


@pytest.mark.parametrize(("alpha", "first_step"), [(0.011, None), (0.012, 7)])
def test_a_frontier_tests_a_further_claim_at_the_share_of_one_candidate(
    alpha, first_step, monkeypatch
):
    # 300 test rows without a loss give the p-values 0.036 and 0.027, either side of 0.1 / 3.
    propose_points(monkeypatch, stop_at(9, 8), stop_at(7))
    (point,) = frontier(loses_at(1), delta=0.1, also=[Claim(alpha)])
    assert point.rule.first_step == first_step


def test_a_candidate_that_passes_at_no_alpha_is_no_point(monkeypatch):
    propose_points(monkeypatch, stop_at(5, 1))
    assert [point.rule.first_step for point in frontier(loses_at(1))] == [5]


@pytest.mark.parametrize("ragged", ["traces", "screening"])
def test_lengths_on_either_side_of_the_split_make_the_rule_open_ended(ragged, monkeypatch):
    rng, losses = np.random.default_rng(0), loses_at(1).losses()
    given = {
        name: Traces.from_losses(
            rng.random(losses.shape), losses, lengths=[9, 10] * 200 if name == ragged else None
        )
        for name in ("traces", "screening")
    }
    propose_with(monkeypatch, lambda *_: [CandidateSequence(stop_at(5))])
    assert calibrate(given["traces"], screening=given["screening"], alpha=0.1).rule.open_ended


def test_an_open_ended_rule_must_pass_at_its_last_step_too():
    # No test row goes on past step 10, so none can vouch for a halt there.
    rules = [StoppingRule(stop_at(10)[0], open_ended=is_open) for is_open in (False, True)]
    assert certify(rules, loses_at(1), alpha=0.1).n_passed == 1


def test_neighbours_in_a_list_are_each_counted_on_their_own_score(fashion):
    learned = calibrate(fashion[:5000], alpha=0.1, method="learned").rule
    assert learned.scorer is not None
    never = StoppingRule([INF] * fashion.n_steps)
    alone, second = (
        certify(rules, fashion[5000:], alpha=0.3) for rules in ([learned], [never, learned])
    )
    assert (second.n_passed, second.time_used) == (2, alone.time_used)
