"""Each claim is about its own rows, and gets a test that is valid for its loss."""

import numpy as np
import pytest

from etcstat import Claim, Traces, certify
from etcstat._guarantee.risks import hypotheses_for

TRACES = Traces(np.zeros((4, 2)), np.zeros((4, 2), int), [0, 0, 1, 1], cohorts=list("abab"))


def test_a_named_test_serves_only_the_claims_with_the_same_kind_of_loss():
    also = [Claim(0.1, risk="disagreement"), Claim(0.1, risk="net")]
    hypotheses = hypotheses_for(TRACES, 0.1, "marginal", "gap", also, "hoeffding-bentkus", ())
    names = [hypothesis.test.name for hypothesis in hypotheses]
    assert names == ["hoeffding-bentkus", "hoeffding-bentkus", "unconditional"]


def test_a_claim_with_a_class_and_a_cohort_is_about_the_rows_that_have_both():
    also = [Claim(0.1, label=1, cohort="a")]
    _, further = hypotheses_for(TRACES, 0.1, "marginal", "gap", also, None, ())
    assert further.members(TRACES).tolist() == [False, False, True, False]


def test_a_claim_about_a_class_is_refused_if_one_label_is_missing():
    traces = Traces(TRACES.confidence, TRACES.predictions, [0, 0, 1, None])
    _, further = hypotheses_for(traces, 0.1, "marginal", "gap", [Claim(0.1, label=1)], None, ())
    with pytest.raises(ValueError, match="needs the class of every sequence"):
        further.members(traces)


def test_a_further_net_drop_refuses_missing_grades_where_the_trinomial_test_could_take_over():
    scores = np.random.default_rng(0).random((3, 2))
    traces = Traces.from_quality(scores, [[None, True], [False, True], [True, True]])
    with pytest.raises(ValueError, match="Some grades are missing"):
        certify([[0.5, 0.5]], traces, alpha=0.1, delta=1e-7, also=[Claim(0.1, risk="net")])
