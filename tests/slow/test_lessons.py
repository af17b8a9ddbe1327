"""The lessons run, and print what the page shows."""

from tests.test_docs import LESSONS, check_examples


def test_the_lessons(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    check_examples(LESSONS, capsys)
