"""Estimates with missing labels, and of the bill."""

import numpy as np
import pytest

from etcstat import (
    Monitor,
    StoppingRule,
    Traces,
    calibrate,
    evaluate,
)
from tests.helpers import words
from tests.monitor.audits import day, rule_with

pytestmark = pytest.mark.usefixtures("in_a_new_folder")


@pytest.mark.filterwarnings("ignore:NOT CHECKED")
def test_low_ends_of_intervals_are_from_the_best_case():
    known = day(3000, 0.15, cohorts=np.arange(3000) % 2)
    early_is_right = np.arange(3000) % 5 < 3
    labels = np.where(early_is_right, known.predictions[:, 0], known.labels)
    full, partly = (
        evaluate(
            rule_with(), Traces(known.confidence, known.predictions, one, cohorts=known.cohorts)
        )
        for one in (labels, np.where(np.arange(3000) < 600, labels, None))
    )
    assert partly.risk_interval.low < full.risk_interval.low < full.risk < 0.1 < partly.risk
    assert partly.by_cohort[0].interval.low < full.by_cohort[0].risk
    assert "clearly above" not in words(partly)


def test_the_cost_is_watched_beside_the_time():
    rule = calibrate(day(1000, 0.02, probe_cost=[1, 4, 20]), alpha=0.1).rule
    monitor, later = Monitor(rule), day(100, 0.02, 1, probe_cost=[1, 4, 20])
    drifted = day(300, 0.02, 2, values=[0.1, 0.2], probe_cost=[1, 4, 20])
    monitor.update(later)
    monitor.update(drifted)
    used = [evaluate(rule, traces).cost_used for traces in (later, drifted)]
    assert monitor.cost_used == pytest.approx(np.average(used, weights=[1, 3]))
    assert f"against {rule.origin['cost_used']:.0%} expected" in words(monitor).split("Cost")[1]


def test_the_tail_of_the_bill():
    scores = np.c_[np.arange(100) < 60, np.arange(100) < 90, np.ones(100)]
    traces = Traces(scores, np.zeros((100, 3), int), probe_cost=[150, 300, 1200])
    result = evaluate(StoppingRule([0.5] * 3), traces)
    assert result.costs.tolist() == [150] * 60 + [450] * 30 + [1650] * 10
    assert "is 150 and the 95th percentile 1,650, against 1,200 and 1,200" in words(result)


def test_the_two_meanings_of_level_are_not_mixed_up():
    with pytest.raises(ValueError, match=r"level=0\.99"):
        evaluate(rule_with(), day(10, 0), level=0.01)
    with pytest.raises(ValueError, match=r"level=0\.05"):
        Monitor(rule_with(), level=0.95)
