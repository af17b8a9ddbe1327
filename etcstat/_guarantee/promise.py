"""What is promised. A rule carries this into production, so it needs no heavy import."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, asdict, dataclass, replace
from enum import Enum
from typing import Any

import numpy as np

from etcstat._base.checks import (
    CONTROLS,
    RISK_NAMES,
    Control,
    RiskName,
    check_choice,
    check_count,
    check_flag,
    check_share,
)


@dataclass(frozen=True)
class Claim:
    """One more promise, about the sequences of a class, of a cohort, of both, or about all.

    Pass claims to `calibrate` as ``also=``. One rule then keeps them all, at the one delta.

    Parameters
    ----------
    alpha : float
        The tolerated risk among those sequences.
    label : str, number or bool, optional
        Their true class. For traces without labels, it is their full-input answer.
    cohort : str, number or bool, optional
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
    label: str | float | None = None
    cohort: str | float | None = None
    risk: RiskName | None = None
    control: Control = "marginal"

    def __post_init__(self) -> None:
        vars(self).update(
            alpha=check_share(self.alpha, "alpha"),
            label=_as_name(self.label, "label"),
            cohort=_as_name(self.cohort, "cohort"),
            risk=None if self.risk is None else check_choice(self.risk, "risk", RISK_NAMES),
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
            alpha=check_share(self.alpha, "alpha"),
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


def _as_name(value: Any, name: str) -> Any:
    """One class or cohort, as a plain value that JSON can hold."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise TypeError(
        f"{name} must be one string, number or boolean, not {value!r}. "
        f"For several, make a Claim for each {name}."
    )
