"""The trade-off between risk and cost, as certificates that all hold at once."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from etcstat._base.checks import Control, MethodName, RiskName, check_alpha, check_share
from etcstat._checks.asked import warn_of_another_split
from etcstat._guarantee.procedure import Procedure
from etcstat._guarantee.promise import Claim
from etcstat._propose.frontier import fixed_steps_method, frontier_method
from etcstat._text import calibrations as words
from etcstat._text.layout import table
from etcstat.calibration import (
    check_rows,
    procedure_for,
    seeded,
)
from etcstat.certificate import Certificate, certificates_of, main_hypothesis
from etcstat.pvalues._significance import TestChoice
from etcstat.traces import Traces

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from etcstat._base.checks import Seed

__all__ = ["Frontier", "frontier"]

_A_SHARE = (
    "A budget is a share of the cost of reading everything, such as 0.5 for half. Divide an amount "
    "of time or money by what one whole sequence costs."
)
_COST_ROUNDING = 1e-12


class FixedStep(NamedTuple):
    """What can be promised for stopping every sequence at one step, and its share of the cost."""

    step: int
    alpha: float
    cost_used: float


@dataclass(frozen=True, repr=False, eq=False)
class Frontier(Sequence[Certificate]):
    """A sequence of certificates, by rising alpha. Print it for a table.

    With probability 1 - `delta` all their promises are true, so any may be picked after looking.

    Attributes
    ----------
    points : tuple of Certificate
        The same sequence, as a tuple.

    See Also
    --------
    frontier : Returns one.
    plot.frontier : Draws it.
    """

    points: tuple[Certificate, ...]
    _bound_fixed_steps: Callable[[], Iterable[FixedStep]]  # Called when needed.

    def __len__(self) -> int:
        return len(self.points)

    @overload
    def __getitem__(self, index: int) -> Certificate: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Certificate, ...]: ...
    def __getitem__(self, index: int | slice) -> Certificate | tuple[Certificate, ...]:
        return self.points[index]

    @property
    def delta(self) -> float:
        """The tolerated chance that any point's promise is false."""
        return self[0].delta

    @cached_property
    def fixed_steps(self) -> tuple[FixedStep, ...]:
        """For comparison, the `step`, `alpha` and `cost_used` of stopping all at one step.

        These have the same control, risk and claims, and a `delta` of their own.
        """
        return tuple(self._bound_fixed_steps())

    def at(self, *, budget: float | None = None, alpha: float | None = None) -> Certificate:
        """The point with the least alpha within a `budget`, or the cheapest within an `alpha`.

        A budget is a share of the cost of reading everything, to be met by the point's `cost_used`.
        That is an estimate from the test rows, not a promise. If no point will do, the
        `ValueError` names the nearest.
        """
        if (budget is None) == (alpha is None):
            raise TypeError("Pass either budget= or alpha=, such as at(budget=0.5).")
        by_alpha = sorted(self, key=lambda point: (point.alpha, point.cost_used))
        by_cost = sorted(self, key=lambda point: (point.cost_used, point.alpha))
        if alpha is None:
            budget = check_budget(budget)
            within = [point for point in by_alpha if point.cost_used <= budget + _COST_ROUNDING]
            wish, nearest, cure = (
                f"budget={budget:g}",
                by_cost[0],
                f"Raise the budget to that. {_A_SHARE}",
            )
        else:
            alpha = check_alpha(alpha, self[0].risk)
            within = [point for point in by_cost if point.alpha <= alpha]
            wish, nearest, cure = f"alpha={alpha:g}", by_alpha[0], "Take that, or record more data."
        if not within:
            raise ValueError(
                f"No point of the frontier meets {wish}. The nearest has alpha={nearest.alpha:g} "
                f"at a cost of {_as_budget(nearest.cost_used):g}. {cure}"
            )
        return within[0]

    def to_dict(self) -> dict[str, Any]:
        """The frontier, ready for `json.dumps`."""
        return {
            "delta": self.delta,
            "points": [point.to_dict() for point in self],
            "fixed_steps": [rival._asdict() for rival in self.fixed_steps],
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return Frontier, (self.points, partial(tuple, self.fixed_steps))  # Without the traces.

    def __repr__(self) -> str:
        if len(self) == 1 and not self[0].stops_early:
            return f"Frontier of 1 rule, since none that stops early was certified\n{self[0]}"
        columns = {
            "point": [str(index) for index in range(len(self))],
            "alpha": [f"{point.alpha:g}" for point in self],
            "first step": [str(point.rule.first_step or "none") for point in self],
            "time": [f"{point.time_used:.1%}" for point in self],
            "cost": [f"{_as_budget(point.cost_used):.1%}" for point in self],
            "fixed step": [f"{_as_budget(self._fixed_cost(point.alpha)):.1%}" for point in self],
        }
        if all(math.isclose(point.time_used, point.cost_used) for point in self):
            del columns["time"]
        main, n_test = main_hypothesis(self[0]), min(point.n_test for point in self)
        heading = words.frontier(self[0].promise, main, len(self), n_test)
        return f"{heading}\n\n{table(columns)}"

    def _fixed_cost(self, alpha: float) -> float:
        within = [rival.cost_used for rival in self.fixed_steps if rival.alpha <= alpha]
        return min(within, default=1.0)


def frontier(
    traces: Traces,
    *,
    delta: float = 0.01,
    alphas: Iterable[float] | None = None,
    control: Control = "conditional",
    method: MethodName = "auto",
    risk: RiskName | None = None,
    also: Iterable[Claim] = (),
    screening: Traces | None = None,
    grid: ArrayLike | None = None,
    pvalue: TestChoice | None = None,
    seed: Seed = 0,
    workers: int = 1,
) -> Frontier:
    """Certify rules from careful to bold, all at once, so that alpha may be chosen afterwards.

    Parameters
    ----------
    traces : Traces
        As for `calibrate`.
    delta : float, default 0.01
        The tolerated chance that the promise of any point is false.
    alphas : list of float, optional
        Calibrate for each of these, which must be chosen without looking at `traces`. By default
        the screening rows propose rules over the whole range of cost, and each gets the least
        alpha that the test rows vouch for. That is quicker, and needs no guess at the range.
    control, method, risk, also, screening, grid, pvalue, seed, workers
        As for `calibrate`. Every point keeps the claims in `also`, at their own alphas.

    Returns
    -------
    Frontier
        It is never empty: if no early stop can be certified, its one rule reads to the end.

    See Also
    --------
    calibrate : For one alpha that you know beforehand. It does not divide delta, so it stops a
        little earlier.
    least_alpha : For one rule that you already have.

    Examples
    --------
    >>> import etcstat
    >>> curve = etcstat.frontier(etcstat.datasets.fashion_mnist())
    >>> certificate = curve.at(budget=0.5)
    >>> certificate.cost_used <= 0.5 and certificate.alpha < 0.07
    True
    """
    levels = None if alphas is None else _as_alphas(alphas)
    procedure = procedure_for(
        traces,
        None if levels is None else levels[0],  # The least, which the options may not allow.
        delta,
        control,
        risk,
        also,
        method=method,
        screening=screening,
        grid=grid,
        pvalue=pvalue,
        workers=workers,
    )
    check_rows(traces, procedure, seed)
    if screening is None:
        warn_of_another_split(traces, "a frontier")
    recorded_seed, rng = seeded(seed)
    rivals = partial(_fixed_steps, procedure, traces, copy.deepcopy(rng))
    if levels is None:
        points = for_frontier(procedure).frontier(traces, rng)
    else:
        points = procedure.frontier_at(traces, levels, rng)
    return Frontier(tuple(certificates_of(points, procedure, traces, recorded_seed)), rivals)


def for_frontier(procedure: Procedure) -> Procedure:
    return replace(procedure, method=frontier_method(procedure.method))


def _fixed_steps(procedure: Procedure, traces: Traces, rng: np.random.Generator) -> list[FixedStep]:
    """The frontier's rival, at a delta of its own."""
    method = fixed_steps_method(open_ended=traces.lengths is not None)
    points = replace(procedure, method=method, screening_rows=None).frontier(traces, rng)
    return [
        FixedStep(int(result.halt_times.max()), result.alpha, result.time_and_cost[1])
        for result in (point.chosen for point in points)
        if result.last_passed is not None
    ]


def check_budget(budget: Any) -> float:
    """As `check_share`, but the whole cost is a budget too."""
    if isinstance(budget, Real) and not isinstance(budget, bool) and float(budget) >= 1:
        if budget == 1:
            return 1.0
        hint = f" For {budget:g}%, pass {float(budget) / 100:g}." if float(budget) < 100 else ""
        raise ValueError(f"budget is {budget:g}, but must be at most 1. {_A_SHARE}{hint}")
    return check_share(budget, "budget")


def _as_alphas(alphas: Any) -> list[float]:
    if not isinstance(alphas, Iterable) or isinstance(alphas, str):
        raise TypeError(f"alphas must be a list, such as [0.02, 0.05, 0.1], not {alphas!r}.")
    levels = {check_alpha(alpha, name=f"alphas[{index}]") for index, alpha in enumerate(alphas)}
    if not levels:
        raise ValueError("alphas is empty. List some, or leave it out to have them found.")
    return sorted(levels)


def _as_budget(share: float) -> float:
    """Rounded up, so that the printed figure picks its own point."""
    return math.ceil(share * 1000 - 1e-10) / 1000
