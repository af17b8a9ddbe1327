"""Claims as they are typed, such as `0.1,label=fault`."""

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
