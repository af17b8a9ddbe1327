"""The one procedure: split the rows, ask a proposer, divide delta, test, and choose.

Every division of delta, and every choice of the rule that is returned, is made in this file.
docs/guarantee.md has the proofs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from etcstat._base.arrays import Array, without_repeats
from etcstat._data.judged import unjudged
from etcstat._data.record import Record
from etcstat._guarantee.bins import binned
from etcstat._guarantee.counting import Counted
from etcstat._guarantee.promise import Promise
from etcstat._guarantee.risks import Hypotheses, with_alpha
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.screening import (
    Ladder,
    Method,
    Proposal,
    Screening,
    copied,
    cropped,
    vetted,
)
from etcstat._guarantee.walk import Walk, fails_claim, least_alphas, walk, walk_single
from etcstat._learned.scorer import Scorer

LEAST_ALPHA = 1e-6  # A promise needs a positive alpha, and a net drop's bound can be 0.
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


# It names rows from a list that was walked, and the mask of those that may be asked for.
Chooser: TypeAlias = Callable[[Walk, Array], Array]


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

    def calibrate(self, record: Record, rng: np.random.Generator) -> Walk:
        """Walk each list at its share of delta, and choose the cheapest rule that passed."""
        sample = self._independent_rows(record, rng)
        single_level, level = self._levels(len(sample))
        walks, screening, open_ended = [], None, record.lengths is not None
        if single_level > 0:
            walks.append(walk_single(sample, self.hypotheses, single_level, self.grid))
        if level > 0:
            screened, tested = self._split(sample, rng)
            screening, proposals = self._propose(screened, tested, level)
            open_ended = screening.open_ended
            for proposal in proposals:
                walks.append(self._walk(proposal, screening, tested, len(screened)))
            walks = walks or [Walk(tested, self.hypotheses, level, n_screening=len(screened))]
        chosen = _cheapest(walks)
        others = _others(walks, chosen)
        return replace(
            _if_worth_it(chosen), open_ended=open_ended, others=others, screening=screening
        )

    def labels_wanted(self, record: Record, rng: np.random.Generator, choose: Chooser) -> Wanted:
        """The rows to label next, for the split and the lists that `calibrate` would have.

        Screening rows come first, and only their own method asks for them, from a copy. Once it
        asks for none, the lists are fixed. `choose` then names test rows, and can name no others.
        """
        tested = sample = self._independent_rows(record, rng)
        single_level, level = self._levels(len(sample))
        walks: list[Walk] = []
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
            walks = [self._walk(proposal, screening, tested) for proposal in proposals]
        if single_level > 0:
            walks.append(walk_single(sample, self.hypotheses, single_level, self.grid))

        tests = np.zeros(len(record), bool)
        tests[tested.rows] = True
        rows = np.concatenate([tested.rows[:0], *(choose(walked, tests) for walked in walks)])
        return Wanted(without_repeats(rows[tests[rows]]), tested.rows)

    @property
    def needs_labels(self) -> bool:
        return any(one.risk.name in ("gap", "net") for one in self.hypotheses)

    def frontier_at(
        self, record: Record, alphas: Sequence[float], rng: np.random.Generator
    ) -> list[Walk]:
        """A whole calibration for each alpha, at an equal share of delta and on one split."""
        walks, start, delta = [], rng.bit_generator.state, self.delta / len(alphas)
        for alpha in alphas:
            rng.bit_generator.state = start
            one = replace(self, hypotheses=with_alpha(self.hypotheses, alpha), delta=delta)
            walks.append(one.calibrate(record, rng))
        return walks

    def frontier(self, record: Record, rng: np.random.Generator) -> list[Walk]:
        """Each candidate as a list of its own, at its least alpha, less those that another beats.

        No list tests on all rows here, since the screening rows choose the candidates and, by their
        number, the level.
        """
        screened, tested = self._split(self._independent_rows(record, rng), rng)
        screening, proposals = self._propose(screened, tested, self.delta)
        level = self._level_of_each(sum(proposal.n_candidates for proposal in proposals))
        points: list[Walk] = []
        for proposal in proposals:
            scored = tested.scored_by(proposal.scorer)
            for batch in proposal.counted(scored, self.hypotheses, screening.open_ended):
                points += self._at_least_alphas(batch, scored, level)
        place: dict[str, Any] = {"n_screening": len(screened), "open_ended": screening.open_ended}
        if kept := _unbeaten(points):
            return [replace(point, others=_others(points, point), **place) for point in kept]

        # Never stopping has no risk, so any alpha is true. This is about the least that can pass.
        alpha = rounded_up(min(-np.log(self.delta) / len(tested), 0.5))
        untested = Walk(tested, self.hypotheses, self.delta)
        nearest = min(points, key=lambda point: point.alpha, default=untested)
        return [replace(nearest, hypotheses=with_alpha(self.hypotheses, alpha), **place)]

    def certify(
        self, candidates: Iterable[Candidate], record: Record, rng: np.random.Generator
    ) -> Walk:
        """Walk the user's own list, with all rows and all of delta."""
        tested = self._independent_rows(record, rng)
        seen: list[tuple[Candidate, Counted]] = []

        def counted() -> Iterator[Counted]:
            for candidate in candidates:
                seen.append((candidate, self._count(candidate, tested)))
                yield seen[-1][1]

        walked = walk(counted(), tested, self.hypotheses, self.delta)
        passed = seen[: walked.n_passed]
        # With probes, a later candidate may cost more than an earlier one.
        finalists = [
            replace(
                walked,
                tested=tested.scored_by(candidate.scorer),
                last_passed=counts,
                open_ended=candidate.open_ended,
            )
            for candidate, counts in (passed[-1:] if record.probe_cost is None else passed)
        ]
        none_passed = replace(walked, open_ended=record.lengths is not None)
        return _if_worth_it(_cheapest(finalists)) if finalists else none_passed

    def least_alpha(self, candidate: Candidate, record: Record, rng: np.random.Generator) -> float:
        """The least alpha at which `certify` would pass this candidate."""
        thresholds, (sums,) = self._count(candidate, self._independent_rows(record, rng))
        return float(least_alphas(self.hypotheses[0], thresholds, sums, self.delta)[0])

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
        return self.method.splitter.independent_rows(record, rng, self.workers)

    def _split(self, sample: Sample, rng: np.random.Generator) -> tuple[Sample, Sample]:
        if self.screening_rows is not None:
            return self._independent_rows(self.screening_rows, rng), sample
        size = self.method.n_screening(len(sample), self.hypotheses, self.delta)
        return self.method.splitter.split(sample, size, rng)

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

    def _walk(
        self, proposal: Proposal, screening: Screening, tested: Sample, n_screening: int = 0
    ) -> Walk:
        scored = tested.scored_by(proposal.scorer)
        counted = proposal.counted(scored, self.hypotheses, screening.open_ended)
        return walk(counted, scored, self.hypotheses, proposal.share * screening.level, n_screening)

    def _levels(self, n: int) -> tuple[float, float]:
        """The parts of delta for the single thresholds, and for the proposer's lists together."""
        share = 1.0
        if self.method.propose is not None:
            share = min(max(self.method.single_share(n, self.hypotheses, self.delta), 0.0), 1.0)
        return share * self.delta, (1 - share) * self.delta

    def _level_of_each(self, n_candidates: int) -> float:
        return self.delta / max(n_candidates, 1)

    def _count(self, candidate: Candidate, tested: Sample) -> Counted:
        ladder, scored = Ladder(candidate.thresholds[None]), tested.scored_by(candidate.scorer)
        return next(ladder.counted(scored, self.hypotheses, candidate.open_ended))

    def _at_least_alphas(self, batch: Counted, tested: Sample, level: float) -> Iterator[Walk]:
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
                yield Walk(tested, hypotheses, level, first_failed=counted)
            else:
                yield _if_worth_it(Walk(tested, hypotheses, level, 1, counted, alpha_is_found=True))


def rounded_up(alpha: float) -> float:
    """To three digits, for people to quote. What passes at an alpha passes at any larger one."""
    return float(_UPWARDS.create_decimal_from_float(max(float(alpha), LEAST_ALPHA)))


def _cheapest(walks: Sequence[Walk]) -> Walk:
    """The list whose last passed candidate costs least. The test rows may decide that."""
    finalists = [walked for walked in walks if walked.last_passed is not None]
    if len(finalists) > 1:  # Only then is a cost worth working out.
        return min(reversed(finalists), key=lambda walked: walked.spent)
    return finalists[0] if finalists else walks[0]


def _if_worth_it(walked: Walk) -> Walk:
    """Never stopping early is always valid, and pays for one probe. So it is a rival too."""
    if walked.tested.record.probe_cost is None or walked.last_passed is None or walked.spent < 1:
        return walked
    return replace(walked, last_passed=None, too_dear=walked.spent)


def _unbeaten(points: Sequence[Walk]) -> list[Walk]:
    """By rising alpha, those that passed and cost less than all before them."""
    passed = [point for point in points if point.last_passed is not None]
    kept, least = [], np.inf
    for point in sorted(passed, key=lambda point: (point.alpha, point.time_and_cost[1])):
        if (cost := point.time_and_cost[1]) < least:
            kept.append(point)
            least = cost
    return kept


def _others(walks: Sequence[Walk], chosen: Walk) -> tuple[Walk, ...]:
    return tuple(walked for walked in walks if walked is not chosen)
