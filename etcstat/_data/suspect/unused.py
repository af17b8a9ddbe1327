"""Columns and arrays that were not read, but whose names suggest that they should have been."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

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
}
EASILY_MISSED = tuple(_EASILY_MISSED)


def near_misses(unused: Iterable[Any], absent: Iterable[str]) -> list[tuple[str, Any, str]]:
    """Each absent role that an unused name resembles, that name, and the consequence."""
    found = []
    for role in absent:
        synonyms, consequence = _EASILY_MISSED[role]
        if near := [name for name in unused if _resembles(str(name), role, synonyms)]:
            found.append((role, near[0], consequence))
    return found


def _resembles(name: str, role: str, synonyms: set[str]) -> bool:
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)]
    if role == "length" and {"prompt", "text", "wave", "wavelength"}.intersection(words):
        return False
    forms = {*words, *(word.removesuffix("s") for word in words), "".join(words)}
    return any(role in word or word in synonyms for word in forms) or bool(
        get_close_matches(role, words, cutoff=0.8)
    )
