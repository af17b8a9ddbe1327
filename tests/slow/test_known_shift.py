"""The recipe for a known shift: keep each row with a chance in proportion to its weight."""

import numpy as np
import pytest

from etcstat import calibrate, check_coverage, datasets

PROMISE = {"alpha": 0.05, "delta": 0.1}
BOUND = 3


def weights(traces):
    return np.where(np.isin(traces.labels, [2, 4, 6]), BOUND, 1)


@pytest.mark.parametrize("thins", [True, False])
def test_only_the_kept_rows_cover_the_shifted_population(thins):
    recorded, rng = datasets.fashion_mnist(), np.random.default_rng(0)
    live = recorded[np.arange(len(recorded)).repeat(weights(recorded))]

    def calibrator(traces):
        is_kept = rng.random(len(traces)) < (weights(traces) / BOUND if thins else 1)
        return calibrate(traces[is_kept], **PROMISE)

    study = check_coverage(
        recorded, n=4000, trials=300, calibrator=calibrator, target=live, **PROMISE
    )
    assert study.refuted != thins
    assert study.time_used < 0.7
