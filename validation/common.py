"""What the studies share: their input folder, and the tables and figures that they write."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import etcstat

RESULTS = Path(__file__).parent / "results"


def make_parser(description: str | None, *, folder: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    if folder:
        parser.add_argument(
            "folder",
            nargs="?",
            type=Path,
            help="a folder of .npz traces (default: the bundled set)",
        )
        parser.add_argument("--sets", nargs="+", metavar="NAME", help="only these files of it")
        parser.add_argument("--splits", type=int, default=100, help="random splits of each set")
    parser.add_argument("--out", type=Path, default=RESULTS, help="the folder for the results")
    return parser


def load_folder(
    folder: Path | None, names: Sequence[str] | None = None
) -> dict[str, etcstat.Traces]:
    if folder is None:
        sets = {"Fashion-MNIST": etcstat.datasets.fashion_mnist()}
    else:
        paths = filter(holds_traces, sorted(folder.glob("*.npz")))
        sets = {path.stem: etcstat.Traces.load(path) for path in paths}
    if not sets:
        raise SystemExit(f"{folder} holds no .npz file of traces. Write some with Traces.save.")
    if unknown := [name for name in names or [] if name not in sets]:
        raise SystemExit(f"--sets: there is no set {unknown[0]!r}. Choose from {', '.join(sets)}.")
    return {name: sets[name] for name in names or sets}


def holds_traces(path: Path) -> bool:
    with np.load(path) as archive:
        return "confidence" in archive


def held_out_results(
    traces: etcstat.Traces, splits: int, *, n_rows: int | None = None, **options: Any
) -> list[etcstat.Evaluation]:
    """For each split, calibrate on two thirds (or `n_rows` of them) and evaluate on the rest."""
    results = []
    for seed in range(splits):
        calibration, held_out = traces.split(2 / 3, seed=seed)
        rule = etcstat.calibrate(calibration[:n_rows], seed=seed, **options).rule
        results.append(etcstat.evaluate(rule, held_out))
    return results


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def write_table(out: Path, name: str, table: str) -> None:
    out.mkdir(parents=True, exist_ok=True)
    (out / f"{name}.md").write_text(table, encoding="utf-8")
    print(table)


def write_figure(out: Path, name: str, figure: Any) -> None:
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / f"{name}.png", dpi=120)
    print(f"Wrote {out / name}.png")
