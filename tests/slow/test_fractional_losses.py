"""Coverage where small losses hide rare large ones, and broken bets that the laboratory refutes."""

import numpy as np
import pytest

import etcstat
from etcstat import Promise, StoppingRule, Traces, check_coverage
from etcstat._guarantee import sample
from etcstat.pvalues import _significance
from etcstat.pvalues._betting import MIXTURE_BETS, of_wealth
from tests.helpers import FALSE_ALARM

ALPHA, DELTA, SIZE, N = 0.05, 0.05, 10_000, 200
RISKS = ["gap", "net"]


def hidden(risk):
    """Stopping early loses about 0.04 in 99 rows of 100, and all in the other: just over alpha.

    For the net drop, some of the small losses are gains.
    """
    small = 0.0405 + np.linspace(-1, 1, SIZE * 99 // 100) * (0.05 if risk == "net" else 0.01)
    drops = np.append(small, np.ones(SIZE // 100))
    last = np.maximum(drops, 0.5)
    quality = np.random.default_rng(0).permutation(np.column_stack([last - drops, last]))
    return Traces.from_quality(np.random.default_rng(1).random((SIZE, 2)), quality)


def blind_to_rare_losses(monkeypatch):
    """Take log(1 - bL) to be -bL - (bL)² / 2, which holds only for small losses, and bet more."""

    def bets_by_variance(sums, alpha):
        bets = (10 * MIXTURE_BETS).reshape(-1, *[1] * sums.n.ndim)
        total = sums.loss_sum - sums.gain_sum
        spread = sums.square_sum - 2 * alpha * total + sums.n * alpha**2
        return of_wealth(bets * (sums.n * alpha - total) - bets**2 * spread / 2)

    monkeypatch.setattr(_significance, "mixture_bets", bets_by_variance)


def bounded(risk):
    def calibrator(traces):
        alpha = etcstat.least_alpha([0, 0], traces, delta=DELTA, risk=risk)
        promise = Promise(alpha=alpha, delta=DELTA, control="conditional", risk=risk)
        return StoppingRule([0, 0], promise=promise)

    return calibrator


@pytest.mark.parametrize("risk", RISKS)
@pytest.mark.parametrize("way", ["marginal", "single", "certify", "least_alpha"])
def test_bets_must_allow_for_losses_that_were_not_seen(way, risk, monkeypatch):
    promise = {"alpha": ALPHA, "delta": DELTA, "risk": risk}
    study = {
        "marginal": promise | {"control": "marginal"},
        "single": promise | {"control": "marginal", "method": "single"},
        "certify": promise | {"calibrator": lambda t: etcstat.certify([[0, 0]], t, **promise)},
        "least_alpha": {"delta": DELTA, "risk": risk, "calibrator": bounded(risk)},
    }[way] | {"n": N, "trials": 250}
    assert check_coverage(hidden(risk), **study).pvalue > FALSE_ALARM
    blind_to_rare_losses(monkeypatch)
    assert check_coverage(hidden(risk), **study).refuted


@pytest.mark.parametrize("risk", RISKS)
@pytest.mark.parametrize("alpha", [ALPHA, None], ids=["conditional", "frontier"])
def test_clipping_the_rare_losses_as_outliers_is_refuted(alpha, risk, monkeypatch):
    study = {"n": 2000, "alpha": alpha, "delta": DELTA, "risk": risk, "trials": 100}
    assert check_coverage(hidden(risk), **study).pvalue > FALSE_ALARM
    exact = sample.exactly_summable
    monkeypatch.setattr(sample, "exactly_summable", lambda losses: exact(losses.clip(max=0.1)))
    assert check_coverage(hidden(risk), **study).refuted


@pytest.mark.parametrize("risk", RISKS)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_grades_that_are_missing_where_the_large_losses_are(risk):
    promise = {"alpha": ALPHA, "delta": DELTA, "control": "marginal", "risk": risk}

    def study(handle):
        def calibrator(traces):
            return etcstat.calibrate(handle(traces, traces.losses()[:, 0] > 0.5), **promise)

        return check_coverage(hidden(risk), n=2000, trials=100, calibrator=calibrator, **promise)

    def hide(traces, is_large):
        quality = np.where(is_large[:, None], np.nan, traces.quality)
        return Traces.from_quality(traces.confidence, quality)

    assert study(hide).pvalue > FALSE_ALARM
    assert study(lambda traces, is_large: traces[~is_large]).refuted
