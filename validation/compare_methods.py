"""The time that the default method uses, as a share of the paper's method, over random splits."""

import numpy as np
from matplotlib import pyplot

from validation.common import (
    held_out_results,
    load_folder,
    make_parser,
    markdown_table,
    write_figure,
    write_table,
)

SETTINGS = {
    "α 0.1, δ 0.01": {"alpha": 0.1, "delta": 0.01},
    "α 0.05, δ 0.05": {"alpha": 0.05, "delta": 0.05},
    "α 0.1, δ 0.05, 500 rows": {"alpha": 0.1, "delta": 0.05, "n_rows": 500},
    "marginal": {"alpha": 0.1, "delta": 0.01, "control": "marginal"},
    "net drop": {"alpha": 0.1, "delta": 0.01, "risk": "net"},
}


def compare(traces, splits: int, setting: dict) -> tuple[float, float, float]:
    """The default's time used, its share of the paper's, and the standard error of that share."""
    # The paper's method is always run on the paper's risk.
    auto, paper = (
        np.array([result.time_used for result in held_out_results(traces, splits, **options)])
        for options in (setting, setting | {"method": "paper", "risk": None})
    )
    share = auto.mean() / paper.mean()
    return auto.mean(), share, np.std(auto - share * paper, ddof=1) / paper.mean() / splits**0.5


def main() -> None:
    options = make_parser(__doc__, folder=True).parse_args()
    sets = load_folder(options.folder, options.sets)
    times, shares, errors = np.transpose(
        [
            [compare(traces, options.splits, s) for s in SETTINGS.values()]
            for traces in sets.values()
        ],
        (2, 0, 1),
    )
    mean = np.exp(np.log(shares).mean(axis=0))
    mean_error = mean * np.linalg.norm(errors / shares, axis=0) / len(sets)

    rows = [
        [name, *map("{:.3f} ± {:.3f} ({:.3f})".format, *cells)]
        for name, *cells in zip(sets, shares, errors, times, strict=True)
    ]
    rows.append(["**Geometric mean**", *map("**{:.3f}** ± {:.3f}".format, mean, mean_error)])
    note = "\nEach cell is the share ± its standard error, and in brackets the time used.\n"
    write_table(
        options.out, "compare_methods", markdown_table(["Data set", *SETTINGS], rows) + note
    )

    figure, ax = pyplot.subplots(figsize=(8, 2 + 0.5 * len(sets)), layout="constrained")
    for index, label in enumerate(SETTINGS):
        places = np.arange(len(sets)) + 0.14 * (index - 2)
        ax.errorbar(shares[:, index], places, xerr=errors[:, index], fmt="o", label=label)
    ax.axvline(1, color="black", linestyle="--", linewidth=1)
    ax.set_yticks(range(len(sets)), list(sets))
    ax.set(xlabel="Time used, as a share of the paper's method", ylim=(len(sets) - 0.5, -0.5))
    figure.legend(loc="outside right upper")
    write_figure(options.out, "compare_methods", figure)


if __name__ == "__main__":
    main()
