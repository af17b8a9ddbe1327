import numpy as np
import pytest

import etcstat
from etcstat import StoppingRule, Traces, least_alpha, synthetic
from etcstat._guarantee import fixed_sequence

PLAIN = synthetic.well_calibrated(size=600)
UNLABELLED = Traces(
    PLAIN.confidence, PLAIN.predictions, np.where(np.arange(600) % 5, PLAIN.labels, np.nan)
)
LATE = [np.inf] * 3 + [0.7] * 7
CASES = {
    "gap": (LATE, PLAIN, {}),
    "net": (LATE, PLAIN, {"risk": "net"}),
    "trinomial": (LATE, PLAIN, {"risk": "net", "pvalue": "trinomial"}),
    "bentkus": (LATE, PLAIN, {"pvalue": "hoeffding-bentkus"}),
    "missing labels": (LATE, UNLABELLED, {}),
    "fractions": ([0.0] * 10, synthetic.no_slack_continuous(size=600), {}),
    "quality": ([0.0] * 10, synthetic.no_slack_quality(size=600), {"risk": "net"}),
    "groups": ([0.0] * 10, synthetic.grouped(size=900), {"seed": 3}),
    "open-ended": (StoppingRule([np.inf, 0.5], open_ended=True), synthetic.unequal_lengths(), {}),
}


def assert_is_edge(rule, traces, **options):
    alpha = least_alpha(rule, traces, **options)
    assert 0 < alpha < 1
    for at, n_passed in (alpha, 1), (np.nextafter(alpha, 0), 0):
        assert etcstat.certify([rule], traces, alpha=at, **options).n_passed == n_passed


@pytest.mark.parametrize("control", ["conditional", "marginal"])
@pytest.mark.parametrize("case", CASES)
def test_it_is_where_certify_starts_to_pass(case, control):
    rule, traces, options = CASES[case]
    assert_is_edge(rule, traces, control=control, delta=0.05, **options)


def test_a_learned_rule_is_bounded_on_its_own_score():
    traces = etcstat.datasets.fashion_mnist()
    rule = etcstat.calibrate(traces[:5000], alpha=0.1, method="learned").rule
    assert rule.scorer is not None
    assert_is_edge(rule, traces[5000:6000])


@pytest.mark.parametrize("risk", ["gap", "net"])
def test_a_wrong_guess_of_the_worst_step_changes_nothing(monkeypatch, risk):
    expected, rough = least_alpha(LATE, PLAIN, risk=risk), fixed_sequence.rough_bounds
    monkeypatch.setattr(fixed_sequence, "rough_bounds", lambda *arguments: -rough(*arguments))
    assert least_alpha(LATE, PLAIN, risk=risk) == expected


def test_a_step_without_halts_allows_no_promise():
    assert least_alpha([2.0] + [0.9] * 9, PLAIN) == 1
    assert least_alpha([2.0] + [0.9] * 9, PLAIN, control="marginal") < 0.1


def test_a_rule_that_gains_accuracy_allows_every_promise():
    traces = Traces.from_quality(PLAIN.confidence[:, :3], PLAIN.confidence[:, :3] > [0, 0, 0.7])
    assert least_alpha([0, 0, 0], traces, risk="net") == 0


def test_bad_rules_are_refused():
    with pytest.raises(TypeError, match=r"Pass its \.rule"):
        least_alpha(etcstat.calibrate(PLAIN, alpha=0.1), PLAIN)
    with pytest.raises(ValueError, match="rule: traces has 10 steps"):
        least_alpha([0.9] * 3, PLAIN)


@pytest.mark.parametrize(
    ("alpha", "further", "n_passed"), [(0.5, 0.6, 1), (0.001, 0.6, 0), (0.5, 0.001, 0)]
)
def test_a_candidate_must_pass_every_claim(alpha, further, n_passed):
    certificate = etcstat.certify([LATE], PLAIN, alpha=alpha, also=[etcstat.Claim(further)])
    assert certificate.n_passed == n_passed
