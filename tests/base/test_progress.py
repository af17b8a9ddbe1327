import sys

import pytest
from tqdm import tqdm

from etcstat._base.progress import progress_bar
from tests.helpers import unusable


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
