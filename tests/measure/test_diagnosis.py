"""A rule that saves little says what would help."""

import re

import numpy as np
import pytest

from etcstat import Traces, calibrate, evaluate, synthetic
from tests.helpers import words


def test_a_rule_that_saves_little_names_what_would_save_more():
    # Even the surest answers lose 4%, so none may stop under conditional control at 2%.
    rng = np.random.default_rng(0)
    confidence = rng.random((4000, 2))
    losses = (rng.random(confidence.shape) < 0.04 + 0.1 * (confidence < 0.5)) & [True, False]
    traces = Traces.from_losses(confidence, losses, cost=[1, 100])
    advice = re.search(r"marginal control\D*(\d+)%", words(calibrate(traces, alpha=0.02)))
    marginal = calibrate(traces, alpha=0.02, control="marginal").rule
    assert int(advice[1]) / 100 == pytest.approx(evaluate(marginal, traces).cost_used, abs=0.12)


def test_the_advice_reads_no_test_row():
    screening, other = synthetic.overconfident_early().split(0.2)
    useless = (other.with_confidence(np.full((8000, 10), value)) for value in (-1.0, -2.0))
    first, second = (words(calibrate(t, alpha=0.01, screening=screening)) for t in useless)
    assert first.split("Judging by")[1] == second.split("Judging by")[1]


def test_a_rule_that_saves_much_gives_no_advice(fashion):
    assert "Advice" not in words(calibrate(fashion, alpha=0.1))
