"""Ordered rows, seeds, and what the certificate says of the data that it read."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from etcstat import Traces, calibrate, certify, check_coverage, evaluate, synthetic
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.split import Splitter
from tests.strategies import generators


def words(result):
    return " ".join(str(result).split())


def one_decision(losses, **options):
    losses = np.c_[losses, np.zeros(len(losses))].astype(bool)
    return Traces.from_losses(np.full(losses.shape, 0.5), losses, **options)


@given(st.integers(1, 200), st.floats(0, 1), generators)
def test_every_stretch_of_rows_gives_its_share_to_screening(n, share, rng):
    size = round(share * n)
    screened, tested = Splitter().split(Sample.of(one_decision(np.zeros(n))), size, rng)
    assert sorted([*screened.rows, *tested.rows]) == list(range(n))
    so_far = np.isin(np.arange(n), screened.rows).cumsum()
    assert so_far[-1] == size
    assert abs(so_far - np.arange(1, n + 1) * size / n).max() < 2


def test_rows_sorted_by_loss_keep_the_promise_with_a_fixed_seed(monkeypatch):
    def violations(seed, trials=300):
        rng = np.random.default_rng(0)
        samples = (one_decision(np.sort(rng.random(400) < 0.1001)[::-1]) for _ in range(trials))
        count = sum(calibrate(sample, alpha=0.1, seed=seed).stops_early for sample in samples)
        return stats.binomtest(count, trials, 0.01, alternative="greater").pvalue

    assert violations(seed=0) > 1e-3

    # A uniform split can be this unlucky for every sample at once.
    def unlucky(self, rows, size, rng):
        return rows.part(np.r_[:20, 308:400]), rows.part(np.r_[20:308])

    monkeypatch.setattr(Splitter, "split", unlucky)
    assert violations(seed=0, trials=60) < 1e-3


@pytest.mark.parametrize("order", ["losses", "labels"])
def test_the_papers_split_warns_of_ordered_rows(fashion, order):
    keys = fashion.losses().sum(axis=1) if order == "losses" else fashion.labels
    ordered = fashion[np.argsort(keys)]
    with pytest.warns(UserWarning, match="plainly ordered.*seed=None"):
        calibrate(ordered, alpha=0.1, method="paper")
    for quiet in ({"seed": None}, {"control": "marginal"}, {"method": "auto"}):
        calibrate(ordered, alpha=0.1, **{"method": "paper"} | quiet)


def test_the_certificate_records_its_seed(fashion):
    first, second = (calibrate(fashion[:1500], alpha=0.1, seed=None) for _ in range(2))
    assert first.seed != second.seed
    assert f"seed {first.seed}" in words(first)
    assert calibrate(fashion[:1500], alpha=0.1, seed=first.seed).to_dict() == first.to_dict()
    assert calibrate(fashion[:100], alpha=0.1, seed=np.random.default_rng(1)).seed is None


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


def test_a_cascade_is_set_against_its_largest_model():
    traces = Traces.from_losses(np.ones((100, 2)), np.zeros((100, 2), bool), cost=[2, 10])
    certificate = certify([[0, 0]], traces, alpha=0.1)
    assert certificate.mean_cost == evaluate(certificate.rule, traces).mean_cost == 2
    assert "against 10 for all steps. That is 25% of the last step's own cost, 8" in words(
        certificate
    )


@pytest.mark.parametrize("control", ["conditional", "marginal"])
@pytest.mark.parametrize("risk", ["gap", "net"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_labels_that_are_missing_adversarially(risk, control):
    """Only the rows that lose go unlabelled. Dropping them, or trusting them, would certify all."""
    population = synthetic.by_name("no_slack_net" if risk == "net" else "no_slack", alpha=0.2)
    promise = {"alpha": 0.2, "delta": 0.1, "control": control, "risk": risk}

    def study(handle):
        def calibrator(traces):
            return calibrate(handle(traces, traces.losses()[:, [0, 8]].any(axis=1)), **promise)

        return check_coverage(population, n=300, trials=100, calibrator=calibrator, **promise)

    def hide(traces, loses):
        hidden = Traces(traces.confidence, traces.predictions, np.where(loses, None, traces.labels))
        assert hidden.unlabelled.sum() == loses.sum()
        return hidden

    assert not study(hide).refuted
    assert study(lambda traces, loses: traces[~loses]).refuted


def test_the_certificate_counts_missing_labels(fashion):
    labels = np.where(np.arange(1000) < 30, None, fashion.labels[:1000])
    traces = Traces(fashion.confidence[:1000], fashion.predictions[:1000], labels)
    certificate = calibrate(traces, alpha=0.1)
    assert certificate.n_unlabelled == 30
    assert "missing for 30 sequences" in words(certificate)
