"""Claims as they are typed, such as `0.1,label=fault`, and their match to the data's names."""

import re
from argparse import ArgumentTypeError
from contextlib import suppress
from typing import Any

_KEYS = ("label", "cohort", "risk", "control")
# Only a comma before a word and "=" separates, so that a name may hold commas.
_SEPARATOR = re.compile(r",\s*(?=\w+=)")


def parse_claim(text: str) -> dict[str, Any]:
    """The arguments of `Claim`, with the label and the cohort still as text."""
    alpha, *parts = _SEPARATOR.split(text)
    pairs = [part.partition("=")[::2] for part in parts]
    fields = dict(pairs)
    with suppress(ValueError):
        if len(fields) == len(pairs) and fields.keys() <= set(_KEYS) and all(fields.values()):
            return {"alpha": float(alpha), **fields}
    raise ArgumentTypeError(
        f"{text!r} is not a claim. Write its alpha, then any of {'=, '.join(_KEYS)}= once, with "
        "commas between, such as 0.1,label=fault"
    )


def name_in(column: Any, text: str) -> Any:
    """The entry of an array that `text` spells. Without one, the text, for others to refuse."""
    names = set() if column is None else set(column.tolist())
    if text in names:
        return text
    spelt: list[Any] = [{"true": True, "false": False}.get(text.lower(), text)]
    for convert in (int, float):
        with suppress(ValueError):
            spelt.append(convert(text))
    return next((name for value in spelt for name in names if name == value), text)
