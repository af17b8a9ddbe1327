"""Columns of a table, or arrays of an archive, that are left unread but may be meant to be read."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from difflib import get_close_matches
from hashlib import blake2b
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, show
from etcstat._data.identity import name_text
from etcstat._data.record import Record
from etcstat._data.spelling import clean

_QUESTION = re.compile(r"(q|question|problem|prompt|query|doc|document|item)[ _-]?(idx?|text)?")
_SOURCES = ("patient", "subject", "participant", "speaker", "user", "session", "cluster", "grp")
_SOURCE = re.compile(rf"({'|'.join(_SOURCES)}|group)s?[ _.-]?(ids?|idx|no|nr|num|number|name|key)?")
_WEIGHT = re.compile(r"(sample|sampling|row|case|instance|importance|survey)?[ _-]?weights?")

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
        set(_SOURCES),
        "all sequences count as independent",
    ),
    "cost": (set(), "all steps cost the same"),
    "weight": (set(), "all sequences count alike"),
}

# For a role and a name: how to have that name read in the role, and how to say that it has none.
Cures = Callable[[str, Any], tuple[str, str]]


def overlooked(
    unused: Sequence[Any], settled: Collection[str], source: str, noun: str, cures: Cures
) -> list[str]:
    """A sentence for each role that is not `settled`, but that an unused name resembles."""
    sentences = []
    for role, (synonyms, consequence) in _EASILY_MISSED.items():
        name = next((name for name in unused if _resembles(str(name), role, synonyms)), None)
        if role in settled or name is None:
            continue
        read, dismiss = cures(role, name)
        lack, meaning = f"has no {noun} for the {role}", f"is that {noun}"
        if role == "weight":
            lack, meaning = "may have weights that are not used", "holds them"
            read = "the promise is about this sample's mix, and not about the weighted one"
        elif role == "length" and noun == "column":
            lack, meaning = "has equally long sequences", "shows where they end"
            read = "end each sequence at its own last step"
        doubt = f"{source} {lack}, so {consequence}."
        sentences.append(f"{doubt} If {show(name)} {meaning}, {read}; if not, {dismiss}.")
    return sentences


def other_quality(values: Array | None, source: str, *, has_labels: bool) -> str | None:
    """Why the (n, T) `values` beside predictions are no grades, but such as a signal's quality."""
    if has_labels:
        return f"{source} has labels, so its quality is not read."
    if values is None or values.dtype.kind not in "biuf" or ((values < 0) | (values > 1)).any():
        return f"{source} has no grades from 0 to 1, so its quality is not read."
    return None


def names_a_source(name: Any) -> bool:
    """Whether a column or an array of this name may tell which sequences belong together."""
    text = clean(str(name)).casefold()
    return bool(_SOURCE.fullmatch(text) or _QUESTION.fullmatch(text))


def refuse_shared_values(values: Array, name: Any, source: str) -> None:
    """With one of `values` for each sequence. Only the user knows why they repeat."""
    n_distinct = len(np.unique(values))
    if n_distinct == len(values):
        return
    # Among questions, a few repeats are chance, and a few values are templates.
    if _QUESTION.fullmatch(clean(str(name)).casefold()) and not 3 < n_distinct <= 0.8 * len(values):
        return
    raise ValueError(
        f"{source} has {len(values):,} sequences for {n_distinct:,} values of {show(name)}, so say "
        "how they were collected. If each sequence was drawn on its own from the live traffic, "
        "where popular values recur by nature, pass columns={'group': None}: groups would break "
        "the promise for that traffic. If the values were chosen first, and several sequences were "
        f"taken from each, they are not independent: pass columns={{'group': {name!r}}}."
    )


def as_unread_groups(columns: Mapping[Any, Sequence[Any]]) -> Array | None:
    """For each sequence, a line for each of these columns in which it has a value."""

    def line(name: Any, value: Any) -> str:
        if value is None or value != value:
            return ""
        digest = blake2b(name_text(value), digest_size=8).hexdigest()
        return f"{clean(str(name)).casefold()}\t{digest}\n"

    lines = [[line(name, value) for value in values] for name, values in columns.items()]
    return np.array(list(map("".join, zip(*lines, strict=True)))) if lines else None


def refuse_shared_across_parts(joined: Record) -> None:
    """Each day's file may have a patient only once."""
    if joined._unread_groups is None:
        return
    by_name = defaultdict(list)
    for line in "".join(joined._unread_groups.tolist()).splitlines():
        name, _, digest = line.rpartition("\t")
        by_name[name].append(digest)
    for name, digests in by_name.items():
        refuse_shared_values(np.array(digests), name, "The join of the files")


def _resembles(name: str, role: str, synonyms: set[str]) -> bool:
    if role == "weight":
        return bool(_WEIGHT.fullmatch(clean(name).casefold()))
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)]
    if role == "length" and {"prompt", "text", "wave", "wavelength"}.intersection(words):
        return False
    forms = {*words, *(word.removesuffix("s") for word in words), "".join(words)}
    return any(role in word or word in synonyms for word in forms) or bool(
        get_close_matches(role, words, cutoff=0.8)
    )
