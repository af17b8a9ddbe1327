"""Coverage of learned rules, where there is much to overfit."""

import numpy as np
import pytest

import etcstat
from etcstat import StoppingRule, check_coverage
from tests.helpers import covered, fitted, nothing_to_learn


@pytest.mark.parametrize("control", ["conditional", "marginal"])
def test_coverage_with_nothing_to_learn_and_much_to_overfit(control):
    options = {"n": 1500, "alpha": 0.1, "delta": 0.05, "trials": 60, "control": control}
    assert not covered(nothing_to_learn(), method="learned", **options).refuted


def test_the_laboratory_refutes_a_score_fitted_on_the_test_rows():
    population = nothing_to_learn()

    def check(rows_to_fit):
        def calibrator(traces):
            scorer = fitted(rows_to_fit(traces)).scorer
            cut = np.median(scorer.scores(rows_to_fit(traces))[:, 0])
            rule = StoppingRule([cut, np.inf], scorer=scorer)
            return etcstat.certify([rule], traces, alpha=0.1, delta=0.05)

        options = {"n": 500, "alpha": 0.1, "delta": 0.05, "trials": 60}
        return check_coverage(population, calibrator=calibrator, **options)

    assert not check(lambda traces: population[:500]).refuted
    assert check(lambda traces: traces).refuted
