"""The studies' scripts run on the sets that were named, or refuse before they start."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib import pyplot

import etcstat
from validation import against_paper, chains, common, earliness, paper_experiment


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(*arguments):
        arguments = [*arguments, "--splits", 3, "--out", tmp_path / "out"]
        monkeypatch.setattr(sys, "argv", ["paper_experiment", *map(str, arguments)])
        paper_experiment.main()

    yield run
    pyplot.close("all")


def write_set(folder, name, text="1\t0.5\t0.25\n"):
    folder.mkdir(exist_ok=True)
    for part in "TRAIN", "TEST":
        (folder / f"{name}_{part}.tsv").write_text(text)


def test_an_unknown_set_is_refused_before_any_training(run, tmp_path, capsys):
    write_set(tmp_path / "Nested", "Nested")
    write_set(tmp_path, "Flat")
    with pytest.raises(SystemExit, match="no set 'Corp'"):
        run(tmp_path, "--sets", "Nested", "Flat", "Corp")
    assert "Training" not in capsys.readouterr().err


def test_sets_need_a_folder(run, capsys):
    with pytest.raises(SystemExit):
        run("--sets", "Crop")
    assert "give a folder" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "fault"), [("1\t0.5\tNaN\n", "missing values"), ("label\tx\n", "not UCR tables")]
)
def test_a_faulty_table_is_refused(run, tmp_path, text, fault):
    write_set(tmp_path, "Faulty", text)
    with pytest.raises(SystemExit, match=fault):
        run(tmp_path, "--sets", "Faulty")


def test_a_row_has_the_mean_and_its_standard_error_above_the_published_row(run, tmp_path, capsys):
    traces = etcstat.datasets.fashion_mnist()[:900]
    traces.save(tmp_path / "Crop.npz")
    run("--traces", tmp_path / "Crop.npz")
    results = common.held_out_results(traces, 3, alpha=0.1, control="marginal", method="paper")
    times = [result.time_used for result in results]
    cell = f"{np.mean(times):.3f} ± {np.std(times, ddof=1) / 3**0.5:.3f}"
    measured, published = capsys.readouterr().out.splitlines()[2:4]
    assert measured.startswith(f"| Crop | marginal | etcstat | {cell} |")
    assert published.startswith("| Crop | marginal | published | 0.580 |")


def test_the_other_studies_refuse_an_unknown_set_too(tmp_path):
    for name in "first", "second":
        etcstat.datasets.fashion_mnist()[:50].save(tmp_path / f"{name}.npz")
    assert list(common.load_folder(tmp_path, ["second"])) == ["second"]
    for folder in None, tmp_path:
        with pytest.raises(SystemExit, match="no set 'third'"):
            common.load_folder(folder, ["third"])


@pytest.mark.parametrize("grades", [{}, {"labels": [1, 0]}, {"quality": [[0, 1, 1], [1, 1, 1]]}])
def test_a_cascade_keeps_its_losses_and_groups_and_pays_for_each_model_alone(grades):
    make = etcstat.Traces.from_quality if "quality" in grades else etcstat.Traces
    traces = make(
        [[0.2, 0.6, 0.9], [0.7, 0.8, 0.9]],
        predictions=[[0, 1, 1], [0, 0, 1 - bool(grades)]],
        groups=["a", "b"],
        cost=[1, 5, 25],
        **grades,
    )
    cascade = earliness.with_cascades({"Models": traces}, ["Models"])["Models"]
    assert cascade.probe_cost.tolist() == [1, 4, 20]
    assert cascade.groups.tolist() == ["a", "b"]
    assert cascade.losses().tolist() == traces.losses().tolist()


@pytest.mark.parametrize("name", ["Unknown", "Fashion-MNIST"])
def test_a_cascade_must_be_a_set_with_a_cost(name):
    with pytest.raises(SystemExit, match=f"--cascades: '{name}'"):
        earliness.with_cascades(common.load_folder(None), [name])


def test_shares_of_the_papers_cost_are_averaged_geometrically():
    default = np.array([[0.1, 0.2, 0.4], [0.4, 0.2, 0.1]])
    paper = np.array([[0.8, 0.8, 0.8], [0.2, 0.2, 0.2]])
    assert against_paper.table(["A", "B"], default, paper).splitlines()[2:] == [
        "| A | 0.10 ÷ 0.80 | 0.20 ÷ 0.80 | 0.40 ÷ 0.80 | 0.25 |",
        "| B | 0.40 ÷ 0.20 | 0.20 ÷ 0.20 | 0.10 ÷ 0.20 | 1.00 |",
        "| Geometric mean | 0.50 | 0.50 | 0.50 | 0.50 |",
    ]


def test_idle_splits_are_counted_and_lower_the_mean_saving():
    results = [SimpleNamespace(cost_used=cost, risk=0.04 * (cost < 1)) for cost in (1, 0.6, 0.2)]
    assert chains.cells(results) == ["40.0% ± 23.1%", "1 of 3", "0.027"]
