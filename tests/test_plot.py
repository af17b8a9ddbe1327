import io
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from etcstat import (
    Claim,
    StoppingRule,
    Traces,
    calibrate,
    certify,
    check_coverage,
    evaluate,
    frontier,
    plot,
    synthetic,
)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_accumulated_risk(fashion):
    rule = calibrate(fashion[:3000], alpha=0.05, risk="net").rule
    splits = [evaluate(rule, part) for part in fashion[3000:].split(0.5)]
    given = pyplot.subplots()[1]
    ax = plot.accumulated_risk({"both": splits, "one": splits[0]}, ax=given)
    assert ax is given
    assert legend(ax) == ["both", "one", "α = 0.05"]
    assert ax.get_ylabel() == "Accumulated net drop"
    steps, means = ax.lines[0].get_data()
    assert (steps[0], steps[-1]) == (rule.first_step, 28)
    assert means[-1] == pytest.approx((splits[0].risk + splits[1].risk) / 2)
    edges = [band.get_edgecolor()[0, :3].tolist() for band in ax.collections]
    assert edges == [list(to_rgb(line.get_color())) for line in ax.lines[:2]]


def test_frontier(fashion):
    curve = frontier(fashion[:2000])
    ax = plot.frontier(curve)
    assert legend(ax) == ["Certified rules", "Best fixed stopping step"]
    assert_array_equal(ax.lines[0].get_xydata(), [(c.alpha, c.cost_used) for c in curve])
    assert_array_equal(ax.lines[1].get_xydata(), np.array(curve.fixed_steps)[:, 1:])
    ax = plot.frontier({"some": curve, "few": frontier(fashion[:1]), "all": frontier(fashion)})
    assert legend(ax) == ["some", "few", "all", "Best fixed stopping step"]
    with pytest.raises(TypeError, match="not Certificate"):
        plot.frontier(curve[0])


def test_true_risks_of_frontiers_are_multiples_of_alpha():
    ax = plot.true_risks(check_coverage(synthetic.no_slack(), n=100, trials=5))
    assert (ax.lines[0].get_xdata()[0], legend(ax)[-1]) == (1, "α")
    assert ax.get_xlim()[1] > 1 > ax.get_xlim()[0] > 0.1


def test_claims(fashion):
    options = {"alpha": 0.1, "control": "marginal", "method": "single"}
    rule = calibrate(fashion[:5000], also=[Claim(0.2, label=6)], **options).rule
    result = evaluate(rule, fashion[5000:])
    ax = plot.claims(result)
    names = [label.get_text().split(" (")[0] for label in ax.get_yticklabels()]
    assert (names[:2], len(names), len(set(names))) == (["all", "class 6"], 11, 11)
    assert_allclose(ax.lines[0].get_xdata(), [result.risk, result.by_class[6].risk])
    assert [segment[0, 0] for segment in ax.collections[2].get_segments()] == [0.1, 0.2]
    assert legend(ax) == ["Claimed", "No claim", "Promised"]
    with pytest.raises(ValueError, match="no promise, classes or cohorts"):
        plot.claims(evaluate(StoppingRule([0] * 10), synthetic.no_slack_continuous()))


def test_thresholds_show_infinities_on_the_edges():
    line, never, always = plot.thresholds(StoppingRule([np.inf, 0.8, -np.inf, 0.3])).lines
    assert_array_equal(line.get_ydata(), [np.nan, 0.8, np.nan, np.nan])
    assert (list(never.get_xdata()), list(always.get_xdata())) == ([1], [3, 4])


def test_a_rule_without_infinities_keeps_its_room():
    left, right = pyplot.subplots(1, 2, layout="constrained")[1]
    plot.thresholds(StoppingRule([0.8, 0.3]), ax=right).figure.canvas.draw()
    assert left.get_position().width > 0.3


def test_halt_times():
    result = evaluate(StoppingRule([0.9] * 10), synthetic.well_calibrated())
    outline = plot.halt_times(result).patches[0].get_xy()
    assert_allclose(outline[1:21:2, 1], np.bincount(result.halt_times)[1:] / 10_000)


@pytest.mark.parametrize(("threshold", "rate"), [(0, "100.0%"), (np.inf, "0.0%")])
def test_true_risks_put_violations_right_of_alpha(threshold, rate):
    options = {"trials": 5, "calibrator": lambda _: StoppingRule([threshold] * 10)}
    ax = plot.true_risks(check_coverage(synthetic.no_slack(), n=5, alpha=0.1, **options))
    assert legend(ax) == [f"{rate} violations", "α = 0.1"]
    outline = ax.patches[0].get_xy()
    assert set(outline[outline[:, 1] == 5, 0] > 0.1) == {threshold == 0}


def test_bad_input_and_no_matplotlib(monkeypatch):
    with pytest.raises(TypeError, match="evaluations must be"):
        plot.accumulated_risk(StoppingRule([0.5]))
    monkeypatch.setitem(sys.modules, "matplotlib.ticker", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        plot.thresholds(StoppingRule([0.5]))


def test_names_in_a_legend_stay_text(fashion):
    result = evaluate(StoppingRule([0.9] * 28), fashion[:100])
    ax = plot.halt_times({"$x^$": result, "_baseline": result})
    ax.figure.savefig(io.BytesIO())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["$x^$", "_baseline"]


def test_no_band_is_drawn_at_a_step_that_few_splits_reach():
    traces = synthetic.no_slack(size=100)
    early, late = (StoppingRule([np.inf] * k + [0] * (10 - k)) for k in (0, 4))
    results = [evaluate(rule, traces) for rule in (early, late, late)]
    ax = plot.accumulated_risk(results)
    assert ax.lines[0].get_xdata()[0] == ax.collections[0].get_paths()[0].vertices[:, 0].min() == 5


def test_halts_follow_each_sequence_to_its_stop():
    scores = [[0.9, 0.1, 0.1], [0.2, 0.8, 0.9], [0.1, 0.2, 0.3]]
    traces = Traces.from_losses(scores, [[1, 0, 0], [1, 0, 0], [1, 1, 0]])
    ax = plot.halts([0.85, 0.7, 0], traces)
    *kept, kept_ends, lost, lost_end = (line.get_xydata().tolist() for line in ax.lines)
    assert kept == [[[1, 0.2], [2, 0.8]], [[1, 0.1], [2, 0.2], [3, 0.3]]]
    assert kept_ends == [[2, 0.8], [3, 0.3]]
    assert lost == lost_end == [[1, 0.9]]
    assert_array_equal(ax.patches[0].get_data().values, [0.85, 0.7])
    assert legend(ax) == ["Halt, no loss", "Halt, loss", "Threshold"]


@pytest.mark.parametrize("name", ["well_calibrated", "long_tailed_lengths", "no_slack"])
@pytest.mark.parametrize("method", ["auto", "learned"])
def test_halts_of_any_rule_are_those_that_evaluate_finds(name, method):
    traces = synthetic.by_name(name, size=2000)
    rule = calibrate(traces, alpha=0.1, method=method).rule
    ends = [line for line in plot.halts(rule, traces[:30]).lines if line.get_marker() != "None"]
    drawn = np.concatenate([line.get_xdata() for line in ends])
    assert sorted(drawn) == sorted(evaluate(rule, traces[:30]).halt_times)
    assert len(plot.halts(rule, traces).lines) <= 32


def test_a_line_is_named_only_by_what_tells_it_apart():
    def never(traces):
        return [np.inf] * 10

    study = {"n": 50, "alpha": 0.1, "trials": 1}
    results = [check_coverage(synthetic.no_slack(), calibrator=c, **study) for c in (never, None)]
    assert legend(plot.coverage(results, x="n"))[1:] == ["method = never", "method = auto"]


def test_a_function_is_drawn_without_a_promise():
    result = evaluate(lambda traces: [3] * len(traces), synthetic.well_calibrated(size=200))
    assert plot.accumulated_risk(result).lines[0].get_xydata()[0].tolist() == [3, result.gap]
    assert legend(plot.claims(result)) == ["No claim"]


def test_testing_ends_at_the_first_failure():
    traces = synthetic.well_calibrated(size=1000)
    certificate = certify([[bar] * 10 for bar in (0.9, 0.85, 0.7, 1)], traces, alpha=0.2)
    ax = plot.testing(certificate)
    _, passed, failed, level = ax.lines
    assert_allclose(passed.get_ydata(), [max(c.pvalue, 1e-12) for c in certificate.candidates[:2]])
    assert failed.get_xydata().tolist() == [[3, certificate.first_failed.pvalue]]
    assert (level.get_ydata()[0], legend(ax)) == (0.01, ["Passed", "Failed", "Level 0.01"])
    with pytest.raises(TypeError, match="not StoppingRule"):
        plot.testing(certificate.rule)


@pytest.mark.parametrize(("y", "bounds"), [("mean_risk", ["α = 0.2"]), ("time_used", [])])
def test_coverage_draws_any_outcome_with_its_error(y, bounds):
    traces = synthetic.well_calibrated(size=1000)
    results = [check_coverage(traces, n=n, alpha=0.2, trials=5) for n in (100, 300)]
    ax = plot.coverage({"ours": results}, x="n", y=y)
    line, _, (bars,) = ax.containers[0].lines
    assert list(line.get_ydata()) == [getattr(result, y) for result in results]
    heights = [np.ptp(segment[:, 1]) for segment in bars.get_segments()]
    assert_allclose(heights, [2 * 1.96 * getattr(result, f"{y}_error") for result in results])
    assert legend(ax) == [*bounds, "ours"]
    with pytest.raises(ValueError, match="y must be one of"):
        plot.coverage(results, x="n", y="power")


TRACES = synthetic.well_calibrated(size=1000)


SMALL = {"n": 100, "alpha": 0.1, "delta": 0.1, "trials": 20}


def test_a_grid_of_studies_is_a_frame_and_a_figure():
    results = [
        check_coverage(synthetic.no_slack(), method=method, **SMALL | {"n": n})
        for method in ("auto", "paper")
        for n in (300, 100)
    ]
    frame = pd.DataFrame([result.to_row() for result in results])
    ax = plot.coverage(results, x="n", ax=Figure().subplots())
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert sorted(names) == ["method = auto", "method = paper", "δ = 0.1"]
    drawn = ax.containers[1].lines[0].get_xydata()
    assert drawn.tolist() == frame.loc[[3, 2], ["n", "violation_rate"]].to_numpy().tolist()
    assert len(plot.coverage(results, x="method", ax=Figure().subplots()).containers) == 2
    with pytest.raises(ValueError, match="x must be one of 'n'"):
        plot.coverage(results, x="size")


@pytest.mark.parametrize(("x", "sizes"), [("n", (50, 100)), ("n", (50, 500)), ("method", (50,))])
def test_equal_outcomes_are_drawn_side_by_side(x, sizes):
    results = [check_coverage(TRACES, **SMALL | {"n": n, "trials": 2}) for n in sizes]
    ax = plot.coverage(dict.fromkeys("abc", results), x=x)
    ax.figure.canvas.draw()
    places = []
    for line, _, (bars,) in ax.containers:
        place = line.get_transform().transform(line.get_xydata())
        assert_allclose(bars.get_transform().transform(bars.get_segments()[0])[:, 0], place[0, 0])
        assert all(ax.bbox.padded(-4).contains(*one) for one in place)
        places.append(place[0, 0] * 72 / ax.figure.dpi)
    assert np.diff(places).min() > line.get_markersize()


def test_true_risks_are_not_divided_by_an_alpha_of_zero():
    result = check_coverage(synthetic.no_slack(), n=100, trials=5)
    ax = plot.true_risks(replace(result, alphas=np.zeros(5), true_risks=np.zeros(5)))
    assert ax.get_xlabel().endswith("less α")
    outline = ax.patches[0].get_xy()
    assert outline[outline[:, 1] == 5, 0].mean() < 0  # A risk of alpha is no violation.


def test_many_rules_share_one_entry_in_the_legend():
    ax = plot.thresholds({"trials": check_coverage(TRACES, **SMALL).rules}, ax=Figure().subplots())
    assert len(ax.get_legend().get_texts()) == len({line.get_color() for line in ax.lines}) == 1


def test_studies_that_differ_never_share_a_line():
    grids = [check_coverage(TRACES, **SMALL, grid=[value]) for value in (0.4, 0.9)]
    assert len(plot.coverage(grids, x="n", ax=Figure().subplots()).containers) == 2
    others = [check_coverage(part, **SMALL) for part in TRACES.split(0.5)]
    with pytest.raises(ValueError, match="pass a dict"):
        plot.coverage(others, x="n", ax=Figure().subplots())
