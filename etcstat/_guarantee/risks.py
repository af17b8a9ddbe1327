"""The kinds of risk. Each supplies its tests, its interval and its words."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from etcstat._base.checks import RiskName
from etcstat._data.record import Record
from etcstat._guarantee import intervals
from etcstat._guarantee.losses import resolve_risk
from etcstat.pvalues._significance import (
    AdaptiveTest,
    BettingTest,
    BinomialTest,
    HoeffdingBentkusTest,
    RiskTest,
    SignedAdaptiveTest,
    TrinomialTest,
    UnconditionalTest,
)
from etcstat.pvalues._sums import Sums


@dataclass(frozen=True)
class LossRange:
    """The values that a loss is declared to take. It is never learned from a sample."""

    description: str
    lowest: float
    whole: bool
    tests: tuple[type[RiskTest], ...]  # The default comes first.
    paper_test: type[RiskTest]  # The default of method="paper", whose rules must never change.
    interval: Callable[[Sums, float], intervals.Interval]


BINARY = LossRange(
    description="0 or 1",
    lowest=0,
    whole=True,
    tests=(BinomialTest, HoeffdingBentkusTest),
    paper_test=BinomialTest,
    interval=intervals.of_binary_losses,
)
SIGNED = LossRange(
    description="-1, 0 or 1",
    lowest=-1,
    whole=True,
    tests=(UnconditionalTest, TrinomialTest, BettingTest),
    paper_test=TrinomialTest,
    interval=intervals.of_losses_and_gains,
)
BOUNDED = LossRange(
    description="in [0, 1]",
    lowest=0,
    whole=False,
    tests=(AdaptiveTest, HoeffdingBentkusTest),
    paper_test=HoeffdingBentkusTest,
    interval=intervals.of_bounded_losses,
)
SIGNED_BOUNDED = LossRange(
    description="in [-1, 1]",
    lowest=-1,
    whole=False,
    tests=(SignedAdaptiveTest,),
    paper_test=SignedAdaptiveTest,
    interval=partial(intervals.of_bounded_losses, signed=True),
)


@dataclass(frozen=True)
class Risk:
    name: RiskName
    label: str
    range: LossRange
    claim: str  # With {alpha} for a plain number and {percent} for the same times 100.
    declared_by_user: bool = False

    def test(
        self, pvalue: str | None, alpha: float, delta: float, *, paper: bool = False
    ) -> RiskTest:
        if pvalue is None and paper:
            return self.range.paper_test(alpha, delta)
        for test in self.range.tests:
            if pvalue is None or pvalue == test.name:
                return test(alpha, delta)
        valid = " or ".join(repr(test.name) for test in self.range.tests)
        raise ValueError(
            f"pvalue must be {valid} for the {self.label}, whose losses are "
            f"{self.range.description}, not {pvalue!r}."
        )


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
        Risk(
            "custom",
            "custom loss",
            BOUNDED,
            "the mean of your loss is at most {alpha}",
            declared_by_user=True,
        ),
    )
}
_OWN_BINARY = replace(RISKS["custom"], range=BINARY)
_GRADED = {
    "gap": replace(
        RISKS["gap"],
        range=BOUNDED,
        claim="the mean shortfall in quality from the full input's is at most {alpha}",
    ),
    "net": replace(
        RISKS["net"],
        range=SIGNED_BOUNDED,
        claim="the net drop in mean quality from the full input's is at most {alpha}",
    ),
}


def risk_of(traces: Record, name: RiskName | None) -> Risk:
    """The named kind of risk, or the default for these traces."""
    risk = RISKS[resolve_risk(traces, name)]
    if traces.binary:
        return _OWN_BINARY if risk.declared_by_user else risk
    return _GRADED.get(risk.name, risk)
