"""Claims as the unit of testing: which rows each one covers, and the test that it must pass."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from etcstat._base.arrays import Array, at_last_step
from etcstat._base.checks import PValue
from etcstat._data.record import Record
from etcstat._guarantee.promise import Claim, Promise
from etcstat._guarantee.risks import Risk, risk_of
from etcstat.pvalues._significance import RiskTest

MOST_NAMES_LISTED = 30


@dataclass(frozen=True)
class Check:
    """A claim, with the loss that it bounds and its test."""

    claim: Claim
    risk: Risk
    test: RiskTest

    def at_level(self, level: float) -> "Check":
        """The same check, allowed to err with this probability."""
        return (
            self
            if level == self.test.delta
            else replace(self, test=replace(self.test, delta=level))
        )

    def at_alpha(self, alpha: float) -> "Check":
        """The same check, of a claim with this alpha."""
        return Check(replace(self.claim, alpha=alpha), self.risk, replace(self.test, alpha=alpha))


def checks_of(
    promise: Promise, record: Record, pvalue: PValue | None = None, *, paper: bool = False
) -> tuple[Check, ...]:
    """A check for each claim of the promise. `pvalue` serves those with the main risk's range."""
    main_range, checks = risk_of(record, promise.risk).range, []
    for claim in promise.claims:
        risk = risk_of(record, claim.risk)
        name = pvalue if risk.range is main_range else None
        checks.append(Check(claim, risk, risk.test(name, claim.alpha, promise.delta, paper=paper)))
    return tuple(checks)


def are_marginal(checks: Iterable[Check]) -> bool:
    return all(check.claim.control == "marginal" for check in checks)


def classes_of(record: Record) -> Array | None:
    """The class of each row: its label, or without labels its full-input answer."""
    if record.labels is not None or record.predictions is None:
        return record.labels
    return at_last_step(record.predictions, record.lengths)


def members_of(record: Record, claim: Claim) -> Array | None:
    """A mask of the rows that a claim covers, or None if it covers all. No rule can change it."""
    masks = [_equals(column, value) for _, value, column in _conditions(record, claim)]
    return np.logical_and.reduce(masks) if masks else None


def check_members_occur(record: Record, claims: tuple[Claim, ...]) -> None:
    """Refuse a claim about a class or a cohort that no row has: it is most likely misspelt."""
    for claim in claims:
        for name, value, column in _conditions(record, claim):
            if not _equals(column, value).any():
                found = sorted(
                    {repr(entry) for entry in column.tolist()}, key=lambda r: (len(r), r)
                )
                listed = [entry[:40] for entry in found[:MOST_NAMES_LISTED]]
                more = f", and {len(found) - len(listed):,} more" * (len(found) > len(listed))
                raise ValueError(
                    f"also has a claim with {name}={value!r}, but no sequence has that {name}. "
                    f"Those that occur are {', '.join(listed)}{more}."
                )


def _conditions(record: Record, claim: Claim) -> list[tuple[str, str | float, Array]]:
    """For each condition of a claim: its name, its value, and the column that must hold that."""
    conditions = []
    if claim.label is not None:
        if (classes := classes_of(record)) is None:
            raise ValueError(
                f"The claim with label={claim.label!r} needs classes, but the traces have no "
                "labels or predictions. Pass the classes as cohorts=, and make it a claim with "
                "cohort=."
            )
        if record.unlabelled is not None and record.unlabelled.any():
            raise ValueError(
                f"The claim with label={claim.label!r} needs the class of every sequence, but "
                f"{record.unlabelled.sum():,} have no label. Label them, or drop the claim."
            )
        conditions.append(("label", claim.label, classes))
    if claim.cohort is not None:
        if record.cohorts is None:
            raise ValueError(
                f"The claim with cohort={claim.cohort!r} needs cohorts, but the traces have none. "
                "Build them with cohorts=, or from a table with a cohort column."
            )
        conditions.append(("cohort", claim.cohort, record.cohorts))
    return conditions


def _equals(column: Array, value: str | float) -> Array:
    if column.dtype.kind != "O" and (column.dtype.kind == "U") != isinstance(value, str):
        return np.zeros(len(column), bool)
    return column == value
