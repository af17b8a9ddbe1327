"""The docs' examples run and print what the docs show, and their links and names are real."""

import re

import pytest
from matplotlib import pyplot

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LESSONS = [ROOT / "docs" / name for name in ("teaching.md", "simulation.md")]  # In tests/slow.
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read(path):
    return path.read_text(encoding="utf-8")


def lines(text):
    return [line.rstrip() for line in text.splitlines()]


def without_numbers(text):
    return re.sub(r"\d[\d,.]*", "#", text).split()


def check_examples(page, capsys):
    namespace = {}
    for language, text in BLOCK.findall(read(page)):
        if language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        elif language == "text":
            assert lines(capsys.readouterr().out) == lines(text)
        elif language == "output":  # Its numbers move with any change to the proposer.
            assert without_numbers(capsys.readouterr().out) == without_numbers(text)
    pyplot.close("all")
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in read(p) and p not in LESSONS], ids=lambda p: p.name
)
def test_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    check_examples(page, capsys)


def test_links():
    for page in PAGES:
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
