"""Coverage of a net drop of 0."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from etcstat import Traces, check_coverage
from etcstat._guarantee import fixed_sequence


def one_loss_too_many(size):
    """Each gain has a twin that loses, and the surest row loses too. So every early stop is bad."""
    scores = np.random.default_rng(0).random((1000, 3))
    confidence = np.vstack([scores, scores, np.full((1, 3), 2)])
    gains = np.arange(len(confidence)) < len(scores)
    quality = np.c_[gains, gains, ~gains]
    if size < 1:
        quality = size * quality
    return Traces.from_quality(confidence, quality, ids=range(len(quality)))


@pytest.mark.parametrize("size", [1, 0.7], ids=["whole", "fractional"])
@pytest.mark.parametrize("method", ["auto", "learned"])
@pytest.mark.parametrize("control", ["marginal", "conditional"])
def test_coverage_where_every_early_stop_is_a_little_worse(control, method, size):
    population, sound = one_loss_too_many(size), fixed_sequence.fails_claim
    study = {"n": 600, "alpha": 0, "delta": 0.1, "risk": "net", "progress": False}
    study |= {"control": control, "method": method}
    assert not check_coverage(population, trials=150, **study).refuted

    def lenient(hypothesis, *given):
        return sound(replace(hypothesis, alpha=0.15), *given)

    with patch.object(fixed_sequence, "fails_claim", lenient):
        assert check_coverage(population, trials=60, **study).refuted
