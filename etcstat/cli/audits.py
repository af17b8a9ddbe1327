"""Read files for a monitor one by one, so that a bad file hides no other's alarm."""

import hashlib
import os
from argparse import Namespace
from pathlib import Path

from etcstat._base.files import check_destination, locked
from etcstat._data.record import replaced
from etcstat._files.long_table import NoRowsError
from etcstat.cli.inputs import STANDARD_INPUT, ids_of, load_each, read_sheet, with_sheet
from etcstat.monitor import Monitor, take_file
from etcstat.rule import StoppingRule


def audit(rule: StoppingRule, options: Namespace) -> tuple[Monitor, list[str], list[Exception]]:
    """The monitor after these files, a remark on what was skipped, and what was refused."""
    if options.ids_per_file and STANDARD_INPUT in options.files:
        raise ValueError("--ids-per-file needs files with names, but standard input has none.")
    remarks: list[str] = []
    refusals: list[Exception] = []
    with locked(check_destination(options.state)):
        monitor, sheet = _monitor_of(rule, options), read_sheet(options)
        for path in options.files:
            before = monitor.n_skipped
            try:
                name, digest = _name(path, options), _digest(path)
                traces = load_each([path], options, rule)[path]
                if sheet is not None:  # Row numbers are then ids, which two files cannot share.
                    traces = with_sheet(
                        replaced(traces, ids=ids_of(traces)), sheet, has_others=True
                    )
                take_file(monitor, traces, name, digest, is_source=options.ids_per_file)
            except NoRowsError:
                remarks.append(f"{path} has no rows, and is skipped.")
            except (OSError, ValueError, TypeError) as error:
                refusals.append(error if path in str(error) else ValueError(f"{path}: {error}"))
            if n_skipped := monitor.n_skipped - before:
                remarks.append(f"{path}: skipped {n_skipped:,} that had been counted before.")
        if len(refusals) < len(options.files):
            monitor.save(options.state)
    return monitor, remarks, refusals


def _monitor_of(rule: StoppingRule, options: Namespace) -> Monitor:
    if not os.path.exists(options.state):
        return Monitor(rule) if options.level is None else Monitor(rule, level=options.level)
    saved = Monitor.load(options.state)
    if saved.rule != rule:
        raise ValueError(
            f"{options.state} watches another rule than {options.rule}. Give each rule a --state "
            "of its own."
        )
    if options.level not in (None, saved.level):
        raise ValueError(f"{options.state} has the level {saved.level:g}. Leave --level out.")
    return saved


def _name(path: str, options: Namespace) -> str:
    """The path from the state's folder, which is the same wherever the command is run from."""
    folder = os.path.dirname(os.path.realpath(options.state))
    return Path(os.path.relpath(os.path.realpath(path), folder)).as_posix()


def _digest(path: str) -> str | None:
    """None for a pipe, which can be read only once."""
    if path == STANDARD_INPUT or not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
