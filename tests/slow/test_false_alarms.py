"""A monitor of a risk that is exactly alpha."""

import numpy as np
import pytest
from scipy import stats

from etcstat import Monitor
from tests.test_monitor import RULE, audit


@pytest.mark.parametrize("alpha", [0.05, 0.3])
def test_false_alarms_with_sorted_batches(alpha):
    rng, alarms, runs, level = np.random.default_rng(0), 0, 150, 0.2
    for _ in range(runs):
        monitor = Monitor(RULE, alpha=alpha, level=level)
        for _ in range(10):
            monitor.update(audit(rng.integers(1, 4, 100), np.sort(rng.random(100) < alpha)))
        alarms += monitor.alarm
    assert alarms > 0
    assert stats.binomtest(alarms, runs, level, alternative="greater").pvalue > 1e-3
