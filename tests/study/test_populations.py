"""A study may draw its rows in the user's way, and take its risks on another population."""

import numpy as np
import pytest

import etcstat
from etcstat import Claim, Traces, check_coverage, synthetic
from etcstat._study.populations import Drawn, Finite
from tests.helpers import words
from tests.study.test_trials import cascade

TRACES = synthetic.well_calibrated(size=1000)


SMALL = {"n": 100, "alpha": 0.1, "delta": 0.1, "trials": 20}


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


def test_a_target_must_mean_what_the_population_does():
    arrays, study = (TRACES.confidence, TRACES.predictions), SMALL | {"also": [Claim(0.2, label=1)]}
    with pytest.warns(UserWarning, match="has groups"):
        check_coverage(TRACES, **SMALL, target=Traces(*arrays, TRACES.labels, groups=range(1000)))
    with pytest.raises(ValueError, match="has labels"):
        check_coverage(Traces(*arrays), **study, target=TRACES)
    with pytest.raises(ValueError, match="no sequence for"):
        check_coverage(TRACES, **study, target=TRACES[TRACES.labels != 1])


@pytest.mark.parametrize(
    ("n", "alpha", "size"), [(10, 0.5, 200), (10, 0.1, 500), (10, 0, 500), (600, 0.5, 600)]
)
def test_a_piece_has_enough_losses_if_its_cells_allow(n, alpha, size, monkeypatch):
    monkeypatch.setattr("etcstat._study.populations.PIECE_LOSSES", 100)
    monkeypatch.setattr("etcstat._study.populations.PIECE_CELLS", 1000)
    rng = np.random.default_rng(0)
    assert len(Drawn(cascade, "population", n, alpha, rng).piece(rng)) == size


def test_a_function_must_return_n_rows_or_n_groups():
    def in_one_more_pair(rng, n):
        return cascade(rng, 2 * n + 2, groups=np.arange(n + 1).repeat(2))

    with pytest.raises(ValueError, match="202 sequences for n=100"):
        check_coverage(in_one_more_pair, **SMALL)


def test_no_two_drawn_groups_share_a_name():
    samples, rng = Finite(synthetic.grouped(size=100), 5, None, 0), np.random.default_rng(0)
    names = np.concatenate([np.unique(samples.draw(index, rng).groups) for index in range(3)])
    assert np.diff(names).tolist() == [1] * 14
