"""`record`, and that `run` does live what `evaluate` forecasts from its traces."""

import io
import json
import threading
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import etcstat
from etcstat import Halt, StoppingRule, Traces, evaluate, record
from etcstat._data.contents import answer_name, content_ids
from tests.helpers import SAMPLES, fitted

INF = np.inf


def counting(number):
    for step in (1, 2, 3):
        yield (number + step) / 7, (number * step) % 3


def assert_same(first, second):
    for name, value in vars(first).items():
        np.testing.assert_array_equal(value, getattr(second, name), name)


class Model:
    """An input lists its steps: the confidence, the answer, the cost and the probe's price."""

    def __init__(self, with_probes):
        self.spent, self.with_probes, self.n_open = 0, with_probes, 0

    def probe(self, confidence, answer, price):
        self.spent += price
        return confidence, answer

    def steps(self, item):
        self.n_open += 1
        try:
            for confidence, answer, cost, price in item:
                self.spent += cost
                if self.with_probes and price:
                    yield lambda: self.probe(confidence, answer, price)  # noqa: B023
                else:
                    yield confidence, answer
        finally:
            self.n_open -= 1


def assert_live_as_forecast(rule, model, inputs, traces):
    forecast, model.spent = evaluate(rule, traces), 0
    halts = [rule.run(model.steps(item)) for item in inputs]
    assert [halt.step for halt in halts] == forecast.halt_times.tolist()
    for item, halt in zip(inputs, halts, strict=True):
        assert (halt.confidence, halt.prediction) == item[halt.step - 1][:2]
    assert model.spent / len(inputs) == pytest.approx(forecast.mean_cost)
    assert model.n_open == 0
    return halts, forecast


SCORES = st.sampled_from([-INF, 0.0, 0.1, np.float32(0.1), 0.7, np.float32(0.7), INF])


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.data(), st.booleans(), st.booleans(), st.integers(1, 5))
def test_run_and_evaluate_agree(data, open_ended, with_probes, n_steps):
    step = st.tuples(SCORES, st.sampled_from("abc"), st.integers(1, 5), st.integers(0, 9))
    sizes = (1, n_steps + 3) if open_ended else (n_steps, n_steps)
    inputs = data.draw(st.lists(st.lists(step, min_size=sizes[0], max_size=sizes[1]), min_size=1))
    thresholds = data.draw(st.lists(SCORES, min_size=n_steps, max_size=n_steps))
    model = Model(with_probes)
    traces = record(model.steps, inputs, clock=lambda: model.spent, open_ended=open_ended)
    rule = StoppingRule(thresholds, open_ended=open_ended)
    halts, forecast = assert_live_as_forecast(rule, model, inputs, traces)
    assert [halt.prediction for halt in halts] == forecast.predictions.tolist()


class Colour(Enum):
    RED, BLUE, GREY = "r", "b", "g"


ANSWERS = {
    "words": [" unsure", "yes", "no"],
    "mixed": ["unsure", 3, 4.5],
    "missing": [None, 0, 1],
    "tuples": [(0, 0), (0, 1), (1, 0)],
    "enums": list(Colour),
    "equal, but printed apart": [(0, 1), (0, 1.0), (1, 0)],
    "dicts": [{}, {"a": [1]}, {"a": [2]}],
}


@pytest.mark.parametrize("answers", ANSWERS.values(), ids=ANSWERS)
@pytest.mark.parametrize("open_ended", [False, True])
def test_a_learned_rule_runs_as_forecast(answers, open_ended, tmp_path):
    rng, inputs = np.random.default_rng(0), []
    for length in rng.integers(3 if open_ended else 6, 7, size=200):
        ready, truth = rng.integers(length), rng.integers(1, 3)
        inputs.append([(rng.random(), answers[truth * (t >= ready)], 2, 1) for t in range(length)])
    model = Model(with_probes=True)
    options = {"clock": lambda: model.spent, "path": tmp_path / "calls.jsonl"}
    record(model.steps, inputs, **options)
    traces = record(model.steps, inputs, **options)
    scorer = fitted(traces).scorer
    bar = np.median(scorer.scores(traces)[:, 1])
    rule = StoppingRule([INF, bar, INF, bar, INF, INF], scorer=scorer, open_ended=open_ended)
    halts, _ = assert_live_as_forecast(rule, model, inputs, traces)
    assert len({halt.step for halt in halts}) > 1


def test_run_calls_only_the_probes_that_it_needs():
    called = []

    def steps(length):
        for step in range(1, length + 1):
            yield lambda: called.append(step) or (step / 10, f"at {step}")  # noqa: B023

    rule = StoppingRule([INF, 0.9, INF, 0.4, INF], open_ended=True)
    assert rule.run(steps(9)) == Halt("at 4", 0.4, 4)
    assert rule.run(steps(3)) == Halt("at 3", 0.3, 3)
    assert rule.run(steps(2)) == Halt("at 2", 0.2, 2)
    assert called == [2, 4, 2, 3, 2]


def test_run_closes_the_iterator_after_an_error():
    model = Model(with_probes=False)
    steps = model.steps([("cat", 0.5, 1, 1)] * 2)
    with pytest.raises(TypeError, match=r"Step 1 gave \('cat', 0.5\).*in that order"):
        StoppingRule([0.5, 0.5]).run(steps)
    assert model.n_open == 0
    with pytest.raises(ValueError, match="used before"):
        StoppingRule([0.5, 0.5]).run(steps)
    with pytest.raises(TypeError, match="Call it on an input"):
        StoppingRule([0.5, 0.5]).run(counting)


def test_a_lead_in_votes_is_a_step():
    def votes(samples):
        return (etcstat.scores.vote_lead(samples[:count]) for count in (1, 2, 3))

    recorded, counted = record(votes, [[7, 5, 5]]), Traces.from_votes([[7, 5, 5]])
    assert recorded.predictions.tolist() == counted.predictions.tolist() == [[7, 7, 5]]
    assert recorded.confidence.tolist() == [[1, 0, 1]]
    assert StoppingRule([2, 2, 2]).run(votes([5, 5, 7])) == (5, 2, 2)


def test_it_gives_the_traces_that_arrays_would():
    columns = {"groups": list("aabc"), "cohorts": [1, 2, 1, 2]}
    cells = np.array([list(counting(number)) for number in range(4)])
    expected = Traces(cells[..., 0], cells[..., 1].astype(int), [0, None, 1, 2], **columns)
    assert_same(record(counting, range(4), [0, None, 1, 2], **columns), expected)
    assert record(counting, range(4), open_ended=True).lengths.tolist() == [3] * 4


def test_each_distinct_answer_is_graded_once_and_off_the_clock():
    model, graded = Model(with_probes=True), []

    def grade(item, answer):
        model.spent += 100
        graded.append(answer)
        return np.bool_(answer == "b")

    item = [(0.1, "a", 1, 2), (0.2, "b", 3, 0), (None, "a", 0, 4)]
    traces = record(model.steps, [item], grade=grade, clock=lambda: model.spent)
    assert graded == ["a", "b"]
    assert traces.binary
    assert traces.quality.tolist() == [[False, True, False]]
    assert (traces.cost.tolist(), traces.probe_cost.tolist()) == ([[1, 4, 4]], [[2, 0, 4]])


class Draft:
    __slots__ = ("_text",)

    def __init__(self, text):
        self._text = text

    def __repr__(self):
        return "draft"


def test_an_answer_that_is_changed_in_place_is_graded_again():
    def steps(draft):
        for draft._text in "abb":
            yield 0, draft

    traces = record(steps, [Draft("")], grade=lambda _, draft: draft._text == "b")
    assert traces.quality.tolist() == [[False, True, True]]
    assert traces.losses("disagreement").tolist() == [[1, 0, 0]]


def test_answers_are_compared_to_the_last_bit():
    assert answer_name(np.array([1.0])) != answer_name(np.array([1 + 1e-12]))


@pytest.mark.parametrize("make", [Draft, lambda text: {"a": [text]}, lambda text: (text, 1)])
def test_labels_are_named_as_the_answers_are(make):
    def steps(_):
        return [(0, make("a")), (0, make("b"))]

    traces = record(steps, range(3), [make("a"), make("b"), None])
    assert traces.losses("net")[:, 0].tolist() == [-1, 1, 1]
    assert traces.with_labels([2], [make("a")]).losses("net")[2, 0] == -1


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        (lambda _: [], {}, "no step"),
        (lambda _: [0.5], {}, r"must give \(confidence, prediction\)"),
        (lambda _: [([0.2, 0.8], 1)], {}, "one number"),
        (lambda _: [(np.nan, 1), (0.5, 1)], {}, "missing at step 1.*-inf"),
        (lambda _: [(0.5, np.array([0.2, 0.8]))], {}, "argmax"),
        (lambda _: None, {}, "yields each step"),
        (counting, {"grade": lambda *_: 7}, "grade returned 7"),
        (counting, {"clock": iter(range(0, -99, -1)).__next__}, "never falls"),
    ],
)
def test_a_bad_step_names_its_input(steps, options, message):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        record(steps, [41], **options)
    assert "inputs[0], 41" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([], {}, "empty"),
        (pd.DataFrame({"a": [1]}), {}, "its rows"),
        ([1, 2], {"labels": [1]}, r"labels must have shape \(2,\)"),
        ([1, 2], {"groups": [1, None]}, "groups is missing"),
        ([1, 2], {"labels": [1, 2], "grade": max}, "one of them"),
        ([1, 2], {"clock": 3.5}, "without calling it"),
        ([1, 2], {"executor": 2}, "Executor"),
        ([1, 2], {"path": "no/such/folder.jsonl"}, "No such file"),
    ],
)
def test_bad_options_are_refused_before_the_model_runs(inputs, options, message):
    with pytest.raises((TypeError, ValueError, OSError), match=message):
        record(lambda _: pytest.fail("It ran."), inputs, **options)


def test_it_goes_on_after_a_kill_at_any_byte(tmp_path):
    path, read = tmp_path / "calls.jsonl", []

    def steps(number):
        read.append(number)
        return [(-INF, None), (np.float32(0.1), "é"), (INF, f"{number}\n")]

    expected, content = record(steps, range(3), path=path), path.read_bytes()
    for size in range(len(content) + 1):
        path.write_bytes(content[:size])
        read.clear()
        assert_same(record(steps, range(3), path=path), expected)
        n_kept = max(content[: size + 1].count(b"\n") - 1, 0)
        assert read == list(range(n_kept, 3))
        assert path.read_bytes().rstrip() == content.rstrip()


def test_more_or_fewer_inputs_reuse_the_file(tmp_path):
    path, read = tmp_path / "calls.jsonl", []
    for count in (3, 5, 2):
        traces = record(lambda n: read.append(n) or counting(n), range(count), path=path)
        assert_same(traces, record(counting, range(count)))
    assert read == [0, 1, 2, 3, 4]


def test_the_sample_of_version_1_opens(tmp_path):
    path = tmp_path / "calls.jsonl"
    path.write_bytes((SAMPLES / "recording-1.jsonl").read_bytes())
    inputs = ["text", {"a": [1, 2.5]}, np.arange(3)]
    traces = record(pytest.fail, inputs, grade=pytest.fail, clock=pytest.fail, path=path)
    assert traces.quality.tolist() == [[False, True]] * 3
    assert traces.probe_cost.tolist() == [[1, 1]] * 3


@pytest.mark.parametrize(
    ("change", "inputs", "options", "message"),
    [
        (bytes, [1, 0, 2], {}, r"line 2 was recorded for another input than inputs\[0\]"),
        (bytes, range(4), {"grade": max}, "without a grade"),
        (bytes, range(4), {"clock": int}, "without a clock"),
        (lambda _: b"id,step\n1,1", range(4), {}, "did not write it"),
        (lambda text: text.replace(b'"row": 1', b'"row'), range(4), {}, "line 3 is damaged"),
        (lambda text: text.replace(b'"version": 1', b'"version": 2'), range(4), {}, "Upgrade"),
    ],
)
def test_another_file_is_refused_and_left_whole(change, inputs, options, message, tmp_path):
    path = tmp_path / "calls.jsonl"
    record(counting, range(3), path=path)
    path.write_bytes(content := change(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        record(counting, inputs, path=path, **options)
    assert path.read_bytes() == content


def test_load_says_how_to_open_a_recording(tmp_path):
    record(counting, range(3), path=tmp_path / "calls.jsonl")
    with pytest.raises(ValueError, match="Call record again"):
        Traces.load(tmp_path / "calls.jsonl")


@dataclass
class Question:
    text: str


class Plain:
    def __init__(self, text):
        self.text, self.itself = text, self


@pytest.mark.parametrize(
    "make",
    [
        Question,
        Plain,
        Draft,
        lambda text: io.BytesIO(text.encode()),
        lambda text: partial(print, text),
        lambda text: pl.DataFrame({"text": [text]}),
        lambda text: np.array([2**40 + len(text)]),
        lambda text: {"b": {text, "z"}, "a": 1},
        lambda text: pd.Series([text, 1]),
        lambda text: np.r_[np.zeros(2000), len(text), np.zeros(2000)],
    ],
)
def test_an_input_is_known_by_its_content(make):
    kept = [make("a"), make("a"), make("bc")]
    for known_by in input_print, answer_name:
        assert known_by(kept[0]) == known_by(kept[1]) != known_by(kept[2])


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_an_executor_changes_nothing(pool):
    with pool(2) as executor:
        assert_same(record(counting, range(30), executor=executor), record(counting, range(30)))


@pytest.mark.parametrize("n_threads", [0, 3])
def test_a_failure_keeps_its_type_and_every_finished_sequence(n_threads, tmp_path):
    path, calls, has_failed = tmp_path / "calls.jsonl", Counter(), threading.Event()

    def steps(number):
        calls[number] += 1
        if number == 5 and not has_failed.is_set():
            has_failed.set()
            raise ConnectionError("Try later.")
        if n_threads and number in (3, 4):  # These are still running at the failure.
            has_failed.wait()
        return counting(number)

    with ThreadPoolExecutor(n_threads or 1) as pool:
        options = {"path": path, "executor": pool if n_threads else None}
        with pytest.raises(ConnectionError) as caught:
            record(steps, range(20), **options)
        assert "inputs[5]" in caught.value.__notes__[0]
        kept = {json.loads(line)["row"] for line in path.read_text().splitlines()[1:]}
        assert kept == calls.keys() - {5}
        assert_same(record(steps, range(20), **options), record(counting, range(20)))
    assert calls == Counter([5, *range(20)])


def test_ctrl_c_keeps_the_sequences_that_were_running(tmp_path):
    path, has_started = tmp_path / "calls.jsonl", threading.Event()

    def steps(number):
        if number == 0:
            has_started.wait()
            raise KeyboardInterrupt
        has_started.set()
        threading.Event().wait(0.2)
        return counting(number)

    with ThreadPoolExecutor(2) as pool, pytest.raises(KeyboardInterrupt):
        record(steps, range(2), path=path, executor=pool)
    assert json.loads(path.read_text().splitlines()[-1])["row"] == 1
