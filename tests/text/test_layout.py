"""Printed promises are short and never claim too much, and a sound rule reads as sound."""

import re
from fractions import Fraction

import numpy as np
import pytest

from etcstat import Claim, Monitor, Traces, calibrate, certify, check_coverage, evaluate, frontier
from etcstat._text.layout import percent
from tests.helpers import words


@pytest.mark.parametrize(
    ("share", "up", "down"),
    [
        (0.05, "5%", "5%"),
        (0.07, "7%", "7%"),
        (0.1 * 3, "30%", "30%"),
        (1 - 0.95, "5%", "5%"),
        (1 / 3, "33.4%", "33.3%"),
        (1 - 0.05 / 3, "98.34%", "98.33%"),
        (1 - 1e-6, "99.9999%", "99.9999%"),
        (1e-4 / 3, "0.00334%", "0.00333%"),
    ],
)
def test_percent(share, up, down):
    assert (percent(share), percent(share, down=True)) == (up, down)


def test_rounding_is_close_on_the_careful_side_and_reaches_neither_end():
    for small in (10 ** np.random.default_rng(0).uniform(-9, 0, 300)).tolist():
        for share in small, 1 - small:
            low, high = (Fraction(percent(share, down=down)[:-1]) / 100 for down in (True, False))
            assert 0 < low <= share <= high < 1
            assert high - low <= 0.0101 * min(share, 1 - share)


@pytest.mark.parametrize(
    ("delta", "chance"), [(0.05 / 3, "98.33%"), (1e-6, "99.9999%"), (1e-12 / 3, "1 - 3.34e-13")]
)
def test_a_certificate_rounds_its_risk_up_and_its_confidence_down(fashion, delta, chance):
    certificate = calibrate(fashion[:1000], alpha=1 / 3, delta=delta)
    assert "at most 33.4% lose" in words(certificate)
    assert f"with probability {chance} over" in words(certificate)
    assert certificate.alpha == 1 / 3


def test_no_result_prints_a_long_fraction(fashion):
    traces, thirds = fashion[:600], {"alpha": 0.4 / 3, "delta": 0.05 / 3}
    certificate = calibrate(traces, **thirds, also=[Claim(1 / 3, label=6)])
    points = frontier(traces, delta=0.05 / 3)
    graded = Traces.from_quality(traces.confidence, traces.confidence)
    for result in (
        certificate,
        certificate.rule,
        certificate.last_passed,
        calibrate(traces[:20], **thirds),
        calibrate(graded, **thirds),
        points,
        points[0],
        evaluate(certificate.rule, fashion[600:900], level=1 - 0.05 / 3),
        Monitor(certificate.rule, level=0.05 / 3),
        check_coverage(traces, n=100, trials=2, **thirds),
    ):
        assert not re.search(r"3333|6666", words(result))


def test_the_limit_says_whether_the_rule_passed(fashion):
    careful, reckless = [np.inf] * 26 + [0.9, 0.9], [0] * 28
    sound = words(certify([careful, reckless], fashion, alpha=0.05))
    assert "This rule passed. The search ended at the next candidate" in sound
    assert "fail" not in sound
    unsound = words(certify([reckless, careful], fashion, alpha=0.05))
    assert "Even the first candidate fell short at step 1" in unsound
    assert "rule passed" not in unsound
