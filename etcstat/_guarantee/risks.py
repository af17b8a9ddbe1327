"""The kinds of risk. Each supplies its tests, its interval and its words."""

from collections.abc import Callable
from dataclasses import dataclass

from etcstat._base.arrays import Array
from etcstat._base.options import RiskName
from etcstat._base.record import Record
from etcstat._guarantee import intervals
from etcstat._guarantee.losses import resolve_risk
from etcstat._guarantee.significance import (
    BettingTest,
    BinomialTest,
    HoeffdingBentkusTest,
    RiskTest,
    TrinomialTest,
)


@dataclass(frozen=True)
class LossRange:
    """The values that a loss is declared to take. It is never learned from a sample."""

    description: str
    lowest: float
    tests: tuple[type[RiskTest], ...]  # The default comes first.
    interval: Callable[[Array, Array, Array, float], intervals.Interval]


def _share_interval(halts: Array, losses: Array, gains: Array, level: float) -> intervals.Interval:
    return intervals.clopper_pearson(losses, halts, level)


def _net_interval(halts: Array, losses: Array, gains: Array, level: float) -> intervals.Interval:
    return intervals.difference_of_shares(losses, gains, halts, level)


def _mean_interval(halts: Array, losses: Array, gains: Array, level: float) -> intervals.Interval:
    return intervals.hoeffding(losses, halts, level)


BINARY = LossRange("0 or 1", 0, (BinomialTest, HoeffdingBentkusTest), _share_interval)
SIGNED = LossRange("-1, 0 or 1", -1, (TrinomialTest, BettingTest), _net_interval)
BOUNDED = LossRange("in [0, 1]", 0, (HoeffdingBentkusTest,), _mean_interval)


@dataclass(frozen=True)
class Risk:
    name: RiskName
    label: str
    range: LossRange
    claim: str  # With {alpha} for a plain number and {percent} for the same times 100.
    declared_by_user: bool = False

    def test(self, pvalue: str | None, alpha: float, delta: float) -> RiskTest:
        for test in self.range.tests:
            if pvalue is None or pvalue == test.name:
                return test(alpha, delta)
        valid = " or ".join(repr(test.name) for test in self.range.tests)
        raise ValueError(
            f"pvalue must be {valid} for the {self.label}, whose losses are "
            f"{self.range.description}, not {pvalue!r}."
        )


_OWN_CLAIM = "the mean of your loss is at most {alpha}"
_OWN_BINARY = Risk("custom", "custom loss", BINARY, _OWN_CLAIM, declared_by_user=True)
RISKS = {
    risk.name: risk
    for risk in (
        Risk(
            "gap", "gap", BINARY, "at most {percent}% lose an answer that the full input gets right"
        ),
        Risk(
            "net",
            "net drop",
            SIGNED,
            "the net drop in accuracy from the full input's is at most {percent} points",
        ),
        Risk(
            "disagreement",
            "disagreement",
            BINARY,
            "at most {percent}% get an answer that disagrees with the full input's",
        ),
        Risk("custom", "custom loss", BOUNDED, _OWN_CLAIM, declared_by_user=True),
    )
}


def risk_of(traces: Record, name: RiskName | None) -> Risk:
    """The named kind of risk, or the default for these traces."""
    risk = RISKS[resolve_risk(traces, name)]
    return _OWN_BINARY if risk.declared_by_user and traces.binary else risk
