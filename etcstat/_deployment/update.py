"""One update: watch the rule that is served, and take the look that is due."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from hashlib import blake2b
from itertools import islice
from typing import Any

import numpy as np

from etcstat._base.checks import quietly
from etcstat._checks.misread import inspect
from etcstat._data.labels import is_final
from etcstat._data.record import lengths_of, replaced, with_failures
from etcstat._deployment.certificates import certificate_to_dict
from etcstat._deployment.grading import Grade, Grader, stored_grades
from etcstat._deployment.options import Options
from etcstat._deployment.state import share_of
from etcstat._deployment.store import FAILED, FINISHED, Audits, Store
from etcstat._deployment.tracing import graded, traces_of
from etcstat._guarantee.risks import Risk
from etcstat._text.measurements import excess_in_words
from etcstat.calibration import calibrate
from etcstat.certificate import Certificate
from etcstat.evaluation import Evaluation, evaluate
from etcstat.labelling import rows_to_label
from etcstat.monitor import Monitor, for_whole_runs, monitor_from_document, monitor_to_document
from etcstat.rule import StoppingRule
from etcstat.traces import Traces


class Update:
    """Each step is saved whole, so an update that is killed is simply done again."""

    def __init__(self, store: Store, options: Options, salt: bytes, grade: Grade | None) -> None:
        self._store, self._options, self._salt = store, options, salt
        self._grader, self._can_grade = Grader(store, grade, self._declare), grade is not None
        self.state = store.state()

    def run(self) -> bool:
        """Whether it raised an alarm."""
        era = self.state.era
        self._advance()
        self._watch()
        if self._look():
            self._watch()
        return self.state.era > era

    def _save(self, monitor: Monitor | None = None, certificate: Certificate | None = None) -> None:
        self.state.revision += 1
        self._store.save(
            self.state,
            None if monitor is None else monitor_to_document(monitor),
            None if certificate is None else certificate_to_dict(certificate),
        )

    def _declare(self, is_boolean: bool) -> bool:
        """The type of the first grade declares the values of all. No sample could."""
        if self.state.has_verdicts is None:
            self.state.has_verdicts = is_boolean
            self._save()
        return self.state.has_verdicts

    def _advance(self) -> None:
        """Audits count in the order in which they started, so none counts before an open one."""
        state, closed = self.state, self._store.closed_through()
        if closed > state.closed:
            state.n_ready += self._store.n_audits(FINISHED, state.closed, closed)
            state.closed = closed
            self._save()

    def _traces(self, audits: Audits) -> Traces:
        """A learned rule must know its classes by one kind of name, whatever answers may come."""
        return traces_of(
            list(audits.values()),
            list(audits),
            open_ended=self.state.open_ended,
            in_text=self._options.method == "learned",
        )

    # Watching

    def _watch(self) -> None:
        if self.state.rule is None:
            return
        rule = StoppingRule.from_dict(self.state.rule)
        self._watch_new_audits(rule)
        if self.state.watch_awaits and self._can_grade:
            self._watch_grades(rule)

    def _watch_new_audits(self, rule: StoppingRule) -> None:
        state = self.state
        if self._store.n_audits(FINISHED, state.watched, state.closed) < state.block_size:
            return
        new = self._store.finished(state.watched, state.closed)
        if state.rule_look is None and not state.n_watched:
            state.audit_cost = _audit_cost(self._traces(new))
        monitor, rest = self._monitor(rule), iter(new.items())
        while len(block := dict(islice(rest, state.block_size))) == state.block_size:
            if reason := self._misfit(rule, block) or self._bet(monitor, block):
                return self._raise_alarm(f"The audits no longer fit the rule: {reason}")
            state.watched = max(block)
            state.n_watched += len(block)
        state.watch_awaits += [number for number in monitor.ids_to_label if number in new]
        self._conclude(monitor)

    def _misfit(self, rule: StoppingRule, block: Audits) -> str | None:
        lengths = {len(reading.confidence) for reading in block.values()} - {rule.n_steps}
        if rule.open_ended or not lengths:
            return None
        self.state.open_ended = True
        return (
            f"one has {min(lengths)} steps, but the rule is for sequences of {rule.n_steps} steps."
        )

    def _bet(self, monitor: Monitor, block: Audits) -> str | None:
        """The reason if it cannot, as when a given rule cannot read an answer."""
        try:
            with quietly():
                monitor.update(self._with_stored_grades(block))
        except (TypeError, ValueError) as error:
            return str(error)
        return None

    def _watch_grades(self, rule: StoppingRule) -> None:
        """Only the answers at the halt and at the end matter to a monitor."""
        audits = self._store.numbered(self.state.watch_awaits)
        traces = self._traces(audits)
        ends = zip(
            _applied(rule, traces).halt_times.tolist(), lengths_of(traces).tolist(), strict=True
        )
        waiting = self._grader.ask(audits, dict(zip(audits, ends, strict=True)))
        if len(waiting) == len(audits):
            return
        monitor = self._monitor(rule)
        with quietly():
            monitor.update(self._with_stored_grades(audits))
        self.state.watch_awaits = waiting
        self._conclude(monitor)

    def _with_stored_grades(self, audits: Audits) -> Traces:
        traces = self._traces(audits)
        if not self._options.needs_grades:
            return traces
        grades = stored_grades(self._store, audits, traces.n_steps)
        return graded(traces, grades, has_verdicts=self.state.has_verdicts)

    def _monitor(self, rule: StoppingRule) -> Monitor:
        if self.state.n_watched:
            return for_whole_runs(monitor_from_document(self._store.monitor()))
        promise = self._options.promise
        monitor = Monitor(
            replace(rule, promise=None, origin=None),
            alpha=promise.alpha,
            level=self.state.watch_level(self._options),
            control=promise.control,
            risk=promise.risk,
            also=promise.also,
        )
        return for_whole_runs(monitor)

    def _conclude(self, monitor: Monitor) -> None:
        if (claim := monitor.alarm_claim) is not None:
            step = None if claim.control == "marginal" else monitor.alarm_step
            return self._raise_alarm(
                f"The audits showed that {excess_in_words(claim, step, monitor.rule.open_ended)}"
            )
        self.state.e_value, self.state.checked = monitor.e_value, monitor.checked
        self.state.cost_used = monitor.cost_used
        self._save(monitor)

    def _raise_alarm(self, reason: str) -> None:
        alarm = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "reason": reason}
        n_started = self._store.counts()["n_started"]
        self.state = self.state.after_alarm(alarm, n_started, self._options)
        self._save()

    # Looking

    def _look(self) -> bool:
        """Whether a new rule is served. Of several looks that are due, only the last is taken."""
        state, store = self.state, self._store
        if not state.is_looking:
            if state.n_ready < state.size_of(state.look + 1):
                return False
            while state.n_ready >= state.size_of(state.look + 1):
                state.look += 1
            state.is_looking, state.refusal = True, None
        if state.look_awaits and not self._can_grade:
            return False
        if self._must_wait(store.numbered(state.look_awaits)):
            return False

        audits = store.finished(state.era_start, state.closed, most=state.size_of(state.look))
        n_failed = store.n_audits(FAILED, state.era_start, max(audits))
        traces = replaced(with_failures(self._traces(audits), n_failed), model=store.model)
        state.audit_cost = _audit_cost(traces)
        try:
            certificate = self._calibrate(audits, traces)
        except _RefusedError as error:
            state.is_looking, state.refusal = False, str(error)
            self._save()
            return False
        if certificate is None:
            return False
        state.is_looking = False
        is_better = self._choose(certificate.rule, traces, after=max(audits))
        self._save(certificate=certificate)
        return is_better

    def _must_wait(self, audits: Audits) -> bool:
        """Ask for the grades of these audits. If some are not there yet, the look waits."""
        before, self.state.look_awaits = self.state.look_awaits, self._grader.ask(audits)
        if self.state.look_awaits != before:
            self._save()
        return bool(self.state.look_awaits)

    def _calibrate(self, audits: Audits, traces: Traces) -> Certificate | None:
        """None while it waits for grades."""
        options = self._look_options(len(audits))
        with _refusing():
            inspect(traces, {})
        if self._options.needs_grades:
            asked = self._with_asked_grades(audits, traces, options)
            if asked is None:
                return None
            traces = asked
        with _refusing():
            return calibrate(traces, **options)

    def _look_options(self, n: int) -> dict[str, Any]:
        promise, state = self._options.promise, self.state
        delta = share_of(state.look) * promise.delta
        digest = blake2b(f"{state.era} {state.look}".encode(), salt=self._salt).digest()
        # The usual test of a large net drop does not allow for missing grades.
        is_usual = promise.risk != "net" or Risk("net", True).test().allows_hidden_gains(n, delta)
        return {
            "alpha": promise.alpha,
            "delta": delta,
            "control": promise.control,
            "risk": promise.risk,
            "also": promise.also,
            "method": self._options.method,
            "pvalue": None if is_usual else "betting",
            "seed": 2**48 + int.from_bytes(digest[:6]),
        }

    def _with_asked_grades(
        self, audits: Audits, traces: Traces, options: dict[str, Any]
    ) -> Traces | None:
        """Begin from blank grades, and take a stored one only when it is asked for.

        The others were chosen by looking at rows that may test today, so they must not screen.
        """
        numbers = list(audits)
        for row in np.argsort(is_final(traces).all(axis=1), kind="stable"):
            if self.state.has_verdicts is not None:
                break
            if self._must_wait({numbers[row]: audits[numbers[row]]}):  # The split depends on it.
                return None

        grades = np.full(traces.confidence.shape, np.nan)
        was_asked = np.zeros(len(traces), bool)
        while True:
            so_far = graded(traces, grades.copy(), has_verdicts=self.state.has_verdicts)
            with _refusing(), quietly():
                rows = rows_to_label(so_far, **options)
            rows = np.sort(rows[~was_asked[rows]])  # Those that were skipped come again.
            if len(rows) == 0:
                return so_far
            wanted = {numbers[row]: audits[numbers[row]] for row in rows}
            if self._must_wait(wanted):
                return None
            grades[rows] = stored_grades(self._store, wanted, traces.n_steps)
            was_asked[rows] = True

    def _choose(self, rule: StoppingRule, traces: Traces, after: int) -> bool:
        """All the rules of an era hold together, so these audits may pick the cheapest."""
        state = self.state
        if rule.first_step is None:
            return False
        cost = _applied(rule, traces).cost_used
        if state.rule is not None and _cost_of(StoppingRule.from_dict(state.rule), traces) <= cost:
            return False
        state.serve(rule.to_dict(), state.look, after)
        state.cost_used = cost
        return True


def _cost_of(served: StoppingRule, traces: Traces) -> float:
    """Infinite if the audits have lengths or answers that the rule is not for."""
    if traces.lengths is not None and not served.open_ended:
        return np.inf
    try:
        return _applied(served, traces).cost_used
    except (TypeError, ValueError):
        return np.inf


def _audit_cost(traces: Traces) -> float:
    return evaluate(lengths_of, traces, risk="disagreement").cost_used


def _applied(rule: StoppingRule, traces: Traces) -> Evaluation:
    return evaluate(replace(rule, promise=None), traces, risk="disagreement")


class _RefusedError(Exception):
    """Calibration refuses these audits. The look is spent, and the next may fare better."""


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise _RefusedError(*error.args) from None
