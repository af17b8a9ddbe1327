"""The procedure of docs/research.md keeps its promise, and breaks it with each likely slip."""

import numpy as np
import pytest

import etcstat
from etcstat import check_coverage, synthetic
from tests.helpers import FALSE_ALARM, ROOT
from tests.test_docs import BLOCK, read

STUDY = {"alpha": 0.1, "delta": 0.1, "trials": 300}


def holm_of_the_page(right="", wrong=""):
    blocks = BLOCK.findall(read(ROOT / "docs" / "research.md"))
    (code,) = (text for _, text in blocks if text.startswith("def holm"))
    assert right in code
    namespace = {"np": np, "etcstat": etcstat}
    exec(code.replace(right, wrong), namespace)
    return namespace["holm"]


@pytest.mark.parametrize(
    ("name", "n", "right", "wrong"),
    [
        ("no_slack", 500, "delta / np.arange(len(grid), 0, -1)", "delta"),
        ("rare_early_halts", 100, "counts.promised", "counts.halts > 0"),
        ("rare_early_halts", 100, "counts.promised", "steps == steps[-1]"),
    ],
    ids=["no correction", "skipping steps without halts", "the last column alone"],
)
def test_coverage(name, n, right, wrong):
    population = synthetic.by_name(name, size=20_000)
    sound = check_coverage(population, n=n, calibrator=holm_of_the_page(), **STUDY)
    broken = check_coverage(population, n=n, calibrator=holm_of_the_page(right, wrong), **STUDY)
    assert sound.pvalue > FALSE_ALARM
    assert broken.refuted
