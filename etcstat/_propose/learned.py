"""The default proposer on a fitted score, with the plain confidence as its rival."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from etcstat._data.record import Record, replaced, whole_cost
from etcstat._guarantee.losses import losses_of
from etcstat._guarantee.risks import Hypotheses, Hypothesis
from etcstat._guarantee.screening import CandidateSequence, Screening
from etcstat._learned.fit import Aim, fit_scorer
from etcstat._propose import auto

SHARE_PER_GAIN = 8.0  # How fast the learned list's share grows as its forecast cost falls.


class Leaning(NamedTuple):
    """The learned list's share of the level if the forecasts are even, and its bounds."""

    even: float
    least: float
    most: float


# The learned list usually gets the larger share, since out-of-fold scores understate the fit.
# The plain list gets it if a claim covers only some rows, which leaves few losses to learn from.
# It also does if probes have a price, since only a plain rule can skip them.
OVERALL, HANDICAPPED = Leaning(1.5, 0.5, 0.95), Leaning(0.15, 0.05, 0.85)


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
    share = _learned_share(screening, rescored)
    learned = [sequence._replace(scorer=fit.scorer) for sequence in _lists(rescored, share)]
    return [*learned, *_lists(screening, 1 - share)]


LEARNED = replace(auto.AUTO, name="learned", propose=propose)


def _learned_share(plain: Screening, rescored: Screening) -> float:
    """More for the list that is forecast to be cheaper, but always some for the other."""
    before, after = (max(auto.expected_cost(rows), 1e-9) for rows in (plain, rescored))
    is_handicapped = _has_subsets(plain.hypotheses)
    if plain.record.probe_cost is not None:  # The two forecasts are shares of different wholes.
        rows, is_handicapped = np.arange(len(plain.record)), True
        plain_whole, whole = (whole_cost(one.record, rows).sum() for one in (plain, rescored))
        after *= whole / plain_whole if plain_whole > 0 else 1
    even, least, most = HANDICAPPED if is_handicapped else OVERALL
    share = float(np.clip(even + SHARE_PER_GAIN * np.log(before / after), least, most))
    return round(share * 20) / 20  # Few distinct levels, since each needs its own critical counts.


def _always_probed(record: Record) -> Record:
    """A learned score reads every step, so its probes are just part of the cost of reading."""
    if record.cost is None or record.probe_cost is None:
        return record
    with np.errstate(invalid="ignore"):  # Padding may hold anything.
        cost = record.cost + record.probe_cost.cumsum(axis=-1)
    return replaced(record, cost=cost, probe_cost=None)


def _has_subsets(hypotheses: Hypotheses) -> bool:
    return any(one.label is not None or one.cohort is not None for one in hypotheses)


def _aim(screening: Screening, hypothesis: Hypothesis) -> Aim:
    record, members = screening.record, hypothesis.members(screening.record)
    members = np.ones(len(record), bool) if members is None else members
    # The fewer test rows a claim has, the further below alpha its risk must be to pass.
    alpha, n_members = hypothesis.alpha, max(screening.n_test * members.mean(), 1)
    margin = hypothesis.test.sigmas(screening.level) * np.sqrt((1 - alpha) / (alpha * n_members))
    return Aim(losses_of(record, hypothesis.risk.name), members, alpha * max(1 - margin, 0.1))


def _lists(screening: Screening, share: float) -> list[CandidateSequence]:
    """The default's lists for this share of the level."""
    sequences = auto.propose(replace(screening, level=share * screening.level))
    return [sequence._replace(share=share * sequence.share) for sequence in sequences]
