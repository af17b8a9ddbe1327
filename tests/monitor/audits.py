"""Days of audits under one rule, as traces, as tables and through the command."""

import numpy as np
import pandas as pd

from etcstat import Monitor, Promise, StoppingRule, Traces
from etcstat.cli import main

COARSE = [0.7, 0.8, 0.9, 1.0]


def rule_with(n_steps=3, open_ended=False, **changes):
    """It stops every sequence of `day` at the first step, and is saved as rule.json."""
    fields = {"alpha": 0.1, "delta": 0.01, "control": "conditional", "risk": "gap"} | changes
    rule = StoppingRule([0.5] * n_steps, open_ended=open_ended, promise=Promise(**fields))
    rule.save("rule.json")
    return rule


def day(n, gap, seed=0, *, values=None, n_steps=3, labelled=1.0, **columns):
    rng = np.random.default_rng(seed)
    shape, labels = (n, n_steps), rng.integers(4, size=n)
    scores = rng.uniform(0.6, 1, shape) if values is None else rng.choice(values, shape)
    answers = np.tile(labels[:, None], n_steps)
    answers[rng.random(n) < gap, 0] += 1
    known = np.where(np.arange(n) < labelled * n, labels, None) if labelled else None
    return Traces(scores, answers % 4, known, **columns)


def table(traces):
    rows, steps = np.indices(traces.confidence.shape).reshape(2, -1)
    cells = {"confidence": traces.confidence.ravel(), "prediction": traces.predictions.ravel()}
    if traces.labels is not None:
        cells["label"] = np.where(traces.labels < 0, None, traces.labels)[rows]
    ids = rows if traces.ids is None else traces.ids[rows]
    return pd.DataFrame({"id": ids, "step": steps + 1, **cells})


def watch(*arguments):
    return main(["monitor", "rule.json", *arguments, "--state", "state.json"])


def saved():
    return Monitor.load("state.json")


def evidence_of(rule, *updates, **options):
    monitor = Monitor(rule, **options)
    for traces in updates:
        monitor.update(traces)
    return monitor.e_value
