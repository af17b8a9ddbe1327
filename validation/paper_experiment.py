"""The experiment of Ringel et al.: marginal against conditional control, over random splits.

It trains the paper's kind of LSTM on sets of the UCR Time Series Classification Archive, and prints
the paper's table beside the published one. It needs Matplotlib, and PyTorch to train.

The data:           https://www.cs.ucr.edu/~eamonn/time_series_data_2018/
The authors' code:  https://github.com/liranringel/etc
The paper:          arXiv:2402.00857
"""

import argparse
import hashlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from matplotlib import pyplot

import etcstat
from validation.common import (
    held_out_results,
    make_parser,
    markdown_table,
    write_figure,
    write_table,
)

ALPHA, DELTA = 0.1, 0.01
CONTROLS = ("marginal", "conditional")
MEASURES = {
    "Time used": lambda result: result.time_used,
    "Gap": lambda result: result.gap,
    "Gap, earliest 50%": lambda result: result.gap_on_earliest(0.5),
    "Gap, earliest 20%": lambda result: result.gap_on_earliest(0.2),
    "Early accuracy": lambda result: result.early_accuracy,
    "Full accuracy": lambda result: result.full_accuracy,
}
# The paper's own figures, in the order of MEASURES.
PUBLISHED = {
    ("Crop", "marginal"): (0.580, 0.086, 0.135, 0.171, 0.608, 0.673),
    ("Crop", "conditional"): (0.450, 0.079, 0.063, 0.057, 0.642, 0.673),
    ("ElectricDevices", "marginal"): (0.471, 0.079, 0.108, 0.117, 0.809, 0.873),
    ("ElectricDevices", "conditional"): (0.552, 0.075, 0.031, 0.030, 0.825, 0.873),
    ("PenDigits", "marginal"): (0.446, 0.080, 0.090, 0.086, 0.912, 0.989),
    ("PenDigits", "conditional"): (0.567, 0.051, 0.050, 0.049, 0.940, 0.989),
    ("Tiselac", "marginal"): (0.209, 0.093, 0.084, 0.081, 0.757, 0.816),
    ("Tiselac", "conditional"): (0.215, 0.085, 0.065, 0.064, 0.771, 0.816),
    ("WalkingSittingStanding", "marginal"): (0.125, 0.079, 0.054, 0.004, 0.884, 0.962),
    ("WalkingSittingStanding", "conditional"): (0.061, 0.067, 0.039, 0.033, 0.901, 0.962),
    ("QuALITY", "marginal"): (0.483, 0.084, 0.131, 0.124, 0.494, 0.523),
    ("QuALITY", "conditional"): (0.831, 0.045, 0.053, 0.046, 0.518, 0.523),
}
NOTE = """
Each figure is a mean over {splits} splits, at α = {alpha} and δ = {delta}, with method="{method}".
Its standard error covers the splits of one model's traces, and not the training or the sample.
The published errors are at most 0.003, except for the conditional rule's time: 0.004 on
ElectricDevices, 0.007 on PenDigits and 0.010 on QuALITY.
"""


def files_of(folder: Path, name: str) -> list[Path]:
    """A set's two files. The archive gives each set a subfolder, and some copies of it do not."""
    for place in (folder / name, folder):
        files = [place / f"{name}_{part}.tsv" for part in ("TRAIN", "TEST")]
        if all(file.is_file() for file in files):
            return files
    raise SystemExit(
        f"There is no set {name!r} in {folder}: it needs {name}_TRAIN.tsv and {name}_TEST.tsv, "
        "there or in a subfolder of that name. --help says where the data are published."
    )


def read_pooled(files: Sequence[Path]) -> np.ndarray:
    try:
        table = np.vstack([np.loadtxt(file, np.float32, ndmin=2) for file in files])
    except ValueError as error:
        raise SystemExit(f"{files[0]} and its test file are not UCR tables: {error}") from None
    if not np.isfinite(table).all():
        raise SystemExit(f"{files[0]} or its test file has missing values, or unequal lengths.")
    return table


def trained_traces(name: str, options: argparse.Namespace) -> etcstat.Traces:
    """The held-out traces of a set's model, which is trained once for each recipe and data."""
    table = read_pooled(files_of(options.folder, name))
    recipe = Path(__file__).with_name("lstm.py").read_text("utf-8"), options.epochs, options.seed
    key = hashlib.sha256(repr(recipe).encode() + table.tobytes()).hexdigest()[:12]
    path = options.out / "trained" / f"{name}-{key}.npz"
    if path.exists():
        print(f"Reusing {path}", file=sys.stderr)
        return etcstat.Traces.load(path)
    print(f"Training on {name}", file=sys.stderr)
    from validation.lstm import train_and_record  # Nothing else here needs PyTorch.

    traces = train_and_record(table, options.epochs, options.seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    traces.save(path)
    return traces


def at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return count


def training_parser(description: str | None) -> argparse.ArgumentParser:
    parser = make_parser(description)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add("--epochs", type=at_least(1), default=60, help="passes over the training rows")
    add("--seed", type=int, default=0, help="for the model, and the rows that it trains on")
    add("--splits", type=at_least(2), default=100, help="random splits of the other rows")
    return parser


def both_controls(
    traces: etcstat.Traces, splits: int, method: str
) -> dict[str, list[etcstat.Evaluation]]:
    settings = {"alpha": ALPHA, "delta": DELTA, "method": method}
    return {c: held_out_results(traces, splits, control=c, **settings) for c in CONTROLS}


def rows_of(name: str, control: str, results: Sequence[etcstat.Evaluation]) -> list[list[str]]:
    values = np.array([[measure(one) for measure in MEASURES.values()] for one in results])
    errors = values.std(axis=0, ddof=1) / np.sqrt(len(values))
    cells = map("{:.3f} ± {:.3f}".format, values.mean(axis=0), errors)
    rows = [[name, control, "etcstat", *cells]]
    if published := PUBLISHED.get((name, control)):
        rows.append([name, control, "published", *map("{:.3f}".format, published)])
    return rows


def chosen_sets(parser: argparse.ArgumentParser, options: argparse.Namespace) -> dict:
    if options.folder is None and (options.sets or not options.traces):
        parser.error("give a folder of UCR files to train on, or only --traces")
    names = options.sets or (["Crop", "ElectricDevices"] if options.folder else [])
    # A slip in the last name should not show only after minutes of training.
    for name in names:
        files_of(options.folder, name)
    recorded = {}
    for path in options.traces:
        if path.stem in [*names, *recorded]:
            parser.error(f"two sets are named {path.stem}")
        try:
            traces = recorded[path.stem] = etcstat.Traces.load(path)
        except (OSError, ValueError) as error:
            parser.error(str(error))
        if traces.labels is None and traces.quality is None:
            parser.error(f"{path} has neither labels nor grades, so it has no accuracy")
    return {name: trained_traces(name, options) for name in names} | recorded


def main() -> None:
    parser = training_parser(__doc__)
    add = parser.add_argument
    add("folder", nargs="?", type=Path, help="the UCR archive's .tsv files")
    add("--sets", nargs="+", metavar="NAME", help="sets of it (default: Crop ElectricDevices)")
    add("--traces", nargs="+", type=Path, default=[], metavar="FILE", help="other models' traces")
    add("--method", choices=["paper", "auto"], default="paper")
    options = parser.parse_args()
    sets = chosen_sets(parser, options)

    shape = -(-len(sets) // 4), min(len(sets), 4)
    size = max(4 * shape[1], 6.4), 3.4 * shape[0]
    figure, axes = pyplot.subplots(*shape, figsize=size, squeeze=False, layout="constrained")
    rows = []
    for (name, traces), ax in zip(sets.items(), axes.flat, strict=False):
        results = both_controls(traces, options.splits, options.method)
        etcstat.plot.accumulated_risk(results, ax=ax).set_title(name)
        rows += [row for control in CONTROLS for row in rows_of(name, control, results[control])]
    for ax in axes.flat[len(sets) :]:
        ax.remove()
    table = markdown_table(["Data set", "Rule", "Source", *MEASURES], rows)
    note = NOTE.format(splits=options.splits, alpha=ALPHA, delta=DELTA, method=options.method)
    write_table(options.out, "paper_experiment", table + note)
    write_figure(options.out, "paper_experiment", figure)


if __name__ == "__main__":
    main()
