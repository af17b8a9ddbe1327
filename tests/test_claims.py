"""Claims about a class or a cohort: their coverage, refusals, sentences and file."""

import json

import numpy as np
import pytest

from etcstat import (
    Claim,
    Monitor,
    StoppingRule,
    Traces,
    calibrate,
    certify,
    check_coverage,
    evaluate,
    synthetic,
)

RARE = {"rare_class": {"label": 1}, "rare_cohort": {"cohort": "rare"}}
WAYS = [
    {"method": "auto", "control": "conditional"},
    {"method": "auto", "control": "marginal"},
    {"method": "paper", "control": "conditional"},
    {"method": "paper", "control": "marginal"},
    {"method": "single", "control": "marginal"},
]
STUDY = {"alpha": 0.2, "delta": 0.1, "progress": False}


def words(result):
    return " ".join(str(result).split())


def in_groups(traces, is_rare):
    """Rare rows that lose stand alone, and the other rows have three copies."""
    rows = np.repeat(np.arange(len(traces)), np.where(is_rare & (traces.losses()[:, 0] > 0), 1, 3))
    part = traces[rows]
    return Traces(part.confidence, part.predictions, part.labels, groups=rows, cohorts=part.cohorts)


@pytest.mark.parametrize("way", WAYS, ids=lambda way: "-".join(way.values()))
@pytest.mark.parametrize("name", RARE)
def test_coverage_where_only_the_rare_rows_are_over_alpha(name, way):
    population, study = getattr(synthetic, name)(size=2000, rate=0.2), STUDY | way | {"n": 600}
    tight = check_coverage(population, also=[Claim(0.1, **RARE[name])], trials=100, **study)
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
    assert not check_coverage(population, trials=100, **study).refuted
    tight = check_coverage(population, trials=200, **study, **single)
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


def test_skipping_a_claim_without_rows_is_refuted():
    claim, population = Claim(0.1, label=1), synthetic.rare_class(0.5, rate=0.005)

    def skipping(traces):
        return calibrate(traces, alpha=0.2, delta=0.1, also=[claim] * bool(traces.labels.any()))

    study = STUDY | {"n": 150, "trials": 60, "also": [claim]}
    assert check_coverage(population, **study).violations == 0
    broken = check_coverage(population, calibrator=skipping, **study)
    assert broken.refuted
    assert list(broken.violations_by_claim) == [0, broken.violations]


@pytest.mark.parametrize(
    ("also", "cause"),
    [
        ([Claim(0.1, label=9)], "no sequence has that label. Those that occur are 0, 1, 2, 3"),
        ([Claim(0.1, label="1")], "label='1', but no sequence"),
        ([Claim(0.1, cohort="Rare")], "Those that occur are 'rare', 'common'"),
        ([Claim(0.1, risk="custom")], "cannot be measured"),
        ([0.1], "list of claims"),
        ({"rare": 0.1}, "list of claims"),
    ],
)
def test_claims_that_the_traces_cannot_test(also, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        calibrate(synthetic.rare_cohort(size=200), alpha=0.1, also=also)


def test_claims_that_need_a_missing_column():
    with pytest.raises(ValueError, match="needs cohorts"):
        calibrate(synthetic.rare_class(size=200), alpha=0.1, also=[Claim(0.1, cohort="a")])
    with pytest.raises(ValueError, match="needs classes"):
        calibrate(synthetic.no_slack_two_point(size=200), alpha=0.1, also=[Claim(0.1, label=1)])
    with pytest.raises(ValueError, match="1 have no label"):
        calibrate(
            Traces([[1, 1]] * 2, [[0, 1]] * 2, [1, None]), alpha=0.1, also=[Claim(0.1, label=1)]
        )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"alpha": 5}, "For 5%, pass 0.05"),
        ({"label": [1, 2]}, "a Claim for each label"),
        ({"cohort": float("nan")}, "cohort must be"),
        ({"control": "both"}, "control must be"),
    ],
)
def test_malformed_claims(fields, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        Claim(**{"alpha": 0.1} | fields)


@pytest.mark.parametrize("way", WAYS, ids=lambda way: "-".join(way.values()))
def test_too_few_rows_never_stop_and_say_why(way):
    traces = synthetic.rare_cohort(0.001, rate=0.01, size=2000)
    assert calibrate(traces, alpha=0.1, **way).stops_early
    certificate = calibrate(traces, alpha=0.1, also=[Claim(0.1, cohort="rare")], **way)
    assert not certificate.stops_early
    assert "more sequences in cohort 'rare'" in words(certificate)


def test_the_certificate_states_each_claim_and_names_the_limit():
    also = [Claim(0.05, cohort="common", risk="net"), Claim(0.12, cohort="rare")]
    traces = synthetic.rare_cohort()
    text = words(certify([[0] * 10], traces, alpha=0.1, also=also))
    assert "Claim 1 Among all sequences in cohort 'common', the net drop" in text
    assert "Claim 2 Among all sequences in cohort 'rare', at most 12% lose" in text
    assert "all together, with probability 99%" in text
    assert "failed claim 2 (sequences in cohort 'rare')" in text
    assert "101 losses in 1,000 sequences" in text

    more = int(text.split(" more sequences in cohort 'rare'")[0].split()[-1].replace(",", ""))
    for factor, passes in (0.5, False), (1.2, True):
        larger = synthetic.rare_cohort(size=10 * round(1000 + factor * more))
        assert certify([[0] * 10], larger, alpha=0.1, also=also).stops_early is passes


def test_without_labels_a_class_is_the_full_input_answer():
    predictions = [["a", "a"]] * 300 + [["a", "b"]] * 100
    traces = Traces(np.ones((400, 2)), predictions)
    for label, passes in ("a", True), ("b", False):
        certificate = certify([[0, 0]], traces, alpha=0.5, also=[Claim(0.1, label=label)])
        assert certificate.stops_early is passes


def test_the_rule_file_carries_the_claims(tmp_path):
    also = [
        Claim(0.3, label=np.int8(1), cohort="rare"),
        Claim(0.2, risk="net", control="conditional"),
    ]
    rule, path = calibrate(synthetic.rare_cohort(), alpha=0.1, also=also).rule, tmp_path / "r.json"
    rule.save(path)
    assert json.loads(path.read_text())["version"] == 2
    assert StoppingRule.load(path).promise.also == (
        Claim(0.3, label=1, cohort="rare", risk="gap"),
        also[1],
    )


@pytest.mark.parametrize("labelled", [True, False])
def test_a_class_keeps_the_meaning_that_it_had_in_calibration(fashion, labelled, tmp_path):
    unlabelled = Traces(fashion.confidence, fashion.predictions)
    same, other = (fashion, unlabelled) if labelled else (unlabelled, fashion)
    options = {"alpha": 0.1, "risk": "disagreement", "also": [Claim(0.2, label=6)]}
    calibrate(same[:2000], **options).rule.save(tmp_path / "rule.json")
    rule = StoppingRule.load(tmp_path / "rule.json")
    assert rule.promise.labelled == labelled
    assert not Monitor(rule).update(same[2000:3000])
    for use in (Monitor(rule).update, lambda traces: evaluate(rule, traces)):
        with pytest.raises(ValueError, match="Build the traces with"):
            use(other)
