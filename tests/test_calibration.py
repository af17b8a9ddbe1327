import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from etcstat import Claim, StoppingRule, Traces, calibrate, certify, synthetic
from etcstat._data.record import replaced
from etcstat._guarantee import counting, procedure
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.split import split
from tests import naive
from tests.helpers import fitted, words
from tests.strategies import samples

INF = np.inf
CONTROLS, METHODS = ["conditional", "marginal"], ["auto", "paper"]


def flawless(n, n_steps=3):
    return Traces.from_losses(np.full((n, n_steps), 0.5), np.zeros((n, n_steps), bool))


@pytest.mark.parametrize("method", METHODS)
def test_44_flawless_rows_suffice_and_43_do_not(method):
    enough, too_few = (
        calibrate(flawless(n), alpha=0.1, control="marginal", method=method) for n in (44, 43)
    )
    assert enough.time_used == pytest.approx(1 / 3)
    assert not too_few.stops_early
    assert (too_few.rule.thresholds == INF).all()
    assert "at least 44" in words(too_few)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("control", CONTROLS)
@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (2, 2), (3, 3), (10, 5), (100, 1)])
def test_tiny_input_gives_the_rule_that_never_stops(method, control, shape):
    certificate = calibrate(flawless(*shape), alpha=0.1, control=control, method=method)
    assert not certificate.stops_early
    assert certificate.rule.n_steps == shape[1]
    assert "Advice" in words(certificate)


@given(
    samples(kinds=["binary", "bounded"]),
    st.sampled_from(CONTROLS),
    st.sampled_from([("auto", None), ("auto", [0.3, 0.9]), ("paper", [-INF, 0.3, 0.9])]),
)
def test_the_rule_is_what_the_evidence_counted(sample, control, method_and_grid):
    method, grid = method_and_grid
    traces = sample.record
    if (traces.lengths == traces.n_steps).all():
        traces = replaced(traces, lengths=None)
    screening = traces[np.arange(len(traces)).repeat(3)]
    options = {"control": control, "method": method, "grid": grid}
    certificate = calibrate(
        traces[sample.rows], alpha=0.7, delta=0.4, screening=screening, **options
    )
    passed, failed = certificate.last_passed, certificate.first_failed
    assert failed is None or failed.pvalue > failed.level
    if passed is None:
        assert not certificate.stops_early
        return
    assert passed.pvalue <= passed.level <= 0.4
    thresholds = certificate.rule.thresholds
    thresholds = np.pad(thresholds, (0, passed.steps[-1] - len(thresholds)), mode="edge")
    halts, losses, *_ = naive.counts(sample, thresholds)
    assert_array_equal(passed.halts, halts[passed.steps - 1])
    assert_array_equal(passed.losses, losses[passed.steps - 1])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("ragged", [False, True])
def test_test_rows_never_shape_the_candidates(fashion, method, ragged, monkeypatch):
    sequences = []

    def record(batches, *rest):
        batches = list(batches)
        sequences[-1] += [row.tolist() for batch in batches for row in batch.thresholds]
        return walk(batches, *rest)

    walk = procedure.fixed_sequence_test
    monkeypatch.setattr(procedure, "fixed_sequence_test", record)
    monkeypatch.setattr("etcstat._guarantee.split.digest", lambda _: 0)  # One split for both.
    rng, n = np.random.default_rng(0), 2000
    size = {"auto": 560, "paper": 1000}[method]
    rows = Sample.of(fashion[:n])
    is_test = split(rows, size, np.random.default_rng(7))[1].rows
    confidence, losses = fashion.confidence[:n].copy(), fashion.losses()[:n] == 1
    lengths, cost = rng.integers(15, 25, n), rng.random((n, 28)).cumsum(axis=1)
    for _ in range(2):
        losses[np.arange(n), lengths - 1] = False
        traces = Traces.from_losses(
            confidence, losses, lengths=lengths if ragged else None, cost=cost
        )
        sequences.append([])
        assert calibrate(traces, alpha=0.1, method=method, seed=7).n_screening == size
        confidence[is_test] = rng.random((n - size, 28)) / 2
        losses[is_test], lengths[is_test], cost[is_test] = False, 28, np.arange(28) ** 3
    assert len(sequences[0]) > 5
    assert_array_equal(*sequences)


def test_the_net_drop_gives_credit_for_gains():
    traces = synthetic.no_slack_net(0.02)
    assert calibrate(traces, alpha=0.1, risk="net").time_used == pytest.approx(0.1)
    assert not calibrate(traces, alpha=0.1).stops_early


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("control", CONTROLS)
def test_padding_is_never_read(fashion, method, control):
    lengths = np.random.default_rng(0).integers(14, 29, len(fashion))
    padding = np.arange(28) >= lengths[:, None]
    rules = [
        calibrate(
            Traces(
                np.where(padding, score, fashion.confidence),
                np.where(padding, answer, fashion.predictions),
                fashion.labels,
                lengths=lengths,
            ),
            alpha=0.1,
            method=method,
            control=control,
        ).rule
        for score, answer in ((np.nan, 0), (INF, 99))
    ]
    assert rules[0] == rules[1]
    assert rules[0].open_ended
    assert rules[0].first_step is not None
    assert rules[0].should_stop(1000, 1.0) == (control == "marginal")


@pytest.mark.filterwarnings("ignore:No sequence loses anything")
def test_groups_count_once():
    traces = Traces.from_losses(
        np.ones((400, 2)), np.zeros((400, 2), bool), groups=[*range(40)] * 10
    )
    certificate = calibrate(traces, alpha=0.1, control="marginal")
    assert (certificate.n_test, certificate.stops_early) == (40, False)


@pytest.mark.filterwarnings("ignore:No sequence loses anything")
def test_certify_stops_reading_at_the_first_failure():
    def candidates():
        yield [INF, 0.5, 0.5]
        yield StoppingRule([0.9, 0.5, 0.5])  # No row halts at step 1, so nothing vouches for it.
        pytest.fail("read past the failure")

    certificate = certify(candidates(), flawless(100), alpha=0.1)
    assert certificate.rule.thresholds.tolist() == [INF, 0.5, 0.5]
    assert certificate.rule.promise.alpha == 0.1
    assert certificate.first_failed.halts.tolist() == [0, 100, 100]
    assert certify([[0.9, 0.5, 0.5]], flawless(100), alpha=0.1, control="marginal").stops_early
    assert not certify([], flawless(100), alpha=0.1).stops_early


@pytest.fixture(scope="module")
def rules_of_every_kind():
    """Neighbours that differ in their steps and in their score. The last but one fails."""
    scorer = fitted(synthetic.well_calibrated(size=1000, seed=1)).scorer
    return [
        StoppingRule([INF] * 8 + [0.9], open_ended=True),
        StoppingRule([INF] * 7 + [-INF], open_ended=True),
        StoppingRule([INF] * 7 + [-INF], open_ended=True, scorer=scorer),
        StoppingRule([INF] * 6 + [-INF] * 2, open_ended=True, scorer=scorer),
        [INF] * 5 + [0.8] * 5,
        [-INF] * 10,
        [INF] * 8 + [0.9] * 2,
    ]


@pytest.mark.parametrize("kind", ["vectors", "array", "rules", "mixed"])
@pytest.mark.parametrize("data", ["plain", "lengths", "fractions", "probes", "claims"])
def test_certify_gives_one_result_for_a_list_and_a_generator(kind, data, rules_of_every_kind):
    base = synthetic.well_calibrated(size=1000)
    arrays = base.confidence, base.predictions, base.labels
    quality = 0.9 * (base.predictions == base.labels[:, None])
    traces = {
        "lengths": Traces(*arrays, lengths=10 - (np.arange(1000) % 7 == 0)),
        "fractions": Traces.from_quality(base.confidence, quality, predictions=base.predictions),
        "probes": Traces(*arrays, cost=np.arange(1, 11), probe_cost=0.5),
    }.get(data, base)
    options = {"alpha": 0.1, "also": [Claim(0.15, label=1)] if data == "claims" else []}
    vectors = [[INF] * 4 + [bar] * 6 for bar in np.linspace(0.9, 0.6, counting.BATCH + 9)]
    vectors += [[-INF] * 10, *vectors[:5]]
    candidates = {
        "vectors": vectors,
        "array": np.array(vectors),
        "rules": [
            StoppingRule(row, open_ended=data == "lengths", score="margin") for row in vectors
        ],
        "mixed": rules_of_every_kind,
    }[kind]
    together, in_turn = (
        certify(given, traces, control="marginal", **options)
        for given in (candidates, iter(candidates))
    )
    assert together.n_passed == (5 if kind == "mixed" else counting.BATCH + 9)
    assert together.rule == in_turn.rule
    assert together.to_dict() == in_turn.to_dict()
    assert str(together) == str(in_turn)


@pytest.mark.filterwarnings("ignore:No sequence loses anything")
@pytest.mark.parametrize("given_as", [list, iter])
@pytest.mark.parametrize("bad", [[np.nan] * 3, [0.5], "rule.json"])
def test_a_bad_candidate_is_refused_only_if_it_is_reached(bad, given_as):
    passing, failing = [INF, 0.5, 0.5], [0.9, 0.5, 0.5]
    assert certify(given_as([passing, failing, bad]), flawless(100), alpha=0.1).n_passed == 1
    with pytest.raises((ValueError, TypeError), match=r"candidates\[2\]"):
        certify(given_as([passing, passing, bad]), flawless(100), alpha=0.1)


def test_certify_tests_the_repeated_threshold_of_an_open_ended_rule():
    losses = np.zeros((1000, 3), bool)
    losses[:30, 1] = True
    confidence = np.where(losses, 1.0, 0.0)
    confidence[-100:, 0] = 1
    traces = Traces.from_losses(confidence, losses, lengths=np.full(1000, 3))
    certificate = certify([StoppingRule([0.5], open_ended=True)], traces, alpha=0.1)
    assert not certificate.stops_early
    assert "at step 2" in words(certificate)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"alpha": 10}, "alpha.*pass 0.1"),
        ({"alpha": np.nan}, "alpha"),
        ({"alpha": "0.1"}, "alpha"),
        ({"delta": 0}, "delta"),
        ({"control": "both"}, "control"),
        ({"method": "best"}, "method"),
        ({"risk": "custom"}, "from_losses"),
        ({"risk": "net", "pvalue": "binomial"}, "pvalue must be .*'trinomial' or 'betting'"),
        ({"grid": []}, "grid"),
        ({"grid": [np.nan]}, "grid"),
        ({"seed": -1}, "seed"),
        ({"workers": 0}, "workers"),
        ({"screening": np.ones((3, 28))}, "screening"),
        ({"screening": flawless(5)}, "3 steps"),
    ],
)
def test_bad_options(fashion, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        calibrate(fashion, **{"alpha": 0.1} | options)


@pytest.mark.parametrize("rows", [slice(None), slice(500), np.arange(0, 10_000, 50)])
def test_screening_rows_among_the_test_rows_are_refused(fashion, rows):
    with pytest.raises(ValueError, match="share rows"):
        calibrate(fashion, alpha=0.1, screening=fashion[rows])


def test_screening_that_shares_a_group_is_refused():
    traces = synthetic.grouped()
    with pytest.raises(ValueError, match="share the group"):
        calibrate(traces[::2], alpha=0.1, screening=traces[1::2])


def test_independent_rows_that_tie_may_screen():
    screening, traces = synthetic.heavy_ties().split(0.3)
    assert calibrate(traces, alpha=0.1, screening=screening).n_test == len(traces)


@pytest.mark.parametrize("candidates", [[[0.5]], [[np.nan] * 3], StoppingRule([1, 1, 1]), [0.5]])
def test_bad_candidates(candidates):
    with pytest.raises((ValueError, TypeError), match="candidates"):
        certify(candidates, flawless(100), alpha=0.1)


def test_the_papers_grid_warns_of_scores_outside_it(fashion):
    with pytest.warns(UserWarning, match="grid="):
        calibrate(fashion.with_confidence(fashion.confidence * 10), alpha=0.1, method="paper")
