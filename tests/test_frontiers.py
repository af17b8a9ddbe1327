import json
import pickle
from itertools import pairwise

import numpy as np
import pytest

import etcstat
from etcstat import Claim, StoppingRule, Traces, frontier, synthetic
from etcstat._guarantee.procedure import Procedure, rounded_up

TRACES = synthetic.well_calibrated(size=2000)
CURVE = frontier(TRACES)
WAYS = {
    "default": (TRACES, {}),
    "marginal": (TRACES, {"control": "marginal"}),
    "single": (TRACES, {"control": "marginal", "method": "single"}),
    "paper": (TRACES, {"method": "paper"}),
    "learned": (TRACES, {"method": "learned"}),
    "net": (TRACES, {"risk": "net"}),
    "claims": (TRACES, {"also": [Claim(0.1, label=1)]}),
    "fractions": (synthetic.no_slack_continuous(size=2000), {}),
    "lengths": (synthetic.unequal_lengths(size=2000), {}),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_point_is_at_its_least_alpha_for_its_share_of_delta(way):
    traces, options = WAYS[way]
    curve = frontier(traces[600:], screening=traces[:600], delta=0.1, **options)
    same = {name: options[name] for name in options.keys() & {"control", "risk"}}
    assert curve[-1].stops_early
    for point in curve[::4]:
        same["delta"] = 0.1 / point.n_lists
        assert point.n_lists >= len(curve) == point.promise.one_of
        assert point.alpha == rounded_up(etcstat.least_alpha(point.rule, traces[600:], **same))
        again = etcstat.certify(
            [point.rule], traces[600:], alpha=point.alpha, also=point.promise.also, **same
        )
        assert (again.n_passed, again.cost_used) == (1, point.cost_used)
        assert point.last_passed.pvalue <= point.last_passed.level == same["delta"]
        assert "least that passes" in str(point)
    for careful, bold in pairwise(curve):
        assert careful.alpha < bold.alpha
        assert careful.cost_used > bold.cost_used


def test_the_test_rows_do_not_shape_the_candidates(monkeypatch):
    seen, propose = [], Procedure._propose

    def spy(self, screened, tested, level):
        screening, ladders = propose(self, screened, tested, level)
        seen.append((np.concatenate([ladder.thresholds for ladder in ladders]), tested.rows))
        return screening, ladders

    monkeypatch.setattr(Procedure, "_propose", spy)
    monkeypatch.setattr("etcstat._guarantee.split.digest", lambda _: 0)  # One split for both.
    for options in {}, {"control": "marginal"}, {"control": "marginal", "method": "single"}:
        frontier(TRACES, **options)
        (candidates, test_rows), confidence = seen.pop(), TRACES.confidence.copy()
        confidence[test_rows] **= 2
        frontier(TRACES.with_confidence(confidence), **options)
        assert len(test_rows) < len(TRACES)
        assert np.array_equal(seen.pop()[0], candidates)


@pytest.mark.parametrize("control", ["conditional", "marginal"])
def test_given_alphas_are_calibrations_at_equal_shares_of_delta(control):
    curve = frontier(TRACES, alphas=np.array([0.2, 0.001, 0.05, 0.2]), control=control, seed=4)
    assert [point.alpha for point in curve] == [0.001, 0.05, 0.2]
    assert not curve[0].stops_early
    for point in curve:
        alone = etcstat.calibrate(
            TRACES, alpha=point.alpha, delta=0.01 / 3, control=control, seed=4
        )
        assert np.array_equal(point.rule.thresholds, alone.rule.thresholds)
        assert (point.delta, point.promise.one_of) == (0.01, 3)


def test_thresholds_stay_on_the_grid():
    grid = [0.5, 0.7, 0.9]
    for options in {}, {"control": "marginal"}, {"control": "marginal", "method": "single"}:
        curve = frontier(TRACES, grid=grid, **options)
        assert len(curve) > 1
        assert {bar for point in curve for bar in point.rule.thresholds} <= {*grid, np.inf}


def test_picking():
    middle = CURVE[len(CURVE) // 2]
    assert CURVE.at(budget=middle.cost_used) is CURVE.at(alpha=middle.alpha) is middle
    assert CURVE.at(budget=middle.cost_used - 1e-6) is CURVE[len(CURVE) // 2 + 1]
    assert CURVE.at(alpha=middle.alpha - 1e-6) is CURVE[len(CURVE) // 2 - 1]
    assert CURVE.at(budget=1) is CURVE[0]
    with pytest.raises(ValueError, match=f"budget=0.01. The nearest has alpha={CURVE[-1].alpha}"):
        CURVE.at(budget=0.01)
    with pytest.raises(ValueError, match=f"alpha=1e-05. The nearest has alpha={CURVE[0].alpha}"):
        CURVE.at(alpha=1e-5)
    with pytest.raises(ValueError, match=r"pass 0\.5"):
        CURVE.at(budget=50)
    for wishes in {}, {"budget": 0.5, "alpha": 0.1}:
        with pytest.raises(TypeError, match="either"):
            CURVE.at(**wishes)


@pytest.mark.parametrize("alphas", [0.1, "0.1", [], [0.1, 5]])
def test_bad_alphas(alphas):
    with pytest.raises((TypeError, ValueError), match="alphas"):
        frontier(TRACES, alphas=alphas)


def test_a_point_and_its_file_say_that_it_is_one_of_several(tmp_path):
    point = CURVE.at(budget=0.5)
    assert f"one of {len(CURVE)} on a frontier" in str(point)
    assert (point.delta, CURVE.delta) == (0.01, 0.01)
    point.rule.save(tmp_path / "rule.json")
    assert StoppingRule.load(tmp_path / "rule.json").promise == point.promise
    document = json.loads((tmp_path / "rule.json").read_text())
    assert (document["version"], document["one_of"]) == (1, len(CURVE))
    assert document["promise"].keys() == {"alpha", "delta", "control", "risk", "grouped"}


def test_it_prints_converts_and_pickles():
    rows = str(CURVE).splitlines()[-len(CURVE) :]
    assert [float(row.split()[1]) for row in rows] == [point.alpha for point in CURVE]
    document = json.loads(json.dumps(CURVE.to_dict(), allow_nan=False))
    assert document == pickle.loads(pickle.dumps(CURVE)).to_dict()


def test_fixed_steps_are_bounded_like_the_points():
    assert [rival.step for rival in CURVE.fixed_steps] == list(range(9, 0, -1))
    for step, alpha, cost in CURVE.fixed_steps:
        rule = [np.inf] * (step - 1) + [-np.inf] * (11 - step)
        assert alpha == rounded_up(etcstat.least_alpha(rule, TRACES, delta=0.01 / 9))
        assert cost == pytest.approx(step / 10)


@pytest.mark.parametrize("control", ["conditional", "marginal"])
@pytest.mark.parametrize(
    ("traces", "options"),
    [
        (TRACES[:1], {}),
        (Traces.from_losses(TRACES.confidence[:, :1], np.zeros((2000, 1))), {}),
        (TRACES, {"also": [Claim(0.001, label=1)]}),
    ],
)
def test_with_nothing_to_certify_the_one_point_never_stops(traces, options, control):
    curve = frontier(traces, control=control, **options)
    assert [point.stops_early for point in curve] == [False]
    assert "never early" in str(curve)
    with pytest.raises(ValueError, match="at a cost of 1"):
        curve.at(budget=0.9)


def test_half_the_budget_buys_a_small_alpha_on_the_bundled_traces():
    traces = etcstat.datasets.fashion_mnist()
    alphas = [frontier(traces, seed=seed).at(budget=0.5).alpha for seed in range(5)]
    assert np.mean(alphas) <= 0.055
