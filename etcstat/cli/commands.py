"""One function for each command, from its parsed arguments to the text to print."""

import json
import os
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from typing import Any

import numpy as np

import etcstat
from etcstat._base.checks import check_workers
from etcstat._base.files import check_destination
from etcstat._base.options import Control

_PROMISE = ("alpha", "delta", "control", "method", "risk", "pvalue", "seed")


def demo(options: Namespace) -> str:
    calibration, held_out = etcstat.datasets.fashion_mnist().split(2 / 3, seed=options.seed)
    controls: tuple[Control, ...] = ("marginal", "conditional")
    certificates = [
        etcstat.calibrate(calibration, alpha=options.alpha, control=control, seed=options.seed)
        for control in controls
    ]
    results = [etcstat.evaluate(certificate.rule, held_out) for certificate in certificates]
    table: dict[str, list[str]] = {
        f"On {len(held_out):,} held-out images": list(controls),
        "Time used": [f"{r.time_used:.1%}" for r in results],
        "Accuracy reading everything": [f"{r.full_accuracy:.1%}" for r in results],
        "Accuracy stopping early": [f"{r.early_accuracy:.1%}" for r in results],
        "Gap over all images": [f"{r.risk:.3f}" for r in results],
        "Gap on the first 50% to stop": [f"{r.risk_on_earliest(0.5):.3f}" for r in results],
        "Gap on the first 20% to stop": [f"{r.risk_on_earliest(0.2):.3f}" for r in results],
        "Gap at the worst step": [f"{np.nanmax(r.accumulated_risk):.3f}" for r in results],
    }
    return "\n\n".join(
        [
            "A small network reads Fashion-MNIST images from the top, one row of pixels a step.",
            str(certificates[-1]),
            "\n".join(f"{name:30}{left:>10}{right:>13}" for name, (left, right) in table.items()),
            "The gap is the share of images that the full input gets right and the early answer "
            f"gets wrong.\nBoth rules promise at most {options.alpha:g} over all images. Only the "
            "conditional one also promises it for\nthose stopped by each step.",
        ]
    )


def calibrate(options: Namespace) -> str:
    if options.out is not None:
        check_destination(options.out)  # Before the work, which may be long.
    for source in (options.file, options.screening):
        if _is_same_file(source, options.out):
            raise ValueError(f"--out would overwrite the traces in {source}. Name another file.")
    certificate = etcstat.calibrate(
        _load(options.file, options),
        screening=None if options.screening is None else _load(options.screening, options),
        workers=options.workers,
        **_promise(options),
    )
    if options.out is not None:
        certificate.rule.save(options.out)
    return _show(certificate, options)


def evaluate(options: Namespace) -> str:
    rule = etcstat.StoppingRule.load(options.rule)
    return _show(etcstat.evaluate(rule, _load(options.file, options), risk=options.risk), options)


def coverage(options: Namespace) -> str:
    population, workers = _population(options), check_workers(options.workers)
    with ProcessPoolExecutor(workers) if workers > 1 else nullcontext() as executor:
        result = etcstat.check_coverage(
            population, n=options.n, trials=options.trials, executor=executor, **_promise(options)
        )
    return _show(result, options)


def _population(options: Namespace) -> etcstat.Traces:
    if options.file is None:
        return etcstat.datasets.fashion_mnist()
    if os.path.exists(options.file):
        return _load(options.file, options)
    if (name := options.file.replace("-", "_")) not in etcstat.synthetic.NAMES:
        raise ValueError(
            f"{options.file} is neither a file nor one of {', '.join(etcstat.synthetic.NAMES)}."
        )
    return etcstat.synthetic.by_name(name, alpha=options.alpha)


def _load(path: str, options: Namespace) -> etcstat.Traces:
    return etcstat.Traces.load(path, columns=dict(options.column), binary=options.binary)


def _is_same_file(first: str | None, second: str | None) -> bool:
    paths = [path for path in (first, second) if path is not None and os.path.isfile(path)]
    return len(paths) == 2 and os.path.samefile(*paths)


def _promise(options: Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in _PROMISE}


def _show(result: Any, options: Namespace) -> str:
    return json.dumps(result.to_dict(), indent=2, allow_nan=False) if options.json else str(result)
