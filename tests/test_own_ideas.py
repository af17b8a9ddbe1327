"""The laboratory with a user's own test, shift, sampler and randomness, and what it records."""

import json
import os
import pickle
from concurrent.futures import Executor, Future
from functools import wraps

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import etcstat
from etcstat import Claim, StoppingRule, Traces, calibrate, check_coverage, plot, pvalues, synthetic
from etcstat._base.checks import check_workers
from tests.helpers import words

TRACES = synthetic.well_calibrated(size=1000)
SMALL = {"n": 100, "alpha": 0.1, "delta": 0.1, "trials": 20}


def exact(sums, alpha):
    assert isinstance(alpha, float)
    assert sums.n.ndim == 1
    assert sums.n.all()
    return pvalues.binomial(sums.loss_sum, sums.n, alpha)


def wald(sums, alpha):
    mean = sums.loss_sum / sums.n
    return stats.norm.cdf((mean - alpha) / np.sqrt(mean * (1 - mean) / sums.n + 1e-12))


@pytest.mark.parametrize(
    "use",
    [
        lambda **test: calibrate(TRACES, alpha=0.1, **test).rule,
        lambda **test: calibrate(TRACES, alpha=0.1, method="paper", **test).rule,
        lambda **test: calibrate(TRACES, alpha=0.1, also=[Claim(0.2, label=1)], **test).rule,
        lambda **test: etcstat.certify([[0.9] * 10], TRACES, alpha=0.1, **test).rule,
        lambda **test: round(etcstat.least_alpha([0.9] * 10, TRACES, **test), 9),
        lambda **test: [point.rule for point in etcstat.frontier(TRACES, **test)],
        lambda **test: etcstat.halts_needed(0.1, **test),
        lambda **test: [
            *etcstat.rows_to_label(Traces(TRACES.confidence, TRACES.predictions), alpha=0.1, **test)
        ],
        lambda **test: check_coverage(TRACES, **SMALL, **test).rules,
    ],
)
def test_a_function_serves_wherever_a_name_does(use):
    assert use(pvalue=exact) == use(pvalue="binomial")
    assert use(pvalue=pvalues.hoeffding_bentkus) == use(pvalue="hoeffding-bentkus")


def test_the_certificate_says_whose_test_it_rests_on():
    certificate = calibrate(TRACES, alpha=0.1, pvalue=wald)
    assert "your test, wald, is valid" in words(certificate)
    assert certificate.test == certificate.rule.origin["test"] == "wald"
    assert "your test" not in words(calibrate(TRACES, alpha=0.1, pvalue=pvalues.binomial))
    with pytest.raises(ValueError, match="not 'binomial'"):
        calibrate(TRACES, alpha=0.1, risk="net", pvalue=pvalues.binomial)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda sums, _: 0.01, "in their shape"),
        (lambda sums, _: sums.n[:, None] * 0, "in their shape"),
        (lambda sums, _: sums.n < 0, "a number for each"),
        (lambda sums, _: -sums.n, r"for n=\d+, loss_sum=.*lies in \[0, 1\]"),
        (lambda sums, _: sums.n * 0 + 1.01, "returned 1.01"),
        (lambda sums, _: sums.n * np.nan, "returned nan"),
    ],
)
def test_what_is_no_pvalue_is_refused(function, message):
    with pytest.raises(ValueError, match=message):
        calibrate(TRACES, alpha=0.1, pvalue=function)


def test_the_wald_test_is_refuted_where_the_exact_one_holds():
    study = {"n": 40, "alpha": 0.1, "delta": 0.02, "control": "marginal", "method": "single"}
    assert check_coverage(synthetic.no_slack(), pvalue=wald, trials=400, **study).refuted
    assert not check_coverage(synthetic.no_slack(), pvalue=exact, trials=400, **study).refuted


def test_risks_are_taken_on_the_target():
    target = TRACES.with_confidence(np.sqrt(TRACES.confidence))
    result = check_coverage(TRACES, target=target, **SMALL | {"n": 500})
    risks = [np.nanmax(etcstat.evaluate(rule, target).accumulated_risk) for rule in result.rules]
    assert result.true_risks == pytest.approx(risks)
    assert result.refuted
    assert "on purpose: the risks are those of another population" in words(result)
    with pytest.raises(ValueError, match="target has 2 steps"):
        check_coverage(TRACES, target=synthetic.two_steps(), **SMALL)


def test_a_sampler_draws_the_rows():
    def copies(rng, n):
        return rng.integers(10_000, size=n // 20).repeat(20)

    study = SMALL | {"trials": 100, "control": "marginal"}
    result = check_coverage(synthetic.no_slack(), sampler=copies, **study)
    assert (result.refuted, result.sampler) == (True, "copies")
    assert "on purpose" in words(result)
    assert "on purpose" not in words(check_coverage(synthetic.no_slack(), **study))
    for rows in [0.5], [-1], [10_000], [], [[0]], [True]:
        with pytest.raises(ValueError, match="from 0 to 9,999"):
            check_coverage(synthetic.no_slack(), sampler=lambda *_, rows=rows: rows, **study)


class Copying(Executor):
    """Copies each task, as a pool of processes does."""

    n_tasks = 0

    def submit(self, function, /, *arguments):
        self.n_tasks += 1
        function, arguments = pickle.loads(pickle.dumps((function, arguments)))
        (future := Future()).set_result(function(*arguments))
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


def test_a_grid_of_studies_is_a_frame_and_a_figure():
    results = [
        check_coverage(synthetic.no_slack(), method=method, **SMALL | {"n": n})
        for method in ("auto", "paper")
        for n in (300, 100)
    ]
    frame = pd.DataFrame([result.to_row() for result in results])
    ax = plot.coverage(results, x="n", ax=Figure().subplots())
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert sorted(names) == ["method = auto", "method = paper", "δ = 0.1"]
    drawn = ax.containers[1].lines[0].get_xydata()
    assert drawn.tolist() == frame.loc[[3, 2], ["n", "violation_rate"]].to_numpy().tolist()
    assert len(plot.coverage(results, x="method", ax=Figure().subplots()).containers) == 2
    with pytest.raises(ValueError, match="x must be one of 'n'"):
        plot.coverage(results, x="size")


def test_many_rules_share_one_entry_in_the_legend():
    ax = plot.thresholds({"trials": check_coverage(TRACES, **SMALL).rules}, ax=Figure().subplots())
    assert len(ax.get_legend().get_texts()) == len({line.get_color() for line in ax.lines}) == 1


def test_a_population_by_name_takes_a_size_and_a_seed():
    named = synthetic.by_name("no_slack", alpha=0.2, size=300, seed=4)
    assert (named.losses() == synthetic.no_slack(0.2, size=300, seed=4).losses()).all()


def test_evidence_prints_as_a_table_and_a_rule_in_brief():
    traces = Traces.from_losses([[1, 0, 0]] * 50, [[True, False, False]] + [[False] * 3] * 49)
    rule = StoppingRule([0.51234, np.inf, np.inf])
    failed = etcstat.certify([rule], traces, alpha=0.1).first_failed
    _, header, first, *_ = str(failed).splitlines()
    assert header.split() == ["step", "halts", "losses", "p-value"]
    assert first.split() == ["1", "50", "1", "0.034", "fails"]
    assert str(rule) == "<StoppingRule for 3 steps: 0.512, inf (x2)>"
    assert len(str(StoppingRule(np.arange(1000)))) < 100


def test_all_cores_are_those_that_the_process_may_use(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2, 5}, raising=False)
    assert check_workers(-1) == 3


def test_a_random_test_may_certify_but_is_not_searched_for_its_least_alpha():
    rng = np.random.default_rng(0)

    def randomised(sums, alpha):
        tie = stats.binom.pmf(sums.loss_sum, sums.n, alpha)
        return np.clip(exact(sums, alpha) - rng.random(len(tie)) * tie, 0, 1)

    assert calibrate(TRACES, alpha=0.1, pvalue=randomised).stops_early
    with pytest.raises(ValueError, match="Draw its random numbers once"):
        etcstat.least_alpha([0.9] * 10, TRACES, pvalue=randomised)
    with pytest.raises(ValueError, match="Draw its random numbers once"):
        etcstat.frontier(TRACES, pvalue=randomised)


def test_a_function_cannot_pass_for_one_of_ours():
    @wraps(pvalues.binomial)
    def nothing_passes(sums, alpha):
        return np.ma.masked_all(sums.n.shape)

    certificate = calibrate(TRACES, alpha=0.1, pvalue=nothing_passes)
    assert (certificate.stops_early, certificate.test) == (False, "own binomial")
    assert "your test, exact, is valid" in words(etcstat.frontier(TRACES, pvalue=exact))


def test_studies_that_differ_never_share_a_line():
    grids = [check_coverage(TRACES, **SMALL, grid=[value]) for value in (0.4, 0.9)]
    assert len(plot.coverage(grids, x="n", ax=Figure().subplots()).containers) == 2
    others = [check_coverage(part, **SMALL) for part in TRACES.split(0.5)]
    with pytest.raises(ValueError, match="pass a dict"):
        plot.coverage(others, x="n", ax=Figure().subplots())


def test_a_target_must_mean_what_the_population_does():
    arrays, study = (TRACES.confidence, TRACES.predictions), SMALL | {"also": [Claim(0.2, label=1)]}
    with pytest.warns(UserWarning, match="has groups"):
        check_coverage(TRACES, **SMALL, target=Traces(*arrays, TRACES.labels, groups=range(1000)))
    with pytest.raises(ValueError, match="has labels"):
        check_coverage(Traces(*arrays), **study, target=TRACES)
    with pytest.raises(ValueError, match="no sequence for"):
        check_coverage(TRACES, **study, target=TRACES[TRACES.labels != 1])
