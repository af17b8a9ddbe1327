"""`propose` and `certify` in turn make the rule that `calibrate` makes."""

from dataclasses import replace

import numpy as np
import pytest

from etcstat import Claim, Traces, calibrate, certify, count, propose
from etcstat._data.record import replaced

SETTINGS = ["plain", "groups", "lengths", "probes", "claims", "net", "unlabelled"]


def parts(fashion, setting):
    """The screening rows, the test rows, their independent number, and the options."""
    rows, rng = fashion[:3000], np.random.default_rng(0)
    labels, fields, options = rows.labels.tolist(), {}, {"alpha": 0.15, "seed": 3}
    if setting == "groups":
        fields["groups"] = rng.integers(1200, size=len(rows))
    elif setting == "lengths":
        fields["lengths"] = rng.integers(15, 29, size=len(rows))
    elif setting == "probes":
        fields |= {"cost": np.arange(1.0, 29), "probe_cost": np.full(28, 0.1)}
    elif setting == "claims":
        options["also"] = [Claim(0.1, label=labels[0], control="marginal")]
    elif setting == "net":
        options |= {"risk": "net", "pvalue": "betting"}
    elif setting == "unlabelled":
        labels[::20] = [None] * 150
    screening, test = Traces(rows.confidence, rows.predictions, labels, **fields).split(0.4)
    return screening, test, len(test if test.groups is None else set(test.groups)), options


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize(
    ("method", "control", "grid"),
    [
        ("paper", "conditional", None),
        ("paper", "marginal", None),
        ("single", "marginal", [0.5, 0.9, 0.7, 0.3]),
        ("auto", "conditional", None),
    ],
)
def test_the_two_stages_by_hand(fashion, setting, method, control, grid):
    screening, test, n, options = parts(fashion, setting)
    options["control"] = control
    candidates = propose(screening, n=n, method=method, grid=grid, **options)
    by_hand = certify(candidates, test, **options)
    whole = calibrate(test, screening=screening, method=method, grid=grid, **options)
    assert whole.stops_early
    assert by_hand.n_passed == whole.n_passed
    if setting == "probes":  # `calibrate` takes the last that passed, and `certify` the cheapest.
        assert np.array_equal(candidates[by_hand.n_passed - 1].thresholds, whole.rule.thresholds)
        assert by_hand.cost_used <= whole.cost_used
    else:
        assert by_hand.rule == whole.rule


@pytest.mark.parametrize("setting", ["plain", "groups", "lengths"])
def test_the_marginal_default_gives_part_of_delta_to_single_thresholds(fashion, setting):
    screening, test, n, options = parts(fashion, setting)
    options["control"] = "marginal"
    main = certify(propose(screening, n=n, delta=0.007, **options), test, delta=0.007, **options)
    single = calibrate(test, method="single", delta=0.003, **options)
    whole = calibrate(test, screening=screening, delta=0.01, **options)
    assert main.stops_early
    assert whole.rule.thresholds.tolist() in [
        one.rule.thresholds.tolist() for one in (main, single)
    ]


def test_learned_gives_part_of_delta_to_plain_rules(fashion):
    screening, test, n, options = parts(fashion, "plain")
    learned = propose(screening, n=n, method="learned", **options)
    plain = propose(screening, n=n, delta=0.0005, **options)
    by_hand = [
        certify(learned, test, delta=0.0095, **options),
        certify(plain, test, delta=0.0005, **options),
    ]
    whole = calibrate(test, screening=screening, method="learned", **options)
    assert by_hand[0].rule.scorer is learned[0].scorer is not None
    assert whole.time_used == min(one.time_used for one in by_hand)


def test_learned_candidates_are_those_of_calibrate(fashion):
    screening, test = fashion.split(0.4)
    candidates = propose(screening, alpha=0.05, n=len(test), method="learned")
    whole = calibrate(test, screening=screening, alpha=0.05, method="learned").rule
    assert whole.scorer is not None
    assert replace(whole, promise=None) in candidates


def test_candidates_know_their_score_and_promise_nothing(fashion):
    screening = replaced(fashion[:500], score="margin")
    candidates = propose(screening, alpha=0.1, method="paper")
    assert {(rule.score, rule.promise) for rule in candidates} == {("margin", None)}


@pytest.mark.parametrize("method", ["auto", "learned", "paper"])
def test_one_step_gives_no_candidates(method):
    traces = Traces([[0.5], [0.6]], [[1], [0]], [1, 1])
    candidates = propose(traces, alpha=0.1, n=2, method=method)
    assert candidates == []
    assert not certify(candidates, traces, alpha=0.1).stops_early
    assert count(candidates, traces).halts.shape == (0, 1)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, TypeError, r"Pass n=len\(test\)"),
        ({"method": "learned"}, TypeError, r"Pass n=len\(test\)"),
        ({"n": 0}, ValueError, "n must be at least 1"),
        ({"method": "single", "control": "marginal"}, ValueError, "as grid="),
        ({"method": "single", "grid": [0.5]}, ValueError, "marginal control only"),
    ],
)
def test_refusals(fashion, options, error, message):
    with pytest.raises(error, match=message):
        propose(fashion, alpha=0.1, **options)


def test_screening_must_be_traces(fashion):
    with pytest.raises(TypeError, match=r"screening must be an etcstat\.Traces"):
        propose(fashion.confidence, alpha=0.1, n=100)
