"""A progress bar that shows only on long jobs and leaves no trace in the host program."""

import sys
import threading
from contextlib import suppress
from typing import Any, ClassVar
from weakref import WeakSet

from tqdm import tqdm

QUIET_SECONDS = 2.0
_UNUSABLE = (AttributeError, OSError, ValueError)  # From a stream that is None, broken or closed.


class _Bar(tqdm):  # type: ignore[type-arg]
    # By default tqdm starts a thread that outlives the bar, and takes a multiprocessing lock,
    # which fixes the program's start method. The lock guards the set of open bars, so a class
    # with its own lock needs its own set.
    monitor_interval = 0
    _lock = threading.RLock()
    _instances: ClassVar[WeakSet["_Bar"]] = WeakSet()

    @classmethod
    def free_line(cls) -> int:
        """The first line below the open bars, the host's included. Counting needs no lock."""
        return sum(len(getattr(kind, "_instances", ())) for kind in (tqdm, cls))


class _Screen:
    """Standard error, except that a bar which cannot be drawn does not end the job."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)

    def write(self, text: str) -> None:
        with suppress(*_UNUSABLE):
            sys.stderr.write(text)

    def flush(self) -> None:
        with suppress(*_UNUSABLE):
            sys.stderr.flush()


def say(text: str) -> None:
    _Screen().write(f"{text}\n")


def progress_bar(total: int | None, description: str, *, show: bool, **style: Any) -> _Bar:
    """A bar on standard error; use it as a context manager and call `update`."""
    style |= {"file": _Screen(), "position": _Bar.free_line(), "dynamic_ncols": True}
    if not show:  # Otherwise tqdm decides, by TQDM_DISABLE.
        style["disable"] = True
    return _Bar(total=total, desc=description, delay=QUIET_SECONDS, leave=False, **style)
