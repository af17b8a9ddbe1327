"""The docs' examples run and print what the docs show, and their links and names are real."""

import re

import pytest
from matplotlib import pyplot

import etcstat
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read(path):
    return path.read_text(encoding="utf-8")


def lines(text):
    return [line.rstrip() for line in text.splitlines()]


@pytest.mark.parametrize("page", [p for p in PAGES if "```python" in read(p)], ids=lambda p: p.name)
def test_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, text in BLOCK.findall(read(page)):
        if language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        elif language == "text":
            assert lines(capsys.readouterr().out) == lines(text)
    pyplot.close("all")
    assert capsys.readouterr().out == ""


def test_links():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", BLOCK.sub("", read(page))):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", read(target).lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


def test_every_public_name_is_in_the_reference():
    text = read(ROOT / "docs" / "reference.md") + read(ROOT / "docs" / "coverage.md")
    modules = etcstat, etcstat.pvalues, etcstat.scores, etcstat.plot, etcstat.datasets
    names = {*etcstat.synthetic.NAMES, *(name for module in modules for name in module.__all__)}
    assert names - set(re.findall(r"\w+", text)) == set()
