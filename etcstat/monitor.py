"""Watch a deployed rule for a risk above its promise. docs/betting.md has the proof."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace

import numpy as np

from etcstat._base import files, limits
from etcstat._base.arrays import Array
from etcstat._base.checks import (
    CONTROLS,
    RISK_NAMES,
    Control,
    RiskName,
    check_choice,
    check_count,
    check_share,
    check_type,
)
from etcstat._checks.census import ClassCensus
from etcstat._checks.fit import Endings, check_can_audit, check_rule_fits
from etcstat._data.identity import Seen
from etcstat._data.record import replaced
from etcstat._guarantee.losses import resolve_risk
from etcstat._guarantee.promise import Claim, as_claims
from etcstat._measure.estimates import Outcomes, RunningShare
from etcstat._monitor.e_process import e_process_from_dict, e_process_to_dict
from etcstat._monitor.watch import Watch
from etcstat._text import measurements
from etcstat._text.layout import plural
from etcstat.rule import StoppingRule
from etcstat.traces import Traces

_OPTIONS = ("alpha", "level", "control", "risk")

_FORMAT, _VERSION = "etcstat-monitor", 3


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
        The tolerated chance of a false alarm over the monitor's whole life. It is not a
        confidence, as the `level` of `evaluate` is.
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
    n_skipped : int
        How many were passed again, and so were not counted.
    time_used, cost_used : float or None
        The share of the steps, and of the cost, that the rule uses on audited sequences. Compare
        them with those in ``rule.origin``: scores that drift down end the saving without any alarm.
    files : list of str
        Digests of the files that ``etcstat monitor`` has counted.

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
        if self.level > 0.5:
            raise ValueError(
                f"level is the chance of a false alarm, such as 0.01, not a confidence. For a "
                f"confidence of {level:g}, pass level={1 - level:g}."
            )
        self.control = check_choice(control or "conditional", "control", CONTROLS)
        self.risk = None if risk is None else check_choice(risk, "risk", RISK_NAMES)
        self.also = as_claims(also)
        self.files: list[str] = []
        self.n_skipped = 0
        self._watch, self._seen = Watch.opened(self.claims, rule), Seen()
        self._time = self._cost = RunningShare()
        self._census, self._endings = ClassCensus(), Endings()

    @property
    def claims(self) -> tuple[Claim, ...]:
        """What is watched: the main promise as a claim about all sequences, followed by `also`."""
        main = Claim(self.alpha, risk=self.risk, control=self.control)
        return main, *(replace(claim, risk=claim.risk or self.risk) for claim in self.also)

    @property
    def n_sequences(self) -> int:
        return self._watch.process.n_sequences

    @property
    def time_used(self) -> float | None:
        return self._time.mean

    @property
    def cost_used(self) -> float | None:
        return self._cost.mean

    @property
    def alarm(self) -> bool:
        return self._watch.process.alarm is not None

    @property
    def alarm_claim(self) -> Claim | None:
        alarm = self._watch.process.alarm
        return None if alarm is None else self.claims[alarm.claim]

    @property
    def alarm_step(self) -> int | None:
        alarm = self._watch.process.alarm
        return None if alarm is None else alarm.step or self.rule.n_steps

    @property
    def e_value(self) -> float:
        """The evidence against the promise. It starts at 1, and raises the alarm at 1 / level."""
        return self._watch.process.total

    def update(self, traces: Traces) -> bool:
        """Take new audited sequences, and return `alarm`.

        They must be a random sample of the stream, each run to its end. Those that were passed
        before are skipped. If the rule was calibrated with groups, sample groups, and pass each in
        one update. A missing label counts as the best that it could be. If too many are missing to
        tell, the update is refused. It counts once you have labelled it and passed it again.
        """
        check_type(traces, "traces", Traces)
        thresholds = check_rule_fits(self.rule, traces)
        seen, new = self._without_repeats(traces)
        if new is not None:
            self._count(new, thresholds)
        self._seen, self.n_skipped = seen, self.n_skipped + len(traces) - len(new or ())
        return self.alarm

    def _without_repeats(self, traces: Traces) -> tuple[Seen, Traces | None]:
        """What is seen once these are counted, and those of them that are new, if any."""
        try:
            seen, is_new = self._seen.after(traces, ids_may_shift=True)
        except ValueError:  # Later files may overlap too little to show it.
            self._seen = replace(self._seen, needs_ids=True)
            raise
        if traces.ids is None:  # Row numbers serve, and must outlast a selection.
            traces = replaced(traces, ids=np.arange(len(traces)))
        if traces.groups is not None and not is_new.all():  # A group has only one bet.
            is_new &= ~np.isin(traces.groups, traces.groups[~is_new])
        return seen, traces if is_new.all() else traces[is_new] if is_new.any() else None

    def _count(self, traces: Traces, thresholds: Array) -> None:
        risk = resolve_risk(traces, self.risk)
        claims = [replace(claim, risk=claim.risk or risk) for claim in self.claims]
        outcomes = Outcomes.of(traces, thresholds, self.rule.scorer)
        try:
            watch = self._watch.after(outcomes, claims, self.level)
        except ValueError as error:
            cure = "To watch fewer claims, pass them to Monitor as also=."
            raise ValueError(f"traces cannot show one of the claims. {error} {cure}") from None
        scored = outcomes.sample.record
        endings = check_can_audit(self.rule, claims, scored, outcomes.halt_times, self._endings)
        lack = watch.lack(outcomes, claims, self.level)
        if lack := lack or self._watch.lack_on_return(outcomes, claims[0]):
            self._watch = self._watch.refusing(traces)
            raise ValueError(lack)
        self._census.update(traces)
        self._watch, self._endings, self.risk = watch, endings, risk
        halting = self.rule.thresholds, outcomes.halt_times, outcomes.weights
        time_used, cost_used = outcomes.sample.time_and_cost(*halting)
        n = len(outcomes.groups or traces)
        self._time = self._time.after(time_used, n)
        self._cost = self._cost.after(cost_used, n * outcomes.sample.costs(*halting).whole)

    def save(self, path: files.FilePath) -> None:
        """Write the rule and the whole state as JSON. A failed write leaves the old file whole."""
        process, twin = self._watch
        document = {
            "format": _FORMAT,
            "version": _VERSION,
            "rule": self.rule.to_dict(),
            **{name: getattr(self, name) for name in _OPTIONS},
            "also": [asdict(claim) for claim in self.also],
            "census": self._census.to_dict(),
            "endings": self._endings._asdict(),
            "time_used": self._time._asdict(),
            "cost_used": self._cost._asdict(),
            "files": self.files,
            "n_skipped": self.n_skipped,
            **e_process_to_dict(process),
            "twin": None if twin is process else e_process_to_dict(twin),
            "seen": self._seen.to_dict(),
        }
        files.write_document(path, document, limits.MAX_MONITOR_BYTES)

    @classmethod
    def load(cls, path: files.FilePath) -> Monitor:
        """Carry on from a file that `save` wrote, in this release or an earlier one."""
        with files.reading(path, "monitor"):
            document = files.read_document(path, limits.MAX_MONITOR_BYTES)
            files.check_document(document, _FORMAT, _VERSION)
            rule, plain = StoppingRule.from_dict(document["rule"]), document["version"] == 1
            also = [] if plain else [Claim(**claim) for claim in document["also"]]
            options = {name: document[name] for name in _OPTIONS}
            level = check_share(options.pop("level"), "level")
            monitor = cls(rule, also=also, **options)
            monitor.level = level  # A saved one may be higher than a new monitor takes.
            fresh = monitor._watch.process
            process = twin = e_process_from_dict(document, fresh, rule, plain=plain)
            if document["version"] >= 3:
                if document["twin"] is not None:
                    twin = e_process_from_dict(document["twin"], fresh, rule, plain=False)
                monitor._seen = Seen.from_dict(document["seen"])
                counts = (check_count(document["endings"][k], k, least=0) for k in Endings._fields)
                monitor._endings = Endings(*counts)
                monitor.n_skipped = check_count(document["n_skipped"], "n_skipped", least=0)
            monitor._watch = Watch(process, twin)
            monitor._time, monitor._cost = (
                RunningShare(**{key: float(value) for key, value in dict(saved).items()})
                for saved in (document.get("time_used", {}), document.get("cost_used", {}))
            )
            monitor.files = list(map(str, document.get("files", [])))
            if document.get("census") is not None:
                monitor._census = ClassCensus.from_dict(document["census"])
            return monitor

    def __repr__(self) -> str:
        origin, skipped = self.rule.origin or {}, plural(self.n_skipped, "sequence")
        usage = {
            "Skipped": f"{skipped} that had been counted before." if self.n_skipped else None,
            "Waiting": measurements.waiting(self._watch.process.n_waiting),
            "Time used": measurements.share_watched(self._time, "input", origin.get("time_used")),
        }
        if self.cost_used is not None and not np.isclose(self.cost_used, self.time_used or 0):
            usage["Cost used"] = measurements.share_watched(
                self._cost, "cost", origin.get("cost_used")
            )
        return measurements.monitor(
            self._watch, self.claims, self.level, usage, open_ended=self.rule.open_ended
        )


def is_blind(monitor: Monitor) -> bool:
    return monitor._watch.is_blind(monitor.level)


def skip(monitor: Monitor, traces: Traces) -> None:
    """Take note of sequences that were counted, perhaps before the monitor kept their keys."""
    with suppress(ValueError):  # Then it cannot tell which of them it lacks.
        monitor._seen, _ = monitor._seen.after(traces, ids_may_shift=True)
    monitor.n_skipped += len(traces)


def refuse(monitor: Monitor, traces: Traces) -> None:
    """Take note of sequences that cannot be counted until they have labels."""
    if (new := monitor._without_repeats(traces)[1]) is not None:
        monitor._watch = monitor._watch.refusing(new)
