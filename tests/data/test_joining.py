import numpy as np
import pytest

from etcstat import Traces, datasets, evaluate
from etcstat._data.record import replaced
from etcstat.rule import StoppingRule

SCORES, ANSWERS = [[0.1, 0.2]], [[0, 1]]
PLAIN = Traces(SCORES, ANSWERS, [1])


def test_the_parts_of_traces_give_them_back():
    whole, rows = datasets.fashion_mnist()[:900], np.arange(900)
    traces = Traces.from_quality(
        whole.confidence,
        whole.predictions == whole.labels[:, None],
        predictions=whole.predictions,
        groups=rows // 2,
        cohorts=np.where(rows % 2, "north", "far south"),
        cost=np.arange(28),
        probe_cost=whole.confidence,
    )
    for original in whole, traces:
        joined = Traces.concatenate(original[start : start + 300] for start in (0, 300, 600))
        for name in vars(original).keys() | vars(joined).keys():
            np.testing.assert_array_equal(getattr(joined, name), getattr(original, name), name)


def test_unequal_lengths_and_costs():
    short = Traces([[0.5, 0.6]], [["a", "b"]], [None], cost=[1, 2])
    ragged = Traces([[0.1], [0.2, 0.3, 0.4]], [["c"], ["c", "c", "d"]], ["c", "d"], cost=[2, 4, 6])
    joined = Traces.concatenate([short, ragged])
    assert joined.lengths.tolist() == [2, 1, 3]
    assert joined.unlabelled.tolist() == [True, False, False]
    assert joined.losses().tolist() == [[1, 0, 0], [0, 0, 0], [1, 1, 0]]
    assert evaluate(StoppingRule([np.inf], open_ended=True), joined).mean_cost == 10 / 3


@pytest.mark.parametrize(
    ("answers", "label", "expected"),
    [
        (["1.0", "unsure"], "1.0", [["0", "1.0"], ["1.0", "unsure"]]),
        ([None, 2.0], None, [[0, 1], [-np.inf, 2]]),
        ([True, False], True, [[0, 1], [1, 0]]),
        ([None, 2**70], 1, [[0, 1], [-np.inf, 2**70]]),
    ],
)
def test_a_class_has_one_name_whatever_type_each_part_gave_it(answers, label, expected):
    other = Traces([[0.3, 0.4]], [answers], [label])
    joined = Traces.concatenate([PLAIN, other])
    assert joined.predictions.tolist() == expected
    assert joined.losses("net").tolist() == [
        *PLAIN.losses().tolist(),
        *other.losses("net").tolist(),
    ]


def test_a_group_in_two_parts_is_one_group():
    first = Traces(SCORES, ANSWERS, groups=[7])
    second = Traces([[0.3, 0.4]] * 2, ANSWERS * 2, groups=["7", "x9"])
    assert Traces.concatenate([first, second]).groups.tolist() == ["7", "7", "x9"]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (PLAIN, Traces(SCORES, ANSWERS), r"parts\[0\] has labels, but parts\[1\] has no labels"),
        (PLAIN, Traces(SCORES, ANSWERS, [1], groups=[1]), "no groups"),
        (PLAIN, Traces(SCORES, ANSWERS, [1], probe_cost=1), "no probe_cost"),
        (PLAIN, Traces([[0.1]], [[1]], [1]), "2 steps.*1 steps.*lengths="),
        (PLAIN, Traces(SCORES, [["cat", "dog"]], ["dog"]), "words such as 'cat'.*numbers"),
        (PLAIN, PLAIN, "pass each once"),
        (PLAIN, "week2.npz", r"parts\[1\] must be an etcstat.Traces.*Traces.load"),
        (replaced(PLAIN, score="margin"), replaced(PLAIN, score="vote_lead"), "one score"),
        (replaced(PLAIN, _table_steps=(3, 6)), replaced(PLAIN, _table_steps=(3, 9)), "9 as step 2"),
        (
            Traces.from_quality(SCORES, [[False, True]]),
            Traces.from_quality(SCORES, [[0.5, 1]]),
            "binary=",
        ),
    ],
)
def test_parts_that_do_not_belong_together(first, second, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Traces.concatenate([first, second])


def test_overlapping_weeks_are_refused():
    traces = datasets.fashion_mnist()
    with pytest.raises(ValueError, match=r"parts\[2\] repeats"):
        Traces.concatenate([traces[:500], traces[500:1000], traces[400:450]])
