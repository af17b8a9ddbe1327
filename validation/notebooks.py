"""Write each lesson's notebook from its page, which is the source."""

import re
from pathlib import Path

import jupytext

LESSONS = sorted((Path(__file__).parents[1] / "docs" / "course").glob("*.md"))
OUTPUT = re.compile(r"^```(text|output)\n.*?^```\n\n|^!\[.*?\n\n", re.MULTILINE | re.DOTALL)
EXERCISE = re.compile(r"^\*\*Exercise .*\n", re.MULTILINE)
KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}


def notebook_of(page: Path) -> str:
    """The page without its outputs and figures, and with a cell for each exercise's answer."""
    text = OUTPUT.sub("", page.read_text(encoding="utf-8"))
    text = EXERCISE.sub(r"\g<0>\n```python\n# Your answer.\n```\n", text)
    notebook = jupytext.reads(text, "md")
    notebook.metadata = {"kernelspec": KERNEL}  # Unpaired, so that Jupyter never rewrites the page.
    for number, cell in enumerate(notebook.cells):
        cell.id = str(number)  # The default is random.
    return jupytext.writes(notebook, "ipynb") + "\n"


if __name__ == "__main__":
    for lesson in LESSONS:
        lesson.with_suffix(".ipynb").write_text(notebook_of(lesson), encoding="utf-8")
