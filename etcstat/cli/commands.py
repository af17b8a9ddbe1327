"""One function for each command, from its parsed arguments to the text to print."""

import hashlib
import json
import os
import tempfile
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

import etcstat
from etcstat._base.checks import Control, DataWarning, check_workers, warn
from etcstat._base.files import check_destination
from etcstat._data.labels import with_blank_labels
from etcstat._data.record import replaced
from etcstat._files.loading import load
from etcstat._files.roles import Roles
from etcstat._guarantee.losses import measurable_risks
from etcstat._guarantee.promise import members_of
from etcstat._text.layout import jsonable
from etcstat.traces import concatenated
from etcstat.tradeoff import check_budget

_PROMISE = ("delta", "control", "method", "risk", "pvalue", "seed")
_MONITOR_SUMMARY = ("alarm", "alarm_claim", "alarm_step", "e_value", "n_sequences", "time_used")
_STANDARD_INPUT = "-"


class Output(NamedTuple):
    text: str
    has_failed_check: bool = False
    remark: str = ""  # For standard error, so that the text can be piped.


def demo(options: Namespace) -> Output:
    certificate, images = _compare_controls(etcstat.datasets.fashion_mnist(), "images", options)
    _, documents = _compare_controls(etcstat.synthetic.long_document(), "texts", options)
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


def calibrate(options: Namespace) -> Output:
    if options.out is not None:
        _check_out(options)  # Before the work, which may be long.
    if options.budget is not None:
        check_budget(options.budget)
    settings, traces = _settings(options), _load_all(options.files, options)
    if options.budget is None:
        certificate = etcstat.calibrate(traces, alpha=options.alpha, **settings)
    else:
        certificate = etcstat.frontier(traces, **settings).at(budget=options.budget)
    if options.out is not None:
        certificate.rule.save(options.out)
    return Output(_show(certificate, options))


def label(options: Namespace) -> Output:
    _check_files(options.files)
    loaded = {path: _load(path, options, awaits_labels=True) for path in options.files}
    traces = concatenated(loaded)
    places = [
        (path, name) for path, part in loaded.items() for name in np.asarray(part.ids).tolist()
    ]
    rows = etcstat.rows_to_label(traces, alpha=options.alpha, **_settings(options))
    wanted = [places[row] for row in rows]
    if options.json:
        return Output(json.dumps([{"file": path, "id": name} for path, name in wanted], indent=2))
    lines = (f"{path}\t{name}" if len(loaded) > 1 else str(name) for path, name in wanted)
    if not wanted:
        return Output("", remark="No more labels are needed. Calibrate with the same options.")
    remark = f"Judge these {len(wanted):,}, change nothing else in the file, and run this again."
    return Output("\n".join(lines), remark=remark)


def frontier(options: Namespace) -> Output:
    settings, traces = _settings(options), _load_all(options.files, options)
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
    traces = _load_all(options.files, options)
    result = etcstat.evaluate(rule, traces, risk=options.risk)
    if options.check and rule.promise:  # A check that cannot see a claim must not pass.
        for claim in rule.promise.claims:
            if claim.risk not in measurable_risks(traces):
                raise ValueError(
                    f"--check cannot measure the promised risk, {claim.risk!r}, on these traces. "
                    "Give them the labels or grades that calibration had."
                )
            members_of(traces, None, claim.cohort)
    return Output(_show(result, options), options.check and result.refuted)


def monitor(options: Namespace) -> Output:
    watching = _monitor_of(_load_rule(options, needs_promise=True), options)
    fresh = []
    for path in options.files:
        digest = _digest(path)
        if digest in watching.files:
            warn(f"{path} has been counted before, and is skipped.", DataWarning)
        else:
            fresh.append(path)
            watching.files += [digest] if digest else []
    if fresh:
        _check_files(fresh)
        watching.update(concatenated({path: _audit(path, watching, options) for path in fresh}))
        watching.save(options.state)
    summary = {name: jsonable(getattr(watching, name)) for name in _MONITOR_SUMMARY}
    return Output(json.dumps(summary, indent=2) if options.json else str(watching), watching.alarm)


def _audit(path: str, watching: etcstat.Monitor, options: Namespace) -> etcstat.Traces:
    """Only changed answers need a label, so on a quiet day a file has none."""
    traces = _load(path, options, awaits_labels=True)
    if watching.risk not in ("gap", "net") or measurable_risks(traces) != ("disagreement",):
        return traces
    changed = etcstat.evaluate(watching.rule, traces, risk="disagreement").risk
    if changed > 0:
        raise ValueError(
            f"{path} has no labels, but stopping changes {changed:.1%} of its answers. Label at "
            "least those sequences."
        )
    return with_blank_labels(traces)


def _monitor_of(rule: etcstat.StoppingRule, options: Namespace) -> etcstat.Monitor:
    if not os.path.exists(check_destination(options.state)):
        return etcstat.Monitor(rule, **({} if options.level is None else {"level": options.level}))
    saved = etcstat.Monitor.load(options.state)
    if saved.rule != rule:
        raise ValueError(
            f"{options.state} watches another rule than {options.rule}. Give each rule a --state "
            "of its own."
        )
    if options.level not in (None, saved.level):
        raise ValueError(f"{options.state} has the level {saved.level:g}. Leave --level out.")
    return saved


def _digest(path: str) -> str | None:
    """None for a pipe, which can be read only once."""
    if path == _STANDARD_INPUT or not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _load_rule(options: Namespace, *, needs_promise: bool) -> etcstat.StoppingRule:
    if options.rule == _STANDARD_INPUT and not os.path.exists(options.rule):
        raise ValueError("Only traces can be read from standard input. Give the path of RULE.")
    rule = etcstat.StoppingRule.load(options.rule)
    if needs_promise and rule.promise is None:
        raise ValueError(
            f"{options.rule} carries no promise to check. Make a rule with etcstat calibrate --out."
        )
    return rule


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
    if options.file == _STANDARD_INPUT or os.path.exists(options.file):
        return _load(options.file, options)
    names = etcstat.synthetic.NAMES + etcstat.synthetic.MORE_NAMES
    if (name := options.file.replace("-", "_")) not in names:
        raise ValueError(f"{options.file} is neither a file nor one of {', '.join(names)}.")
    return etcstat.synthetic.by_name(name, alpha=0.1 if options.frontier else options.alpha)


def _settings(options: Namespace) -> dict[str, Any]:
    if options.screening == _STANDARD_INPUT and _STANDARD_INPUT in options.files:
        raise ValueError(
            "FILE and --screening are both -, but standard input can be read only once. "
            "Give the path of one."
        )
    screening = None if options.screening is None else _load(options.screening, options)
    return _promise(options) | {"screening": screening, "workers": options.workers}


def _check_files(paths: list[str]) -> None:
    for index, path in enumerate(paths):
        if path in paths[:index]:
            raise ValueError(f"{path} is given twice. Give each file once.")


def _load_all(paths: list[str], options: Namespace) -> etcstat.Traces:
    _check_files(paths)
    return concatenated({path: _load(path, options) for path in paths})


def _load(path: str, options: Namespace, *, awaits_labels: bool = False) -> etcstat.Traces:
    """Where a file has no ids, its row numbers serve."""
    roles = Roles(dict(options.column), awaits_labels=awaits_labels)
    record = load(path, roles, options.binary, options.encoding, progress=True)
    ids = np.arange(len(record)) if record.ids is None else record.ids
    return replaced(object.__new__(etcstat.Traces), **vars(record) | {"ids": ids})


def _check_out(options: Namespace) -> None:
    out = check_destination(options.out)
    if os.path.exists(out) and not os.path.isfile(out):  # A pipe or a device.
        return
    for source in (*options.files, options.screening):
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
