"""The default proposer: rules that spend losses where they save the most, safest first.

docs/methods.md explains each stage.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, without_repeats
from etcstat._data.labels import as_graded, unjudged
from etcstat._data.record import Record, select_rows
from etcstat._guarantee.losses import is_open_at
from etcstat._guarantee.risks import Hypotheses, are_marginal, risk_of
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.screening import (
    CandidateSequence,
    Method,
    Screening,
    all_that_can_lose,
    if_worth_a_round,
)
from etcstat._propose.candidates import ScoredCuts, ordered_cuts
from etcstat._propose.forecast import RankBins, favours_gains, plenty
from etcstat._propose.guesses import at_known_rates, guessed, rival_columns

CONDITIONAL_SHARE, MARGINAL_SHARE = 0.28, 0.22  # Of the rows, for screening.
GROUPED_SHARE = 0.2  # Of the groups. Fewer will do, since each gives several rows.
MAX_SCREENING_ROWS = 6_000

# The single threshold's share of delta, by the `plenty` of the rows. With few, none can be spared
# to screen. With very many, screening is cheap.
SCARCE = 2.5
SINGLE_SHARES = ((SCARCE, 1.0), (10, 0.6), (1000, 0.3), (math.inf, 0.0))
SHARE_FOR_GAINS = 0.2  # Of the delta that a rule without a loss can spare, where gains matter.

# Asking for screening labels: the multiple of alpha to ask at, and the size of a first batch.
BOLDNESS, BOLDNESS_WITH_GAINS, FIRST_LABELS = 2.0, 1.3, 20

# These two z-scores only save time. A candidate is no use if the next is certain to pass, and is
# seldom reached if it is hopeless.
CERTAIN, HOPELESS = 8.0, -2.5

WORTH_NAMING = 0.1  # The least share of the whole cost that an option must save in addition.
MORE_ROWS = 4
SMALL_ALPHA = 0.01  # The option to name beside an alpha of 0.


def n_screening(n: int, hypotheses: Hypotheses, delta: float) -> int:
    share = MARGINAL_SHARE if are_marginal(hypotheses) else CONDITIONAL_SHARE
    return min(round(share * n), MAX_SCREENING_ROWS)


def n_screening_groups(n: int, hypotheses: Hypotheses, delta: float) -> int:
    return min(round(GROUPED_SHARE * n), MAX_SCREENING_ROWS)


def single_share(n: int, hypotheses: Hypotheses, delta: float) -> float:
    if not are_marginal(hypotheses):
        return 0.0
    main_plenty = plenty(hypotheses[0], n, delta)
    usual = next(share for limit, share in SINGLE_SHARES if main_plenty < limit)
    alphas = [one.alpha for one in hypotheses if favours_gains(one, n, delta)]
    if not alphas:
        return usual
    # The first single threshold hardly stops, so its p-value is at best that of no loss or gain.
    spare = 1 - (1 - min(alphas)) ** n / delta
    if spare <= 0:
        return 0.0
    return min(usual, 1 - SHARE_FOR_GAINS * spare)


def single_share_with_probes(n: int, hypotheses: Hypotheses, delta: float) -> float:
    """A single threshold pays for every probe, so it serves only if no rows can be spared."""
    if plenty(hypotheses[0], n, delta) >= SCARCE:
        return 0.0
    return single_share(n, hypotheses, delta)


def propose(screening: Screening) -> list[CandidateSequence]:
    # Once the asking has moved on to the test rows, the worst case would only mislead. It may hide
    # rules, and no row of a group but the first was asked for.
    misleads = _worst_case_hides_rules(screening) or screening.rows_per_group > 1
    if misleads and unjudged(screening.record).any() and not len(ask(screening)):
        screening = replace(screening, record=_likely(screening))
    if (found := _candidates(screening)) is None:
        return []
    binned, candidates = found
    thresholds = binned.thresholds(candidates.cuts)
    if screening.open_ended and are_marginal(screening.hypotheses):
        thresholds[:, -1] = thresholds[:, -2]  # For sequences longer than any screening row.
    is_kept = np.ones(len(thresholds), bool)
    is_kept[1:] = (thresholds[1:] != thresholds[:-1]).any(axis=1)
    if not are_marginal(screening.hypotheses):  # Marginal z-scores are only interpolated.
        is_kept[1:-1] &= candidates.z_score[2:] < CERTAIN
    n_likely = int(np.count_nonzero(candidates.z_score[is_kept] > HOPELESS)) + 1
    return [CandidateSequence(thresholds[is_kept], n_likely=n_likely)]


def ask(screening: Screening) -> Array:
    """The rows whose labels decide the losses of the rules that would likely pass a larger alpha.

    Where the worst case would hide such rules, a first batch shows what a changed answer does, and
    the other rows are taken to be like those that are known. One row of each group will do.
    """
    firsts = slice(len(screening.record) // screening.rows_per_group)
    screening = replace(screening, record=select_rows(screening.record, firsts))
    record = as_graded(screening.record)
    if record.predictions is None or record.ungraded is None:
        return all_that_can_lose(screening)
    is_missing, can_lose = unjudged(record), rival_columns(record) >= 0
    n_known = np.count_nonzero(can_lose & ~is_missing)
    likely = record
    wanted = [np.empty(0, np.intp)]
    if _worst_case_hides_rules(screening):
        likely = _likely(screening)
        wanted.append(np.flatnonzero(can_lose & is_missing)[: max(FIRST_LABELS - n_known, 0)])
    boldness = BOLDNESS_WITH_GAINS if _has_gains(screening) else BOLDNESS
    bold = tuple(
        replace(h, alpha=min(boldness * h.alpha, (1 + h.alpha) / 2)) for h in screening.hypotheses
    )
    if found := _candidates(replace(screening, record=likely, hypotheses=bold)):
        binned, candidates = found
        # Those with an even chance to pass, or else the safest.
        would_pass = candidates.z_score >= candidates.z_score[:1].min(initial=0)
        for thresholds in binned.thresholds(candidates.cuts[would_pass]):
            times = Sample.of(record).halt_times(thresholds)
            wanted.append(np.flatnonzero(is_open_at(record, "net", times)))
    return if_worth_a_round(without_repeats(np.concatenate(wanted)), n_known)


def _worst_case_hides_rules(screening: Screening) -> bool:
    """It hides gains, and each step that earns its probe only because its changes seldom lose."""
    return _has_gains(screening) or screening.record.probe_cost is not None


def _likely(screening: Screening) -> Record:
    """Which steps to probe depends on each step's own losses, which a like row would blur."""
    record = as_graded(screening.record)
    if record.probe_cost is None or _has_gains(screening):
        return guessed(record)
    return at_known_rates(record)


def _has_gains(screening: Screening) -> bool:
    return any(hypothesis.risk.signed for hypothesis in screening.hypotheses)


AUTO = Method(
    name="auto",
    propose=propose,
    ask=ask,
    n_screening=n_screening,
    single_share=single_share,
    most_rows=MAX_SCREENING_ROWS,
    most_rows_of_groups=MAX_SCREENING_ROWS,
)


def expected_cost(screening: Screening) -> float:
    """The share of the cost that the certified rule would likely spend."""
    found = _candidates(screening)
    return 1.0 if found is None else found[1].expected_cost()


def alternatives(screening: Screening, spent: float) -> dict[str, float]:
    """The options that would likely spend clearly less than `spent`, in words, cheapest first."""
    costs = {name: expected_cost(other) for name, other in _other_options(screening)}
    ordered = sorted(costs.items(), key=lambda item: item[1])
    return {name: cost for name, cost in ordered if cost < spent - WORTH_NAMING}


def _other_options(screening: Screening) -> Iterator[tuple[str, Screening]]:
    main, *others = screening.hypotheses

    def with_main(**changes: Any) -> Screening:
        return replace(screening, hypotheses=(replace(main, **changes), *others))

    if main.control == "conditional":
        yield "marginal control", with_main(control="marginal")
    if main.risk.name == "gap":
        net = risk_of(screening.record, "net")
        yield 'risk="net"', with_main(risk=net, test=net.test())
    alpha = 2 * main.alpha or SMALL_ALPHA
    if alpha < 1:
        yield f"alpha={alpha:g}", with_main(alpha=alpha)
    if others:
        yield "the main promise alone", replace(screening, hypotheses=(main,))
    yield f"{MORE_ROWS} times the data", replace(screening, n_test=MORE_ROWS * screening.n_test)


def _candidates(screening: Screening) -> tuple[RankBins, ScoredCuts] | None:
    if len(screening.record) == 0 or screening.record.n_steps == 1:
        return None
    with np.errstate(under="ignore"):
        binned = RankBins.of(screening.record, screening.grid)
        return binned, ordered_cuts(screening, binned)
