"""What a learned rule uses, whether learning won, and which class pays for it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from etcstat._learned.scorer import Scorer
from etcstat._text.layout import plural

if TYPE_CHECKING:
    from etcstat.certificate import Certificate

_FEATURES = {
    "level": "the confidence",
    "trend": "its recent course",
    "held": "how long the answer has held",
    "predicted": "the predicted class",
}


class Neglect(NamedTuple):
    """A class whose risk on the test rows lies far above alpha."""

    label: Any
    n_rows: int
    risk: float


def uses(certificate: Certificate) -> str | None:
    scorer, rival = certificate.rule.scorer, certificate.notes.rival
    if certificate.method != "learned":
        return None if scorer is None else _learned_score(scorer)
    spent = (
        f"spend {rival or 0:.0%} of the cost"
        if certificate.notes.costs
        else f"read {rival or 0:.0%} of the input"
    )
    if scorer is not None:
        against = "" if rival is None else f": the best plain rule that passed would {spent}"
        return f"{_learned_score(scorer)} Learning won{against}."
    if rival is None:
        return "only the latest confidence. Learning did not win: no learned rule was certified."
    return (
        "only the latest confidence. Learning did not win: the best learned rule that passed "
        f"would {spent}."
    )


def neglects(certificate: Certificate) -> str | None:
    if (neglect := certificate.notes.neglect) is None:
        return None
    return (
        f"class {neglect.label!r}: among its {plural(neglect.n_rows, 'test sequence')}, the "
        f"{certificate.notes.checks[0].risk.label} is {neglect.risk:.2g}. A promise about all "
        "sequences lets a learned rule give up on a rare class. To protect it, pass "
        f"also=[etcstat.Claim(alpha, label={neglect.label!r})] with the alpha that it can bear."
    )


def _learned_score(scorer: Scorer) -> str:
    *others, last = [_FEATURES[name] for name in scorer.uses] or ["the step"]
    listed = f"{', '.join(others)} and {last}" if others else last
    call = "confidence, prediction" if scorer.needs_predictions else "confidence"
    return f"a score learned from {listed}. Live, call should_stop({call}) on a rule.stream()."
