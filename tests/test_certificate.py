"""What a certificate says of the data that it read."""

import dataclasses
import inspect
import json
import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import etcstat
from etcstat import (
    Claim,
    StoppingRule,
    Traces,
    calibrate,
    certify,
    evaluate,
    frontier,
    pvalues,
    synthetic,
)
from tests.helpers import one_decision, words


@pytest.mark.filterwarnings("ignore:No sequence loses anything")
def test_too_few_groups_ask_for_more_groups():
    text = words(calibrate(one_decision(np.zeros(400), groups=[*range(40)] * 10), alpha=0.1))
    assert "more groups" in text
    assert "more sequences" not in text.lower()
    assert "over the draw of the calibration groups and of one sequence from each" in text


def test_the_certificate_shows_what_was_read(fashion):
    certificate = calibrate(fashion, alpha=0.1)
    accuracy = np.mean(fashion.predictions[:, -1] == fashion.labels)
    assert (certificate.n_classes, certificate.full_accuracy) == (10, accuracy)
    assert f"10 classes, and a full-input accuracy of {accuracy:.1%}" in words(certificate)


def test_a_score_that_runs_the_wrong_way_is_named(fashion):
    backwards = fashion[:500].with_confidence(-fashion.confidence[:500])
    assert "wrong way" in words(calibrate(backwards, alpha=0.05))
    for name in synthetic.NAMES:
        assert (
            "wrong way" not in words(calibrate(synthetic.by_name(name), alpha=0.1))
            or name == "rare_early_halts"
        )


@pytest.mark.filterwarnings("ignore:No sequence loses anything")
def test_a_cascade_is_set_against_its_largest_model():
    traces = Traces.from_losses(np.ones((100, 2)), np.zeros((100, 2), bool), cost=[2, 10])
    certificate = certify([[0, 0]], traces, alpha=0.1)
    assert certificate.mean_cost == evaluate(certificate.rule, traces).mean_cost == 2
    assert "against 10 for all steps. That is 25% of the last step's own cost, 8" in words(
        certificate
    )


def test_the_certificate_counts_missing_labels(fashion):
    labels = np.where(np.arange(1000) < 30, None, fashion.labels[:1000])
    traces = Traces(fashion.confidence[:1000], fashion.predictions[:1000], labels)
    certificate = calibrate(traces, alpha=0.1)
    assert certificate.n_unlabelled == 30
    assert "missing for 30 sequences" in words(certificate)


def test_the_certificate_in_words_and_data(fashion):
    certificate = calibrate(fashion, alpha=0.1, method="paper")
    failed, text = certificate.first_failed, words(certificate)
    assert_array_equal(failed.pvalues, pvalues.binomial(failed.losses, failed.halts, 0.1))
    worst = failed.pvalues.argmax()
    allowed = pvalues.critical_count(failed.halts[worst], 0.1, 0.01)
    assert f"at step {failed.steps[worst]}" in text
    assert f"{failed.halts[worst]:,} halts, where {allowed:,} would" in text
    assert "10,000 sequences: 5,000 to propose rules, 5,000 to test" in text
    assert f"from step {certificate.rule.first_step} on" in text
    document = json.loads(json.dumps(certificate.to_dict(), allow_nan=False))
    assert StoppingRule.from_dict(document["rule"]) == certificate.rule
    with pytest.raises(dataclasses.FrozenInstanceError):
        certificate.n_test = 1
    with pytest.raises(ValueError, match="read-only"):
        failed.halts[0] = 1


@pytest.mark.parametrize(
    ("name", "options", "test", "phrase"),
    [
        ("no_slack", {}, "binomial", "lose an answer"),
        ("no_slack", {"pvalue": "hoeffding-bentkus"}, "hoeffding-bentkus", "lose an answer"),
        ("no_slack", {"risk": "disagreement"}, "binomial", "disagrees"),
        ("no_slack_net", {"risk": "net"}, "unconditional", "net drop"),
        ("no_slack_net", {"risk": "net", "method": "paper"}, "trinomial", "net drop"),
        ("no_slack_net", {"risk": "net", "pvalue": "betting"}, "betting", "net drop"),
        ("no_slack_two_point", {}, "mixture", "in [0, 1], and 0 at a sequence's last"),
        ("no_slack_steady", {"pvalue": "adaptive"}, "adaptive", "(adaptive test"),
        ("grouped", {}, "binomial", "a random sequence of a new group"),
        ("unequal_lengths", {}, "binomial", "cut short"),
    ],
)
def test_the_certificate_names_its_promise(name, options, test, phrase):
    certificate = calibrate(synthetic.by_name(name), alpha=0.2, **options)
    assert certificate.stops_early
    assert certificate.test == test
    assert phrase in words(certificate)


def test_results_document_their_fields_and_survive_copying(fashion):
    certificate = calibrate(fashion[:3000], alpha=0.1, method="learned", also=[Claim(0.3, label=6)])
    evaluation = evaluate(certificate.rule, fashion[3000:])
    for result in certificate, certificate.last_passed, evaluation, frontier(fashion[:500]):
        fields = {field.name for field in dataclasses.fields(result) if field.name[0] != "_"}
        attributes = inspect.getdoc(result).split("Attributes\n----------\n")[1].split("\n\n")[0]
        documented = re.findall(r"^(\w[\w, ]*?)(?: : .*)?$", attributes, re.M)
        names = set(", ".join(documented).split(", "))
        assert names <= fields <= names | {"level"}
        assert str(dataclasses.replace(result)) == str(pickle.loads(pickle.dumps(result)))


def test_asking_for_more_says_what_a_second_look_costs(fashion):
    for asks in (
        calibrate(fashion, alpha=0.1, also=[Claim(0.02, label=7)]),
        calibrate(fashion[:20], alpha=0.1),
    ):
        assert "more sequences" in words(asks)
        assert "makes delta 0.02 in all" in words(asks)
        assert "delta / (k (k + 1))" in words(asks)
    assert "Again" not in words(calibrate(fashion, alpha=0.1))


def test_the_probability_of_one_class_gets_a_hint():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=500)
    margin = rng.normal(labels[:, None] - 0.5, 1, (500, 6)).cumsum(axis=1)
    p = 1 / (1 + np.exp(-margin))
    assert "np.maximum(p, 1 - p)" in words(calibrate(Traces(p, p > 0.5, labels), alpha=0.1))
    mended = Traces(np.maximum(p, 1 - p), p > 0.5, labels)
    assert "Warning" not in words(calibrate(mended, alpha=0.1))


def test_a_rule_keeps_its_origin_but_is_equal_without_it(fashion, tmp_path):
    made = calibrate(fashion[:500], alpha=0.1, seed=7)
    made.rule.save(tmp_path / "rule.json")
    origin = StoppingRule.load(tmp_path / "rule.json").origin
    assert origin == made.rule.origin
    assert (origin["method"], origin["seed"], origin["n_sequences"]) == ("auto", 7, 500)
    assert origin["time_used"] == made.time_used
    assert origin["digest"] != calibrate(fashion[1:501], alpha=0.1).rule.origin["digest"]
    assert made.rule == dataclasses.replace(made.rule, origin=None)


WAYS = {
    "auto": lambda traces: calibrate(traces, alpha=0.1),
    "claims": lambda traces: calibrate(traces, alpha=0.1, also=[Claim(0.15, label=1)]),
    "paper": lambda traces: calibrate(traces, alpha=0.1, method="paper"),
    "single": lambda traces: calibrate(traces, alpha=0.1, control="marginal", method="single"),
    "certify": lambda traces: certify([[bar] * 10 for bar in (0.9, 0.85, 0, 1)], traces, alpha=0.2),
}


@pytest.mark.parametrize("way", WAYS)
def test_candidates_are_the_rules_list_up_to_its_first_failure(way):
    certificate = WAYS[way](synthetic.well_calibrated(size=3000))
    assert "candidates" not in vars(certificate)
    *passed, failed = pickle.loads(pickle.dumps(certificate)).candidates
    assert all(one.pvalue <= one.level for one in passed)
    assert failed.pvalue > failed.level
    assert passed[-1].to_dict() == certificate.last_passed.to_dict()
    assert failed.to_dict() == certificate.first_failed.to_dict()
    assert certificate.n_lists > 1 or len(passed) == certificate.n_passed > 1
    assert (certificate.screened is None) == (way != "paper")


def test_the_papers_candidates_are_suffixes_of_what_screening_chose():
    screening, tested = synthetic.well_calibrated(size=3000).split(0.5)
    certificate = calibrate(tested, alpha=0.1, method="paper", screening=screening)
    on_screening = evaluate(StoppingRule(certificate.screened), screening).accumulated_risk
    assert 0.09 < np.nanmax(on_screening) <= 0.1
    assert len(certificate.candidates) > 2
    for first, one in zip(range(8, -1, -1), certificate.candidates, strict=False):
        assert_array_equal(one.thresholds, np.r_[[np.inf] * first, certificate.screened[first:]])
        result = evaluate(StoppingRule(one.thresholds), tested)
        assert_array_equal(one.halts, result.accumulated_halts[one.steps - 1])
        assert one.losses / one.halts == pytest.approx(result.accumulated_risk[one.steps - 1])


@pytest.mark.parametrize("method", ["auto", "paper", "learned"])
def test_counts_that_are_too_large_to_keep_are_made_again(method, monkeypatch):
    traces = synthetic.well_calibrated(size=3000)
    kept = calibrate(traces, alpha=0.1, method=method).candidates
    monkeypatch.setattr("etcstat._guarantee.fixed_sequence.FREELY_KEPT_CELLS", 0)
    monkeypatch.setattr("etcstat._guarantee.fixed_sequence.KEPT_SHARE", 0)
    again = calibrate(traces, alpha=0.1, method=method).candidates
    assert [one.to_dict() for one in again] == [one.to_dict() for one in kept]
    assert len(kept) > 1


@pytest.mark.parametrize("way", WAYS)
def test_a_certificate_is_far_smaller_than_its_traces(way):
    traces = synthetic.well_calibrated()
    assert len(pickle.dumps(WAYS[way](traces))) < traces.confidence.nbytes / 4


def test_a_point_of_a_frontier_is_a_list_of_one():
    point = frontier(synthetic.well_calibrated(size=1000))[0]
    assert [one.to_dict() for one in point.candidates] == [point.last_passed.to_dict()]


def test_evidence_prints_as_a_table_and_a_rule_in_brief():
    traces = Traces.from_losses([[1, 0, 0]] * 50, [[True, False, False]] + [[False] * 3] * 49)
    rule = StoppingRule([0.51234, np.inf, np.inf])
    failed = etcstat.certify([rule], traces, alpha=0.1).first_failed
    _, header, first, *_ = str(failed).splitlines()
    assert header.split() == ["step", "halts", "losses", "p-value"]
    assert first.split() == ["1", "50", "1", "0.034", "fails"]
    assert str(rule) == "<StoppingRule for 3 steps: 0.512, inf (x2)>"
    assert len(str(StoppingRule(np.arange(1000)))) < 100
