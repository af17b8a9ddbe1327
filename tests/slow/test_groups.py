"""Coverage where groups differ much in size, and two wrong uses of their other rows."""

import numpy as np
import pytest

from etcstat import check_coverage, synthetic
from etcstat._data.record import replaced
from etcstat._guarantee.procedure import Procedure
from etcstat._guarantee.screening import CandidateSequence
from etcstat._guarantee.split import with_their_groups
from tests.helpers import covered, propose_with, stop_at

STUDY = {"n": 300, "alpha": 0.1, "delta": 0.1}


@pytest.fixture(scope="module")
def population():
    """Every early stop has a risk just above alpha. Groups hold from 1 to 200 copies of a row."""
    base = synthetic.no_slack(size=3000)
    sizes = np.minimum(np.random.default_rng(0).lognormal(1, 1.5, len(base)) + 1, 200).astype(int)
    sizes[base.losses()[:, 0] > 0] = 1  # Counted by rows, the first step would look safe.
    rows = np.arange(len(base)).repeat(sizes)
    return replaced(base[rows], groups=rows)


@pytest.mark.parametrize("method", ["auto", "learned"])
@pytest.mark.parametrize("control", ["conditional", "marginal"])
def test_coverage(population, method, control):
    covered(population, method=method, control=control, trials=150, **STUDY)


def at_the_luckiest_step(screening):
    wrong = screening.record.predictions[:, :-1] != screening.record.labels[:, None]
    return [CandidateSequence(stop_at(1 + wrong.sum(axis=0).argmin()))]


def showing_test_groups(screened, tested, rng):
    return with_their_groups(tested, 6000, rng), tested


def counting_other_rows(screened, tested, rng):
    return screened, with_their_groups(tested, 6000, rng)


@pytest.mark.parametrize("fault", [showing_test_groups, counting_other_rows])
def test_a_second_row_of_a_test_group_is_refuted(population, fault, monkeypatch):
    propose_with(monkeypatch, at_the_luckiest_step)
    sound = check_coverage(population, trials=400, **STUDY)
    assert sound.violations > 0
    assert not sound.refuted
    split = Procedure._split
    monkeypatch.setattr(
        Procedure, "_split", lambda self, rows, rng: fault(*split(self, rows, rng), rng)
    )
    assert check_coverage(population, trials=400, **STUDY).refuted
