import matplotlib
import pytest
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
