"""The lessons and their solutions run, and print what their pages show."""

import pytest

from tests.test_docs import SIMULATION, check_examples
from validation.notebooks import LESSONS


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda page: page.stem)
def test_a_lesson_and_its_solutions(lesson, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    variables = check_examples(lesson, capsys)
    check_examples(lesson.parent / "solutions" / lesson.name, capsys, variables)


def test_the_simulation_study(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    check_examples(SIMULATION, capsys)
