"""The lessons run, and print what their pages show."""

import pytest

from tests.test_docs import LESSONS, check_examples


@pytest.mark.parametrize("page", LESSONS, ids=lambda page: page.name)
def test_the_lessons(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    check_examples(page, capsys)
