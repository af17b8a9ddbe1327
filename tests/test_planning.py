import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from etcstat import halts_needed, pvalues


@pytest.mark.parametrize(
    ("alpha", "delta", "expected"),
    [(0.1, 0.01, 44), (0.05, 0.05, 59), (0.9, 0.5, 1), (0.5, 0.25, 2)],
)
def test_without_losses(alpha, delta, expected):
    assert halts_needed(alpha, delta) == expected


@settings(max_examples=40)
@given(st.floats(0.05, 0.9), st.floats(0.01, 0.4), st.floats(0.01, 0.6), st.floats(0.05, 0.95))
def test_matches_a_search_of_every_size(alpha, delta, share, power):
    found = halts_needed(alpha, delta, expected_risk=share * alpha, power=power)
    sizes = np.arange(1, found + 1)
    powers = stats.binom.cdf(pvalues.critical_count(sizes, alpha, delta), sizes, share * alpha)
    assert sizes[powers >= power].tolist() == [found]


def test_a_narrow_margin_agrees_with_the_normal_approximation():
    z = stats.norm.ppf(0.99) + stats.norm.ppf(0.8)
    assert halts_needed(0.1, expected_risk=0.0999) == pytest.approx(0.09 * z**2 * 1e8, rel=0.002)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"alpha": 10}, "alpha"),
        ({"expected_risk": 0.1}, "below alpha"),
        ({"expected_risk": -0.1}, "expected_risk"),
        ({"power": 1}, "power"),
        ({"alpha": 1e-15}, "trillion"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        halts_needed(**{"alpha": 0.1} | options)
