"""The .npz file of traces."""

import io
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from etcstat import Traces, synthetic
from tests.helpers import SAMPLES

V2 = SAMPLES / "v2"
PLAIN = {"confidence": np.ones((2, 3)), "predictions": np.ones((2, 3), int), "labels": np.ones(2)}


def assert_same(first, second):
    for name in ("confidence", "predictions", "labels", "lengths", "groups", "cost", "binary"):
        assert_array_equal(getattr(first, name), getattr(second, name), strict=True)
    for name in ("unlabelled", "quality", "cohorts", "ids", "_asked"):
        assert_array_equal(getattr(first, name), getattr(second, name), strict=True)
    assert (first.score, first.step_names) == (second.score, second.step_names)
    assert_array_equal(first.losses(), second.losses())


@pytest.mark.parametrize(
    "traces",
    [
        Traces(
            [[0.1, 0.2], [0.3]], [["é", "b"], ["b"]], ["b", "b"], groups=["x", "y"], cost=[1, 3]
        ),
        Traces.from_probabilities(np.full((2, 3, 2), 0.5), score="margin"),
        Traces.from_losses([[0.1, 0.2]], [[True, False]]),
        Traces.from_losses([[0.1, 0.2]], [[1.0, 0.0]]),
        Traces.from_table(
            {"id": [1, 1], "step": [3, 6], "confidence": [0, 1], "prediction": [0, 1]}
        ),
    ],
)
@pytest.mark.parametrize("name", ["traces.npz", "no-suffix"])
def test_round_trip(traces, name, tmp_path):
    traces.save(tmp_path / name)
    assert_same(Traces.load(tmp_path / name), traces)


@pytest.mark.parametrize(
    "traces",
    [
        Traces.from_quality([[0.1, 0.2]], [[False, True]], predictions=[[3, 4]]),
        Traces.from_quality([[0.1, 0.2]], [[0.0, 1.0]]),
        Traces([[0.1, 0.2]], [[1, 2]], cohorts=["north"]),
        Traces([[0.1, 0.2]] * 2, [[1, 2]] * 2, [2, None]),
        Traces([[0.1, 0.2]], [[None, "a"]], ["a"]),
        Traces([[0.1, 0.2, 0.3]], [[10**30, None, 2]], [2]),
        Traces(np.ones((500, 2)), [["é" * 20_000, "a"]] + [["a", "a"]] * 499),
    ],
)
def test_grades_blanks_and_large_values_come_back(traces, tmp_path):
    traces.save(tmp_path / "traces.npz")
    assert_same(Traces.load(tmp_path / "traces.npz"), traces)


def test_the_sample_of_version_2():
    traces = Traces.load(V2 / "traces.npz")
    assert traces.predictions.tolist() == [[-np.inf, 10**30, 4], [7, 9, 9]]
    assert (traces.unlabelled.tolist(), traces.cohorts.tolist()) == ([False, True], ["é", "b"])
    assert traces.losses().tolist() == [[1, 1, 0], [1, 0, 0]]
    graded = Traces.load(V2 / "quality.npz")
    assert (graded.losses("net").tolist(), graded.binary) == ([[0.5, -0.25, 0]], False)


@pytest.mark.parametrize(
    ("name", "field"), [("y_true", "labels"), ("patient_age", "groups"), ("seq_lens", "lengths")]
)
def test_an_unused_array_that_seems_meant(name, field, tmp_path):
    arrays = {key: value for key, value in PLAIN.items() if key != field}
    np.savez(tmp_path / "near.npz", **arrays, **{name: np.ones(2)})
    with pytest.warns(UserWarning, match=f"'{name}' is that array, save it as '{field}'"):
        Traces.load(tmp_path / "near.npz")


@pytest.mark.parametrize("ids", [np.ones((2, 3), int), np.array([{}, {}]), np.ones(2)])
def test_names_that_mean_something_else_in_ones_own_archive(ids, tmp_path):
    np.savez(tmp_path / "own.npz", **PLAIN, ids=ids, model=np.ones(4), score=np.ones(2))
    assert_same(Traces.load(tmp_path / "own.npz"), Traces(**PLAIN))


def test_a_plain_archive_loads(tmp_path):
    np.savez(tmp_path / "plain.npz", **PLAIN, notes=np.arange(3))
    assert_same(Traces.load(tmp_path / "plain.npz"), Traces(**PLAIN))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (PLAIN | {"etcstat_version": 7}, "Upgrade etcstat"),
        (PLAIN | {"labels": np.array([1, None])}, "pickled"),
        (PLAIN | {"group": np.ones(2)}, "Name it 'groups'"),
        (PLAIN | {"predictions_values": np.frombuffer(b"[0]", np.uint8)}, "outside the list"),
        ({"confidence": np.ones((2, 3))}, "needs arrays named"),
    ],
)
def test_refused_archives(arrays, cause, tmp_path):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(ValueError, match=rf"bad\.npz.*{cause}"):
        Traces.load(tmp_path / "bad.npz")


@pytest.mark.parametrize(
    ("shape", "cause"), [((10**9, 1000), "limit"), ((10**6, 100), "claims more data")]
)
def test_an_archive_that_claims_a_huge_array(shape, cause, tmp_path):
    header = io.BytesIO()
    description = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, description)
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        for name in PLAIN:
            archive.writestr(f"{name}.npy", header.getvalue())
    with pytest.raises(ValueError, match=cause):
        Traces.load(tmp_path / "huge.npz")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path, traces = tmp_path_factory.mktemp("archive") / "traces.npz", synthetic.grouped(size=400)
    traces.save(path)
    return traces, path, path.read_bytes()


@settings(max_examples=400)
@given(st.integers(-700, 3000), st.integers(1, 255), st.booleans())
def test_damage_is_refused_or_harmless(saved, place, flip, truncate):
    traces, path, content = saved
    damaged = bytearray(content)
    damaged[place % len(content)] ^= flip
    path.write_bytes(content[: place % len(content)] if truncate else damaged)
    try:
        loaded = Traces.load(path)
    except ValueError as error:
        assert "traces.npz" in str(error)  # noqa: PT017
    else:
        assert_same(loaded, traces)


@pytest.mark.parametrize(
    ("extra", "said"),
    [
        ({"quality": np.linspace(0, 1, 8)}, "quality is not read"),
        ({"quality": np.arange(16).reshape(8, 2)}, "quality is not read"),
        ({"quality": np.array([{}])}, "quality is not read"),
        ({"weights": np.ones(8)}, "count alike"),
    ],
)
def test_arrays_that_are_left_unread(extra, said, tmp_path):
    np.savez(tmp_path / "log.npz", confidence=np.ones((8, 2)), predictions=np.eye(8, 2), **extra)
    with pytest.warns(UserWarning, match=said):
        assert Traces.load(tmp_path / "log.npz").quality is None
