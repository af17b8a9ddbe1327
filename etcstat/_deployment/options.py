"""A deployment's options, which are fixed for each model's name."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any

from etcstat._base.arrays import show
from etcstat._base.checks import METHODS, MethodName, check_choice, check_flag, check_share
from etcstat._guarantee.promise import Claim, Promise
from etcstat.rule import StoppingRule

# Each of these losses is at most the next, so a promise about one holds for those before it.
RISKS = ("net", "gap", "disagreement")


@dataclass(frozen=True, kw_only=True)
class Options:
    promise: Promise  # Its delta is for all the looks of an era together.
    method: MethodName
    audit: float
    level: float
    open_ended: bool
    rule: StoppingRule | None  # To begin with.

    def __post_init__(self) -> None:
        check_choice(self.method, "method", METHODS)
        check_flag(self.open_ended, "open_ended")
        for claim in self.promise.claims:
            check_choice(claim.risk, "risk", RISKS)
            if self.method == "single" and claim.control != "marginal":
                raise ValueError(
                    'method="single" gives marginal control only. Pass control="marginal".'
                )
            if self.method in ("paper", "single") and claim.alpha == 0:
                raise ValueError(f'method="{self.method}" cannot serve an alpha of 0. Use "auto".')
        audit = 1.0 if self.audit == 1 else check_share(self.audit, "audit")
        vars(self).update(audit=audit, level=check_share(self.level, "level"))
        if self.level > 0.5:
            raise ValueError(
                "level is the chance of a false alarm, such as 0.01, not a confidence."
            )

    @property
    def needs_grades(self) -> bool:
        return any(claim.risk != "disagreement" for claim in self.promise.claims)

    def check_rule(self, model: str) -> None:
        """The rule to begin with must promise no less than the deployment does."""
        if self.rule is None:
            return
        if (given := self.rule.promise) is None:
            raise ValueError("rule carries no promise. Give it one with etcstat.certify.")
        if given.grouped:
            raise ValueError(
                "rule was calibrated with groups, but a deployment audits single requests, which "
                "must be independent. Serve it with rule.run, and watch it with a Monitor."
            )
        if (name := (self.rule.origin or {}).get("model", model)) != model:
            raise ValueError(
                f"rule is for the model {show(name)}, but model is {show(model)}. A promise is "
                "about one model, so leave rule out."
            )
        for claim in self.promise.claims:
            # Without true classes, a deployment's claim is about the full-input answer.
            is_same_class = claim.label is None or not given.labelled
            if not (is_same_class and any(_implies(one, claim) for one in given.claims)):
                raise ValueError(
                    f"rule does not promise {claim}: its own promise is {given}. Pass the rule's "
                    "alpha, control and risk, or leave rule out."
                )

    def check_same(self, stored: Options, model: str) -> None:
        """The rule to begin with may be left out later."""
        given = self if self.rule is not None else replace(self, rule=stored.rule)
        ours, theirs = given._by_name(), stored._by_name()
        for name in ours:
            if ours[name] != theirs[name]:
                raise ValueError(
                    f"The store has the model {show(model)} with {name}={theirs[name]!r}, not "
                    f"{ours[name]!r}. Its audits were spent on those options. Pass the same, or "
                    "begin anew under another name in model=."
                )

    def _by_name(self) -> dict[str, Any]:
        promised = ("alpha", "delta", "control", "risk", "also")
        others = {name: value for name, value in vars(self).items() if name != "promise"}
        return {name: getattr(self.promise, name) for name in promised} | others

    def to_dict(self) -> dict[str, Any]:
        rule = None if self.rule is None else self.rule.to_dict()
        return asdict(replace(self, rule=None)) | {"promise": self.promise.to_dict(), "rule": rule}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Options:
        promise = Promise.from_dict(fields["promise"])
        rule = None if fields["rule"] is None else StoppingRule.from_dict(fields["rule"])
        others = {name: fields[name] for name in ("method", "audit", "level", "open_ended")}
        return cls(promise=promise, rule=rule, **others)


def _implies(given: Claim, wanted: Claim) -> bool:
    return (
        (given.label, given.cohort) == (wanted.label, wanted.cohort)
        and given.alpha <= wanted.alpha
        and given.control in (wanted.control, "conditional")
        and given.risk in RISKS[RISKS.index(str(wanted.risk)) :]
    )
