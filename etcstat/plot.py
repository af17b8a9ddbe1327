"""Figures. Each function draws on `ax`, or on a new figure, and returns the axes.

To compare several results, pass a dict from the legend's labels to them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from etcstat._base.checks import check_choice, check_share, check_type
from etcstat._checks.fit import check_rule_fits
from etcstat._data.record import evenly_spaced
from etcstat._guarantee.losses import losses_at
from etcstat._guarantee.risks import LABELS, risk_of
from etcstat._guarantee.sample import Sample
from etcstat._text.layout import percent
from etcstat._text.promises import members_in_words, risk_in_words
from etcstat.certificate import Certificate
from etcstat.coverage import OPTIONS, SETTINGS, Coverage
from etcstat.evaluation import Evaluation
from etcstat.frontiers import Frontier
from etcstat.rule import StoppingRule, as_rule
from etcstat.traces import Traces

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

__all__ = [
    "accumulated_risk",
    "claims",
    "coverage",
    "frontier",
    "halt_times",
    "halts",
    "testing",
    "thresholds",
    "true_risks",
]

_MOST_UNCLAIMED = 25
_MOST_SEQUENCES = 30
_LEAST_PVALUE = 1e-12  # Smaller ones would leave no room on the axis for those near the level.
_DASHED: Any = {"color": "black", "linestyle": "--", "linewidth": 1}
_MARKERS = "os^Dv"
_MARK_POINTS, _ALL_MARKS_POINTS = 8, 32  # The width for one mark, and the most for those at one x.
_COLUMN_LABELS = {
    "alpha": "α",
    "delta": "δ",
    "violation_rate": "Share of calibrations that are false",
    "certain_rate": "Share of calibrations that are certainly false",
    "possible_rate": "Share of calibrations that may be false",
    "mean_risk": "Mean true risk",
    "time_used": "Share of the input read",
    "cost_used": "Share of the cost",
    "never_stops": "Share of rules that never stop early",
}
_UNSEEN = "\u200b"

Evaluations: TypeAlias = Evaluation | Iterable[Evaluation]
Rules: TypeAlias = StoppingRule | Iterable[StoppingRule]
Coverages: TypeAlias = Coverage | Iterable[Coverage]


def accumulated_risk(
    evaluations: Evaluations | Mapping[str, Evaluations],
    *,
    alpha: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The risk among the sequences stopped by each step, with `alpha` marked.

    One evaluation is drawn with its confidence interval. A list of them, one for each split, is
    drawn as their mean and a band from the 10th to the 90th percentile, at the steps by which at
    least half of them have a halt. `alpha` is by default the one that the rules promise.
    """
    series = _series(evaluations, "evaluations", Evaluation)
    everything = [result for results in series.values() for result in results]
    promised = {one.rule.promise.alpha for one in everything if one.rule and one.rule.promise}
    alphas = promised if alpha is None else {check_share(alpha, "alpha", allow_zero=True)}
    ax = _axes(ax, steps_on_x=True)
    for label, results in series.items():
        risks = _stacked([result.accumulated_risk for result in results])
        steps = np.flatnonzero(np.isnan(risks).mean(axis=0) <= 0.5)
        if len(results) == 1:
            low, high = (end[steps] for end in results[0].accumulated_risk_interval)
        else:
            low, high = np.nanpercentile(risks[:, steps], [10, 90], axis=0)
        (line,) = ax.plot(steps + 1, np.nanmean(risks[:, steps], axis=0), marker=".", label=label)
        color: Any = line.get_color()
        # An edge shows where a band runs under another.
        ax.fill_between(steps + 1, low, high, facecolor=(color, 0.15), edgecolor=(color, 0.5))
    for value in sorted(alphas):
        ax.axhline(value, label=f"α = {value:g}", **_DASHED)
    return _finish(ax, "Step", f"Accumulated {_risk_label(r.risk_name for r in everything)}")


def claims(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """The risk of each claim against its promise, above that of the other classes and cohorts.

    Each has its own confidence interval. A conditional claim is drawn at its worst step. Of many
    classes and cohorts without a claim, the 25 whose intervals start highest are drawn.
    """
    check_type(evaluation, "evaluation", Evaluation)
    promise, kind = evaluation.rule.promise if evaluation.rule else None, evaluation.risk_name
    promised = () if promise is None else promise.claims
    claimed = []
    for claim, estimate in zip(promised, evaluation.by_claim, strict=True):
        name = members_in_words(claim).removeprefix(" of ").removeprefix(" in ") or "all"
        name += "" if claim.risk == kind else f", {risk_in_words(claim)}"
        claimed.append((name + (f", by step {estimate.step}" if estimate.step else ""), estimate))
    covered = {(claim.label, claim.cohort) for claim in promised if claim.risk == kind}
    rest = [
        *((f"class {c!r}", e) for c, e in evaluation.by_class.items() if (c, None) not in covered),
        *(
            (f"cohort {c!r}", e)
            for c, e in evaluation.by_cohort.items()
            if (None, c) not in covered
        ),
    ]
    rest = sorted(rest, key=lambda row: -row[1].interval.low)[:_MOST_UNCLAIMED]
    rows = claimed + sorted(rest, key=lambda row: -row[1].risk)
    if not rows:
        raise ValueError(
            "evaluation has no promise, classes or cohorts to draw. Evaluate a calibrated rule, "
            "or traces with labels or cohorts."
        )

    is_new, ax = ax is None, _axes(ax, steps_on_x=False)
    if is_new:
        ax.figure.set(figheight=1.5 + 0.25 * len(rows))
    places = np.arange(len(rows))
    risks, lows, highs = np.array([(one.risk, *one.interval) for _, one in rows]).T
    is_claimed = places < len(claimed)
    for part, color, label in (is_claimed, "C0", "Claimed"), (~is_claimed, "gray", "No claim"):
        if part.any():
            ax.hlines(places[part], lows[part], highs[part], color=color)
            ax.plot(risks[part], places[part], "o", color=color, label=label)
    if promised:
        alphas, at = [claim.alpha for claim in promised], places[is_claimed]
        ax.vlines(alphas, at - 0.4, at + 0.4, color="black", label="Promised")
    if promise is not None and promise.risk == kind and rest:
        ax.vlines(promise.alpha, len(claimed) - 0.4, len(rows) - 0.6, "black", "dotted")
    names = [f"{name:.40} ({one.n_sequences:,})" for name, one in rows]
    ax.set_yticks(places, names, parse_math=False)  # A class may be named with dollar signs.
    ax.set_ylim(len(rows) - 0.4, -0.6)
    label = _risk_label([kind, *(claim.risk for claim in promised)]).capitalize()
    ax.set(
        xlabel=f"{label}, with {percent(evaluation.level, down=True)} intervals",
        ylabel="Sequences (number)",
    )
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)  # Clear of the rows.
    return ax


def frontier(frontiers: Frontier | Mapping[str, Frontier], *, ax: Axes | None = None) -> Axes:
    """The share of the cost at each promised alpha, beside that of the best fixed stopping step.

    The fixed steps are certified on the same traces, with the same delta, control and claims.
    Between two points only the more careful one is certified, so both curves are staircases.
    """
    from_label = frontiers if isinstance(frontiers, Mapping) else {"Certified rules": frontiers}
    if not from_label:
        raise ValueError("frontiers is empty. Pass at least one Frontier.")
    for curve in from_label.values():
        if not isinstance(curve, Frontier):
            raise TypeError(
                f"frontiers must be a result of etcstat.frontier, or a dict of them, not "
                f"{type(curve).__name__}."
            )
    ax, rivals = _axes(ax, steps_on_x=False), {}
    for label, curve in from_label.items():
        alphas, costs = zip(*((point.alpha, point.cost_used) for point in curve), strict=True)
        (line,) = ax.step(
            alphas, costs, where="post", marker="o", markersize=4, label=_shown(label)
        )
        rivals[curve.fixed_steps] = line.get_color()
    for index, (steps, color) in enumerate(rivals.items()):
        if steps:
            _, alphas, costs = zip(*steps, strict=True)
            label = "_" * index + "Best fixed stopping step"  # A legend skips "_...".
            color = color if len(rivals) > 1 else "gray"
            ax.step(alphas, costs, "--", where="post", marker=".", color=color, label=label)
    if all(point.alpha > 0 for curve in from_label.values() for point in curve):
        ax.set_xscale("log")
    ax.set_ylim(0, 1.02)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.grid(alpha=0.3)
    risk = _risk_label(curve[0].risk for curve in from_label.values())
    return _finish(ax, f"Promised {risk}, α", "Share of the cost")


def thresholds(rules: Rules | Mapping[str, Rules], *, ax: Axes | None = None) -> Axes:
    """The threshold at each step.

    A triangle on the top edge means that no sequence stops there, and one on the bottom edge that
    all do. A list of rules, such as those of a study, shares one colour.
    """
    series = _series(rules, "rules", StoppingRule)
    kinds = {rule.scorer is None for members in series.values() for rule in members}
    if len(kinds) > 1:
        raise ValueError(
            "rules mixes learned and plain rules, whose thresholds are on different scales. "
            "Draw them on separate axes, or compare their evaluations with halt_times."
        )
    ax = _axes(ax, steps_on_x=True)
    for label, members in series.items():
        look: Any = {"label": label, "alpha": max(len(members) ** -0.5, 0.15)}
        for rule in members:
            values = rule.thresholds.copy()
            if not rule.open_ended:
                values[-1] = -np.inf
            steps, finite = np.arange(1, len(values) + 1), np.isfinite(values)
            (line,) = ax.plot(steps, np.where(finite, values, np.nan), marker=".", **look)
            look |= {"label": None, "color": line.get_color()}
            for infinity, edge, marker in ((np.inf, 1, "^"), (-np.inf, 0, "v")):
                at = steps[values == infinity]
                style: Any = {"color": line.get_color(), "transform": ax.get_xaxis_transform()}
                # An empty, unclipped line would make the layout shrink the axes to nothing.
                ax.plot(at, [edge] * len(at), marker, clip_on=False, in_layout=False, **style)
    return _finish(ax, "Step", "Threshold" if kinds == {True} else "Threshold on the learned score")


def halt_times(
    evaluations: Evaluations | Mapping[str, Evaluations], *, ax: Axes | None = None
) -> Axes:
    """The share of the sequences that stop at each step. A list of evaluations is pooled."""
    series = _series(evaluations, "evaluations", Evaluation)
    ax = _axes(ax, steps_on_x=True)
    for label, results in series.items():
        times = np.concatenate([result.halt_times for result in results])
        edges = np.arange(max(len(result.accumulated_risk) for result in results) + 1) + 0.5
        ax.hist(times, edges.tolist(), density=True, histtype="stepfilled", alpha=0.5, label=label)
    return _finish(ax, "Halt time", "Share of sequences")


def halts(rule: StoppingRule | ArrayLike, traces: Traces, *, ax: Axes | None = None) -> Axes:
    """The scores of some sequences, each on its way to the threshold at which it stops.

    A cross marks a halt with a loss, of the kind that the rule promises. Of more than 30 sequences,
    30 are drawn. To choose them, pass ``traces[rows]``.
    """
    check_type(traces, "traces", Traces)
    rule = as_rule(rule, traces, "rule")
    traces = traces[evenly_spaced(len(traces), _MOST_SEQUENCES)]
    bars, sample = check_rule_fits(rule, traces), Sample.of(traces).scored_by(rule.scorer)
    scores, times = sample.record.confidence, sample.halt_times(bars)
    risk = risk_of(traces, rule.promise.risk if rule.promise else None).name
    is_lost, steps = losses_at(traces, risk, times) > 0, np.arange(1, traces.n_steps + 1)
    ax = _axes(ax, steps_on_x=True)
    for chosen, color, marker, label in (
        (~is_lost, "C0", "o", "no loss"),
        (is_lost, "C3", "X", "loss"),
    ):
        rows = np.flatnonzero(chosen)
        for row in rows:
            ax.plot(steps[: times[row]], scores[row, : times[row]], color=color, alpha=0.4, lw=1)
        if len(rows):
            ends = scores[rows, times[rows] - 1]
            ax.plot(times[rows], ends, marker, color=color, label=f"Halt, {label}")
    bars = np.where(np.isfinite(bars), bars, np.nan)[: None if rule.open_ended else -1]
    ax.stairs(bars, np.arange(len(bars) + 1) + 0.5, baseline=None, color="black", label="Threshold")
    return _finish(ax, "Step", "Confidence" if rule.scorer is None else "Learned score")


def testing(certificate: Certificate, *, ax: Axes | None = None) -> Axes:  # noqa: PT028
    """The p-value of each of `certificate.candidates`, in the order of testing, and their level.

    Testing ends at the first above the level. P-values below 1e-12 are drawn at that.
    """
    if not isinstance(certificate, Certificate):
        raise TypeError(
            f"certificate must be a result of etcstat.calibrate, not {type(certificate).__name__}."
        )
    if not (candidates := certificate.candidates):
        raise ValueError("certificate has no candidate to draw. Print it to see why.")
    pvalues, level = np.array([one.pvalue for one in candidates]), candidates[0].level
    places, shown = np.arange(1, len(pvalues) + 1), np.maximum(pvalues, _LEAST_PVALUE)
    ax = _axes(ax, steps_on_x=True)
    ax.semilogy(places, shown, color="gray", linewidth=1)
    for chosen, style, label in (
        (pvalues <= level, "C0o", "Passed"),
        (pvalues > level, "C3X", "Failed"),
    ):
        if chosen.any():
            ax.plot(places[chosen], shown[chosen], style, label=label)
    ax.axhline(level, label=f"Level {level:.3g}", **_DASHED)
    return _finish(ax, "Candidate, in the order of testing", "Largest p-value")


def true_risks(coverages: Coverage | Mapping[str, Coverage], *, ax: Axes | None = None) -> Axes:
    """A histogram of each trial's true risk. Those to the right of alpha are violations.

    Where rules were held to their own alphas, the risks are drawn as multiples of those, or less
    those if any is 0.
    """
    series = _series(coverages, "coverages", Coverage)
    labelled = [(label, result) for label, results in series.items() for result in results]
    results = [result for _, result in labelled]
    if not any(result.own_alphas for result in results):
        drawn = [result.true_risks for result in results]
        marks = {result.promise.alpha: f"α = {result.promise.alpha:g}" for result in results}
        unit = ""
    elif all(result.alphas.all() for result in results):
        drawn = [result.true_risks / result.alphas for result in results]
        marks = {1.0: "α"}
        unit = ", as a multiple of α"
    else:
        drawn = [result.true_risks - result.alphas for result in results]
        marks = {0.0: "α"}
        unit = ", less α"
    # An edge at alpha keeps violations out of the bar to its left.
    risks, alpha = np.concatenate(drawn), next(iter(marks))
    width = (np.ptp([*risks, alpha]) or alpha or 1) / 50
    ends = np.floor((risks.min() - alpha) / width) - 1, np.ceil((risks.max() - alpha) / width) + 1
    edges = (alpha + width * (np.arange(*ends) + 1e-6)).tolist()
    ax = _axes(ax, steps_on_x=False)
    for (label, result), values in zip(labelled, drawn, strict=True):
        rate = f"{result.violation_rate:.1%} violations"
        name = rate if label is None else f"{label}: {rate}"
        ax.hist(values, edges, histtype="stepfilled", alpha=0.5, label=name)
    for value, name in sorted(marks.items()):
        ax.axvline(value, label=name, **_DASHED)
    ax.locator_params(axis="y", integer=True)
    promises = [result.promise for result in results]
    worst = " at the worst step" if any(p.control == "conditional" for p in promises) else ""
    return _finish(ax, f"True {_risk_label(p.risk for p in promises)}{worst}{unit}", "Trials")


def coverage(
    results: Coverages | Mapping[str, Coverages],
    *,
    x: str,
    y: str = "violation_rate",
    ax: Axes | None = None,
) -> Axes:
    """One outcome of many studies against one setting, with 95% intervals where it has them.

    By default it is the violation rate, beside delta. "mean_risk" is drawn beside alpha, and
    "time_used" shows the power.

    `x` and `y` are keys of `Coverage.to_row`. Studies that differ in another setting, such as the
    method, get a line each. A study does not record its populations, or what a function does, so
    pass a dict of names to tell those apart. The lines are set a little apart along `x`, so that
    no mark hides another.
    """
    series = _series(results, "results", Coverage)
    rows = {label: [result.to_row() for result in members] for label, members in series.items()}
    everything = [row for members in rows.values() for row in members]
    columns = [key for key in everything[0] if all(row.get(key) is not None for row in everything)]
    check_choice(x, "x", columns)
    check_choice(y, "y", columns)
    ax, lines = _axes(ax, steps_on_x=False), defaultdict(list)
    for label, members in rows.items():
        others = [key for key in (*SETTINGS, *OPTIONS) if key not in (x, "seed", "trials")]
        varied = _telling_apart(members, others)
        for row in members:
            names = [label, *(f"{key} = {row.get(key)}" for key in varied)]
            lines[", ".join(str(name) for name in names if name is not None)].append(row)
    spacing = min(_MARK_POINTS, _ALL_MARKS_POINTS / len(lines))
    shifts = spacing * (np.arange(len(lines)) - (len(lines) - 1) / 2)
    for (label, members), shift, marker in zip(lines.items(), shifts, cycle(_MARKERS)):
        seeded = [
            (row[x], row["seed"], row["trials"]) for row in members if row["seed"] is not None
        ]
        if len(set(seeded)) < len(seeded):
            raise ValueError(
                f"results has studies with the same {x} and the same settings, which would lie on "
                "one line. If their populations or functions differ, pass a dict that names each "
                "list of studies."
            )
        places, values = _columns(members, x, y)
        errors = None
        if y == "violation_rate":
            errors = np.abs(np.array(_columns(members, x, "low", "high")[1:]) - values)
        elif f"{y}_error" in columns:
            errors = 1.96 * _columns(members, x, f"{y}_error")[1]
        style = f"{marker}-" if places.dtype.kind in "iuf" else marker
        drawn = ax.errorbar(places, values, errors, fmt=style, capsize=3, label=label or None)
        _move_right(ax, drawn.get_children(), shift)
    bound = {"violation_rate": "delta", "mean_risk": "alpha"}.get(y, "")
    if bound == x:
        ax.plot(*_columns(everything, x, x), label=_COLUMN_LABELS[x], **_DASHED)
    elif bound in columns:
        for value in sorted({row[bound] for row in everything}):
            ax.axhline(value, label=f"{_COLUMN_LABELS[bound]} = {value:g}", **_DASHED)
    if x == "n" and (sizes := _columns(everything, x)[0])[-1] >= 10 * sizes[0]:
        ax.set_xscale("log")
        ax.set_xticks(np.unique(sizes), [f"{size:,}" for size in np.unique(sizes)])
        ax.minorticks_off()
    ax.margins(x=0.1, y=0.05)
    if y == "violation_rate":
        ax.set_ylim(bottom=-0.03 * ax.get_ylim()[1])  # A mark at 0 stays whole.
    return _finish(ax, _COLUMN_LABELS.get(x, x), _COLUMN_LABELS.get(y, y))


def _move_right(ax: Axes, artists: Iterable[Any], points: float) -> None:
    """On the page only, so it works on any scale, and the artists keep their data."""
    from matplotlib.transforms import ScaledTranslation

    shift = ScaledTranslation(points / 72, 0, ax.figure.dpi_scale_trans)
    for artist in artists:
        artist.set_transform(ax.transData + shift)


def _telling_apart(rows: list[dict[str, Any]], keys: list[str]) -> list[str]:
    """The keys that split the rows further than those before them do."""
    kept, n_kinds = list[str](), 1
    for key in keys:
        if (found := len({tuple(map(row.get, [*kept, key])) for row in rows})) > n_kinds:
            kept, n_kinds = [*kept, key], found
    return kept


def _columns(rows: list[dict[str, Any]], *keys: str) -> list[Any]:
    """In the order of the first."""
    ordered = sorted(rows, key=lambda row: row[keys[0]])
    return [np.array([row[key] for row in ordered]) for key in keys]


def _series(given: Any, name: str, kind: type) -> dict[str | None, list[Any]]:
    """A list of results for each label."""
    labelled = given if isinstance(given, Mapping) else {None: given}
    series = {
        _shown(label): list(value) if isinstance(value, Iterable) else [value]
        for label, value in labelled.items()
    }
    if not series or not all(series.values()):
        raise ValueError(f"{name} is empty. Pass at least one {kind.__name__} for each label.")
    for results in series.values():
        for result in results:
            check_type(result, name, kind)
    return series


def _shown(label: Any) -> Any:
    """A legend would skip a name that starts with an underscore."""
    return f"{_UNSEEN}{label}" if str(label).startswith("_") else label


def _stacked(risks: list[Any]) -> Any:
    """One row for each split. Past a split's last step, its accumulated risk stays as it is."""
    width = max(map(len, risks))
    return np.array([np.pad(row, (0, width - len(row)), mode="edge") for row in risks])


def _risk_label(names: Iterable[Any]) -> str:
    labels = {LABELS[name] for name in names}
    return labels.pop() if len(labels) == 1 else "risk"


def _axes(ax: Axes | None, *, steps_on_x: bool) -> Axes:
    try:
        from matplotlib.ticker import MaxNLocator
    except ImportError:
        raise ImportError("etcstat.plot needs Matplotlib: pip install matplotlib.") from None
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    if steps_on_x:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    return ax


def _finish(ax: Axes, x_label: str, y_label: str) -> Axes:
    ax.set(xlabel=x_label, ylabel=y_label)
    if ax.get_legend_handles_labels()[0]:
        for text in ax.legend().get_texts():  # A name may hold dollar signs.
            text.set(text=text.get_text().removeprefix(_UNSEEN), parse_math=False)
    return ax
