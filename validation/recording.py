"""How well recording fills its workers, and how often a model that samples is taken for a new one.

Run it with: python -m validation.recording
"""

import asyncio
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import etcstat
from validation.common import make_parser, markdown_table, write_table

N_INPUTS, SECONDS, CONCURRENCY = 10_000, 0.02, 100
N_STORED, N_RESUMPTIONS = 20, 2000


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


def votes(rng: np.random.Generator, n_samples: int, chance: float) -> Iterable:
    answers = (rng.random(n_samples) < chance).tolist()
    return (etcstat.scores.vote_lead(answers[: count + 1]) for count in range(n_samples))


def resumptions(steps: Callable[[float], Iterable], chances: np.ndarray, path: Path) -> list[str]:
    """Each row of `chances` is recorded to a new file, and then resumed."""
    calls, costs, n_refused = [], [], 0
    record = partial(etcstat.record, lambda x: calls.append(x) or steps(x), path=path)
    for inputs in chances:
        path.unlink(missing_ok=True)
        record(inputs, progress=False)
        calls.clear()
        try:
            record(inputs, progress=False)
            costs.append(len(calls))
        except ValueError:
            n_refused += 1
    return [str(n_refused), f"{np.mean(costs):.1f}", str(np.count_nonzero(np.array(costs) > 6))]


def main() -> None:
    options = make_parser(__doc__).parse_args()
    warnings.simplefilter("ignore", etcstat.GuaranteeWarning)
    rng, shape = np.random.default_rng(0), (N_RESUMPTIONS, N_STORED)
    samplers = {
        "Continuous scores": (lambda x: [(rng.normal(x), 0)], rng.random(shape)),
        "8 votes, right with a chance of 0.5 to 1": (
            partial(votes, rng, 8),
            rng.uniform(0.5, 1, shape),
        ),
        "1 vote, right with a chance of 0.88": (partial(votes, rng, 1), np.full(shape, 0.88)),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "calls.jsonl")
        ways = {"`arecord`": with_tasks, "`record` with threads": with_threads}
        rows = [[name, *timing(way, path)] for name, way in ways.items()]
        table = markdown_table(["Way", "Seconds", "Times the ideal", "Processor seconds"], rows)
        rows = [[name, *resumptions(*sampler, path)] for name, sampler in samplers.items()]
        header = ["Model", f"Refused of {N_RESUMPTIONS:,}", "Mean inputs read", "Read more than 6"]
    write_table(options.out, "recording", f"{table}\n{markdown_table(header, rows)}")


if __name__ == "__main__":
    main()
