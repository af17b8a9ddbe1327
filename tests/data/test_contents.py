"""An answer has one name in every process and version."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import pytest

from etcstat._data.contents import answer_name
from etcstat._learned.scorer import Classes


@dataclass(frozen=True)
class Tagged:
    tags: Any


class Pair(NamedTuple):
    tags: Any
    size: int = 1


class Mark(Enum):
    OPEN, COMMA = "{", ", "


WRAPS = [
    frozenset,
    lambda tags: ("it's", frozenset(tags)),
    lambda tags: frozenset([frozenset(tags), Mark.OPEN, Mark.COMMA]),
    lambda tags: Pair(frozenset(tags)),
    lambda tags: Tagged(frozenset(tags)),
    lambda tags: Tagged(set(tags)),
    lambda tags: {"tags": set(tags)},
]


@pytest.mark.parametrize("wrap", WRAPS)
def test_the_order_within_a_set_does_not_count(wrap):
    first, second = [0, 8, 16], [16, 8, 0]  # They collide, so a set keeps their order.
    assert repr(set(first)) != repr(set(second))
    assert answer_name(wrap(first), 1) == answer_name(wrap(second), 1) != answer_name(wrap([0]), 1)


def test_text_within_an_answer_is_left_alone():
    answer = ("{b, a}", 'np.int64(1) "', frozenset(["b, a"]))
    assert answer_name(answer, 1) == str(answer)


def test_numpys_scalars_are_named_as_pythons():
    answer = np.int8(1), np.float32(0.1), np.True_, np.str_("a")
    assert answer_name(answer, 1) == "(1, 0.1, True, 'a')"


# What release 0.3.0 called each, in some process.
STORED = {
    "('t', frozenset({8, 0}))": ("t", frozenset([8, 0])),
    "(np.int64(1), 2)": (np.int64(1), 2),
    "frozenset({10, 2})": frozenset([2, 10]),
    "frozenset({})": frozenset(),
    "Tagged(tags=frozenset({8, 0}))\u2063 a6c39a7b240aec98": Tagged(frozenset([8, 0])),
    "Tagged(tags={8, 1})\u2063 cff3387612844512": Tagged({8, 1}),
    "<dict a8254070c5d0f375>": {"a": [1, 2.5], "b": {}},
    "<set f88779686715dcf9>": {"x", "y"},
    "<list fe7e2e0865960b9b>": [np.ones(2)],
}


@pytest.mark.parametrize("keyed", [False, True])
def test_a_stored_learned_rule_still_knows_its_classes(keyed):
    classes = Classes(tuple(STORED), keyed=keyed)
    assert [classes.read(answer_name(answer, 1)) for answer in STORED.values()] == list(STORED)
