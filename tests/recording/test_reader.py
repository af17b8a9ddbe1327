"""`record`, and that `run` does live what `evaluate` forecasts from its traces."""

import asyncio
import io
import re
from dataclasses import dataclass
from enum import Enum
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import etcstat
from etcstat import DataWarning, Halt, StoppingRule, Traces, arecord, calibrate, evaluate, record
from etcstat._data.contents import answer_name, content_ids
from etcstat._data.record import replaced
from tests.helpers import fitted, words
from tests.recording.models import INF, Counted, assert_same, counting


class Model:
    """An input lists its steps: the confidence, the answer, the cost and the probe's price."""

    def __init__(self, with_probes, states_costs=False):
        self.spent, self.n_open = 0, 0
        self.with_probes, self.states_costs = with_probes, states_costs

    def reply(self, confidence, answer, price):
        self.spent += price
        return (confidence, answer, price) if self.states_costs else (confidence, answer)

    def steps(self, item):
        self.n_open += 1
        try:
            for confidence, answer, cost, price in item:
                if self.with_probes and price:
                    self.spent += 0 if self.states_costs else cost
                    yield partial(self.reply, confidence, answer, price)
                else:
                    yield self.reply(confidence, answer, cost)
        finally:
            self.n_open -= 1

    async def asteps(self, item):
        async def later(probe):
            await asyncio.sleep(0)
            return probe()

        steps = self.steps(item)
        try:
            for step in steps:
                await asyncio.sleep(0)
                yield partial(later, step) if callable(step) else step
        finally:
            steps.close()


def assert_live_as_forecast(rule, model, inputs, traces):
    async def all_at_once():
        halts = await asyncio.gather(*(rule.arun(model.asteps(item)) for item in inputs))
        assert model.n_open == 0  # Before the event loop closes what was left open.
        return halts

    forecast, model.spent = evaluate(rule, traces), 0
    halts = [rule.run(model.steps(item)) for item in inputs]
    assert [halt.step for halt in halts] == forecast.halt_times.tolist()
    for item, halt in zip(inputs, halts, strict=True):
        assert (halt.confidence, halt.prediction) == item[halt.step - 1][:2]
    assert model.spent / len(inputs) == pytest.approx(forecast.mean_cost)
    assert model.n_open == 0
    spent = model.spent
    assert asyncio.run(all_at_once()) == halts
    assert model.spent == 2 * spent
    return halts, forecast


SCORES = st.sampled_from([-INF, 0.0, 0.1, np.float32(0.1), 0.7, np.float32(0.7), INF])


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.data(), st.booleans(), st.booleans(), st.booleans(), st.integers(1, 5))
def test_all_ways_agree(data, open_ended, with_probes, states_costs, n_steps):
    step = st.tuples(SCORES, st.sampled_from("abc"), st.integers(1, 5), st.integers(0, 9))
    sizes = (1, n_steps + 3) if open_ended else (n_steps, n_steps)
    inputs = data.draw(st.lists(st.lists(step, min_size=sizes[0], max_size=sizes[1]), min_size=1))
    thresholds = data.draw(st.lists(SCORES, min_size=n_steps, max_size=n_steps))
    model = Model(with_probes, states_costs)
    options = {"clock": None if states_costs else lambda: model.spent, "open_ended": open_ended}
    traces = record(model.steps, inputs, **options)
    options["concurrency"] = 3 if states_costs else 1
    assert_same(asyncio.run(arecord(model.asteps, inputs, **options)), traces)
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
    options = {"clock": lambda: model.spent, "path": tmp_path / "calls.jsonl", "model": "m"}
    record(model.steps, inputs, **options)
    traces = record(model.steps, inputs, **options)
    scorer = fitted(traces).scorer
    bar = np.median(scorer.scores(traces)[:, 1])
    rule = StoppingRule([INF, bar, INF, bar, INF, INF], scorer=scorer, open_ended=open_ended)
    halts, _ = assert_live_as_forecast(rule, model, inputs, traces)
    assert len({halt.step for halt in halts}) > 1
    for item, halt in zip(inputs, halts, strict=True):  # Streams take the answers that run takes.
        stream, batch = rule.stream(), rule.stream(1)
        for confidence, answer, _, _ in item[: halt.step]:
            assert stream.should_stop(confidence, answer) == batch.should_stop(
                [confidence], [answer]
            )
        assert stream.step == halt.step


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


def test_a_rule_of_fixed_length_refuses_too_few_steps():
    rule, few = StoppingRule([0.9] * 4), [(0.1, "a")] * 2
    for run in rule.run, lambda steps: asyncio.run(rule.arun(steps)):
        with pytest.raises(ValueError, match=r"ended after step 2, but .* of 4 steps"):
            run(few)
        assert run([*few, (0.95, "b")]) == ("b", 0.95, 3)
    with pytest.raises(ValueError, match=r"ended marks sequence 1 at step 1, but .* of 4 steps"):
        rule.stream(2).should_stop([0.1, 0.1], ended=[False, True])


async def agreeing(*_):
    return True


@pytest.mark.parametrize(
    "call",
    [
        lambda: StoppingRule([0.5]).run(Model(False).asteps([])),
        lambda: StoppingRule([0.5]).run([agreeing]),
        lambda: record(agreeing, [1], catch=Exception),
        lambda: record(counting, [1], grade=agreeing, catch=Exception),
    ],
)
def test_an_asynchronous_function_is_sent_to_arecord(call):
    with pytest.raises(TypeError, match=r"is asynchronous.*arecord.*arun"):
        call()


def test_a_stated_cost_replaces_the_clock_for_its_own_part():
    model = Model(with_probes=False)

    def steps(_):
        yield *model.reply(0.1, "a", 100), 2
        yield model.reply(0.2, "a", 3)
        model.spent += 4
        yield lambda: (*model.reply(0.3, "a", 100), 7)
        yield lambda: model.reply(0.4, "a", 8)

    traces = record(steps, [0], clock=lambda: model.spent)
    assert (traces.cost.tolist(), traces.probe_cost.tolist()) == ([[2, 5, 9, 9]], [[0, 0, 7, 8]])
    with pytest.raises(
        ValueError, match=r"inputs\[1\] state a cost, but those of inputs\[0\] do not"
    ):
        record(lambda n: [(0.5, 1, 3)[: 2 + n]], [0, 1])


def test_a_lead_in_votes_is_a_step():
    def votes(samples):
        return (etcstat.scores.vote_lead(samples[:count]) for count in (1, 2, 3))

    recorded, counted = record(votes, [[7, 5, 5]]), Traces.from_votes([[7, 5, 5]])
    assert recorded.predictions.tolist() == counted.predictions.tolist() == [[7, 7, 5]]
    assert recorded.confidence.tolist() == [[1, 0, 1]]
    assert StoppingRule([2, 2, 2]).run(votes([5, 5, 7])) == (5, 2, 2)


def test_it_gives_the_traces_that_arrays_would():
    columns = {"groups": list("aabc"), "cohorts": [1, 2, 1, 2], "ids": list("wxyz")}
    cells = np.array([list(counting(number)) for number in range(4)])
    expected = Traces(
        cells[..., 0], cells[..., 1].astype(int), [0, None, 1, 2], lengths=3, **columns
    )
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
    assert traces.losses("disagreement").tolist() == [[1, 1, 0]]  # Nothing says they are equal.


@dataclass(frozen=True)
class Alike:
    solve: object

    def __str__(self):
        return "program"


@pytest.mark.parametrize("wrap", [lambda solve: solve, Alike, lambda solve: [solve]])
def test_programs_that_differ_in_a_constant_share_no_grade(wrap):
    programs = [wrap(lambda x: x + 2), wrap(lambda x: x + 1)]

    def steps(_):
        return [(0, program) for program in programs]

    traces = record(steps, [0], grade=lambda _, program: program is programs[1])
    assert traces.quality.tolist() == [[False, True]]
    traces = record(steps, [0], grade=lambda _, program: program is programs[1] or None)
    assert traces.ungraded.tolist() == [[True, False]]
    with pytest.raises(TypeError, match=r"cannot be compared.*pass grade="):
        record(steps, [0])


def test_a_tuple_and_its_text_share_no_grade():
    steps = [(0, "(1, 2)"), (0, (1, 2))]
    traces = record(lambda _: steps, [0], grade=lambda _, answer: answer == (1, 2))
    assert traces.quality.tolist() == [[False, True]]


@dataclass
class Question:
    text: str


def test_answers_are_compared_to_the_last_bit():
    assert answer_name(np.array([1.0]), 1) != answer_name(np.array([1 + 1e-12]), 1)


@pytest.mark.parametrize("make", [Question, lambda text: {"a": [text]}, lambda text: (text, 1)])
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
        (lambda _: [(0.5, 1, -2)], {}, "what that step cost"),
        (lambda _: [(0.5, 1, "why")], {}, "what that step cost"),
        (lambda _: [np.array([0.2, 0.3, 0.5])], {}, "must give"),
        (lambda _: None, {}, "yields each step"),
        (counting, {"grade": lambda *_: 7}, "grade returned 7"),
        (counting, {"clock": iter(range(0, -99, -1)).__next__}, "never falls"),
    ],
)
def test_a_bad_step_names_its_input(steps, options, message):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        record(steps, [41], catch=Exception, **options)
    assert "inputs[0], 41" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([], {}, "empty"),
        ([1, 2], {"ids": [7, 7]}, "ids has 7 in 2 rows"),
        ([1, 2], {"model": max}, "must be a name"),
        ([1, 2], {"catch": "timeout"}, "subclass of Exception"),
        ([1, 2], {"labels": [Draft("a"), 1]}, "cannot be compared"),
        ([Draft("a")], {"path": "calls.jsonl"}, "Pass ids="),
        ([1, 2], {"path": "."}, "Names a folder"),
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


@pytest.mark.parametrize(
    "make", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, pa.RecordBatch.from_pydict]
)
def test_the_cure_for_a_table_runs(make):
    inputs = make({"a": [1, 2], "b": ["x", "y"]})
    with pytest.raises(TypeError, match="Pass its rows") as caught:
        record(counting, inputs)
    rows = eval(re.search(r"inputs\.\S+$", str(caught.value))[0])
    assert record(lambda row: [(row["a"], row["b"])], rows).predictions.tolist() == [["x"], ["y"]]


@pytest.mark.parametrize(
    "make",
    [
        Question,
        Path,
        lambda text: pl.DataFrame({"text": [text]}),
        lambda text: pd.DataFrame({text: [1]}),
        lambda text: np.array([2**40 + len(text)]),
        lambda text: {"b": {text, "z"}, "a": 1},
        lambda text: pd.Series([text, 1]),
        lambda text: np.r_[np.zeros(2000), len(text), np.zeros(2000)],
        lambda text: sparse.coo_array(([1.0], ([0], [len(text)])), shape=(2**20, 2**30)),
    ],
)
def test_plain_inputs_are_known_by_content_and_equal_ones_stay_apart(make):
    first, second, third = content_ids([make("a"), make("a"), make("bc")])
    assert len({first, second, third}) == 3
    assert content_ids([make("bc"), make("a")]) == [third, first]


@pytest.mark.parametrize(
    "pair",
    [
        (Path("a/b"), PurePosixPath("a//b/")),
        (np.arange(3, dtype=np.uint8), np.arange(3)),
        (np.int16(3), 3),
        (sparse.csr_matrix(np.eye(2)), sparse.csc_array(np.eye(2))),
    ],
)
def test_an_id_does_not_depend_on_storage(pair):
    assert content_ids(pair[:1]) == content_ids(pair[1:]) is not None


@pytest.mark.parametrize("item", [Draft("a"), io.BytesIO(b"a"), [print], Question(Draft("a"))])
def test_other_inputs_get_no_id(item):
    assert record(lambda _: counting(1), [1, item]).ids is None


def test_a_slip_costs_only_a_few_inputs():
    model = Counted(lambda n: [(score, str(answer)) for score, answer in counting(n)])
    with pytest.raises(ValueError, match="one is text and the other is not"):
        record(model, range(3000), np.arange(3000) % 3)
    assert len(model.calls) == 32


def test_a_failed_input_is_tried_again_and_then_left_out(capsys):
    def flaky(number):
        yield from ((score, number % 3) for score, _ in counting(number))
        if number == 7 or (number % 10 == 0 and model.calls.count(number) == 1):
            raise TimeoutError

    model, rows = Counted(flaky), np.delete(np.arange(100), 7)
    traces = record(model, range(100), np.arange(100) % 3, ids=range(100), catch=TimeoutError)
    assert model.calls == [*range(100), 0, 7, *range(10, 100, 10)]
    assert traces.n_failed == 1
    assert traces.ids.tolist() == rows.tolist()
    assert traces.labels.tolist() == (rows % 3).tolist()
    assert "TimeoutError() for inputs[7]. Inputs left out: 1." in capsys.readouterr().err
    assert traces.ids[traces._retried].tolist() == list(range(0, 100, 10))
    certificate = calibrate(Traces.concatenate(traces.split(0.5)), alpha=0.2)
    assert re.search(
        "failed on 1 more input.* 10 sequences finished only when tried again. The promise is for "
        "runs that finish",
        words(certificate),
    )
    facts = {"n_failed": 1, "n_retried": 10, "promise_for": "runs that finish"}
    assert facts.items() <= certificate.rule.origin.items()
    with pytest.raises(TimeoutError):
        record(model, [7], catch=KeyError)


def test_a_model_that_never_works_costs_only_a_few_inputs():
    model = Counted(lambda _: 1 / 0)
    with pytest.raises(ValueError, match=r"Every input .* failed, as with ZeroDivisionError"):
        record(model, range(3000), catch=Exception)
    assert len(model.calls) == 64


def test_an_outage_at_the_start_loses_no_input():
    model = Counted(lambda n: counting(n) if model.calls.count(n) > 1 else 1 / 0)
    traces = record(model, range(90), catch=ZeroDivisionError)
    assert_same(replaced(traces, _retried=None), record(counting, range(90)))
    assert traces._retried.all()


def test_catch_sees_into_a_group_of_only_such_errors():
    def model(errors):
        if errors:
            raise ExceptionGroup("outer", [TimeoutError(), ExceptionGroup("inner", errors)])
        return counting(1)

    assert record(model, [[], [TimeoutError()]], catch=TimeoutError).n_failed == 1
    with pytest.raises(ExceptionGroup):
        record(model, [[], [TimeoutError(), KeyError()]], catch=TimeoutError)


@pytest.mark.parametrize("mark", [None, "timeout"])
def test_a_last_answer_that_looks_like_a_failed_call_names_catch(mark):
    rng = np.random.default_rng(0)
    labels = rng.choice(list("abc"), 500)
    answers = np.repeat(labels[:, None], 3, axis=1).astype(object)
    answers[:20, -1] = mark
    with pytest.warns(DataWarning, match=r"20 of 500 .* catch=") as caught:
        Traces(rng.random((500, 3)), answers, labels)
    assert "lengths=" not in str(caught[0].message)
