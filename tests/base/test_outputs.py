"""Where results go: standard streams that fail, progress bars, and files that must be kept."""

import errno
import io
import os
import sys
from pathlib import Path

import pytest
from tqdm import tqdm

import etcstat
from etcstat._base.progress import progress_bar
from etcstat.cli import main

RULE = etcstat.StoppingRule([0.5] * 10)


@pytest.fixture
def traces(tmp_path, monkeypatch):
    """Some traces, also saved as traces.npz in a fresh working folder."""
    monkeypatch.chdir(tmp_path)
    traces = etcstat.synthetic.well_calibrated(size=300)
    traces.save("traces.npz")
    return traces


class BrokenStream(io.StringIO):
    def write(self, text=""):
        raise BrokenPipeError(errno.EPIPE, "Broken pipe")

    flush = write


def closed_stream():
    stream = io.TextIOWrapper(io.BytesIO())
    stream.close()
    return stream


unusable = pytest.mark.parametrize("stream", [lambda: None, closed_stream, BrokenStream])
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


@unusable
@pytest.mark.parametrize("name", ["stdout", "stderr"])
def test_a_bar_survives_an_unusable_stream(name, stream, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("etcstat._base.progress.QUIET_SECONDS", 0)
        patch.setattr(sys, name, stream())
        with progress_bar(2, "Working", show=True, mininterval=0) as bar:
            bar.update(2)
    assert bar.n == 2


def test_a_bar_stays_out_of_the_hosts_set_and_off_its_line(monkeypatch):
    monkeypatch.setattr(tqdm, "monitor_interval", 0)
    with tqdm(total=1) as host:
        before = set(tqdm._instances)
        with progress_bar(1, "A", show=True) as first, progress_bar(1, "B", show=True) as second:
            assert set(tqdm._instances) == before
            assert abs(host.pos) < abs(first.pos) < abs(second.pos)


@pytest.fixture(params=["rule", "traces", "monitor"])
def save(request, traces):
    rule = etcstat.calibrate(traces, alpha=0.1).rule
    return {"rule": rule, "traces": traces, "monitor": etcstat.Monitor(rule)}[request.param].save


def test_a_read_only_file_is_kept(save):
    path = Path("kept")
    path.write_text("old")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"read-only\. Make it writable.*kept"):
        save(path)
    assert path.read_text() == "old"
    path.chmod(0o644)
    save(path)
    assert path.read_bytes() != b"old"


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_a_read_only_file_is_kept_behind_a_link(tmp_path):
    (tmp_path / "kept").touch(0o444)
    (tmp_path / "link").symlink_to("kept")
    with pytest.raises(PermissionError, match="read-only"):
        RULE.save(tmp_path / "link")


def test_a_file_that_only_its_owner_may_write_is_kept(tmp_path, monkeypatch):
    (tmp_path / "theirs").touch(0o644)
    monkeypatch.setattr(os, "access", lambda path, mode, **_: mode != os.W_OK)
    with pytest.raises(PermissionError, match="read-only"):
        RULE.save(tmp_path / "theirs")


@pytest.mark.parametrize("name", ["new/", "new/.", "old", "old/", "traces.npz/"])
def test_a_folder_is_refused(save, name):
    os.mkdir("old")
    before = Path("traces.npz").read_bytes()
    with pytest.raises(IsADirectoryError, match="Add the name of a file"):
        save(name)
    assert sorted(map(str, Path().rglob("*"))) == ["old", "traces.npz"]
    assert Path("traces.npz").read_bytes() == before


@pytest.mark.parametrize(
    ("out", "complaint"),
    [("new/", "new/: Names a folder. Add"), ("kept", "kept: The file is read-only"), ("", "empty")],
)
def test_a_bad_out_is_refused_before_the_work(out, complaint, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("kept").touch(0o444)
    assert main([*CALIBRATE, "--out", out]) == 1
    assert complaint in capsys.readouterr().err


def test_a_full_disk_names_the_file_and_keeps_the_old_one(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "rule.json"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space.*rule\.json"):
        RULE.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
