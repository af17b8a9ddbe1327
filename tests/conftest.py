import os
import secrets

import matplotlib
import pytest
import sqlalchemy
from hypothesis import HealthCheck, settings

import etcstat
from tests.helpers import SHARED

collect_ignore = ["typed.py"]  # It is for mypy, and has mistakes on purpose.
matplotlib.use("Agg")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def fashion():
    return etcstat.datasets.fashion_mnist()


@pytest.fixture(scope="session")
def reference_folder():
    folder = SHARED / "traces"
    if not (folder / "expected.json").exists():
        pytest.skip("needs the reference traces in ../shared/traces, which are not redistributed")
    return folder


@pytest.fixture
def sqlite(tmp_path):
    return str(tmp_path / "audits.db")


@pytest.fixture
def postgresql():
    """The URL of a new database. `.ci/run` shows how to start a server for it."""
    if not (server := os.environ.get("ETCSTAT_TEST_POSTGRESQL")):
        pytest.skip("needs a PostgreSQL server, with its URL in ETCSTAT_TEST_POSTGRESQL")
    url, name = sqlalchemy.make_url(server), f"etcstat_{secrets.token_hex(6)}"
    options = {"isolation_level": "AUTOCOMMIT", "poolclass": sqlalchemy.NullPool}
    engine = sqlalchemy.create_engine(url.set(drivername="postgresql+psycopg"), **options)
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    yield url.set(database=name).render_as_string(hide_password=False)
    with engine.connect() as connection:
        connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.postgresql)])
def store(request):
    return request.getfixturevalue(request.param)
