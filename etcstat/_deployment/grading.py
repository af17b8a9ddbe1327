"""Grades for audits: from the store if they are there, and else from the user's function, once."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from etcstat._base.arrays import Array, as_scalar, show
from etcstat._data.steps import completed, settled
from etcstat._deployment.reading import Reading
from etcstat._deployment.store import Audits, Store

Grade: TypeAlias = Callable[[Any, Any], Any]
SKIP = "skip"


class Grader:
    def __init__(self, store: Store, grade: Grade | None, declare: Callable[[bool], bool]) -> None:
        """`declare` takes whether a grade is a boolean, and says whether all grades are."""
        self._store, self._grade, self._declare = store, grade, declare

    def ask(self, audits: Audits, steps: Mapping[int, Sequence[int]] | None = None) -> list[int]:
        """Have the answers judged, at these steps of each audit or at all. Return who must wait."""
        known, waiting = self._store.grades(list(audits)), []
        for number, reading in audits.items():
            firsts = reading.first_steps()
            wanted = firsts if steps is None else [firsts[step - 1] for step in steps[number]]
            missing = [step for step in dict.fromkeys(wanted) if (number, step) not in known]
            n_judged = sum(self._judge(number, reading, step) for step in missing)
            if n_judged < len(missing):
                waiting.append(number)
        return waiting

    def _judge(self, number: int, reading: Reading, step: int) -> bool:
        if self._grade is None:
            return False
        result: Any = SKIP
        if reading.has_answer(step):
            returned = self._grade(reading.id, reading.answer(step))
            result = as_scalar(completed(_if_plain(returned)))
        if result is None:
            return False
        self._store.add_grade(number, step, self._quality(result, reading))
        return True

    def _quality(self, result: Any, reading: Reading) -> float | None:
        if isinstance(result, str) and result.casefold() == SKIP:
            return None
        place = f"grade returned {show(result)} for the request {show(reading.id)}"
        if not (isinstance(result, int | float) and 0 <= result <= 1):
            raise ValueError(
                f"{place}, but must return True or False, a number from 0 to 1, None for not yet, "
                f"or {SKIP!r} for never."
            )
        if self._declare(isinstance(result, bool)) and result not in (0, 1):
            raise ValueError(
                f"{place}, but its first grade was a boolean, which declared that all are 0 or 1. "
                "For fractions, always return a float, and begin anew under another name in model=."
            )
        return float(result)


def stored_grades(store: Store, audits: Audits, n_steps: int) -> Array:
    """A row for each audit, with NaN where a grade is missing."""
    known, grades = store.grades(list(audits)), np.full((len(audits), n_steps), np.nan)
    for row, (number, reading) in enumerate(audits.items()):
        qualities = [known.get((number, step)) for step in reading.first_steps()]
        grades[row, : len(qualities)] = np.array(qualities, float)
    return grades


async def _if_plain(result: Any) -> Any:
    try:
        return await settled(result, False, "grade")
    except TypeError:
        raise TypeError(
            "grade is asynchronous. Pass a plain function, and call update in a thread."
        ) from None
