"""Joining and calibration keep the contract for ids that the monitor keeps."""

import numpy as np
import pytest

from etcstat import Traces, calibrate, record
from tests.monitor.audits import COARSE, day


def test_a_known_id_is_that_sequence():
    traces = day(400, 0.05, values=[1.0], ids=range(400))
    with pytest.raises(ValueError, match=r"parts\[0\] and parts\[1\] both have the id 399"):
        Traces.concatenate([traces, traces[399:]])
    with pytest.raises(ValueError, match="share rows, such as the id '7'"):
        calibrate(traces, alpha=0.1, screening=traces[[7]].with_confidence([[0, 0, 0]]))
    with pytest.raises(ValueError, match="repeat another's id, such as 0"):
        calibrate(traces[np.arange(401) % 400], alpha=0.1)
    with pytest.raises(ValueError, match="other answers or scores"):
        calibrate(day(4, 0, ids=[1, 2, 3, 1]), alpha=0.1)


def test_ids_that_start_again_need_sources():
    monday, tuesday = (day(400, 0.05, seed, values=COARSE, ids=range(400)) for seed in (0, 1))
    with pytest.raises(ValueError, match=r"Traces\.concatenate\({'monday'"):
        Traces.concatenate([monday, tuesday])
    joined = Traces.concatenate({"monday": monday, "tuesday": tuesday})
    assert joined.ids[[7, 407]].tolist() == ["monday/7", "tuesday/7"]
    assert calibrate(joined, alpha=0.1).n_sequences == 800

    with pytest.raises(ValueError, match=r"screening=Traces\.concatenate"):
        calibrate(tuesday, alpha=0.1, screening=monday)
    screening = Traces.concatenate({"screening": monday})
    assert calibrate(tuesday, alpha=0.1, screening=screening).stops_early


@pytest.mark.parametrize("values", [None, COARSE, [1.0]])
def test_copies_without_ids_are_refused_unless_ids_say_that_they_are_new(values):
    traces = day(400, 0.05, values=values)
    with pytest.raises(ValueError, match="far beyond chance"):
        Traces.concatenate([traces, traces[200:]])
    arrays = traces.confidence, traces.predictions, traces.labels
    parts = [Traces(*arrays, ids=range(start, start + 400)) for start in (0, 400)]
    assert len(Traces.concatenate(parts)) == 800


def test_inputs_that_were_recorded_twice_over_are_refused():
    traces = record(lambda x: [(x / 100, 0), (1, 0)], [*range(100)] * 2)
    with pytest.raises(ValueError, match="long run of its own sequences"):
        calibrate(traces, alpha=0.1)


@pytest.mark.parametrize("n_inputs", [30, 1000])
def test_popular_inputs_keep_their_weight(n_inputs, fashion):
    def steps(row):
        return zip(fashion.confidence[row, ::9], fashion.predictions[row, ::9], strict=True)

    rng = np.random.default_rng(0)
    days = [record(steps, rng.integers(n_inputs, size=1000).tolist()) for _ in range(2)]
    assert calibrate(Traces.concatenate(days), alpha=0.1).n_sequences == 2000
