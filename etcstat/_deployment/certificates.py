"""A certificate as the store keeps it: its figures and its words, which no later release alters."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from etcstat.certificate import Certificate
from etcstat.rule import StoppingRule


def certificate_to_dict(certificate: Certificate) -> dict[str, Any]:
    return {"fields": certificate.to_dict(), "text": str(certificate)}


class StoredCertificate(Certificate):
    """It has the evidence on its candidates only in `to_dict`."""

    _stored: dict[str, Any]

    def __init__(self, stored: dict[str, Any]) -> None:
        public = {one.name: stored["fields"].get(one.name) for one in fields(Certificate)}
        vars(self).update(public, last_passed=None, first_failed=None, candidates=())
        vars(self).update(rule=StoppingRule.from_dict(public["rule"]), _stored=stored)

    @property
    def screened(self) -> None:
        return None

    @property
    def test(self) -> str:
        return self._stored["fields"]["test"]

    def to_dict(self) -> dict[str, Any]:
        return dict(self._stored["fields"])

    def __repr__(self) -> str:
        return self._stored["text"]
