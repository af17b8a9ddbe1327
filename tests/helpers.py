import errno
import io
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from etcstat import Traces, check_coverage, rows_to_label
from etcstat._data.labels import with_grades
from etcstat._data.record import COSTS, lengths_of, replaced
from etcstat._guarantee import fixed_sequence
from etcstat._learned.fit import Aim, fit_scorer
from etcstat._propose import BY_NAME

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "tests" / "samples"
SHARED = ROOT.parent / "shared"  # Real data that is not redistributed. Tests skip without it.
FALSE_ALARM = 1e-6


def words(result):
    """What a result prints, on one line."""
    return " ".join(str(result).split())


def long_table(traces, **more):
    """A dict of columns with a row for each step. Each of `more` has a value for each sequence."""
    lengths = lengths_of(traces)
    ids, steps = np.nonzero(np.arange(traces.n_steps) < lengths[:, None])
    table = {"id": ids, "step": steps + 1}
    by_step = {"prediction": traces.predictions, "loss": traces.custom_losses}
    by_step |= {name: getattr(traces, name) for name in ("confidence", "quality", *COSTS)}
    for name, values in by_step.items():
        if values is not None:
            table[name] = np.broadcast_to(values, traces.confidence.shape)[ids, steps]
    each = {"label": traces.labels, "group": traces.groups, "cohort": traces.cohorts, **more}
    return table | {name: np.asarray(v)[ids] for name, v in each.items() if v is not None}


def propose_with(monkeypatch, proposer, single_share=0.0):
    method = replace(
        BY_NAME["auto"],
        propose=proposer,
        n_screening=lambda n, *_: n // 4,
        single_share=lambda *_: single_share,
    )
    monkeypatch.setitem(BY_NAME, "auto", method)


def stop_at(*steps, n_steps=10):
    return np.array([np.where(np.arange(1, n_steps + 1) < step, np.inf, -np.inf) for step in steps])


def nothing_to_learn(n=20_000):
    """Every stop at step 1 has a risk just above 0.1, under 32 classes that mean nothing."""
    rng = np.random.default_rng(0)
    quality = np.column_stack([rng.random(n) > 0.115, np.ones(n, bool)])
    return Traces.from_quality(
        rng.random((n, 2)), quality, predictions=rng.integers(32, size=(n, 1)).repeat(2, axis=1)
    )


def fitted(traces):
    return fit_scorer(traces, [Aim(traces.losses(), np.ones(len(traces), bool), 0.1)])


def one_decision(losses, **options):
    losses = np.c_[losses, np.zeros(len(losses))].astype(bool)
    return Traces.from_losses(np.full(losses.shape, 0.5), losses, **options)


def covered(population, **study):
    """A study that finds no fault, and that does find one once the tests allow four times alpha."""
    result, sound = check_coverage(population, **study), fixed_sequence.fails_claim
    assert result.pvalue > FALSE_ALARM

    def lenient(hypothesis, *given):
        return sound(replace(hypothesis, alpha=min(4 * hypothesis.alpha, 0.99)), *given)

    with patch.object(fixed_sequence, "fails_claim", lenient):
        broken = check_coverage(population, **study | {"trials": min(study["trials"], 100)})
    assert broken.refuted, f"The study cannot fail: {broken.violation_rate:.0%} violations."
    return result


def on_demand(full, budget=np.inf, **options):
    """The traces with only the labels, or grades, that are asked for, and the rounds of asking."""
    if full.quality is None:
        traces, truth = replaced(full, labels=None), full.labels
    else:
        blank = np.full(full.quality.shape, np.nan)
        traces, truth = with_grades(full, blank, binary=full.binary), full.quality
    for n_rounds in range(100):
        if budget <= 0 or len(rows := rows_to_label(traces, **options)) == 0:
            return traces, n_rounds
        rows = rows[: min(budget, len(rows))]
        traces, budget = traces.with_labels(rows, truth[rows]), budget - len(rows)
    raise AssertionError("The asking never ends.")


class BrokenStream(io.StringIO):
    def write(self, text=""):
        raise BrokenPipeError(errno.EPIPE, "Broken pipe")

    flush = write


def closed_stream():
    stream = io.TextIOWrapper(io.BytesIO())
    stream.close()
    return stream


unusable = pytest.mark.parametrize("stream", [lambda: None, closed_stream, BrokenStream])
