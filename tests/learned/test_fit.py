"""method="learned" learns what there is to learn, and every tool takes its rules."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import etcstat
from etcstat import Claim, StoppingRule, Traces, calibrate, evaluate
from etcstat._data.record import replaced
from etcstat._guarantee import procedure
from etcstat._learned.fit import Aim, Fold, fit_folds, fit_scorer
from etcstat.cli import main
from tests.helpers import fitted, nothing_to_learn, words
from tests.strategies import generators

N_STEPS = 6


def class_tells(n, seed=0, names=("calm", "fault", "noise")):
    """The confidence says nothing, but an early "noise" is always wrong and the rest seldom are."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(n) < 0.3).astype(int)
    settled = np.arange(N_STEPS) >= rng.integers(N_STEPS, size=(n, 1))
    answers = np.where(settled, labels[:, None], 2)
    return Traces(rng.random((n, N_STEPS)), np.array(names)[answers], np.array(names)[labels])


def rare_fault(n, seed=0):
    """The first answer is "calm" for a fault too, and only its confidence is a little lower."""
    rng = np.random.default_rng(seed)
    is_fault = rng.random(n) < 0.06
    answers = np.where(is_fault[:, None] & (np.arange(3) > 0), "fault", "calm")
    noisy = rng.random(n) < 0.3
    answers[noisy & ~is_fault, 0] = "noise"
    confidence = rng.normal(size=(n, 3)) - 1.5 * is_fault[:, None]
    return Traces(confidence, answers, np.where(is_fault, "fault", "calm"))


@pytest.fixture(scope="module")
def certificate():
    return calibrate(class_tells(2000), alpha=0.05, method="learned")


def test_the_test_rows_do_not_shape_the_lists(monkeypatch):
    seen, vetted = [], procedure.vetted
    monkeypatch.setattr(procedure, "vetted", lambda *given: seen.append(given[0]) or vetted(*given))
    for test in (class_tells(900, 1), class_tells(900, 2, names=("a", "b", "c"))):
        calibrate(test, screening=class_tells(400), alpha=0.1, method="learned")
    assert {proposal.scorer is None for proposal in seen[0]} == {True, False}
    assert sum(proposal.share for proposal in seen[0]) == pytest.approx(1)
    for first, second in zip(*seen, strict=True):
        assert_array_equal(first.thresholds, second.thresholds)
        assert (first.share, first.scorer) == (second.share, second.scorer)


@given(generators, st.integers(1, N_STEPS - 1))
def test_no_halt_depends_on_a_later_step(certificate, rng, step):
    ours, other = class_tells(30, rng), class_tells(30, rng)
    confidence, answers = other.confidence.copy(), other.predictions.copy()
    confidence[:, :step], answers[:, :step] = ours.confidence[:, :step], ours.predictions[:, :step]
    before = certificate.rule.halt_times(ours.confidence, predictions=ours.predictions)
    after = certificate.rule.halt_times(confidence, predictions=answers)
    assert_array_equal(np.minimum(before, step + 1), np.minimum(after, step + 1))


@settings(max_examples=30)
@given(generators, st.integers(1, 60), st.integers(1, 24), st.sampled_from([["a", "b"], [7, 0]]))
def test_live_halts_are_the_tested_ones_on_awkward_traces(rng, n, n_steps, names):
    confidence = rng.choice([-np.inf, -1e308, 0, 0.5, 5e-324, 1e308, np.inf], (n, n_steps))
    answers = rng.choice(np.array([*names, None], object), (n, n_steps))
    lengths = rng.integers(1, n_steps + 1, n)
    answers[np.arange(n), lengths - 1] = rng.choice(np.array(names, object), n)
    traces = Traces(confidence, answers, lengths=lengths)
    calibrate(traces, alpha=0.5, delta=0.3, method="learned")
    if (fit := fitted(traces)) is None:
        return
    assert np.isfinite(fit.out_of_fold).all()
    assert set(fit.scorer.classes) <= set(names)
    rule = StoppingRule([np.median(fit.out_of_fold)], open_ended=True, scorer=fit.scorer)
    for row, tested in enumerate(evaluate(rule, traces).halt_times):
        stream = rule.stream()
        any(map(stream.should_stop, confidence[row, : lengths[row]], answers[row]))
        assert stream.step == tested


@pytest.mark.parametrize("control", ["conditional", "marginal"])
@pytest.mark.parametrize("risk", ["gap", "net", "disagreement"])
def test_it_learns_from_the_class(control, risk):
    options = {"alpha": 0.05, "control": control, "risk": risk}
    rule = calibrate(class_tells(2000), method="learned", **options).rule
    result = evaluate(rule, class_tells(5000, seed=1))
    assert result.time_used < 0.62  # To stop at the first settled answer takes 3.5 steps of 6.
    assert evaluate(calibrate(class_tells(2000), **options).rule, class_tells(5000)).time_used > 0.8


@pytest.mark.parametrize("size", [1, 0.25])
def test_without_predictions_it_learns_from_the_course_of_the_confidence(size):
    rng = np.random.default_rng(0)
    confidence = rng.normal(size=(4000, 3))
    losses = np.column_stack([np.ones(4000), confidence[:, 0] < 0, np.zeros(4000)]) * size
    traces = Traces.from_losses(confidence, losses, binary=size == 1)
    result = calibrate(traces, alpha=0.1 * size, method="learned")
    assert result.time_used < 0.87
    assert "should_stop(confidence)" in words(result)
    assert_array_equal(result.rule.halt_times(confidence), evaluate(result.rule, traces).halt_times)


@pytest.mark.filterwarnings("ignore:No sequence loses anything")
def test_without_a_loss_to_learn_from_the_rule_is_plain():
    confidence = np.random.default_rng(0).random((3000, 3))
    traces = Traces.from_losses(confidence, np.zeros((3000, 3), bool))
    result = calibrate(traces, alpha=0.1, method="learned")
    assert result.rule.scorer is None
    assert result.time_used < 0.4
    assert "Learning did not win" in words(result)


def test_a_class_that_is_given_up_is_named_and_a_claim_protects_it():
    options = {"alpha": 0.1, "method": "learned"}
    careless = calibrate(rare_fault(6000), **options)
    assert "Claim(alpha, label='fault')" in words(careless)
    careful = calibrate(rare_fault(6000), also=[Claim(0.2, label="fault")], **options)
    assert "Neglects" not in words(careful)
    new = rare_fault(20_000, seed=1)
    faults = new[new.labels == "fault"]
    assert evaluate(careless.rule, faults).risk > 0.8
    assert evaluate(careful.rule, faults).risk < 0.2


def test_the_fit_weighs_each_claim():
    rng = np.random.default_rng(0)
    first, is_member = rng.integers(2, size=4000), rng.random(4000) < 0.1
    losses = np.zeros((4000, 2))
    losses[:, 0] = np.where(is_member, 0.5 * (first == 0), 0.15 * (first == 1)) > rng.random(4000)
    traces = Traces(rng.random((4000, 2)), np.column_stack([first, first]))
    overall = Aim(losses, np.ones(4000, bool), 0.1)
    for aims, safer in ([overall], 0), ([overall, Aim(losses, is_member, 0.05)], 1):
        scores = fit_scorer(traces, aims).out_of_fold[:, 0]
        assert scores[first == safer].mean() > scores[first != safer].mean()


def test_out_of_fold_scores_do_not_flatter():
    traces = nothing_to_learn(800)
    fit, lost = fitted(traces), traces.losses()[:, 0]
    assert np.corrcoef(fit.scorer.scores(traces)[:, 0], lost)[0, 1] < -0.12
    assert np.corrcoef(fit.out_of_fold[:, 0], lost)[0, 1] > -0.06


def test_out_of_fold_scores_do_not_flatter_the_rows_of_a_group():
    rows = np.tile(np.arange(801), 4)
    traces = replaced(nothing_to_learn(801)[rows], groups=rows)
    lost = traces.losses()[:, 0]
    assert np.corrcoef(fitted(traces).out_of_fold[:, 0], lost)[0, 1] > -0.06
    assert np.corrcoef(fitted(replaced(traces, groups=None)).out_of_fold[:, 0], lost)[0, 1] < -0.12


def test_the_answers_of_one_group_are_no_classes():
    rng, groups = np.random.default_rng(0), np.arange(400) % 40
    answers = np.char.add(rng.choice(["a", "b"], (400, 3)), groups.astype(str)[:, None])
    assert fitted(Traces(rng.random((400, 3)), answers, groups=groups)).scorer.classes == ()


def test_the_regression_finds_what_a_general_optimiser_finds():
    rng = np.random.default_rng(0)
    folds = [Fold(rng.normal(size=(3, 200, 2)), *rng.random((2, 3, 200))) for _ in range(4)]
    offsets, curves, centre = rng.normal(size=3), rng.random((3, 2)), rng.normal(size=(2, 2))

    def objective(flat, used):
        weights = flat.reshape(2, 2)
        total = 5 * ((weights - centre) ** 2).sum() / 2
        for terms, safe, unsafe in used:
            odds = np.einsum("snp,sp->sn", terms, curves @ weights) + offsets[:, None]
            total += (safe * np.logaddexp(0, -odds) + unsafe * np.logaddexp(0, odds)).sum()
        return total

    subsets = [folds, *(folds[:k] + folds[k + 1 :] for k in range(4))]
    expected = [curves @ minimize(objective, np.zeros(4), (s,)).x.reshape(2, 2) for s in subsets]
    assert_allclose(
        fit_folds(folds, offsets, curves, centre, np.full((2, 2), 5)), expected, atol=2e-3
    )


def test_open_answers_are_not_taken_for_classes():
    rng = np.random.default_rng(0)
    numbered = np.cumsum(rng.random((300, 5)) < [0, 0.5, 0.3, 0.2, 0.1], axis=1)
    named = np.char.add(numbered.astype(str), np.arange(1000, 1300).astype(str)[:, None])
    confidence = rng.random((300, 5))
    scorers = [fitted(Traces(confidence, answers)).scorer for answers in (numbered, named)]
    assert scorers[0] == scorers[1]
    assert scorers[0].classes == ()
    assert "held" in scorers[0].uses
    assert fitted(Traces(confidence, numbered.clip(max=1))).scorer.classes == (0, 1)


def test_the_certificate_says_what_the_rule_uses(certificate):
    for phrase in ("the predicted class", "rule.stream()", "Learning won"):
        assert phrase in words(certificate)
    assert "Neglects" not in words(certificate)
    assert json.loads(json.dumps(certificate.to_dict()))["rule"] == certificate.rule.to_dict()


def test_a_calibration_repeats(certificate):
    again = calibrate(class_tells(2000), alpha=0.05, method="learned", workers=2)
    assert again.to_dict() == certificate.to_dict()


def test_a_grid_is_refused():
    with pytest.raises(ValueError, match="Leave grid out"):
        calibrate(class_tells(100), alpha=0.1, method="learned", grid=[0.5])


def test_the_monitor_applies_the_score(certificate, tmp_path):
    monitor = etcstat.Monitor(certificate.rule)
    monitor.update(class_tells(500, seed=1))
    assert monitor.alarm_step is None
    monitor.save(tmp_path / "monitor.json")
    monitor = etcstat.Monitor.load(tmp_path / "monitor.json")
    assert monitor.rule == certificate.rule
    monitor.update(class_tells(500, seed=2, names=("noise", "fault", "calm")))
    assert monitor.alarm_step is not None


def test_traces_that_cannot_feed_the_rule_are_refused(certificate):
    traces = class_tells(50)
    with pytest.raises(ValueError, match="predictions"):
        evaluate(certificate.rule, Traces.from_quality(traces.confidence, traces.losses() == 0))
    with pytest.raises(TypeError, match="one is text"):
        evaluate(certificate.rule, class_tells(50, names=(0, 1, 2)))


def test_the_plot_names_the_scale(certificate):
    from matplotlib.figure import Figure

    ax = etcstat.plot.thresholds(certificate.rule, ax=Figure().subplots())
    assert "learned score" in ax.get_ylabel()
    with pytest.raises(ValueError, match="different scales"):
        etcstat.plot.thresholds([certificate.rule, replace(certificate.rule, scorer=None)])


def test_the_command_line(certificate, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    class_tells(2000).save("traces.npz")
    main(
        ["calibrate", "traces.npz", "--alpha", "0.05", "--method", "learned", "--out", "rule.json"]
    )
    assert StoppingRule.load("rule.json") == certificate.rule
    capsys.readouterr()
    main(["evaluate", "rule.json", "traces.npz", "--json"])
    expected = evaluate(certificate.rule, class_tells(2000)).time_used
    assert json.loads(capsys.readouterr().out)["time_used"] == expected
