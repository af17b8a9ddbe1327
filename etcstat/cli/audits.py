"""Feed files to a monitor one by one, so that a bad file hides no other's alarm."""

import hashlib
import os
from argparse import Namespace

import numpy as np

from etcstat._base.arrays import show
from etcstat._base.files import check_destination, locked
from etcstat._data.identity import Seen, name_text
from etcstat._data.labels import with_blank_labels
from etcstat._files.long_table import NoRowsError
from etcstat._files.sheet import Sheet
from etcstat._guarantee.losses import measurable_risks
from etcstat.cli.inputs import STANDARD_INPUT, load_all, read_sheet
from etcstat.evaluation import evaluate
from etcstat.monitor import Monitor, refuse, skip
from etcstat.rule import StoppingRule
from etcstat.traces import Traces


def audit(rule: StoppingRule, options: Namespace) -> tuple[Monitor, list[str], list[Exception]]:
    """The monitor after these files, a remark on what was skipped, and what was refused."""
    remarks: list[str] = []
    refusals: list[Exception] = []
    with locked(check_destination(options.state)):
        monitor, labelled = _monitor_of(rule, options), _LabelledIds()
        for path in options.files:
            before = monitor.n_skipped
            try:
                _count(path, monitor, labelled, options)
            except _SharedIdError as error:  # The files before it may have got wrong labels too.
                return _monitor_of(rule, options), [], [error]
            except NoRowsError:
                remarks.append(f"{path} has no rows, and is skipped.")
            except (OSError, ValueError, TypeError) as error:
                refusals.append(error if path in str(error) else ValueError(f"{path}: {error}"))
            if n_skipped := monitor.n_skipped - before:
                remarks.append(f"{path}: skipped {n_skipped:,} that had been counted before.")
        if monitor.n_sequences > 0 or len(refusals) < len(options.files):
            monitor.save(options.state)
    return monitor, remarks, refusals


class _SharedIdError(ValueError):
    pass


class _LabelledIds:
    """One sheet serves all the files. Where ids start again, it would label the wrong day."""

    def __init__(self) -> None:
        self._seen, self._files = Seen(), dict[bytes, str]()

    def add(self, path: str, traces: Traces, sheet: Sheet) -> None:
        ids = np.asarray(traces.ids).tolist()
        said = sheet.labels(ids, has_others=True)
        self._seen, is_new = self._seen.after(traces)
        names = {name_text(ids[row]): ids[row] for row in said if said[row] and is_new[row]}
        if shared := next((name for name in names if name in self._files), None):
            raise _SharedIdError(
                f"{path} and {self._files[shared]} both have the id {show(names[shared])}, so "
                f"{sheet.path} cannot tell them apart, and no file was counted. Give each sequence "
                "an id of its own, or run the command for each file with its own sheet."
            )
        self._files |= dict.fromkeys(names, path)


def _count(path: str, monitor: Monitor, labelled: _LabelledIds, options: Namespace) -> None:
    digest, traces = _digest(path), load_all([path], options, monitor.rule)
    if options.labels is not None:
        labelled.add(path, traces, read_sheet(options))
    if digest in monitor.files:
        skip(monitor, traces)
        return
    if monitor.risk in ("gap", "net") and measurable_risks(traces) == ("disagreement",):
        # Only changed answers need a label, so on a quiet day a file has none.
        if (changed := evaluate(monitor.rule, traces, risk="disagreement").risk) > 0:
            refuse(monitor, traces)
            raise ValueError(
                f"{path} has no labels, but stopping changes {changed:.1%} of its answers. Label "
                "at least those sequences."
            )
        traces = with_blank_labels(traces)
    monitor.update(traces)
    monitor.files += [digest] if digest else []


def _monitor_of(rule: StoppingRule, options: Namespace) -> Monitor:
    if not os.path.exists(options.state):
        return Monitor(rule, **({} if options.level is None else {"level": options.level}))
    saved = Monitor.load(options.state)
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
    if path == STANDARD_INPUT or not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
