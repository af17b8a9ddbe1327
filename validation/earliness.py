"""What each promise and method spends on held-out rows, for every set of traces in some folders."""

import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib import pyplot

import etcstat
from validation.common import load_folder, make_parser, markdown_table, write_figure, write_table

SETTINGS = ((0.02, 0.05, 3000), (0.05, 0.1, 800), (0.1, 0.01, 3000))  # alpha, delta, most rows
PROMISES = tuple(product(("conditional", "marginal"), ("gap", "net")))
METHODS = ("paper", "auto", "learned")
IMPLIES = ((0, 1), (0, 2), (1, 3), (2, 3))  # Of each pair of promises, the first is the stronger.
IDLE = 0.99
DRAWN = {  # The places in PROMISES and METHODS, and the marker's style.
    'method="paper"': (0, 0, {"marker": "s", "color": "darkgrey"}),
    "The default": (0, 1, {"marker": "o", "color": "C0", "markersize": 7}),
    'method="learned"': (0, 2, {"marker": "|", "color": "black", "markersize": 10}),
    'control="marginal"': (2, 1, {"marker": "<", "color": "C1"}),
}


def papers_grid(held_out: etcstat.Traces) -> np.ndarray | None:
    """The paper's own grid, unless the scores lie outside it: then percentiles of other rows."""
    scores = held_out.confidence[np.isfinite(held_out.confidence)]
    return (
        None if scores.min() >= 0 and scores.max() <= 1.001 else np.percentile(scores, range(101))
    )


def as_cascade(traces: etcstat.Traces) -> etcstat.Traces:
    """The traces, with each step's own cost as the price of its probe."""
    fields = {
        "predictions": traces.predictions,
        "groups": traces.groups,
        "probe_cost": np.diff(traces.cost, prepend=0),
    }
    if traces.quality is None:
        return etcstat.Traces(traces.confidence, labels=traces.labels, **fields)
    return etcstat.Traces.from_quality(traces.confidence, traces.quality, **fields)


def with_cascades(sets: dict[str, etcstat.Traces], names: list[str]) -> dict[str, etcstat.Traces]:
    priced = [name for name, traces in sets.items() if traces.cost is not None]
    if unknown := [name for name in names if name not in priced]:
        raise SystemExit(f"--cascades: {unknown[0]!r} is not among the sets with a cost: {priced}.")
    return sets | {name: as_cascade(sets[name]) for name in names}


def costs_used(traces: etcstat.Traces, splits: int, method: str, **options: str) -> np.ndarray:
    """One method's cost on the held-out third: (settings, splits)."""
    spent = np.empty((len(SETTINGS), splits))
    for seed in range(splits):
        calibration, held_out = traces.split(2 / 3, seed=seed)
        grid = papers_grid(held_out) if method == "paper" else None
        calibrate = partial(etcstat.calibrate, method=method, grid=grid, seed=seed, **options)
        for index, (alpha, delta, most) in enumerate(SETTINGS):
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                rule = calibrate(calibration[:most], alpha=alpha, delta=delta).rule
                spent[index, seed] = etcstat.evaluate(rule, held_out).cost_used
    return spent


def measure(traces: etcstat.Traces, splits: int) -> np.ndarray:
    """The cost used: (settings, promises, methods, splits). Learning is tried on the gap only."""
    spent = np.full((len(SETTINGS), len(PROMISES), len(METHODS), splits), np.nan)
    for row, (control, risk) in enumerate(PROMISES):
        for column, method in enumerate(METHODS):
            if method != "learned" or risk == "gap":
                spent[:, row, column] = costs_used(
                    traces, splits, method, control=control, risk=risk
                )
    return spent


def by_set(names: list[str], spent: np.ndarray) -> str:
    rows = [
        [name, alpha, " ".join(promise), *("" if np.isnan(x) else f"{x:.1%}" for x in means)]
        for (name, (alpha, *_), promise), means in zip(
            product(names, SETTINGS, PROMISES),
            spent.mean(axis=-1).reshape(-1, len(METHODS)),
            strict=True,
        )
    ]
    return markdown_table(["Data set", "α", "Promise", *METHODS], rows)


def draw(names: list[str], spent: np.ndarray) -> pyplot.Figure:
    means = spent.mean(axis=-1)
    order = means[:, :, 0, 1].mean(axis=1).argsort()
    figure, axes = pyplot.subplots(1, 3, figsize=(9, 6.4), sharey=True, layout="constrained")
    for ax, setting, costs in zip(axes, SETTINGS, means[order].swapaxes(0, 1), strict=True):
        for label, (promise, method, style) in DRAWN.items():
            ax.plot(costs[:, promise, method], np.array(names)[order], ls="", label=label, **style)
        ax.set_title("α = {}, δ = {}\nup to {:,} rows".format(*setting), fontsize="medium")
        ax.set(xlim=(-0.03, 1.05), xticks=np.linspace(0, 1, 5))
        ax.xaxis.set_major_formatter("{x:.0%}")
        ax.grid(color="0.92")
    axes[0].invert_yaxis()
    axes[1].set_xlabel("Cost used, as a share of never stopping early (less is better)")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def summary(spent: np.ndarray) -> str:
    def share(ours: np.ndarray, theirs: np.ndarray | float = 1) -> str:
        mean = np.exp(np.log(ours / theirs).mean())
        return "" if np.isnan(mean) else f"{mean:.2f}"

    paper, auto, learned = np.moveaxis(spent.mean(axis=-1), -1, 0)  # (sets, settings, promises)
    idle = (spent > IDLE).mean(axis=(0, 1, 4))
    rows = [
        [
            " ".join(promise).capitalize(),
            share(auto[..., index]),
            share(auto[..., index], paper[..., index]),
            share(learned[..., index], auto[..., index]),
            *(f"{idle[index, method]:.1%}" for method in (1, 0)),
        ]
        for index, promise in enumerate(PROMISES)
    ]
    header = ["Promise", "Default's cost", "Default ÷ paper", "Learned ÷ default"]
    header += ["Idle, default", "Idle, paper"]
    inverted = [auto[..., weak] > 1.05 * auto[..., strong] + 0.01 for strong, weak in IMPLIES]
    count = f"{np.sum(inverted)} of {np.size(inverted)}"
    return (
        markdown_table(header, rows) + f"\nA weaker promise costs clearly more in {count} pairs.\n"
    )


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "folders", nargs="*", type=Path, help="of .npz traces, beside the bundled set"
    )
    parser.add_argument("--splits", type=int, default=20, help="random splits of each set")
    parser.add_argument("--cascades", nargs="+", default=[], help="sets whose steps can run alone")
    options = parser.parse_args()
    sets = {
        name: t for folder in [None, *options.folders] for name, t in load_folder(folder).items()
    }
    sets = with_cascades(sets, options.cascades)
    with ProcessPoolExecutor() as executor:
        spent = np.array(list(executor.map(partial(measure, splits=options.splits), sets.values())))
    write_table(options.out, "earliness_by_set", by_set(list(sets), spent))
    write_table(options.out, "earliness", summary(spent))
    write_figure(options.out, "savings", draw(list(sets), spent))


if __name__ == "__main__":
    main()
