"""Requests for the rows of a small model, and ways to serve them."""

import time

import numpy as np

import etcstat
from etcstat._deployment import database
from etcstat._deployment.reading import Reading

FASHION = etcstat.datasets.fashion_mnist()
C = np.array(FASHION.confidence[:, 3::4], float)
P = np.array(FASHION.predictions[:, 3::4], int)
Y = np.array(FASHION.labels, int)
ROWS = np.random.default_rng(0).integers(10_000, size=100_000)
FIRST_LOOK = 116  # At the options of `deployed`.


def deployed(store, **options):
    return etcstat.Deployment(
        store, **{"model": "m", "alpha": 0.1, "delta": 0.1, "seed": 0} | options
    )


def steps(request, scores=C):
    return zip(scores[ROWS[request]].tolist(), P[ROWS[request]].tolist(), strict=True)


def serve(live, requests, scores=C):
    return [live.run(steps(request, scores), id=request) for request in requests]


def grade(request, answer):
    return bool(answer == Y[ROWS[request]])


def eager_rule(n_steps=2, **options):
    """It stops at a confidence of 0.5, and promises what `deployed` does."""
    promise = {"alpha": 0.1, "delta": 0.1, "control": "conditional", "risk": "disagreement"}
    return etcstat.StoppingRule([0.5] * n_steps, promise=etcstat.Promise(**promise | options))


def add_audits(live, confidence, predictions, is_open=None):
    """As if they had been served, but much sooner. A request's id is its number less 1."""
    store = live._store
    first, rows = store.counts()["n_started"], []
    for row, (scores, answers) in enumerate(
        zip(confidence.tolist(), predictions.tolist(), strict=True)
    ):
        reading = Reading(
            first + row, None, scores, answers, [None] * len(scores), [False] * len(scores)
        )
        status = "open" if is_open is not None and is_open[row] else "finished"
        fields = {"number": first + row + 1, "alive": time.time(), "status": status}
        rows.append({"model": store.model, "reading": reading.to_json(), **fields})
    with store.database.transaction() as connection:
        connection.execute(database.audits.insert(), rows)
    store.add_counts({"n_started": len(rows)})


def audit(live, n):
    """The next n requests, all as audits."""
    first = live._store.counts()["n_started"]
    add_audits(live, C[ROWS[first : first + n]], P[ROWS[first : first + n]])


def eventually(condition, seconds=60):
    """Another thread or process brings it about. The limit only ends a test that has failed."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
