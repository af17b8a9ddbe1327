"""The command line: `etcstat demo`, `calibrate`, `evaluate` and `coverage`."""

import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from etcstat.cli.arguments import make_parser

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 1 after bad input, 2 after bad usage."""
    options = make_parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            from etcstat.cli import commands  # Only now, so that --help is quick.

            text = getattr(commands, options.command)(options)
        # A label that the terminal cannot show must not cost the user the result.
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except (ValueError, TypeError) as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("Out of memory. Use a random sample of the sequences, or fewer steps.")
    except KeyboardInterrupt:
        return _fail("Interrupted.", status=130)
    return 0


def _fail(message: str, status: int = 1) -> int:
    _say("error", message)
    return status


def _show_warning(message: Warning | str, *details: Any, **named: Any) -> None:
    _say("warning", str(message))


def _say(kind: str, message: str) -> None:
    if "columns=" in message:
        message += " On the command line, that is --column ROLE=NAME, or ROLE= for None."
    print(f"etcstat: {kind}: {message}", file=sys.stderr)
