"""One function for each command, from its parsed arguments to the text to print."""

import json
import os
import tempfile
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from typing import Any

import numpy as np

import etcstat
from etcstat._base.checks import Control, check_workers
from etcstat._base.files import check_destination
from etcstat.tradeoff import check_budget

_PROMISE = ("delta", "control", "method", "risk", "pvalue", "seed")
_STANDARD_INPUT = "-"


def demo(options: Namespace) -> str:
    certificate, images = _compare_controls(etcstat.datasets.fashion_mnist(), "images", options)
    _, documents = _compare_controls(etcstat.synthetic.long_document(), "texts", options)
    return "\n\n".join(
        [
            "A small network reads Fashion-MNIST images from the top, one row of pixels a step.",
            str(certificate),
            images,
            "The gap is the share of images that the full input gets right and the early answer "
            f"gets wrong.\nBoth rules promise at most {options.alpha:g} over all images. Only the "
            "conditional one also promises it for\nthose stopped by each step.",
            "That matters most where early answers are poor, as for this simulated reader of long "
            "texts.\nThe marginal rule lets those read to the end make up for the first to stop.",
            documents,
        ]
    )


def _compare_controls(
    traces: etcstat.Traces, noun: str, options: Namespace
) -> tuple[etcstat.Certificate, str]:
    """The conditional certificate, and a table of both rules on held-out rows."""
    calibration, held_out = traces.split(2 / 3, seed=options.seed)
    controls: tuple[Control, ...] = ("marginal", "conditional")
    certificates = [
        etcstat.calibrate(calibration, alpha=options.alpha, control=control, seed=options.seed)
        for control in controls
    ]
    results = [etcstat.evaluate(certificate.rule, held_out) for certificate in certificates]
    table: dict[str, list[str]] = {
        f"On {len(held_out):,} held-out {noun}": list(controls),
        "Time used": [f"{r.time_used:.1%}" for r in results],
        "Accuracy reading everything": [f"{r.full_accuracy:.1%}" for r in results],
        "Accuracy stopping early": [f"{r.early_accuracy:.1%}" for r in results],
        f"Gap over all {noun}": [f"{r.risk:.3f}" for r in results],
        "Gap on the first 50% to stop": [f"{r.risk_on_earliest(0.5):.3f}" for r in results],
        "Gap on the first 20% to stop": [f"{r.risk_on_earliest(0.2):.3f}" for r in results],
        "Gap at the worst step": [f"{np.nanmax(r.accumulated_risk):.3f}" for r in results],
    }
    rows = (f"{name:30}{left:>10}{right:>13}" for name, (left, right) in table.items())
    return certificates[-1], "\n".join(rows)


def calibrate(options: Namespace) -> str:
    if options.out is not None:
        _check_out(options)  # Before the work, which may be long.
    if options.budget is not None:
        check_budget(options.budget)
    traces, settings = _traces_and_settings(options)
    if options.budget is None:
        certificate = etcstat.calibrate(traces, alpha=options.alpha, **settings)
    else:
        certificate = etcstat.frontier(traces, **settings).at(budget=options.budget)
    if options.out is not None:
        certificate.rule.save(options.out)
    return _show(certificate, options)


def frontier(options: Namespace) -> str:
    traces, settings = _traces_and_settings(options)
    text = _show(etcstat.frontier(traces, alphas=options.alphas, **settings), options)
    if options.json or options.alphas is not None:
        return text
    return (
        f"{text}\n\nTo save one of these rules, run etcstat calibrate with the same options, "
        "--out and a --budget\nsuch as 0.5. With --alpha it would make a new calibration, which "
        "this table does not cover."
    )


def evaluate(options: Namespace) -> str:
    if options.rule == _STANDARD_INPUT and not os.path.exists(options.rule):
        raise ValueError("Only traces can be read from standard input. Give the path of RULE.")
    rule = etcstat.StoppingRule.load(options.rule)
    return _show(etcstat.evaluate(rule, _load(options.file, options), risk=options.risk), options)


def coverage(options: Namespace) -> str:
    population, workers = _population(options), check_workers(options.workers)
    study = {name: getattr(options, name) for name in ("n", "alpha", "trials")}
    study |= _promise(options)
    with ProcessPoolExecutor(workers) if workers > 1 else nullcontext() as executor:
        result = etcstat.check_coverage(population, executor=executor, **study)
    return _show(result, options)


def _population(options: Namespace) -> etcstat.Traces:
    if options.file is None:
        return etcstat.datasets.fashion_mnist()
    if options.file == _STANDARD_INPUT or os.path.exists(options.file):
        return _load(options.file, options)
    names = etcstat.synthetic.NAMES + etcstat.synthetic.MORE_NAMES
    if (name := options.file.replace("-", "_")) not in names:
        raise ValueError(f"{options.file} is neither a file nor one of {', '.join(names)}.")
    return etcstat.synthetic.by_name(name, alpha=0.1 if options.frontier else options.alpha)


def _traces_and_settings(options: Namespace) -> tuple[etcstat.Traces, dict[str, Any]]:
    if options.file == options.screening == _STANDARD_INPUT:
        raise ValueError(
            "FILE and --screening are both -, but standard input can be read only once. "
            "Give the path of one."
        )
    traces = _load(options.file, options)
    screening = None if options.screening is None else _load(options.screening, options)
    return traces, _promise(options) | {"screening": screening, "workers": options.workers}


def _load(path: str, options: Namespace) -> etcstat.Traces:
    return etcstat.Traces.load(path, columns=dict(options.column), binary=options.binary)


def _check_out(options: Namespace) -> None:
    out = check_destination(options.out)
    if os.path.exists(out) and not os.path.isfile(out):  # A pipe or a device.
        return
    for source in (options.file, options.screening):
        if _is_same_file(source, out):
            raise ValueError(f"--out would overwrite the traces in {source}. Name another file.")
    try:  # Saving makes a draft in the same folder.
        tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(out))).close()
    except OSError as error:
        raise type(error)(error.errno, error.strerror, out) from None


def _is_same_file(first: str | None, second: str | None) -> bool:
    paths = [path for path in (first, second) if path is not None and os.path.isfile(path)]
    return len(paths) == 2 and os.path.samefile(*paths)


def _promise(options: Namespace) -> dict[str, Any]:
    try:
        claims = [etcstat.Claim(**typed) for typed in options.claim]
    except ValueError as error:
        raise ValueError(f"--claim: {error}") from None
    return {name: getattr(options, name) for name in _PROMISE} | {"also": claims}


def _show(result: Any, options: Namespace) -> str:
    return json.dumps(result.to_dict(), indent=2, allow_nan=False) if options.json else str(result)
