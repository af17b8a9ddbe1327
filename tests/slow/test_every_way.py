"""Every way to calibrate keeps its promise.

A simulation fails when an exact binomial test rejects "violation rate <= delta" at FALSE_ALARM.
There are fewer than 200, so correct code fails this file for under 2 seeds in 10,000.
"""

import math
from collections import Counter
from itertools import combinations_with_replacement, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import etcstat
from etcstat import Traces, calibrate, check_coverage, pvalues, synthetic
from tests.helpers import FALSE_ALARM, covered
from tests.strategies import generators

CONTROLS, METHODS = ["conditional", "marginal"], ["auto", "paper"]
WAYS = [*product(CONTROLS, METHODS), ("marginal", "single")]
# Rules must save something too: one that never stops keeps every promise.
MOST_TIME = {
    "long_document": 0.8,
    "long_tailed_lengths": 0.95,
    "unequal_lengths": 0.98,
    "two_steps": 0.98,
}


NAMES = [*synthetic.NAMES, "two_steps", "long_tailed_lengths"]


def strained(name, control):
    """The population, and an alpha at which a bad rule is there to be returned."""
    population = synthetic.by_name(name, alpha=0.2)
    if name == "long_tailed_lengths":  # Without its first steps, at which every stop is safe.
        long = population[population.lengths > 4]
        arrays = long.confidence[:, 4:], long.predictions[:, 4:], long.labels
        return Traces(*arrays, lengths=long.lengths - 4), 0.2
    has_slack = name == "non_monotone" or (name, control) == ("unequal_lengths", "marginal")
    return population, 0.1 if has_slack else 0.2


@pytest.mark.parametrize(("control", "method"), WAYS)
@pytest.mark.parametrize("name", NAMES)
def test_named_populations(name, control, method):
    is_net = name in ("no_slack_net", "no_slack_quality")
    options = {"control": control, "method": method, "risk": "net" if is_net else None}
    population, alpha = strained(name, control)
    study = {"n": 200, "alpha": alpha, "delta": 0.2, "trials": 300} | options
    is_paper = (control, method) == ("conditional", "paper")
    if is_paper and name in ("rare_early_halts", "long_tailed_lengths"):
        # Its test ends for want of halts, whatever alpha is. See test_skipping_empty_steps.
        assert check_coverage(population, **study).pvalue > FALSE_ALARM
    else:
        covered(population, **study | ({"delta": 0.02} if name == "unequal_lengths" else {}))


@pytest.mark.parametrize(("control", "method"), WAYS)
@pytest.mark.parametrize("name", [n for n in NAMES if "no_slack" not in n and n != "grouped"])
def test_rules_save_something_where_that_is_safe(name, control, method):
    study = {"n": 200, "alpha": 0.2, "delta": 0.2, "control": control, "method": method}
    result = check_coverage(synthetic.by_name(name, alpha=0.2), trials=300, **study)
    assert result.time_used < MOST_TIME.get(name, 0.55)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("control", CONTROLS)
@pytest.mark.parametrize(
    "variant", ["no labels", "hoeffding-bentkus", "grid", "screening", "cost", "ten rows"]
)
def test_options(variant, control, method):
    population = synthetic.no_slack(0.3, size=1000)
    options = {"n": 100, "alpha": 0.3, "delta": 0.3, "control": control, "method": method}
    arrays = population.confidence, population.predictions
    if variant == "no labels":
        population = Traces(*arrays)
    elif variant == "cost":
        population = Traces(*arrays, population.labels, cost=np.arange(10) ** 2)
    else:
        options |= {
            "hoeffding-bentkus": {"pvalue": "hoeffding-bentkus"},
            "grid": {"grid": [0.2, 0.6]},
            "screening": {"screening": synthetic.no_slack(0.1, size=100)},
            "ten rows": {"n": 10},
        }[variant]
    assert covered(population, trials=400, **options).time_used < 1


@pytest.mark.parametrize("control", CONTROLS)
def test_certify(control):
    options = {"alpha": 0.2, "delta": 0.2, "control": control}
    ladder = [[np.inf] * start + [0] * (10 - start) for start in range(8, -1, -1)]
    result = covered(
        synthetic.no_slack(0.2),
        n=100,
        trials=1000,
        calibrator=lambda traces: etcstat.certify(ladder, traces, **options),
        **options,
    )
    assert result.violations > 0


@st.composite
def hard_problems(draw):
    """A population whose risks lie around alpha, and a way to calibrate on it."""
    rng, alpha = draw(generators), draw(st.sampled_from([0.05, 0.1, 0.3, 0.5]))
    shape = 300, draw(st.integers(2, 6))
    levels = rng.integers(draw(st.integers(1, 8)), size=shape)
    chance = alpha * rng.uniform(0.6, 1.6, size=(8, shape[1]))[levels, np.arange(shape[1])]
    lengths = rng.integers(1, shape[1] + 1, shape[0]) if draw(st.booleans()) else None
    groups = rng.integers(150, size=shape[0]) if draw(st.booleans()) else None
    can_lose = np.arange(1, shape[1] + 1) < (shape[1] if lengths is None else lengths[:, None])
    wrong = (rng.random(shape) < chance) & can_lose

    risk = draw(st.sampled_from(["gap", "net", "disagreement", "custom"]))
    if risk == "custom":
        losses = wrong * rng.uniform(0.8, 1, shape)
        population = Traces.from_losses(levels / 8, losses, lengths=lengths, groups=groups)
    else:
        full_wrong = (rng.random((shape[0], 1)) < 0.05) & ~can_lose
        population = Traces(
            levels / 8, wrong | full_wrong, np.zeros(300, bool), lengths=lengths, groups=groups
        )
    return population, {
        "n": draw(st.sampled_from([10, 30, 100, 400])),
        "alpha": alpha,
        "delta": draw(st.sampled_from([0.02, 0.1, 0.3])),
        "risk": risk,
        "control": draw(st.sampled_from(CONTROLS)),
        "method": draw(st.sampled_from(METHODS)),
    }


@settings(max_examples=60)
@given(hard_problems())
def test_drawn_populations(problem):
    population, options = problem
    assert check_coverage(population, trials=150, **options).pvalue > FALSE_ALARM


@pytest.mark.parametrize("method", ["single", "paper"])
def test_without_slack_the_marginal_rate_is_the_binomial_law(method):
    population, n = synthetic.no_slack(0.1, size=1000), 200
    options = {"alpha": 0.1, "delta": 0.2, "control": "marginal", "method": method}
    result = check_coverage(population, n=n, trials=3000, **options)
    predicted = stats.binom.cdf(pvalues.critical_count(n, 0.1, 0.2), n, 0.101)
    assert predicted > 0.1
    assert stats.binomtest(result.violations, result.trials, predicted).pvalue > FALSE_ALARM


def every_sample(n):
    """Each multiset of n draws from three equally likely rows, with its probability."""
    for rows in combinations_with_replacement(range(3), n):
        orders = math.factorial(n) // math.prod(map(math.factorial, Counter(rows).values()))
        yield list(rows), orders / 3**n


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("control", CONTROLS)
def test_exact_violation_probability_on_a_tiny_population(control, method):
    population = Traces.from_losses(
        [[0.8, 0.3, 1], [0.8, 0.6, 1], [0.2, 0.6, 1]],
        [[1, 1, 0], [0, 0, 0], [0, 0, 0]],
        binary=True,
    )
    alpha, delta, total, violated = 0.33, 0.2, 0, 0
    for (screening, p), (test, q) in product(every_sample(3), every_sample(9)):
        options = {"control": control, "method": method, "screening": population[screening]}
        rule = etcstat.calibrate(population[test], alpha=alpha, delta=delta, **options).rule
        risks = etcstat.evaluate(rule, population).accumulated_risk
        worst = risks[-1] if control == "marginal" else np.nanmax(risks)
        total, violated = total + p * q, violated + p * q * (worst > alpha)
    assert total == pytest.approx(1)
    assert 0 < violated <= delta
    if control == "marginal":
        assert violated == pytest.approx(stats.binom.cdf(1, 9, 1 / 3))


@pytest.mark.parametrize("control", ["conditional", "marginal"])
@pytest.mark.parametrize("risk", ["gap", "net"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_labels_that_are_missing_adversarially(risk, control):
    """Only the rows that lose go unlabelled. Dropping them, or trusting them, would certify all."""
    population = synthetic.by_name("no_slack_net" if risk == "net" else "no_slack", alpha=0.2)
    promise = {"alpha": 0.2, "delta": 0.1, "control": control, "risk": risk}

    def study(handle):
        def calibrator(traces):
            return calibrate(handle(traces, traces.losses()[:, [0, 8]].any(axis=1)), **promise)

        return check_coverage(population, n=300, trials=100, calibrator=calibrator, **promise)

    def hide(traces, loses):
        hidden = Traces(traces.confidence, traces.predictions, np.where(loses, None, traces.labels))
        assert hidden.unlabelled.sum() == loses.sum()
        return hidden

    assert not study(hide).refuted
    assert study(lambda traces, loses: traces[~loses]).refuted


@pytest.mark.parametrize("control", ["conditional", "marginal"])
@pytest.mark.parametrize(
    ("name", "risk", "alpha"), [("no_slack_quality", "net", 0.01), ("no_slack_steady", None, 0.1)]
)
def test_calibration_keeps_its_promise_without_slack(name, risk, alpha, control):
    options = {"alpha": alpha, "delta": 0.3, "risk": risk, "control": control}
    covered(synthetic.by_name(name, alpha=alpha), n=300, trials=150, **options)
