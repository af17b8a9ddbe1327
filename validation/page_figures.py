"""Run the code of some pages of the docs, and save each figure where the page links to it."""

import argparse
import contextlib
import re
import tempfile
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from PIL import Image

CODE_OR_PICTURE = re.compile(r"^```python\n(.*?)^```|^!\[.*?\]\((.*?)\)", re.MULTILINE | re.DOTALL)
STYLE = {"figure.figsize": (6.4, 3.6), "figure.constrained_layout.use": True, "backend": "agg"}


def draw(page: Path, namespace: dict) -> None:
    for code, picture in CODE_OR_PICTURE.findall(page.read_text(encoding="utf-8")):
        exec(code, namespace)
        if picture:
            canvas = pyplot.gcf().canvas
            canvas.draw()
            pixels = Image.fromarray(np.asarray(canvas.buffer_rgba()))
            pixels.quantize().save(page.parent / picture, optimize=True)  # A third of the size.
            pyplot.close("all")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="+", type=Path, help="such as docs/figures.md")
    pages = [page.resolve() for page in parser.parse_args().pages]
    pyplot.rcParams.update(STYLE)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for page in pages:
            namespace = {}
            draw(page, namespace)
            solutions = page.parent / "solutions" / page.name
            if solutions.exists():  # They continue their lesson's code.
                draw(solutions, namespace)


if __name__ == "__main__":
    main()
