"""Valid but extreme input goes through every tool without an error or a numerical warning."""

import json
import warnings

import numpy as np
import pytest

import etcstat


def extreme_problem(rng, can_pass):
    """With `can_pass`, the rows are enough for the promise, however extreme their values are."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    n, n_steps = pick(1, 2, 5, 30, 200, 1500), pick(1, 2, 3, 7, 60)
    shape = n, n_steps = (600, max(n_steps, 2)) if can_pass else (n, n_steps)
    confidence = pick(
        rng.random(shape),
        rng.random(shape) * 1e-310,
        rng.integers(3, size=shape),
        np.full(shape, pick(np.inf, -np.inf, 0.0, 1e308)),
        rng.choice([-np.inf, np.inf, 0, -1.7e308, 1.7e308, 5e-324], shape),
    )
    labels = rng.integers(3, size=n)
    guesses = rng.random(shape) < pick(0, 0.03, 0.2, 1)
    predictions = np.where(guesses, rng.integers(3, size=shape), labels[:, None])
    extras = {
        "lengths": pick(None, rng.integers(1, n_steps + 1, n), np.full(n, 1 + can_pass)),
        "groups": pick(None, None, rng.integers(max(n // 2, 1), size=n)),
        "cost": pick(
            None, np.ones(n_steps), rng.random(shape).cumsum(axis=1) * pick(1e300, 1e-300)
        ),
    }
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        traces = etcstat.Traces(confidence, predictions, labels, **extras)
    risk = pick("gap", "net", "disagreement", "custom")
    if risk == "custom":
        losses = traces.losses() * rng.random(shape) ** pick(1, 30)
        traces = etcstat.Traces.from_losses(confidence, losses, **extras)
    method, grid = pick(
        *[("auto", None)] * 4,
        ("auto", [0.5]),
        ("paper", [-np.inf]),
        ("paper", np.linspace(-1, 1, 999)),
    )
    return traces, {
        "alpha": pick(0.5, 0.8, 0.999999) if can_pass else pick(1e-9, 0.01, 0.1, 0.5, 0.999999),
        "delta": pick(1e-9 if can_pass else 1e-200, 0.01, 0.3, 0.9),
        "control": pick("marginal", "conditional", "conditional"),
        "risk": risk,
        "method": method,
        "grid": grid,
    }


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.filterwarnings("ignore:No sequence loses anything")
def test_extremes(seed):
    rng, n_stopping = np.random.default_rng(seed), 0
    for traces, options in (extreme_problem(rng, can_pass=case >= 6) for case in range(24)):
        with np.errstate(all="raise"):
            certificate = etcstat.calibrate(traces, **options)
            evaluation = etcstat.evaluate(certificate.rule, traces)
            coverage = etcstat.check_coverage(traces, n=20, trials=1, **options)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Over the batches")  # Some models only guess.
                etcstat.Monitor(certificate.rule).update(traces)
            for result in (certificate, evaluation, coverage):
                assert "nan" not in str(result)
                json.dumps(result.to_dict(), allow_nan=False)
            passed = certificate.last_passed
            assert passed is None or passed.pvalue <= options["delta"]
        assert evaluation.time_used == 1 or passed is not None
        n_stopping += evaluation.time_used < 1
    assert n_stopping >= 10, "Few candidates passed, so their code hardly ran."
