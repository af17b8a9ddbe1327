"""The paper's point at a glance: where a marginal and a conditional rule put their losses."""

from matplotlib import pyplot

import etcstat
from validation.common import held_out_results, make_parser, write_figure

RULES = {"A promise over all texts": "marginal", "etcstat's default": "conditional"}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--splits", type=int, default=100, help="random splits to average over")
    options = parser.parse_args()
    texts = etcstat.synthetic.long_document()
    results = {
        name: held_out_results(texts, options.splits, alpha=0.1, control=control)
        for name, control in RULES.items()
    }
    figure, ax = pyplot.subplots(figsize=(6.4, 3.6), layout="constrained")
    etcstat.plot.accumulated_risk(results, ax=ax)
    ax.set(
        xlabel="Parts of the text read",
        ylabel="Right answers lost, among\nthe texts stopped so far",
    )
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter("{x:.0%}")
    write_figure(options.out, "accumulated_gap", figure)


if __name__ == "__main__":
    main()
