"""What it costs to stop each sequence at each step, for each kind of risk."""

import numpy as np

from etcstat._base.arrays import Array, at_last_step, row_chunks, within
from etcstat._base.checks import check_choice
from etcstat._base.options import RISK_NAMES, RiskName
from etcstat._base.record import Record


def resolve_risk(record: Record, risk: RiskName | None) -> RiskName:
    """The risk that was asked for, or the default, if this record can measure it."""
    available: tuple[RiskName, ...]
    if record.custom_losses is not None:
        available, reason = ("custom",), "have their own losses and no predictions"
    elif record.predictions is None:
        available, reason = ("gap", "net"), "have a quality, and no predictions or losses"
    elif record.labels is None and record.quality is None:
        available, reason = ("disagreement",), "have no labels and no losses of their own"
    else:
        available, reason = ("gap", "net", "disagreement"), "are not from Traces.from_losses"
    if risk is not None and check_choice(risk, "risk", RISK_NAMES) not in available:
        raise ValueError(
            f"risk={risk!r} cannot be measured, because the traces {reason}. "
            f"Use other traces, or pass risk={available[0]!r}."
        )
    return risk or available[0]


def losses_of(record: Record, risk: RiskName, *, best_case: bool = False) -> Array:
    """The (n, T) losses: int8 if they are whole, and 0 at the last step and in the padding.

    A missing label counts as the worst that it could be, or with `best_case` as the best.
    """
    if record.custom_losses is not None:
        losses = record.custom_losses.astype(
            np.int8 if record.binary else record.custom_losses.dtype
        )
    elif record.quality is not None and risk != "disagreement":
        quality = record.quality.astype(np.int8 if record.binary else np.float64)
        losses = at_last_step(quality, record.lengths)[:, None] - quality
        if risk == "gap":
            np.maximum(losses, 0, out=losses)
    else:
        losses = _from_answers(record, risk, best_case)
    if record.lengths is not None:
        for rows in row_chunks(losses):
            losses[rows][~within(record.lengths[rows], record.n_steps)] = 0
    return losses


def _from_answers(record: Record, risk: RiskName, best_case: bool) -> Array:
    """Only an answer that differs from the full input's can lose or gain."""
    predictions, labels = record.predictions, record.labels
    assert predictions is not None
    final = at_last_step(predictions, record.lengths)
    losses = (predictions != final[:, None]).view(np.int8)
    if risk == "disagreement":
        return losses
    assert labels is not None
    wrong = final != labels
    if record.unlabelled is not None:
        wrong &= ~record.unlabelled
        if best_case:
            losses[record.unlabelled] *= -1 if risk == "net" else 0
    rows = np.flatnonzero(wrong)
    losses[rows] = -(predictions[rows] == labels[rows, None]).view(np.int8) if risk == "net" else 0
    return losses
