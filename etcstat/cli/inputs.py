"""From a command's options to its traces, with the labels that a sheet holds for them."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches

import numpy as np

from etcstat._base.arrays import Array
from etcstat._data.build import NothingNewError
from etcstat._data.identity import name_text
from etcstat._data.labels import with_blank_labels
from etcstat._data.names import Categories, is_text
from etcstat._data.record import Record, replaced
from etcstat._files.loading import load
from etcstat._files.roles import Roles
from etcstat._files.sheet import Sheet
from etcstat.rule import StoppingRule
from etcstat.traces import Traces, concatenated

STANDARD_INPUT = "-"
MOST_CLASSES = 100  # With more, the answers are open, and a near miss is just wrong.


def load_all(paths: Sequence[str], options: Namespace, rule: StoppingRule | None = None) -> Traces:
    """These files as one. A rule says what they mean, where one day's content could not."""
    return joined(load_each(paths, options, rule), options)


def joined(parts: Mapping[str, Traces], options: Namespace) -> Traces:
    traces = concatenated(parts, are_sources=options.ids_per_file)
    # The sheet for a calibration holds no other ids, but one sheet may serve many audits.
    is_audit = options.command in ("evaluate", "monitor")
    has_others = getattr(options, "screening", "") is not None
    traces = with_sheet(traces, read_sheet(options), has_others=has_others)
    if options.labels is not None and not is_audit:
        _refuse_misread_labels(traces, options.labels)
    return traces


def load_each(
    paths: Sequence[str], options: Namespace, rule: StoppingRule | None = None
) -> dict[str, Traces]:
    claims = () if rule is None or rule.promise is None else rule.promise.claims
    names = () if rule is None else rule.step_names or ()
    steps = options.steps or [name for name in names if isinstance(name, str)] or None
    parts = {}
    for path in paths:
        roles = Roles(
            dict(options.column),
            steps=None if path.lower().endswith(".npz") else steps,  # It has its own.
            marks=options.marks,
            awaits_labels=options.labels is not None or options.command in ("label", "monitor"),
            is_judged=options.labels is None and any(one.risk in ("gap", "net") for one in claims),
        )
        if path in parts:
            raise ValueError(f"{path} is given twice. Give each file once.")
        record = load(path, roles, options.binary, options.model, options.encoding, progress=True)
        parts[path] = replaced(object.__new__(Traces), **vars(record))
        if options.ids_per_file:
            parts[path] = replaced(parts[path], ids=ids_of(record))
    return parts


def ids_of(record: Record) -> Array:
    """Where a file has no ids, its row numbers serve to name its rows."""
    return np.arange(len(record)) if record.ids is None else record.ids


def load_screening(options: Namespace, traces: Traces) -> Traces:
    """Where two files are numbered alike, the sheet speaks of the one whose ids are asked for."""
    parts = load_each([options.screening], options)
    screening = concatenated(parts, are_sources=options.ids_per_file)
    ours, theirs = (map(name_text, ids_of(one).tolist()) for one in (traces, screening))
    if options.labels is not None and set(ours).isdisjoint(theirs):
        screening = with_sheet(screening, read_sheet(options), has_others=True)
        _refuse_misread_labels(screening, options.labels)
    return screening


def read_sheet(options: Namespace) -> Sheet | None:
    if options.labels is None:
        return None
    return Sheet.read(options.labels, options.encoding, may_be_new=options.command == "label")


def with_sheet(traces: Traces, sheet: Sheet | None, *, has_others: bool) -> Traces:
    if sheet is None:
        return traces
    if traces.predictions is None or traces.quality is not None:
        raise ValueError(
            "--labels gives true classes, but these traces have grades or losses. Leave it out, "
            "or pass --column quality= to compare the predictions with the labels."
        )
    said = sheet.labels(ids_of(traces).tolist(), has_others=has_others)
    given = {row: label for row, label in said.items() if label is not None}
    if given:
        with suppress(NothingNewError):
            traces = traces.with_labels(list(given), list(given.values()))
    return traces if traces.labels is not None else with_blank_labels(traces)


def _refuse_misread_labels(traces: Traces, path: str) -> None:
    """A mistyped class matches no answer, so its row could not lose in a calibration."""
    if traces._asked is None or traces.predictions is None or traces.labels is None:
        return
    answers = Categories.of(traces.predictions).values
    if not is_text(traces.labels) or len(answers) > MOST_CLASSES:
        return
    for label in sorted(set(traces.labels[traces._asked].tolist()).difference(answers)):
        if label.isalpha() and (near := get_close_matches(label, answers, 1, cutoff=0.75)):
            raise ValueError(
                f"{path} has the label {label!r}, which no answer gives. If it means {near[0]!r}, "
                "correct it. If it is a class of its own, give it a name that differs more."
            )
