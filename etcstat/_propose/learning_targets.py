"""What the fit aims at: how much each chosen cell counts as a safe stop, and as an unsafe one.

The chosen cells are one for each stage and row, so the arrays here are (stages, rows).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from etcstat._base.arrays import Array, at_last_step
from etcstat._data.record import Record, lengths_of

# Losses are rare, and changes of the answer tell where they lie. This is their share of the target.
CHANGE_SHARE = 0.35
MOST_PRICE = 100.0  # Of a claim's loss, in losses of the claim that can afford the most.

# The first fit stands in for the rule to come: a row stops about where its odds of a loss fall to
# this many times alpha. The second fit takes that rule into account this far.
STOPPING_ODDS, SOFTNESS, FORESIGHT = 4.0, 0.7, 0.7


class Aim(NamedTuple):
    """A claim, as the fit sees it."""

    losses: Array  # (n, T)
    members: Array  # (n,) booleans
    alpha: float  # The highest risk that is likely to pass.


def weights_now(record: Record, aims: Sequence[Aim], columns: Array) -> Array:
    """How much each chosen cell counts as safe and as unsafe. Each claim prices its own losses."""
    cells, changes = (np.arange(len(record)), columns), np.zeros(columns.shape, bool)
    if record.predictions is not None:
        changes = record.predictions[cells] != at_last_step(record.predictions, record.lengths)
        changes &= columns < lengths_of(record)
    losses = [aim.losses[cells] * aim.members.astype(np.float64) for aim in aims]
    lost, target = np.zeros((2, *columns.shape))
    for aim, signed, price in zip(aims, losses, _prices(aims, losses), strict=True):
        loss, changed = np.maximum(signed, 0), changes & aim.members & (signed >= 0)
        smooth = changed * (loss.sum() / changed.sum()) if changed.any() else loss
        lost += price * loss
        target += price * (CHANGE_SHARE * smooth + (1 - CHANGE_SHARE) * loss)
    # In units of a typical loss, the penalties mean the same for any scale of losses.
    unit = (lost**2).sum() / lost.sum() if lost.any() else 1.0
    return np.array([np.maximum(1 - target / unit, 0), target / unit])


def against_going_on(
    weights: Array, log_odds: Array, can_stop: Array, stage_widths: Array, alpha: float
) -> Array:
    """Discount a loss that going on would not avoid, and favour a stop that spares a long wait."""
    safe, unsafe = weights
    stops = can_stop * special.expit((log_odds + np.log(STOPPING_ODDS * alpha)) / SOFTNESS)
    wait, later_loss = can_stop * stage_widths[:, None].astype(float), np.zeros(stops.shape)
    for stage in range(len(stops) - 1, 0, -1):
        goes_on = 1 - stops[stage]
        wait[stage - 1] += goes_on * wait[stage]
        later_loss[stage - 1] = stops[stage] * unsafe[stage] + goes_on * later_loss[stage]
    wait *= (can_stop.sum(axis=1) / np.maximum(wait.sum(axis=1), 1))[:, None]
    foreseen = np.array([safe * wait, np.maximum(unsafe - later_loss, 0)])
    return FORESIGHT * foreseen + (1 - FORESIGHT) * weights


def _prices(aims: Sequence[Aim], losses: Sequence[Array]) -> Array:
    """What a loss costs each claim: more if it can afford few, and if it is the first to bind."""
    budgets = np.array([aim.alpha * max(aim.members.sum(), 1) for aim in aims])
    strains = np.array([np.maximum(loss, 0).sum() for loss in losses]) / budgets
    scarcities = np.minimum(budgets.max() / budgets, MOST_PRICE)
    return scarcities * (strains / (strains.max() or 1)) ** 2
