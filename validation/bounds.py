"""How often each upper bound misses the true risk, and how far above it the bound lies."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure

from etcstat import bounds
from validation.common import make_parser, markdown_table, write_figure, write_table

RISK, DELTA = 0.1, 0.1
SIZES = (30, 100, 300, 1000, 3000)
MARKERS = dict(zip(bounds.__all__, "v<os^>DP", strict=True))


class Shape(NamedTuple):
    """A law of losses whose mean is RISK."""

    title: str
    draw: Callable[[np.random.Generator, tuple[int, int]], np.ndarray]
    signed: bool = False
    whole: bool = False


SHAPES = (
    Shape("0 or 1", lambda rng, size: rng.choice([0.0, 1.0], size, p=[0.9, 0.1]), whole=True),
    Shape("Beta(2, 18)", lambda rng, size: rng.beta(2, 18, size)),
    Shape("1/11, with 1% of ones", lambda rng, size: rng.choice([1 / 11, 1], size, p=[0.99, 0.01])),
    Shape(
        "−1, 0 or 1, with 5% gains",
        lambda rng, size: rng.choice([-1.0, 0.0, 1.0], size, p=[0.05, 0.8, 0.15]),
        signed=True,
        whole=True,
    ),
    Shape("2 Beta(11, 9) − 1", lambda rng, size: 2 * rng.beta(11, 9, size) - 1, signed=True),
)


class Result(NamedTuple):
    """One bound on one shape, at each sample size."""

    coverages: list[float]
    widths: list[float]


def every_bound(
    losses: np.ndarray, shape: Shape, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Each bound that is made for this shape, on the sample in each row."""
    n = losses.shape[1]
    lost = np.maximum(losses, 0).sum(axis=1)
    gained = np.maximum(-losses, 0).sum(axis=1)
    squares = (losses**2).sum(axis=1)

    found = {"mixture": bounds.mixture(losses, DELTA, signed=shape.signed)}
    if shape.signed:
        found["adaptive"] = bounds.adaptive(lost, squares, n, DELTA, gain_sum=gained)
        found["wsr"] = 2 * bounds.wsr((losses + 1) / 2, DELTA, rng) - 1
    else:
        found["adaptive"] = bounds.adaptive(lost, squares, n, DELTA)
        found["wsr"] = bounds.wsr(losses, DELTA, rng)
        found["hoeffding_bentkus"] = bounds.hoeffding_bentkus(lost, n, DELTA)

    if shape.whole and shape.signed:
        counts, places = np.unique([lost, gained], axis=1, return_inverse=True)  # They are slow.
        for bound in bounds.unconditional, bounds.trinomial, bounds.betting:
            found[bound.__name__] = bound(*counts, n, DELTA)[places.ravel()]
    elif shape.whole:
        found["binomial"] = bounds.binomial(lost, n, DELTA)
    return found


def study(
    shape: Shape, sizes: list[int], trials: int, rng: np.random.Generator
) -> dict[str, Result]:
    results: dict[str, Result] = {}
    for n in sizes:
        for name, found in every_bound(shape.draw(rng, (trials, n)), shape, rng).items():
            result = results.setdefault(name, Result([], []))
            result.coverages.append(np.mean(found >= RISK))
            result.widths.append(np.mean(found - RISK))
    return results


def draw(studies: dict[str, dict[str, Result]], sizes: list[int], trials: int) -> Figure:
    figure, axes = pyplot.subplots(
        len(studies), 2, figsize=(8.4, 11), sharex=True, sharey="col", layout="constrained"
    )
    lines = {}
    for (left, right), (title, results) in zip(axes, studies.items(), strict=True):
        for place, (name, result) in enumerate(results.items()):
            look = {"color": f"C{list(MARKERS).index(name)}", "marker": MARKERS[name]}
            look |= {"markersize": 4, "linewidth": 1}
            coverages = np.array(result.coverages)
            errors = 2 * np.sqrt(coverages * (1 - coverages) / trials)
            aside = 1.1 ** (place - (len(results) - 1) / 2)  # So that no mark hides another.
            left.errorbar(np.multiply(sizes, aside), coverages, errors, linestyle="", **look)
            scaled = np.array(result.widths) * np.sqrt(sizes)
            (lines[name],) = right.plot(sizes, scaled, **look)
        left.axhline(1 - DELTA, color="black", linestyle="--", linewidth=1)
        left.set(title=title, ylabel="Coverage")
        right.set(title=title, ylabel="Mean width × √n")

    axes[0, 1].set_ylim(bottom=0)
    for ax in axes[-1]:
        ax.set(xscale="log", xlabel="Sample size n")
        ax.set_xticks(sizes, [f"{n:,}" for n in sizes])
        ax.minorticks_off()
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=4, frameon=False)
    return figure


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--trials", type=int, default=2000, help="samples of each shape and size")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, help="losses in a sample")
    options = parser.parse_args()
    sizes = sorted(options.sizes)
    if min(options.trials, *sizes) < 1:
        parser.error("--trials and --sizes must be at least 1.")

    rng = np.random.default_rng(0)
    studies = {shape.title: study(shape, sizes, options.trials, rng) for shape in SHAPES}
    write_figure(options.out, "bounds", draw(studies, sizes, options.trials))

    header = ["Losses", "Bound", "Least coverage", *(f"Width at {n:,}" for n in sizes)]
    rows = [
        [title, name, f"{min(result.coverages):.3f}", *(f"{one:.4f}" for one in result.widths)]
        for title, results in studies.items()
        for name, result in results.items()
    ]
    write_table(options.out, "bounds", markdown_table(header, rows))


if __name__ == "__main__":
    main()
