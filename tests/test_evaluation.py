import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from etcstat import StoppingRule, Traces, calibrate, evaluate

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


def test_a_rule_that_does_not_fit(fashion):
    with pytest.raises(ValueError, match="28 steps"):
        evaluate(RULE, fashion)
    with pytest.raises(ValueError, match="score='margin'"):
        evaluate(StoppingRule([0.5] * 28, score="margin"), fashion)
    with pytest.raises(TypeError, match=r"Pass its \.rule"):
        evaluate(calibrate(fashion[:100], alpha=0.1), fashion)
