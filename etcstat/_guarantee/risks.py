"""The kinds of risk, and each claim as a hypothesis with a test that is valid for its loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from etcstat._base.arrays import Array
from etcstat._base.checks import Control, PValue, RiskName, check_alpha
from etcstat._data.record import Record
from etcstat._guarantee.losses import resolve_risk
from etcstat._guarantee.promise import Claim, Name, members_of
from etcstat.pvalues._significance import (
    RiskTest,
    TestChoice,
    UsersTest,
    as_name_or_test,
    valid_tests,
)

LABELS = {"gap": "gap", "net": "net drop", "disagreement": "disagreement", "custom": "custom loss"}


@dataclass(frozen=True)
class Risk:
    """A kind of loss, and the values that it is declared to take. No sample decides those."""

    name: RiskName
    integer_valued: bool

    @property
    def signed(self) -> bool:
        return self.name == "net"

    @property
    def lowest(self) -> int:
        return -1 if self.signed else 0

    @property
    def values(self) -> str:
        if self.integer_valued:
            return "-1, 0 or 1" if self.signed else "0 or 1"
        return f"in [{self.lowest}, 1]"

    def test(self, pvalue: TestChoice | None = None, preferred: Sequence[PValue] = ()) -> RiskTest:
        """The test named `pvalue`, or else the first valid one of `preferred`, or else the best."""
        if isinstance(pvalue := as_name_or_test(pvalue), UsersTest):
            return pvalue
        valid = {
            test.name: test
            for test in valid_tests(signed=self.signed, integer_valued=self.integer_valued)
        }
        for name in [*preferred, *valid] if pvalue is None else [pvalue]:
            if isinstance(name, str) and name in valid:
                return valid[name]
        raise ValueError(
            f"pvalue must be {' or '.join(map(repr, valid))} for the {LABELS[self.name]}, whose "
            f"losses are {self.values}, not {pvalue!r}."
        )


def risk_of(record: Record, name: RiskName | None) -> Risk:
    """The named kind of risk, or the default for this record."""
    name = resolve_risk(record, name)
    return Risk(name, integer_valued=record.binary or name == "disagreement")


@dataclass(frozen=True)
class Hypothesis:
    """That a candidate rule breaks one claim. To pass, it must have every hypothesis rejected."""

    alpha: float  # NaN while the test rows have yet to find it, and nothing passes at NaN.
    control: Control
    risk: Risk
    test: RiskTest
    label: Name = None
    cohort: Name = None

    @property
    def claim(self) -> Claim:
        return Claim(
            self.alpha,
            label=self.label,
            cohort=self.cohort,
            risk=self.risk.name,
            control=self.control,
        )

    def members(self, record: Record) -> Array | None:
        return members_of(record, self.label, self.cohort)


Hypotheses: TypeAlias = tuple[Hypothesis, ...]  # The main promise, and then each further claim.


def hypotheses_for(
    record: Record,
    alpha: float | None,
    control: Control,
    risk: RiskName | None,
    also: Sequence[Claim],
    pvalue: TestChoice | None,
    preferred: Sequence[PValue],
) -> Hypotheses:
    """`pvalue` serves all losses that take the same values as the main one."""
    main = risk_of(record, risk)
    test = main.test(pvalue, preferred)
    alpha = math.nan if alpha is None else check_alpha(alpha, main.name)
    hypotheses = [Hypothesis(alpha, control, main, test)]
    for claim in also:
        own = risk_of(record, claim.risk or main.name)
        test = own.test(pvalue if own.values == main.values else None, preferred)
        alpha = check_alpha(claim.alpha, own.name, "The alpha of a claim in also")
        hypotheses.append(Hypothesis(alpha, claim.control, own, test, claim.label, claim.cohort))
    return tuple(hypotheses)


def with_alpha(hypotheses: Hypotheses, alpha: float) -> Hypotheses:
    """The same, with this alpha for the main promise."""
    return replace(hypotheses[0], alpha=alpha), *hypotheses[1:]


def are_marginal(hypotheses: Hypotheses) -> bool:
    return all(hypothesis.control == "marginal" for hypothesis in hypotheses)


def allow_no_drop(hypotheses: Hypotheses) -> bool:
    """Whether an alpha is 0. A timid rule then fails, however many rows test it."""
    return any(hypothesis.alpha == 0 for hypothesis in hypotheses)


def check_worst_case_is_safe(hypotheses: Hypotheses, record: Record, delta: float) -> None:
    """A missing grade can hide a gain, and no other missing value can: see docs/pvalues.md."""
    if record.ungraded is None or not record.ungraded.any():
        return
    for hypothesis in hypotheses:
        if not hypothesis.test.allows_hidden_gains(len(record), delta):
            raise ValueError(
                "Some grades are missing, and the trinomial test, which this net drop would use, "
                'does not allow for that. Pass pvalue="betting" with risk="net", from the start.'
            )
