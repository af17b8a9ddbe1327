"""Calibrate when a sequence model may stop early, with a finite-sample guarantee.

`record` the model's outputs as `Traces`, `calibrate` a `StoppingRule` on them, `evaluate` it on
held-out traces, and `run` it on each live sequence. `frontier` helps to choose the
tolerated risk, a `Claim` protects one class or cohort, and a `Monitor` watches for a shift.
`propose` and `count` are the parts from which to build a procedure of your own.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from etcstat._base import version as _version

__version__ = _version.VERSION

if TYPE_CHECKING:
    from etcstat import bounds, datasets, pvalues, scores, synthetic
    from etcstat import plot as plot
    from etcstat._base.checks import DataWarning, GuaranteeWarning
    from etcstat._deployment.deployment import Deployment, Served
    from etcstat._guarantee.promise import Claim, Promise
    from etcstat._measure.estimates import Estimate, Interval
    from etcstat.calibration import calibrate, certify, least_alpha
    from etcstat.certificate import Certificate, Evidence
    from etcstat.counts import Counts, count
    from etcstat.coverage import Calibrator, Coverage, check_coverage
    from etcstat.evaluation import Evaluation, evaluate
    from etcstat.frontiers import FixedStep, Frontier, frontier
    from etcstat.labelling import rows_to_label
    from etcstat.monitor import Monitor
    from etcstat.planning import halts_needed
    from etcstat.proposals import propose
    from etcstat.recording import arecord, record
    from etcstat.rule import StoppingRule
    from etcstat.streams import Batch, Halt, Stream
    from etcstat.traces import Traces

# `plot` is left out so that `from etcstat import *` works without Matplotlib.
__all__ = [
    "Batch",
    "Calibrator",
    "Certificate",
    "Claim",
    "Counts",
    "Coverage",
    "DataWarning",
    "Deployment",
    "Estimate",
    "Evaluation",
    "Evidence",
    "FixedStep",
    "Frontier",
    "GuaranteeWarning",
    "Halt",
    "Interval",
    "Monitor",
    "Promise",
    "Served",
    "StoppingRule",
    "Stream",
    "Traces",
    "arecord",
    "bounds",
    "calibrate",
    "certify",
    "check_coverage",
    "count",
    "datasets",
    "evaluate",
    "frontier",
    "halts_needed",
    "least_alpha",
    "propose",
    "pvalues",
    "record",
    "rows_to_label",
    "scores",
    "synthetic",
]

# Names load on first use, so that applying a rule imports neither Numba nor SciPy.
_SUBMODULES = ("bounds", "datasets", "plot", "pvalues", "scores", "synthetic")
_NAMES_BY_MODULE = {
    "_base.checks": ("DataWarning", "GuaranteeWarning"),
    "_deployment.deployment": ("Deployment", "Served"),
    "_guarantee.promise": ("Claim", "Promise"),
    "_measure.estimates": ("Estimate", "Interval"),
    "calibration": ("calibrate", "certify", "least_alpha"),
    "certificate": ("Certificate", "Evidence"),
    "counts": ("Counts", "count"),
    "coverage": ("Calibrator", "Coverage", "check_coverage"),
    "evaluation": ("Evaluation", "evaluate"),
    "labelling": ("rows_to_label",),
    "monitor": ("Monitor",),
    "planning": ("halts_needed",),
    "proposals": ("propose",),
    "recording": ("arecord", "record"),
    "rule": ("StoppingRule",),
    "streams": ("Batch", "Halt", "Stream"),
    "traces": ("Traces",),
    "frontiers": ("FixedStep", "Frontier", "frontier"),
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}


def _load(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"etcstat.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'etcstat' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"etcstat.{_HOMES[name]}"), name)
    return globals()[name]


if not TYPE_CHECKING:  # A type checker would take every misspelt name for one of its results.
    __getattr__ = _load


def __dir__() -> list[str]:
    return sorted({*__all__, *_SUBMODULES, "__version__"})
