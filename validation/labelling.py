"""The time that a rule uses against the number of labels, asked for and at random."""

import numpy as np
from matplotlib import pyplot

import etcstat
from validation.common import make_parser, write_figure

PROMISE = {"alpha": 0.02, "delta": 0.05, "risk": "gap"}
N_ROWS = 3000
BUDGETS = [10, 20, 40, 60, 90, 130, 200, 400, 1000, 2000, N_ROWS]


def asked_for(known: etcstat.Traces, seed: int) -> np.ndarray:
    """All the rows that are asked for, in order."""
    traces, asked = etcstat.Traces(known.confidence, known.predictions), []
    while len(rows := etcstat.rows_to_label(traces, seed=seed, **PROMISE)):
        traces = traces.with_labels(rows, known.labels[rows])
        asked.extend(rows)
    return np.array(asked)


def times_used(
    known: etcstat.Traces, held_out: etcstat.Traces, order: np.ndarray, seed: int
) -> list[float]:
    blank, times = etcstat.Traces(known.confidence, known.predictions), []
    for budget in BUDGETS:
        traces = blank.with_labels(order[:budget], known.labels[order[:budget]])
        rule = etcstat.calibrate(traces, seed=seed, **PROMISE).rule
        times.append(etcstat.evaluate(rule, held_out).time_used)
    return times


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--splits", type=int, default=50, help="random splits to average over")
    options = parser.parse_args()
    everything, asked, at_random, counts = etcstat.datasets.fashion_mnist(), [], [], []
    for seed in range(options.splits):
        known, held_out = everything.split(N_ROWS / len(everything), seed=seed)
        counts.append(len(order := asked_for(known, seed)))
        asked.append(times_used(known, held_out, order, seed))
        at_random.append(times_used(known, held_out, np.arange(N_ROWS), seed))

    figure, ax = pyplot.subplots(figsize=(6.4, 3.8), layout="constrained")
    for name, times in ("Asked for", asked), ("At random", at_random):
        ax.plot(BUDGETS, 100 * np.mean(times, axis=0), marker="o", label=name)
    ax.axvline(np.mean(counts), color="grey", linestyle=":", label="The asking ends, on average")
    ax.set(xscale="log", xlabel=f"Budget of labels, of {N_ROWS:,}", ylabel="Time used (%)")
    ax.set(title=f"Fashion-MNIST, α = {PROMISE['alpha']}")
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.legend(frameon=False)
    write_figure(options.out, "labels", figure)
    print(
        f"{np.mean(counts):.0f} labels give a time of {np.mean(asked, axis=0)[-1]:.1%}, "
        f"and all {N_ROWS:,} give {np.mean(at_random, axis=0)[-1]:.1%}."
    )


if __name__ == "__main__":
    main()
