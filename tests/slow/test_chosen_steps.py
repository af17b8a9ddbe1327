"""Coverage when the steps to probe are chosen, and every one of many is just too risky."""

import numpy as np
import pytest

from etcstat import StoppingRule, Traces, certify, check_coverage
from tests.helpers import covered

N_STEPS, STUDY = 40, {"n": 300, "alpha": 0.2, "delta": 0.1, "trials": 150}


def just_too_risky(size=5000):
    rng = np.random.default_rng(0)
    losses = rng.permuted(np.tile(np.arange(size)[:, None] <= 0.2 * size, N_STEPS), axis=0)
    losses[:, -1] = False
    reading = np.arange(N_STEPS) / 100
    prices = np.append(np.ones(N_STEPS - 1), 20)
    return Traces.from_losses(np.zeros(losses.shape), losses, cost=reading, probe_cost=prices)


@pytest.mark.parametrize("control", ["conditional", "marginal"])
@pytest.mark.parametrize("method", ["auto", "learned", "paper"])
def test_steps_chosen_on_the_screening_rows(control, method):
    study = STUDY | ({"trials": 40} if method == "learned" else {})
    assert not covered(just_too_risky(), control=control, method=method, **study).refuted


def test_steps_chosen_on_the_test_rows_are_refuted():
    def study(rows_that_choose, rows_that_test):
        def calibrator(traces):
            best = traces[rows_that_choose].losses()[:, :-1].sum(axis=0).argmin()
            rule = StoppingRule(np.where(np.arange(N_STEPS) == best, -np.inf, np.inf))
            return certify([rule], traces[rows_that_test], alpha=0.2, delta=0.1)

        return check_coverage(just_too_risky(), calibrator=calibrator, **STUDY)

    assert not study(slice(100), slice(100, None)).refuted
    assert study(slice(None), slice(None)).refuted
