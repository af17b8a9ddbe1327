"""Each population has the property that its name claims."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from etcstat import (
    StoppingRule,
    evaluate,
    synthetic,
)


def under(threshold, population, **options):
    return evaluate(StoppingRule([threshold] * 10), population, **options)


@pytest.mark.parametrize("name", synthetic.NAMES)
def test_size_and_seed(name):
    first, again, other = (getattr(synthetic, name)(size=333, seed=seed) for seed in (1, 1, 2))
    assert first.confidence.shape == (333, 10)
    assert_array_equal(first.losses(), again.losses())
    assert (first.losses() != other.losses()).any()


def test_well_calibrated():
    population = synthetic.well_calibrated(size=50_000)
    right = population.predictions == population.labels[:, None]
    for low in (0.5, 0.6, 0.7, 0.8, 0.9):
        band = (population.confidence >= low) & (population.confidence < low + 0.1)
        assert right[band].mean() == pytest.approx(population.confidence[band].mean(), abs=0.01)


def test_overconfident_early():
    result = under(0.99, synthetic.overconfident_early())
    assert result.risk < 0.06
    assert result.accumulated_risk[0] > 0.4


def test_uninformative():
    population = synthetic.uninformative()
    assert abs(np.corrcoef(population.confidence.ravel(), population.losses().ravel())[0, 1]) < 0.01


def test_heavy_ties():
    assert len(np.unique(synthetic.heavy_ties().confidence)) == 6


def test_non_monotone():
    strict, middle, lax = (under(bar, synthetic.non_monotone()).risk for bar in (0.9, 0.4, 0))
    assert middle < 0.05 < 0.1 < min(strict, lax)


def test_rare_early_halts():
    result = under(0.5, synthetic.rare_early_halts(rate=0.02))
    assert (result.accumulated_halts[0], result.accumulated_risk[0]) == (200, 0.5)


def test_long_document():
    assert under(np.inf, synthetic.long_document()).full_accuracy == pytest.approx(0.52, abs=0.015)


@pytest.mark.parametrize("alpha", [0.01, 0.1, 0.29, 0.5])
@pytest.mark.parametrize("name", [name for name in synthetic.NAMES if "no_slack" in name])
def test_no_slack(name, alpha):
    risk = "net" if name.endswith(("net", "quality")) else None
    losses = synthetic.by_name(name, alpha=alpha).losses(risk)
    excess = losses[:, :-1].mean(axis=0) - alpha
    assert ((excess > 1e-5) & (excess < 2e-4)).all()
    assert "net" not in name or (losses == -1).mean() > 0.1


@pytest.mark.parametrize("name", ["unequal_lengths", "grouped"])
def test_the_risk_over_rows_understates_the_promised_one(name):
    population = synthetic.by_name(name)
    assert 0.1 < under(0, population).accumulated_risk[0] < 0.101
    assert population.losses()[:, 0].mean() < 0.06


def test_only_the_rare_class_or_cohort_is_over_alpha():
    by_class, by_cohort = synthetic.by_name("rare_class"), synthetic.by_name("rare_cohort")
    for traces, rare in (by_class, by_class.labels == 1), (by_cohort, by_cohort.cohorts == "rare"):
        assert_array_equal(traces[rare].losses().sum(axis=0), [101] * 9 + [0])
        assert (rare.sum(), traces[~rare].losses().sum()) == (1000, 0)


def test_two_steps():
    result = evaluate(StoppingRule([0.5, 0.5]), synthetic.two_steps(0.05))
    assert result.accumulated_risk[0] == pytest.approx(0.05, abs=0.01)


def test_long_tailed_lengths():
    population = synthetic.long_tailed_lengths()
    assert (np.median(population.lengths), population.lengths.max()) == (4, 60)
    early, late = (
        evaluate(StoppingRule([np.inf] * wait + [0], open_ended=True), population)
        for wait in (0, 10)
    )
    assert early.risk == 0
    assert late.accumulated_risk[10] > 0.3


def test_an_unknown_name():
    with pytest.raises(ValueError, match="well_calibrated"):
        synthetic.by_name("by_name")


@pytest.mark.parametrize("name", synthetic.NAMES + synthetic.MORE_NAMES)
def test_an_absurd_size_is_refused(name):
    with pytest.raises(ValueError, match=r"size is .* above the limit"):
        getattr(synthetic, name)(size=10**11)


def test_a_population_by_name_takes_a_size_and_a_seed():
    named = synthetic.by_name("no_slack", alpha=0.2, size=300, seed=4)
    assert (named.losses() == synthetic.no_slack(0.2, size=300, seed=4).losses()).all()
