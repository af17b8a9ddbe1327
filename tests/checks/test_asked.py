"""Labels on demand need one split, and a test that stays put."""

import numpy as np
import pytest
from scipy import stats

from etcstat import GuaranteeWarning, Traces, calibrate, datasets, rows_to_label
from tests.helpers import on_demand

KNOWN = datasets.fashion_mnist()[:3000]


C, P, Y = KNOWN.confidence[:, 3::4], KNOWN.predictions[:, 3::4], KNOWN.labels


def test_a_random_test_is_refused_only_while_labels_arrive():
    rng = np.random.default_rng(0)

    def randomised(sums, alpha):
        tail = stats.binom.cdf(sums.loss_sum, sums.n, alpha)
        return tail - rng.random(tail.shape) * stats.binom.pmf(sums.loss_sum, sums.n, alpha) / 2

    assert calibrate(Traces(C, P, Y), alpha=0.1, pvalue=randomised).stops_early
    for call in rows_to_label, calibrate:
        with pytest.raises(ValueError, match="fresh chance"):
            call(Traces(C, P).with_labels([0], Y[:1]), alpha=0.1, pvalue=randomised)


@pytest.mark.parametrize("options", [{"alpha": 0.05}, {"alpha": 0.02, "risk": "net"}])
def test_labels_that_were_asked_for_another_split_are_warned_of(options):
    traces, _ = on_demand(Traces(C, P, Y), **options)
    calibrate(traces, **options)
    more = datasets.fashion_mnist()[3000:3100]
    added = Traces(more.confidence[:, 3::4], more.predictions[:, 3::4]).with_labels([0], [0])
    with pytest.warns(GuaranteeWarning, match="another split"):
        calibrate(traces, **options, seed=1)
    with pytest.warns(GuaranteeWarning, match="another split"):
        rows_to_label(Traces.concatenate([traces, added]), **options)
    calibrate(Traces(C, P).with_labels(range(100), Y[:100]), **options, seed=1)
