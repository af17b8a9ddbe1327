"""Watch a deployed rule for a risk above its promise. docs/monitoring.md has the proof."""

from __future__ import annotations

from typing import Any

import numpy as np

from etcstat._base import files
from etcstat._base.arrays import Array
from etcstat._base.checks import check_choice, check_count, check_share, check_type
from etcstat._base.options import CONTROLS, RISK_NAMES, Control, RiskName
from etcstat._guarantee.outcomes import Outcomes, group_weights
from etcstat._guarantee.promise import Claim
from etcstat._guarantee.risks import RISKS, risk_of
from etcstat._jobs.compatibility import check_rule_fits
from etcstat._text.layout import plural, report
from etcstat.rule import StoppingRule
from etcstat.traces import Traces

_FORMAT, _VERSION = "etcstat-monitor", 1

# Shares of the largest bet that cannot go bankrupt. A saved state is only meaningful with these
# bets and with the schedule of `_unstaked`, so changing either needs a new format version.
_BETS = 0.9 / 2 ** np.arange(16)


class Monitor:
    """Raise an alarm when audited sequences show that a rule's risk exceeds `alpha`.

    While the promise holds, the chance of ever raising the alarm is at most `level`, however long
    the monitor runs and however often it is read.

    Parameters
    ----------
    rule : StoppingRule
    alpha : float, optional
        By default, the one that the rule promises.
    level : float, default 0.01
        The tolerated chance of a false alarm over the monitor's whole life.
    control, risk : str, optional
        As for `calibrate`. By default, those that the rule promises.

    Attributes
    ----------
    alarm : bool
        Once raised, it stays raised.
    alarm_step : int or None
        The step whose accumulated risk gave the most evidence. The last step stands for the risk
        over all sequences.
    n_sequences : int
        How many have been audited.

    Examples
    --------
    >>> import etcstat
    >>> monitor = etcstat.Monitor(etcstat.StoppingRule([0.99] * 10), alpha=0.1)
    >>> monitor.update(etcstat.synthetic.well_calibrated(size=1000))
    False
    >>> monitor.update(etcstat.synthetic.overconfident_early(size=1000))
    True
    >>> monitor.alarm_step
    1
    """

    def __init__(
        self,
        rule: StoppingRule,
        *,
        alpha: float | None = None,
        level: float = 0.01,
        control: Control | None = None,
        risk: RiskName | None = None,
    ) -> None:
        check_type(rule, "rule", StoppingRule)
        if (promise := rule.promise) is not None:
            alpha = promise.alpha if alpha is None else alpha
            control, risk = control or promise.control, risk or promise.risk
        if alpha is None:
            raise ValueError("alpha is needed, because the rule carries no promise. Pass alpha=.")
        self.rule = rule
        self.alpha, self.level = check_share(alpha, "alpha"), check_share(level, "level")
        self.control = check_choice(control or "conditional", "control", CONTROLS)
        self.risk = None if risk is None else check_choice(risk, "risk", RISK_NAMES)
        self.n_sequences = 0

        # An open-ended rule can cut sequences short at its last step, so "all" comes after that.
        self._width = rule.n_steps + rule.open_ended
        first = rule.first_step if self.control == "conditional" else None
        self._columns = np.arange((first or self._width) - 1, self._width)
        self._alarm_column: int | None = None
        self._log_wealth = self._log_stakes(1 - _unstaked(0))

    @property
    def alarm(self) -> bool:
        return self._alarm_column is not None

    @property
    def alarm_step(self) -> int | None:
        column = self._alarm_column
        return None if column is None else min(column + 1, self.rule.n_steps)

    @property
    def e_value(self) -> float:
        """The evidence against the promise. It starts at 1, and raises the alarm at 1 / level."""
        with np.errstate(over="ignore", under="ignore"):
            return float(np.exp(self._log_wealth).sum() + _unstaked(self.n_sequences))

    def update(self, traces: Traces) -> bool:
        """Take new audited sequences, and return `alarm`.

        They must be a random sample of the stream, each run to its end and passed only once, with
        all sequences of a group in one update. Their order within an update does not matter.
        """
        thresholds = check_rule_fits(self.rule, traces)
        risk = risk_of(traces, self.risk)
        outcomes = Outcomes.of(
            traces, thresholds, self.rule.scorer, group_weights(traces), self._width
        )
        losses = outcomes.losses(Claim(self.alpha, risk=risk.name), best_case=True)
        excess = (losses - self.alpha) / (self.alpha - risk.range.lowest)
        growth = np.array([outcomes.accumulate(np.log1p(bet * excess)) for bet in _BETS])

        # New bets start only between updates, so the order of the rows cannot help them.
        seen = self.n_sequences + len(traces)
        fresh = self._log_stakes(_unstaked(self.n_sequences) - _unstaked(seen))
        with np.errstate(under="ignore"):
            log_wealth = np.logaddexp(self._log_wealth + growth[:, self._columns], fresh)
        self._log_wealth, self.n_sequences, self.risk = log_wealth, seen, risk.name

        if not self.alarm and self.e_value >= 1 / self.level:
            # The step whose best bet grew the most, whatever its share of the stakes.
            by_column = (log_wealth - self._log_stakes(1)).max(axis=0)
            self._alarm_column = int(self._columns[by_column.argmax()])
        return self.alarm

    def _log_stakes(self, total: float) -> Array:
        """`total`, spread over bets and steps. Any fixed spread is valid; this one is quick."""
        by_bet = np.where(self.alpha / 10 <= _BETS, 1.0, 0.1)
        by_column = np.ones(len(self._columns))
        by_column[-1] = max(len(by_column) - 1, 1)
        return np.log(total * np.outer(by_bet / by_bet.sum(), by_column / by_column.sum()))

    def save(self, path: files.FilePath) -> None:
        """Write the rule and the whole state as JSON. A failed write leaves the old file whole."""
        document = {
            "format": _FORMAT,
            "version": _VERSION,
            "rule": self.rule.to_dict(),
            **{name: getattr(self, name) for name in ("alpha", "level", "control", "risk")},
            "n_sequences": self.n_sequences,
            "alarm_column": self._alarm_column,
            "log_wealth": self._log_wealth.ravel().tolist(),
        }
        files.write_document(path, document)

    @classmethod
    def load(cls, path: files.FilePath) -> Monitor:
        """Carry on from a file that `save` wrote, in this release or an earlier one."""
        with files.reading(path, "monitor"):
            document = files.read_document(path)
            files.check_document(document, _FORMAT, _VERSION)
            options = {name: document[name] for name in ("alpha", "level", "control", "risk")}
            monitor = cls(StoppingRule.from_dict(document["rule"]), **options)
            monitor._restore(document)
            return monitor

    def _restore(self, document: dict[str, Any]) -> None:
        log_wealth = np.array(files.decode_floats(document["log_wealth"], "log_wealth"))
        if log_wealth.size != self._log_wealth.size or not np.isfinite(log_wealth).all():
            raise ValueError(f"log_wealth must hold {self._log_wealth.size} finite numbers.")
        column = document["alarm_column"]
        if column is not None and (type(column) is not int or column not in self._columns):
            raise ValueError(f"alarm_column is {column!r}, which this monitor does not watch.")
        self.n_sequences = check_count(document["n_sequences"], "n_sequences", least=0)
        self._log_wealth, self._alarm_column = log_wealth.reshape(len(_BETS), -1), column

    def __repr__(self) -> str:
        label = "risk" if self.risk is None else RISKS[self.risk].label
        is_overall = self._alarm_column == self._width - 1
        among = "all sequences" if is_overall else f"those stopped by step {self.alarm_step}"
        lines = {
            "Watches": f"{self.control.capitalize()} control of the {label} at {self.alpha:g}, "
            f"with a {100 * self.level:.10g}% chance of ever raising a false alarm.",
            "Evidence": f"{self.e_value:.3g}, where {1 / self.level:g} raises the alarm.",
            "Alarm": f"RAISED: the {label} among {among} exceeds {self.alpha:g}. Calibrate again "
            "on recent sequences."
            if self.alarm
            else "Not raised.",
        }
        return report(f"Monitor after {plural(self.n_sequences, 'audited sequence')}", lines)


def _unstaked(n_sequences: int) -> float:
    """The capital held back for later starts. It falls slowly, so that late shifts show too."""
    return 0.5 / (1 + np.log1p(n_sequences / 1000))
