"""What is promised. A rule carries this into production, so it needs no heavy import."""

from dataclasses import dataclass

from etcstat._base.checks import check_choice, check_flag, check_share
from etcstat._base.options import CONTROLS, RISK_NAMES, Control, RiskName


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
    """

    alpha: float
    delta: float
    control: Control
    risk: RiskName
    grouped: bool = False

    def __post_init__(self) -> None:
        vars(self).update(
            alpha=check_share(self.alpha, "alpha"),
            delta=check_share(self.delta, "delta"),
            control=check_choice(self.control, "control", CONTROLS),
            risk=check_choice(self.risk, "risk", RISK_NAMES),
            grouped=check_flag(self.grouped, "grouped"),
        )
