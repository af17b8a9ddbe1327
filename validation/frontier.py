"""The frontier of the bundled traces: its figure, and how it compares with a corrected sweep."""

import time
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib import pyplot

import etcstat
from validation.common import make_parser, markdown_table, write_figure, write_table

BUDGET, DELTA = 0.5, 0.01
SWEEP = np.geomspace(0.005, 0.3, 24)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="splits to average over")
    options = parser.parse_args()
    traces = etcstat.datasets.fashion_mnist()

    curve = etcstat.frontier(traces, delta=DELTA)
    figure, ax = pyplot.subplots(figsize=(6.4, 3.8), layout="constrained")
    etcstat.plot.frontier(curve, ax=ax).set_title("Fashion-MNIST, read from the top")
    point = curve.at(budget=BUDGET)
    ax.annotate(
        f"at(budget={BUDGET}): α = {point.alpha:g}",
        (point.alpha, point.cost_used),
        (-30, -35),
        textcoords="offset points",
        horizontalalignment="right",
        arrowprops={"arrowstyle": "->"},
    )
    write_figure(options.out, "frontier", figure)

    ways: dict[str, Callable[[int], Sequence[etcstat.Certificate]]] = {
        "`frontier`": lambda seed: etcstat.frontier(traces, delta=DELTA, seed=seed),
        f"{len(SWEEP)} calls of `calibrate` at δ / {len(SWEEP)}": lambda seed: [
            etcstat.calibrate(traces, alpha=alpha, delta=DELTA / len(SWEEP), seed=seed)
            for alpha in SWEEP
        ],
    }
    rows = []
    for name, run in ways.items():
        run(0)  # So that compiling is not timed.
        start = time.process_time()
        results = [run(seed) for seed in range(options.seeds)]
        seconds = (time.process_time() - start) / options.seeds
        alphas = [min(c.alpha for c in result if c.cost_used <= BUDGET) for result in results]
        error = np.std(alphas) / np.sqrt(max(len(alphas) - 1, 1))
        rows.append([name, f"{np.mean(alphas):.4f} ± {error:.4f}", f"{seconds:.2f}"])
    header = ["Way", f"Mean α at a budget of {BUDGET}", "Seconds"]
    write_table(options.out, "frontier", markdown_table(header, rows))


if __name__ == "__main__":
    main()
