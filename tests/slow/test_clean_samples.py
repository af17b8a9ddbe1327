"""No clean sample is refused, whatever its size, its scores' precision or its way in."""

import warnings

import numpy as np
import pytest

from etcstat import Traces, calibrate, datasets, synthetic
from tests.helpers import SHARED, long_table

SIZES = 2, 3, 5, 8, 12, 20, 30, 50, 100, 200, 400
SYNTHETIC = synthetic.NAMES + synthetic.MORE_NAMES
RECORDED = sorted(SHARED.glob("**/*.npz"))
ABSENT = pytest.mark.skip(reason="the recorded traces in ../shared are not part of the project")
PER_ROW = "lengths", "groups", "cohorts", "cost", "probe_cost"


def name_of(path):
    return path.stem


def rebuilt(sample, confidence):
    options = {name: getattr(sample, name) for name in PER_ROW}
    if sample.custom_losses is not None:
        return Traces.from_losses(confidence, sample.custom_losses, **options)
    if sample.quality is not None:
        return Traces.from_quality(
            confidence, sample.quality, predictions=sample.predictions, **options
        )
    return Traces(confidence, sample.predictions, sample.labels, **options)


def ways_in(population, votes=None):
    rng = np.random.default_rng(0)
    for size in SIZES:
        rows = rng.choice(len(population), size, replace=False)
        sample = population[rows]
        for confidence in sample.confidence, sample.confidence.round(1):
            traces = rebuilt(sample, confidence)
            yield traces
            yield Traces.from_table(long_table(traces))
        if sample.labels is not None:
            yield Traces(confidence, sample.predictions, lengths=sample.lengths)
        if votes is not None:
            yield Traces.from_votes(votes[rows], sample.labels)


def assert_none_is_refused(population, votes=None):
    with warnings.catch_warnings(action="ignore"):
        for traces in ways_in(population, votes):
            calibrate(traces, alpha=0.2, delta=0.1)


def test_the_bundled_traces():
    assert_none_is_refused(datasets.fashion_mnist())


@pytest.mark.parametrize("name", SYNTHETIC)
def test_synthetic_populations(name):
    assert_none_is_refused(synthetic.by_name(name, size=5000))


@pytest.mark.parametrize("path", RECORDED or [pytest.param(SHARED, marks=ABSENT)], ids=name_of)
def test_recorded_traces(path):
    with np.load(path) as file:
        if "confidence" in file:
            assert_none_is_refused(Traces.load(path), file.get("votes"))
        else:
            errors = abs(file["estimates"] - file["targets"][:, None])
            quality = 1 - np.minimum(errors / errors.max(), 1)
            assert_none_is_refused(Traces.from_quality(np.zeros(errors.shape), quality))
