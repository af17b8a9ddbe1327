import json
import pickle
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import etcstat
from etcstat import (
    Claim,
    StoppingRule,
    Traces,
    calibrate,
    check_coverage,
    evaluate,
    synthetic,
)
from etcstat._guarantee.sample import Sample
from etcstat._study.truth import add_halts, shorten_by_step
from tests import naive
from tests.helpers import words
from tests.strategies import SCORES, generators, samples

POPULATION = synthetic.well_calibrated(size=500)
STUDY = {"n": 150, "alpha": 0.2, "delta": 0.3, "trials": 70, "seed": 3}


def assert_matches_serial(executor):
    spread = check_coverage(POPULATION, executor=executor, **STUDY)
    serial = check_coverage(POPULATION, **STUDY)
    assert len(set(serial.true_risks)) > 10
    assert_array_equal(spread.true_risks, serial.true_risks)
    assert spread.rules == serial.rules
    assert spread.to_dict() == serial.to_dict()


def test_batches_that_run_out_of_time_are_resumed(monkeypatch):
    monkeypatch.setattr("etcstat._study.trials.BATCH_SECONDS", 0)
    with ThreadPoolExecutor(2) as executor:
        assert_matches_serial(executor)


def test_the_number_of_batches_is_bounded(monkeypatch):
    monkeypatch.setattr("etcstat._study.trials.BATCH_SECONDS", np.inf)

    class Counting(ThreadPoolExecutor):
        batches = 0

        def submit(self, *arguments):
            self.batches += 1
            return super().submit(*arguments)

    rule = StoppingRule([0.9] * 10)
    with Counting(1) as executor:
        options = {"trials": 2000, "calibrator": lambda _: rule, "executor": executor}
        check_coverage(POPULATION, n=5, alpha=0.1, **options)
    assert 1 < executor.batches <= 64


def test_a_longer_study_extends_a_shorter_one_and_seeds_differ():
    short, long = (check_coverage(POPULATION, **STUDY | {"trials": n}) for n in (5, 9))
    assert_array_equal(short.true_risks, long.true_risks[:5])
    other = check_coverage(POPULATION, **STUDY | {"trials": 5, "seed": 4})
    assert (other.true_risks != short.true_risks).any()


@pytest.mark.parametrize("name", ["overconfident_early", "grouped", "unequal_lengths"])
@pytest.mark.parametrize("control", ["conditional", "marginal"])
def test_true_risks_are_those_of_the_whole_population(name, control):
    population, rule = synthetic.by_name(name), StoppingRule([0.5 + 0.49 * ("early" in name)] * 10)
    truth = evaluate(rule, population)
    options = {"trials": 3, "control": control, "calibrator": lambda _: rule}
    result = check_coverage(population, n=5, alpha=0.1, **options)
    risks = truth.accumulated_risk if control == "conditional" else truth.accumulated_risk[-1:]
    assert_allclose(result.true_risks, np.nanmax(risks))
    assert_array_equal(result.violations_by_step[-len(risks) :], 3 * (risks > 0.1))
    assert result.time_used == pytest.approx(truth.time_used)


@given(samples(), generators)
def test_add_halts(sample, rng):
    record, rows = sample.record, sample.rows
    thresholds, weights = rng.choice(SCORES, record.n_steps), np.zeros(len(record))
    weights[rows] = 0.5
    times, sums = record.lengths.copy(), np.zeros((3, record.n_steps))
    shorten_by_step(record.confidence.T[:-1].copy(), thresholds, times)
    assert_array_equal(times, Sample.of(record).halt_times(thresholds))
    add_halts(times, record.lengths, record.losses(), weights, sums)
    halts, losses, gains, squares = naive.counts(sample, thresholds)
    assert_array_equal(sums.cumsum(axis=1), [halts / 2, (losses - gains) / 2, squares / 2])


def test_a_risk_of_exactly_alpha_is_no_violation():
    population = Traces.from_losses(np.ones((30, 2)), np.full((30, 2), [0.1, 0]))
    options = {"n": 5, "trials": 2, "calibrator": lambda _: StoppingRule([0, 0])}
    assert check_coverage(population, alpha=0.1, **options).violations == 0


@pytest.mark.parametrize(("violations", "refuted"), [(20, False), (21, True)])
def test_refutation_is_an_exact_binomial_test(violations, refuted):
    rules = iter(StoppingRule([0 if i < violations else np.inf] * 10) for i in range(100))
    options = {"n": 5, "trials": 100, "calibrator": lambda _: next(rules)}
    result = check_coverage(synthetic.no_slack(), alpha=0.1, delta=0.1, **options)
    exact = stats.binomtest(violations, 100, 0.1, alternative="greater")
    assert result.pvalue == pytest.approx(exact.pvalue)
    assert result.refuted is refuted
    assert result.interval == pytest.approx(tuple(stats.binomtest(violations, 100).proportion_ci()))
    assert json.loads(json.dumps(result.to_dict()))["violation_rate"] == violations / 100


def test_whole_groups_are_drawn_and_repeats_count_apart():
    def inspect(traces):
        sizes = np.unique(traces.groups, return_counts=True)[1]
        assert len(sizes) == 20
        assert set(sizes) == {2, 3}
        return StoppingRule([0, 0])

    groups = ["a", "b", "a", "b", "b"]
    population = Traces.from_losses(np.ones((5, 2)), np.zeros((5, 2)), groups=groups)
    assert (
        check_coverage(population, n=20, alpha=0.1, trials=3, calibrator=inspect).time_used == 0.5
    )


def test_drawn_groups_never_share_a_name_with_screening():
    population, screening = synthetic.grouped(size=400), synthetic.grouped(size=400, seed=1)
    study = {"n": 100, "alpha": 0.4, "trials": 3}
    own = check_coverage(
        population, calibrator=lambda t: calibrate(t, alpha=0.4, screening=screening), **study
    )
    assert own.time_used < 1
    assert check_coverage(population, screening=screening, **study).time_used < 1


def test_each_trial_has_the_rule_that_calibrate_gives():
    options = {"alpha": 0.2, "delta": 0.3, "control": "marginal", "method": "single"}
    direct = check_coverage(POPULATION, n=150, trials=5, **options)
    own = check_coverage(
        POPULATION, n=150, trials=5, alpha=0.2, calibrator=lambda t: calibrate(t, **options)
    )
    assert direct.rules == own.rules
    assert_allclose(direct.true_risks, [evaluate(r, POPULATION).risk for r in direct.rules])


def test_a_violation_of_any_claim_counts_once():
    also = [Claim(0.1, label=0), Claim(0.1, label=1), Claim(0.1, label=1, control="conditional")]
    rules = iter(StoppingRule([bar] * 10) for bar in (0, np.inf, 0))
    options = {"n": 200, "trials": 3, "calibrator": lambda _: next(rules)}
    result = check_coverage(synthetic.rare_class(), alpha=0.1, also=also, **options)
    assert result.violations == 2
    assert_array_equal(result.violations_by_claim, [0, 0, 2, 2])
    assert_array_equal(result.violations_by_step, [2] * 10)
    assert_allclose(result.true_risks_by_claim[0], [0.0101, 0, 0.101, 0.101])
    assert "2 broke marginal control of the gap at 0.1 for sequences of class 1" in str(result)


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.filterwarnings("ignore:No sequence loses anything")
def test_a_sample_without_a_claims_rows_never_stops(own):
    promise = {"alpha": 0.3, "also": [Claim(0.5, label=1)]}
    options = {"calibrator": lambda traces: calibrate(traces, **promise)} if own else {}
    population = synthetic.rare_class(rate=0.001)
    result = check_coverage(population, n=200, trials=10, **promise, **options)
    assert [rule.first_step for rule in result.rules] == [None] * 10


def test_missing_labels_count_as_the_worst_case():
    population = Traces(np.ones((4, 2)), [[0, 1], [1, 1], [0, 0], [0, 0]], [None, 1, 0, None])
    options = {"n": 5, "trials": 1, "calibrator": lambda _: StoppingRule([0, 0])}
    result = check_coverage(population, alpha=0.1, **options)
    assert (result.true_risks[0], result.n_unlabelled) == (0.25, 2)
    assert "2 are missing" in str(result)


def test_progress_shows_only_on_long_runs(capsys, monkeypatch):
    check_coverage(
        POPULATION, **STUDY | {"trials": 1, "calibrator": lambda _: StoppingRule([1] * 10)}
    )
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("etcstat._base.progress.QUIET_SECONDS", 0)
    check_coverage(POPULATION, **STUDY | {"trials": 1})
    assert "Calibrating" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n": 0}, "n must"),
        ({"n": 10**9}, "n=1,000,000,000 .* limit"),
        ({"trials": 10**10}, "trials=10,000,000,000 .* limit"),
        ({"also": [Claim(0.1, label=7)]}, "Those that occur are 0, 1, 2, 3"),
        ({"method": "papr"}, "method must"),
        ({"calibrator": lambda _: int("x")}, "invalid literal"),
        ({"trials": 1.5}, "trials"),
        ({"methd": "paper"}, "methd"),
        ({"executor": 4}, "executor"),
        ({"calibrator": lambda _: 0.5}, "result of calibrator"),
        ({"calibrator": lambda _: StoppingRule([0.5])}, "10 steps"),
        ({"calibrator": print, "method": "paper"}, "one or the other"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        check_coverage(POPULATION, **STUDY | options)


TRACES = synthetic.well_calibrated(size=1000)


SMALL = {"n": 100, "alpha": 0.1, "delta": 0.1, "trials": 20}


class Copying(Executor):
    """Copies each task and its result, as a pool of processes does."""

    n_tasks = 0

    def submit(self, function, /, *arguments):
        self.n_tasks += 1
        function, arguments = pickle.loads(pickle.dumps((function, arguments)))
        (future := Future()).set_result(pickle.loads(pickle.dumps(function(*arguments))))
        return future


def coin(traces, rng):
    return StoppingRule([rng.random()] * 10)


def test_a_calibrator_gets_the_trials_generator_on_any_executor():
    executor, study = Copying(), SMALL | {"trials": 64, "calibrator": coin}
    rules = check_coverage(TRACES, **study).rules
    assert len(set(rules)) == 64
    assert check_coverage(TRACES, executor=executor, **study).rules == rules
    assert executor.n_tasks < 16


def test_a_study_records_what_repeats_it():
    result = check_coverage(TRACES, method="paper", grid=[0.6, 0.9], seed=None, **SMALL)
    row = json.loads(json.dumps(result.to_row()))
    assert (row["method"], row["test"], row["version"]) == (
        "paper",
        "binomial",
        etcstat.__version__,
    )
    assert row["grid"] == "2 values from 0.6 to 0.9"
    assert not any(isinstance(value, list | dict) for value in row.values())
    again = check_coverage(TRACES, method="paper", grid=[0.6, 0.9], seed=row["seed"], **SMALL)
    assert again.to_dict() == result.to_dict()


def test_a_study_counts_the_rules_that_never_stop():
    result = check_coverage(TRACES, method="paper", grid=[0.6, 0.9], **SMALL)
    row = result.to_row()
    assert row["never_stops"] == np.mean([rule.first_step is None for rule in result.rules]) > 0
    assert row["time_used_error"] == pytest.approx(stats.sem(result.times_used))


@pytest.mark.parametrize("trials", [2, 3])
def test_it_says_when_nothing_could_be_refuted(trials):
    always = {"calibrator": lambda _: StoppingRule([0] * 10), "trials": trials, "delta": 0.09}
    result = check_coverage(synthetic.no_slack(), **SMALL | always)
    assert result.refuted == (trials == 3) == ("too few" not in words(result))


def test_a_calibrator_with_a_larger_delta_is_named():
    def calibrator(traces):
        return calibrate(traces, alpha=0.1, delta=0.5, control="marginal")

    with pytest.warns(UserWarning, match="Pass delta=0.5"):
        check_coverage(synthetic.no_slack(), calibrator=calibrator, **SMALL | {"delta": 0.001})


def test_a_failed_trial_is_named():
    with pytest.raises(ZeroDivisionError) as caught:
        check_coverage(TRACES, calibrator=lambda _: 1 / 0, **SMALL)
    assert "trial 0" in caught.value.__notes__[0]


def test_it_counts_the_trials_that_a_refutation_takes():
    result = check_coverage(TRACES, n=100, alpha=0.1, trials=1)
    assert result.promise.delta == 0.01
    assert "that takes 2," in words(result)
    assert "that takes 3," in words(check_coverage(TRACES, **SMALL | {"trials": 1}))
