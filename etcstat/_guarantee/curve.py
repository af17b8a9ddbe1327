"""A frontier: fixed candidates that share delta equally, each at the least alpha that it passes.

docs/guarantee.md has the proof. No list tests on all rows here, since the screening rows choose
the candidates and, by their number, the level.
"""

from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, Context
from typing import NamedTuple

from etcstat._guarantee.claims import Check
from etcstat._guarantee.columns import width_for
from etcstat._guarantee.counting import count_each
from etcstat._guarantee.edge import least_alphas
from etcstat._guarantee.procedure import Walked
from etcstat._guarantee.proposals import Ladder, vetted
from etcstat._guarantee.sample import Sample
from etcstat._guarantee.walk import Verdict, fails_claim

LEAST_ALPHA = 1e-6  # A promise needs a positive alpha, and a net drop's bound can be 0.
_UPWARDS = Context(prec=3, rounding=ROUND_CEILING)


class Point(NamedTuple):
    """One candidate, as a list of its own. It failed if a further claim did, or every alpha."""

    alpha: float
    walked: Walked


def bound_each(
    ladders: Sequence[Ladder],
    tested: Sample,
    checks: Sequence[Check],
    n_screening: int,
    *,
    open_ended: bool,
) -> Iterator[Point]:
    """Bound the main risk of every candidate, and test its further claims at their own alphas."""
    n_steps = tested.record.n_steps
    candidates = list(vetted(ladders, None if open_ended else n_steps))
    level = checks[0].test.delta / max(sum(len(ladder.thresholds) for ladder in candidates), 1)
    main, *others = (check.at_level(level) for check in checks)
    for ladder in candidates:
        sample = tested.scored_by(ladder.scorer)
        width = width_for(ladder.thresholds.shape[1], n_steps, open_ended=open_ended)
        for batch in count_each(sample, checks, ladder.thresholds, width):
            alphas = list(map(rounded_up, least_alphas(main, batch.thresholds, batch.counts[0])))
            fails = [
                fails_claim(check, batch.thresholds, counts)
                for check, counts in zip(others, batch.counts[1:], strict=True)
            ]
            for index, alpha in enumerate(alphas):
                counted = batch.select(slice(index, index + 1))
                if alpha < 1 and not any(mask[index] for mask in fails):
                    verdict = Verdict(level, 1, counted, None)
                else:
                    verdict = Verdict(level, 0, None, counted)
                yield Point(alpha, Walked(verdict, sample, n_screening, ladder.scorer))


def rounded_up(alpha: float) -> float:
    """To three digits, for people to quote. What passes at an alpha passes at any larger one."""
    return float(_UPWARDS.create_decimal_from_float(max(float(alpha), LEAST_ALPHA)))
