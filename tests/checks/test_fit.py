"""No check passes on traces that could not show a breach."""

import numpy as np
import pytest

from etcstat import (
    Claim,
    Monitor,
    StoppingRule,
    Traces,
    calibrate,
    evaluate,
)
from etcstat.cli import main
from tests.monitor.audits import day, rule_with, watch

pytestmark = pytest.mark.usefixtures("in_a_new_folder")


def assert_no_check_passes(rule, traces, cause):
    monitor = Monitor(rule)
    for check in monitor.update, lambda traces: evaluate(rule, traces):
        with pytest.raises(ValueError, match=cause):
            check(traces)
    assert (monitor.n_sequences, monitor.e_value) == (0, pytest.approx(1))
    rule.save("rule.json")
    traces.save("log.npz")
    assert (watch("log.npz"), main(["evaluate", "rule.json", "log.npz", "--check"])) == (1, 1)


@pytest.mark.parametrize("lengths", [None, 20 + np.arange(2000) % 9])
def test_a_log_that_ends_at_the_halt_is_refused(fashion, lengths):
    def part(start, lengths):
        rows = fashion[start : start + 2000]
        return Traces(rows.confidence, rows.predictions, rows.labels, lengths=lengths)

    rule, whole = calibrate(part(0, lengths), alpha=0.05).rule, part(2000, lengths)
    halts = evaluate(rule, whole).halt_times
    ends = np.where(np.arange(2000) % 20, halts, 28 if lengths is None else lengths)
    assert_no_check_passes(rule, part(2000, ends), "run to its end")


def test_such_a_log_is_refused_also_when_it_comes_a_row_at_a_time(fashion, capsys):
    def part(rows, lengths):
        return Traces(fashion.confidence[rows], fashion.predictions[rows], lengths=lengths)

    lengths = 20 + np.arange(2000) % 9
    rule = calibrate(part(slice(2000), lengths), alpha=0.05).rule
    halts, audited = evaluate(rule, part(slice(2000, 4000), lengths)).halt_times, Monitor(rule)
    for row in range(200):
        audited.update(part([2000 + row], lengths[[row]]))
    rule.save("rule.json")
    audited.save("state.json")
    for row in range(30):
        part([2200 + row], halts[[200 + row]]).save(f"{row}.npz")
    statuses = [watch(f"{row}.npz") for row in range(30)]
    assert (statuses[0], statuses[-1]) == (0, 1)
    assert "20 of the 20 sequences that reach a threshold end" in capsys.readouterr().err


def test_a_model_that_is_sure_only_at_its_end_is_no_such_log():
    def chains(seed, scale):
        lengths = np.random.default_rng(seed).integers(4, 9, 1000)
        traces = day(1000, 0.02, seed, n_steps=8, lengths=lengths)
        is_last = np.arange(1, 9) == lengths[:, None]
        return traces.with_confidence(np.where(is_last, 1, scale * traces.confidence))

    rule = calibrate(chains(0, 1), alpha=0.1).rule
    rule = StoppingRule([0.7], open_ended=True, promise=rule.promise, origin=rule.origin)
    assert evaluate(rule, chains(1, 0.1)).time_used == 1


def test_a_claimed_cohort_may_be_absent_but_not_spelt_otherwise():
    rule = rule_with(also=(Claim(0.05, cohort="north", risk="gap"),))
    sites = np.where(np.arange(500) < 50, "North", "South")
    assert_no_check_passes(rule, day(500, 0.05, cohorts=sites), "'north', but traces has 'North'")
    assert not Monitor(rule).update(day(500, 0.05, cohorts=["south"] * 500))
