import sys
from pathlib import Path

import pytest

import etcstat
from etcstat.cli import main
from tests.helpers import unusable


@pytest.fixture
def traces(tmp_path, monkeypatch):
    """Some traces, also saved as traces.npz in a fresh working folder."""
    monkeypatch.chdir(tmp_path)
    traces = etcstat.synthetic.well_calibrated(size=300)
    traces.save("traces.npz")
    return traces


CALIBRATE = ["calibrate", "traces.npz", "--alpha", "0.1"]


@unusable
@pytest.mark.usefixtures("traces")
def test_the_rule_is_saved_without_a_standard_output(stream, capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream())
        assert main([*CALIBRATE, "--out", "rule.json"]) == 0
    assert "error" not in capsys.readouterr().err
    etcstat.StoppingRule.load("rule.json")


@unusable
def test_an_error_without_a_standard_error(stream, tmp_path, capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream())
        assert main(["calibrate", str(tmp_path / "missing.npz"), "--alpha", "0.1"]) == 1
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("out", "complaint"),
    [("new/", "new/: Names a folder. Add"), ("kept", "kept: The file is read-only"), ("", "empty")],
)
def test_a_bad_out_is_refused_before_the_work(out, complaint, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("kept").touch(0o444)
    assert main([*CALIBRATE, "--out", out]) == 1
    assert complaint in capsys.readouterr().err
