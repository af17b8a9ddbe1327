"""Time and memory of calibration and of live use, beside plain NumPy, MAPIE and one pass.

Needs MAPIE, and Linux for the memory figures. Times are the best of several runs.
"""

import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import etcstat
from validation import baselines
from validation.common import load_folder, make_parser, markdown_table, write_table

PROMISE = {"alpha": 0.1, "delta": 0.01}
METHODS = ("paper", "auto")
calibrate = partial(etcstat.calibrate, **PROMISE)

Row = tuple[str, str, str]

MEMORY_PROBE = """
import re, sys, threading, time, numpy as np, etcstat
def private_memory():  # Leaves out the pages of mapped files, which the system can drop.
    return 1024 * int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1])
def watch():
    while True:
        seen.append(private_memory())
        time.sleep(0.001)
folder, method, mode = sys.argv[1:]
arrays = [np.load(f"{folder}/{i}.npy", mmap_mode=mode or None) for i in range(3)]
etcstat.calibrate(etcstat.Traces(*(a[:500] for a in arrays)), alpha=0.1, method=method)
seen = [private_memory()]
threading.Thread(target=watch, daemon=True).start()
etcstat.calibrate(etcstat.Traces(*arrays), alpha=0.1, method=method, workers=2)
print(max(seen) - seen[0])
"""
FIRST_CALL = "import etcstat; etcstat.calibrate(etcstat.datasets.fashion_mnist(), alpha=0.1)"


def best(work: Callable[[], object], repeat: int = 5) -> float:
    work()
    return min(timeit.repeat(work, number=1, repeat=repeat))


def python(code: str, *arguments: object, **environment: str) -> str:
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def ms(seconds: float) -> str:
    return f"{1000 * seconds:,.1f} ms" if seconds < 0.1 else f"{1000 * seconds:,.0f} ms"


def small_sets(sets: dict[str, etcstat.Traces]) -> Iterator[Row]:
    for name, traces in sets.items():
        screening, test = traces.split(0.5)
        in_numpy = partial(baselines.numpy_conditional, screening, test, **PROMISE)
        ours = calibrate(test, screening=screening, method="paper").rule.thresholds
        np.testing.assert_array_equal(in_numpy(), ours)

        plain = best(in_numpy, 3)
        paper, auto = (best(partial(calibrate, traces, method=m), 50) for m in METHODS)
        yield f"{name}, paper", ms(paper), f"{plain / paper:.0f}× as fast as NumPy ({ms(plain)})"
        yield f"{name}, auto", ms(auto), f"{auto / paper:.1f}× the time of paper"
        mapie = best(partial(baselines.mapie_marginal, traces, **PROMISE))
        for method in METHODS:
            time = best(partial(calibrate, traces, control="marginal", method=method), 50)
            versus = f"{mapie / time:.0f}× as fast as MAPIE ({ms(mapie)})"
            yield f"{name}, marginal, {method}", ms(time), versus


def large_set(traces: etcstat.Traces, n_rows: int) -> Iterator[Row]:
    large = traces[np.random.default_rng(0).integers(len(traces), size=n_rows)]
    size, one_pass = large.confidence.nbytes, best(large.confidence.max)
    yield f"{n_rows:,} × {large.n_steps}, one pass", ms(one_pass), f"over {size / 1e6:.0f} MB"
    for method in METHODS:
        whole, tenth = (
            best(partial(calibrate, part, method=method, workers=2))
            for part in (large, large[: n_rows // 10])
        )
        versus = f"{whole / one_pass:.1f} passes; {whole / tenth:.1f}× a tenth of the rows"
        yield f"The same, {method}", ms(whole), versus
        whole, tenth = (extra_memory(part, method) for part in (large, large[: n_rows // 10]))
        mapped = extra_memory(large, method, mode="r")
        versus = (
            f"{whole / size:.2f} of the confidences ({mapped / size:.2f} from a memory map); "
            f"{whole / tenth:.1f}× a tenth of the rows"
        )
        yield f"The same, {method}, extra memory", f"{whole / 1e6:.0f} MB", versus


def extra_memory(traces: etcstat.Traces, method: str, mode: str = "") -> int:
    with tempfile.TemporaryDirectory() as folder:
        for index, array in enumerate((traces.confidence, traces.predictions, traces.labels)):
            np.save(Path(folder, f"{index}.npy"), array)
        return int(python(MEMORY_PROBE, folder, method, mode))


def synthetic_work() -> Iterator[Row]:
    log_odds = np.random.default_rng(0).normal(0.04, size=(5000, 2000)).cumsum(axis=1)
    long = etcstat.Traces(abs(log_odds), log_odds > 0, np.ones(5000, bool))
    yield "5,000 × 2,000 steps, auto", ms(best(partial(calibrate, long, workers=2), 2)), ""

    study = partial(etcstat.check_coverage, n=1000, trials=10_000, progress=False, **PROMISE)
    with ProcessPoolExecutor(2) as executor:
        time = timeit.timeit(
            partial(study, etcstat.synthetic.well_calibrated(), executor=executor), number=1
        )
    yield "`check_coverage`, 10,000 trials of 1,000 × 10", f"{time:.1f} s", "two processes"


def start_up_and_live_use() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        first_call = partial(python, FIRST_CALL, NUMBA_CACHE_DIR=folder)
        time = timeit.timeit(first_call, number=1)
        yield "First call ever", f"{time:.1f} s", "a whole process, with compilation"
        yield "First call of a later process", f"{best(first_call):.2f} s", "a whole process"

        rule, path = etcstat.StoppingRule([0.5] * 96), Path(folder, "rule.json")
        rule.save(path)
        load = partial(python, "import sys, etcstat; etcstat.StoppingRule.load(sys.argv[1])", path)
        ours, numpy = best(load, 20), best(partial(python, "import numpy"), 20)
        yield "Import and load a rule", ms(ours), f"{ours / numpy:.2f}× `import numpy`"
    for value in (0.4, np.float32(0.4)):
        names = {"rule": rule, "value": value}
        time = min(timeit.repeat("rule.should_stop(7, value)", globals=names, number=10**5))
        yield f"`should_stop` on a {type(value).__name__}", f"{time * 1e4:.0f} ns", ""


def main() -> None:
    parser = make_parser(__doc__, folder=True)
    parser.add_argument("--rows", type=int, default=1_000_000, help="to resample the last set to")
    options = parser.parse_args()
    sets = load_folder(options.folder, options.sets)
    rows = [
        *small_sets(sets),
        *large_set([*sets.values()][-1], options.rows),
        *synthetic_work(),
        *start_up_and_live_use(),
    ]
    write_table(options.out, "benchmark", markdown_table(["Work", "Measured", "Compared"], rows))


if __name__ == "__main__":
    main()
