"""Recognise a class in whichever type it comes. To miss it would apply an untested rule."""

import math
from enum import Enum
from typing import Any

import numpy as np

from etcstat._base.arrays import Array


class Classes:
    """Numbers the known classes from 1. Any other answer, or none, gets 0."""

    def __init__(self, names: tuple[Any, ...]) -> None:
        self._numbers = {name: number for number, name in enumerate(names, start=1)}
        self._are_text = {type(name) for name in names} == {str}
        are_numbers = all(type(n) in (bool, int, float) and math.isfinite(n) for n in names)
        if not (self._are_text or are_numbers) or len(self._numbers) < len(names):
            raise ValueError("classes must be all strings or all finite numbers, each named once.")

    def plain(self, answer: Any) -> str | float | None:
        """An answer as a string or a number of Python's own, or None if it is missing."""
        if type(answer) in (int, str, bool) or answer is None:
            return answer
        if isinstance(answer, Enum):
            value = self.plain(answer.value)
            if value not in self._numbers and answer.name in self._numbers:
                raise TypeError(
                    f"prediction is {answer!r}, which stands for its value, but the rule knows "
                    f"it as {answer.name!r}. Pass its .name."
                )
            return value
        if isinstance(answer, float):
            return None if math.isnan(answer) else float(answer)
        if isinstance(answer, bytes):
            return answer.decode("utf-8", "surrogateescape")
        if isinstance(answer, str | int):
            return str.__str__(answer) if isinstance(answer, str) else int(answer)
        if getattr(answer, "ndim", None) == 0 and type(item := answer.item()) is not type(answer):
            return self.plain(item)
        raise TypeError(
            f"prediction must be one string, number or boolean, or None for no answer, not "
            f"{type(answer).__name__}. Pass it as it was recorded."
        )

    def all_plain(self, answers: Array) -> Array:
        return np.array(list(map(self.plain, answers.tolist())), object)

    def number(self, answer: str | float | None) -> int:
        """The number of a plain answer."""
        number = self._numbers.get(answer, 0)
        if number or answer is None or not self._numbers or (type(answer) is str) == self._are_text:
            return number
        raise TypeError(
            f"prediction is {answer!r}, but the rule knows classes such as "
            f"{next(iter(self._numbers))!r}: one is text and the other is not. "
            "Pass it in the type in which it was recorded."
        )

    def numbers(self, answers: Array) -> list[int] | int:
        """The numbers of an array of plain answers."""
        return list(map(self.number, answers.tolist())) if self._numbers else 0
