"""The classes that a learned score tells apart."""

from typing import Any

from etcstat._base.arrays import Array


def can_be_class(value: Any) -> bool:
    """Whether every reader of JSON keeps this answer exactly. No mark of a missing one is such."""
    if type(value) is str:
        return value != ""
    return type(value) in (bool, int, float) and abs(value) <= 2**53 and value == int(value)


class Classes(dict[Any, int]):
    """Numbers the known classes from 1. Any other answer, or None, gets 0."""

    def __init__(self, names: tuple[Any, ...]) -> None:
        kinds = {type(name) is str for name in names}
        if not all(map(can_be_class, names)) or len(kinds) > 1 or len(set(names)) < len(names):
            raise ValueError("classes must be all strings or all whole numbers, each named once.")
        super().__init__((name, number) for number, name in enumerate(names, start=1))
        self._are_text = True in kinds

    def __missing__(self, answer: Any) -> int:
        # To take "3" for a class other than 3 would apply a rule that was never tested.
        if self and (type(answer) is str) != self._are_text and can_be_class(answer):
            raise TypeError(
                f"prediction is {answer!r}, but the rule knows classes such as "
                f"{next(iter(self))!r}: one is text and the other is not. "
                "Pass it in the type in which it was recorded."
            )
        return 0

    def numbers(self, answers: Array) -> list[int] | int:
        return [self[answer] for answer in answers.tolist()] if self else 0
