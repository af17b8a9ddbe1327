"""What is promised, and of which rows. A rule carries this into production: no heavy imports."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import KW_ONLY, asdict, dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from etcstat._base.arrays import Array, at_last_step
from etcstat._base.checks import (
    CONTROLS,
    RISK_NAMES,
    Control,
    RiskName,
    check_alpha,
    check_choice,
    check_count,
    check_flag,
    check_share,
)
from etcstat._data.names import as_name, has_name
from etcstat._data.record import Record

Name: TypeAlias = str | float | None  # Of a class or a cohort.

_IF_A_MARK = " If a class such as 'unknown' or -1 was taken for a missing label, pass marks=False."
MOST_NAMES_LISTED = 30


@dataclass(frozen=True)
class Claim:
    """One more promise, about the sequences of a class, of a cohort, of both, or about all.

    Pass claims to `calibrate` as ``also=``. One rule then keeps them all, at the one delta.

    Parameters
    ----------
    alpha : float
        The tolerated risk among those sequences. It may be 0 only for the net drop.
    label : str, number or other name, optional
        Their true class. For traces without labels, it is their full-input answer.
    cohort : str, number or other name, optional
        Their entry in the `cohorts` of the traces, such as a site or a language.
    risk : {"gap", "net", "disagreement", "custom"}, optional
        By default, that of the main promise.
    control : {"marginal", "conditional"}, default "marginal"
        Bound the risk over all those sequences, or also among those stopped by each step.

    See Also
    --------
    Evaluation.by_claim : The measured risk of each claim.

    Examples
    --------
    >>> import etcstat
    >>> shirts = etcstat.Claim(0.05, label=6)
    >>> certificate = etcstat.calibrate(etcstat.datasets.fashion_mnist(), alpha=0.1, also=[shirts])
    >>> certificate.promise.also
    (Claim(alpha=0.05, label=6, cohort=None, risk='gap', control='marginal'),)
    """

    alpha: float
    _: KW_ONLY
    label: Any = None
    cohort: Any = None
    risk: RiskName | None = None
    control: Control = "marginal"

    def __post_init__(self) -> None:
        risk = None if self.risk is None else check_choice(self.risk, "risk", RISK_NAMES)
        vars(self).update(
            alpha=check_alpha(self.alpha, risk),
            label=_as_name(self.label, "label"),
            cohort=_as_name(self.cohort, "cohort"),
            risk=risk,
            control=check_choice(self.control, "control", CONTROLS),
        )


@dataclass(frozen=True, kw_only=True)
class Promise:
    """What a calibrated rule guarantees.

    Attributes
    ----------
    alpha, delta : float
        The risk is at most `alpha`, with probability 1 - `delta` over the calibration data.
    control : {"conditional", "marginal"}
        Whether that holds among the sequences stopped by each step, or only over all of them.
    risk : {"gap", "net", "disagreement", "custom"}
        The kind of risk.
    grouped : bool
        Whether the promise is for a random sequence of a new group.
    also : tuple of Claim
        Further claims, which all hold together with this one.
    labelled : bool
        Whether a claim's `label` means the true class, and not the full-input answer.
    one_of : int
        How many points the rule's `frontier` has, or 1. `delta` is for all of them at once.

    See Also
    --------
    Claim : One of the further promises in `also`.
    """

    alpha: float
    delta: float
    control: Control
    risk: RiskName
    grouped: bool = False
    also: tuple[Claim, ...] = ()
    labelled: bool = True
    one_of: int = 1

    def __post_init__(self) -> None:
        risk = check_choice(self.risk, "risk", RISK_NAMES)
        vars(self).update(
            alpha=check_alpha(self.alpha, risk),
            delta=check_share(self.delta, "delta"),
            control=check_choice(self.control, "control", CONTROLS),
            risk=risk,
            grouped=check_flag(self.grouped, "grouped"),
            labelled=check_flag(self.labelled, "labelled"),
            also=tuple(replace(claim, risk=claim.risk or risk) for claim in as_claims(self.also)),
            one_of=check_count(self.one_of, "one_of"),
        )

    @property
    def claims(self) -> tuple[Claim, ...]:
        """The main promise as a claim about all sequences, followed by `also`."""
        return Claim(self.alpha, risk=self.risk, control=self.control), *self.also

    def to_dict(self) -> dict[str, Any]:
        """The promise, ready for `json.dumps`. Fields from `also` on appear only if they matter."""
        usual = {"also": [], "labelled": True, "one_of": 1}
        fields = asdict(self) | {"also": [asdict(claim) for claim in self.also]}
        return {name: value for name, value in fields.items() if usual.get(name) != value}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Promise:
        """The inverse of `to_dict`."""
        if not isinstance(fields, dict):
            raise TypeError(f"promise must be an object or null, not {type(fields).__name__}.")
        also = tuple(Claim(**claim) for claim in fields.get("also", ()))
        return cls(also=also, **{name: fields[name] for name in fields.keys() - {"also"}})


def as_claims(also: Claim | Iterable[Claim] | None) -> tuple[Claim, ...]:
    if also is None:
        return ()
    claims = tuple(also) if isinstance(also, Iterable) and not isinstance(also, str) else (also,)
    for claim in claims:
        if not isinstance(claim, Claim):
            raise TypeError(
                f"also must be a list of claims, such as [etcstat.Claim(0.1, label='fault')], "
                f"but holds {claim!r}."
            )
    return claims


def _as_name(value: Any, field: str) -> Name:
    """One class or cohort, as a plain value that JSON can hold."""
    name = as_name(value)
    is_finite = math.isfinite(name) if isinstance(name, float) else name is not None
    if value is None or (is_finite and isinstance(value, Hashable)):
        return name
    raise TypeError(
        f"{field} must be one string, number or other name, not {value!r}. "
        f"For several, make a Claim for each {field}."
    )


def classes_of(record: Record) -> Array | None:
    """The class of each row: its label, or without labels its full-input answer."""
    if record.labels is not None or record.predictions is None:
        return record.labels
    return at_last_step(record.predictions, record.lengths)


def members_of(record: Record, label: Name, cohort: Name) -> Array | None:
    """A mask of the rows of a claim's class and cohort, or None for all. No rule can change it."""
    masks = [has_name(column, value) for _, value, column in _conditions(record, label, cohort)]
    return np.logical_and.reduce(masks) if masks else None


def spelt_as_recorded(claim: Claim, record: Record) -> Claim:
    """The claim with the record's own names. One that no row has is most likely misspelt."""
    names: dict[str, Any] = {}
    for field, value, column in _conditions(record, claim.label, claim.cohort):
        if not (spellings := set(column[has_name(column, value)].tolist())):
            found = sorted(map(repr, set(column.tolist())), key=lambda text: (len(text), text))
            listed = [entry[:40] for entry in found[:MOST_NAMES_LISTED]]
            n_hidden = len(found) - len(listed)
            more = f", and {n_hidden:,} more" if n_hidden else ""
            raise ValueError(
                f"also has a claim with {field}={value!r}, but no sequence has that {field}. "
                f"Those that occur are {', '.join(listed)}{more}."
                + _IF_A_MARK
                * (field == "label" and record._marked_labels is not None)
            )
        names[field] = value if value in spellings or len(spellings) > 1 else spellings.pop()
    return replace(claim, **names)


def _conditions(record: Record, label: Name, cohort: Name) -> list[tuple[str, str | float, Array]]:
    """For each condition of a claim: its name, its value, and the column that must hold that."""
    conditions = []
    if label is not None:
        if (classes := classes_of(record)) is None:
            raise ValueError(
                f"The claim with label={label!r} needs classes, but the traces have no "
                "labels or predictions. Pass the classes as cohorts=, and make it a claim with "
                "cohort=."
            )
        if record.unlabelled is not None and record.unlabelled.any():
            raise ValueError(
                f"The claim with label={label!r} needs the class of every sequence, but "
                f"{record.unlabelled.sum():,} have no label. Label them, or leave out the claim."
            )
        conditions.append(("label", label, classes))
    if cohort is not None:
        if record.cohorts is None:
            raise ValueError(
                f"The claim with cohort={cohort!r} needs cohorts, but the traces have none. "
                "Build them with cohorts=, or from a table with a cohort column."
            )
        conditions.append(("cohort", cohort, record.cohorts))
    return conditions
