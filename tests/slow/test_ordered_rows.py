"""Coverage with a fixed seed, when the order of the rows depends on their content."""

import numpy as np
from scipy import stats

from etcstat import Traces, calibrate
from etcstat._guarantee import procedure, split


def is_refuted(is_violation, trials, delta):
    rng = np.random.default_rng(0)
    violations = sum(is_violation(rng) for _ in range(trials))
    return stats.binomtest(violations, trials, delta, alternative="greater").pvalue < 1e-3


def test_rows_sorted_by_loss(monkeypatch):
    def is_violation(rng):
        losses = np.c_[np.sort(rng.random(400) < 0.1001)[::-1], np.zeros(400, bool)]
        return calibrate(Traces.from_losses(rng.random((400, 2)), losses), alpha=0.1).stops_early

    assert not is_refuted(is_violation, 600, 0.01)
    # Without the digest, one seed is unlucky for every sample at once.
    monkeypatch.setattr(split, "digest", lambda record: 0)
    assert is_refuted(is_violation, 200, 0.01)


def test_ids_that_begin_with_the_class(monkeypatch):
    def draw(rng, n=10_000):  # Whatever the first answer is, it is wrong in 10.2%.
        labels = 2 * rng.integers(30, size=n) + (rng.random(n) < 0.102)
        return rng.random((n, 2)), np.c_[labels - labels % 2, labels], labels

    def is_violation(rng):
        confidence, predictions, labels = draw(rng)
        names = labels * len(labels) + np.arange(len(labels))
        traces = Traces(confidence, predictions, labels, groups=names)
        rule = calibrate(traces, alpha=0.1, delta=0.05, method="learned").rule
        return int(rule.halt_times(confidence, predictions=predictions).min() == 1)

    def one_from_each_block(sample, size, rng, shuffle):
        edges = np.arange(size + 1) * len(sample) // size
        screens = np.isin(np.arange(len(sample)), rng.integers(edges[:-1], edges[1:]))
        return sample.part(screens), sample.part(~screens)

    assert not is_refuted(is_violation, 40, 0.05)
    monkeypatch.setattr(procedure, "split", one_from_each_block)
    assert is_refuted(is_violation, 40, 0.05)
