"""No sequence counts twice, no check passes without having looked, and no day blocks another."""

import gzip
import threading
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from etcstat import Claim, Monitor, Promise, StoppingRule, Traces, calibrate, evaluate, record
from etcstat.cli import audits, main
from tests.helpers import words

COARSE = [0.7, 0.8, 0.9, 1.0]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rule_with(n_steps=3, open_ended=False, **changes):
    """It stops every sequence of `day` at the first step."""
    promise = Promise(alpha=0.1, delta=0.01, control="conditional", risk="gap", **changes)
    rule = StoppingRule([0.5] * n_steps, open_ended=open_ended, promise=promise)
    rule.save("rule.json")
    return rule


def day(n, gap, seed=0, *, values=None, n_steps=3, labelled=1.0, **columns):
    rng = np.random.default_rng(seed)
    shape, labels = (n, n_steps), rng.integers(4, size=n)
    scores = rng.uniform(0.6, 1, shape) if values is None else rng.choice(values, shape)
    answers = np.tile(labels[:, None], n_steps)
    answers[rng.random(n) < gap, 0] += 1
    known = np.where(np.arange(n) < labelled * n, labels, None)
    return Traces(scores, answers % 4, known, **columns)


def table(traces):
    rows, steps = np.indices(traces.confidence.shape).reshape(2, -1)
    cells = {"confidence": traces.confidence.ravel(), "prediction": traces.predictions.ravel()}
    ids = rows if traces.ids is None else traces.ids[rows]
    return pd.DataFrame({"id": ids, "step": steps + 1, **cells, "label": traces.labels[rows]})


def watch(*paths):
    return main(["monitor", "rule.json", *paths, "--state", "state.json"])


def n_counted():
    return Monitor.load("state.json").n_sequences


@pytest.mark.parametrize("values", [None, COARSE])
def test_a_growing_log_counts_each_sequence_once_in_any_file(values, capsys):
    rule, whole = rule_with(), day(300, 0.05, values=values, ids=range(300))
    table(whole[:100]).to_csv("log.csv", index=False)
    watch("log.csv")
    table(whole).to_csv("log.csv", index=False, float_format="%.8g")
    Path("log.gz").write_bytes(gzip.compress(Path("log.csv").read_bytes()))
    whole[::-1].save("log.npz")
    assert watch("log.csv", "log.gz", "log.npz") == 0
    assert "log.csv: skipped 100 that" in capsys.readouterr().err

    once, saved = Monitor(rule), Monitor.load("state.json")
    once.update(whole[:100])
    once.update(whole[100:])
    assert (saved.n_sequences, saved.n_skipped) == (300, 700)
    assert saved.e_value == pytest.approx(once.e_value)


@pytest.mark.parametrize("values", [None, COARSE, [1.0]])
@pytest.mark.parametrize("ids", ["none", "daily", "running"])
def test_months_of_new_audits_are_counted_whole(values, ids):
    monitor, total = Monitor(rule_with()), 0
    for number, n in enumerate(np.random.default_rng(0).integers(1, 30, 90).tolist()):
        names = None if ids == "none" else np.arange(n) + total * (ids == "running")
        monitor.update(day(n, 0.03, number, values=values, ids=names))
        total += n
    assert (monitor.n_sequences, monitor.n_skipped) == (total, 0)


@pytest.mark.parametrize("n_steps", [3, 40])
@pytest.mark.parametrize("digits", [3, 4, 6])
def test_a_log_that_is_exported_with_fewer_digits_is_known_again(n_steps, digits):
    rule_with(n_steps)
    whole = day(300, 0.05, n_steps=n_steps, ids=range(300))
    whole[:100].save("log.npz")
    table(whole[:200]).to_csv("rounded.csv", index=False, float_format=f"%.{digits}f")
    table(whole).to_csv("log.csv", index=False)
    assert (watch("log.npz", "rounded.csv", "log.csv"), n_counted()) == (0, 300)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("size", [3, 100])
def test_the_last_week_may_be_exported_each_day_and_numbered_anew(size, order):
    rule, whole, paths = rule_with(), day(12 * size, 0.05), []
    for start in range(6):
        paths.append(f"{start}.csv")
        table(whole[start * size : (start + 7) * size][::order]).to_csv(paths[-1], index=False)
        assert watch(*paths) == 0
    once = Monitor(rule)
    for part in whole[: 7 * size], *(whole[n * size : (n + 1) * size] for n in range(7, 12)):
        once.update(part)
    assert n_counted() == 12 * size
    assert Monitor.load("state.json").e_value == pytest.approx(once.e_value)


def test_such_a_week_is_refused_where_skipping_would_drop_new_easy_sequences():
    monitor, whole = Monitor(rule_with()), day(1600, 0.05)
    is_easy = np.random.default_rng(1).random((1600, 1)) < 0.3
    whole = whole.with_confidence(np.where(is_easy, 1, whole.confidence))
    monitor.update(whole[:700])
    for start in range(50, 900, 50):
        with pytest.raises(ValueError, match="an id that no other has had"):
            monitor.update(whole[start : start + 700])
        monitor.save("state.json")
        monitor = Monitor.load("state.json")
    rest = whole[700:]
    monitor.update(Traces(rest.confidence, rest.predictions, rest.labels, ids=range(700, 1600)))
    assert (monitor.n_sequences, monitor.n_skipped) == (1600, 0)


def test_a_quiet_day_in_such_a_window_counts_once():
    monitor, ends = Monitor(rule_with()), np.cumsum([0, *[150, 150, 150, 10, 10] * 6])
    whole = day(ends[-1], 0.05)
    for start, end in zip(ends, ends[2:], strict=False):
        monitor.update(whole[start:end])
    assert monitor.n_sequences == len(whole)


@pytest.mark.parametrize("n_inputs", [30, 300, 3000])
def test_inputs_that_come_again_by_chance_are_no_such_week(n_inputs):
    rng, monitor, inputs = np.random.default_rng(0), Monitor(rule_with()), day(2 * n_inputs, 0)
    for number in range(60):
        monitor.update(inputs[rng.integers(n_inputs, size=50) + n_inputs * (number >= 40)])
    assert (monitor.n_sequences, monitor.n_skipped) == (3000, 0)


def test_an_input_that_comes_again_is_a_new_sequence_but_a_recording_that_does_is_not():
    def recorded(inputs):
        return record(lambda x: [(0.6 + x / 997, 0), (1.0, 0), (1.0, 0)], inputs, [0] * len(inputs))

    monday, tuesday = recorded(range(100)), recorded(range(90, 190))
    assert len(Traces.concatenate([monday, tuesday])) == 200
    monitor = Monitor(rule_with())
    for traces in monday, tuesday, monday[:60]:
        monitor.update(traces)
    assert (monitor.n_sequences, monitor.n_skipped) == (200, 60)


def test_popular_inputs_are_counted_every_day():
    """To skip them would leave only the rare inputs, which may well lose more."""
    rng, monitor = np.random.default_rng(0), Monitor(rule_with())
    for _ in range(5):
        inputs = [*rng.integers(20, size=140), *rng.uniform(20, 300, 60)]
        monitor.update(record(lambda x: [(0.6 + x / 997, 0), (1, 0), (1, 0)], inputs, [0] * 200))
    assert (monitor.n_sequences, monitor.n_skipped) == (1000, 0)


def test_a_group_that_grows_gets_no_second_bet():
    monitor, log = Monitor(rule_with()), day(40, 0.05, ids=range(40), groups=np.arange(40) // 4)
    monitor.update(log[:18])
    monitor.update(log)
    assert (monitor.n_sequences, monitor.n_skipped) == (38, 20)


@pytest.mark.parametrize("writer", ["to_csv", "to_json", "to_parquet"])
def test_the_ids_of_a_table_may_serve_as_its_groups(writer, capsys):
    rule_with(grouped=True)
    options = {"orient": "records"} if writer == "to_json" else {"index": False}
    getattr(table(day(40, 0.05)), writer)("log", **options)
    assert watch("log") == 1
    assert "group=id" in capsys.readouterr().err
    assert watch("log", "--column", "group=id") == 0
    assert n_counted() == 40


@pytest.mark.parametrize(("start", "status", "counted"), [(0, 1, 8), (12, 0, 18)])
def test_one_sheet_labels_no_other_day(start, status, counted, capsys):
    rule_with()
    monday, tuesday = day(12, 0, ids=range(12)), day(6, 0, 1, ids=range(start, start + 6))
    for name, traces in {"morning": monday[:8], "monday": monday, "tuesday": tuesday}.items():
        table(traces).drop(columns="label").to_csv(name, index=False)
    sheet = pd.concat([table(monday), table(tuesday)]).drop_duplicates("id")
    sheet[["id", "label"]].to_csv("labels.csv", index=False)
    watch("morning", "--labels", "labels.csv")
    assert watch("morning", "monday", "tuesday", "--labels", "labels.csv") == status
    assert n_counted() == counted
    assert ("tuesday and morning both have the id 0" in capsys.readouterr().err) == status


def test_calibration_refuses_repeats():
    traces = day(400, 0.05, values=COARSE, ids=range(400))
    with pytest.raises(ValueError, match="repeats sequences"):
        Traces.concatenate([traces, traces[::-1]])
    with pytest.raises(ValueError, match="share rows"):
        calibrate(traces, alpha=0.1, screening=traces[np.arange(100)])
    with pytest.raises(ValueError, match="repeat another's id and scores"):
        calibrate(traces[np.arange(600) % 400], alpha=0.1)
    other_day = day(400, 0.05, seed=1, values=COARSE, ids=range(400))
    assert calibrate(Traces.concatenate([traces, other_day]), alpha=0.1).n_sequences == 800


def test_a_monitor_of_version_2_skips_its_files_and_then_knows_their_sequences():
    rule_with()
    table(day(200, 0.05)[:100]).to_csv("log.csv", index=False)
    watch("log.csv")
    Path("state.json").write_text(
        Path("state.json").read_text().replace('"version": 3', '"version": 2', 1)
    )
    watch("log.csv")
    table(day(200, 0.05)).to_csv("log.csv", index=False)
    watch("log.csv")
    assert n_counted() == 200


def test_two_jobs_on_one_state_lose_nothing(monkeypatch):
    rule_with()
    day(200, 0.6).save("bad.npz")
    day(300, 0.05, seed=1).save("good.npz")
    both_have_loaded, count = threading.Barrier(2), audits._count

    def meet_and_count(*arguments):
        with pytest.raises(threading.BrokenBarrierError):  # The lock keeps the other job out.
            both_have_loaded.wait(0.3)
        count(*arguments)

    monkeypatch.setattr(audits, "_count", meet_and_count)
    monkeypatch.setattr("warnings.showwarning", None)  # Restored, whichever job ends last.
    jobs = [threading.Thread(target=watch, args=[name]) for name in ("bad.npz", "good.npz")]
    for act in threading.Thread.start, threading.Thread.join:
        list(map(act, jobs))
    assert (n_counted(), Monitor.load("state.json").alarm) == (500, True)


def test_odd_days_block_no_other(capsys):
    rule_with(open_ended=True)
    Path("empty.csv").write_text("id,step,confidence,prediction,label\n")
    Path("broken.csv").write_text("id,step,confidence,prediction,label\n1,1,high,0,0\n")
    quiet = table(day(30, 0, seed=1)).assign(quality=True).drop(columns="label")
    quiet.to_csv("quiet.csv", index=False)
    table(day(2, 0, n_steps=2, seed=2)).to_csv("short.csv", index=False)
    table(day(300, 0.6, seed=3)).to_csv("bad.csv", index=False)
    assert (watch("empty.csv", "quiet.csv", "short.csv"), n_counted()) == (0, 32)
    assert watch("broken.csv") == 1
    assert (watch("broken.csv", "missing.csv", "bad.csv"), n_counted()) == (3, 332)
    assert capsys.readouterr().err.count("error: ") == 3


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


@pytest.mark.parametrize("labelled", [0.0005, 0.1])
def test_too_few_labels_are_refused(labelled):
    assert_no_check_passes(rule_with(), day(2000, 0.6, labelled=labelled), "lacks .* labels")


def test_missing_labels_add_up_over_small_days():
    monitor = Monitor(rule_with())
    days = (monitor.update(day(2, 0.6, seed, labelled=0)) for seed in range(100))
    with pytest.raises(ValueError, match="lacks"):
        list(days)


def test_a_day_that_is_refused_for_its_labels_counts_once_it_has_them():
    monitor = Monitor(rule_with())
    monitor.update(day(500, 0.05))
    with pytest.raises(ValueError, match="lacks"):
        monitor.update(day(2000, 0.6, 1, labelled=0.0005))
    assert monitor.update(day(2000, 0.6, 1))
    assert (monitor.n_sequences, monitor.n_skipped) == (2500, 0)


@pytest.mark.parametrize("options", [{}, {"groups": np.arange(300) // 2}])
@pytest.mark.parametrize("order", [(1, 3, 4), (4, 3, 1), (3, 1, 4)])
def test_refused_days_that_return_in_any_order_leave_the_evidence_whole(order, options):
    rule = rule_with(open_ended=True)
    days = [partial(day, 300, 0.25 * (n in order), n, n_steps=2 + n, **options) for n in range(5)]
    at_once, monitor = Monitor(rule, level=1e-6), Monitor(rule, level=1e-6)
    for number, traces in enumerate(days):
        at_once.update(traces())
        for _ in range(2):  # A scheduled job passes the file again each day.
            with pytest.raises(ValueError, match="lacks") if number in order else nullcontext():
                monitor.update(traces(labelled=0.01 if number in order else 1))
        assert monitor.e_value <= at_once.e_value * (1 + 1e-9)
    for number in order:
        assert monitor.e_value < at_once.e_value
        monitor.save("state.json")
        (monitor := Monitor.load("state.json")).update(days[number]())
    assert (monitor.n_sequences, monitor.e_value) == (1500, pytest.approx(at_once.e_value))


def test_days_that_lack_labels_because_nothing_was_lost_cause_no_alarm():
    """Half of the days lose 0.18. The others may lose nothing, which would make the gap 0.09."""
    monitor, labelled_only = Monitor(rule_with()), Monitor(rule_with())
    for number in range(0, 20, 2):
        labelled, unlabelled = day(100, 0.18, number), day(100, 0.9, number + 1, labelled=0.01)
        for one in monitor, labelled_only:
            one.update(labelled)
        with pytest.raises(ValueError, match="lacks"):
            monitor.update(unlabelled)
        table(labelled).to_csv(f"{number:02}.csv", index=False)
        table(unlabelled).drop(columns="label").to_csv(f"{number + 1:02}.csv", index=False)
    assert (labelled_only.alarm, monitor.alarm) == (True, False)
    assert watch(*sorted(map(str, Path().glob("*.csv")))) == 1
    assert "1,000 sequences were refused" in words(Monitor.load("state.json"))


def test_refused_rows_wait_for_their_labels_in_a_log_that_grows():
    monitor, at_once = Monitor(rule_with()), Monitor(rule_with())
    first, last = day(100, 0.05, ids=range(100)), day(1200, 0.05, 2, ids=range(400, 1600))
    bad = partial(day, 300, 0.3, 1, ids=range(100, 400))
    monitor.update(first)
    for rest in [], [last]:
        with pytest.raises(ValueError, match="lacks"):
            monitor.update(Traces.concatenate([first, bad(labelled=0.01), *rest]))
    monitor.update(Traces.concatenate([first, bad(), last]))
    for part in first, bad(), last:
        at_once.update(part)
    assert monitor.e_value == pytest.approx(at_once.e_value)
    assert "NOT CHECKED" not in words(monitor)


def test_labels_that_come_late_raise_the_alarm_of_their_day():
    monitor = Monitor(rule_with())
    monitor.update(day(100, 0.05))
    with pytest.raises(ValueError, match="lacks"):
        monitor.update(day(300, 0.25, 1, labelled=0.01))
    assert not monitor.update(day(3000, 0, 2))
    monitor.save("state.json")
    monitor = Monitor.load("state.json")
    assert monitor.update(day(300, 0.25, 1))
    assert (monitor.alarm_step, monitor.e_value < 1) == (1, True)


def test_a_day_that_stays_refused_hides_no_later_alarm():
    monitor = Monitor(rule_with())
    monitor.update(day(500, 0.05))
    with pytest.raises(ValueError, match="lacks"):
        monitor.update(day(2000, 0.6, 1, labelled=0.0005))
    assert monitor.update(day(200, 0.3, 2))


def test_single_audits_of_a_model_with_few_scores_are_counted():
    leaves, monitor = np.random.default_rng(0).uniform(0.6, 0.98, (4, 3)), Monitor(rule_with())
    for leaf in np.arange(40) % 4:
        monitor.update(Traces(leaves[[leaf]], [[0, 0, 0]], [0], ids=[0]))
    assert monitor.n_sequences == 40


def test_a_breach_that_a_few_missing_labels_hide_passes_no_check(capsys):
    rule, traces = rule_with(), day(4000, 0.15, labelled=0.6)
    assert "NOT CHECKED" in words(evaluate(rule, traces))
    traces.save("log.npz")
    assert (watch("log.npz"), main(["evaluate", "rule.json", "log.npz", "--check"])) == (1, 1)
    assert "NOT CHECKED" in words(Monitor.load("state.json"))


def test_labels_that_cannot_matter_may_be_missing():
    assert not Monitor(rule_with()).update(day(2000, 0.05, labelled=0.001))


def test_a_claim_about_a_class_needs_the_labels_of_all():
    rule, traces = rule_with(also=(Claim(0.05, label=0, risk="gap"),)), day(4000, 0)
    answers = traces.predictions.copy()
    is_changed = (traces.labels == 0) & (np.arange(4000) % 5 == 0)
    answers[is_changed, 0] = 1
    partly = Traces(traces.confidence, answers, np.where(is_changed, traces.labels, None))
    with pytest.raises(ValueError, match="Label all the sequences"):
        Monitor(rule).update(partly)


def test_a_claimed_cohort_may_be_absent_but_not_spelt_otherwise():
    rule = rule_with(also=(Claim(0.05, cohort="north", risk="gap"),))
    sites = np.where(np.arange(500) < 50, "North", "South")
    assert_no_check_passes(rule, day(500, 0.05, cohorts=sites), "'north', but traces has 'North'")
    assert not Monitor(rule).update(day(500, 0.05, cohorts=["south"] * 500))


def test_low_ends_of_intervals_are_from_the_best_case():
    known = day(3000, 0.15, cohorts=np.arange(3000) % 2)
    early_is_right = np.arange(3000) % 5 < 3
    labels = np.where(early_is_right, known.predictions[:, 0], known.labels)
    full, partly = (
        evaluate(
            rule_with(), Traces(known.confidence, known.predictions, one, cohorts=known.cohorts)
        )
        for one in (labels, np.where(np.arange(3000) < 600, labels, None))
    )
    assert partly.risk_interval.low < full.risk_interval.low < full.risk < 0.1 < partly.risk
    assert partly.by_cohort[0].interval.low < full.by_cohort[0].risk
    assert "clearly above" not in words(partly)


def test_the_cost_is_watched_beside_the_time():
    rule = calibrate(day(1000, 0.02, probe_cost=[1, 4, 20]), alpha=0.1).rule
    monitor, later = Monitor(rule), day(100, 0.02, 1, probe_cost=[1, 4, 20])
    drifted = day(300, 0.02, 2, values=[0.1, 0.2], probe_cost=[1, 4, 20])
    monitor.update(later)
    monitor.update(drifted)
    used = [evaluate(rule, traces).cost_used for traces in (later, drifted)]
    assert monitor.cost_used == pytest.approx(np.average(used, weights=[1, 3]))
    assert f"against {rule.origin['cost_used']:.0%} expected" in words(monitor).split("Cost")[1]


def test_the_tail_of_the_bill():
    scores = np.c_[np.arange(100) < 60, np.arange(100) < 90, np.ones(100)]
    traces = Traces(scores, np.zeros((100, 3), int), probe_cost=[150, 300, 1200])
    result = evaluate(StoppingRule([0.5] * 3), traces)
    assert result.costs.tolist() == [150] * 60 + [450] * 30 + [1650] * 10
    assert "is 150 and the 95th percentile 1,650, against 1,200 and 1,200" in words(result)


def test_the_two_meanings_of_level_are_not_mixed_up():
    with pytest.raises(ValueError, match=r"level=0\.99"):
        evaluate(rule_with(), day(10, 0), level=0.01)
    with pytest.raises(ValueError, match=r"level=0\.05"):
        Monitor(rule_with(), level=0.95)
