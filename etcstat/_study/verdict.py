"""Whether the trials refute a promise, and the growth of a reference that is too small to tell.

Every share of the chance of a false refutation is set here. docs/coverage.md has the argument.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.progress import progress_bar
from etcstat._data.labels import n_unjudged
from etcstat._data.record import Record
from etcstat._guarantee.risks import Hypotheses
from etcstat._study.populations import Reference
from etcstat._study.trials import ROUNDING, Study, Trial, in_trial
from etcstat._study.truth import Measured, Truth
from etcstat.pvalues import binomial

REFUTATION_LEVEL = 0.001
REFERENCE_LEVEL = 0.0001  # The chance that any look calls a violation certain that is none.
LOOKS = (1, 4, 16)  # The pieces of the reference at each look.
TRIALS_AT_ONCE = 250  # Their rules are held while the pieces pass, and a function may be large.
BETS = 0.5 ** np.arange(8)  # Against a promise in expectation, as shares of the wealth.


class Look(NamedTuple):
    """Trials that were judged on the same rows."""

    trials: list[Trial]
    n_rows: int
    n_unlabelled: int


class Verdict(NamedTuple):
    pvalue: float  # From what is certain in spite of the reference's error.
    plain_pvalue: float  # From the plain estimates.

    @property
    def refuted(self) -> bool:
        return self.pvalue <= REFUTATION_LEVEL

    @property
    def inconclusive(self) -> bool:
        return self.plain_pvalue <= REFUTATION_LEVEL and not self.refuted


def level_of_a_trial(reference: Reference, trials: int) -> float | None:
    """The reference errs alike in every trial, so its chance of error is divided among them."""
    if reference.is_exact:
        return None
    return REFERENCE_LEVEL / (len(LOOKS) * trials)


def settle(
    study: Study,
    reference: Reference,
    trials: list[Trial],
    test: Callable[[Sequence[Trial]], Verdict],
    *,
    progress: bool,
) -> tuple[Look, Verdict]:
    """The last look and its verdict. `trials` were judged on the first piece."""
    look = Look(trials, len(reference.first), _n_unlabelled(reference.first, study.hypotheses))
    for n_pieces in LOOKS[1:]:
        if reference.source is None or not test(look.trials).inconclusive:
            break
        look = _look_again(study, reference, trials, n_pieces, progress=progress)
    return look, test(look.trials)


def verdict_on_rate(delta: float, trials: Sequence[Trial]) -> Verdict:
    """On "at most a share delta of the calibrations break a claim"."""
    certain = sum(trial.is_certain for trial in trials)
    estimated = sum(trial.violated.any() for trial in trials)
    # P(at least this many violations), as a lower tail so that it stays accurate.
    n_kept = len(trials) - np.array([certain, estimated])
    return Verdict(*binomial(n_kept, len(trials), min(1 - delta, 1 - 2**-53)).tolist())


def verdict_on_mean(hypotheses: Hypotheses, trials: Sequence[Trial]) -> Verdict:
    """On "each claim's mean risk is at most its alpha"."""

    def pvalue(by_trial: list[Array]) -> float:
        pairs = zip(np.transpose(by_trial), hypotheses, strict=True)
        least = min(pvalue_of_mean(risks, one.alpha, one.risk.lowest) for risks, one in pairs)
        return min(len(hypotheses) * least, 1.0)

    certain = pvalue([trial.least_risks for trial in trials])
    return Verdict(certain, pvalue([trial.true_risks for trial in trials]))


def pvalue_of_mean(risks: Array, alpha: float, lowest: float) -> float:
    """Of "these independent values, none below `lowest`, have a mean of at most alpha".

    Under that, no fixed bet expects to gain, so the mean of the bets' wealths is an e-value. A
    t-test would refute a valid method whose rare rules never stop early.
    """
    ratios = np.maximum(risks - ROUNDING - lowest, 0) / (alpha - lowest)
    with np.errstate(divide="ignore", under="ignore"):
        wealths = [np.log1p(bet * (ratios - 1)).sum() for bet in BETS]
        return float(np.exp(min(np.log(len(BETS)) - np.logaddexp.reduce(wealths), 0)))


def _look_again(
    study: Study, reference: Reference, trials: list[Trial], n_pieces: int, *, progress: bool
) -> Look:
    """In this process, since one and the same function must see every piece, and may not pickle."""
    judged: list[Trial] = []
    with progress_bar(n_pieces * len(trials), "Growing the reference", show=progress) as bar:
        for start in range(0, len(trials), TRIALS_AT_ONCE):
            batch = trials[start : start + TRIALS_AT_ONCE]
            look = _judge_on_pieces(study, batch, reference.pieces(n_pieces), bar.update)
            judged += look.trials
    return look._replace(trials=judged)


def _judge_on_pieces(
    study: Study, trials: list[Trial], pieces: Iterable[Record], tick: Callable[[], object]
) -> Look:
    returned = {}
    for trial in trials:
        with in_trial(trial.number):
            returned[trial.number] = trial.returned or study.rules(trial.number)

    totals: dict[int, list[Measured]] = {}
    n_rows = n_unlabelled = 0
    for piece in pieces:
        truth = Truth(piece, study.hypotheses)
        for index, (rules, _, _) in returned.items():
            with in_trial(index):
                points = [truth.of(rule) for rule in rules]
            if index in totals:
                points = list(map(Measured.with_sums_of, totals[index], points))
            totals[index] = points
            tick()
        n_rows += len(piece)
        n_unlabelled += _n_unlabelled(piece, study.hypotheses)
    judged = [study.judged(index, returned[index], points) for index, points in totals.items()]
    return Look(judged, n_rows, n_unlabelled)


def _n_unlabelled(record: Record, hypotheses: Hypotheses) -> int:
    needs_labels = any(one.risk.name != "disagreement" for one in hypotheses)
    return n_unjudged(record) if needs_labels else 0
