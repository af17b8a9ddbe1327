"""Evidence against a promise, and whether missing labels keep that evidence from being seen.

The alarm counts a missing label as the best that it could be, so without labels it stays silent. A
twin of its e-process counts each as it is likely to be. The twin never raises the alarm. It only
tells a check that passed from one that could not look.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.checks import RiskName
from etcstat._data.labels import is_final, n_unjudged
from etcstat._data.record import Record, replaced
from etcstat._guarantee.promise import Claim
from etcstat._measure.estimates import Outcomes, membership
from etcstat._monitor.e_process import EProcess, Watched, strongest


class Watch(NamedTuple):
    process: EProcess
    twin: EProcess  # The same object, until a label is missing.

    @classmethod
    def opened(cls, claims: Sequence[Claim], rule: Watched) -> Watch:
        return cls(process := EProcess.opened(claims, rule), process)

    def after(self, outcomes: Outcomes, claims: Sequence[Claim], level: float) -> Watch:
        process = self.process.after(outcomes, claims, level)
        is_same = self.twin is self.process and not n_unjudged(outcomes.record)
        twin = process if is_same else self.twin.after(outcomes, claims, level, _as_likely)
        return Watch(process, twin)

    def refusing(self, record: Record) -> Watch:
        process = self.process.refusing(record)
        return Watch(process, process if self.twin is self.process else self.twin.refusing(record))

    def is_blind(self, level: float) -> bool:
        """Whether there is no alarm, although the missing labels would likely raise one."""
        return self.process.alarm is None and self.twin.total >= 1 / level

    def lack(self, outcomes: Outcomes, claims: Sequence[Claim], level: float) -> str | None:
        """The cure, if this is blind and the latest sequences lack most labels that matter."""
        if not self.is_blind(level):
            return None
        return _lack(outcomes, claims[strongest(self.twin.staked).claim], np.True_)

    def lack_on_return(self, outcomes: Outcomes, claim: Claim) -> str | None:
        """The cure, if refused sequences still lack them. New ones beside them could hide that."""
        rows = self.process.waits_for(outcomes.record)
        return _lack(outcomes, claim, rows) if rows.any() else None


def _lack(outcomes: Outcomes, claim: Claim, rows: Array | np.bool_) -> str | None:
    assert claim.risk is not None
    members, unsure = membership(outcomes.record, claim)
    best, worst = outcomes.both_cases(claim.risk)
    lacking = rows & (unsure | (members & (best != worst)))
    needed = lacking | (rows & members & (_is_changed(outcomes) | unsure.any()))
    if 2 * lacking.sum() <= needed.sum():
        return None
    which = "all the sequences" if unsure.any() else "those whose answer stopping changes"
    return (
        f"traces lacks {lacking.sum():,} of the {needed.sum():,} labels that could show "
        f"whether the promise holds, and it may well not. Label {which}. If those are too "
        "many, take a random sample of the sequences first, and pass only that."
    )


def _as_likely(outcomes: Outcomes, claim: Claim, risk: RiskName) -> tuple[Array, Array, Array]:
    """A changed answer loses what the labelled ones lose, and the class is the final answer."""
    best, worst = outcomes.both_cases(risk)
    members, unsure = membership(outcomes.record, claim)
    known = worst[(best == worst) & _is_changed(outcomes)]
    if unsure.any():
        unlabelled = replaced(outcomes.record, labels=None, unlabelled=None)
        members = members | (unsure & membership(unlabelled, claim)[0])
    likely = (known.sum() + 1) / (len(known) + 1)  # With no label to go by, the worst.
    return np.clip(likely, best, worst), members, np.zeros_like(unsure)


def _is_changed(outcomes: Outcomes) -> Array:
    return ~is_final(outcomes.record)[np.arange(len(outcomes.record)), outcomes.halt_times - 1]
