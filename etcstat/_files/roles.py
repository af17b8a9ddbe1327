"""Which column of a table, or array of an archive, plays which role."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, show
from etcstat._data.spelling import clean

REQUIRED = ("id", "step", "confidence")
PER_SEQUENCE = ("label", "group", "cohort")
ROLES = (*REQUIRED, "prediction", *PER_SEQUENCE, "cost", "probe_cost", "quality", "loss")

# A column that is read only to see whether sequences share its values.
QUESTION = "question"
UNWEIGHTED = "the promise is about this sample's mix, and not about the weighted one"

_QUESTION = re.compile(r"(q|question|problem|prompt|query|doc|document|item)[ _-]?(idx?|text)?")
_WEIGHT = re.compile(r"(sample|sampling|row|case|instance|importance|survey)?[ _-]?weights?")
_NUMBERED = re.compile(r"(.*?)([ _.-]?)\d+")

# For each role: other words for it, and what follows from overlooking it.
_EASILY_MISSED = {
    "label": (
        {"y", "ytrue", "true", "truth", "groundtruth", "gt", "gold", "target", "actual", "class"},
        "the risk is disagreement with the full-input prediction",
    ),
    "length": (
        {"len", "lens", "seqlen", "nsteps", "mask", "pad", "padded", "padding"},
        "any padding counts as data",
    ),
    "group": (
        {"patient", "subject", "participant", "speaker", "user", "session", "cluster", "grp"},
        "all sequences count as independent",
    ),
    "cost": (set(), "all steps cost the same"),
    "weight": (set(), "all sequences count alike"),
}
EASILY_MISSED = tuple(_EASILY_MISSED)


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


class Roles:
    """The user's `columns` option, checked, and its match against a table's column names."""

    def __init__(
        self, columns: Mapping[str, str | None] | None, *, awaits_labels: bool = False
    ) -> None:
        self.awaits_labels = awaits_labels  # Then an empty label column is no surprise.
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
        self._spellings = {role: [name] for role, name in named.items()} | {
            role: [name for name in _usual_names(role) if name not in named.values()]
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
            unused = (i for i in range(len(names)) if i not in found.values())
            if (index := next((i for i in unused if is_question(names[i])), None)) is not None:
                found[QUESTION] = index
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
        absent = [role for role in EASILY_MISSED if role not in settled and role not in self.chosen]
        sentences = []
        for role, name, consequence in near_misses(unused, absent):
            if role == "length":
                doubt = f"{source} has equally long sequences, so {consequence}. If {show(name)} "
                cure = "shows where they end, end each sequence at its own last step"
            elif role == "weight":
                doubt = f"{source} may have weights, but {consequence}. If {show(name)} "
                cure = f"holds them, {UNWEIGHTED}"
            else:
                doubt = f"{source} has no column {role!r}, so {consequence}. If {show(name)} "
                cure = f"is that column, pass columns={{{role!r}: {show(name)}}}"
            sentences.append(f"{doubt}{cure}; if not, pass columns={{{role!r}: None}}.")
        return sentences


def near_misses(unused: Iterable[Any], absent: Iterable[str]) -> list[tuple[str, Any, str]]:
    """Each absent role that an unused name resembles, that name, and the consequence."""
    found = []
    for role in absent:
        synonyms, consequence = _EASILY_MISSED[role]
        if near := [name for name in unused if _resembles(str(name), role, synonyms)]:
            found.append((role, near[0], consequence))
    return found


def is_question(name: Any) -> bool:
    return bool(_QUESTION.fullmatch(_fold(name)))


def shared_question(questions: Array, name: Any, source: str) -> str | None:
    """With one for each sequence. A few repeats may be chance, and a few values templates."""
    if not 3 < (n_distinct := len(np.unique(questions))) <= 0.8 * len(questions):
        return None
    return (
        f"{source} has {len(questions):,} sequences for {n_distinct:,} values of {show(name)}, but "
        "no groups, so all count as independent."
    )


def _resembles(name: str, role: str, synonyms: set[str]) -> bool:
    if role == "weight":
        return bool(_WEIGHT.fullmatch(_fold(name)))
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)]
    if role == "length" and {"prompt", "text", "wave", "wavelength"}.intersection(words):
        return False
    forms = {*words, *(word.removesuffix("s") for word in words), "".join(words)}
    return any(role in word or word in synonyms for word in forms) or bool(
        get_close_matches(role, words, cutoff=0.8)
    )
