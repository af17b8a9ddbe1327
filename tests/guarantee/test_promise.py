"""Claims about a class or a cohort: their refusals, sentences and file."""

import json
from functools import partial

import numpy as np
import pytest

from etcstat import (
    Claim,
    GuaranteeWarning,
    Monitor,
    StoppingRule,
    Traces,
    calibrate,
    certify,
    evaluate,
    synthetic,
)
from tests.helpers import words

WAYS = [
    {"method": "auto", "control": "conditional"},
    {"method": "auto", "control": "marginal"},
    {"method": "paper", "control": "conditional"},
    {"method": "paper", "control": "marginal"},
    {"method": "single", "control": "marginal"},
]


@pytest.mark.parametrize(
    ("also", "cause"),
    [
        ([Claim(0.1, label=9)], "no sequence has that label. Those that occur are 0, 1, 2, 3"),
        ([Claim(0.1, label="11")], "label='11', but no sequence"),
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
    assert "fell short of claim 2 (sequences in cohort 'rare')" in text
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
    for use in (Monitor(rule).update, partial(evaluate, rule, risk="gap" if labelled else None)):
        unchecked = pytest.warns(GuaranteeWarning, match="NOT CHECKED")
        with unchecked if labelled else pytest.raises(ValueError, match="Build the traces without"):
            use(other)
