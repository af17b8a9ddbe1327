import io
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import etcstat
from etcstat._base.checks import quietly
from etcstat.cli import main

TRACES = etcstat.synthetic.well_calibrated(size=500)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, steps = np.indices(TRACES.confidence.shape).reshape(2, -1)
    table = {
        "patient": rows,
        "step": 3 * steps + 3,
        "confidence": TRACES.confidence.ravel(),
        "prediction": TRACES.predictions.ravel(),
        "label": TRACES.labels[rows],
    }
    pd.DataFrame(table).to_csv("log.csv", index=False)
    TRACES.save("log.npz")

    def run(command):
        try:
            status = main(command.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_demo(run):
    status, out, _ = run("demo")
    assert status == 0
    assert "marginal  conditional" in out
    assert "3,333 held-out" in out
    marginal, conditional = map(float, out.splitlines()[-2].split()[-2:])
    assert conditional <= 0.1 < 0.2 < marginal


def test_calibrate_then_evaluate(run):
    status, out, _ = run("calibrate log.csv --alpha 0.1 --column id=patient --out rule.json")
    assert status == 0
    assert "1 = 3, 2 = 6" in out
    rule = etcstat.StoppingRule.load("rule.json")
    assert (rule.thresholds == etcstat.calibrate(TRACES, alpha=0.1).rule.thresholds).all()
    _, out, _ = run("evaluate rule.json log.npz --json")
    assert json.loads(out)["time_used"] == etcstat.evaluate(rule, TRACES).time_used < 1


def test_options_reach_calibrate(run):
    options = {"alpha": 0.2, "delta": 0.1, "method": "paper", "risk": "net", "seed": 5}
    flags = " ".join(f"--{name} {value}" for name, value in options.items())
    _, out, _ = run(f"calibrate log.npz {flags} --json")
    assert json.loads(out) == etcstat.calibrate(TRACES, **options).to_dict()
    _, out, _ = run("calibrate log.csv --alpha 0.1 --column id=patient --column label= --json")
    assert json.loads(out)["risk"] == "disagreement"


@pytest.mark.parametrize(
    ("names", "typed"),
    [
        ([7, 8], "8"),
        ([7.0, 8.0], "8"),
        ([0.5, 1.5], "1.5"),
        ([False, True], "true"),
        (["north", "08"], "08"),
        (["Rome", "Paris, Texas"], "Paris, Texas"),
        ([2**60, 2**60 + 1], str(2**60 + 1)),
    ],
)
def test_claims_take_the_type_of_the_datas_names(run, capsys, names, typed):
    cohorts = np.array(names)[np.arange(len(TRACES)) % 2]
    traces = etcstat.Traces(TRACES.confidence, TRACES.predictions, TRACES.labels, cohorts=cohorts)
    traces.save("log.npz")
    claims = ["--claim", f"0.3,cohort={typed},risk=net", "--claim", "0.4,label=2"]
    assert main(["calibrate", "log.npz", "--alpha", "0.2", "--json", *claims]) == 0
    also = [etcstat.Claim(0.3, cohort=names[1], risk="net"), etcstat.Claim(0.4, label=2)]
    expected = etcstat.calibrate(traces, alpha=0.2, also=also).to_dict()
    assert json.loads(capsys.readouterr().out) == expected


def test_a_budget_picks_from_the_printed_frontier(run):
    options = "log.npz --delta 0.1 --seed 2 --claim 0.4,label=1"
    curve = etcstat.frontier(TRACES, delta=0.1, seed=2, also=[etcstat.Claim(0.4, label=1)])
    assert json.loads(run(f"frontier {options} --json")[1]) == curve.to_dict()
    assert run(f"frontier {options}")[1].startswith(str(curve))
    for point, row in zip(curve[::5], str(curve).splitlines()[-len(curve) :: 5], strict=True):
        budget = float(row.split()[3].rstrip("%")) / 100
        assert run(f"calibrate {options} --budget {budget} --out rule.json")[0] == 0
        assert etcstat.StoppingRule.load("rule.json") == point.rule
    points = json.loads(run("frontier log.npz --alphas 0.2,0.1 --json")[1])["points"]
    assert [point["alpha"] for point in points] == [0.1, 0.2]


def test_coverage_of_a_frontier(run):
    assert "own alpha" in run("coverage no_slack --n 100 --frontier --trials 3")[1]


def test_coverage_takes_claims_and_standard_input(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("log.npz").read_bytes())))
    _, out, _ = run("coverage - --n 100 --alpha 0.2 --trials 3 --claim 0.3,label=1 --json")
    assert json.loads(out)["promise"]["also"][0]["label"] == 1


@pytest.mark.parametrize("out", ["missing/rule.json", "log.npz/rule.json", "."])
def test_a_bad_out_is_refused_before_the_traces_are_read(run, out):
    status, _, error = run(f"calibrate absent.csv --alpha 0.1 --out {out}")
    assert (status, error.startswith(f"etcstat: error: {out}: ")) == (1, True)


def test_parquet_without_pyarrow_names_the_cure(run, monkeypatch):
    Path("log.parquet").write_bytes(b"PAR1\x15")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    status, _, error = run("calibrate log.parquet --alpha 0.1")
    assert (status, "pip install" in error) == (1, True)


@pytest.mark.parametrize("population", ["log.npz", "no_slack", "two-steps", ""])
def test_coverage(run, population):
    status, out, _ = run(f"coverage {population} --n 100 --alpha 0.2 --trials 20 --json")
    assert status == 0
    assert (json.loads(out)["trials"], json.loads(out)["refuted"]) == (20, False)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "COMMAND"),
        ("calibrate log.npz", "--alpha"),
        ("calibrate log.npz --alpha 10", "pass 0.1"),
        ("calibrate missing.csv --alpha 0.1", "missing.csv: No such file"),
        ("calibrate log.csv --alpha 0.1", "--column"),
        ("calibrate log.csv --alpha 0.1 --column patient", "ROLE=NAME"),
        ("calibrate log.npz --alpha 0.1 --out ./log.npz", "overwrite"),
        ("calibrate log.npz --alpha 0.1 --out missing/rule.json", "missing/rule.json"),
        ("calibrate log.npz --alpha 0.1 --screening log.npz", "share rows"),
        ("calibrate - --alpha 0.1 --screening -", "only once"),
        ("calibrate log.npz --alpha 0.1 --claim label=1", "such as 0.1,label=fault"),
        ("calibrate log.npz --alpha 0.1 --claim 0.1,class=1", "label=, cohort="),
        ("calibrate log.npz --alpha 0.1 --claim 0.1,label=1,label=2", "once"),
        ("calibrate log.npz --alpha 0.1 --claim 5,label=1", "--claim: alpha must"),
        ("calibrate log.npz --alpha 0.1 --claim 0.1,label=cat", "0, 1, 2, 3"),
        ("calibrate log.npz --alpha 0.1 --claim 0.1,cohort=north", "cohort column"),
        ("calibrate log.npz --alpha 0.1 --budget 0.5", "not allowed with"),
        ("calibrate missing.csv --budget 50", "pass 0.5"),
        ("calibrate log.npz --budget 0.01", "The nearest has alpha="),
        ("frontier log.npz --alphas 0.1;0.2", "such as 0.02,0.05"),
        ("coverage --n 10", "--alpha --frontier"),
        ("evaluate - -", "path of RULE"),
        ("evaluate log.csv log.npz", "as a rule file"),
        ("coverage no_slak --n 10 --alpha 0.1", "no_slack"),
    ],
)
def test_errors_go_to_standard_error(run, command, cause):
    before = Path("log.npz").read_bytes()
    status, out, error = run(command)
    assert status != 0
    assert not out
    assert cause in error
    assert Path("log.npz").read_bytes() == before


@pytest.mark.parametrize("command", ["demo", "calibrate", "frontier", "evaluate", "coverage"])
def test_help(run, command):
    status, out, _ = run(f"{command} --help")
    assert status == 0
    assert f"Example: etcstat {command}" in out


def test_several_files_are_joined(run):
    TRACES[:200].save("first.npz")
    TRACES[200:].save("second.npz")
    assert run("calibrate first.npz second.npz --alpha 0.1") == run("calibrate log.npz --alpha 0.1")
    assert "second.npz repeats" in run("frontier log.npz second.npz")[2]
    assert "given twice" in run("frontier log.npz log.npz")[2]
    assert "overwrite" in run("calibrate first.npz second.npz --alpha 0.1 --out second.npz")[2]


@pytest.fixture
def days(run):
    run("calibrate log.npz --alpha 0.1 --out rule.json")
    etcstat.synthetic.well_calibrated(size=500, seed=1).save("good.npz")
    other = etcstat.synthetic.well_calibrated(size=2000, seed=2)
    stuck = other.predictions[:, [0] * 9 + [9]]  # As sure as before, but on its first answer.
    etcstat.Traces(other.confidence, stuck, other.labels).save("bad.npz")


@pytest.mark.usefixtures("days")
def test_a_check_fails_only_on_a_refuted_promise(run):
    assert run("evaluate rule.json good.npz --check")[0] == 0
    status, out, _ = run("evaluate rule.json bad.npz --check --json")
    assert (status, json.loads(out)["refuted"]) == (3, True)
    status, out, _ = run("evaluate rule.json bad.npz")
    assert (status, "BROKEN" in out) == (0, True)

    bad = etcstat.Traces.load("bad.npz")
    etcstat.Traces(bad.confidence, bad.predictions).save("unlabelled.npz")
    assert run("evaluate rule.json unlabelled.npz --risk disagreement --check")[0] == 1
    etcstat.StoppingRule([0.5] * 10).save("bare.json")
    assert "no promise" in run("evaluate bare.json good.npz --check")[2]


@pytest.mark.usefixtures("days")
@pytest.mark.filterwarnings("always:.*counted before")
def test_the_monitor_keeps_its_state_and_counts_each_file_once(run):
    status, out, _ = run("monitor rule.json good.npz --state state.json")
    assert (status, "500 audited" in out, "expected" in out) == (0, True, True)
    status, out, err = run("monitor rule.json good.npz bad.npz --state state.json --json")
    assert (status, json.loads(out)["n_sequences"]) == (3, 2500)
    assert "good.npz: skipped 500 that had been counted before" in err
    assert run("monitor rule.json bad.npz --state state.json")[0] == 3

    state = Path("state.json").read_bytes()
    run("calibrate log.npz --alpha 0.2 --out other.json")
    assert "another rule" in run("monitor other.json log.npz --state state.json")[2]
    assert "level 0.01" in run("monitor rule.json log.npz --state state.json --level 0.1")[2]
    assert run("monitor rule.json missing.npz --state state.json")[0] == 3
    assert run("monitor rule.json log.npz --state rule.json")[0] == 1
    assert Path("state.json").read_bytes() == state


def test_the_monitor_needs_no_label_on_a_day_when_no_answer_changes(run):
    run("calibrate log.npz --alpha 0.1 --out rule.json")
    halted = etcstat.evaluate(etcstat.StoppingRule.load("rule.json"), TRACES).predictions
    table = pd.read_csv("log.csv").assign(label=None)
    is_same = (halted == TRACES.predictions[:, -1])[table.patient]
    table[is_same & (table.patient < 100)].to_csv("quiet.csv", index=False)
    table.to_csv("unjudged.csv", index=False)
    pd.read_csv("log.csv").query("patient >= 100").to_csv("judged.csv", index=False)

    command = "monitor rule.json {} --column id=patient --state {}.json"
    assert run(command.format("quiet.csv", "one"))[::2] == (0, "")
    assert run(command.format("judged.csv quiet.csv", "two"))[::2] == (0, "")
    status, out, _ = run(command.format("unjudged.csv", "three") + " --json")
    changed = np.flatnonzero(halted != TRACES.predictions[:, -1])
    assert (status, json.loads(out)["ids_to_label"]) == (0, changed.tolist())


def test_a_seed_may_be_drawn(run):
    outputs = (run("calibrate log.npz --alpha 0.1 --seed none --json")[1] for _ in range(2))
    assert len({json.loads(out)["seed"] for out in outputs}) == 2


def test_steps_a_model_and_a_class_that_looks_like_a_mark(run):
    log = pd.read_csv("log.csv")
    log["step"] = "layer" + log.step.astype(str)
    log.loc[log.patient < 3, "label"] = -1
    log.drop(index=1).to_csv("named.csv", index=False)
    command = "calibrate named.csv --column id=patient --alpha 0.1 --out rule.json --json"
    assert "--steps" in run(command)[2]
    command += f" --steps {','.join(log.step.unique())} --model net"
    assert json.loads(run(command)[1])["n_unlabelled"] == 3
    with quietly():
        assert json.loads(run(f"{command} --no-marks")[1])["n_unlabelled"] == 0
    assert etcstat.StoppingRule.load("rule.json").step_names[:2] == ("layer3", "layer6")
    assert "one model" in run("evaluate rule.json log.npz --model other")[2]
    assert run("evaluate rule.json named.csv --column id=patient")[0] == 0  # The rule has them.


def test_status_tells_of_each_model_and_makes_no_store(capsys, tmp_path):
    path = str(tmp_path / "audits.db")
    assert (main(["status", path]), list(tmp_path.iterdir())) == (1, [])
    assert "No such file" in capsys.readouterr().err
    old, new = (etcstat.Deployment(path, model=name, alpha=0.1) for name in ("v1", "v2"))
    new.run([(0.5, "cat"), (0.9, "dog")])
    assert (main(["status", path]), capsys.readouterr().out) == (0, f"{old}\n\n{new}\n")
    main(["status", path, "--model", "v2", "--json"])
    assert json.loads(capsys.readouterr().out) == json.loads(json.dumps([new.to_dict()]))
    assert main(["status", path, "--model", "v3"]) == 1
    assert "the store has only ['v1', 'v2']" in capsys.readouterr().err
