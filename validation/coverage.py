"""The violation rate of every method on every synthetic population, at several n and delta.

Exits with status 1 if any cell exceeds delta beyond simulation error.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np
from matplotlib import pyplot
from scipy import stats
from tqdm import tqdm

import etcstat
from etcstat import pvalues, synthetic
from validation.common import make_parser, markdown_table, write_figure, write_table

SETTINGS = [  # n, alpha, delta
    (10, 0.3, 0.2),
    (100, 0.1, 0.1),
    (300, 0.1, 0.01),
    (1000, 0.1, 0.05),
    (1500, 0.02, 0.05),
]
WAYS = [*product(["conditional", "marginal"], ["auto", "paper"]), ("marginal", "single")]
NAMES = synthetic.NAMES + synthetic.MORE_NAMES
CLAIMED = {"rare_class": {"label": 1}, "rare_cohort": {"cohort": "rare"}}
FAMILY_LEVEL = 0.001  # For all cells together.


def run_cell(cell: tuple, trials: int) -> etcstat.Coverage:
    name, (n, alpha, delta), (control, method) = cell
    return etcstat.check_coverage(
        synthetic.by_name(name, alpha=alpha),
        n=n,
        alpha=alpha,
        delta=delta,
        trials=trials,
        control=control,
        method=method,
        risk="net" if name in ("no_slack_net", "no_slack_quality") else None,
        also=[etcstat.Claim(alpha, **CLAIMED[name])] if name in CLAIMED else [],
        progress=False,
    )


def every_cell(results: dict) -> str:
    header = ["Population", "n", "α", "δ", "Control", "Method", "Rate", "95% interval", "Time used"]
    rows = [
        (
            name,
            *setting,
            *way,
            f"{result.violation_rate:.4f}",
            "{:.4f} to {:.4f}".format(*result.interval),
            f"{result.time_used:.3f}",
        )
        for (name, setting, way), result in results.items()
    ]
    return markdown_table(header, rows)


def summary(results: dict) -> str:
    """The worst population for each way to calibrate, beside the law for no slack."""
    rows = []
    for setting in SETTINGS:
        n, alpha, delta = setting
        worst = [max(results[name, setting, way].violation_rate for name in NAMES) for way in WAYS]
        true_gap = synthetic.no_slack(alpha).losses()[:, 0].mean()
        law = stats.binom.cdf(pvalues.critical_count(n, alpha, delta), n, true_gap)
        no_slack = results["no_slack", setting, ("marginal", "single")]
        measured = "{:.4f} to {:.4f}".format(*no_slack.interval)
        rows.append((*setting, *(f"{rate:.4f}" for rate in worst), measured, f"{law:.4f}"))
    ways = [f"{control}, {method}" for control, method in WAYS]
    return markdown_table(["n", "α", "δ", *ways, "`no_slack`, single", "Binomial law"], rows)


def draw(results: dict) -> pyplot.Figure:
    figure, axes = pyplot.subplots(
        1, len(SETTINGS), figsize=(14, 7), sharey=True, layout="constrained"
    )
    places = np.arange(len(NAMES))
    for ax, setting in zip(axes, SETTINGS, strict=True):
        for index, way in enumerate(WAYS):
            cells = [results[name, setting, way] for name in NAMES]
            rates = np.array([cell.violation_rate for cell in cells])
            errors = abs(np.array([cell.interval for cell in cells]).T - rates)
            at = places + 0.15 * (index - 2)
            ax.errorbar(rates, at, xerr=errors, fmt=".", label=", ".join(way))
        ax.axvline(setting[2], color="black", linestyle="--", linewidth=1, label="δ")
        ax.set_title("n = {}, α = {}, δ = {}".format(*setting), fontsize="medium")
        ax.set(xlabel="Violation rate", xlim=(None, max(1.1 * setting[2], ax.get_xlim()[1])))
        ax.locator_params(axis="x", nbins=4)
    axes[0].set_yticks(places, NAMES)
    axes[0].invert_yaxis()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    return figure


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--trials", type=int, default=1000, help="for each cell")
    options = parser.parse_args()
    cells = list(product(NAMES, SETTINGS, WAYS))
    with ProcessPoolExecutor() as executor:
        done = executor.map(run_cell, cells, [options.trials] * len(cells))
        results = dict(zip(cells, tqdm(done, total=len(cells), unit=" cells"), strict=True))
    write_table(options.out, "coverage_cells", every_cell(results))
    write_table(options.out, "coverage", summary(results))
    write_figure(options.out, "coverage", draw(results))
    least = min(result.pvalue for result in results.values())
    print(f"The least p-value for 'rate <= delta' among {len(cells)} cells is {least:.3g}.")
    return int(least <= FAMILY_LEVEL / len(cells))


if __name__ == "__main__":
    sys.exit(main())
