"""Coverage of claims about a class or a cohort."""

import numpy as np
import pytest

from etcstat import Claim, Traces, calibrate, certify, check_coverage, synthetic
from tests.helpers import covered

WAYS = [
    {"method": "auto", "control": "conditional"},
    {"method": "auto", "control": "marginal"},
    {"method": "paper", "control": "conditional"},
    {"method": "paper", "control": "marginal"},
    {"method": "single", "control": "marginal"},
]

RARE = {"rare_class": {"label": 1}, "rare_cohort": {"cohort": "rare"}}
STUDY = {"alpha": 0.2, "delta": 0.1, "progress": False}


def in_groups(traces, is_rare):
    """Rare rows that lose stand alone, and the other rows have three copies."""
    rows = np.repeat(np.arange(len(traces)), np.where(is_rare & (traces.losses()[:, 0] > 0), 1, 3))
    part = traces[rows]
    return Traces(part.confidence, part.predictions, part.labels, groups=rows, cohorts=part.cohorts)


@pytest.mark.parametrize("way", WAYS, ids=lambda way: "-".join(way.values()))
@pytest.mark.parametrize("name", RARE)
def test_coverage_where_only_the_rare_rows_are_over_alpha(name, way):
    population, study = getattr(synthetic, name)(size=2000, rate=0.2), STUDY | way | {"n": 600}
    tight = covered(population, also=[Claim(0.1, **RARE[name])], trials=100, **study)
    assert not tight.refuted
    assert tight.violations_by_claim[0] == 0
    # So the claim is what holds the rule back, and no more than it must.
    loose = check_coverage(population, also=[Claim(0.3, **RARE[name])], trials=5, **study)
    assert loose.time_used < 0.5


@pytest.mark.parametrize("name", RARE)
def test_coverage_with_groups(name):
    base = getattr(synthetic, name)(size=2000, rate=0.2)
    population = in_groups(
        base, base.labels == 1 if base.cohorts is None else base.cohorts == "rare"
    )
    also, single = [Claim(0.1, **RARE[name])], {"control": "marginal", "method": "single"}
    study = STUDY | {"n": 600, "also": also}
    assert not covered(population, trials=100, **study).refuted
    tight = covered(population, trials=200, **study, **single)
    assert tight.violations > 0
    assert not tight.refuted

    def ignoring_groups(traces):
        rows = Traces(traces.confidence, traces.predictions, traces.labels, cohorts=traces.cohorts)
        return certify([[0] * 10], rows, alpha=0.2, delta=0.1, also=also)

    assert check_coverage(population, trials=20, calibrator=ignoring_groups, **study).refuted


def test_a_conditional_claim_covers_the_first_of_its_rows_to_stop():
    base = synthetic.overconfident_early(size=4000)
    cohorts = np.where((base.confidence[:, 0] == 0.995) | (np.arange(4000) % 2 == 0), "a", "b")
    population = Traces(base.confidence, base.predictions, base.labels, cohorts=cohorts)
    study = STUDY | {"n": 1500, "trials": 30, "control": "marginal"}
    study["also"] = [Claim(0.2, cohort="a", control="conditional")]
    kept = check_coverage(population, **study)
    assert not kept.refuted
    assert kept.time_used < 0.6

    def marginal(traces):
        also = [Claim(0.2, cohort="a")]
        return calibrate(traces, alpha=0.2, control="marginal", method="single", also=also)

    assert check_coverage(population, calibrator=marginal, **study).refuted


@pytest.mark.filterwarnings("ignore:No sequence loses anything")
def test_skipping_a_claim_without_rows_is_refuted():
    claim, population = Claim(0.1, label=1), synthetic.rare_class(0.5, rate=0.005)

    def skipping(traces):
        return calibrate(traces, alpha=0.2, delta=0.1, also=[claim] * bool(traces.labels.any()))

    study = STUDY | {"n": 150, "trials": 60, "also": [claim]}
    assert check_coverage(population, **study).violations == 0
    broken = check_coverage(population, calibrator=skipping, **study)
    assert broken.refuted
    assert list(broken.violations_by_claim) == [0, broken.violations]
