"""How well recording fills its workers.

Run it with: python -m validation.recording
"""

import asyncio
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import etcstat
from validation.common import make_parser, markdown_table, write_table

N_INPUTS, SECONDS, CONCURRENCY = 10_000, 0.02, 100


def replies(number: int) -> list[tuple[float, int, int]]:
    return [(number / N_INPUTS, number % 3, price) for price in (1, 4, 20)]


def with_tasks(path: Path) -> None:
    async def steps(number: int):
        await asyncio.sleep(SECONDS)
        for reply in replies(number):
            yield reply

    options = {"path": path, "concurrency": CONCURRENCY, "progress": False}
    asyncio.run(etcstat.arecord(steps, range(N_INPUTS), **options))


def with_threads(path: Path) -> None:
    def steps(number: int):
        time.sleep(SECONDS)
        yield from replies(number)

    with ThreadPoolExecutor(CONCURRENCY) as pool:
        etcstat.record(steps, range(N_INPUTS), path=path, executor=pool, progress=False)


def timing(record: Callable[[Path], None], path: Path) -> list[str]:
    """The median of five runs."""
    times = []
    for _ in range(5):
        path.unlink(missing_ok=True)
        began = np.array([time.perf_counter(), time.process_time()])
        record(path)
        times.append([time.perf_counter(), time.process_time()] - began)
    (seconds, busy), ideal = np.median(times, axis=0), N_INPUTS * SECONDS / CONCURRENCY
    return [f"{seconds:.2f}", f"{seconds / ideal:.2f}", f"{busy:.2f}"]


def main() -> None:
    options = make_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "calls.jsonl")
        ways = {"`arecord`": with_tasks, "`record` with threads": with_threads}
        rows = [[name, *timing(way, path)] for name, way in ways.items()]
    header = ["Way", "Seconds", "Times the ideal", "Processor seconds"]
    write_table(options.out, "recording", markdown_table(header, rows))


if __name__ == "__main__":
    main()
