"""The one procedure: split the rows, ask a proposer, divide delta, test, and choose.

Every division of delta, and every choice of the rule that is returned, is made in this file.
docs/guarantee.md has the proofs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context
from functools import lru_cache
from itertools import groupby, islice
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from etcstat._base.arrays import Array, without_repeats
from etcstat._data.labels import unjudged
from etcstat._data.record import Record
from etcstat._guarantee.bins import binned
from etcstat._guarantee.counting import Counted
from etcstat._guarantee.fixed_sequence import (
    FixedSequenceResult,
    fails_claim,
    fixed_sequence_test,
    least_alphas,
    single_threshold_test,
)
from etcstat._guarantee.promise import Promise
from etcstat._guarantee.risks import Hypotheses, with_alpha
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.screening import (
    CandidateSequence,
    Method,
    Proposal,
    Screening,
    copied,
    cropped,
    vetted,
)
from etcstat._guarantee.split import independent_rows, n_independent, split, with_their_groups
from etcstat._learned.scorer import Scorer

LEAST_ALPHA = 1e-6  # A found alpha stays positive, though a net drop's bound can be 0.
_UPWARDS = Context(prec=3, rounding=ROUND_CEILING)
_promise = lru_cache(64)(Promise)  # A study makes the same one in every trial.


class Candidate(Protocol):
    """A whole rule, such as a `StoppingRule`."""

    @property
    def thresholds(self) -> Array: ...
    @property
    def open_ended(self) -> bool: ...
    @property
    def scorer(self) -> Scorer | None: ...


class Wanted(NamedTuple):
    rows: Array  # To label next.
    test_rows: Array
    are_screening: bool = False  # If so, their labels may still change the candidates.


# It names rows from a list that was tested, and the mask of those that may be asked for.
Chooser: TypeAlias = Callable[[FixedSequenceResult, Array], Array]


@dataclass(frozen=True)
class Calibration:
    """What a procedure returns: the list that gave the rule, and its place among the others."""

    chosen: FixedSequenceResult
    open_ended: bool
    others: tuple[FixedSequenceResult, ...] = ()  # The lists that had the rest of delta.
    screening: Screening | None = None  # What the proposer of any of them was given.
    n_screening: int = 0  # The rows, or groups, that proposed the chosen list.
    alpha_is_found: bool = False  # As the least that passes, and not asked for.
    cost_set_aside: float | None = None  # Of a rule that passed, but costs more than not stopping.

    @property
    def thresholds(self) -> Array:
        """The rule. If it never stops, its length must not be that of the longest test row."""
        if self.chosen.last_passed is None and self.open_ended and self.screening is not None:
            return np.full(self.screening.record.n_steps, np.inf)
        return self.chosen.thresholds


@dataclass(frozen=True, kw_only=True)
class Procedure:
    """A way to calibrate. It serves for any record like the one that it was set up for."""

    hypotheses: Hypotheses
    delta: float
    method: Method
    screening_rows: Record | None = None  # If given, all other rows test.
    grid: Array | None = None
    workers: int = 1
    grouped: bool = False  # These two are as in `Promise`.
    labelled: bool = True

    def calibrate(self, record: Record, rng: np.random.Generator) -> Calibration:
        """Test each list at its share of delta, and choose the cheapest rule that passed."""
        sample = self._independent_rows(record, rng)
        single_level, level = self._levels(len(sample))
        results = []
        if single_level > 0:
            results.append(single_threshold_test(sample, self.hypotheses, single_level, self.grid))
        if level == 0:
            return _if_worth_it(Calibration(results[0], open_ended=record.lengths is not None))

        screened, tested = self._split(sample, rng)
        screening, proposals = self._propose(screened, tested, level)
        results += [self._test(proposal, screening, tested) for proposal in proposals]
        chosen = _cheapest(results or [FixedSequenceResult(tested, self.hypotheses, level)])
        n_screening = 0 if single_level > 0 and chosen is results[0] else n_independent(screened)
        others = tuple(result for result in results if result is not chosen)
        return _if_worth_it(
            Calibration(chosen, screening.open_ended, others, screening, n_screening)
        )

    def proposals(self, n_test: int, rng: np.random.Generator) -> list[Proposal]:
        """The lists that `screening_rows` give for so many test rows, with all of delta.

        No proposer reads a test row, so copies of a screening row can stand in for them. They use
        up the same random numbers as the test rows would in `calibrate`.
        """
        assert self.screening_rows is not None
        stand_ins = self._independent_rows(self.screening_rows, rng)
        stand_ins = replace(stand_ins, rows=np.broadcast_to(0, n_test))
        screened, tested = self._split(stand_ins, rng)
        _, proposals = self._propose(screened, tested, self.delta)
        return proposals

    def labels_wanted(self, record: Record, rng: np.random.Generator, choose: Chooser) -> Wanted:
        """The rows to label next, for the split and the lists that `calibrate` would have.

        Screening rows come first, and only their own method asks for them, from a copy. Once it
        asks for none, the lists are fixed. `choose` then names test rows, and can name no others.
        """
        tested = sample = self._independent_rows(record, rng)
        single_level, level = self._levels(len(sample))
        results: list[FixedSequenceResult] = []
        if level > 0:
            screened, tested = self._split(sample, rng)
        if not self.needs_labels or not unjudged(record).any():
            return Wanted(tested.rows[:0], tested.rows)
        if level > 0:
            if self.screening_rows is None:
                shown = self._screening(screened, tested, level, most_rows=len(screened))
                if len(places := self.method.ask(shown)):
                    return Wanted(screened.rows[places], tested.rows, are_screening=True)
            screening, proposals = self._propose(screened, tested, level)
            results = [self._test(proposal, screening, tested) for proposal in proposals]
        if single_level > 0:
            results.append(single_threshold_test(sample, self.hypotheses, single_level, self.grid))

        tests = np.zeros(len(record), bool)
        tests[tested.rows] = True
        rows = np.concatenate([tested.rows[:0], *(choose(result, tests) for result in results)])
        return Wanted(without_repeats(rows[tests[rows]]), tested.rows)

    @property
    def needs_labels(self) -> bool:
        return any(one.risk.name in ("gap", "net") for one in self.hypotheses)

    def frontier_at(
        self, record: Record, alphas: Sequence[float], rng: np.random.Generator
    ) -> list[Calibration]:
        """A whole calibration for each alpha, at an equal share of delta and on one split."""
        points, start, delta = [], rng.bit_generator.state, self.delta / len(alphas)
        for alpha in alphas:
            rng.bit_generator.state = start
            one = replace(self, hypotheses=with_alpha(self.hypotheses, alpha), delta=delta)
            points.append(one.calibrate(record, rng))
        return points

    def frontier(self, record: Record, rng: np.random.Generator) -> list[Calibration]:
        """Each candidate as a list of its own, at its least alpha, less those that another beats.

        No list tests on all rows here, since the screening rows choose the candidates and, by their
        number, the level.
        """
        screened, tested = self._split(self._independent_rows(record, rng), rng)
        screening, proposals = self._propose(screened, tested, self.delta)
        level = self._level_of_each(sum(proposal.n_candidates for proposal in proposals))
        results: list[FixedSequenceResult] = []
        for proposal in proposals:
            scored = tested.scored_by(proposal.scorer)
            for batch in proposal.counted(scored, self.hypotheses, screening.open_ended):
                results += self._at_least_alphas(batch, scored, level)

        n_screening = n_independent(screened)

        def point(chosen: FixedSequenceResult) -> Calibration:
            others = tuple(result for result in results if result is not chosen)
            is_found = chosen.last_passed is not None
            return _if_worth_it(
                Calibration(chosen, screening.open_ended, others, screening, n_screening, is_found)
            )

        if kept := _unbeaten([point(result) for result in results]):
            return kept

        # Never stopping has no risk, so any alpha is true. This is about the least that can pass.
        alpha = rounded_up(min(-np.log(self.delta) / len(tested), 0.5))
        untested = FixedSequenceResult(tested, self.hypotheses, self.delta)
        nearest = min(results, key=lambda result: result.alpha, default=untested)
        never = point(replace(nearest, hypotheses=with_alpha(self.hypotheses, alpha)))
        return [replace(never, others=())]

    def certify(
        self, batches: Iterable[Sequence[Candidate]], record: Record, rng: np.random.Generator
    ) -> Calibration:
        """Test the user's own list, with all rows and all of delta.

        The list comes in batches, and none is asked for after the one with the first failure.
        """
        tested = self._independent_rows(record, rng)
        seen: list[tuple[Candidate, Counted, int]] = []  # Each with its place in those counts.

        def counted() -> Iterator[Counted]:
            for batch in batches:
                for alike, counts in self._count(batch, tested):
                    seen.extend((one, counts, place) for place, one in enumerate(alike))
                    yield counts

        result = fixed_sequence_test(counted(), tested, self.hypotheses, self.delta)
        if not (passed := seen[: result.n_passed]):
            return Calibration(result, open_ended=record.lengths is not None)
        if record.probe_cost is None:  # With probes, a later candidate may cost more.
            passed = passed[-1:]
        finalists = [
            replace(
                result,
                tested=tested.scored_by(candidate.scorer),
                last_passed=counts.select(slice(place, place + 1)),
            )
            for candidate, counts, place in passed
        ]
        chosen = _cheapest(finalists)
        candidate, _, _ = passed[[one is chosen for one in finalists].index(True)]
        return _if_worth_it(Calibration(chosen, candidate.open_ended))

    def least_alpha(self, candidate: Candidate, record: Record, rng: np.random.Generator) -> float:
        """The least alpha at which `certify` would pass this candidate."""
        _, counts = next(self._count([candidate], self._independent_rows(record, rng)))
        (sums,) = counts.sums
        return float(least_alphas(self.hypotheses[0], counts.thresholds, sums, self.delta)[0])

    def promise(self, alpha: float, one_of: int = 1) -> Promise:
        """What may be said of a result with this alpha, and of `one_of` such results together."""
        main, *others = self.hypotheses
        return _promise(
            alpha=alpha,
            delta=self.delta,
            control=main.control,
            risk=main.risk.name,
            grouped=self.grouped,
            also=tuple(other.claim for other in others),
            labelled=self.labelled,
            one_of=one_of,
        )

    def _independent_rows(self, record: Record, rng: np.random.Generator) -> Sample:
        return independent_rows(record, rng, self.workers)

    def _split(self, sample: Sample, rng: np.random.Generator) -> tuple[Sample, Sample]:
        """Only the test rows must be independent, so a group that screens may give many rows."""
        if self.screening_rows is not None:
            screened, tested = self._independent_rows(self.screening_rows, rng), sample
        else:
            size = self.method.n_screening(len(sample), self.hypotheses, self.delta)
            # Bins are read only as exact sums, which no order can change.
            screened, tested = split(sample, size, rng, not self.method.reads_bins)
        return with_their_groups(screened, self.method.most_rows_of_groups, rng), tested

    def _screening(
        self, screened: Sample, tested: Sample, level: float, most_rows: int
    ) -> Screening:
        """Of the test rows, a proposer learns their number, and whether lengths may vary."""
        return Screening(
            record=copied(cropped(screened), most_rows),
            hypotheses=self.hypotheses,
            level=level,
            n_test=len(tested),
            open_ended=screened.record.lengths is not None or tested.record.lengths is not None,
            grid=self.grid,
        )

    def _propose(
        self, screened: Sample, tested: Sample, level: float
    ) -> tuple[Screening, list[Proposal]]:
        method = self.method
        shown = screening = self._screening(screened, tested, level, method.most_rows)
        if method.reads_bins and self.grid is not None and len(screened) > 0:
            bins = binned(cropped(screened), self.hypotheses[0].risk, self.grid)
            shown = replace(screening, bins=bins)
        proposals = method.propose(shown) if method.propose else []
        n_steps = None if screening.open_ended else tested.record.n_steps
        return screening, list(vetted(proposals, n_steps))

    def _test(
        self, proposal: Proposal, screening: Screening, tested: Sample
    ) -> FixedSequenceResult:
        scored = tested.scored_by(proposal.scorer)
        counted = proposal.counted(scored, self.hypotheses, screening.open_ended)
        return fixed_sequence_test(
            counted, scored, self.hypotheses, proposal.share * screening.level, proposal
        )

    def _levels(self, n: int) -> tuple[float, float]:
        """The parts of delta for the single thresholds, and for the proposer's lists together."""
        share = 1.0
        if self.method.propose is not None:
            share = min(max(self.method.single_share(n, self.hypotheses, self.delta), 0.0), 1.0)
        return share * self.delta, (1 - share) * self.delta

    def _level_of_each(self, n_candidates: int) -> float:
        return self.delta / max(n_candidates, 1)

    def _count(
        self, candidates: Sequence[Candidate], tested: Sample
    ) -> Iterator[tuple[list[Candidate], Counted]]:
        """Neighbours with the same score and the same steps are counted together."""
        kinds = groupby(
            candidates, lambda one: (id(one.scorer), one.open_ended, len(one.thresholds))
        )
        for _, neighbours in kinds:
            alike = list(neighbours)
            together = CandidateSequence(np.array([one.thresholds for one in alike]))
            scored, rest = tested.scored_by(alike[0].scorer), iter(alike)
            for counts in together.counted(scored, self.hypotheses, alike[0].open_ended):
                yield list(islice(rest, len(counts.thresholds))), counts

    def _at_least_alphas(
        self, batch: Counted, tested: Sample, level: float
    ) -> Iterator[FixedSequenceResult]:
        """A candidate fails if it does so at every alpha, or if it fails a further claim."""
        main, *others = self.hypotheses
        alphas = list(map(rounded_up, least_alphas(main, batch.thresholds, batch.sums[0], level)))
        fails = np.array(alphas) >= 1
        for hypothesis, sums in zip(others, batch.sums[1:], strict=True):
            fails |= fails_claim(hypothesis, batch.thresholds, sums, level)
        for index, alpha in enumerate(alphas):
            hypotheses = with_alpha(self.hypotheses, alpha)
            counted = batch.select(slice(index, index + 1))
            if fails[index]:
                yield FixedSequenceResult(tested, hypotheses, level, first_failed=counted)
            else:
                yield FixedSequenceResult(
                    tested, hypotheses, level, n_passed=1, last_passed=counted
                )


def rounded_up(alpha: float) -> float:
    """To three digits, for people to quote. What passes at an alpha passes at any larger one."""
    return float(_UPWARDS.create_decimal_from_float(max(float(alpha), LEAST_ALPHA)))


def _cheapest(results: Sequence[FixedSequenceResult]) -> FixedSequenceResult:
    """The list whose last passed candidate costs least. The test rows may decide that."""
    finalists = [result for result in results if result.last_passed is not None]
    if len(finalists) > 1:  # Only then is a cost worth working out.
        return min(reversed(finalists), key=lambda result: result.spent)
    return finalists[0] if finalists else results[0]


def _if_worth_it(calibration: Calibration) -> Calibration:
    """Never stopping early is always valid, and pays for one probe. So it is a rival too."""
    chosen = calibration.chosen
    if chosen.tested.record.probe_cost is None or chosen.last_passed is None or chosen.spent < 1:
        return calibration
    never = replace(chosen, last_passed=None)
    return replace(calibration, chosen=never, cost_set_aside=chosen.spent)


def _unbeaten(points: Sequence[Calibration]) -> list[Calibration]:
    """By rising alpha, those that passed and cost less than all before them."""
    passed = [point for point in points if point.chosen.last_passed is not None]
    kept, least = [], np.inf
    for point in sorted(passed, key=lambda one: (one.chosen.alpha, one.chosen.time_and_cost[1])):
        if (cost := point.chosen.time_and_cost[1]) < least:
            kept.append(point)
            least = cost
    return kept
