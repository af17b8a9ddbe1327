import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from etcstat import Claim, Promise, StoppingRule, Traces, calibrate, evaluate
from tests.helpers import words

# The rule stops these rows at steps 2, 2, 3 and 4. The first loses and the third gains.
RULE = StoppingRule([np.inf, 0.5, 0.5, 0.5])
ARRAYS = (
    [[1, 1, 1, 1], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]],
    [[0, 0, 1, 1], [1, 1, 1, 1], [1, 1, 1, 0], [0, 0, 0, 1]],
    [1, 1, 1, 1],
)


def test_a_worked_example():
    result = evaluate(RULE, Traces(*ARRAYS, cost=[1, 2, 4, 12]))
    assert_array_equal(result.halt_times, [2, 2, 3, 4])
    assert_array_equal(result.predictions, [0, 1, 1, 1])
    assert (result.time_used, result.cost_used) == (11 / 16, 20 / 48)
    assert (result.full_accuracy, result.early_accuracy, result.gap) == (0.75, 0.75, 0.25)
    assert_array_equal(result.accumulated_halts, [0, 2, 3, 4])
    assert_allclose(result.accumulated_risk, [np.nan, 1 / 2, 1 / 3, 1 / 4])
    assert [result.gap_on_earliest(share) for share in (0.2, 0.5, 0.75)] == [0.5, 0.5, 1 / 3]
    third = [end[2] for end in result.accumulated_risk_interval]
    assert_allclose(third, stats.binomtest(1, 3).proportion_ci())
    assert "among the 2 halts by step 2" in str(result)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["accumulated_risk"][0] is None


def test_other_risks():
    net = evaluate(RULE, Traces(*ARRAYS), risk="net")
    assert (net.risk, net.gap) == (0, 0.25)
    assert net.risk_interval.low == -net.risk_interval.high
    unlabelled = evaluate(RULE, Traces(*ARRAYS[:2]))
    assert (unlabelled.risk_name, unlabelled.risk, unlabelled.gap) == ("disagreement", 0.5, None)
    own = evaluate(RULE, Traces.from_losses(ARRAYS[0], [[1, 0.5, 0.25, 0]] * 4))
    assert (own.risk, own.predictions) == (1.25 / 4, None)
    assert "Custom loss" in str(own)


def test_the_rules_own_risk_is_the_default(fashion):
    result = evaluate(calibrate(fashion, alpha=0.1, risk="net").rule, fashion)
    assert result.risk == pytest.approx(result.full_accuracy - result.early_accuracy)
    assert result.risk < result.gap


def test_groups_weigh_alike():
    result = evaluate(RULE, Traces(*ARRAYS, groups=["a", "b", "b", "b"]))
    assert result.risk == pytest.approx(0.5)
    assert result.time_used == pytest.approx((2 / 4 + 9 / 12) / 2)


def test_natural_ends_count_only_over_all_sequences():
    traces = Traces([[1, 1, 1, 1], [1], [0, 1]], [[0, 1, 1, 1], [1], [0, 1]], [1, 1, 1])
    result = evaluate(StoppingRule([0.5], open_ended=True), traces)
    assert_allclose(result.accumulated_risk, [1, 1, 1, 1 / 3])
    assert result.time_used == pytest.approx((1 / 4 + 1 + 1) / 3)
    assert result.cost_used == pytest.approx(4 / 7)


def promising(alpha=0.1, thresholds=RULE.thresholds, **options):
    promise = Promise(alpha=alpha, delta=0.01, control="conditional", risk="gap", **options)
    return StoppingRule(thresholds, promise=promise)


def one_decision(labels, lost, **options):
    """Traces whose last answer is right, and whose first is wrong where `lost`."""
    predictions = np.c_[np.where(lost, -5, labels), labels]
    return Traces(np.ones(predictions.shape), predictions, labels, **options)


def test_each_claim_is_reported():
    also = [
        Claim(0.2, cohort="b", risk="net"),
        Claim(0.3, label=1, cohort="a", control="conditional"),
        Claim(0.1, label=0),
    ]
    result = evaluate(promising(also=also), Traces(*ARRAYS, cohorts=["a", "b", "b", "a"]))
    found = [(one.risk, one.n_sequences, one.step) for one in result.by_claim]
    assert found[:3] == [(0.5, 2, 2), (-0.5, 2, None), (1, 1, 2)]
    assert_allclose(result.by_claim[0].interval, stats.binomtest(1, 2).proportion_ci())
    assert {name: one.risk for name, one in result.by_cohort.items()} == {"a": 0.5, "b": 0}
    text = words(pickle.loads(pickle.dumps(result)))
    assert "among the 2 sequences in cohort 'b', against a promised 0.2" in text
    assert "Claim 3 Not measured. There is no sequence of class 0." in text
    document = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (document["by_claim"][3]["risk"], document["by_class"]["1"]["risk"]) == (None, 0.25)
    assert "Claim 1 Not measured. The claim with cohort='b' needs cohorts" in words(
        evaluate(promising(also=also), Traces(*ARRAYS))
    )


def test_the_risk_by_class_is_that_of_its_rows(fashion):
    rule = StoppingRule([0.9] * 28)
    for label, estimate in evaluate(rule, fashion, risk="net").by_class.items():
        alone = evaluate(rule, fashion[fashion.labels == label], risk="net")
        assert_allclose([estimate.risk, *estimate.interval], [alone.risk, *alone.risk_interval])


def test_a_class_clearly_above_alpha_is_printed_even_among_thousands():
    labels = np.append(np.zeros(30, int), np.arange(1, 5001))
    traces = one_decision(labels, (np.arange(5030) < 10) | (labels % 20 == 1))
    result = evaluate(promising(thresholds=[0, 0]), traces)
    assert len(result.by_class) == 5001
    assert "Worst class 0.333" in words(result)
    assert "among the 30 sequences of class 0" in words(result)
    claimed = promising(thresholds=[0, 0], also=[Claim(0.5, label=0)])
    assert "Worst class" not in words(evaluate(claimed, traces))


def test_the_search_for_the_worst_allows_for_its_size():
    rng, rule, names = np.random.default_rng(0), promising(0.2, [0, 0]), np.arange(20_000) // 100
    samples = (one_decision(names % 2, rng.random(20_000) < 0.2, cohorts=names) for _ in range(20))
    results = [evaluate(rule, traces) for traces in samples]
    assert all(any(one.interval.low > 0.2 for one in r.by_cohort.values()) for r in results[:3])
    assert sum("Worst cohort" in str(result) for result in results) <= 2


def test_the_mean_cost_is_in_the_users_unit():
    result = evaluate(RULE, Traces(*ARRAYS, cost=[1, 2, 4, 12]))
    assert (result.mean_cost, evaluate(RULE, Traces(*ARRAYS)).mean_cost) == (5, None)
    assert "62% of the last step's own cost, 8" in words(result)


def test_quality():
    verdicts = evaluate(RULE, Traces.from_quality(ARRAYS[0], np.array(ARRAYS[1], bool)), risk="net")
    assert str(verdicts) == str(evaluate(RULE, Traces(*ARRAYS), risk="net"))
    quality = np.array(ARRAYS[1]) * [1, 1, 0.5, 0.75]
    result = evaluate(RULE, Traces.from_quality(ARRAYS[0], quality), risk="net")
    assert (result.full_accuracy, result.early_accuracy) == (2.25 / 4, 2.25 / 4)
    assert (result.risk, result.gap) == (0, 0.75 / 4)
    assert "Quality 0.562 stopping early" in words(result)


def test_missing_labels():
    rule = promising(also=[Claim(0.5, label=1)])
    result = evaluate(rule, Traces(*ARRAYS[:2], [1, 1, None, None]))
    assert (result.n_unlabelled, result.risk, result.gap) == (2, 0.5, 0.5)
    assert (result.full_accuracy, result.early_accuracy) == (1, 0.5)
    assert (list(result.by_class), result.by_claim[1].n_sequences) == ([1], 2)
    assert "missing for 2 sequences" in words(result)
    assert "would be 0.250 to 0.500" in words(result)
    nothing = evaluate(rule, Traces(*ARRAYS[:2], [None] * 4))
    assert (nothing.full_accuracy, nothing.by_class) == (None, {})
    assert "missing for 4 sequences" in words(nothing)


def test_with_groups_the_halts_are_counted_whole():
    result = evaluate(RULE, Traces(*ARRAYS, groups=[0] * 4)[[0, 2, 2, 3, 3]])
    assert "pointwise 95% interval" in words(result)
    assert "among the 1 halt by step 2" in words(result)


def test_a_grouped_rule_on_traces_without_groups():
    with pytest.raises(ValueError, match="traces has no groups"):
        evaluate(promising(grouped=True), Traces(*ARRAYS))
    assert evaluate(promising(grouped=True), Traces(*ARRAYS, groups=range(4))).risk == 0.25


def test_a_rule_that_does_not_fit(fashion):
    with pytest.raises(ValueError, match="28 steps"):
        evaluate(RULE, fashion)
    with pytest.raises(ValueError, match="score='margin'"):
        evaluate(StoppingRule([0.5] * 28, score="margin"), fashion)
    with pytest.raises(TypeError, match=r"Pass its \.rule"):
        evaluate(calibrate(fashion[:100], alpha=0.1), fashion)
