"""What else the data show of a calibration: what limits it, and signs that it will mislead.

All of this changes a certificate's words, and never its rule.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from etcstat._base.arrays import Array, at_last_step, row_chunks, within
from etcstat._base.checks import DataWarning, RiskName, warn
from etcstat._data.labels import are_selected, representative
from etcstat._data.names import blank_of, is_missing
from etcstat._data.record import Record, evenly_spaced, lengths_of, select_rows
from etcstat._guarantee.counting import Counted, promised_columns
from etcstat._guarantee.fixed_sequence import FixedSequenceResult
from etcstat._guarantee.losses import losses_of
from etcstat._guarantee.procedure import Calibration
from etcstat._guarantee.promise import Claim, classes_of
from etcstat._guarantee.risks import Hypotheses, Hypothesis, allow_no_drop, are_marginal
from etcstat._guarantee.sample import Costs
from etcstat._learned.scorer import can_be_class
from etcstat._propose.auto import alternatives
from etcstat.pvalues._binomial import binomial_cdf
from etcstat.pvalues._sums import Sums, fields_of, sums_from

SAVES_LITTLE = 0.8  # Above this share of the cost, the certificate looks for what would save more.
GROWTHS = 1.05 ** np.arange(1, 96)  # Up to a hundred times the rows.
NEGLECT_FACTOR = 3  # A class's risk must be this many times alpha to be worth a word,
NEGLECT_FALSE_ALARMS = 0.001  # and too high to be chance.

INSPECTED_ROWS, INSPECTED_STEPS = 1000, 8
WRONG_WAY_SIGMAS = 4.0
FEWEST_OF_A_CLASS, FEWEST_FOR_A_SCALE = 5, 100

_MAX_COUNTED_CLASS = 2**16

Suspicion: TypeAlias = Literal["no losses", "one class", "backwards"]


class ClaimSums(NamedTuple):
    """The raw sums of one claim at its tested steps. `Evidence` is their public form."""

    hypothesis: Hypothesis
    level: float
    steps: Array
    sums: Sums

    @property
    def pvalues(self) -> Array:
        return self.hypothesis.test.pvalues(self.sums, self.hypothesis.alpha, self.level)


def claims_tested(
    hypotheses: Hypotheses, level: float, candidate: Counted | None
) -> list[ClaimSums]:
    if candidate is None:
        return []
    thresholds, claims = candidate.thresholds[0], []
    for hypothesis, sums in zip(hypotheses, candidate.sums, strict=True):
        width = sums.n.shape[1]
        promised = promised_columns(thresholds, hypothesis.control, width)
        steps = np.flatnonzero(promised) + 1 + max(len(thresholds) - width, 0)
        claims.append(ClaimSums(hypothesis, level, steps, sums.at((0, promised))))
    return claims


class Neglect(NamedTuple):
    """A class whose risk on the test rows lies far above alpha."""

    label: Any
    n_rows: int
    risk: float


class Limit(NamedTuple):
    """The test of a candidate that had the largest p-value."""

    number: int  # Of its claim, where 0 is the main promise.
    claim: Claim
    step: int | None  # None for the overall risk.
    halts: int
    losses: float
    gains: float
    halts_needed: int | None  # If these are too few even without a loss.
    losses_allowed: int | None  # For whole losses. It is -1 if there are too few gains.
    upper_bound: float | None  # For others.


class Shortfall(NamedTuple):
    """A claim with too few test rows for any rule to pass."""

    claim: Claim
    had: int
    needed: int
    n_to_record: int


@dataclass(frozen=True, kw_only=True)
class CertificateNotes:
    """What a certificate's sentences need beside its public fields. It holds no row."""

    hypotheses: Hypotheses
    level: float
    alpha_is_found: bool
    passed: Sequence[ClaimSums]
    failed: Sequence[ClaimSums]
    members: tuple[int, ...]  # For each claim, the test rows that it covers.
    rows_per_test_row: float  # Of the sequences, or groups, that the test rows were split from.
    costs: Costs | None
    cost_set_aside: float | None
    graded: bool  # Whether answers have a fractional quality.
    suspicion: Suspicion | None
    wants_advice: bool
    alternatives: Mapping[str, float]  # What other options would likely spend.
    rival: float | None  # What the best rule of the other kind, learned or plain, would spend.
    neglect: Neglect | None
    lacks: str  # What a sequence may be missing: "label" or "grade".
    labels_wanted: int | None = None  # By the next round of asking, if that is known.
    screening_is_open: bool = False  # Whether those would be of screening rows.

    def shortfall(self, method: str) -> Shortfall | None:
        # Once the rows suffice for them, single thresholds are tested on all of them.
        tests_all = are_marginal(self.hypotheses) and not allow_no_drop(self.hypotheses)
        tests_all &= method in ("auto", "learned")
        for hypothesis, had in zip(self.hypotheses, self.members, strict=True):
            rows_per_row = self.rows_per_test_row
            if tests_all:
                had, rows_per_row = round(had * rows_per_row), 1
            if had < (needed := _fewest_halts(hypothesis, self.level)):
                more = math.ceil((needed - had) * rows_per_row)
                return Shortfall(hypothesis.claim, had, needed, more)
        return None

    def rows_wanted(self, number: int) -> float | None:
        """How many more of this claim's rows, if like these, would let the failed candidate pass.

        It is inf if no likely number would, and None if there is nothing to judge by.
        """
        hypothesis, level, _, sums = self.failed[number]
        if self.members[number] == 0 or not sums.n.all():
            return None
        n, losses, gains, *others = (field * GROWTHS[:, None] for field in fields_of(sums))
        grown = sums_from([np.floor(n), losses, gains, *others])
        if hypothesis.risk.integer_valued:
            grown = Sums.of_integer_losses(grown.n, np.floor(losses), np.floor(gains))
        enough = hypothesis.test.passes(grown, hypothesis.alpha, level).all(axis=1)
        if not enough.any():
            return math.inf
        had = self.members[number] * self.rows_per_test_row
        return math.ceil(had * (GROWTHS[enough.argmax()] - 1))


def limit_of(claims: Sequence[ClaimSums]) -> Limit:
    pvalues = [claim.pvalues for claim in claims]
    number = int(np.argmax([values.max() for values in pvalues]))
    column = int(pvalues[number].argmax())
    hypothesis, level, steps, sums = claims[number]
    halts, losses, gains = int(sums.n[column]), sums.loss_sum[column], sums.gain_sum[column]
    needed, allowed, bound = _fewest_halts(hypothesis, level), None, None
    if hypothesis.risk.integer_valued:
        allowed = _most_losses(hypothesis, level, halts, int(gains))
        too_few = allowed < 0 and hypothesis.alpha > 0
    else:
        bound = float(hypothesis.test.upper_bound(sums.at([column]), level)[0])
        too_few = halts < needed
    return Limit(
        number=number,
        claim=hypothesis.claim,
        step=None if column == len(steps) - 1 else int(steps[column]),
        halts=halts,
        losses=losses,
        gains=gains,
        halts_needed=needed if too_few else None,
        losses_allowed=allowed,
        upper_bound=bound,
    )


def _fewest_halts(hypothesis: Hypothesis, level: float) -> int:
    """That pass without a loss or a gain. At an alpha of 0 none do, so each is a gain."""

    def passes(halts: int) -> bool:
        gains = halts if hypothesis.alpha == 0 else 0
        return bool(hypothesis.test.passes_counts(halts, 0, gains, hypothesis.alpha, level))

    enough = next((2**power for power in range(53) if passes(2**power)), 2**53)
    return bisect_left(range(enough), True, lo=enough // 2, key=passes)


def _most_losses(hypothesis: Hypothesis, level: float, halts: int, gains: int) -> int:
    """That pass beside these counts; -1 if not even none does."""

    def fails(losses: int) -> bool:
        return not hypothesis.test.passes_counts(halts, losses, gains, hypothesis.alpha, level)

    return bisect_left(range(halts - gains + 1), True, key=fails) - 1


def notes_on(
    calibration: Calibration, n_independent: int, *, suspicion: Suspicion | None, on_frontier: bool
) -> CertificateNotes:
    result, screening = calibration.chosen, calibration.screening
    tested = result.tested
    # A frontier's careful points are meant to save little.
    wants_advice = result.spent == 1 if on_frontier else result.spent > SAVES_LITTLE
    # The forecasts are of the default's rules. The paper's screening holds no rows for them.
    other_options = {}
    if wants_advice and screening is not None and len(screening.record) > 0:
        # A frontier was proposed without an alpha, and its point has one.
        other_options = alternatives(replace(screening, hypotheses=result.hypotheses), result.spent)
    return CertificateNotes(
        hypotheses=result.hypotheses,
        level=result.level,
        alpha_is_found=calibration.alpha_is_found,
        passed=claims_tested(result.hypotheses, result.level, result.last_passed),
        failed=claims_tested(result.hypotheses, result.level, result.first_failed),
        members=tuple(len(tested.covered_by(hypothesis)) for hypothesis in result.hypotheses),
        rows_per_test_row=n_independent / max(len(tested), 1),
        costs=None
        if tested.record.cost is None
        else tested.costs(result.thresholds, result.halt_times),
        cost_set_aside=calibration.cost_set_aside,
        graded=not tested.record.binary and tested.record.quality is not None,
        suspicion=suspicion,
        wants_advice=wants_advice,
        alternatives=other_options,
        rival=_rival_cost(calibration),
        neglect=_neglected_class(result),
        lacks="label" if tested.record.quality is None else "grade",
    )


def rivals_of(calibration: Calibration) -> tuple[FixedSequenceResult, ...]:
    """The lists that this one was chosen over. A frontier's points each have their own alpha."""
    return () if calibration.alpha_is_found else calibration.others


def _rival_cost(calibration: Calibration) -> float | None:
    """What the best passed rule of the other kind, learned or plain, spends on the test rows."""
    result = calibration.chosen
    spent = [
        rival.spent
        for rival in rivals_of(calibration)
        if rival.last_passed is not None and (rival.scorer is None) != (result.scorer is None)
    ]
    return min(spent, default=None)


def _neglected_class(result: FixedSequenceResult) -> Neglect | None:
    """The class that a rule which tells classes apart treats worst, if it all but gives it up."""
    tested, (main, *further) = result.tested, result.hypotheses
    classes = classes_of(tested.record)
    if (
        result.scorer is None
        or not result.scorer.classes
        or classes is None
        or are_selected(tested.record)
    ):
        return None
    losses, times = [], result.halt_times
    for block in tested.blocks(main.risk.name):
        here, times = np.split(times, [len(block.lengths)])
        losses.append(block.losses[np.arange(len(here)), here - 1])
    unlabelled = tested.record.unlabelled
    known = slice(None) if unlabelled is None else ~unlabelled[tested.rows]
    names, codes, sizes = np.unique(
        classes[tested.rows][known], return_inverse=True, return_counts=True
    )
    lost = np.concatenate(losses)[known]
    totals, squares = (np.bincount(codes, values, len(names)) for values in (lost, lost**2))
    claimed = {claim.label for claim in further if claim.cohort is None}
    for index in np.argsort(-totals / sizes, kind="stable"):
        (label,), size, total = names[[index]].tolist(), int(sizes[index]), float(totals[index])
        if total <= 0 or total < NEGLECT_FACTOR * main.alpha * size:
            break
        if main.alpha == 0:  # Hoeffding's bound, if each loss were as likely to be a gain.
            chance = np.exp(-(total**2) / (2 * squares[index]))
        else:
            chance = binomial_cdf(size - int(total), size, 1 - main.alpha)
        is_clear = chance * len(names) < NEGLECT_FALSE_ALARMS
        if is_clear and can_be_class(label) and label not in claimed:
            return Neglect(label, size, total / size)
    return None


def warn_if_off_the_papers_grid(record: Record) -> None:
    first_steps = record.confidence[:INSPECTED_ROWS, 0]  # No padding, and enough to show the scale.
    if first_steps.min() < 0 or first_steps.max() > 1.001:
        warn(
            'method="paper" tries thresholds from 0 to 1, but confidence goes outside that '
            'range, so the rule may stop late. Pass grid=, or use method="auto".',
            DataWarning,
        )


def suspicion_of(record: Record, risk: RiskName) -> Suspicion | None:
    parts = (select_rows(record, rows) for rows in row_chunks(record.confidence))
    if record.n_steps > 1 and not any((losses_of(part, risk) > 0).any() for part in parts):
        return "no losses"
    rows = select_rows(record, slice(None, None, -(-len(record) // INSPECTED_ROWS)))
    if _is_of_one_class(rows):
        return "one class"
    return "backwards" if _runs_backwards(rows, risk) else None


def _is_of_one_class(rows: Record) -> bool:
    """Whether one cut of the confidence tells the two answers apart, as 0.5 does for p."""
    if rows.predictions is None:
        return False
    can_stop = within(lengths_of(rows) - 1, rows.n_steps)
    classes, counts = np.unique(at_last_step(rows.predictions, rows.lengths), return_counts=True)
    if len(classes) != 2 or counts.min() < FEWEST_OF_A_CLASS or is_missing(classes).any():
        return False
    first, second = (rows.confidence[can_stop & (rows.predictions == one)] for one in classes)
    if min(len(first), len(second)) < FEWEST_OF_A_CLASS:
        return False
    are_apart = bool(first.max() <= second.min() or second.max() <= first.min())
    return are_apart and min(len(np.unique(first)), len(np.unique(second))) >= FEWEST_OF_A_CLASS


def _runs_backwards(rows: Record, risk: RiskName) -> bool:
    """Whether, within a step, the rows with the higher scores clearly lose more."""
    lengths = lengths_of(rows)
    n_steps = max((rows.n_steps if rows.lengths is None else int(np.median(lengths))) - 1, 1)
    steps = np.arange(0, n_steps, -(-n_steps // INSPECTED_STEPS))
    usable = steps[:, None] < lengths - 1  # (steps, rows), because long rows sum faster.
    n_usable = usable.sum(axis=1, keepdims=True)
    if not n_usable.all():
        return False
    scores = np.where(usable, rows.confidence.T[steps], np.nan)
    middle = np.take_along_axis(np.sort(scores), n_usable // 2, axis=1)
    sides = (scores > middle).astype(float) - (scores < middle)
    losses = (losses_of(rows, risk).T[steps] > 0).astype(float)
    sides, losses = (usable * (a - a.sum(axis=1)[:, None] / n_usable) for a in (sides, losses))
    by_row = (sides * losses).sum(axis=0)  # Rows are independent, and their steps are not.
    return bool(by_row.sum() > WRONG_WAY_SIGMAS * np.sqrt((by_row**2).sum()) + 1e-9)


def confidence_range(record: Record) -> list[float] | None:
    """The least and the greatest finite confidence, if there are enough rows to show the scale."""
    rows = select_rows(record, evenly_spaced(len(record), INSPECTED_ROWS))
    scores = rows.confidence[within(lengths_of(rows), rows.n_steps) & np.isfinite(rows.confidence)]
    if len(rows) < FEWEST_FOR_A_SCALE or not len(scores) or scores.min() == scores.max():
        return None
    return [float(scores.min()), float(scores.max())]


class AnswerSummary(NamedTuple):
    n_classes: int | None  # Among the full-input answers and the labels; None without answers.
    accuracy: float | None  # Or the mean final quality. None unless the known labels show it.


def summarise_answers(record: Record) -> AnswerSummary:
    n_classes = right = None
    if record.predictions is not None:
        final = at_last_step(record.predictions, record.lengths)
        classes = _distinct(final)
        if record.labels is not None:
            classes, right = classes | _distinct(record.labels), final == record.labels
        n_classes = len(classes)
    if record.quality is not None:
        right = at_last_step(record.quality, record.lengths)
    if right is None or (known := representative(record)) is None:
        return AnswerSummary(n_classes, None)
    return AnswerSummary(n_classes, float(right[known].mean(dtype=np.float64)))


def _distinct(classes: Array) -> set[object]:
    if classes.dtype.kind in "biu" and classes.min() >= 0 and classes.max() < _MAX_COUNTED_CLASS:
        return set(np.flatnonzero(np.bincount(classes.astype(np.intp, copy=False))).tolist())
    values = classes if classes.dtype.kind in "UO" else np.unique(classes)
    return set(values.tolist()) - {blank_of(classes)}
