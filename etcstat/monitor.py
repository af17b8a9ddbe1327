"""Watch a deployed rule for a risk above its promise. docs/betting.md has the proof."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, replace

from etcstat._base import files, limits
from etcstat._base.checks import (
    CONTROLS,
    RISK_NAMES,
    Control,
    RiskName,
    check_choice,
    check_share,
    check_type,
)
from etcstat._checks.census import ClassCensus
from etcstat._checks.fit import check_promise_fits, check_rule_fits
from etcstat._guarantee.losses import resolve_risk
from etcstat._guarantee.promise import Claim, as_claims
from etcstat._measure.e_process import EProcess, e_process_from_dict, e_process_to_dict
from etcstat._measure.estimates import Outcomes, TimesUsed
from etcstat._text import measurements
from etcstat.rule import StoppingRule
from etcstat.traces import Traces

_OPTIONS = ("alpha", "level", "control", "risk")

_FORMAT = "etcstat-monitor"
# Version 1 has room for one claim, at the rule's own steps. Its readers ignore unknown keys, so
# those that the evidence does not rest on, such as "census", may be in either version.
_PLAIN, _WITH_ACCOUNTS = 1, 2


class Monitor:
    """Raise an alarm when audited sequences show that a rule breaks its promise.

    While all its claims hold, the chance of ever raising the alarm is at most `level`, however long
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
    also : list of Claim, optional
        Further claims to watch, within the same `level`. By default, those that the rule promises.

    Attributes
    ----------
    alarm : bool
        Once raised, it stays raised.
    alarm_claim : Claim or None
        The one of `claims` that gave the most evidence when the alarm was raised.
    alarm_step : int or None
        The step that gave the most evidence then, for the sequences stopped by it. The rule's last
        step also stands for the risk over all sequences.
    n_sequences : int
        How many have been audited.
    time_used : float or None
        The mean share of its steps that an audited sequence reads under the rule. Compare it with
        ``rule.origin["time_used"]``: scores that drift down end the saving without any alarm.
    files : list of str
        Digests of the files that ``etcstat monitor`` has counted, so that it counts none twice.

    See Also
    --------
    evaluate : Measures a rule once, on traces that you already have.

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
        also: Iterable[Claim] | None = None,
    ) -> None:
        check_type(rule, "rule", StoppingRule)
        if (promise := rule.promise) is not None:
            alpha = promise.alpha if alpha is None else alpha
            control, risk = control or promise.control, risk or promise.risk
            also = promise.also if also is None else also
        if alpha is None:
            raise ValueError("alpha is needed, because the rule carries no promise. Pass alpha=.")
        self.rule = rule
        self.alpha, self.level = check_share(alpha, "alpha"), check_share(level, "level")
        self.control = check_choice(control or "conditional", "control", CONTROLS)
        self.risk = None if risk is None else check_choice(risk, "risk", RISK_NAMES)
        self.also = as_claims(also)
        self.files: list[str] = []
        self._process = EProcess.opened(self.claims, rule)
        self._times = TimesUsed()
        self._census = ClassCensus()

    @property
    def claims(self) -> tuple[Claim, ...]:
        """What is watched: the main promise as a claim about all sequences, followed by `also`."""
        main = Claim(self.alpha, risk=self.risk, control=self.control)
        return main, *(replace(claim, risk=claim.risk or self.risk) for claim in self.also)

    @property
    def n_sequences(self) -> int:
        return self._process.n_sequences

    @property
    def time_used(self) -> float | None:
        return self._times.mean

    @property
    def alarm(self) -> bool:
        return self._process.alarm is not None

    @property
    def alarm_claim(self) -> Claim | None:
        alarm = self._process.alarm
        return None if alarm is None else self.claims[alarm.claim]

    @property
    def alarm_step(self) -> int | None:
        alarm = self._process.alarm
        return None if alarm is None else alarm.step or self.rule.n_steps

    @property
    def e_value(self) -> float:
        """The evidence against the promise. It starts at 1, and raises the alarm at 1 / level."""
        return self._process.total

    def update(self, traces: Traces) -> bool:
        """Take new audited sequences, and return `alarm`.

        They must be a random sample of the stream, each run to its end and passed only once. If
        the rule was calibrated with groups, sample groups, and pass each in one update. The order
        within an update does not matter. A missing label counts as the best that it could be.
        """
        check_type(traces, "traces", Traces)
        thresholds = check_rule_fits(self.rule, traces)
        risk = resolve_risk(traces, self.risk)
        claims = [replace(claim, risk=claim.risk or risk) for claim in self.claims]
        outcomes = Outcomes.of(traces, thresholds, self.rule.scorer)
        try:
            process = self._process.after(outcomes, claims, self.level)
        except ValueError as error:
            cure = "To watch fewer claims, pass them to Monitor as also=."
            raise ValueError(f"traces cannot show one of the claims. {error} {cure}") from None
        check_promise_fits(self.rule, traces)
        self._census.update(traces)
        self._process, self.risk = process, risk  # Last, so that a refused update changes nothing.
        self._times = self._times.after(outcomes)
        return self.alarm

    def save(self, path: files.FilePath) -> None:
        """Write the rule and the whole state as JSON. A failed write leaves the old file whole."""
        plain = not self.also and not self._process.accounts[0].n_later
        document = {
            "format": _FORMAT,
            "version": _PLAIN if plain else _WITH_ACCOUNTS,
            "rule": self.rule.to_dict(),
            **{name: getattr(self, name) for name in _OPTIONS},
            **({} if plain else {"also": [asdict(claim) for claim in self.also]}),
            "census": self._census.to_dict(),
            "time_used": self._times._asdict(),
            "files": self.files,
            **e_process_to_dict(self._process, self.rule, plain=plain),
        }
        files.write_document(path, document, limits.MAX_MONITOR_BYTES)

    @classmethod
    def load(cls, path: files.FilePath) -> Monitor:
        """Carry on from a file that `save` wrote, in this release or an earlier one."""
        with files.reading(path, "monitor"):
            document = files.read_document(path, limits.MAX_MONITOR_BYTES)
            files.check_document(document, _FORMAT, _WITH_ACCOUNTS)
            rule, plain = StoppingRule.from_dict(document["rule"]), document["version"] == _PLAIN
            also = [] if plain else [Claim(**claim) for claim in document["also"]]
            monitor = cls(rule, also=also, **{name: document[name] for name in _OPTIONS})
            monitor._process = e_process_from_dict(document, monitor._process, rule, plain=plain)
            times = document.get("time_used", TimesUsed()._asdict())
            monitor._times = TimesUsed(*(float(times[name]) for name in TimesUsed._fields))
            monitor.files = list(map(str, document.get("files", [])))
            if document.get("census") is not None:
                monitor._census = ClassCensus.from_dict(document["census"])
            return monitor

    def __repr__(self) -> str:
        time = measurements.time_watched(self._times, (self.rule.origin or {}).get("time_used"))
        return measurements.monitor(
            self._process, self.claims, self.level, time, open_ended=self.rule.open_ended
        )
