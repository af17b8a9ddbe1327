"""Every kind of file that `Traces.load` opens, and the advice for those that it does not."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zipfile

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal

from etcstat import Traces
from tests.helpers import SAMPLES

SAMPLE = SAMPLES / "traces.csv"
FRAME, EXPECTED = pd.read_csv(SAMPLE), Traces.load(SAMPLE)


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


ARRAYS = {name: getattr(EXPECTED, name) for name in ("confidence", "predictions", "labels")}
CONTENTS = {
    "CSV": SAMPLE.read_bytes(),
    "JSON": FRAME.to_json(orient="records").encode(),
    "Parquet": FRAME.assign(notes=[[1]] * 24).to_parquet(),
    "indexed Parquet": FRAME.astype({"label": "category"}).set_index(["id", "step"]).to_parquet(),
    "archive": written(lambda file: np.savez(file, **ARRAYS)),
}


def assert_is_sample(traces):
    for name, array in ARRAYS.items():
        assert_array_equal(getattr(traces, name), array)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("kind", CONTENTS)
def test_files_and_standard_input(kind, pack, tmp_path, monkeypatch):
    (tmp_path / "log").write_bytes(pack(CONTENTS[kind]))
    assert_is_sample(Traces.load(tmp_path / "log"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pack(CONTENTS[kind]))))
    assert_is_sample(Traces.load("-"))
    assert not sys.stdin.closed


def test_errors_name_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO(""))
    with pytest.raises(ValueError, match="standard input is empty"):
        Traces.load("-")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (written(lambda file: np.save(file, np.ones(3))), r"Traces\(np.load"),
        (gzip.compress(CONTENTS["CSV"])[:-9], "cut off"),
        (CONTENTS["Parquet"][:-9], "cut off"),
        (gzip.compress(b"a" * 4_000_001), "line is above the limit"),
    ],
    ids=["npy", "gzip", "Parquet", "long line"],
)
def test_refusals(content, cause, tmp_path):
    (tmp_path / "log").write_bytes(content)
    with pytest.raises(ValueError, match=f"log.*{cause}"):
        Traces.load(tmp_path / "log")


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        (gzip.compress(b"\n" * 10**6), "FREELY_UNPACKED_BYTES"),
        (gzip.compress(CONTENTS["CSV"]), "MAX_ARCHIVE_BYTES"),
        (CONTENTS["Parquet"], "MAX_ARCHIVE_BYTES"),
        (gzip.compress(CONTENTS["JSON"]), "MAX_JSON_BYTES"),
    ],
    ids=["ratio", "size", "Parquet", "JSON"],
)
def test_limits_hold_for_what_a_file_unpacks_to(content, limit, tmp_path, monkeypatch):
    monkeypatch.setattr(f"etcstat._base.limits.{limit}", 500)
    (tmp_path / "log").write_bytes(content)
    with pytest.raises(ValueError, match="the limit"):
        Traces.load(tmp_path / "log")


def test_the_code_in_the_message_opens_a_zip_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile("log.zip", "w") as archive:
        archive.write(SAMPLE, "log.csv")
    with pytest.raises(ValueError, match="zip archive") as caught:
        Traces.load("log.zip")
    code = re.search(r"Traces\.load.*\)", str(caught.value))[0]
    assert_is_sample(eval(code, {"Traces": Traces, "zipfile": zipfile, "path": "log.zip"}))


def test_parquet_without_pyarrow(tmp_path, monkeypatch):
    (tmp_path / "log").write_bytes(CONTENTS["Parquet"])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match=r"etcstat\[parquet\]"):
        Traces.load(tmp_path / "log")


@pytest.mark.parametrize("level", range(1, 10))
def test_every_level_of_bzip2(level, tmp_path):
    (tmp_path / "log").write_bytes(bz2.compress(CONTENTS["CSV"], level))
    assert_is_sample(Traces.load(tmp_path / "log"))


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_no_part_of_a_joined_file_is_lost_in_silence(module, tmp_path):
    middle = CONTENTS["CSV"].index(b"\n4,1") + 1
    first, second = map(module.compress, (CONTENTS["CSV"][:middle], CONTENTS["CSV"][middle:]))
    (tmp_path / "log").write_bytes(first + bytes(4 * (module is lzma)) + second)
    assert_is_sample(Traces.load(tmp_path / "log"))
    (tmp_path / "log").write_bytes(first + b"?" + second[1:])
    with pytest.raises(ValueError, match="damaged"):
        Traces.load(tmp_path / "log")


def test_the_code_in_the_message_opens_a_parquet_folder(tmp_path):
    FRAME.to_parquet(tmp_path / "log", partition_cols=["label"])
    with pytest.raises(IsADirectoryError) as caught:
        Traces.load(tmp_path / "log")
    code = re.search(r"Traces\.from_table.*\)", str(caught.value))[0]
    assert_is_sample(eval(code, {"Traces": Traces, "pyarrow": pyarrow, "path": tmp_path / "log"}))


def test_lists_of_accepted_answers_are_graded(tmp_path):
    frame = FRAME.assign(label=[[name, "pet"] for name in FRAME.label], prompt=[["Why?"]] * 24)
    frame.to_parquet(tmp_path / "log")
    with pytest.raises(ValueError, match=r"row 0 .* in a quality column, and leave this one out"):
        Traces.load(tmp_path / "log")
    grades = [row.prediction in row.label for row in frame.itertuples()]
    frame.assign(quality=grades).drop(columns="label").to_parquet(tmp_path / "log")
    assert_array_equal(Traces.load(tmp_path / "log").losses(), EXPECTED.losses())
