"""Every way to apply a rule halts at the same step, and that includes the port in the docs."""

import copy
import json
import pickle
import re
from enum import Enum, IntEnum

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from etcstat import Claim, Promise, StoppingRule, Traces, calibrate, scores
from etcstat._learned.scorer import Features, Scorer, Stage, feature_sizes
from tests.helpers import ROOT, SAMPLES
from tests.strategies import generators

INF = np.inf
CONFIDENCES = [-INF, 0.1, 0.5, 0.7, 0.9, INF]


def load_port():
    page = (ROOT / "docs" / "formats.md").read_text()
    namespace = {"np": np}
    for block in re.findall(r"```python\n((?:import numpy|import re).*?)```", page, re.DOTALL):
        exec(block, namespace)
    return namespace["should_stop"], namespace["learned_score"]


PORTED_STOP, PORTED_SCORE = load_port()


def random_scorer(rng, classes):
    def stage(first_step):
        edges = np.sort(rng.choice([0.1, 0.3, 0.7, 0.8], rng.integers(64))).tolist()
        tables = [rng.integers(-9, 10, size).tolist() for size in feature_sizes(len(classes))]
        return Stage(first_step, edges, Features(*tables))

    return Scorer([stage(step) for step in (1, 2, 5)], classes)


def tables_with(n_classes, **starts):
    """Tables that start with the given entries, and go on with the last of them."""
    sizes = feature_sizes(n_classes)._asdict()
    given = ((starts.get(name, [0]), size) for name, size in sizes.items())
    return Features(*(start + start[-1:] * (size - len(start)) for start, size in given))


def by_class(known):
    """A rule that stops at step 1 on the known class, and on no other."""
    tables = tables_with(1, predicted=[0, 1])
    return StoppingRule([1, 1, 1], scorer=Scorer([Stage(1, [], tables)], [known], "keyed"))


def streamed(rule, confidence, answers):
    stream = rule.stream()
    any(map(stream.should_stop, confidence, answers))
    return stream.step


def batched(rule, confidence, answers, lengths):
    batch = rule.stream(len(confidence))
    while len(rows := batch.running):
        cells, ended = (rows, batch.step), lengths[rows] == batch.step + 1
        stop = batch.should_stop(confidence[cells], answers[cells], ended=ended)
        assert_array_equal(batch.running, rows[~stop])
    return batch.halt_times


def ported(rule, confidence, answers):
    file, state = json.loads(json.dumps(rule.to_dict())), {}
    for step, (score, answer) in enumerate(zip(confidence.tolist(), answers, strict=True), 1):
        if file["version"] >= 3:
            score = PORTED_SCORE(file["scorer"], state, step, score, answer)
        if PORTED_STOP(file, step, score):
            break
    return step


@given(
    generators,
    st.sampled_from(
        [[3, 1, 7], ["b", "a", "é"], [2.0, 1.0, np.nan], [0, 1, None], ["a", "b", None]]
    ),
    st.sampled_from([np.float16, np.float32, np.float64]),
    st.sampled_from([None, 0, 2]),
    st.booleans(),
)
def test_all_ways_halt_alike(rng, names, dtype, n_classes, open_ended):
    n, n_steps = 8, rng.choice([8, 40])
    confidence = rng.choice([*CONFIDENCES, np.nan], (n, n_steps)).astype(dtype)
    answers = np.array(names)[rng.choice(3, (n, n_steps), p=rng.dirichlet([1, 1, 1]))]
    lengths = rng.integers(1 if open_ended else n_steps, n_steps + 1, n)
    scorer = None if n_classes is None else random_scorer(rng, names[:n_classes])
    choices = [INF, 0.7, 0.9] if scorer is None else [INF, 5, 10, 15.5]
    thresholds = rng.choice(choices, 6 if open_ended else n_steps)
    rule = StoppingRule(thresholds, open_ended=open_ended, scorer=scorer)

    rows = [(c[:end], a[:end]) for c, a, end in zip(confidence, answers, lengths, strict=True)]
    expected = [ported(rule, c, [None if x != x else x for x in a.tolist()]) for c, a in rows]
    assert [streamed(rule, *row) for row in rows] == expected
    assert batched(rule, confidence, answers, lengths).tolist() == expected
    assert rule.halt_times(confidence, predictions=answers, lengths=lengths).tolist() == expected
    ragged, ragged_answers = zip(*rows, strict=True)
    assert rule.halt_times(ragged, predictions=ragged_answers).tolist() == expected


@given(generators, st.integers(1, 9))
def test_no_score_depends_on_a_later_step_or_on_the_length(rng, step):
    scorer = random_scorer(rng, [0, 1])
    confidence, answers = rng.choice(CONFIDENCES, (2, 8, 10)), rng.integers(3, size=(2, 8, 10))
    confidence[1, :, :step], answers[1, :, :step] = confidence[0, :, :step], answers[0, :, :step]
    first = scorer.scores(Traces(confidence[0], answers[0]))
    second = scorer.scores(Traces(confidence[1], answers[1], lengths=rng.integers(step, 11, 8)))
    assert_array_equal(first[:, :step], second[:, :step])


def test_rows_are_scored_alike_in_every_chunk(monkeypatch):
    rng = np.random.default_rng(0)
    traces = Traces(rng.random((9, 7)), rng.integers(3, size=(9, 7)), lengths=rng.integers(1, 8, 9))
    scorer = random_scorer(rng, [0, 1])
    whole = scorer.scores(traces)
    monkeypatch.setattr("etcstat._learned.scorer.ROWS_AT_ONCE", 2)
    assert_array_equal(scorer.scores(traces), whole)


Animal = Enum("Animal", {"CAT": "cat"})
Digit = IntEnum("Digit", {"THREE": 3})


@pytest.mark.parametrize(
    ("known", "given"),
    [(3, form) for form in (3.0, np.int64(3), np.float32(3), np.array(3), Digit.THREE)]
    + [("cat", form) for form in (np.str_("cat"), b"cat", Animal.CAT)]
    + [
        (True, np.True_),
        (True, 1),
        (True, "TRUE"),
        (1500, "$1,500"),
        (3, " 3.0"),
        ("3", 3),
        ("é", " e\u0301"),
    ],
)
def test_a_class_is_recognised_in_any_form(known, given):
    rule = by_class(known)
    assert rule.stream().should_stop(0.5, given) is True
    assert rule.stream(2).should_stop([0.5, 0.5], [given, None]).tolist() == [True, False]
    assert rule.halt_times([[0.5] * 3], predictions=[[None, given, None]]).tolist() == [2]


@pytest.mark.parametrize(
    ("known", "given", "cause"),
    [(3, "cat", "text"), ("CAT", Animal.CAT, ".name")],
)
def test_a_class_of_another_type_is_not_taken_for_unseen(known, given, cause):
    rule = by_class(known)
    for call in (
        lambda: rule.stream().should_stop(0.5, given),
        lambda: rule.stream(1).should_stop([0.5], [given]),
        lambda: rule.halt_times([[0.5] * 3], predictions=[[given] * 3]),
    ):
        with pytest.raises(TypeError, match=cause):
            call()


def test_the_position_of_a_class_is_not_taken_for_unseen():
    with pytest.raises(TypeError, match="one is text"):
        LEARNED.stream().should_stop(0.5, 1)


def test_a_saved_rule_that_tells_two_spellings_apart_still_does():
    tables = tables_with(2, predicted=[0, 0, 1])
    rule = StoppingRule([1, 1, 1], scorer=Scorer([Stage(1, [], tables)], [" a", "a"]))
    assert [rule.stream().should_stop(0.5, answer) for answer in (" a", "a")] == [False, True]


def test_a_refused_step_is_not_counted():
    stream, batch = by_class(3).stream(), by_class(3).stream(1)
    with pytest.raises(TypeError):
        stream.should_stop(0.5, "cat")
    with pytest.raises(TypeError):
        batch.should_stop([0.5], ["cat"])
    assert (stream.step, batch.step) == (0, 0)


def test_a_rule_of_confidences_alone_needs_no_predictions():
    rule = StoppingRule([1, 1, 1], scorer=Scorer([Stage(1, [0.5], tables_with(0, level=[0, 1]))]))
    assert rule.halt_times([[0.4, 0.5, 0.6]]).tolist() == [2]
    assert rule.stream().should_stop(0.5)
    assert rule.stream(2).should_stop([0.4, 0.5]).tolist() == [False, True]


def step_twice(stream, *arguments):
    stream.should_stop(*arguments)
    stream.should_stop(*arguments)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda rule: rule.should_stop(1, 0.5), r"rule\.stream\(\)"),
        (lambda rule: rule.stream().should_stop(0.5), "prediction"),
        (lambda rule: rule.stream().should_stop(None, 3), "NaN"),
        (lambda rule: rule.stream().should_stop("0.5", 3), "confidence"),
        (lambda rule: rule.stream().should_stop([0.5], 3), r"stream\(size\)"),
        (lambda rule: step_twice(rule.stream(), 0.5, 3), "stopped at step 1"),
        (lambda rule: step_twice(rule.stream(1), [0.5], [3]), "Every sequence"),
        (lambda rule: step_twice(rule.stream(2), [0.5, 0.5], [3, 4]), "batch.running"),
        (lambda rule: rule.stream(1).should_stop([0.5]), "prediction"),
        (lambda rule: rule.stream(1).should_stop([0.5], [3], ended=[0]), "booleans"),
        (lambda rule: rule.stream(-1), "size"),
        (lambda rule: rule.halt_times([[0.5] * 3]), "predictions="),
        (lambda rule: rule.halt_times([[0.5] * 3], predictions=[3]), "shape"),
        (lambda rule: rule.halt_times([[0.5] * 3] * 2, predictions=[[3] * 3, [3]]), "row 1"),
        (lambda rule: rule.scorer.scores(Traces.from_losses([[0.5]], [[0]])), "predictions"),
        (lambda rule: StoppingRule([1], scorer=len), "scorer"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call(by_class(3))


PROMISE = Promise(
    alpha=0.1, delta=0.01, control="conditional", risk="gap", also=[Claim(0.2, label="é")]
)
TABLES = tables_with(2, level=[0, 8, 20], held=[0, 2, 5], trend=[4, 3, 1], predicted=[0, 7, -7])
LEARNED = StoppingRule(
    [INF, 25.5, 10.5],
    open_ended=True,
    promise=PROMISE,
    scorer=Scorer([Stage(1, [0.25, 0.5], TABLES), Stage(3, [0.7], TABLES)], ["a", "é"]),
)


@pytest.mark.parametrize(
    ("version", "rule"), [(2, StoppingRule([INF, 0.7], promise=PROMISE)), (3, LEARNED)]
)
def test_the_samples_of_later_versions(version, rule):
    assert StoppingRule.load(SAMPLES / f"v{version}" / "rule.json") == rule
    assert rule.to_dict()["version"] == version


def test_a_plain_rule_is_written_as_the_first_release_wrote_it(tmp_path):
    sample = SAMPLES / "v1" / "rule.json"
    StoppingRule.load(sample).save(tmp_path / "rule.json")
    assert (tmp_path / "rule.json").read_bytes() == sample.read_bytes()


def test_copies_keep_the_scorer():
    for twin in (pickle.loads(pickle.dumps(LEARNED)), copy.deepcopy(LEARNED)):
        assert (twin, hash(twin), twin.scorer) == (LEARNED, hash(LEARNED), LEARNED.scorer)
    assert StoppingRule(LEARNED.thresholds, open_ended=True, promise=PROMISE) != LEARNED


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        (["version"], 1, "version must be 3"),
        (["scorer"], None, "stages"),
        (["scorer", "stages"], [], "start at 1"),
        (["scorer", "stages", 1, "first_step"], 1, "rise"),
        (["scorer", "stages", 1, "first_step"], "3", "first_step"),
        (["scorer", "stages", 0, "edges"], [0.5, 0.25], "never fall"),
        (["scorer", "stages", 0, "edges"], [None], "finite"),
        (["scorer", "stages", 0, "held"], [], "'held'"),
        (["scorer", "stages", 0, "held"], [0.5], "integers"),
        (["scorer", "stages", 0, "held"], [2**40], "integers"),
        (["scorer", "classes"], ["a", 1], "classes"),
        (["scorer", "classes"], ["a", "a"], "once"),
        (["scorer", "classes"], "ab", "list"),
    ],
)
def test_a_damaged_scorer(place, value, cause, tmp_path):
    inner = document = LEARNED.to_dict()
    for key in place[:-1]:
        inner = inner[key]
    inner[place[-1]] = value
    (tmp_path / "rule.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=rf"rule\.json.*{cause}"):
        StoppingRule.load(tmp_path / "rule.json")


@pytest.mark.parametrize(
    ("score", "wrong", "said"),
    [
        ("top_probability", (1, 0.2), "like a step"),
        (None, (1, 0.2), "like a step"),
        ("vote_lead", tuple(scores.vote_lead([72])), "the lead in votes"),
        ("vote_lead", (1, scores.vote_lead([72])), "like a step"),
        ("margin", (5.5,), "from 0 to 1"),
        ("top_probability", (-0.7,), "from 0 to 1"),
        ("negative_entropy", (0.7,), "not above 0"),
    ],
)
def test_a_stream_that_is_given_the_wrong_thing_warns_once(score, wrong, said):
    rule = StoppingRule([0.9] * 5, score=score)
    with pytest.warns(UserWarning, match=said) as caught:
        rule.stream().should_stop(*wrong)
    assert [warning.filename for warning in caught] == [__file__]
    rule.stream().should_stop(*wrong)


@pytest.mark.parametrize(
    "call",
    [
        lambda rule: rule.stream().should_stop(5.5),
        lambda rule: rule.stream(2).should_stop([0.5, 5.5]),
        lambda rule: rule.should_stop(1, 5.5),
        lambda rule: rule.should_stop([1, 2], 5.5),
    ],
)
def test_a_saved_rule_knows_the_scale_that_calibration_saw(call, fashion, tmp_path):
    calibrate(fashion[:500].with_confidence(fashion.confidence[:500]), alpha=0.1).rule.save(
        tmp_path / "rule.json"
    )
    with pytest.warns(UserWarning, match="5.5, but this rule expects a number from 0 to 1"):
        call(StoppingRule.load(tmp_path / "rule.json"))
    logits = fashion[:500].with_confidence(5 * fashion.confidence[:500])
    call(calibrate(logits, alpha=0.1).rule)


def test_right_calls_are_quiet():
    stream = StoppingRule([INF] * 9, score="top_probability").stream()
    for right in (1, 3), (0, None), (-INF, 0.5), (np.nan, "a"), (1.0, 0.5), (np.float16(1.001),):
        stream.should_stop(*right)
    stream = StoppingRule([0.5, INF] * 4, score="vote_lead").stream()
    stream.should_stop(0, 0.25)
    stream.should_stop(2, 0.25)


@pytest.mark.parametrize(("spellings", "version", "halt"), [("exact", 3, 4), ("merged", 4, 2)])
def test_a_file_says_how_its_answers_are_compared(spellings, version, halt):
    """A released rule was certified on answers as they stand, and must go on running so."""
    scorer = Scorer([Stage(1, [], tables_with(0, held=[0, 1]))], [], spellings)
    rule = StoppingRule.from_dict(StoppingRule([1] * 4, scorer=scorer).to_dict())
    assert rule.to_dict()["version"] == version
    answers, confidence = ["42", " 42", "42.0", "42"], np.zeros(4)
    assert streamed(rule, confidence, answers) == ported(rule, confidence, answers) == halt


def test_the_sample_of_version_4():
    rule = StoppingRule.load(SAMPLES / "v4" / "rule.json")
    assert streamed(rule, np.zeros(4), ["42", " 42", "7", "7"]) == 2
