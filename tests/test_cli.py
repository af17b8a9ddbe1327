import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import etcstat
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


@pytest.mark.parametrize("population", ["log.npz", "no_slack", ""])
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


@pytest.mark.parametrize("command", ["demo", "calibrate", "evaluate", "coverage"])
def test_help(run, command):
    status, out, _ = run(f"{command} --help")
    assert status == 0
    assert f"Example: etcstat {command}" in out
