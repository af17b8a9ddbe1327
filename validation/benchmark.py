"""Time and memory of calibration and of live use, beside plain NumPy, MAPIE and one pass.

Needs MAPIE, and Linux for the memory figures. Times are the best of several runs. With --against,
another checkout of the package is measured in the same run.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import timeit
import tracemalloc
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
LARGE_WAYS = {"paper": {"method": "paper"}, "auto": {}, "auto, marginal": {"control": "marginal"}}
calibrate = partial(etcstat.calibrate, **PROMISE)

Row = tuple[str, str, str]

MEMORY_PROBE = """
import json, re, sys, threading, time, warnings, numpy as np, etcstat
warnings.simplefilter("ignore")  # The rows are resampled, and so repeat.
def private_memory():  # Leaves out the pages of mapped files, which the system can drop.
    return 1024 * int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1])
def watch():
    while True:
        seen.append(private_memory())
        time.sleep(0.001)
folder, options, mode = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3]
arrays = [np.load(f"{folder}/{i}.npy", mmap_mode=mode or None) for i in range(3)]
etcstat.calibrate(etcstat.Traces(*(a[:5000] for a in arrays)), alpha=0.1, **options)
seen = [private_memory()]
threading.Thread(target=watch, daemon=True).start()
etcstat.calibrate(etcstat.Traces(*arrays), alpha=0.1, workers=2, **options)
print(max(seen) - seen[0])
"""
FIRST_CALL = "import etcstat; etcstat.calibrate(etcstat.datasets.fashion_mnist(), alpha=0.1)"


def best(work: Callable[[], object], repeat: int = 5) -> float:
    work()
    return min(timeit.repeat(work, number=1, repeat=repeat))


def python(code: str, *arguments: object, **environment: str) -> str:
    command = [sys.executable, "-P", "-c", code, *map(str, arguments)]
    same_package = {"PYTHONPATH": str(Path(etcstat.__file__).parents[1])}
    return subprocess.check_output(command, env=os.environ | same_package | environment, text=True)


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
        yield f"{name}, learned", ms(best(partial(calibrate, traces, method="learned"))), ""
        mapie = best(partial(baselines.mapie_marginal, traces, **PROMISE))
        for method in METHODS:
            time = best(partial(calibrate, traces, control="marginal", method=method), 50)
            versus = f"{mapie / time:.0f}× as fast as MAPIE ({ms(mapie)})"
            yield f"{name}, marginal, {method}", ms(time), versus


def large_set(traces: etcstat.Traces, n_rows: int) -> Iterator[Row]:
    large = traces[np.random.default_rng(0).integers(len(traces), size=n_rows)]
    size, one_pass = large.confidence.nbytes, best(large.confidence.max)
    yield f"{n_rows:,} × {large.n_steps}, one pass", ms(one_pass), f"over {size / 1e6:.0f} MB"
    for name, options in LARGE_WAYS.items():
        time = best(partial(calibrate, large, workers=2, **options))
        yield f"The same, {name}", ms(time), f"{time / one_pass:.1f} passes"
        extra, mapped = (extra_memory(large, options, mode) for mode in ("", "r"))
        versus = f"{extra / size:.2f} of the confidences ({mapped / size:.2f} from a memory map)"
        yield f"The same, {name}, extra memory", f"{extra / 1e6:.0f} MB", versus


def growth() -> Iterator[Row]:
    """How time and memory grow with ten times the rows, and with ten times the steps."""
    claims = [etcstat.Claim(0.15, label=label) for label in (False, True)]
    ways = LARGE_WAYS | {"auto, claims": {"also": claims}, "learned": {"method": "learned"}}
    sizes = [random_walks(*shape) for shape in ((20_000, 40), (200_000, 40), (20_000, 400))]
    for name, options in ways.items():
        work = [partial(calibrate, traces, **options) for traces in sizes]
        (time, *times), (peak, *peaks) = [best(w, 3) for w in work], map(peak_memory, work)
        versus = "; ".join(
            f"10× the {what}: {t / time:.1f}× the time, {p / peak:.1f}× the memory"
            for what, t, p in zip(("rows", "steps"), times, peaks, strict=True)
        )
        yield f"20,000 × 40, {name}", ms(time), versus


def random_walks(n: int, n_steps: int) -> etcstat.Traces:
    """The same evidence in all, whatever the number of steps that it is spread over."""
    rng, labels = np.random.default_rng(0), np.arange(n) % 2 == 1
    evidence = rng.normal(1.8 / n_steps, n_steps**-0.5, (n, n_steps)).cumsum(axis=1)
    confidence = np.tanh(abs(evidence), dtype=np.float32)
    return etcstat.Traces(confidence, (evidence > 0) == labels[:, None], labels)


def peak_memory(work: Callable[[], object]) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def extra_memory(traces: etcstat.Traces, options: dict, mode: str = "") -> int:
    with tempfile.TemporaryDirectory() as folder:
        for index, array in enumerate((traces.confidence, traces.predictions, traces.labels)):
            np.save(Path(folder, f"{index}.npy"), array)
        return int(python(MEMORY_PROBE, folder, json.dumps(options), mode))


def laboratory() -> Iterator[Row]:
    study = partial(etcstat.check_coverage, n=1000, progress=False, **PROMISE)
    small, large = (etcstat.synthetic.well_calibrated(size=size) for size in (10_000, 200_000))
    for method in METHODS:
        time = best(partial(study, small, trials=250, method=method), 12) / 250
        yield f"A trial of 1,000 × 10, {method}", f"{1000 * time:.2f} ms", ""
    serial = timeit.timeit(partial(study, large, trials=3000), number=1)
    with ProcessPoolExecutor(2) as executor:
        time = timeit.timeit(partial(study, large, trials=3000, executor=executor), number=1)
    versus = f"{serial / time:.2f}× as fast as one ({serial:.1f} s)"
    yield "3,000 trials on a population of 200,000, two processes", f"{time:.1f} s", versus


def start_up() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        first_call = partial(python, FIRST_CALL, NUMBA_CACHE_DIR=folder)
        time = timeit.timeit(first_call, number=1)
        yield "First call ever", f"{time:.1f} s", "a whole process, with compilation"
        yield "First call of a later process", f"{best(first_call):.2f} s", "a whole process"


def live_use() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        rule, path = etcstat.StoppingRule([0.5] * 96), Path(folder, "rule.json")
        rule.save(path)
        load = partial(python, "import sys, etcstat; etcstat.StoppingRule.load(sys.argv[1])", path)
        ours, numpy = best(load, 20), best(partial(python, "import numpy"), 20)
        yield "Import and load a rule", ms(ours), f"{ours / numpy:.2f}× `import numpy`"
    for value in (0.4, np.float32(0.4)):
        names = {"rule": rule, "value": value}
        time = min(timeit.repeat("rule.should_stop(7, value)", globals=names, number=10**5))
        yield f"`should_stop` on a {type(value).__name__}", f"{time * 1e4:.0f} ns", ""

    scorer = calibrate(etcstat.datasets.fashion_mnist(), method="learned").rule.scorer
    assert scorer is not None
    learned = etcstat.StoppingRule([np.inf] * 28, scorer=scorer)  # A stopped stream takes no step.
    code = "stream = rule.stream()\nfor step in range(20): stream.should_stop(0.4, 3)"
    time = min(timeit.repeat(code, globals={"rule": learned}, number=2000)) / 40_000
    yield "A step of a learned rule's stream", f"{time * 1e6:.1f} µs", ""


def measured_with(checkout: Path) -> dict[str, str]:
    """Run this script on the package of another checkout, which has a script of its own."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "etcstat").symlink_to(checkout.resolve() / "etcstat")
        path = os.pathsep.join([folder, str(Path(__file__).parents[1])])
        code = "from validation.benchmark import main; main()"
        return json.loads(python(code, *sys.argv[1:], "--rival", PYTHONPATH=path))


def main() -> None:
    parser = make_parser(__doc__, folder=True)
    parser.add_argument("--rows", type=int, default=1_000_000, help="to resample the last set to")
    parser.add_argument("--against", type=Path, help="the root of another checkout")
    parser.add_argument("--rival", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    sets = load_folder(options.folder, options.sets)
    shared = [
        *large_set([*sets.values()][-1], options.rows),
        *laboratory(),
        *start_up(),
        *live_use(),
    ]
    if options.rival:
        print(json.dumps({work: measured for work, measured, _ in shared}))
        return

    theirs = measured_with(options.against) if options.against else None
    header = ["Work", "Measured", "Compared"]
    rows = [*small_sets(sets), *shared, *growth()]
    if theirs:
        header, rows = [*header, "The other"], [(*row, theirs.get(row[0], "")) for row in rows]
    write_table(options.out, "benchmark", markdown_table(header, rows))


if __name__ == "__main__":
    main()
