"""Which stores open, and that no password is ever shown."""

import socket
import sqlite3
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy

from etcstat._deployment import database
from tests.deployment.requests import FIRST_LOOK, audit, deployed


@pytest.fixture
def closed_port():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        yield ours.getsockname()[1]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:s3cret@127.0.0.1:{}/db",
        "postgres://ann@127.0.0.1:{}/db?password=s3cret",
        "postgresql://ann:a@s3cret@127.0.0.1:{}/db",
        "postgresql://ann:s3cret@127.0.0.1:x{}/db",
        "mysql://ann:s3cret@127.0.0.1:{}/db",
        "://ann:s3cret@{}",
    ],
)
def test_no_password_is_shown(url, closed_port, caplog):
    shown = []
    with pytest.raises((ConnectionError, ValueError)) as caught:  # noqa: PT012
        live = deployed(url.format(closed_port))
        shown.append(str(live))
        live.update()
    assert "s3cret" not in "".join([*shown, caplog.text, *traceback.format_exception(caught.value)])


@pytest.mark.postgresql
def test_a_wrong_password_is_not_shown(postgresql, caplog):
    url = sqlalchemy.make_url(postgresql)
    assert url.password not in str(deployed(postgresql)) + str(deployed(postgresql).to_dict())
    live = deployed(url.set(password="s3cret").render_as_string(hide_password=False))
    assert "authentication failed" in caplog.text
    assert "s3cret" not in caplog.text + str(live)


def test_a_newer_store_is_refused(store):
    with deployed(store)._store.database.transaction() as connection:
        connection.execute(database.versions.update().values(version=database.VERSION + 1))
    with pytest.raises(ValueError, match="Upgrade etcstat"):
        deployed(store)


def test_what_is_no_store_is_refused_and_kept(tmp_path):
    (tmp_path / "notes.txt").write_text("Some notes. " * 100)
    with pytest.raises(ValueError, match=r"notes\.txt cannot serve as a store"):
        deployed(tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "Some notes. " * 100
    with pytest.raises(FileNotFoundError):
        deployed(tmp_path / "mistyped" / "audits.db")
    with pytest.raises(IsADirectoryError):
        deployed(tmp_path)
    for name in ":memory:", "sqlite://":
        with pytest.raises(ValueError, match="path of a SQLite file"):
            deployed(name)


def test_the_store_holds_no_input(sqlite):
    def steps(question):
        yield 0.5, len(question)
        raise ValueError(question)

    live = deployed(sqlite)
    with pytest.raises(ValueError, match="private"):
        live.run(steps("a private question"))
    with closing(sqlite3.connect(sqlite)) as connection:
        dump = "".join(connection.iterdump())
    assert "'failed'" in dump
    assert "private" not in dump


@pytest.mark.parametrize("text", ["host=db password=hunter2", Path("postgresql://u:hunter2@db/x")])
def test_another_way_to_name_a_server_is_refused_without_its_password(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="URL as a string") as caught:
        deployed(text)
    assert ("hunter2" in str(caught.value), list(tmp_path.iterdir())) == (False, [])


def test_many_updates_at_once_take_turns(store):
    live = deployed(store)
    audit(live, FIRST_LOOK)
    with ThreadPoolExecutor(20) as pool:
        assert not any(pool.map(lambda _: live.update(), range(20)))
    assert live.to_dict()["next_look"] == 2
