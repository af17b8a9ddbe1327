"""Proposers turn screening rows into ordered candidates.

They never see a test row, so a fault here can cost earliness but never validity.
"""

from dataclasses import replace

from etcstat._base.checks import MethodName
from etcstat._guarantee.screening import Method
from etcstat._propose.auto import AUTO
from etcstat._propose.learned import LEARNED
from etcstat._propose.paper import PAPER

BY_NAME = {method.name: method for method in (AUTO, LEARNED, PAPER, Method(name="single"))}


def method_named(name: MethodName, *, marginal: bool) -> Method:
    """If all claims are marginal, the paper needs no proposer: it walks single thresholds."""
    method = BY_NAME[name]
    return replace(method, propose=None) if marginal and name == "paper" else method
