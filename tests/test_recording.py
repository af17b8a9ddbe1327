"""The file of `record`: what is reused, what is refused, and grades that come later."""

import json
from enum import Enum

import numpy as np
import pandas as pd
import pytest

from etcstat import Traces, calibrate, record
from tests.helpers import SAMPLES, words
from tests.recording.models import (
    INF,
    Counted,
    assert_same,
    counting,
    ids_in,
    lines_in,
    model_named_in,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "calls.jsonl"


def retrained(number):
    return [(score * 1.01, answer) for score, answer in counting(number)]


def test_it_goes_on_after_a_kill_at_any_byte(path):
    model = Counted(lambda n: [(-INF, None), (np.float32(0.1), "é"), (INF, f"{n}\n")])
    expected, content = record(model, range(2), path=path, model="m"), path.read_bytes()
    for size in range(len(content) + 1):
        path.write_bytes(content[:size])
        model.calls.clear()
        assert_same(record(model, range(2), path=path, model="m"), expected)
        assert model.calls == list(range(max(content[: size + 1].count(b"\n") - 1, 0), 2))
        assert path.read_bytes().rstrip() == content.rstrip()


def test_any_order_and_any_subset_reuse_the_file(path, capsys):
    model = Counted()
    for inputs in [0, 1, 2], [4, 2, 2, 0], [9], [2, 9, 1, 2]:
        assert_same(
            record(model, inputs, path=path, model="m"), record(counting, inputs, model="m")
        )
    assert model.calls == [0, 1, 2, 4, 2, 9]
    assert "Reusing 2 of 4 sequences" in capsys.readouterr().err


def test_inputs_that_are_not_plain_go_by_their_ids(path):
    model, options = Counted(lambda item: counting(item[0])), {"path": path, "model": "m"}
    record(model, [(n, object()) for n in range(4)], ids=range(4), **options)
    assert len(record(model, [(n, object()) for n in range(6)], ids=list("012345"), **options)) == 6
    assert len(model.calls) == 6


def test_ids_may_be_added_or_dropped_without_paying_again(path):
    model, inputs = Counted(), [*range(20), 5]
    for ids in None, range(21), None, [f"case {row}" for row in range(21)]:
        expected = record(counting, inputs, ids=ids, model="m")
        assert_same(record(model, inputs, ids=ids, path=path, model="m"), expected)
    assert len(model.calls) == 21
    assert len(path.read_text().splitlines()) == 1 + 21
    record(model, [5], ids=["another"], path=path, model="m")  # A new id is a new sequence.
    assert len(model.calls) == 22


@pytest.mark.parametrize("ids", [range(40), record(counting, range(40), progress=False).ids])
def test_only_an_input_that_has_changed_under_its_id_is_read_again(ids, path):
    model, corrected = Counted(), [100, *range(1, 39), 101]
    for inputs in range(40), corrected, range(40), corrected:
        traces = record(model, inputs, ids=ids, path=path, model="m")
        assert_same(traces, record(counting, inputs, ids=ids, model="m"))
    assert model.calls == [*range(40), 100, 101]


def test_inputs_that_are_found_by_content_hide_none_that_changed_under_its_id(path):
    model, options = Counted(), {"path": path, "model": "m"}
    record(counting, range(100), **options)
    record(counting, range(100, 120), ids=range(20), **options)
    traces = record(model, range(120), ids=range(120), **options)
    assert_same(traces, record(counting, range(120), ids=range(120), model="m"))
    assert (model.calls, len(lines_in(path))) == (list(range(100, 120)), 140)


@pytest.mark.parametrize(
    ("own", "given"), [(None, None), (None, "v2"), ("v1", None), ("v1", "v2"), ("v1", "unnamed")]
)
def test_a_file_is_reused_only_under_its_own_name_and_both_cures_work(own, given, path):
    first, content = record(counting, range(5), path=path, model=own), path.read_bytes()
    with pytest.raises(ValueError, match="name a new file") as caught:
        record(pytest.fail, range(5, 9), path=path, model=given)
    assert path.read_bytes() == content
    assert_same(record(pytest.fail, range(5), path=path, model=model_named_in(caught.value)), first)
    traces = record(retrained, range(5), path=path.with_name("new.jsonl"), model=given)
    assert_same(traces, record(retrained, range(5), model=given))


def test_unnamed_is_no_name(path):
    for n in 2, 4:
        assert record(counting, range(n), path=path, model="unnamed").model is None
    assert "unnamed" not in path.read_text()


def test_lines_without_a_name_never_take_that_of_their_neighbours(path):
    path.write_text((SAMPLES / "recording-2.jsonl").read_text().replace('"sample"', "null", 1))
    model = Counted(probing)
    record(model, ["text"], path=path, model="unnamed")
    assert model.calls == []
    record(model, SAMPLED, path=path, model="sample")
    assert model.calls == ["text"]


@pytest.mark.parametrize("name", [None, "m"])
@pytest.mark.parametrize("n_finished", [0, 3])
def test_the_note_on_an_error_says_how_to_go_on(name, n_finished, path):
    with pytest.raises(ZeroDivisionError) as caught:
        record(lambda n: counting(n + 0 // (n - n_finished)), range(5), path=path, model=name)
    traces = record(model := Counted(), range(5), path=path, model=model_named_in(caught.value))
    assert (model.calls, traces.model) == (list(range(n_finished, 5)), name)
    assert np.flatnonzero(traces._retried).tolist() == [n_finished]


def test_a_file_of_failures_alone_takes_any_model(path):
    with pytest.raises(ZeroDivisionError):
        record(lambda _: 1 / 0, range(5), path=path)
    assert record(counting, range(5), path=path, model="mended")._retried is None


def test_popular_inputs_are_never_sent_to_groups():
    days = np.random.default_rng(0).integers(30, size=(2, 500)).tolist()
    with pytest.raises(ValueError, match="each row its own id") as caught:
        record(counting, days[0], ids=days[0])
    assert "groups" not in str(caught.value)
    for ids in [None, None], [range(500), range(500, 1000)]:
        parts = [record(counting, day, ids=own) for day, own in zip(days, ids, strict=True)]
        certificate = calibrate(Traces.concatenate(parts), alpha=0.2)
        assert certificate.n_sequences == 1000
        assert "group" not in words(certificate)
        assert "promise_for" not in certificate.rule.origin


class Colour(Enum):
    RED = "r"


def test_stored_answers_are_graded_as_the_model_gave_them(path):
    answers, seen = ["(1, 2)", (1, 2), {"a": [1.5, None]}, None, np.int8(3), b"x"], []
    model = Counted(lambda _: [(0, answer) for answer in answers])
    options = {"path": path, "model": "m"}
    record(model, range(2), **options)
    first = record(model, range(2), grade=lambda n, a: seen.append(a) or n == 0 or None, **options)
    assert (seen, first.ungraded.all(axis=1).tolist()) == (answers * 2, [False, True])
    second = record(model, range(2), grade=lambda *_: False, **options)
    assert second.quality.mean(axis=1).tolist() == [1, 0]
    assert_same(record(model, range(2), grade=pytest.fail, **options), second)
    assert model.calls == [0, 1]


@pytest.mark.parametrize("answer", [Colour.RED, [Colour.RED], {"a": np.zeros(2)}])
def test_a_name_is_never_graded_in_place_of_its_answer(answer, path):
    first = record(lambda _: [(0, answer)], [0], path=path, model="m")
    with pytest.raises(ValueError, match=r"only names.*Leave grade= out"):
        record(pytest.fail, [0], grade=pytest.fail, path=path, model="m")
    assert_same(record(pytest.fail, [0], path=path, model="m"), first)


@pytest.mark.parametrize("catch", [(), TimeoutError])
def test_a_grader_that_fails_loses_no_reading(catch, path):
    def judge(number, answer):
        if number == 2:
            raise TimeoutError
        return answer == 1

    model, options = Counted(), {"path": path, "model": "m", "ids": range(4), "catch": catch}
    if catch:
        traces = record(model, range(4), grade=judge, **options)
        assert (traces.n_failed, traces.ungraded.any(axis=1).tolist()) == (0, [0, 0, 1, 0])
    else:
        with pytest.raises(TimeoutError):
            record(model, range(4), grade=judge, **options)
    traces = record(model, range(4), grade=lambda _, answer: answer == 1, **options)
    assert (traces.quality == (traces.predictions == 1)).all()
    assert model.calls == [0, 1, 2, 3]


def test_a_failed_input_is_tried_on_the_next_call(path):
    options = {"path": path, "model": "m", "ids": range(4), "catch": ZeroDivisionError}
    assert record(lambda n: counting(n * n // n), range(4), **options).n_failed == 1
    assert ids_in(path) == {1, 2, 3}
    traces = record(model := Counted(), range(4), **options)
    assert (traces.n_failed, model.calls) == (0, [0])
    graded = record(pytest.fail, range(4), grade=lambda *_: True, path=path, model="m")
    assert traces._retried.tolist() == graded._retried.tolist() == [True, False, False, False]
    assert "1 sequence finished only when tried again" in words(calibrate(traces, alpha=0.5))


def probing(_):
    return [lambda: (-INF, None), lambda: (0.5, "yes")]


SAMPLED = [np.arange(3), "text", {"a": [1, 2.5]}]


@pytest.mark.parametrize("ids", [None, "abc"])
@pytest.mark.parametrize(("version", "name"), [(1, "unnamed"), (2, "sample"), (3, "sample")])
def test_the_sample_of_each_version_resumes(version, name, ids, path):
    path.write_bytes((SAMPLES / f"recording-{version}.jsonl").read_bytes())
    options = {"grade": pytest.fail, "clock": pytest.fail, "path": path, "model": name}
    for rows in slice(1, 2), slice(3):
        traces = record(pytest.fail, SAMPLED[rows], ids=ids and list(ids[rows]), **options)
        assert traces.quality.tolist() == [[False, True]] * len(traces)
        assert traces.probe_cost.tolist() == [[1, 1]] * len(traces)
    assert (traces._retried is not None) == (version == 3)
    assert json.loads(path.read_text().splitlines()[0])["version"] == 3


def test_the_programs_of_version_1_are_read_again_and_its_names_are_not_graded(path):
    old = (SAMPLES / "recording-1.jsonl").read_text().replace("[false, true]", "null")
    path.write_text(old.replace('"yes"', '"<function 0123456789abcdef>"', 1))
    model, options = Counted(probing), {"path": path, "model": "unnamed"}
    with pytest.raises(ValueError, match="only names"):
        record(model, SAMPLED, grade=pytest.fail, **options)
    record(model, SAMPLED, **options)
    assert model.calls == ["text"]


@pytest.fixture
def earlier(path):
    """Version 2 wrote it under pandas 2. Each score is 1, and each answer has a set in it."""
    path.write_bytes((SAMPLES / "recording-2-tables.jsonl").read_bytes())
    return {"path": path, "model": "sample"}


@pytest.mark.parametrize("ids", [None, ["dates"]])
@pytest.mark.parametrize("unit", ["ns", "us"])
def test_version_2_is_found_and_labelled_whatever_pandas_and_the_hash_seed(unit, ids, earlier):
    frame = pd.DataFrame({"day": np.array(["2020-01-02", "NaT"], f"M8[{unit}]")})
    traces = record(pytest.fail, [frame], [(3, frozenset("abcdef"))], ids=ids, **earlier)
    assert traces.predictions[0, 0] == traces.labels[0]


@pytest.mark.parametrize(
    "inputs",
    [
        [pd.DataFrame({"key": [2**60], "size": [0.5]})],  # It was recorded with 2**60 + 1.
        [pd.DataFrame({"key": [2.0**60], "size": [0.5]})],
        [[], {}],  # One of these was recorded.
    ],
)
def test_an_earlier_digest_that_fits_other_inputs_is_not_trusted(inputs, earlier):
    assert (record(lambda _: [(0, "new")], inputs, **earlier).confidence == 0).all()
    assert len(lines_in(earlier["path"])) == 3 + len(inputs)


def test_an_earlier_digest_finds_no_new_line(earlier):
    record(lambda _: [(0, "list")], [["1"]], **earlier)
    assert record(lambda _: [(0, "set")], [{1}], **earlier).predictions.item() == "set"


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (bytes, {"clock": int}, "without a clock"),
        (lambda _: b"id,step\n1,1", {}, "did not write it"),
        (lambda text: text.replace(b'"id": "1"', b'"id'), {}, "line 3 is damaged"),
        (lambda text: text.replace(b'"version": 3', b'"version": 4'), {}, "Upgrade"),
    ],
)
def test_another_file_is_refused_and_left_whole(change, options, message, path):
    record(counting, range(3), ids=range(3), path=path)
    path.write_bytes(content := change(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        record(counting, range(4), ids=range(4), path=path, model="unnamed", **options)
    assert path.read_bytes() == content


def test_a_finished_file_may_be_read_only(path):
    expected = record(counting, range(3), path=path)
    path.chmod(0o444)
    assert_same(record(pytest.fail, range(3), path=path, model="unnamed"), expected)
    with pytest.raises(PermissionError, match="read-only"):
        record(model := Counted(), range(4), path=path, model="unnamed")
    assert 3 not in model.calls


def test_load_says_how_to_open_a_recording(path):
    record(counting, range(3), path=path)
    with pytest.raises(ValueError, match="Call record again"):
        Traces.load(path)
