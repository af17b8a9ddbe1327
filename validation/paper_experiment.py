"""The experiment of Ringel et al.: marginal against conditional control, over random splits."""

import numpy as np
from matplotlib import pyplot

import etcstat
from validation.common import (
    held_out_results,
    load_folder,
    make_parser,
    markdown_table,
    write_figure,
    write_table,
)

CONTROLS = ("marginal", "conditional")
MEASURES = {
    "Time used": lambda result: result.time_used,
    "Gap": lambda result: result.risk,
    "Gap on the earliest 20%": lambda result: result.risk_on_earliest(0.2),
}
# The same measures as the paper reports them, for the sets whose models its authors published.
PUBLISHED = {
    "Crop": ["0.580 / 0.450", "0.086 / 0.079", "0.171 / 0.057"],
    "ElectricDevices": ["0.471 / 0.552", "0.079 / 0.075", "0.117 / 0.030"],
    "PenDigits": ["0.446 / 0.567", "0.080 / 0.051", "0.086 / 0.049"],
}


def main() -> None:
    parser = make_parser(__doc__, folder=True)
    parser.add_argument("--method", choices=["paper", "auto"], default="paper")
    options = parser.parse_args()
    sets = load_folder(options.folder, options.sets)

    shape = -(-len(sets) // 4), min(len(sets), 4)
    size = max(4 * shape[1], 6.4), 3.4 * shape[0]
    figure, axes = pyplot.subplots(*shape, figsize=size, squeeze=False, layout="constrained")
    rows = []
    for (name, traces), ax in zip(sets.items(), axes.flat, strict=False):
        results = {
            control: held_out_results(
                traces, options.splits, alpha=0.1, control=control, method=options.method
            )
            for control in CONTROLS
        }
        etcstat.plot.accumulated_risk(results, ax=ax).set_title(name)
        cells = [
            " / ".join(f"{np.mean(list(map(measure, results[c]))):.3f}" for c in CONTROLS)
            for measure in MEASURES.values()
        ]
        rows.append([name, "etcstat", *cells])
        rows += [[name, "published", *PUBLISHED[name]]] if name in PUBLISHED else []
    for ax in axes.flat[len(sets) :]:
        ax.remove()
    table = markdown_table(["Data set", "Source", *MEASURES], rows)
    write_table(options.out, "paper_experiment", table + "\nEach cell is marginal / conditional.\n")
    write_figure(options.out, "paper_experiment", figure)


if __name__ == "__main__":
    main()
