"""What it costs to stop each sequence at each step, for each kind of risk."""

from collections.abc import Callable

import numpy as np

from etcstat._base.arrays import Array, at_last_step, row_chunks, within
from etcstat._base.checks import RISK_NAMES, RiskName, check_choice
from etcstat._data.labels import filled
from etcstat._data.record import Record

_WHY_ONLY: dict[tuple[RiskName, ...], str] = {
    ("custom",): "have their own losses and no predictions",
    ("gap", "net"): "have a quality, and no predictions or losses",
    ("disagreement",): "have no labels and no losses of their own",
    ("gap", "net", "disagreement"): "are not from Traces.from_losses",
}


def measurable_risks(record: Record) -> tuple[RiskName, ...]:
    """The default comes first."""
    if record.custom_losses is not None:
        return ("custom",)
    if record.predictions is None:
        return "gap", "net"
    if record.labels is None and record.quality is None:
        return ("disagreement",)
    return "gap", "net", "disagreement"


def resolve_risk(record: Record, risk: RiskName | None) -> RiskName:
    """The risk that was asked for, or the default, if this record can measure it."""
    available = measurable_risks(record)
    if risk is not None and check_choice(risk, "risk", RISK_NAMES) not in available:
        raise ValueError(
            f"risk={risk!r} cannot be measured, because the traces {_WHY_ONLY[available]}. "
            f"Use other traces, or pass risk={available[0]!r}."
        )
    return risk or available[0]


def losses_of(record: Record, risk: RiskName, *, best_case: bool = False) -> Array:
    """The (n, T) losses: int8 if they are whole, and 0 at the last step and in the padding.

    A missing label or grade counts as the worst that it could be, or with `best_case` as the best.
    """
    losses = _losses(record, risk, lambda values: values, best_case)
    if record.lengths is not None:
        for rows in row_chunks(losses):
            losses[rows][~within(record.lengths[rows], losses.shape[1])] = 0
    return losses


def losses_at(record: Record, risk: RiskName, times: Array, *, best_case: bool = False) -> Array:
    """The (n,) losses for stopping each row at its step in `times`, counted from 1."""
    cells = np.arange(len(record)), times - 1
    return _losses(record, risk, lambda values: values[cells][:, None], best_case)[:, 0]


def is_open_at(record: Record, risk: RiskName, times: Array) -> Array:
    """The mask of the rows whose loss at those steps depends on a missing label or grade."""
    return losses_at(record, risk, times) != losses_at(record, risk, times, best_case=True)


def _losses(
    record: Record, risk: RiskName, pick: Callable[[Array], Array], best_case: bool
) -> Array:
    """The losses in the cells that `pick` takes from an (n, T) array."""
    if record.custom_losses is not None:
        values = pick(record.custom_losses)
        return values.astype(np.int8 if record.binary else values.dtype)
    if record.quality is not None and risk != "disagreement":
        quality = filled(record, early=1, last=0) if best_case else record.quality
        final = at_last_step(quality, record.lengths)
        final = final.astype(np.int8 if record.binary else np.float64)
        drop = final[:, None] - pick(quality)
        return drop if risk == "net" else np.maximum(drop, 0)

    assert record.predictions is not None
    answers, final = pick(record.predictions), at_last_step(record.predictions, record.lengths)
    losses = (answers != final[:, None]).view(np.int8)  # Only a changed answer can lose or gain.
    if risk == "disagreement":
        return losses
    assert record.labels is not None
    ends_wrong = final != record.labels
    if record.unlabelled is not None:
        ends_wrong &= ~record.unlabelled
        if best_case:
            losses[record.unlabelled] *= -1 if risk == "net" else 0
    (rows,) = ends_wrong.nonzero()
    if risk == "net":
        gains = answers[rows] == record.labels[rows, None]
        losses[rows] = -gains.view(np.int8)
    else:
        losses[rows] = 0
    return losses
