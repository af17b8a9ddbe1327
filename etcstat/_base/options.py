"""The values that options may take."""

from typing import Literal, TypeAlias, get_args

Control: TypeAlias = Literal["conditional", "marginal"]
RiskName: TypeAlias = Literal["gap", "net", "disagreement", "custom"]
Method: TypeAlias = Literal["auto", "paper", "single", "learned"]
PValue: TypeAlias = Literal[
    "binomial", "hoeffding-bentkus", "trinomial", "betting", "adaptive", "unconditional"
]
CONTROLS: tuple[Control, ...] = get_args(Control)
RISK_NAMES: tuple[RiskName, ...] = get_args(RiskName)
METHODS: tuple[Method, ...] = get_args(Method)
PVALUES: tuple[PValue, ...] = get_args(PValue)
