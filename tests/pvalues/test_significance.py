"""A user's own test serves wherever one of ours does."""

from functools import wraps

import numpy as np
import pytest
from scipy import stats

import etcstat
from etcstat import Claim, Traces, calibrate, check_coverage, pvalues, synthetic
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
        (lambda sums, _: sums.n * 0 - 0.01, "returned -0.01"),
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
