"""What each constant of the proposers earns: the change in cost when it is switched off.

Each cell is the percentage by which the cost used rises, as a geometric mean over the sets and
settings of `validation.earliness`, with its standard error over the splits.
"""

import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import etcstat
from validation.common import load_folder, make_parser, markdown_table, write_table
from validation.earliness import SETTINGS

AUTO, CANDIDATES, FORECAST, LEARNED = (
    f"etcstat._propose.{name}" for name in ("auto", "candidates", "forecast", "learned")
)
FIT = "etcstat._learned.fit"
PROMISES = ("Conditional", "Marginal", "Conditional net", "With a claim")

# For each method: what is changed, in words, and the value that each constant then takes.
ABLATIONS: dict[str, dict[str, dict[str, Any]]] = {
    "auto": {
        "Half of the rows screen": {
            f"{AUTO}.CONDITIONAL_SHARE": 0.5,
            f"{AUTO}.MARGINAL_SHARE": 0.5,
        },
        "No list of single thresholds": {f"{AUTO}.SINGLE_SHARES": ((np.inf, 0.0),)},
        "Losses are not smoothed": {f"{FORECAST}.SMOOTHING_ROWS": 1e-9},
        "No smoothing over ranks": {f"{FORECAST}.BIN_WIDTH": 1e-9},
        "No smoothing over steps": {f"{FORECAST}.STEP_WIDTH": 1e-9},
        "No imagined loss": {f"{FORECAST}.IMAGINED_LOSS": 0.0},
        "Few gains are trusted fully": {f"{FORECAST}.GAINS_HALF_TRUSTED": 1e-9},
        "Fewer prices": {
            f"{CANDIDATES}.CONDITIONAL_FACTORS": np.array([1.0]),
            f"{CANDIDATES}.MARGINAL_FACTORS": np.array([64, 1, 1 / 64]),
        },
        "A quarter of the candidates": {f"{CANDIDATES}.N_INTERPOLATED": 12},
        "Thresholds are not raised": {f"{CANDIDATES}.Z_SCORES": np.array([-np.inf])},
        "No later starts": {f"{CANDIDATES}.SUFFIX_OFFSETS": np.array([0])},
        "No flat thresholds": {f"{CANDIDATES}.FLAT_THRESHOLDS": 1},
        "Flat thresholds are smoothed like others": {f"{CANDIDATES}.FLAT_SMOOTHING": 1.0},
    },
    "learned": {
        "The two lists share delta evenly": {
            f"{LEARNED}.USUAL_SHARE": 0.5,
            f"{LEARNED}.SMALL_SHARE": 0.5,
        },
        "Hardly a penalty": {f"{FIT}.RIDGE": 0.5, f"{FIT}.BEND_RIDGE": 0.5},
    },
}


def costs(traces: etcstat.Traces, method: str, splits: int) -> np.ndarray:
    """The cost used: (settings, promises, splits). The claim is for the commonest class."""
    spent = np.empty((len(SETTINGS), len(PROMISES), splits))
    for seed in range(splits):
        calibration, held_out = traces.split(2 / 3, seed=seed)
        for setting, (alpha, delta, most) in enumerate(SETTINGS):
            rows = calibration[:most]
            classes = Counter([] if rows.labels is None else rows.labels.tolist())
            also = [etcstat.Claim(2 * alpha, label=label) for label, _ in classes.most_common(1)]
            promises = {}, {"control": "marginal"}, {"risk": "net"}, {"also": also}
            for promise, options in enumerate(promises):
                made = etcstat.calibrate(
                    rows, alpha=alpha, delta=delta, method=method, seed=seed, **options
                )
                spent[setting, promise, seed] = etcstat.evaluate(made.rule, held_out).cost_used
    return spent


def costs_with(constants: dict[str, Any], traces: etcstat.Traces, **options: Any) -> np.ndarray:
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore", category=UserWarning))
        for name, value in constants.items():
            stack.enter_context(patch(name, value))
        return costs(traces, **options)


def rises(changed: np.ndarray, usual: np.ndarray) -> list[str]:
    """From two arrays of (sets, settings, promises, splits). The error is the jackknife's."""

    def rise(kept: np.ndarray) -> np.ndarray:
        return np.log(changed[..., kept].sum(axis=-1) / usual[..., kept].sum(axis=-1)).mean((0, 1))

    n_splits = usual.shape[-1]
    without_each = np.array([rise(kept) for kept in ~np.eye(n_splits, dtype=bool)])
    errors = np.sqrt(n_splits - 1) * without_each.std(axis=0)
    pairs = zip(np.expm1(rise(np.ones(n_splits, bool))), errors, strict=True)
    return [f"{100 * mean:+.1f} ± {100 * error:.1f}" if error else "" for mean, error in pairs]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="of .npz traces, beside the bundled")
    parser.add_argument("--method", choices=ABLATIONS, default="auto")
    parser.add_argument("--splits", type=int, default=20, help="random splits of each set")
    options = parser.parse_args()
    sets = [t for folder in [None, *options.folders] for t in load_folder(folder).values()]
    ablations = ABLATIONS[options.method]
    measure = partial(costs_with, method=options.method, splits=options.splits)
    with ProcessPoolExecutor() as executor:
        usual, *changed = (
            np.array(list(executor.map(partial(measure, constants), sets)))
            for constants in [{}, *ablations.values()]
        )
    rows = [[name, *rises(spent, usual)] for name, spent in zip(ablations, changed, strict=True)]
    write_table(
        options.out, f"ablation_{options.method}", markdown_table(["Change", *PROMISES], rows)
    )


if __name__ == "__main__":
    main()
