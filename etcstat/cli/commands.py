"""One function for each command, from its parsed arguments to the text to print."""

import json
import os
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

import etcstat
from etcstat._base.checks import Control, check_workers
from etcstat._base.files import check_destination
from etcstat._guarantee.losses import measurable_risks
from etcstat._guarantee.promise import members_of
from etcstat._monitor.audits import awaiting_labels
from etcstat._text.layout import printable
from etcstat._text.measurements import UNCHECKED_EVALUATION
from etcstat.cli.audits import audit
from etcstat.cli.inputs import (
    STANDARD_INPUT,
    ids_of,
    joined,
    load_all,
    load_each,
    load_screening,
    read_sheet,
)
from etcstat.frontiers import check_budget
from etcstat.monitor import not_checked

_PROMISE = ("delta", "control", "method", "risk", "pvalue", "seed")


class Output(NamedTuple):
    text: str
    has_failed_check: bool = False
    remark: str = ""  # For standard error, so that the text can be piped.
    refusals: Sequence[Exception] = ()  # Of a part of the work, when the rest was done.


def demo(options: Namespace) -> Output:
    recorded = etcstat.datasets.fashion_mnist().split(2 / 3, seed=options.seed)
    simulated = etcstat.synthetic.long_document(size=60_000).split(0.1, seed=options.seed)
    certificate, images = _compare_controls(*recorded, "images", options)
    _, documents = _compare_controls(*simulated, "texts", options)
    text = "\n\n".join(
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
    return Output(text)


def _compare_controls(
    calibration: etcstat.Traces, held_out: etcstat.Traces, noun: str, options: Namespace
) -> tuple[etcstat.Certificate, str]:
    """The conditional certificate, and a table of both rules on held-out rows."""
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


def calibrate(options: Namespace) -> Output:
    if options.out is not None:
        _check_out(options)  # Before the work, which may be long.
    if options.budget is not None:
        check_budget(options.budget)
    traces, settings, _ = _job(options)
    if options.budget is None:
        certificate = etcstat.calibrate(traces, alpha=options.alpha, **settings)
    else:
        certificate = etcstat.frontier(traces, **settings).at(budget=options.budget)
    if options.out is not None:
        certificate.rule.save(options.out)
    return Output(_show(certificate, options))


def label(options: Namespace) -> Output:
    traces, settings, parts = _job(options)
    rows = etcstat.rows_to_label(traces, alpha=options.alpha, **settings).tolist()
    places = [(path, name) for path, part in parts.items() for name in ids_of(part).tolist()]
    wanted = [places[row] for row in rows]
    remark = f"Judge these {len(rows):,}, change nothing else in the file, and run this again."
    if options.labels is not None:
        remark = _add_to_sheet(rows, ids_of(traces).tolist(), options)
    if options.json:
        return Output(json.dumps([{"file": path, "id": name} for path, name in wanted], indent=2))
    if not wanted:
        return Output("", remark="No more labels are needed. Calibrate with the same options.")
    lines = ((path, str(name)) if len(parts) > 1 else (str(name),) for path, name in wanted)
    return Output("\n".join("\t".join(map(printable, line)) for line in lines), remark=remark)


def _add_to_sheet(rows: list[int], ids: list[Any], options: Namespace) -> str:
    sheet = read_sheet(options)
    assert sheet is not None
    listed = sheet.labels(ids, has_others=True)
    new = [ids[row] for row in rows if row not in listed]
    if new or not os.path.exists(options.labels):
        sheet.add(new)
    if new:
        return (
            f"Added {len(new):,} ids to {options.labels}. Fill in their labels, and run this again."
        )
    return (
        f"These {len(rows):,} still have no label in {options.labels}. If they cannot be judged, "
        "calibrate with the same options: they count as the worst case."
    )


def frontier(options: Namespace) -> Output:
    traces, settings, _ = _job(options)
    text = _show(etcstat.frontier(traces, alphas=options.alphas, **settings), options)
    if options.json or options.alphas is not None:
        return Output(text)
    return Output(
        f"{text}\n\nTo save one of these rules, run etcstat calibrate with the same options, "
        "--out and a --budget\nsuch as 0.5. With --alpha it would make a new calibration, which "
        "this table does not cover."
    )


def evaluate(options: Namespace) -> Output:
    rule = _load_rule(options, needs_promise=options.check)
    traces = load_all(options.files, options, rule)
    if options.check and rule.promise:  # A check that cannot see a claim must not pass.
        traces = awaiting_labels(traces, rule.promise.claims, rule.promise)
        for claim in rule.promise.claims:
            if claim.risk not in measurable_risks(traces):
                raise ValueError(
                    f"--check cannot measure the promised risk, {claim.risk!r}, on these traces. "
                    "Give them the labels or grades that calibration had."
                )
            members_of(traces, None, claim.cohort)
    result = etcstat.evaluate(rule, traces, risk=options.risk)
    is_unchecked = options.check and not result.checked
    refusals = [ValueError(UNCHECKED_EVALUATION)] if is_unchecked else []
    return Output(_show(result, options), options.check and result.refuted, refusals=refusals)


def monitor(options: Namespace) -> Output:
    watching, remarks, refusals = audit(_load_rule(options, needs_promise=True), options)
    if not watching.checked:
        refusals.append(ValueError(not_checked(watching)))
    return Output(_show(watching, options), watching.alarm, "\n".join(remarks), refusals)


def _load_rule(options: Namespace, *, needs_promise: bool) -> etcstat.StoppingRule:
    if options.rule == STANDARD_INPUT and not os.path.exists(options.rule):
        raise ValueError("Only traces can be read from standard input. Give the path of RULE.")
    rule = etcstat.StoppingRule.load(options.rule)
    if needs_promise and rule.promise is None:
        raise ValueError(
            f"{options.rule} carries no promise to check. Make a rule with etcstat calibrate --out."
        )
    return rule


def status(options: Namespace) -> Output:
    from etcstat._deployment.database import Database
    from etcstat._deployment.status import in_words, status_of
    from etcstat._deployment.store import Store

    database = Database(options.store)
    try:
        names = database.model_names()
        if options.model is not None and options.model not in names:
            raise ValueError(f"--model is {options.model!r}, but the store has only {names}.")
        chosen = [name for name in names if options.model in (None, name)]
        statuses = [status_of(Store(database, name)) for name in chosen]
    finally:
        database.engine.dispose()
    if options.json:
        return Output(json.dumps(statuses, indent=2))
    return Output("\n\n".join(map(in_words, statuses)))


def coverage(options: Namespace) -> Output:
    population, workers = _population(options), check_workers(options.workers)
    study = {name: getattr(options, name) for name in ("n", "alpha", "trials")}
    study |= _promise(options)
    with ProcessPoolExecutor(workers) if workers > 1 else nullcontext() as executor:
        result = etcstat.check_coverage(population, executor=executor, **study)
    return Output(_show(result, options))


def _population(options: Namespace) -> etcstat.Traces:
    if options.file is None:
        return etcstat.datasets.fashion_mnist()
    if options.file == STANDARD_INPUT or os.path.exists(options.file):
        return load_all([options.file], options)
    names = etcstat.synthetic.NAMES + etcstat.synthetic.MORE_NAMES
    if (name := options.file.replace("-", "_")) not in names:
        raise ValueError(f"{options.file} is neither a file nor one of {', '.join(names)}.")
    return etcstat.synthetic.by_name(name, alpha=0.1 if options.frontier else options.alpha)


def _job(options: Namespace) -> tuple[etcstat.Traces, dict[str, Any], dict[str, etcstat.Traces]]:
    """The traces to calibrate on, the other arguments, and the traces of each file."""
    if options.screening == STANDARD_INPUT and STANDARD_INPUT in options.files:
        raise ValueError(
            "FILE and --screening are both -, but standard input can be read only once. "
            "Give the path of one."
        )
    promise, parts = _promise(options), load_each(options.files, options)
    traces = joined(parts, options)
    screening = None if options.screening is None else load_screening(options, traces)
    return traces, promise | {"screening": screening, "workers": options.workers}, parts


def _check_out(options: Namespace) -> None:
    out = check_destination(options.out)
    if os.path.exists(out) and not os.path.isfile(out):  # A pipe or a device.
        return
    for source in (*options.files, options.screening, options.labels):
        if _is_same_file(source, out):
            raise ValueError(f"--out would overwrite the data in {source}. Name another file.")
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
