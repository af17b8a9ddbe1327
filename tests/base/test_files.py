"""Where results go: standard streams that fail, progress bars, and files that must be kept."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import etcstat
from etcstat._base.files import locked

RULE = etcstat.StoppingRule([0.5] * 10)


@pytest.fixture
def traces(tmp_path, monkeypatch):
    """Some traces, also saved as traces.npz in a fresh working folder."""
    monkeypatch.chdir(tmp_path)
    traces = etcstat.synthetic.well_calibrated(size=300)
    traces.save("traces.npz")
    return traces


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


def test_a_full_disk_names_the_file_and_keeps_the_old_one(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "rule.json"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space.*rule\.json"):
        RULE.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_lock_shuts_out_other_threads_and_its_own_until_it_is_released(tmp_path):
    def take():
        with locked(tmp_path / "state", wait=False):
            pass

    with ThreadPoolExecutor(1) as pool:
        with locked(tmp_path / "state"):
            assert isinstance(pool.submit(take).exception(), TimeoutError)
            with pytest.raises(TimeoutError):  # As another task of one event loop would.
                take()
        pool.submit(take).result()


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits")
def test_every_user_may_open_a_lock_file(tmp_path):
    usual = os.umask(0o077)
    try:
        with locked(tmp_path / "state"):
            assert (tmp_path / ".state.lock").stat().st_mode & 0o666 == 0o666
    finally:
        os.umask(usual)
