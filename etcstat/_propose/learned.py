"""The default proposer on a fitted score, with the plain confidence as its rival."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from etcstat._data.record import Record, replaced
from etcstat._guarantee.losses import losses_of
from etcstat._guarantee.risks import Hypothesis
from etcstat._guarantee.screening import CandidateSequence, Screening
from etcstat._learned.fit import Aim, fit_scorer
from etcstat._propose import auto
from etcstat._propose.forecast import needs_gains

# The learned list's share of the level. It is small if a claim covers only some rows, which leaves
# few losses to learn from, or if probes have a price, since only a plain rule can skip them.
USUAL_SHARE, SMALL_SHARE = 0.95, 0.15


def propose(screening: Screening) -> Sequence[CandidateSequence]:
    if len(record := screening.record) == 0:
        return []
    with np.errstate(under="ignore"):
        fit = fit_scorer(record, [_aim(screening, one) for one in screening.hypotheses])
    if fit is None:
        return auto.propose(screening)
    rescored = replace(
        screening, record=_always_probed(replaced(record, confidence=fit.out_of_fold))
    )
    has_subsets = any(h.label is not None or h.cohort is not None for h in screening.hypotheses)
    share = SMALL_SHARE if has_subsets or record.probe_cost is not None else USUAL_SHARE
    learned = [sequence._replace(scorer=fit.scorer) for sequence in _lists(rescored, share)]
    return [*learned, *_lists(screening, 1 - share)]


LEARNED = replace(auto.AUTO, name="learned", propose=propose)


def _always_probed(record: Record) -> Record:
    """A learned score reads every step, so its probes are just part of the cost of reading."""
    if record.cost is None or record.probe_cost is None:
        return record
    with np.errstate(invalid="ignore"):  # Padding may hold anything.
        cost = record.cost + record.probe_cost.cumsum(axis=-1)
    return replaced(record, cost=cost, probe_cost=None)


def _aim(screening: Screening, hypothesis: Hypothesis) -> Aim:
    record, members = screening.record, hypothesis.members(screening.record)
    members = np.ones(len(record), bool) if members is None else members
    losses = losses_of(record, hypothesis.risk.name)
    alpha, n_members = hypothesis.alpha, max(screening.n_test * members.mean(), 1)
    if needs_gains(hypothesis, n_members, screening.level):
        return Aim(losses, members, 0.0)
    # The fewer test rows a claim has, the further below alpha its risk must be to pass.
    margin = hypothesis.test.sigmas(screening.level) * np.sqrt((1 - alpha) / (alpha * n_members))
    return Aim(losses, members, alpha * max(1 - margin, 0.1))


def _lists(screening: Screening, share: float) -> list[CandidateSequence]:
    """The default's lists for this share of the level."""
    sequences = auto.propose(replace(screening, level=share * screening.level))
    return [sequence._replace(share=share * sequence.share) for sequence in sequences]
