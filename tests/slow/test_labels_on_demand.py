"""Coverage when only some labels or grades are known, and the data choose which."""

import numpy as np
import pytest

from etcstat import Traces, calibrate, check_coverage
from tests.helpers import covered, on_demand

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def without_slack(risk):
    """Every stop has a risk just above 0.2, and as many answers again change without a loss."""
    rng = np.random.default_rng(0)
    n_lost = 302 if risk == "net" else 202  # Of 1,000, beside 100 gains.
    kinds = np.repeat(range(4), [n_lost, 100, 100, 800 - n_lost])
    early, last = np.array([[1, 0, 2, 0], [0, 1, 1, 0]])[:, kinds]
    confidence = np.tile(rng.permuted(np.tile([[0.3], [0.9]], 3), axis=0), (500, 1))
    return Traces(confidence, np.column_stack([early, early, last]), np.zeros(1000, int))


@pytest.mark.parametrize("budget", [25, np.inf])
@pytest.mark.parametrize("graded", [False, True])
@pytest.mark.parametrize("control", ["conditional", "marginal"])
@pytest.mark.parametrize("risk", ["gap", "net"])
def test_the_asking_may_stop_at_any_point(risk, control, graded, budget):
    population = without_slack(risk)
    if graded:
        right = population.predictions == 0
        population = Traces.from_quality(
            population.confidence, right, predictions=population.predictions
        )
    promise = {"alpha": 0.2, "delta": 0.1, "control": control, "risk": risk}

    def calibrator(traces):
        return calibrate(on_demand(traces, budget, **promise)[0], **promise)

    covered(population, n=150, trials=60, calibrator=calibrator, **promise)


def test_filling_missing_grades_with_false_is_refuted():
    population, promise = without_slack("gap"), {"alpha": 0.2, "delta": 0.1}

    def study(filler):
        def calibrator(traces):
            grades = (traces.predictions == 0).astype(object)
            grades[::2, -1] = filler
            return calibrate(Traces.from_quality(traces.confidence, grades), **promise)

        return check_coverage(population, n=300, trials=60, calibrator=calibrator, **promise)

    assert not study(None).refuted
    assert study(False).refuted
