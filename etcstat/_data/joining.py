"""Several records as one, if they are of one job."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, show
from etcstat._base.limits import check_size
from etcstat._checks.misread import inspect
from etcstat._checks.repeats import share_rows
from etcstat._data.names import Categories, as_class, decode, is_missing, is_text, key
from etcstat._data.record import COSTS, Record, lengths_of, select_rows, set_fields

_GRADES = ("quality", "custom_losses")
_OPTIONAL = ("predictions", "labels", *_GRADES, "groups", "cohorts", "probe_cost", "cost")


def joined(parts: Sequence[Record], titles: Sequence[str]) -> Record:
    """`titles` are what errors call the parts."""
    is_ragged = any(part.lengths is not None for part in parts)
    _check_alike(parts, titles, is_ragged)
    n_steps = max(part.n_steps for part in parts)
    check_size(sum(map(len, parts)), n_steps, "The parts together")

    def columns(name: str) -> list[Array]:
        return [_widened(part, name, n_steps) for part in parts]

    fields: dict[str, Any] = {}
    for name in "confidence", *_GRADES, *COSTS:
        if getattr(parts[0], name) is not None:
            fields[name] = np.concatenate(columns(name))
            if name in COSTS and all(getattr(part, name).ndim == 1 for part in parts):
                fields[name] = _one_row_if_same(fields[name])
    for names in ("predictions", "labels"), ("groups",), ("cohorts",):
        present = [name for name in names if getattr(parts[0], name) is not None]
        fields |= _in_one_naming({name: columns(name) for name in present}, titles)
    if "labels" in fields and is_missing(fields["labels"]).any():
        fields["unlabelled"] = is_missing(fields["labels"])
    if any(part.ungraded is not None for part in parts):
        fields["ungraded"] = np.concatenate([_ungraded(part, n_steps) for part in parts])
    if is_ragged:
        fields["lengths"] = np.concatenate([lengths_of(part) for part in parts])
    step_names = next((p.step_names for p in parts if len(p.step_names or ()) == n_steps), None)
    score = parts[0].score if len({part.score for part in parts}) == 1 else None

    record = Record()
    set_fields(record, **fields, score=score, step_names=step_names)
    set_fields(record, asked=any(part.asked for part in parts))
    _check_disjoint(record, parts, titles)
    inspect(record, {}, refuse=False)
    return record


def _check_alike(parts: Sequence[Record], titles: Sequence[str], is_ragged: bool) -> None:
    def refuse_unequal(found: list[Any], what: str, cure: str) -> None:
        """None stands for what a part does not know."""
        known = [(title, one) for title, one in zip(titles, found, strict=True) if one is not None]
        for title, one in known:
            if one != known[0][1]:
                (first, expected), *_ = known
                raise ValueError(
                    f"{first} has {what.format(expected)}, but {title} has {what.format(one)}. "
                    + cure
                )

    for name in _OPTIONAL:
        noun = name.replace("custom_", "")
        cure = "Give None for labels that are not known." if name == "labels" else ""
        found = [f"no {noun}" if getattr(part, name) is None else noun for part in parts]
        refuse_unequal(found, "{}", cure or "Record both in the same way.")
    kinds = ["grades of 0 or 1" if part.binary else "fractional grades" for part in parts]
    refuse_unequal(kinds, "{}", "Build both with the same binary=.")
    refuse_unequal([part.score for part in parts], "the score {}", "Record both with one score.")
    if not is_ragged:
        cure = "Record both at the same steps, or with lengths= if lengths vary."
        refuse_unequal([part.n_steps for part in parts], "{} steps", cure)
    for step in range(max(len(part.step_names or ()) for part in parts)):
        named = [next(iter((part.step_names or ())[step : step + 1]), None) for part in parts]
        refuse_unequal(named, f"{{}} as step {step + 1}", "Record both at the same steps.")


def _widened(part: Record, name: str, n_steps: int) -> Array:
    """With a row for each sequence and, if it goes by step, padded to `n_steps`."""
    values = getattr(part, name)
    if name in COSTS:
        values = np.broadcast_to(values, part.confidence.shape)
    if values.ndim == 1 or part.n_steps == n_steps:
        return values
    return np.pad(values, ((0, 0), (0, n_steps - part.n_steps)), mode="edge")


def _ungraded(part: Record, n_steps: int) -> Array:
    missing = np.zeros((len(part), n_steps), bool)
    if part.ungraded is not None:
        missing[:, : part.n_steps] = part.ungraded
    return missing


def _one_row_if_same(costs: Array) -> Array:
    return costs[0].copy() if (costs == costs[0]).all() else costs


def _in_one_naming(columns: dict[str, list[Array]], titles: Sequence[str]) -> dict[str, Array]:
    """A file has 3 on one day, and "3" on a day when another cell is a word. Both become "3"."""
    arrays = [array for column in columns.values() for array in column]
    if len({array.dtype.kind for array in arrays}) <= 1 and all(a.dtype != object for a in arrays):
        return {name: np.concatenate(column) for name, column in columns.items()}

    encoded = {name: list(map(Categories.of, column)) for name, column in columns.items()}
    found = [
        (title, name)
        for parts in encoded.values()
        for title, part in zip(titles, parts, strict=True)
        for name in map(as_class, part.values)
        if name is not None
    ]
    texts = {key(name): name for _, name in reversed(found) if isinstance(name, str)}
    numbers = [(title, name) for title, name in found if not isinstance(name, str)]
    if texts and numbers and not any(isinstance(one, int | float) for one in texts):
        title, text = next((title, name) for title, name in found if isinstance(name, str))
        raise ValueError(
            f"{' and '.join(columns)} are words such as {show(text)} in {title}, but numbers such "
            f"as {show(numbers[0][1])} in {numbers[0][0]}. Name them in the same way in both."
        )

    def renamed(value: Any) -> Any:
        name = as_class(value)
        return (
            texts.setdefault(name, str(name)) if texts and isinstance(name, int | float) else name
        )

    result = {}
    for name, parts in encoded.items():
        starts = np.cumsum([0, *(len(part.values) for part in parts)])
        codes = np.concatenate([part.codes + at for part, at in zip(parts, starts, strict=False)])
        names = decode([renamed(value) for part in parts for value in part.values], codes)
        if texts and not is_text(names):  # Blanks alone have no type of their own.
            names = np.full(names.shape, "")
        result[name] = names.reshape(-1, *columns[name][0].shape[1:])
    return result


def _check_disjoint(record: Record, parts: Sequence[Record], titles: Sequence[str]) -> None:
    """With groups, a sequence and its copy count once."""
    end = 0
    for index, (part, title) in enumerate(zip(parts, titles, strict=True)):
        start, end = end, end + len(part)
        if start == 0 or record.groups is not None:
            continue
        earlier, own = select_rows(record, slice(start)), select_rows(record, slice(start, end))
        if any(part is other for other in parts[:index]) or share_rows(earlier, own):
            raise ValueError(
                f"{title} repeats sequences that come before it. Copies are not independent, so a "
                "certificate would claim too much. Pass each sequence once."
            )
