"""Watch a deployed rule for a risk above its promise. docs/betting.md has the proof."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from etcstat._base import files, limits
from etcstat._base.arrays import Array
from etcstat._base.checks import (
    CONTROLS,
    RISK_NAMES,
    Control,
    DataWarning,
    GuaranteeWarning,
    RiskName,
    check_choice,
    check_count,
    check_share,
    check_type,
    warn,
)
from etcstat._checks.census import ClassCensus
from etcstat._checks.fit import Endings, check_can_audit, check_rule_fits
from etcstat._guarantee.losses import resolve_risk
from etcstat._guarantee.promise import Claim, as_claims
from etcstat._measure.estimates import Outcomes, RunningShare
from etcstat._monitor import saved
from etcstat._monitor.audits import (
    INSIDE,
    are_open,
    audits_of,
    awaiting_labels,
    once_each,
    weights_of,
)
from etcstat._monitor.capital import Verdict
from etcstat._monitor.earlier import Earlier
from etcstat._monitor.table import Arrival, Table
from etcstat._text import monitors as words
from etcstat._text.layout import jsonable, report
from etcstat.rule import StoppingRule
from etcstat.traces import Traces

_OPTIONS = ("alpha", "level", "control", "risk")
_SUMMARY = (
    *("alarm", "alarm_claim", "alarm_step", "checked", "e_value", "observed_risk"),
    *("n_sequences", "n_skipped", "time_used", "cost_used", "ids_to_label"),
)
_FORMAT, _VERSION = "etcstat-monitor", 4


class Monitor:
    """Raise an alarm when audited sequences show that a rule breaks its promise.

    While all its claims hold, the chance of ever raising the alarm is at most `level`, however long
    the monitor runs and however often it is read. Several threads may share one monitor.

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
        How many were passed again, or were of a group that had been counted.
    time_used, cost_used : float or None
        The share of the steps, and of the cost, that the rule uses on audited sequences. Compare
        them with those in ``rule.origin``: scores that drift down end the saving without any alarm.
    files : list of str
        The files that ``etcstat monitor`` has counted without ``--ids-per-file``. Those of earlier
        releases are named by a digest.

    See Also
    --------
    evaluate : Measures a rule once, on traces that you already have.

    Examples
    --------
    >>> import etcstat
    >>> monitor = etcstat.Monitor(etcstat.StoppingRule([0.99] * 10), alpha=0.1)
    >>> monitor.update(etcstat.synthetic.well_calibrated(size=1000))
    False
    >>> monitor.update(etcstat.synthetic.overconfident_early(size=1000, seed=1))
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
        promise = rule.promise
        if promise is not None:
            alpha = promise.alpha if alpha is None else alpha
            control, risk = control or promise.control, risk or promise.risk
            also = promise.also if also is None else also
        if alpha is None:
            raise ValueError("alpha is needed, because the rule carries no promise. Pass alpha=.")
        self.rule = rule
        self.alpha = Claim(alpha, risk=risk).alpha
        self.level = check_share(level, "level")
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
        self._table = Table(len(self.claims))
        self._earlier = Earlier(Verdict.opened(self.claims, rule), (0,) * len(self.claims))
        self._settled = self._earlier.verdict
        self._is_stale = False  # Whether a label has come since the bets were settled.
        self._has_whole_runs = False
        self._time = self._cost = RunningShare()
        self._census = ClassCensus()
        self._endings = Endings()
        self._lock = threading.RLock()

    @property
    def claims(self) -> tuple[Claim, ...]:
        """What is watched: the main promise as a claim about all sequences, followed by `also`."""
        main = Claim(self.alpha, risk=self.risk, control=self.control)
        return main, *(replace(claim, risk=claim.risk or self.risk) for claim in self.also)

    @property
    def _verdict(self) -> Verdict:
        with self._lock:
            if self._is_stale:
                verdict = self._earlier.verdict.after(self._table.audits, self.claims, self.level)
                self._settled = verdict.with_alarm(self._settled.alarm)
                self._is_stale = False
            return self._settled

    @property
    def n_sequences(self) -> int:
        n_in_table = self._verdict.best.n_sequences - self._earlier.verdict.best.n_sequences
        return self._earlier.n_members[0] + n_in_table

    @property
    def time_used(self) -> float | None:
        return self._time.mean

    @property
    def cost_used(self) -> float | None:
        return self._cost.mean

    @property
    def alarm(self) -> bool:
        return self._verdict.alarm is not None

    @property
    def alarm_claim(self) -> Claim | None:
        alarm = self._verdict.alarm
        return None if alarm is None else self.claims[alarm.claim]

    @property
    def alarm_step(self) -> int | None:
        alarm = self._verdict.alarm
        return None if alarm is None else alarm.step or self.rule.n_steps

    @property
    def e_value(self) -> float:
        """The evidence against the promise. It starts at 1, and raises the alarm at 1 / level."""
        return self._verdict.best.total

    @property
    def checked(self) -> bool:
        """False while there is no alarm, but the labels that are missing could raise one."""
        return self._verdict.checked

    @property
    def ids_to_label(self) -> list[Any]:
        """The audits whose missing labels matter, oldest first. With a source, (source, id)."""
        with self._lock:
            names = self._table.names.values()
            return [name if source is None else (source, name) for source, name in names]

    @property
    def observed_risk(self) -> float | None:
        """The mean loss of the audits under the main risk. A missing label counts as the worst."""
        with self._lock:
            audits = self._table.audits[self._table.audits["is_bet"]]
        if len(audits) == 0:
            return None
        return float(np.average(audits["worst"][:, 0], weights=weights_of(audits)))

    def update(self, traces: Traces, source: str | None = None) -> bool:
        """Take audited sequences, and return `alarm`. It warns unless `checked`.

        Parameters
        ----------
        traces : Traces
            A random sample of the stream, each run to its end. One with a known id counts once,
            and brings any label that it lacked. One without an id is new. If the rule was
            calibrated with groups, sample groups, and pass each in one update.
        source : str, optional
            The name of a log whose ids are unique only within it, such as the day.
        """
        if source is not None and not isinstance(source, str):
            raise TypeError(f"source must be a name, not {source!r:.60}. Pass str(source).")
        with self._lock:
            self._take(traces, source)
            verdict = self._verdict
            if not verdict.checked:
                warn(not_checked(self), GuaranteeWarning)
        return verdict.alarm is not None

    def _take(
        self, traces: Traces, source: str | None, file: str | None = None, is_old: bool = False
    ) -> None:
        """Everything that can refuse comes first, so that a refusal changes nothing.

        `file` names one unchanged file, and `is_old` says that an earlier release counted it.
        """
        check_type(traces, "traces", Traces)
        thresholds = check_rule_fits(self.rule, traces)
        traces = awaiting_labels(traces, self.claims, self.rule.promise)
        risk = resolve_risk(traces, self.risk)
        claims = [replace(claim, risk=claim.risk or risk) for claim in self.claims]
        arrival = self._table.identify(traces, source, file)
        outcomes = self._outcomes(traces, thresholds, arrival)
        try:
            audits = audits_of(outcomes, claims)
        except ValueError as error:
            cure = "To watch fewer claims, pass them to Monitor as also=."
            raise ValueError(f"traces cannot show one of the claims. {error} {cure}") from None
        is_first = once_each(audits, traces)
        is_added = is_first & ~arrival.is_known & ~arrival.has_known_group
        audits["is_bet"] = ~(is_old | self._earlier.has_counted(traces, source))
        is_new = is_added & audits["is_bet"]
        self._table.check_new_rows(arrival, is_new)
        if is_new.any():
            self._tally(outcomes.part(is_new), claims)

        self.risk = risk
        self.n_skipped += int(np.count_nonzero(~is_new))
        again = np.flatnonzero(is_first & arrival.is_known)
        was_judged = self._table.audits["is_judged"][arrival.places[again]]
        self._is_stale |= self._table.relabel(arrival.places[again], audits[again], claims)
        added = self._table.add(audits, arrival, is_added, claims)
        if not self._is_stale:
            self._settled = self._settled.after(added, claims, self.level)

        if is_new.any():
            self._census.update(traces[is_new])
        if len(late := again[audits["is_judged"][again] & ~was_judged]):
            self._census.update(traces[late], are_late=True)
        if arrival.has_known_group.all() and not arrival.is_known.any():
            warn(words.ONLY_KNOWN_GROUPS, DataWarning)

    def _outcomes(self, traces: Traces, thresholds: Array, arrival: Arrival) -> Outcomes:
        """A known audit keeps its halt, which an export with fewer digits could move."""
        outcomes = Outcomes.of(traces, thresholds, self.rule.scorer)
        times = outcomes.halt_times.copy()
        times[arrival.is_known] = self._table.audits["halt"][arrival.places[arrival.is_known]]
        return Outcomes.at(outcomes.record, outcomes.sample, times)

    def _tally(self, new: Outcomes, claims: Sequence[Claim]) -> None:
        """Refuse sequences that were not run to their ends, and add up what the rule saves."""
        sample, times = new.sample, new.halt_times
        if not self._has_whole_runs:
            self._endings = check_can_audit(self.rule, claims, sample.record, times, self._endings)
        time_used, cost_used = sample.time_and_cost(self.rule.thresholds, times, new.weights)
        whole_cost = sample.costs(self.rule.thresholds, times, new.weights).whole
        n = len(new.groups or new.record)
        self._time = self._time.after(time_used, n)
        self._cost = self._cost.after(cost_used, n * whole_cost)

    def to_dict(self) -> dict[str, Any]:
        """What has been seen so far, ready for `json.dumps`. To keep the monitor, use `save`."""
        with self._lock:
            return {name: jsonable(getattr(self, name)) for name in _SUMMARY}

    def save(self, path: files.FilePath) -> None:
        """Write the rule and the whole state as JSON. A failed write leaves the old file whole."""
        with self._lock:
            files.write_document(path, monitor_to_document(self), limits.MAX_MONITOR_BYTES)

    @classmethod
    def load(cls, path: files.FilePath) -> Monitor:
        """Carry on from a file that `save` wrote, in this release or an earlier one."""
        with files.reading(path, "monitor"):
            return monitor_from_document(files.read_document(path, limits.MAX_MONITOR_BYTES))

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return monitor_from_document, (monitor_to_document(self),)

    def __repr__(self) -> str:
        with self._lock:
            audits, verdict = self._table.audits, self._verdict
            is_member = (audits["membership"] == INSIDE) & audits["is_bet"][:, None]
            n_members = is_member.sum(axis=0) + self._earlier.n_members
            n_open = int(are_open(audits, self.claims).sum())
            lines = {
                **words.watched(self.claims, n_members.tolist(), self.level),
                "Seen": words.observed(self.claims[0], self.observed_risk, is_open=n_open > 0),
                "Labels": words.missing_labels(n_open, self.ids_to_label),
                "Skipped": words.skipped(self.n_skipped),
                **words.usage(self._time, self._cost, self.rule.origin or {}),
                "Evidence": f"{self.e_value:.3g}, where {1 / self.level:g} raises the alarm.",
                "Alarm": words.alarm(verdict.alarm, self.claims, self.rule.open_ended),
            }
            if not verdict.checked:
                lines["Alarm"] = not_checked(self)
            return report(words.title(self.n_sequences), lines)


def not_checked(monitor: Monitor) -> str:
    return words.not_checked(len(monitor._table.names))


def take_file(
    monitor: Monitor, traces: Traces, name: str, digest: str | None, *, is_source: bool
) -> None:
    """As `update`, but late labels are settled only when the monitor is read, once for all files.

    A file that was counted without a source never gets one, which would count it again.
    """
    was_counted = name in monitor.files
    source = name if is_source and not was_counted else None
    file = None if digest is None else f"{digest} {name}"
    monitor._take(traces, source, file, is_old=digest in monitor.files)
    if source is None and digest is not None and not was_counted:
        monitor.files.append(name)


def for_whole_runs(monitor: Monitor) -> Monitor:
    """For a deployment, whose audits are never a log that was cut short or misread."""
    monitor._has_whole_runs = True
    return monitor


def monitor_to_document(monitor: Monitor) -> dict[str, Any]:
    alarm = monitor._verdict.alarm
    return {
        "format": _FORMAT,
        "version": _VERSION,
        "rule": monitor.rule.to_dict(),
        **{name: getattr(monitor, name) for name in _OPTIONS},
        "also": [asdict(claim) for claim in monitor.also],
        "alarm": None if alarm is None else alarm._asdict(),
        "census": monitor._census.to_dict(),
        "endings": monitor._endings._asdict(),
        "time_used": monitor._time._asdict(),
        "cost_used": monitor._cost._asdict(),
        "files": list(monitor.files),
        "n_skipped": monitor.n_skipped,
        "earlier": saved.earlier_to_dict(monitor._earlier),
        "table": saved.table_to_dict(monitor._table),
    }


def monitor_from_document(document: dict[str, Any]) -> Monitor:
    files.check_document(document, _FORMAT, _VERSION)
    rule, version = StoppingRule.from_dict(document["rule"]), document["version"]
    also = [Claim(**claim) for claim in document["also"]] if version >= 2 else []
    options = {name: document[name] for name in _OPTIONS}
    level = check_share(options.pop("level"), "level")
    monitor = Monitor(rule, also=also, **options)
    monitor.level = level  # A saved one may be higher than a new monitor takes.
    monitor.files = list(map(str, document.get("files", [])))
    monitor._time = _running_share(document.get("time_used", {}))
    monitor._cost = _running_share(document.get("cost_used", {}))
    if document.get("census") is not None:
        monitor._census = ClassCensus.from_dict(document["census"])
    if version >= 3:
        counts = (check_count(document["endings"][name], name, least=0) for name in Endings._fields)
        monitor._endings = Endings(*counts)
        monitor.n_skipped = check_count(document["n_skipped"], "n_skipped", least=0)
    if version >= 4:
        monitor._table = saved.table_from_dict(document["table"], len(monitor.claims))
    monitor._earlier = saved.earlier_from_dict(document, monitor._settled.best, rule)
    verdict = monitor._earlier.verdict.after(monitor._table.audits, monitor.claims, level)
    monitor._settled = verdict.with_alarm(saved.alarm_from_dict(document, verdict.best, rule))
    return monitor


def _running_share(fields: Any) -> RunningShare:
    return RunningShare(**{name: float(value) for name, value in dict(fields).items()})
