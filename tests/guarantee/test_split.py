"""The split, its seed, and the warning of ordered rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from etcstat import calibrate
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.split import Splitter
from tests.helpers import one_decision, words
from tests.strategies import generators


@given(st.integers(1, 200), st.floats(0, 1), generators)
def test_every_stretch_of_rows_gives_its_share_to_screening(n, share, rng):
    size = round(share * n)
    screened, tested = Splitter().split(Sample.of(one_decision(np.zeros(n))), size, rng)
    assert sorted([*screened.rows, *tested.rows]) == list(range(n))
    so_far = np.isin(np.arange(n), screened.rows).cumsum()
    assert so_far[-1] == size
    assert abs(so_far - np.arange(1, n + 1) * size / n).max() < 2


@pytest.mark.parametrize("order", ["losses", "labels"])
def test_the_papers_split_warns_of_ordered_rows(fashion, order):
    keys = fashion.losses().sum(axis=1) if order == "losses" else fashion.labels
    ordered = fashion[np.argsort(keys)]
    with pytest.warns(UserWarning, match="plainly ordered.*seed=None"):
        calibrate(ordered, alpha=0.1, method="paper")
    for quiet in ({"seed": None}, {"control": "marginal"}, {"method": "auto"}):
        calibrate(ordered, alpha=0.1, **{"method": "paper"} | quiet)


def test_the_certificate_records_its_seed(fashion):
    first, second = (calibrate(fashion[:1500], alpha=0.1, seed=None) for _ in range(2))
    assert first.seed != second.seed
    assert f"seed {first.seed}" in words(first)
    assert calibrate(fashion[:1500], alpha=0.1, seed=first.seed).to_dict() == first.to_dict()
    assert calibrate(fashion[:100], alpha=0.1, seed=np.random.default_rng(1)).seed is None
