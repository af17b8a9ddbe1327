"""Proposers turn screening rows into ordered candidates.

They never see a test row, so a poor proposal can cost earliness but never validity.
"""

from dataclasses import replace

from etcstat._base.checks import MethodName
from etcstat._guarantee.risks import Hypotheses, allow_no_drop
from etcstat._guarantee.screening import Method
from etcstat._propose.auto import AUTO, n_screening_groups, single_share_with_probes
from etcstat._propose.learned import LEARNED
from etcstat._propose.paper import PAPER

BY_NAME = {method.name: method for method in (AUTO, LEARNED, PAPER, Method(name="single"))}


def method_named(name: MethodName, *, marginal: bool, probes: bool, grouped: bool) -> Method:
    """`marginal` says that all claims are, and `probes` that those have a price."""
    method = BY_NAME[name]
    if marginal and name == "paper":  # It then needs no proposer, and tests single thresholds.
        return replace(method, propose=None)
    if grouped and name in ("auto", "learned"):
        method = replace(method, n_screening=n_screening_groups)
    if probes and name in ("auto", "learned"):
        return replace(method, single_share=single_share_with_probes)
    return method


def check_serves(name: MethodName, hypotheses: Hypotheses) -> None:
    if name in ("paper", "single") and allow_no_drop(hypotheses):
        raise ValueError(
            f'method="{name}" cannot serve an alpha of 0. It tests its most timid rule first, '
            'which gains too little to pass. Use method="auto" or "learned", or a larger alpha.'
        )
