"""The docs' examples run and print what the docs show, and their links and names are real."""

import json
import re

import pytest
from matplotlib import pyplot

from tests.helpers import ROOT
from validation.notebooks import LESSONS, notebook_of

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COURSE = sorted(ROOT.glob("docs/course/**/*.md"))
SIMULATION = ROOT / "docs" / "simulation.md"  # It runs in tests/slow, as the course does.
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read(path):
    return path.read_text(encoding="utf-8")


def lines(text):
    return [line.rstrip() for line in text.splitlines()]


def check_examples(page, capsys, variables=()):
    namespace = dict(variables)
    for language, text in BLOCK.findall(read(page)):
        if language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        elif language in ("text", "output"):
            assert lines(capsys.readouterr().out) == lines(text)
    pyplot.close("all")
    assert capsys.readouterr().out == ""
    return namespace


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in read(p) and p != SIMULATION], ids=lambda p: p.name
)
def test_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    check_examples(page, capsys)


@pytest.mark.parametrize(
    ("true", "false"), [("at most 5% lose", "at most 50% lose"), ("99% over", "12% over")]
)
def test_a_page_that_misquotes_its_promise_fails(true, false, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = tmp_path / "README.md"
    page.write_text(read(ROOT / "README.md").replace(true, false), encoding="utf-8")
    with pytest.raises(AssertionError):
        check_examples(page, capsys)


def test_links():
    for page in PAGES + COURSE:
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", BLOCK.sub("", read(page))):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", read(target).lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


def test_every_page_is_in_the_site_and_on_its_front_page():
    listed = " ".join(map(read, ROOT.glob("docs/*.rst"))).split()
    for page in set(PAGES[1:]) - {ROOT / "docs" / "index.md"}:
        assert page.stem in [*listed, "tutorial"]
        assert f"({page.name})" in read(ROOT / "docs" / "index.md")


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda page: page.stem)
def test_a_notebook_is_in_step_with_its_page(lesson):
    notebook = read(lesson.with_suffix(".ipynb"))
    assert notebook == notebook_of(lesson), "Edit the page, and run: python -m validation.notebooks"

    cells = json.loads(notebook)["cells"]
    in_cells = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    on_page = [text.strip() for kind, text in BLOCK.findall(read(lesson)) if kind == "python"]
    assert [code for code in in_cells if code != "# Your answer."] == on_page


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda page: page.stem)
def test_a_lesson_is_listed_and_its_exercises_are_solved(lesson):
    assert f"(course/{lesson.stem}.ipynb)" in read(ROOT / "docs" / "teaching.md")
    solutions = read(lesson.parent / "solutions" / lesson.name)
    exercises = re.findall(r"^\*\*Exercise (\d+)", read(lesson), re.MULTILINE)
    assert exercises
    assert exercises == re.findall(r"^## Exercise (\d+)", solutions, re.MULTILINE)
