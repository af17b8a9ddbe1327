"""Labels that arrive on demand keep the promise only with one split, and a test that stays put."""

import numpy as np

from etcstat._base.checks import GuaranteeWarning, make_rng, warn
from etcstat._data.labels import change_more, is_final, n_unjudged, unjudged, without_labels
from etcstat._data.record import Record, select_rows
from etcstat._guarantee.procedure import Procedure, Wanted
from etcstat._guarantee.risks import Hypotheses
from etcstat.pvalues._significance import UsersTest
from etcstat.pvalues._sums import Sums

FEWEST_TO_TELL = 2
OF_FIRST_ROUND = 0.8  # So many of its rows have a label by then, unless the split has changed.


def warn_of_another_split(traces: Record, cause: str) -> None:
    if traces._asked is not None and n_unjudged(traces):
        _warn(cause)


def warn_if_asked_otherwise(traces: Record, procedure: Procedure, seed: int, now: Wanted) -> None:
    """Test rows are asked for only once the screening rows have their labels.

    Labels on ordinary rows, or on rows whose answer never changes, were chosen in some other way.
    """
    asked = ~unjudged(traces) if traces._asked is None else traces._asked
    if procedure.screening_rows is not None or asked[now.test_rows].sum() < FEWEST_TO_TELL:
        return
    if traces.predictions is None:
        were_asked = traces._asked is not None
    else:
        n_needless = is_final(select_rows(traces, asked)).all(axis=1).sum()
        were_asked = n_needless < FEWEST_TO_TELL and change_more(traces, asked)
    if not were_asked:
        return
    unasked = without_labels(traces, asked)
    first = procedure.labels_wanted(unasked, make_rng(seed), lambda *_: now.rows[:0])
    if now.are_screening or (first.are_screening and asked[first.rows].mean() < OF_FIRST_ROUND):
        _warn("a change of the seed, the options or the sequences since then")


def _warn(cause: str) -> None:
    warn(
        f"If rows_to_label chose these labels, {cause} voids the promise: it makes another split "
        "than they were chosen for. Call calibrate with the traces and options that asked for "
        "them.",
        GuaranteeWarning,
    )


def check_tests_are_fixed(hypotheses: Hypotheses, traces: Record, delta: float) -> None:
    if traces._asked is None and not n_unjudged(traces):
        return
    n, losses = np.repeat([30.0, 300.0], 30), np.tile(np.arange(30.0), 2)
    sums = Sums.of_integer_losses(n, losses, np.zeros(len(n)))
    for test in (one.test for one in hypotheses if isinstance(one.test, UsersTest)):
        if not np.array_equal(test.pvalues(sums, 0.1, delta), test.pvalues(sums, 0.1, delta)):
            raise ValueError(
                "pvalue gives other results for the same sums, so each look while labels arrive "
                "would be a fresh chance to pass. Draw its random numbers once, outside the "
                "function."
            )
