import asyncio
import copy
import json
import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from etcstat import Promise, StoppingRule
from tests import naive
from tests.strategies import SCORES, generators

INF = np.inf
RULE = StoppingRule(
    [INF, 0.7, -INF, 0.1],
    promise=Promise(alpha=0.1, delta=0.01, control="conditional", risk="net"),
    score="margin",
    step_names=[3, 6, 9, 12],
)


@given(generators, st.integers(1, 5), st.sampled_from([np.float16, np.float32, np.float64]))
def test_should_stop_agrees_with_halt_times(rng, n_steps, dtype):
    rule = StoppingRule(rng.choice([*SCORES, float(dtype(0.7))], n_steps))
    confidence = rng.choice([*SCORES, np.nan], (8, n_steps)).astype(dtype)
    steps = np.arange(1, n_steps + 1)
    expected = [naive.halt_time(row, n_steps, rule.thresholds) for row in confidence]
    assert_array_equal(rule.halt_times(confidence), expected)
    for stops in (
        [[rule.should_stop(t + 1, row[t]) for t in range(n_steps)] for row in confidence],
        [[rule.should_stop(t, row[t - 1].item()) for t in steps] for row in confidence],
        np.transpose([rule.should_stop(t, confidence[:, t - 1]) for t in steps]),
        [rule.should_stop(steps, row) for row in confidence],
    ):
        assert_array_equal(np.argmax(stops, axis=1) + 1, expected)


def test_edge_values():
    assert RULE.should_stop(1, INF) is False
    assert RULE.should_stop(2, 0.7) is True
    assert RULE.should_stop(2, np.float32(0.7)) is False  # A float32 0.7 is below 0.7.
    assert RULE.should_stop(3, -INF) is True
    assert RULE.should_stop(3, np.nan) is False
    assert RULE.should_stop(4, np.nan) is True
    assert RULE.should_stop(np.int64(2), 1) is True


def test_an_open_ended_rule_repeats_its_last_threshold():
    rule = StoppingRule([INF, 0.5], open_ended=True)
    assert [rule.should_stop(step, 0.4) for step in (2, 99)] == [False, False]
    assert_array_equal(rule.should_stop([1, 2, 99], [0.6] * 3), [False, True, True])
    assert_array_equal(rule.halt_times([[1], [1, 0, 0, 1, 1], [0, 0, 0]]), [1, 4, 3])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: RULE.should_stop(0, 0.5), "counts from 1"),
        (lambda: RULE.should_stop(5, 0.5), "4 steps"),
        (lambda: RULE.should_stop([1, 5], [0.5, 0.5]), "4 steps"),
        (lambda: RULE.should_stop(0.5, 2), "step must hold whole"),
        (lambda: RULE.should_stop(1, "0.5"), "confidence"),
        (lambda: RULE.should_stop([1, 2], [0.5] * 3), "shape"),
        (lambda: RULE.halt_times(np.ones((2, 3))), "4 steps"),
        (lambda: StoppingRule([]), "thresholds"),
        (lambda: StoppingRule([0.5, None]), "step 2"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call()


@given(st.lists(st.floats(allow_nan=False), min_size=1), st.booleans())
def test_the_file_is_exact_to_the_bit(tmp_path_factory, thresholds, open_ended):
    path = tmp_path_factory.getbasetemp() / "exact.json"
    StoppingRule(thresholds, open_ended=open_ended).save(path)
    stored = json.loads(path.read_text(), parse_constant=pytest.fail)["thresholds"]
    assert None not in stored
    loaded = StoppingRule.load(path)
    assert loaded.thresholds.tobytes() == np.array(thresholds).tobytes()
    assert loaded.open_ended is open_ended


def test_copies_are_equal_and_read_only():
    for twin in (pickle.loads(pickle.dumps(RULE)), copy.deepcopy(RULE)):
        assert twin == RULE
        assert hash(twin) == hash(RULE)
        assert not twin.thresholds.flags.writeable


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not JSON"),
        ("[1, 2]", "right file"),
        ("[" * 100_000, "nested"),
        ('{"format": "etcstat-rule", "version": 1, "version": 1}', "twice"),
        ({"version": 6}, "Upgrade etcstat"),
        ({"version": True}, "version"),
        ({"thresholds": [0.5, None]}, "entry 2"),
        ({"thresholds": [float("nan")]}, "entry 1"),
        ({"thresholds": []}, "thresholds"),
        ({"open_ended": "no"}, "open_ended"),
        ({"promise": {"alpha": 0.1}}, "delta"),
    ],
)
def test_damaged_files(content, cause, tmp_path):
    path = tmp_path / "rule.json"
    path.write_text(content if isinstance(content, str) else json.dumps(RULE.to_dict() | content))
    with pytest.raises(ValueError, match=rf"rule\.json.*{cause}"):
        StoppingRule.load(path)


def test_every_truncation_is_refused(tmp_path):
    path, text = tmp_path / "rule.json", json.dumps(RULE.to_dict())
    for end in range(len(text)):
        path.write_text(text[:end])
        with pytest.raises(ValueError, match="damaged"):
            StoppingRule.load(path)


def test_a_failed_write_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    RULE.save(tmp_path / "rule.json")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        StoppingRule([0.5]).save(tmp_path / "rule.json")
    assert StoppingRule.load(tmp_path / "rule.json") == RULE
    assert os.listdir(tmp_path) == ["rule.json"]


def test_a_list_of_too_many_steps_is_refused_before_any_is_run():
    async def listed():
        return steps

    rule, steps = StoppingRule([0.9] * 3), [lambda: 1 / 0] * 4
    for run in (
        lambda: rule.run(steps),
        lambda: asyncio.run(rule.arun(tuple(steps))),
        lambda: asyncio.run(rule.arun(listed())),
    ):
        with pytest.raises(ValueError, match="steps has 4 steps, but the rule is for"):
            run()
    unsure = [(0.1, "a")] * 4
    assert StoppingRule([0.9] * 4).run(unsure).step == 4
    assert StoppingRule([0.9] * 3, open_ended=True).run(unsure).step == 4
