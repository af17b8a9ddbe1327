"""Ask for only the labels that a calibration needs."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.checks import (
    Control,
    MethodName,
    RiskName,
    check_alpha,
    check_type,
    make_rng,
)
from etcstat._checks.asked import warn_if_asked_otherwise
from etcstat._data.labels import unjudged, with_blank_labels
from etcstat._guarantee.asking import rows_in_the_way
from etcstat._guarantee.promise import Claim, as_claims
from etcstat.calibration import check_rows, procedure_for
from etcstat.pvalues._significance import TestChoice
from etcstat.traces import Traces

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def rows_to_label(
    traces: Traces,
    *,
    alpha: float,
    delta: float = 0.01,
    control: Control = "conditional",
    method: MethodName = "auto",
    risk: RiskName | None = None,
    also: Iterable[Claim] = (),
    screening: Traces | None = None,
    grid: ArrayLike | None = None,
    pvalue: TestChoice | None = None,
    seed: int = 0,
    workers: int = 1,
) -> Array:
    """The rows whose labels, or grades, `calibrate` needs next. Empty when it needs no more.

    Add the labels with `Traces.with_labels`, and ask again. You may stop at any point, also within
    a round: a missing label counts as the worst that it could be, so the promise stays the same.

    Parameters
    ----------
    traces : Traces
        With no labels, with some, or with some grades missing.
    alpha, delta, control, method, risk, also, screening, grid, pvalue, seed, workers
        As for `calibrate`. The options, the seed and the sequences must be the same from the first
        call to the calibration, or the promise is void. The default `risk` is "gap". A claim about
        a class needs every label, and no row of `screening` is asked for.

    Returns
    -------
    ndarray of int
        Row numbers.

    See Also
    --------
    Traces.with_labels : Adds the answers.

    Examples
    --------
    >>> import etcstat
    >>> known = etcstat.datasets.fashion_mnist()
    >>> traces = etcstat.Traces(known.confidence, known.predictions)
    >>> while len(rows := etcstat.rows_to_label(traces, alpha=0.02)):
    ...     traces = traces.with_labels(rows, known.labels[rows])
    >>> bool(traces.unlabelled.mean() > 0.9)
    True
    """
    check_type(traces, "traces", Traces)
    if not isinstance(seed, Integral):
        raise TypeError(
            f"seed must be an integer, the same in every round, not {seed!r}. For a random one, "
            "draw it once: seed = secrets.randbits(53)."
        )
    if traces.custom_losses is not None:
        raise ValueError(
            "traces have their own losses, so there is nothing to label. To be asked for grades, "
            "use Traces.from_quality, with None for those that are missing."
        )
    has_no_labels, claims = traces.labels is None and traces.quality is None, as_claims(also)
    if has_no_labels:
        traces = with_blank_labels(traces)
    by_class = traces.unlabelled is not None and any(claim.label is not None for claim in claims)
    procedure = procedure_for(
        traces,
        check_alpha(alpha),
        delta,
        control,
        risk,
        () if by_class else claims,
        method=method,
        screening=screening,
        grid=grid,
        pvalue=pvalue,
        workers=workers,
    )
    check_rows(traces, procedure, seed)
    if by_class:
        return np.flatnonzero(unjudged(traces))
    wanted = procedure.labels_wanted(traces, make_rng(seed), rows_in_the_way)
    warn_if_asked_otherwise(traces, procedure, int(seed), wanted)
    if has_no_labels and len(wanted.rows) == 0 and procedure.needs_labels:
        return wanted.test_rows[:1]  # Without any label, `calibrate` would not know this risk.
    return wanted.rows
