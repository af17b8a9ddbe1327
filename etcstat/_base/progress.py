"""A progress bar that shows only on long jobs and leaves no trace in the host program."""

import threading
from typing import Any

from tqdm import tqdm

QUIET_SECONDS = 2.0


class _Bar(tqdm):  # type: ignore[type-arg]
    # By default tqdm starts a thread that outlives the bar, and takes a multiprocessing lock,
    # which fixes the program's start method.
    monitor_interval = 0
    _lock = threading.RLock()


def progress_bar(total: int | None, description: str, *, show: bool, **style: Any) -> _Bar:
    """A bar on standard error; use it as a context manager and call `update`."""
    return _Bar(
        total=total, desc=description, disable=not show, delay=QUIET_SECONDS, leave=False, **style
    )
