"""The default's cost as a share of the paper's, set by set, as `validation.earliness` measures it.

The promise is the default one: conditional, and about disagreement where a set has no labels.
"""

import numpy as np
from scipy.stats import gmean

from validation.common import load_folder, make_parser, markdown_table, write_table
from validation.earliness import SETTINGS, costs_used, with_cascades


def table(names: list[str], default: np.ndarray, paper: np.ndarray) -> str:
    """The costs are means over the splits: (sets, settings)."""
    shares = default / paper
    rows = [
        [name, *(f"{a:.2f} ÷ {b:.2f}" for a, b in zip(ours, theirs, strict=True)), f"{share:.2f}"]
        for name, ours, theirs, share in zip(
            names, default, paper, gmean(shares, axis=1), strict=True
        )
    ]
    means = [*gmean(shares, axis=0), gmean(shares, axis=None)]
    rows.append(["Geometric mean", *(f"{mean:.2f}" for mean in means)])
    settings = ["α = {}, δ = {}, {:,} rows".format(*setting) for setting in SETTINGS]
    return markdown_table(["Default ÷ paper", *settings, "Geometric mean"], rows)


def main() -> None:
    parser = make_parser(__doc__, folder=True)
    parser.set_defaults(splits=20)
    parser.add_argument("--cascades", nargs="+", default=[], help="sets whose steps can run alone")
    options = parser.parse_args()
    sets = with_cascades(load_folder(options.folder, options.sets), options.cascades)
    default = np.array([costs_used(traces, options.splits, "auto") for traces in sets.values()])
    paper = np.array([costs_used(traces, options.splits, "paper") for traces in sets.values()])
    text = table(list(sets), default.mean(axis=-1), paper.mean(axis=-1))
    write_table(options.out, "against_paper", text)


if __name__ == "__main__":
    main()
