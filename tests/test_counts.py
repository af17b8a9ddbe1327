"""`count` agrees with `evaluate` and `certify`, and feeds each test of `pvalues`."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from etcstat import StoppingRule, Traces, certify, count, evaluate, propose, pvalues, synthetic
from etcstat._base.checks import quietly
from etcstat._data.record import replaced
from etcstat._guarantee.counting import UNORDERED_BATCH
from tests.strategies import SCORES, generators

INF = np.inf
KINDS = [("answers", risk) for risk in ("gap", "net", "disagreement")]
KINDS += [("unlabelled", "gap"), ("unlabelled", "net"), ("ungraded", "gap"), ("ungraded", "net")]
KINDS += [("quality", "gap"), ("quality", "net"), ("losses", "custom")]


def awkward(rng, kind, n, n_steps, *, ragged=False, priced=False):
    shape, options = (n, n_steps), {"ids": range(n)}
    lengths = rng.integers(1, n_steps + 1, n) if ragged else np.full(n, n_steps)
    if ragged:
        options["lengths"] = lengths
    if priced:
        options |= {"cost": (rng.random(shape) + 1).cumsum(axis=1), "probe_cost": rng.random(shape)}
    confidence, values = rng.choice(SCORES, shape), rng.random(shape)
    with quietly():
        if kind == "losses":
            values[np.arange(1, n_steps + 1) >= lengths[:, None]] = 0
            return Traces.from_losses(confidence, values, binary=False, **options)
        if kind == "ungraded":
            values[rng.random(shape) < 0.2] = np.nan
        if kind in ("quality", "ungraded"):
            return Traces.from_quality(confidence, values, binary=False, **options)
        labels = rng.integers(2, size=n).tolist()
        if kind == "unlabelled":
            labels[1::2] = [None] * (n // 2)
        return Traces(confidence, rng.integers(2, size=shape), labels, **options)


def assert_as_evaluated(candidates, traces, risk=None):
    counts = count(candidates, traces, risk)
    for place, candidate in enumerate(candidates):
        result = evaluate(candidate, traces, risk=risk)
        totals = np.nan_to_num(result.accumulated_risk) * result.accumulated_halts
        assert_array_equal(counts.halts[place], result.accumulated_halts)
        assert_allclose(counts.losses[place] - counts.gains[place], totals, atol=1e-7 * len(traces))
        assert counts.time_used[place] == pytest.approx(result.time_used)
        assert counts.cost_used[place] == pytest.approx(result.cost_used)
        for column in range(traces.n_steps):
            losses = counts.sequence_losses(place, column)
            assert len(losses) == counts.halts[place, column]
            assert losses[losses > 0].sum() == counts.losses[place, column]
            assert 0 <= counts.squares[place, column] - losses @ losses <= 1e-7 * len(losses)


@given(generators, st.sampled_from(KINDS), st.booleans(), st.booleans(), st.booleans())
def test_count_agrees_with_evaluate(rng, kind, ragged, priced, nested):
    n, n_steps = rng.integers(2, 15), rng.integers(2, 6)
    traces = awkward(rng, kind[0], n, n_steps, ragged=ragged, priced=priced)
    table = rng.choice(SCORES, (7, traces.n_steps))
    candidates = list(rng.permutation(np.sort(table, axis=0)) if nested else table)
    if traces.lengths is not None and not nested:
        candidates += [rng.choice(SCORES, size) for size in (1, n_steps + 2)]
    assert_as_evaluated(candidates, traces, kind[1])


def test_learned_rules_and_plain_ones_may_be_mixed(fashion):
    learned = propose(fashion[:1500], alpha=0.1, n=500, method="learned")
    assert learned[0].scorer is not None
    candidates = [learned[-1], [0.9] * 28, learned[0], StoppingRule(learned[-1].thresholds)]
    assert_as_evaluated(candidates, fashion[1500:2000])


def test_many_candidates_come_back_in_their_order(fashion):
    bars = np.random.default_rng(0).random(UNORDERED_BATCH + 40)
    counts = count(([bar] * 28 for bar in bars), fashion[:300])
    assert_array_equal(counts.halts[:, 0], (fashion.confidence[:300, :1] >= bars).sum(axis=0))


def cell_by_cell(counts, signed):
    columns = range(counts.halts.shape[1])
    losses = [counts.sequence_losses(0, column) for column in columns]
    return np.array([[pvalues.mixture(one, 0.4, signed=signed) for one in losses]])


@pytest.mark.parametrize(
    ("kind", "risk", "name", "test"),
    [
        ("unlabelled", "gap", "binomial", lambda c: pvalues.binomial(c.losses, c.halts, 0.4)),
        ("answers", "net", "trinomial", lambda c: pvalues.trinomial(*signed_sums(c), 0.4)),
        ("answers", "net", "betting", lambda c: pvalues.betting(*signed_sums(c), 0.4)),
        ("answers", "net", "unconditional", lambda c: pvalues.unconditional(*signed_sums(c), 0.4)),
        (
            "ungraded",
            "gap",
            "hoeffding-bentkus",
            lambda c: pvalues.hoeffding_bentkus(c.losses, c.halts, 0.4),
        ),
        (
            "quality",
            "net",
            "adaptive",
            lambda c: pvalues.adaptive(c.losses, c.squares, c.halts, 0.4, gain_sum=c.gains),
        ),
        ("quality", "gap", "mixture", lambda c: cell_by_cell(c, signed=False)),
        ("quality", "net", "mixture", lambda c: cell_by_cell(c, signed=True)),
    ],
)
def test_each_test_gives_the_pvalues_of_certify(kind, risk, name, test):
    traces, candidate = awkward(np.random.default_rng(0), kind, 300, 4), [INF, 0.7, INF, 0.5]
    counts = count([candidate], traces, risk)
    (evidence,) = certify([candidate], traces, alpha=0.4, risk=risk, pvalue=name).candidates
    assert evidence.pvalue < 1
    assert_allclose(test(counts)[counts.promised], evidence.pvalues, rtol=1e-9)


def signed_sums(counts):
    return counts.losses, counts.gains, counts.halts


@given(generators, st.booleans(), st.booleans())
def test_the_promised_columns_are_those_that_certify_tests(rng, ragged, open_ended):
    """An open-ended rule may first stop past the longest row, where no halt can show."""
    traces = awkward(rng, "answers", 40, 3, ragged=ragged)
    size = rng.integers(1, 6) if open_ended else 3
    rule = StoppingRule(rng.choice([INF, INF, 0.5], size), open_ended=ragged or open_ended)
    counts = count([rule], traces)
    (evidence,) = certify([rule], traces, alpha=0.5).candidates
    by_step = pvalues.binomial(counts.losses, counts.halts, 0.5)
    assert set(by_step[counts.promised]) == set(evidence.pvalues)


def test_groups_give_the_rows_that_certify_draws(fashion):
    traces, candidate = replaced(fashion[:900], groups=np.arange(900) // 3), [0.5] * 28
    results = [count([candidate], traces, seed=seed) for seed in (0, 1)]
    assert not np.array_equal(results[0].halts, results[1].halts)
    for seed, counts in enumerate(results):
        certificate = certify([candidate], traces, alpha=0.9, control="marginal", seed=seed)
        assert counts.halts[0, -1] == 300
        assert counts.losses[0, -1] == counts.sequence_losses(0).sum()
        assert counts.losses[0, -1] == certificate.last_passed.losses[-1]
        assert counts.time_used[0] == certificate.time_used


def test_sorted_groups_need_a_drawn_seed():
    losses = np.tile([[1, 0], [0, 0]], (200, 1)).astype(bool)
    with quietly():
        traces = Traces.from_losses(np.full((400, 2), 0.5), losses, groups=np.arange(400) // 2)
    with pytest.raises(ValueError, match="seed=None"):
        count([[0, 0]], traces)
    assert count([[0, 0]], traces, seed=None).halts.tolist() == [[200, 200]]


def test_missing_grades_that_may_hide_gains_are_refused():
    traces = Traces.from_quality([[0.9, 1], [0.8, 1]], [[np.nan, 0], [1, 1]], binary=True)
    with pytest.raises(ValueError, match="can hide gains"):
        count([[0, 0]], traces, "net")
    assert count([[0, 0]], traces, "gap").halts.tolist() == [[2, 2]]
    assert count([[0, 0]], traces.with_labels([0], [[1, 0]]), "net").gains.tolist() == [[1, 1]]
    certify([[0, 0]], traces, alpha=0.1, risk="net", pvalue="betting")


@pytest.mark.parametrize(
    ("candidates", "error", "message"),
    [
        (np.linspace(0, 1, 28), TypeError, r"pass \[thresholds\].* for bar in grid"),
        (StoppingRule([0.5] * 28), TypeError, r"pass \[rule\]"),
        ({(0.5,) * 28}, TypeError, "ordered collection"),
        ([[0.5] * 28, [0.5] * 27], ValueError, r"candidates\[1\]: traces has 28 steps"),
        ([[np.nan] * 28], ValueError, r"candidates\[0\]: thresholds is NaN at step 1"),
    ],
)
def test_bad_candidates(fashion, candidates, error, message):
    with pytest.raises(error, match=message):
        count(candidates, fashion)


def test_bad_traces(fashion):
    with pytest.raises(TypeError, match=r"traces must be an etcstat\.Traces"):
        count(fashion, [[0.5] * 28])
    with pytest.raises(ValueError, match="Copies are not independent"):
        count([[0.5] * 28], replaced(fashion[[0, 0]], ids=np.array([7, 7])))
    with pytest.raises(ValueError, match="end before step 10"):
        count([StoppingRule([0.5] * 10)], synthetic.unequal_lengths(size=100))


def test_one_step_shows_nothing_of_a_longer_sequence():
    traces = Traces([[0.5]], [[1]], [1])
    assert count([[0.5]], traces).promised.tolist() == [[True]]
    with pytest.raises(ValueError, match=r"candidates\[0\] can cut a longer sequence short"):
        count([StoppingRule([0.5], open_ended=True)], traces)


def test_the_result(fashion):
    counts = count([[0.5] * 28], fashion[:50])
    assert repr(counts) == "<Counts of the gap for 1 candidate, on 50 sequences of 28 steps>"
    assert json.loads(json.dumps(counts.to_dict()))["halts"] == counts.halts.tolist()
    assert not counts.losses.flags.writeable
    with pytest.raises(IndexError, match="the columns are 0 to 27"):
        counts.sequence_losses(0, 28)
    assert count([], fashion).losses.shape == (0, 28)
