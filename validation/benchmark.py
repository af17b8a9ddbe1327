"""Time and memory of calibration and of live use, beside plain NumPy, MAPIE and one pass.

Needs MAPIE, and Linux for the memory figures. Times are the best of several runs. With --against,
it needs neither, and times this checkout and another in turns.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import timeit
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import monotonic, perf_counter

import numpy as np

import etcstat
from validation import baselines
from validation.common import load_folder, make_parser, markdown_table, write_table

PROMISE = {"alpha": 0.1, "delta": 0.01}
METHODS = ("paper", "auto")
LARGE_WAYS = {"paper": {"method": "paper"}, "auto": {}, "auto, marginal": {"control": "marginal"}}
calibrate = partial(etcstat.calibrate, **PROMISE)

ROOT = Path(__file__).parents[1]
FEWEST_TURNS, SECONDS_OF_TURNS = 5, 4

Row = tuple[str, str, str]
Work = tuple[
    str, Callable[[], object], int
]  # Its name, a call, and how many times one call does it.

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


def searching_first(*folders: Path | str) -> dict[str, str]:
    paths = [*map(str, folders), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def python(code: str, *arguments: object, **environment: str) -> str:
    command = [sys.executable, "-P", "-c", code, *map(str, arguments)]
    same_package = searching_first(Path(etcstat.__file__).parents[1])
    return subprocess.check_output(command, env=os.environ | same_package | environment, text=True)


def duration(seconds: float) -> str:
    units = ("s", 1), ("ms", 1e-3), ("µs", 1e-6)
    unit, size = next(((u, size) for u, size in units if seconds >= size), ("ns", 1e-9))
    return f"{seconds / size:.{2 if seconds < 10 * size else 1}f} {unit}"


def small_sets(sets: dict[str, etcstat.Traces]) -> Iterator[Row]:
    for name, traces in sets.items():
        screening, test = traces.split(0.5)
        in_numpy = partial(baselines.numpy_conditional, screening, test, **PROMISE)
        ours = calibrate(test, screening=screening, method="paper").rule.thresholds
        np.testing.assert_array_equal(in_numpy(), ours)

        plain = best(in_numpy, 3)
        paper, auto = (best(partial(calibrate, traces, method=m), 50) for m in METHODS)
        yield (
            f"{name}, paper",
            duration(paper),
            f"{plain / paper:.0f}× as fast as NumPy ({duration(plain)})",
        )
        yield f"{name}, auto", duration(auto), f"{auto / paper:.1f}× the time of paper"
        yield f"{name}, learned", duration(best(partial(calibrate, traces, method="learned"))), ""
        mapie = best(partial(baselines.mapie_marginal, traces, **PROMISE))
        for method in METHODS:
            time = best(partial(calibrate, traces, control="marginal", method=method), 50)
            versus = f"{mapie / time:.0f}× as fast as MAPIE ({duration(mapie)})"
            yield f"{name}, marginal, {method}", duration(time), versus


def resampled(traces: etcstat.Traces, n_rows: int) -> etcstat.Traces:
    return traces[np.random.default_rng(0).integers(len(traces), size=n_rows)]


def large_set(traces: etcstat.Traces, n_rows: int) -> Iterator[Row]:
    large = resampled(traces, n_rows)
    size, one_pass = large.confidence.nbytes, best(large.confidence.max)
    yield f"{n_rows:,} × {large.n_steps}, one pass", duration(one_pass), f"over {size / 1e6:.0f} MB"
    for name, options in LARGE_WAYS.items():
        time = best(partial(calibrate, large, workers=2, **options))
        yield f"The same, {name}", duration(time), f"{time / one_pass:.1f} passes"
        extra, mapped = (extra_memory(large, options, mode) for mode in ("", "r"))
        versus = f"{extra / size:.2f} of the confidences ({mapped / size:.2f} from a memory map)"
        yield f"The same, {name}, extra memory", f"{extra / 1e6:.0f} MB", versus


def counts_in_numpy(confidence, losses, candidates) -> tuple[np.ndarray, np.ndarray]:
    """The accumulated halts and losses, by one vectorised pass for each candidate."""
    n_steps = confidence.shape[1]
    halts, totals = [], []
    for thresholds in candidates:
        steps, lost = baselines.halts_and_losses(confidence, losses, thresholds)
        halts.append(np.bincount(steps, minlength=n_steps))
        totals.append(np.bincount(steps, lost, minlength=n_steps))
    return np.cumsum(halts, axis=1), np.cumsum(totals, axis=1)


def counting() -> Iterator[Row]:
    """NumPy gets its losses ready-made, and thresholds of the confidence's own type."""
    traces = random_walks(50_000, 28)
    falling = baselines.GRID[::-1].astype(traces.confidence.dtype)
    shuffled = np.random.default_rng(0).permutation(falling)
    for order, grid in ("falling", falling), ("shuffled", shuffled):
        candidates = grid[:, None].repeat(traces.n_steps, axis=1)
        count = partial(etcstat.count, candidates, traces)
        in_numpy = partial(counts_in_numpy, traces.confidence, traces.losses(), candidates)
        counts = count()
        np.testing.assert_array_equal(in_numpy(), (counts.halts, counts.losses))

        ours, plain = best(count, 20), best(in_numpy)
        versus = f"{plain / ours:.0f}× as fast as NumPy ({duration(plain)})"
        yield f"`count`, 101 {order} thresholds, 50,000 × 28", duration(ours), versus


def growth() -> Iterator[list[str]]:
    """How time and memory grow with ten times the rows, and with ten times the steps."""
    claims = [etcstat.Claim(0.15, label=label) for label in (False, True)]
    ways = LARGE_WAYS | {"auto, claims": {"also": claims}, "learned": {"method": "learned"}}
    sizes = [random_walks(*shape) for shape in ((20_000, 40), (200_000, 40), (20_000, 400))]
    for name, options in ways.items():
        work = [partial(calibrate, traces, **options) for traces in sizes]
        usual, *larger = np.array([(best(w, 3), peak_memory(w)) for w in work])
        yield [name, duration(usual[0]), *map("{:.1f}×".format, (larger / usual).ravel())]


def random_walks(n: int, n_steps: int, seed: int = 0, **options) -> etcstat.Traces:
    """The same evidence in all, whatever the number of steps that it is spread over."""
    rng, labels = np.random.default_rng(seed), np.arange(n) % 2 == 1
    evidence = rng.normal(1.8 / n_steps, n_steps**-0.5, (n, n_steps)).cumsum(axis=1)
    confidence = np.tanh(abs(evidence), dtype=np.float32)
    return etcstat.Traces(confidence, (evidence > 0) == labels[:, None], labels, **options)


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
        yield f"A trial of 1,000 × 10, {method}", duration(time), ""
    serial = timeit.timeit(partial(study, large, trials=3000), number=1)
    with ProcessPoolExecutor(2) as executor:
        time = timeit.timeit(partial(study, large, trials=3000, executor=executor), number=1)
    versus = f"{serial / time:.2f}× as fast as one ({serial:.1f} s)"
    yield "3,000 trials on a population of 200,000, two processes", f"{time:.1f} s", versus


def first_call_ever() -> None:
    with tempfile.TemporaryDirectory() as folder:
        python(FIRST_CALL, NUMBA_CACHE_DIR=folder)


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
        yield "Import and load a rule", duration(ours), f"{ours / numpy:.2f}× `import numpy`"
    for title, work, count in live_steps():
        yield title, duration(best(work) / count), ""


def monitoring(n_rows: int) -> Iterator[Row]:
    """A monitor keeps a row for each audit. The first audit's label comes last."""
    rule, size = etcstat.StoppingRule([0.9] * 10), 500
    first = partial(etcstat.Traces, [[1.0] * 10], [[0] + [1] * 9], ids=[-1])
    for has_ids in True, False:
        monitor, times = etcstat.Monitor(rule, alpha=0.1, risk="gap"), []
        monitor.update(first())
        for start in range(0, n_rows, size):
            ids = np.arange(start, start + size) if has_ids else None
            walks = random_walks(size, rule.n_steps, seed=start, ids=ids)
            times.append(timeit.timeit(partial(monitor.update, walks), number=1))
        with tempfile.TemporaryDirectory() as folder:
            monitor.save(path := Path(folder, "monitor.json"))
            saved = f"a file of {path.stat().st_size / 1e6:.1f} MB"
        early, late = np.median(times[:31][-11:]), np.median(times[-11:])
        title = f"500 new audits after {n_rows:,}, {'with' if has_ids else 'without'} ids"
        yield title, duration(late), f"{duration(early)} after 10,000; {saved}"
    seconds = timeit.timeit(partial(monitor.update, first([1])), number=1)
    yield f"A label for the first of {n_rows:,} audits", duration(seconds), ""


def deployment() -> Iterator[Row]:
    """On SQLite. The rule reads five of ten steps."""
    promise = etcstat.Promise(alpha=0.1, delta=0.01, control="conditional", risk="disagreement")
    rule = etcstat.StoppingRule([0.5] * 10, promise=promise, origin={"n_sequences": 10**6})
    steps, ids = [(0.1 * step + 0.05, 3) for step in range(1, 11)], itertools.count()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        opened = partial(etcstat.Deployment, Path(folder, "audits.db"), alpha=0.1, rule=rule)
        for size in 1000, 50_000:
            live = opened(model=str(size), audit=1)
            seconds = timeit.timeit(lambda live=live: live.run(steps, id=next(ids)), number=size)
            live.update()
            yield (
                f"An `update` with nothing new, after {size:,} audits",
                duration(best(live.update)),
                "",
            )
        yield "A request that is audited", duration(seconds / size), ""

        live = opened(model="rare audits")
        for _ in range(100_000):
            live.run(steps)
        times: dict[str, list[float]] = {"alone": [], "with an id": [], "without an id": []}
        for name in itertools.islice(itertools.cycle([None, "id"]), 40_000):
            name = name and f"request {next(ids)}"
            start = perf_counter()
            rule.run(steps)
            middle = perf_counter()
            served = live.run(steps, id=name)
            end = perf_counter()
            times["alone"].append(middle - start)
            if not served.audited:
                times["with an id" if name else "without an id"].append(end - middle)
    alone = np.median(times.pop("alone"))
    for kind, seconds in times.items():
        versus = f"{duration(np.median(seconds) - alone)} more than `rule.run`"
        yield f"A request that is not audited, {kind}", duration(np.median(seconds)), versus


def live_steps() -> Iterator[Work]:
    def repeated(code: str, number: int, **names: object) -> Callable[[], object]:
        return partial(timeit.Timer(code, globals=names).timeit, number)

    rule = etcstat.StoppingRule([0.5] * 96)
    for value in (0.4, np.float32(0.4)):
        work = repeated("rule.should_stop(7, value)", 10**5, rule=rule, value=value)
        yield f"`should_stop` on a {type(value).__name__}", work, 10**5

    scorer = calibrate(etcstat.datasets.fashion_mnist(), method="learned").rule.scorer
    assert scorer is not None
    learned = etcstat.StoppingRule([np.inf] * 28, scorer=scorer)  # A stopped stream takes no step.
    code = "stream = rule.stream()\nfor step in range(20): stream.should_stop(0.4, 3)"
    yield "A step of a learned rule's stream", repeated(code, 2000, rule=learned), 40_000


def graded_forecasts(n: int, n_steps: int) -> etcstat.Traces:
    """Running means of noisy readings. Nearly every stop has a loss, which is the slow case."""
    rng = np.random.default_rng(0)
    noise = rng.uniform(0.02, 0.5, (n, 1)) / np.arange(1, n_steps + 1)
    errors = abs(noise * rng.normal(size=(n, n_steps)).cumsum(axis=1))
    return etcstat.Traces.from_quality(-noise * np.arange(1, n_steps + 1) ** 0.5, np.exp(-errors))


def work_to_compare(name: str, traces: etcstat.Traces, n_rows: int) -> Iterator[Work]:
    population = etcstat.synthetic.well_calibrated(size=10_000)
    study = partial(etcstat.check_coverage, population, n=1000, progress=False, **PROMISE)
    for method, trials in ("auto", 100), ("paper", 400), ("learned", 10):
        yield (
            f"A trial of 1,000 × 10, {method}",
            partial(study, method=method, trials=trials),
            trials,
        )
    yield f"{name}, learned", partial(calibrate, traces, method="learned"), 1

    vectors = [[np.inf] * 4 + [bar] * 6 for bar in np.linspace(0.8, 0.6, 50)]
    certify = partial(etcstat.certify, traces=population[:1000], **PROMISE)
    assert certify(vectors).n_passed == len(vectors)
    for kind, given in ("vectors", vectors), ("rules", list(map(etcstat.StoppingRule, vectors))):
        yield f"`certify` on 50 {kind} that pass, 1,000 × 10", partial(certify, given), 1

    graded = graded_forecasts(5000, 30)
    for control in ("conditional", "marginal"):
        work = partial(calibrate, graded, alpha=0.02, control=control)
        yield f"5,000 × 30, fractional losses, {control}", work, 1

    large = resampled(traces, n_rows)
    for way, options in LARGE_WAYS.items():
        work = partial(calibrate, large, workers=2, **options)
        yield f"{n_rows:,} × {large.n_steps}, {way}", work, 1
    yield "First call ever", first_call_ever, 1
    yield from live_steps()


def time_on_request(options: argparse.Namespace) -> None:
    """Print each work's name, and then its seconds and result for as long as "time" is read."""
    warnings.simplefilter("ignore")  # The rows are resampled, and so repeat.
    *_, (name, traces) = load_folder(options.folder, options.sets).items()
    for title, work, count in work_to_compare(name, traces, options.rows):
        result = getattr(work(), "time_used", None)
        print(json.dumps(title), flush=True)
        while sys.stdin.readline() == "time\n":
            print(json.dumps([timeit.timeit(work, number=1) / count, result]), flush=True)


@contextmanager
def timer_for(checkout: Path) -> Iterator[subprocess.Popen[str]]:
    """This script on the package of a checkout, which has a script of its own."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "etcstat").symlink_to(checkout.resolve() / "etcstat")
        environment = os.environ | searching_first(folder, ROOT)
        command = [sys.executable, "-P", "-m", "validation.benchmark", *sys.argv[1:], "--timer"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=environment, text=True, bufsize=1, **pipes) as timer:
            yield timer


def compared_with(checkout: Path) -> Iterator[tuple[str, ...]]:
    """The two take turns, so a busy spell of the machine slows both."""

    def timed(timer: subprocess.Popen[str]) -> list:
        print("time", file=timer.stdin)
        return json.loads(timer.stdout.readline())

    with timer_for(ROOT) as ours, timer_for(checkout) as theirs:
        for title, _ in zip(ours.stdout, theirs.stdout, strict=False):
            turns, deadline = [], monotonic() + SECONDS_OF_TURNS
            while len(turns) < FEWEST_TURNS or monotonic() < deadline:
                turns.append((timed(ours), timed(theirs)))
            (own, result), (other, their_result) = map(min, zip(*turns, strict=True))
            used = "" if result is None else f"{result:.4f}, {their_result:.4f}"
            yield json.loads(title), duration(own), duration(other), f"{other / own:.2f}", used
            for timer in ours, theirs:
                print("next", file=timer.stdin)
    if ours.returncode or theirs.returncode:
        raise SystemExit("A checkout failed with the error above. Are its dependencies installed?")


def main() -> None:
    parser = make_parser(__doc__, folder=True)
    parser.add_argument("--rows", type=int, default=1_000_000, help="to resample to, and to audit")
    parser.add_argument("--against", type=Path, help="the root of another checkout")
    parser.add_argument("--timer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.timer:
        time_on_request(options)
    elif options.against:
        if not (options.against / "etcstat").is_dir():
            parser.error(f"--against needs the root of a checkout, but got {options.against}")
        header = ["Work", "This checkout", "The other", "Times as fast", "Time used by each"]
        table = markdown_table(header, compared_with(options.against))
        write_table(options.out, "benchmark_against", table)
    else:
        sets = load_folder(options.folder, options.sets)
        large = large_set([*sets.values()][-1], options.rows)
        header = ["Work", "Measured", "Compared"]
        factors = [f"{of}, 10× {more}" for more in ("rows", "steps") for of in ("Time", "Memory")]
        tables = [
            markdown_table(header, [*small_sets(sets), *large, *counting(), *laboratory()]),
            markdown_table(["Method", "Time", *factors], growth()),
            markdown_table(header, [*start_up(), *live_use(), *monitoring(options.rows)]),
            markdown_table(header, [*deployment()]),
        ]
        write_table(options.out, "benchmark", "\n".join(tables))


if __name__ == "__main__":
    main()
