"""How results print, in a terminal and a notebook alike, and how they turn into JSON."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from etcstat._base.files import encode_float

WIDTH = 100


def report(title: str, lines: Mapping[str, str | None]) -> str:
    """A title above labelled paragraphs. Those that are None are left out."""
    present = {label: text for label, text in lines.items() if text is not None}
    indent = max(map(len, present)) + 4
    paragraphs = (
        textwrap.fill(
            text,
            WIDTH,
            initial_indent=f"  {label}".ljust(indent),
            subsequent_indent=" " * indent,
            break_on_hyphens=False,
        )
        for label, text in present.items()
    )
    return "\n".join([title, *paragraphs])


def printable(text: str) -> str:
    """A user's text on one line, and without the codes that a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def plural(count: float, noun: str) -> str:
    suffix = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,.0f} {noun}{suffix}"


def rounded(share: float, *, down: bool = False) -> float:
    """A share to three digits of its distance from 0 or 1, so that it never becomes either.

    A bound on a risk is rounded up and a confidence down, so that neither claims too much.
    """
    if share == 0:
        return 0  # Which prints without a point.
    exact = Fraction(f"{share:.15g}")  # Without the noise of floats: 0.1 * 3 is 0.3.
    scale = 10 ** (2 - math.floor(math.log10(min(exact, 1 - exact) or 1)))
    return (math.floor if down else math.ceil)(exact * scale) / scale


def percent(share: float, *, down: bool = False) -> str:
    return f"{100 * rounded(share, down=down):.15g}%"


def public_fields(result: Any, *, without: tuple[str, ...] = ()) -> dict[str, Any]:
    """The fields of a dataclass, as strict JSON can hold them."""
    names = (field.name for field in fields(result) if not field.name.startswith("_"))
    return {name: jsonable(getattr(result, name)) for name in names if name not in without}


def jsonable(value: Any) -> Any:
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if is_dataclass(value):
        return public_fields(value)
    if isinstance(value, np.ndarray | np.generic):
        return jsonable(value.tolist())
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float):
        return None if math.isnan(value) else encode_float(value)
    return value


def table(columns: Mapping[str, Sequence[str]]) -> str:
    cells = [[name, *values] for name, values in columns.items()]
    padded = [[cell.rjust(max(map(len, column)) + 2) for cell in column] for column in cells]
    return "\n".join(map("".join, zip(*padded, strict=True)))
