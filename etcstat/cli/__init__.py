"""The command line: its exit statuses, and how it prints."""

import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TextIO

from etcstat.cli.arguments import make_parser

__all__ = ["main"]

_FLAGS = {
    "columns=": "--column ROLE=NAME, or ROLE= for None",
    "encoding=": "--encoding",
    "steps=": "--steps A,B,...",
    "marks=False": "--no-marks",
    "model=": "--model",
    "seed=None": "--seed none",
    "use the ids as the groups": "--column group=NAME, or group=id, for a table",
    "source=": "--ids-per-file",
    "Traces.concatenate({": "--ids-per-file",
    "ids_to_label": "in the output of --json",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status.

    That is 1 after bad input, 2 after bad usage, and 3 if a check finds a promise refuted.
    """
    try:
        return _run(make_parser().parse_args(argv))
    finally:
        for stream in (sys.stdout, sys.stderr):
            _flush_or_discard(stream)


def _run(options: Namespace) -> int:
    # Not `catch_warnings`, which would undo the filters that others add meanwhile.
    usual, warnings.showwarning = warnings.showwarning, _show_warning
    try:
        from etcstat.cli import commands  # Only now, so that --help is quick.

        text, has_failed_check, remark, refusals = getattr(commands, options.command)(options)
        for words, stream in (text, sys.stdout), (remark, sys.stderr):
            if words:
                _print(words, stream)
        for refusal in refusals:
            _fail(refusal)
    except (OSError, ValueError, TypeError, ImportError) as error:
        return _fail(error)
    except MemoryError:
        return _fail("Out of memory. Use a random sample of the sequences, or fewer steps.")
    except KeyboardInterrupt:
        return _fail("Interrupted.", status=130)
    finally:
        warnings.showwarning = usual
    return 3 if has_failed_check else int(bool(refusals))


def _fail(error: Exception | str, status: int = 1) -> int:
    if isinstance(error, OSError) and error.filename:
        error = f"{error.filename}: {error.strerror}."
    _say("error", str(error))
    return status


def _show_warning(message: Warning | str, *details: Any, **named: Any) -> None:
    _say("warning", str(message))


def _say(kind: str, message: str) -> None:
    for argument, flag in _FLAGS.items():
        if argument in message:
            message += f" On the command line, that is {flag}."
    with suppress(OSError):  # There is nowhere left to complain.
        _print(f"etcstat: {kind}: {message}", sys.stderr)


def _print(text: str, stream: TextIO | None) -> None:
    """Print, unless nobody is reading. Other failures, such as a full disk, are raised."""
    if stream is None or getattr(stream, "closed", False):
        return
    # A label that the terminal cannot show must not cost the user the result.
    encoding = getattr(stream, "encoding", None) or "utf-8"
    with suppress(BrokenPipeError):  # The reader, such as `head`, has seen enough.
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def _flush_or_discard(stream: TextIO) -> None:
    """Python flushes again at exit, where a failure prints an exception and changes the status."""
    with suppress(AttributeError, OSError, ValueError):  # None, no descriptor, or closed.
        try:
            stream.flush()
        except OSError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
