"""Which column plays which role."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from etcstat._base.checks import warn
from etcstat._data.tables.messages import show
from etcstat._data.tables.spelling import clean

REQUIRED = ("id", "step", "confidence")
ROLES = (*REQUIRED, "prediction", "label", "group", "cost", "loss")

# Overlooking one of these changes what is certified: other words for it, and the consequence.
_EASILY_MISSED = {
    "label": (
        {"y", "ytrue", "true", "truth", "groundtruth", "gt", "gold", "target", "actual", "class"},
        "the risk is disagreement with the full-input prediction",
    ),
    "group": (set(), "all sequences count as independent"),
    "cost": (set(), "all steps cost the same"),
}


def _fold(name: object) -> str:
    return clean(str(name)).casefold()


def _plural(role: str) -> str:
    return role + ("es" if role.endswith("s") else "s")


def _resembles(name: str, role: str, synonyms: set[str]) -> bool:
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)]
    return any(role in word or {word, word.removesuffix("s")} & synonyms for word in words) or bool(
        get_close_matches(role, words, cutoff=0.8)
    )


class Roles:
    """The user's `columns` option, checked, and its match against a table's column names."""

    def __init__(self, columns: Mapping[str, str | None] | None) -> None:
        if not isinstance(columns, Mapping | None):
            raise TypeError("columns must map roles to column names, such as {'id': 'patient'}.")
        self.chosen = dict(columns or {})
        for role, name in self.chosen.items():
            if role not in ROLES:
                cure = (
                    f"The role comes first: {{{name!r}: {role!r}}}."
                    if name in ROLES
                    else f"The roles are {', '.join(ROLES)}."
                )
                raise ValueError(f"columns names an unknown role, {role!r}. {cure}")
            if name is None and role in REQUIRED:
                raise ValueError(f"columns cannot leave out {role!r}: every table needs it.")

        named = {role: _fold(name) for role, name in self.chosen.items() if name is not None}
        if "loss" in named and named.keys() & {"prediction", "label"}:
            raise ValueError("columns names a loss, which replaces prediction and label. Drop one.")
        if "label" in named and self.chosen["label"] == self.chosen.get("prediction"):
            raise ValueError("columns gives prediction and label the same column. Change one.")
        ignored = set(self.chosen)
        if "loss" in named:
            ignored |= {"prediction", "label"}
        elif named.keys() & {"prediction", "label"}:
            ignored.add("loss")
        self._named = named
        self._spellings = {role: [name] for role, name in named.items()} | {
            role: [name for name in (role, _plural(role)) if name not in named.values()]
            for role in ROLES
            if role not in ignored
        }

    def count_required(self, names: Iterable[str]) -> int:
        """How many of the roles that every table needs are among these names."""
        folded = set(map(_fold, names))
        return sum(not folded.isdisjoint(self._spellings[role]) for role in REQUIRED)

    def find(self, names: Sequence[Any], place: str) -> dict[str, int]:
        """The position of each role's column."""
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
        for role in (*REQUIRED, *self._named, "loss" if "loss" in found else "prediction"):
            if role not in found:
                raise ValueError(
                    f"{place} has no column {self.chosen.get(role) or role!r} among "
                    f"{show(list(names))}. A table needs one row for each step of each sequence, "
                    "with id, step, confidence and prediction (or loss). "
                    f"Name your column with columns={{{role!r}: ...}}."
                )
        if "loss" in found:
            found.pop("label", None)
        return found

    def warn_of_near_misses(self, names: Sequence[Any], found: dict[str, int], place: str) -> None:
        unused = [name for i, name in enumerate(names) if i not in found.values()]
        for role, (synonyms, consequence) in _EASILY_MISSED.items():
            if role in found or role in self.chosen or (role == "label" and "loss" in found):
                continue
            if near := [show(name) for name in unused if _resembles(str(name), role, synonyms)]:
                warn(
                    f"{place} has no column {role!r}, so {consequence}. If {near[0]} is that "
                    f"column, pass columns={{{role!r}: {near[0]}}}; if not, "
                    f"columns={{{role!r}: None}}."
                )
