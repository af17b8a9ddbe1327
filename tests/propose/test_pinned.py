"""`method="paper"` gives the same rule for the same screening rows and test, in every release.

The thresholds in samples/paper.json are in hundredths, with null for infinity. Never rewrite them.
"""

import json

import numpy as np
import pytest

import etcstat
from etcstat import Traces
from tests.helpers import SAMPLES

PINNED = json.loads((SAMPLES / "paper.json").read_text())


def variant(name, fashion):
    """Traces made from the bundled ones without a random number, and any further options."""
    arrays, rows = (fashion.confidence, fashion.predictions, fashion.labels), np.arange(10_000)
    match name:
        case "all rows":
            return fashion, {}
        case "few rows":
            return fashion[:600], {}
        case "net drop":
            return fashion[:3000], {"risk": "net"}
        case "hoeffding-bentkus":
            return fashion[:3000], {"pvalue": "hoeffding-bentkus"}
        case "no labels":
            return Traces(*arrays[:2]), {}
        case "lengths":
            return Traces(*arrays, lengths=14 + rows % 15), {}
        case "fractions":
            return Traces.from_losses(arrays[0], fashion.losses() * (1 + rows[:, None] % 4) / 4), {}


def hundredths(rule):
    return [None if bar == np.inf else round(100 * bar) for bar in rule.thresholds]


def paper_rule(key, fashion):
    name, control, first = key.split(", ")
    traces, options = variant(name, fashion)
    options |= {"control": control, "method": "paper"}
    if control == "conditional":  # Every other row screens, from the `first`.
        screens = np.arange(len(traces)) % 2 == int(first)
        traces, options["screening"] = traces[~screens], traces[screens]
    return etcstat.calibrate(traces, alpha=0.1, **options).rule


@pytest.mark.parametrize("key", PINNED)
def test_the_papers_thresholds_never_change(key, fashion):
    expected = [np.inf if bar is None else bar / 100 for bar in PINNED[key]]
    assert paper_rule(key, fashion).thresholds.tolist() == expected
