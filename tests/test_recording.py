"""The file of `record`: what is reused, what is refused, and grades that come later."""

import json
import warnings
from enum import Enum

import numpy as np
import pytest

from etcstat import GuaranteeWarning, Traces, record
from etcstat._data.steps import completed
from etcstat._files.journal import Reading
from etcstat._recording.resuming import COMPARED, REPEATED, compare
from tests.helpers import SAMPLES
from tests.recording.models import INF, Counted, assert_same, counting, ids_in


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


def test_with_ids_the_content_does_not_matter(path):
    model = Counted(lambda chat: chat.append("reply") or counting(chat[0]))
    chats = [[number] for number in range(6)]
    record(model, chats[:4], ids=range(4), path=path)
    assert len(record(model, chats, ids=list("012345"), path=path)) == 6
    assert len(model.calls) == 6 + COMPARED


def test_ids_may_be_added_or_dropped_without_paying_again(path):
    model, inputs = Counted(), [*range(20), 5]
    for ids in None, range(21), None, [f"case {row}" for row in range(21)]:
        expected = record(counting, inputs, ids=ids, model="m")
        assert_same(record(model, inputs, ids=ids, path=path, model="m"), expected)
    assert len(model.calls) == 21
    assert len(path.read_text().splitlines()) == 1 + 21
    record(model, [5], ids=["another"], path=path, model="m")  # A new id is a new sequence.
    assert len(model.calls) == 22


def test_inputs_that_are_found_by_content_hide_none_that_changed_under_its_id(path):
    record(counting, range(100), path=path)
    record(counting, range(100, 120), ids=range(20), path=path)
    with pytest.raises(ValueError, match="other inputs under these ids"):
        record(counting, range(120), ids=range(120), path=path)


@pytest.mark.parametrize("options", [{}, {"model": "m"}])
def test_other_inputs_under_the_same_ids_are_refused(options, path):
    ids = [f"input-{row}" for row in range(40)]  # They only look like those that record makes.
    record(counting, range(40), ids=ids, path=path, **options)
    content = path.read_bytes()
    with pytest.raises(ValueError, match="other inputs under these ids"):
        record(counting, [*range(20), *range(51, 71)], ids=ids, path=path, **options)
    assert path.read_bytes() == content


def test_inputs_that_have_only_moved_are_compared_once(path):
    model = Counted(lambda place: counting(place[1]))
    for folder in "old", "old", "new", "new":
        record(model, [(folder, n) for n in range(20)], ids=range(20), path=path, model="m")
    assert len(model.calls) == 20 + COMPARED


@pytest.mark.parametrize("options", [{}, {"model": "new"}, {"catch": TimeoutError}])
def test_a_retrained_model_is_refused(options, path):
    def flaky(number):
        if "catch" in options and len(model.calls) % 4 == 0:
            raise TimeoutError
        return retrained(number)

    record(counting, range(20), path=path)
    record(retrained, range(20, 90), path=path)  # Nothing is reused, so nothing is compared.
    content, model = path.read_bytes(), Counted(flaky)
    with pytest.raises(ValueError, match="another model"):
        record(model, range(99, -1, -1), path=path, **options)
    assert path.read_bytes() == content


def test_a_model_that_keeps_failing_is_not_taken_for_the_old_one(path):
    record(counting, range(5), path=path)
    with pytest.raises(ValueError, match="cannot be compared"):
        record(lambda _: 1 / 0, range(5), path=path, catch=ZeroDivisionError)


def test_rounding_is_no_change(path):
    record(counting, range(20), path=path)
    model = Counted(lambda n: [(np.float16(score), answer) for score, answer in counting(n)])
    assert_same(record(model, range(20), path=path), record(counting, range(20)))
    assert len(model.calls) == COMPARED


def test_a_name_spares_the_check_once_the_file_has_it(path):
    model = Counted()
    record(counting, range(5), path=path)
    for _ in range(2):
        assert record(model, range(5), path=path, model="one").model == "one"
    assert len(model.calls) == COMPARED
    assert record(counting, range(6), path=path).model == "one"
    with pytest.raises(ValueError, match="another model"):
        record(retrained, range(5), path=path)
    with pytest.raises(ValueError, match=r"model is 'two', but .* 'one'"):
        record(counting, [77], path=path, model="two")


def test_a_model_that_samples_resumes_with_a_warning(path):
    rng = np.random.default_rng(0)
    model = Counted(lambda _: [(rng.random(), 1)])
    first = record(model, range(9), path=path)
    with pytest.warns(GuaranteeWarning, match="may just sample"):
        assert_same(record(model, range(9), path=path), first)
    assert len(model.calls) == 9 + COMPARED + 1


def test_the_bound_on_refusing_a_model_that_samples():
    a = np.linspace(0, 1 / 3, 10_001)
    assert ((3 * a**2 * (1 - 3 * a) + a**3) * (1 - 2 * a) ** (REPEATED - COMPARED)).max() < 1 / 200


def test_the_worst_coin_is_seldom_refused():
    rng, verdicts = np.random.default_rng(0), []

    async def toss(_):
        return Reading([0.0], [bool(rng.random() < 0.12)], None, None, None)

    for _ in range(3000):
        verdicts.append(completed(compare({r: completed(toss(r)) for r in range(10)}, toss)))
    assert verdicts.count("changed") <= 24  # The mean is at most 15.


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
    record(lambda _: [(0, answer)], [0], path=path)
    with pytest.raises(ValueError, match="only names"):
        record(lambda _: [(0, answer)], [0], grade=pytest.fail, path=path)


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


def probing(_):
    return [lambda: (-INF, None), lambda: (0.5, "yes")]


@pytest.mark.parametrize("version", [1, 2])
def test_the_sample_of_each_version_resumes(version, path):
    path.write_bytes((SAMPLES / f"recording-{version}.jsonl").read_bytes())
    inputs, model = [np.arange(3), "text", {"a": [1, 2.5]}], Counted(probing)
    for chosen in inputs[1:], inputs:
        traces = record(model, chosen, grade=pytest.fail, clock=pytest.fail, path=path)
        assert traces.quality.tolist() == [[False, True]] * len(chosen)
        assert traces.probe_cost.tolist() == [[1, 1]] * len(chosen)
    assert len(model.calls) == 2 * COMPARED
    assert json.loads(path.read_text().splitlines()[0])["version"] == 2


def test_version_1_is_graded_later_but_its_programs_are_read_again(path):
    old = (SAMPLES / "recording-1.jsonl").read_text().replace("[false, true]", "null")
    path.write_text(old.replace('"yes"', '"<function 0123456789abcdef>"', 1))
    inputs, model = ["text", {"a": [1, 2.5]}, "text"], Counted(probing)
    traces = record(model, inputs, grade=lambda _, answer: answer == "yes", path=path)
    assert traces.quality.tolist() == [[False, True]] * 3
    assert model.calls[COMPARED:] == ["text", "text"]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (bytes, {"clock": int}, "without a clock"),
        (lambda _: b"id,step\n1,1", {}, "did not write it"),
        (lambda text: text.replace(b'"id": "1"', b'"id'), {}, "line 3 is damaged"),
        (lambda text: text.replace(b'"version": 2', b'"version": 3'), {}, "Upgrade"),
    ],
)
def test_another_file_is_refused_and_left_whole(change, options, message, path):
    record(counting, range(3), ids=range(3), path=path)
    path.write_bytes(content := change(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        record(counting, range(4), ids=range(4), path=path, **options)
    assert path.read_bytes() == content


def test_a_finished_file_may_be_read_only(path):
    expected = record(counting, range(3), path=path)
    path.chmod(0o444)
    with warnings.catch_warnings(action="error"):
        assert (
            record(counting, range(3), path=path, model="m").ids.tolist() == expected.ids.tolist()
        )
    with pytest.raises(PermissionError, match="read-only"):
        record(model := Counted(), range(4), path=path)
    assert 3 not in model.calls


def test_load_says_how_to_open_a_recording(path):
    record(counting, range(3), path=path)
    with pytest.raises(ValueError, match="Call record again"):
        Traces.load(path)
