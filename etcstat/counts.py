"""What many candidate rules do on some traces, as the sums that a test reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from etcstat._base.arrays import Array, read_only
from etcstat._base.checks import RiskName, check_type, make_rng
from etcstat._checks.fit import check_whole_rows
from etcstat._checks.misread import refuse_misread
from etcstat._checks.order import check_order
from etcstat._checks.repeats import check_no_repeats
from etcstat._data.labels import n_unjudged
from etcstat._data.record import lengths_of, select_rows
from etcstat._guarantee.counting import OVERALL, count_unordered, share_read
from etcstat._guarantee.losses import losses_at
from etcstat._guarantee.risks import LABELS, Hypothesis, Risk, risk_of
from etcstat._guarantee.sample import Sample, exactly_summable, spread_over
from etcstat._guarantee.split import independent_rows
from etcstat._text.layout import plural, public_fields
from etcstat.pvalues._sums import Sums
from etcstat.rule import StoppingRule, as_rule
from etcstat.traces import Traces

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from etcstat._base.checks import Seed


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Counts:
    """What each of K candidates did on traces of T steps, with a row for each in the order given.

    Column t, counted from 0, covers the sequences that are cut short by step t + 1. The last column
    covers all sequences, also those that are read to their end.

    Attributes
    ----------
    halts : ndarray of int, shape (K, T)
        The number of those sequences. Where it is 0, the p-value is 1.
    losses, gains, squares : ndarray, shape (K, T)
        The sums of their positive losses, of their negative losses as a positive number, and of the
        squares of both. Only a net drop has gains. Each loss is rounded up, by less than 1e-7.
    promised : ndarray of bool, shape (K, T)
        The columns in which a candidate must pass for conditional control: all from its first
        finite threshold on, even those without a halt, and always the last. Its p-value is the
        largest among them. Marginal control tests the last column alone.
    time_used, cost_used : ndarray, shape (K,)
        As in `Evaluation`.
    risk_name : str
        The kind of risk that the losses measure.

    See Also
    --------
    count : Returns one.
    pvalues : Turns the sums into p-values.
    """

    halts: Array
    losses: Array
    gains: Array
    squares: Array
    promised: Array
    time_used: Array
    cost_used: Array
    risk_name: RiskName
    _rules: Sequence[StoppingRule]
    _sample: Sample

    def sequence_losses(self, candidate: int, column: int = -1) -> Array:
        """The loss of each sequence in ``halts[candidate, column]``; by default, of all.

        This is for the tests that read more than sums, such as `pvalues.mixture`.
        """
        rule, n_steps = self._rules[candidate], self.halts.shape[1]
        if not -n_steps <= column < n_steps:
            raise IndexError(f"column is {column}, but the columns are 0 to {n_steps - 1}.")
        step = column % n_steps + 1
        times = self._sample.scored_by(rule.scorer).halt_times(rule.thresholds)
        record = select_rows(self._sample.record, self._sample.rows)
        losses = exactly_summable(losses_at(record, self.risk_name, times)).astype(np.float64)
        if step == n_steps:
            return losses
        return losses[(times <= step) & (times < lengths_of(record))]

    def to_dict(self) -> dict[str, Any]:
        """The attributes, ready for `json.dumps`."""
        return public_fields(self)

    def __repr__(self) -> str:
        n_candidates, n_steps = self.halts.shape
        return (
            f"<Counts of the {LABELS[self.risk_name]} for {plural(n_candidates, 'candidate')}, "
            f"on {plural(len(self._sample), 'sequence')} of {plural(n_steps, 'step')}>"
        )


def count(
    candidates: Iterable[StoppingRule | ArrayLike],
    traces: Traces,
    risk: RiskName | None = None,
    *,
    seed: Seed = 0,
) -> Counts:
    """Add up the halts and losses of each candidate by step, as calibration does, and test nothing.

    Parameters
    ----------
    candidates : iterable of StoppingRule or of array_like
        Rules or vectors of thresholds, such as an array of shape (K, T), in any order. For a valid
        test, choose them without looking at `traces`.
    traces : Traces
        The test rows. With groups, one random sequence of each is counted, so that the losses are
        independent. A missing label or grade counts as the worst that it could be.
    risk : {"gap", "net", "disagreement", "custom"}, optional
        As for `calibrate`, whatever the rules themselves promise.
    seed : int, Generator or None, default 0
        For the draw from each group, which is the one that `certify` makes with this seed.

    See Also
    --------
    propose : Finds candidates on other sequences.
    certify : Counts candidates, and tests them in order.
    evaluate : Measures one rule in full.

    Examples
    --------
    >>> import etcstat
    >>> traces = etcstat.Traces([[0.9, 1.0], [0.6, 0.8]], [[1, 1], [0, 1]], [1, 1])
    >>> counts = etcstat.count([[0.8, 0.0], [0.5, 0.0]], traces)
    >>> counts.halts.tolist(), counts.losses.tolist()
    ([[1, 2], [2, 2]], [[0.0, 0.0], [1.0, 1.0]])
    >>> etcstat.pvalues.binomial(counts.losses, counts.halts, 0.1)
    array([[0.9 , 0.81],
           [0.99, 0.99]])
    """
    check_type(traces, "traces", Traces)
    rules, kind = _as_rules(candidates, traces), risk_of(traces, risk)
    _check_rows(traces, kind, seed)
    sample = independent_rows(traces, make_rng(seed), workers=1)
    promised = _promised(rules, traces.n_steps)

    places_by_scorer = defaultdict(list)
    for place, rule in enumerate(rules):
        places_by_scorer[id(rule.scorer)].append(place)
    sums = np.empty((len(Sums._fields), *promised.shape))
    spent = np.empty((2, len(rules)))
    for places in places_by_scorer.values():
        alike = [rules[place] for place in places]
        sums[:, places], spent[:, places] = _count_alike(alike, sample, kind)

    halts, losses, gains, squares = read_only(sums)
    time_used, cost_used = read_only(spent)
    return Counts(
        halts=read_only(halts.astype(np.int64)),
        losses=losses,
        gains=gains,
        squares=squares,
        promised=read_only(promised),
        time_used=time_used,
        cost_used=cost_used,
        risk_name=kind.name,
        _rules=rules,
        _sample=sample,
    )


def _count_alike(rules: Sequence[StoppingRule], sample: Sample, risk: Risk) -> tuple[Sums, Array]:
    """For rules on one score: their sums, and the (2, K) shares of the time and of the cost."""
    scored = sample.scored_by(rules[0].scorer)
    table = np.array([spread_over(rule.thresholds, sample.record.n_steps) for rule in rules])
    # No test is run. Naming this one spares the logarithms that only the mixture reads.
    hypothesis = Hypothesis(np.nan, "conditional", risk, risk.test(preferred=["adaptive"]))
    sums = count_unordered(scored, hypothesis, table)
    if (shares := share_read(scored.record, sums.n)) is not None:
        return sums, np.array([shares, shares])
    return sums, np.transpose([scored.time_and_cost(row, scored.halt_times(row)) for row in table])


def _promised(rules: Sequence[StoppingRule], n_steps: int) -> Array:
    """An open-ended rule also promises the steps past the longest row.

    Those have the counts of the last column but one, which is therefore tested in their place.
    """
    promised = np.zeros((len(rules), n_steps), bool)
    promised[:, OVERALL] = True
    for place, rule in enumerate(rules):
        if (first_step := rule.first_step) is None:
            continue
        if n_steps == 1:
            raise ValueError(
                f"candidates[{place}] can cut a longer sequence short, but traces has only one "
                "step, so no column could show what that loses. Record more steps, or use certify."
            )
        promised[place, min(first_step, n_steps - 1) - 1 :] = True
    return promised


def _as_rules(candidates: Any, traces: Traces) -> list[StoppingRule]:
    if not isinstance(candidates, Iterable) or isinstance(candidates, str | set | frozenset):
        raise TypeError(
            f"candidates must be an ordered collection of rules, not {type(candidates).__name__}. "
            "For one rule, pass [rule]."
        )
    rules = []
    for place, candidate in enumerate(candidates):
        if isinstance(candidate, Real):
            raise TypeError(
                f"candidates[{place}] is the number {candidate}, but a candidate has a threshold "
                "for each step. For one such vector, pass [thresholds]. For single thresholds, "
                "pass [[bar] * traces.n_steps for bar in grid]."
            )
        rules.append(as_rule(candidate, traces, f"candidates[{place}]"))
        check_whole_rows(rules[-1], traces)
    return rules


def _check_rows(traces: Traces, risk: Risk, seed: Seed) -> None:
    """Refuse rows whose sums some test of `pvalues` would misjudge."""
    refuse_misread(traces, reads_grades=risk.name != "disagreement")
    check_no_repeats(traces)
    if traces.groups is not None:
        check_order(traces, seed)
    if risk.signed and risk.integer_valued and traces.quality is not None and n_unjudged(traces):
        raise ValueError(
            "Some grades of traces are missing, which can hide gains, and not every test of a net "
            'drop allows for that. Add them with traces.with_labels, or pass risk="gap", or use '
            'certify with pvalue="betting".'
        )
