"""`method="paper"` against the authors' own results, and against a plain reading of the paper."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import stats

import etcstat
from etcstat import Traces
from etcstat._guarantee.sample import Sample
from etcstat._propose import paper
from tests import naive
from tests.helpers import SAMPLES
from tests.strategies import binned_rows, generators


def with_inf(values):
    return [np.inf if value is None else value for value in values]


def test_the_authors_thresholds(reference_folder):
    cases = json.loads((reference_folder / "expected.json").read_text())
    assert cases
    for case in cases:
        traces = etcstat.Traces.load(reference_folder / f"{case['traces']}.npz")[: case["rows"]]
        options = {"alpha": case["alpha"], "delta": case["delta"], "method": "paper"}
        marginal = etcstat.calibrate(traces, control="marginal", **options).rule
        assert set(marginal.thresholds[:-1]) == set(with_inf([case["marginal"]]))

        screening, test = traces[: case["screening_rows"]], traces[case["screening_rows"] :]
        rows = binned_rows(Sample.of(screening), paper.GRID)
        screened = paper.screened_thresholds(rows, case["alpha"], paper.GRID)
        assert_array_equal(screened[:-1], with_inf(case["screened"]))
        conditional = etcstat.calibrate(test, screening=screening, **options).rule
        assert_array_equal(conditional.thresholds[:-1], with_inf(case["conditional"]))


def last_passing(candidates, first_tested, sample, alpha, delta):
    rule = np.full(sample.record.n_steps, np.inf)
    for candidate, first in zip(candidates, first_tested, strict=True):
        halts, losses, *_ = naive.counts(sample, candidate)[:, first:]
        if (stats.binom.cdf(losses, halts, alpha) > delta).any():
            break
        rule = candidate
    return rule


@given(generators, st.integers(1, 5), st.sampled_from([0.2, 0.4]), st.sampled_from([0.07, 0.3]))
def test_both_procedures_match_a_plain_implementation(rng, n_steps, alpha, delta):
    grid, steps = np.arange(6) / 5, np.arange(n_steps)
    confidence = rng.random((60, n_steps))
    losses = (rng.random(confidence.shape) > confidence + 0.3) & (steps < n_steps - 1)
    traces = etcstat.Traces.from_losses(confidence, losses)
    screened, tested = (Sample.of(part) for part in (traces[:20], traces[20:]))
    options = {"alpha": alpha, "delta": delta, "method": "paper", "grid": grid}

    thresholds, starts = naive.screen(screened, grid, alpha), steps[-2::-1][: n_steps - 1]
    suffixes = [np.where(steps >= start, thresholds, np.inf) for start in starts]
    rule = etcstat.calibrate(traces[20:], screening=traces[:20], **options).rule
    assert_array_equal(rule.thresholds, last_passing(suffixes, starts, tested, alpha, delta))

    ladder = [np.full(n_steps, value) for value in grid[::-1]]
    rule = etcstat.calibrate(traces[20:], control="marginal", **options).rule
    assert_array_equal(rule.thresholds, last_passing(ladder, [-1] * 6, tested, alpha, delta))


@pytest.mark.parametrize("control", ["conditional", "marginal"])
@pytest.mark.parametrize("method", ["paper", "auto"])
def test_binary_losses_give_the_thresholds_of_predictions_and_labels(fashion, control, method):
    own = etcstat.Traces.from_losses(fashion.confidence, fashion.losses() == 1)
    ours, theirs = (
        etcstat.calibrate(traces, alpha=0.1, control=control, method=method).rule
        for traces in (own, fashion)
    )
    assert ours.first_step is not None
    assert_array_equal(ours.thresholds, theirs.thresholds)


PINNED = json.loads((SAMPLES / "paper.json").read_text())


def variant(name, fashion):
    """Traces made from the bundled ones without a random number, and any further options."""
    arrays, rows = (fashion.confidence, fashion.predictions, fashion.labels), np.arange(10_000)
    match name:
        case "all rows":
            return fashion, {}
        case "few rows":
            return fashion[:600], {}
        case "net drop":
            return fashion[:3000], {"risk": "net"}
        case "hoeffding-bentkus":
            return fashion[:3000], {"pvalue": "hoeffding-bentkus"}
        case "no labels":
            return Traces(*arrays[:2]), {}
        case "lengths":
            return Traces(*arrays, lengths=14 + rows % 15), {}
        case "fractions":
            return Traces.from_losses(arrays[0], fashion.losses() * (1 + rows[:, None] % 4) / 4), {}


def paper_rule(key, fashion):
    name, control, first = key.split(", ")
    traces, options = variant(name, fashion)
    options |= {"control": control, "method": "paper"}
    if control == "conditional":  # Every other row screens, from the `first`.
        screens = np.arange(len(traces)) % 2 == int(first)
        traces, options["screening"] = traces[~screens], traces[screens]
    return etcstat.calibrate(traces, alpha=0.1, **options).rule


@pytest.mark.parametrize("key", PINNED)
def test_the_papers_thresholds_never_change(key, fashion):
    """Those in samples/paper.json are in hundredths, with null for infinity. Never rewrite them."""
    expected = [np.inf if bar is None else bar / 100 for bar in PINNED[key]]
    assert paper_rule(key, fashion).thresholds.tolist() == expected
