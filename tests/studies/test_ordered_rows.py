"""Coverage when the order of the rows depends on their content."""

import numpy as np
from scipy import stats

from etcstat import calibrate
from etcstat._guarantee.split import Splitter
from tests.helpers import one_decision


def test_rows_sorted_by_loss_keep_the_promise_with_a_fixed_seed(monkeypatch):
    def violations(seed, trials=300):
        rng = np.random.default_rng(0)
        samples = (one_decision(np.sort(rng.random(400) < 0.1001)[::-1]) for _ in range(trials))
        count = sum(calibrate(sample, alpha=0.1, seed=seed).stops_early for sample in samples)
        return stats.binomtest(count, trials, 0.01, alternative="greater").pvalue

    assert violations(seed=0) > 1e-3

    # A uniform split can be this unlucky for every sample at once.
    def unlucky(self, rows, size, rng):
        return rows.part(np.r_[:20, 308:400]), rows.part(np.r_[20:308])

    monkeypatch.setattr(Splitter, "split", unlucky)
    assert violations(seed=0, trials=60) < 1e-3
