"""Plain data known by its content: the ids of inputs, and the names of answers."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

from etcstat._base.arrays import as_scalar, show
from etcstat._data.digests import SCALARS, answer_digest, input_digest
from etcstat._data.names import TWIN_MARK, as_column, as_name, steady
from etcstat._data.votes import as_cells

_CONTENT_ID = re.compile(r"input-([0-9a-f]{16})(-\d+)?")
PLAIN_DATA = "text, a number, or a list, dict or dataclass of those"


def content_ids(inputs: Iterable[Any]) -> list[str] | None:
    """An id for each input, or None unless all are plain. Equal inputs are numbered."""
    ids: list[str] = []
    seen: Counter[str] = Counter()
    for item in inputs:
        name = input_digest(item)
        if name is None:
            return None
        seen[name] += 1
        ids.append(f"input-{name}" if seen[name] == 1 else f"input-{name}-{seen[name]}")
    return ids


def digest_in(name: str) -> str | None:
    """The digest that an id was made from, if `content_ids` made it."""
    return match[1] if (match := _CONTENT_ID.fullmatch(name)) else None


def plain_name(answer: Any) -> tuple[bool, Any]:
    """Whether an answer is plain data, and its name, which is None for an object that has none.

    An object that is not plain has a name if it can be a vote, since votes go by their text.
    """
    answer = as_scalar(answer)
    if _is_text_enough(answer):
        return True, as_name(answer)
    is_value = isinstance(answer, Hashable) and type(answer).__eq__ is not object.__eq__
    can_be_vote = is_value and not hasattr(answer, "__array__") and " at 0x" not in str(answer)
    content = answer_digest(answer)
    if content is None:
        return False, as_name(answer) if can_be_vote else None
    if can_be_vote:
        return True, steady(f"{answer}{TWIN_MARK} {content}")
    return True, f"<{type(answer).__name__} {content}>"


def answer_name(answer: Any, step: int) -> Any:
    """What traces and a live rule both call an answer. One without a name equals no other."""
    is_plain, name = plain_name(answer)
    return name if is_plain or name is not None else f"<{type(answer).__name__} at step {step}>"


def label_names(labels: Any, n: int) -> list[Any]:
    names = []
    for row, label in enumerate(as_column(as_cells(labels, "labels"), "labels", n)):
        is_plain, name = plain_name(label)
        if not is_plain and name is None:
            raise ValueError(
                f"labels has {show(label)} in row {row}, which cannot be compared with an answer. "
                f"Give each label as {PLAIN_DATA}."
            )
        names.append(name)
    return names


def _is_text_enough(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(_is_text_enough(as_scalar(item)) for item in value)
    return isinstance(value, SCALARS)
