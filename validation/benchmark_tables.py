"""Time and peak memory of reading long tables: python -m validation.benchmark_tables

Each case runs in a fresh process, so that its peak memory is its own. Needs pandas and Polars,
and Linux or macOS. Exits with status 1 if a case misses its target.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import etcstat

STEPS = 50
CLASSES = np.array(["walking", "running", "sitting", "standing", "cycling"])
FILE_SECONDS, FILE_BYTES, FRAME_SECONDS = 45, 1e9, 10


def make_columns(n_rows: int, strings: bool) -> dict[str, np.ndarray]:
    """Rows in random order, which is the slow order."""
    rng = np.random.default_rng(0)
    n = n_rows // STEPS
    sequence, step = np.divmod(rng.permutation(n * STEPS), STEPS)
    label = rng.integers(len(CLASSES), size=n)[sequence]
    confidence = rng.random(len(step))
    prediction = np.where(rng.random(len(step)) < confidence + 0.3, label, label - 1) % len(CLASSES)
    if strings:
        sequence = np.array([f"patient-{i}" for i in range(n)])[sequence]
        prediction, label = CLASSES[prediction], CLASSES[label]
    return {
        "id": sequence,
        "step": step + 1,
        "confidence": confidence,
        "prediction": prediction,
        "label": label,
    }


def write_file(path: Path, n_rows: int, strings: bool, options: dict) -> None:
    import polars

    frame = polars.DataFrame(make_columns(n_rows, strings))
    (frame.write_ndjson if path.suffix == ".jsonl" else frame.write_csv)(path, **options)


def time_file(path: Path) -> tuple[float, float]:
    load = etcstat.Traces.load
    start = time.perf_counter()
    load(path, progress=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024)


def time_frame(library: str, n_rows: int, strings: bool) -> float:
    frame = __import__(library).DataFrame(make_columns(n_rows, strings))
    from_table = etcstat.Traces.from_table
    start = time.perf_counter()
    from_table(frame)
    return time.perf_counter() - start


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    rows = parser.parse_args().rows
    european = {"separator": ";", "decimal_comma": True}
    files = [
        ("CSV", "traces.csv", rows // 10, False, {}),
        ("CSV", "traces.csv", rows, False, {}),
        ("CSV, strings, decimal commas", "traces.csv", rows, True, european),
        ("JSON Lines", "traces.jsonl", rows // 10, False, {}),
    ]
    met = []
    with tempfile.TemporaryDirectory() as folder:
        for name, file, n_rows, strings, options in files:
            path = Path(folder, file)
            in_fresh_process(write_file, path, n_rows, strings, options)
            seconds, peak = in_fresh_process(time_file, path)
            met.append(seconds < FILE_SECONDS and peak < FILE_BYTES)
            print(f"{name:30}{n_rows:>11,} rows {seconds:6.1f} s {peak / 1e6:6.0f} MB", flush=True)
    for library in ("pandas", "polars"):
        for strings in (False, True):
            seconds = in_fresh_process(time_frame, library, rows, strings)
            met.append(seconds < FRAME_SECONDS)
            name = library + ", strings" * strings
            print(f"{name:30}{rows:>11,} rows {seconds:6.1f} s", flush=True)
    print("All targets met." if all(met) else "A target was missed.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
