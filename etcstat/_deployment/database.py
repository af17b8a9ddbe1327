"""The database behind a store: its tables, its transactions and its locks."""

from __future__ import annotations

import errno
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from etcstat._base import files

try:
    import sqlalchemy as sql
except ModuleNotFoundError:
    raise ImportError('A deployment needs SQLAlchemy. Install the extra: ".[deploy]".') from None

VERSION = 1
LOCK_SECONDS = 30  # No request waits that long: see `link.py`.
CONNECT_SECONDS = 5

_KINDS = "store must be the path of a SQLite file, or a postgresql:// URL as a string."
_READ_ONLY = "25006"  # What a PostgreSQL server says during a failover.
_SCHEMA = sql.MetaData()


def _model() -> sql.Column[str]:
    return sql.Column("model", sql.Text, primary_key=True)


def _count(name: str) -> sql.Column[int]:
    return sql.Column(name, sql.BigInteger, nullable=False, default=0)


versions = sql.Table("etcstat_version", _SCHEMA, sql.Column("version", sql.Integer))
models = sql.Table(
    "etcstat_models",
    _SCHEMA,
    _model(),
    sql.Column("options", sql.Text, nullable=False),
    sql.Column("salt", sql.Text, nullable=False),
    *map(_count, ["n_started", "n_missed", "n_retries", "n_unstorable"]),
)
states = sql.Table(
    "etcstat_states",
    _SCHEMA,
    _model(),
    _count("revision"),
    sql.Column("state", sql.Text, nullable=False),
    sql.Column("monitor", sql.Text),
)
audits = sql.Table(
    "etcstat_audits",
    _SCHEMA,
    _model(),
    sql.Column("number", sql.BigInteger, primary_key=True, autoincrement=False),
    sql.Column("key", sql.Text),  # Of the request's id. A failed audit frees it for a retry.
    sql.Column("alive", sql.Double, nullable=False),  # When its worker last said so.
    sql.Column("status", sql.Text, nullable=False),
    sql.Column("reading", sql.Text),
    sql.UniqueConstraint("model", "key"),
    sql.Index("etcstat_audits_by_status", "model", "status", "number"),
)
grades = sql.Table(
    "etcstat_grades",
    _SCHEMA,
    _model(),
    sql.Column("number", sql.BigInteger, primary_key=True, autoincrement=False),
    sql.Column("step", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("quality", sql.Double),  # Null if the answer cannot be judged.
)
looks = sql.Table(
    "etcstat_looks",
    _SCHEMA,
    _model(),
    sql.Column("era", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("look", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("certificate", sql.Text, nullable=False),
)


class StoreError(ConnectionError):
    """The store is locked, down or full. It may work again later."""


class Database:
    """SQLite for a path, and PostgreSQL for a URL. Only its locks and its connections differ."""

    def __init__(self, store: files.FilePath) -> None:
        url = _as_url(store)
        self._secrets = [str(one) for one in (url.password, url.query.get("password")) if one]
        self._path = url.database if url.get_backend_name() == "sqlite" else None
        if self._path is None:
            self.name = str(
                sql.URL.create("postgresql", None, None, url.host, url.port, url.database)
            )
            patience = {"connect_timeout": url.query.get("connect_timeout", CONNECT_SECONDS)}
        else:
            self.name = self._path
            patience = {"timeout": LOCK_SECONDS}
        self.engine = sql.create_engine(
            url, connect_args=patience, pool_pre_ping=self._path is None, hide_parameters=True
        )
        if self._path is not None:
            sql.event.listen(self.engine, "connect", _spare_the_disk)

    @contextmanager
    def transaction(self) -> Iterator[sql.Connection]:
        """On SQLite, one that writes must do so first, or two could wait for each other."""
        with self._in_plain_words(), self.engine.begin() as connection:
            yield connection

    @contextmanager
    def _in_plain_words(self) -> Iterator[None]:
        try:
            yield
        except sql.exc.IntegrityError:
            raise
        except (sql.exc.OperationalError, sql.exc.InterfaceError, sql.exc.TimeoutError) as error:
            raise StoreError(f"{self.name} is out of reach: {self._cause(error)}") from None
        except sql.exc.DBAPIError as error:
            if getattr(error.orig, "sqlstate", None) == _READ_ONLY:
                raise StoreError(f"{self.name} takes no writes: {self._cause(error)}") from None
            raise ValueError(f"{self.name} cannot serve as a store: {self._cause(error)}") from None

    def _cause(self, error: Exception) -> str:
        text = " ".join(str(getattr(error, "orig", error)).split())
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    @contextmanager
    def locked(self, purpose: str) -> Iterator[None]:
        """Take turns with all other threads, processes and machines. Death frees the lock."""
        key = zlib.crc32(f"etcstat {purpose}".encode())
        if self._path is not None:
            with files.locked(f"{self._path}-{key:08x}"):
                yield
            return
        with self._in_plain_words():
            connection = self.engine.connect()
        connection.detach()  # Or those who wait would use up the pool of the one that works.
        try:
            with self._in_plain_words():
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(key)))
            yield
        finally:
            connection.invalidate()  # That frees the lock, and cannot fail if the server is gone.
            connection.close()

    def create(self) -> None:
        """Make the tables, unless they are there. Hold a lock for this."""
        if self._version() is not None:
            return
        with self.transaction() as connection:
            if self._path is not None:  # Readers and a writer then never wait for each other.
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            _SCHEMA.create_all(connection)
            connection.execute(versions.insert().values(version=VERSION))

    def model_names(self) -> list[str]:
        """Of a store that exists already."""
        if self._path is not None and not os.path.isfile(self._path):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self._path)
        if self._version() is None:
            raise ValueError(f"{self.name} holds no deployment. Is it the right store?")
        with self.transaction() as connection:
            return sorted(connection.scalars(sql.select(models.c.model)))

    def _version(self) -> int | None:
        with self.transaction() as connection:
            if not sql.inspect(connection).has_table(versions.name):
                return None
            version = connection.scalar(sql.select(versions.c.version))
        if version is not None:
            with files.reading(self.name, "store"):
                files.check_version(version, VERSION)
        return version


def _as_url(store: files.FilePath) -> sql.URL:
    """No message quotes the URL, which may hold a password."""
    text = files.check_path(store)
    if "://" not in text:
        if re.search(r"^:memory:$|^postgres\S*:[/\\]|\b(password|dbname|host)\s*=", text):
            raise ValueError(_KINDS)
        if os.path.isdir(text or os.curdir):
            raise IsADirectoryError(errno.EISDIR, "Names a folder. Add the name of a file", text)
        return sql.URL.create("sqlite", database=os.path.abspath(text))
    try:
        url = sql.make_url(text)
    except (sql.exc.ArgumentError, ValueError):
        url = None
    if url is None or "@" in f"{url.host}{url.database}":
        raise ValueError(
            "store is not a URL such as postgresql://user:password@host/database. In a password, "
            "write @ as %40."
        )
    if url.drivername in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "postgresql":
        return url
    if url.drivername == "sqlite" and url.database:
        return _as_url(url.database)
    raise ValueError(_KINDS)


def _spare_the_disk(connection: Any, _: object) -> None:
    """A power cut may then lose the last moments, but cannot damage the file."""
    connection.execute("PRAGMA synchronous = NORMAL")
