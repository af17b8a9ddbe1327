"""After any updates, repeats, late labels and restarts, the capital is that of a slow twin."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from etcstat import Claim, Monitor, StoppingRule, Traces
from tests.monitor.audits import day, evidence_of, rule_with

BETS = 0.9 / 2 ** np.arange(16)
N, N_STEPS, ALPHA, CLASS_ALPHA, LEVEL = 24, 4, 0.1, 0.2, 0.2


def held_back(n):
    return 0.5 / (1 + np.log1p(n / 1000))


def spread(alpha, by_column):
    by_bet = np.where(alpha / 10 <= BETS, 1, 0.1)
    return 0.5 * np.outer(by_bet / by_bet.sum(), np.divide(by_column, sum(by_column)))


class Twin:
    """Sees each audit once, with the labels that are known by now. It is the manual's formula."""

    def __init__(self, traces, risk, group_size):
        self.traces, self.risk, self.group_size = traces, risk, group_size
        self.updates, self.labelled = [], set()

    def payoffs(self, row, label):
        halt = self.halt(row)
        early, final = self.traces.predictions[row, [halt - 1, -1]] == label
        loss = int(final) - int(early) if self.risk == "net" else int(final and not early)
        lowest = -1 if self.risk == "net" else 0
        in_class = (loss - CLASS_ALPHA) / (CLASS_ALPHA - lowest)
        return (loss - ALPHA) / (ALPHA - lowest), in_class

    def payoff(self, row, claim, case):
        label = self.traces.labels[row]
        if row in self.labelled:
            return self.payoffs(row, label)[claim] * (claim == 0 or label == 0)
        possible = [self.payoffs(row, label)[claim] for label in range(4)]
        return case(possible + [0] * claim)

    def halt(self, row):
        return int(np.argmax([*(self.traces.confidence[row, :-1] >= 0.5), True])) + 1

    def totals(self, case):
        """The capital after each update."""
        stakes = spread(ALPHA, [1, 1, 1, 3]), spread(CLASS_ALPHA, [1])
        wealth, n, totals = [0.5 * one for one in stakes], 0, [1.0]
        for rows in self.updates:
            for group in {row // self.group_size for row in rows}:
                members = [row for row in rows if row // self.group_size == group]
                for claim, last_steps in enumerate([(1, 2, 3, 4), (4,)]):
                    for column, step in enumerate(last_steps):
                        paid = [
                            self.payoff(r, claim, case) * (self.halt(r) <= step) for r in members
                        ]
                        wealth[claim][:, column] *= 1 + BETS * np.mean(paid)
            payment = held_back(n) - held_back(n + len(rows))
            wealth = [one + payment * stake for one, stake in zip(wealth, stakes, strict=True)]
            n += len(rows)
            totals.append(sum(one.sum() for one in wealth) + held_back(n))
        return totals

    def update(self, rows, labelled):
        counted = {row for update in self.updates for row in update}
        groups = {row // self.group_size for row in counted}
        if new := {row for row in rows if row // self.group_size not in groups}:
            self.updates.append(sorted(new))
        self.labelled |= labelled & (counted | new)


class Audits(RuleBasedStateMachine):
    @initialize(
        seed=st.integers(0, 99),
        risk=st.sampled_from(["gap", "net"]),
        group_size=st.sampled_from([1, 3]),
    )
    def begin(self, seed, risk, group_size):
        rng = np.random.default_rng(seed)
        scores, answers = rng.random((N, N_STEPS)), rng.integers(3, size=(N, N_STEPS))
        self.twin = Twin(Traces(scores, answers, answers[:, -1] % 2), risk, group_size)
        options = {"risk": risk, "level": LEVEL, "also": [Claim(CLASS_ALPHA, label=0)]}
        self.monitor = Monitor(StoppingRule([0.5] * N_STEPS), alpha=ALPHA, **options)

    @rule(cells=st.lists(st.tuples(st.integers(0, N - 1), st.booleans()), min_size=1, max_size=12))
    def update(self, cells):
        rows, has_label = map(np.array, zip(*cells, strict=True))
        whole, size = self.twin.traces, self.twin.group_size
        labels = np.where(has_label, whole.labels[rows], None)
        groups = None if size == 1 else [f"group {row // size}" for row in rows]
        arrays = whole.confidence[rows], whole.predictions[rows], labels
        self.monitor.update(Traces(*arrays, ids=rows, groups=groups))
        self.twin.update(rows.tolist(), set(rows[has_label].tolist()))

    @rule()
    def restart(self):
        with tempfile.TemporaryDirectory() as folder:
            self.monitor.save(path := Path(folder, "monitor.json"))
            self.monitor = Monitor.load(path)

    @invariant()
    def agrees(self):
        monitor, twin = self.monitor, self.twin
        best, worst = twin.totals(min), twin.totals(max)
        counted = [row for rows in twin.updates for row in rows]
        assert monitor.n_sequences == len(counted)
        assert monitor.e_value == pytest.approx(best[-1], rel=1e-9)
        assert monitor.alarm == (max(best) >= 1 / LEVEL)
        assert monitor.checked == (monitor.alarm or max(worst) < 1 / LEVEL)
        assert set(monitor.ids_to_label) == set(counted) - twin.labelled


def test_the_capital_is_that_of_the_twin():
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        run_state_machine_as_test(
            Audits, settings=settings(max_examples=40, stateful_step_count=12)
        )


@pytest.mark.usefixtures("in_a_new_folder")
@pytest.mark.parametrize(("factor", "alarm"), [(0.999, False), (1.001, True)])
def test_the_alarm_is_raised_at_one_over_the_level(factor, alarm):
    watched, traces = rule_with(), day(100, 0.25)
    monitor = Monitor(watched, level=factor / evidence_of(watched, traces))
    monitor.update(traces)
    assert monitor.alarm == alarm


@pytest.mark.filterwarnings("ignore:NOT CHECKED", "ignore:Step 1 equals")
def test_late_labels_name_the_step_that_first_raised_the_alarm():
    def losing_at(step, ids, labels=None):
        at_step = np.tile(np.arange(1, 4) == step, (len(ids), 1))
        return Traces(at_step.astype(float), at_step.astype(int), labels, ids=ids)

    monitor = Monitor(StoppingRule([0.5] * 3), alpha=0.1, risk="gap")
    days = (1, range(20)), (2, range(20, 60))
    for step, ids in days:
        assert not monitor.update(losing_at(step, ids))
    monitor.update(Traces.concatenate([losing_at(step, ids, [0] * len(ids)) for step, ids in days]))
    assert monitor.alarm_step == 1
