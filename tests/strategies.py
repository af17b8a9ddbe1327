"""Small, awkward inputs: ties, infinities, one row, one step, unequal lengths."""

import numpy as np
from hypothesis import strategies as st

from etcstat import Traces
from etcstat._data.record import replaced
from etcstat._guarantee.bins import binned
from etcstat._guarantee.risks import Hypothesis, risk_of
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.screening import cropped

SCORES = np.array([-np.inf, 0.0, 0.3, 0.5, 0.7, 0.9, 1.0, np.inf])
LOSS_VALUES = {"binary": [0, 0, 1], "signed": [-1, 0, 0, 1], "bounded": [0, 0, 0.25, 1]}

generators = st.integers(0, 2**32).map(np.random.default_rng)


def sample_of(confidence, losses, lengths=None, rows=None):
    """A sample with these very losses, which may be signed, unchecked."""
    traces = Traces.from_losses([[0]], [[0]])
    traces = replaced(traces, confidence=confidence, custom_losses=losses, lengths=lengths)
    return Sample.of(traces) if rows is None else Sample(traces, rows)


def hypotheses_for(sample, cohorts=(None,)):
    """One for each cohort, where None stands for all rows."""
    risk = risk_of(sample.record, "custom")
    return tuple(Hypothesis(0.1, "conditional", risk, risk.test(), cohort=c) for c in cohorts)


def binned_rows(sample, grid):
    """The rows as the paper's proposer gets them."""
    return binned(cropped(sample), risk_of(sample.record, None), grid)


@st.composite
def samples(draw, kinds=tuple(LOSS_VALUES), ragged=None, least_steps=1):
    rng, kind = draw(generators), draw(st.sampled_from(kinds))
    n, n_steps = draw(st.integers(1, 12)), draw(st.integers(least_steps, 6))
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    lengths = np.full(n, n_steps)
    if draw(st.booleans()) if ragged is None else ragged:
        lengths[1:] = rng.integers(1, n_steps + 1, n - 1)
    steps = np.arange(1, n_steps + 1)
    # Padding that would stop every row if it were read.
    confidence = np.where(steps > lengths[:, None], np.inf, rng.choice(SCORES, (n, n_steps)))
    losses = np.where(steps >= lengths[:, None], 0, rng.choice(LOSS_VALUES[kind], (n, n_steps)))
    losses = losses.astype(bool if kind == "binary" else np.float32)
    rows = np.flatnonzero((rng.random(n) < 0.8) | (np.arange(n) == 0))
    return sample_of(confidence.astype(dtype), losses, lengths, rows)
