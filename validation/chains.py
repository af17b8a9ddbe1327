"""What each control saves on chains of reasoning, or other traces, and how often it stays idle."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy.stats import sem

import etcstat
from validation.common import (
    held_out_results,
    load_folder,
    make_parser,
    markdown_table,
    write_table,
)
from validation.earliness import IDLE

ALPHA, DELTA = 0.05, 0.1
HEADER = ("Data set", "Control", "Saved", "Idle", "Held-out risk")


def cells(results: Sequence[etcstat.Evaluation]) -> list[str]:
    """Means over all splits, the idle ones included."""
    spent = np.array([result.cost_used for result in results])
    return [
        f"{1 - spent.mean():.1%} ± {sem(spent):.1%}",
        f"{np.sum(spent > IDLE)} of {len(spent)}",
        f"{np.mean([result.risk for result in results]):.3f}",
    ]


def main() -> None:
    options = make_parser(__doc__, folder=True).parse_args()
    rows = []
    for name, traces in load_folder(options.folder, options.sets).items():
        for control in "conditional", "marginal":
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                results = held_out_results(
                    traces, options.splits, alpha=ALPHA, delta=DELTA, control=control
                )
            rows.append([name, control, *cells(results)])
    write_table(options.out, "chains", markdown_table(HEADER, rows))


if __name__ == "__main__":
    main()
