"""Which column of a table, or array of an archive, plays which role."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from etcstat._base.arrays import as_scalar, show
from etcstat._base.checks import check_flag
from etcstat._checks.unread import names_a_source, overlooked
from etcstat._data.names import key
from etcstat._data.record import FIELDS
from etcstat._data.spelling import clean

REQUIRED = ("id", "step", "confidence")
NAMES = {field.column: name for name, field in FIELDS.items() if field.column}  # By role.
PER_SEQUENCE = ("label", *NAMES)
ROLES = (*REQUIRED, "prediction", *PER_SEQUENCE, "cost", "probe_cost", "quality", "loss")

# Begins the role of each column that is read only to see whether sequences share its values.
SOURCE = "source "
_NUMBERED = re.compile(r"(.*?)([ _.-]?)\d+")


def _fold(name: object) -> str:
    return clean(str(name)).casefold()


def _usual_names(role: str) -> tuple[str, ...]:
    if role == "probe_cost":
        return tuple(f"probe{gap}cost{end}" for end in ("", "s") for gap in ("_", " ", "-", ""))
    return role, {"loss": "losses", "quality": "qualities"}.get(role, f"{role}s")


def _advice_if_wide(names: Sequence[Any], id_name: Any) -> str:
    numbered = filter(None, (_NUMBERED.fullmatch(str(name)) for name in names))
    stems = [stem for stem, count in Counter(m.groups() for m in numbered).items() if count > 1]
    if not stems:
        return ""
    stubs, separator = [stem for stem, _ in stems], stems[0][1]
    table = "table.assign(id=range(len(table)))" if id_name is None else "table"
    return (
        f" If it is wide, with a column for each step, convert it: pandas.wide_to_long({table}, "
        f"{stubs}, i={id_name or 'id'!r}, j='step', sep={separator!r}).reset_index()."
    )


def _as_steps(steps: Any) -> list[Any]:
    if not isinstance(steps, Iterable) or isinstance(steps, str | bytes | set | frozenset):
        raise TypeError(f"steps must list the steps in their order, not {show(steps)}.")
    names = list(map(as_scalar, steps))
    keys = set(map(key, names))
    if None in keys:
        raise ValueError(f"steps is {show(names)}, of which one reads as an empty cell. Rename it.")
    if not names or len(keys) < len(names):
        raise ValueError(f"steps must name each step once, but is {show(names)}.")
    return names


class Roles:
    """The user's options for a table, checked, and their match against its column names."""

    def __init__(
        self,
        columns: Mapping[str, str | None] | None,
        *,
        steps: Any = None,
        marks: bool = True,
        awaits_labels: bool = False,
        is_judged: bool = False,
    ) -> None:
        self.steps = None if steps is None else _as_steps(steps)
        self.marks = check_flag(marks, "marks")
        self.awaits_labels = awaits_labels  # Then an empty label column is no surprise.
        self.is_judged = is_judged  # Then without a label column, the quality holds the grades.
        if not isinstance(columns, Mapping | None):
            raise TypeError("columns must map roles to column names, such as {'id': 'patient'}.")
        self.chosen = dict(columns or {})
        for role, name in self.chosen.items():
            if role not in ROLES and (role, name) not in (("length", None), ("weight", None)):
                cure = (
                    f"The role comes first: {{{name!r}: {role!r}}}."
                    if name in ROLES
                    else f"The roles are {', '.join(ROLES)}."
                )
                raise ValueError(f"columns names an unknown role, {role!r}. {cure}")
            if name is None and role in REQUIRED:
                raise ValueError(f"columns cannot leave out {role!r}: every table needs it.")

        named = {role: _fold(name) for role, name in self.chosen.items() if name is not None}
        if "loss" in named and named.keys() & {"prediction", "label", "quality"}:
            raise ValueError(
                "columns names a loss, which replaces prediction, label and quality. Drop one."
            )
        if named.keys() >= {"quality", "label"}:
            raise ValueError("columns names a quality, which replaces the label. Drop one.")
        if "label" in named and self.chosen["label"] == self.chosen.get("prediction"):
            raise ValueError("columns gives prediction and label the same column. Change one.")
        ignored = set(self.chosen)
        if "loss" in named:
            ignored |= {"prediction", "label", "quality"}
        elif named.keys() & {"prediction", "label", "quality"}:
            ignored.add("loss")
        if named.keys() & {"quality", "label"}:
            ignored |= {"quality", "label"}
        self._named = named
        # The ids may also be the groups, where each sequence is a group of its own.
        taken = {name for role, name in named.items() if (role, name) != ("group", "id")}
        self._spellings = {role: [name] for role, name in named.items()} | {
            role: [name for name in _usual_names(role) if name not in taken]
            for role in ROLES
            if role not in ignored
        }

    def count_required(self, names: Iterable[str]) -> int:
        """How many of the roles that every table needs are among these names."""
        folded = set(map(_fold, names))
        return sum(not folded.isdisjoint(self._spellings[role]) for role in REQUIRED)

    def find(self, names: Sequence[Any], place: str, *, sparse: bool = False) -> dict[str, int]:
        """The position of each role's column. If `sparse`, some may be in other records."""
        folded = [_fold(name) for name in names]
        found = {}
        for role, spellings in self._spellings.items():
            spelling = next((name for name in spellings if name in folded), None)
            matches = [i for i, name in enumerate(folded) if name == spelling]
            if role in self._named:
                matches = [i for i in matches if names[i] == self.chosen[role]] or matches
            if len(matches) > 1:
                raise ValueError(
                    f"{place} has several columns for {role}: "
                    f"{show([names[i] for i in matches])}. Rename or remove all but one."
                )
            if matches:
                found[role] = matches[0]

        if "loss" in found and "prediction" in found:
            # Logs often hold a training loss, which is not the loss from stopping early.
            raise ValueError(
                f"{place} has both a prediction and a loss column. Pass columns={{'loss': None}} "
                "to use the predictions, or columns={'prediction': None} to use the losses."
            )
        if "loss" in found:
            found.pop("quality", None)
        if "prediction" not in found:
            found.pop("label", None)
        needed = [role for role in self._named if not (sparse and role in PER_SEQUENCE)]
        if "loss" not in found and "quality" not in found:
            needed.append("prediction")
        self._require([*REQUIRED, *needed], found, names, place)
        if "group" not in found and "group" not in self.chosen:
            for index, name in enumerate(names):
                if index not in found.values() and names_a_source(name):
                    found[f"{SOURCE}{name}"] = index
        return found

    def require_named(self, found: Collection[str], names: Sequence[Any], place: str) -> None:
        self._require(self._named, dict.fromkeys(found, 0), names, place)

    def unread_label(self, unused: Iterable[Any]) -> Any:
        labels = (name for name in unused if _fold(name) in ("label", "labels"))
        return None if "label" in self.chosen else next(labels, None)

    def _require(
        self, needed: Iterable[str], found: Mapping[str, int], names: Sequence[Any], place: str
    ) -> None:
        for role in needed:
            if role not in found:
                id_name = names[found["id"]] if "id" in found else None
                raise ValueError(
                    f"{place} has no column {self.chosen.get(role) or role!r} among "
                    f"{show(list(names))}. A table needs one row for each step of each sequence, "
                    "with id, step, confidence and prediction (or quality, or loss). "
                    f"Name your column with columns={{{role!r}: ...}}."
                    + (_advice_if_wide(names, id_name) if role in ("id", "step") else "")
                )

    def overlooked(self, unused: list[Any], settled: Collection[str], source: str) -> list[str]:
        """A sentence for each unused column that resembles a role that is not `settled`."""

        def cures(role: str, name: Any) -> tuple[str, str]:
            return f"pass columns={{{role!r}: {show(name)}}}", f"pass columns={{{role!r}: None}}"

        return overlooked(unused, {*settled, *self.chosen}, source, "column", cures)
