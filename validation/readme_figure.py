"""The paper's point at a glance: where a marginal and a conditional rule put their losses.

The model is the LSTM that validation.paper_experiment trains on Crop, and the two scripts share its
saved traces. Crop is in the UCR archive: https://www.cs.ucr.edu/~eamonn/time_series_data_2018/
"""

from pathlib import Path

import numpy as np
from matplotlib import pyplot, ticker

import etcstat
from validation.common import held_out_results, write_figure
from validation.paper_experiment import ALPHA, trained_traces, training_parser

DRAWN = {
    "The paper's marginal baseline: one threshold": {"control": "marginal", "method": "paper"},
    "etcstat's default": {},
}
# Shows how much of the difference comes from the single threshold, and not from the promise.
ONLY_PRINTED = {"Marginal, with a threshold for each step": {"control": "marginal"}}


def main() -> None:
    parser = training_parser(__doc__)
    parser.add_argument("folder", type=Path, help="the UCR archive's .tsv files")
    options = parser.parse_args()
    traces, results = trained_traces("Crop", options), {}
    for name, settings in (DRAWN | ONLY_PRINTED).items():
        results[name] = held_out_results(traces, options.splits, alpha=ALPHA, **settings)
        time, gap = np.mean([(e.time_used, e.gap_on_earliest(0.2)) for e in results[name]], axis=0)
        print(f"{name}: reads {time:.1%}, and has a gap of {gap:.3f} on the earliest fifth.")
    figure, ax = pyplot.subplots(figsize=(6.4, 3.6), layout="constrained")
    etcstat.plot.accumulated_risk({name: results[name] for name in DRAWN}, ax=ax)
    ax.set(
        xlabel="Satellite observations read",
        ylabel="Right answers lost, among\nthe series stopped so far",
    )
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_locator(ticker.MultipleLocator(0.05))
    ax.yaxis.set_major_formatter("{x:.0%}")
    write_figure(options.out, "accumulated_gap", figure)


if __name__ == "__main__":
    main()
