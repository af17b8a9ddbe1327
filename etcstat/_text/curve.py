"""What a `Frontier` prints, and the nearest point to a wish that none meets."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from etcstat._text.certificate import describe, probability
from etcstat._text.claims import capitalised, claim_in_brief, risk_in_words
from etcstat._text.layout import plural, report

if TYPE_CHECKING:
    from etcstat.certificate import Certificate
    from etcstat.tradeoff import Frontier


def frontier_in_words(curve: Frontier) -> str:
    first = curve[0]
    if len(curve) == 1 and not first.stops_early:
        return f"Frontier of 1 rule, since none that stops early was certified\n{describe(first)}"
    promise, main = first.promise, first.promise.claims[0]
    unit = "group" if promise.grouped else "sequence"
    lines = {
        "Promise": f"{capitalised(main.control)} control of the {risk_in_words(main)}, for each "
        "rule at its own alpha.",
        **{
            f"Claim {number}": f"{capitalised(claim_in_brief(claim))}, for every rule."
            for number, claim in enumerate(promise.also, start=1)
        },
        "Holds": f"for all rules at once with probability {probability(promise.delta)}, so pick "
        "any after looking.",
        "Cost": f"is an estimate from {plural(min(c.n_test for c in curve), f'test {unit}')}. The "
        "last column is that of stopping every sequence at one step, under the same promise.",
    }
    title = f"Frontier of {plural(len(curve), 'rule')}"
    return f"{report(title, lines)}\n\n{_table(curve)}"


def point_in_words(point: Certificate) -> str:
    return f"alpha={point.alpha:g} at a cost of {_as_budget(point.cost_used):g}"


def _as_budget(share: float) -> float:
    """Rounded up, so that the printed figure picks its own point."""
    return math.ceil(share * 1000 - 1e-10) / 1000


def _table(curve: Frontier) -> str:
    def fixed(alpha: float) -> str:
        within = [rival for rival in curve.fixed_steps if rival.alpha <= alpha]
        return f"{_as_budget(within[-1].cost_used):.1%}" if within else "100.0%"

    columns = {
        "point": [str(index) for index in range(len(curve))],
        "alpha": [f"{point.alpha:g}" for point in curve],
        "first step": [str(point.rule.first_step or "none") for point in curve],
        "time": [f"{point.time_used:.1%}" for point in curve],
        "cost": [f"{_as_budget(point.cost_used):.1%}" for point in curve],
        "fixed step": [fixed(point.alpha) for point in curve],
    }
    if all(math.isclose(point.time_used, point.cost_used) for point in curve):
        del columns["time"]
    cells = [[name, *values] for name, values in columns.items()]
    padded = [[cell.rjust(max(map(len, column)) + 2) for cell in column] for column in cells]
    return "\n".join(map("".join, zip(*padded, strict=True)))
