"""CSV, TSV and JSON Lines, as people save them and as accidents leave them."""

import csv
import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from etcstat._data.names import is_missing
from etcstat._files.readers import read_text
from etcstat._files.roles import Roles
from etcstat._files.tables import assemble
from tests.helpers import SAMPLES

CSV = (SAMPLES / "traces.csv").read_text(encoding="utf-8")
JSONL = (SAMPLES / "traces.jsonl").read_text(encoding="utf-8")
HEADER, BODY = CSV.split("\n", 1)
FRAME = pd.read_csv(SAMPLES / "traces.csv")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "traces.txt"

    def read(content, columns=None, progress=True, encoding=None):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        roles = Roles(columns)
        with open(path, "rb") as file:
            return assemble(read_text(file, roles, str(path), encoding, progress=progress), roles)

    return read


def one_step(delimiter="\t", **columns):
    """A file with a one-step sequence for each cell of the given columns."""
    n = len(next(iter(columns.values())))
    defaults = {"id": range(n), "step": [1] * n, "confidence": [1] * n}
    columns = defaults | ({} if "loss" in columns else {"prediction": ["a"] * n}) | columns
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def assert_is_sample(arrays):
    for key, column in (
        ("confidence", "confidence"),
        ("predictions", "prediction"),
        ("cost", "cost"),
    ):
        assert arrays[key].tolist() == FRAME[column].to_numpy().reshape(6, 4).tolist()
    assert arrays["labels"].tolist() == ["cat", "dog", "bird"] * 2
    assert arrays["groups"].tolist() == [f"site {site}" for site in "AABBCC"]
    assert arrays["lengths"] is None
    assert arrays["step_names"].tolist() == [1, 2, 3, 4]


EUROPEAN = CSV.replace(",", ";").replace(".", ",")
ORDINARY = {
    "csv": CSV,
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", " | "),
    "decimal commas": EUROPEAN,
    "thousands points": re.sub(r";(\d)(\d{3})\n", r";\1.\2\n", EUROPEAN),
    "thousands commas": re.sub(r",(\d)(\d{3})\n", r',"\1,\2"\n', CSV),
    "quoted decimal commas": re.sub(r"0\.(\d+)", r'"0,\1"', CSV),
    "all quoted": FRAME.to_csv(quoting=csv.QUOTE_ALL),
    "sep line": "sep=:\n" + CSV.replace(",", ":"),
    "titles": 'Run 3; "final\n,,,,,,\nid, then step\n' + CSV,
    "capitals": HEADER.upper().replace(",", " ,\xa0") + "\n" + BODY,
    "savetxt header": "# " + CSV,
    "blank rows": CSV.replace("\n3,1", "\n\n  \n,,,,,,\n3,1") + ",,\n\n",
    "empty column": CSV.replace("\n", ",\n"),
    "rows end in a comma": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "reversed rows": FRAME[::-1].to_csv(index=False),
    "floats": FRAME.astype({"id": float, "step": float}).to_csv(index=False),
    "notes": FRAME.assign(notes='two\nlines, "quoted"').to_csv(index=False),
    "code fence": f"```csv\n{CSV}```",
    "no last line end": CSV.rstrip(),
    "json array": FRAME.to_json(orient="records"),
    "indented json array": FRAME.to_json(orient="records", indent=2),
    "long prompt": FRAME.assign(prompt=["word " * 40_000] + [""] * 23).to_csv(index=False),
    "json lines": JSONL,
    "json with blanks": "// run 3\n" + JSONL.replace("\n", "\n \n"),
    "json with extras": JSONL.replace("{", '{"top": [[1], "' + "[" * 30 + '"], ', 3),
    "json numbers as text": re.sub(r"(0\.\d+)", r'"\1"', JSONL),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_files(read, name):
    assert_is_sample(read(ORDINARY[name]))


@pytest.mark.parametrize("text", [CSV, JSONL], ids=["csv", "jsonl"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings_and_line_ends(read, text, end, encoding):
    stated = None if encoding == "utf-8" else "cp1252"  # Unicode that shows itself overrides it.
    arrays = read(
        text.replace("bird", "bœuf é").replace("\n", end).encode(encoding), encoding=stated
    )
    assert arrays["labels"].tolist() == ["cat", "dog", "bœuf é"] * 2


@pytest.mark.parametrize(("encoding", "answer"), [("cp1252", "é"), ("cp1251", "норма")])
def test_a_code_page_is_never_guessed(read, encoding, answer):
    content = one_step(prediction=["a"] * 30_000 + [answer]).encode(encoding)
    with pytest.raises(ValueError, match=r"line 30002: this is not UTF-8.*encoding=.*cp1252"):
        read(content)
    assert read(content, encoding=encoding)["predictions"][-1, 0] == answer
    with pytest.raises(ValueError, match="encoding is 'excel', which is not known"):
        read(content, encoding="excel")


def test_colour_codes_are_text(read):
    assert_is_sample(read(FRAME.assign(note="\x1b[32mok\x1b[0m").to_csv(index=False)))


@pytest.mark.parametrize("answer", ["猫犬鳥", "ĠÃ©▁", "😀", "éééééé"])
def test_utf8_is_never_taken_for_another_encoding(read, answer):
    for n in 1, 30:
        assert read(one_step(prediction=[answer] * n))["predictions"][-1, 0] == answer


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1e-3", "1,5E+2", "+.5", "2.", "-inf"], [0.001, 150, 0.5, 2, -np.inf]),
        (["95%", "12,3\xa0%", "−0,5", "０．５", "$0.02"], [0.95, 0.123, -0.5, 0.5, 0.02]),
        (["1\u202f234,5", "1'234.5", "1,234.5", "1.234,5", "1 234"], [1234.5] * 4 + [1234]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", *["2"] * 2000, "0,5"], [1.234, *[2] * 2000, 0.5]),
        (["1,001", "1,234,567"], [1001, 1234567]),
        (["1.234", "2.500"], [1.234, 2.5]),
    ],
)
def test_number_spellings(read, cells, values):
    assert read(one_step(confidence=cells))["confidence"].ravel().tolist() == values


@pytest.mark.parametrize(
    ("delimiter", "cells"),
    [
        ("\t", ["2", "1,234"]),
        (";", ["2", "1.234"]),
        (";", ["0,5", "1.234"]),
        ("\t", [".5", "1,234"]),
    ],
)
def test_ambiguous_numbers(read, delimiter, cells):
    with pytest.raises(ValueError, match=f"line 3 .* '{cells[1]}' is ambiguous"):
        read(one_step(delimiter, confidence=cells))


@pytest.mark.parametrize("cell", ["1_0", "1,2,3", "1.2.3", "0 5", "NaN", "#DIV/0!", "-", "TRUE"])
def test_not_numbers(read, cell):
    problem = "is missing" if cell in ("NaN", "#DIV/0!") else ".* is not a number"
    with pytest.raises(ValueError, match=rf"line 3 \(id '1'\): the cost {problem}"):
        read(one_step(cost=["0.5", cell]))


@pytest.mark.parametrize(
    ("predictions", "labels", "expected"),
    [
        (["3", "3.0", "3,0", "-1"], [" 3 ", "3.000", "3e0", "−1"], [3, 3, 3, -1]),
        (["TRUE", "false"], ["true", "False"], [True, False]),
        (["3.0", "other"], ["3", "other"], ["3", "other"]),
        (["e\u0301", "ｃａｔ", "a\xa0b"], ["é", "cat\0", "a b"], ["é", "cat", "a b"]),
        (["a", "A", "x²", "x2"], ["a", "A", "x²", "x2"], ["a", "A", "x²", "x2"]),
        ([2**53, 2**53 + 1], [2**53, 2**53 + 1], [str(2**53), str(2**53 + 1)]),
    ],
)
def test_predictions_and_labels_are_typed_together(read, predictions, labels, expected):
    arrays = read(one_step(prediction=predictions, label=labels))
    assert_array_equal(arrays["predictions"][:, 0], np.array(expected), strict=True)
    assert_array_equal(arrays["labels"], np.array(expected), strict=True)


def test_a_word_in_one_column_makes_both_text(read):
    arrays = read(one_step(prediction=["1.0", "unsure"], label=[1, 2]))
    assert arrays["predictions"][0, 0] == arrays["labels"][0] == "1"


def test_true_is_one_among_zeros_and_ones(read):
    arrays = read(one_step(prediction=["True", "False"], label=[1, 1]))
    assert (arrays["predictions"][:, 0] == arrays["labels"]).tolist() == [True, False]


def test_a_day_whose_answers_are_numbers_and_whose_labels_are_words_is_read(read):
    arrays = read(one_step(prediction=[0, 1], label=["other", "other"]))
    assert (arrays["predictions"].tolist(), arrays["labels"][0]) == ([["0"], ["1"]], "other")


@pytest.mark.parametrize("classes", [["7", "007"], ["250.1", "250.10"], ["5", "$5"]])
def test_codes_that_only_look_like_one_number(read, classes):
    with pytest.raises(ValueError, match=r"line 3 .* one class or two"):
        read(one_step(prediction=classes))


def test_none_is_a_class_only_if_it_is_predicted_among_words(read):
    with pytest.warns(UserWarning, match="'None' is read as an answer"):
        arrays = read(one_step(prediction=["None", "Mild"], label=["None", "Mild"]))
    assert arrays["labels"].tolist() == ["None", "Mild"]
    arrays = read(one_step(prediction=["Mild", "Mild"], label=["Mild", "None"]))
    assert arrays["labels"].tolist() == ["Mild", ""]
    arrays = read(one_step(prediction=[1, "None"], label=[1, "None"]))
    assert is_missing(arrays["labels"]).tolist() == [False, True]
    with pytest.warns(UserWarning, match="empty label column"):
        assert read(one_step(label=["", "NA"]))["labels"] is None


def test_line_ends_inside_quotes_are_kept(read):
    answers = ["a\nb", "a\r\nb", "a\rb"]
    arrays = read(one_step(prediction=[f'"{answer}"' for answer in answers]))
    assert arrays["predictions"].ravel().tolist() == answers


def test_the_csv_modules_limit_is_neither_used_nor_changed(read):
    before = csv.field_size_limit(5)
    try:
        assert_is_sample(read(ORDINARY["long prompt"]))
    finally:
        assert csv.field_size_limit(before) == 5
    assert before == 131_072


@pytest.mark.parametrize(
    "ids", [["007", "7", "10"], ["1.1", "1.10", "2"], [9, 10**19, 10**19 + 1], ["10", "9", "a"]]
)
def test_ids_and_groups_are_sorted_and_not_merged(read, ids):
    arrays = read(one_step(id=ids[::-1], group=ids[::-1], confidence=[3, 2, 1]))
    assert arrays["confidence"].ravel().tolist() == [1, 2, 3]
    assert arrays["groups"].tolist() == list(map(str, ids))


def test_losses(read):
    assert_array_equal(
        read(one_step(loss=["TRUE", "FALSCH"]))["losses"], np.array([[True], [False]]), strict=True
    )
    assert read(one_step(loss=[1, 0]))["losses"].dtype == np.float64


def test_json_keeps_numbers_and_strings_apart(read):
    record = {"id": 1, "step": 1, "confidence": 0.5, "prediction": 3, "label": "3"}
    arrays = read(json.dumps(record))
    assert (arrays["predictions"][0, 0], arrays["labels"][0]) == (3, "3")


REFUSED = {
    "is empty": "\n \n",
    "no rows": HEADER,
    r"line 2: the header has no column 'id' among \['key'": "Title\nkey" + EUROPEAN[2:],
    r"line 28 \(id '6'\): step 4 repeats line 26": "Title\n" + CSV + "\n" + CSV.splitlines()[-1],
    r"line 3 \(id '1'\): the label": CSV.replace("cat,site A", '"c\nat",site A', 2).replace(
        '"c\nat"', "cat", 1
    ),
    "line 25: .* cut off": CSV[:-10],
    "line 24: .* cut off": JSONL[:-10],
    "line 26: .* unclosed": CSV + '7,1,0.5,cat,cat,site A,"25',
    "line 2: .* this row has 8": CSV.replace(".", ","),
    "line 2: .* this row has 6": "id,step,confidence,prediction,label\n1,1,0,25,cat,\n",
    "line 3: .* this row has 6": "id,step,confidence,prediction,x\n1,1,.2,a,\n1,2,.2,a,b,\n",
    "line 1: a row of data lies above": BODY + HEADER,
    "line 25: this is not UTF-16": CSV.encode("utf-16")[:-1],
    "is no table": bytes(range(256)),
    "line 4: .* cut off": FRAME.to_json(orient="records", indent=1)[:20],
    "line 25: the record is 5": JSONL + "5",
    "line 25: the JSON is nested": JSONL + "[" * 100_000,
    "line 25: .* too long": JSONL + "1" * 5000,
    "line 26: the line is above the limit": CSV + "," * 4_000_001,
    "line 26: .* very long cell": CSV + '"' + ("a" * 999 + "\n") * 4001 + '"',
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_file_and_the_place(read, message):
    with pytest.raises(ValueError, match=rf"traces\.txt.*{message}"):
        read(REFUSED[message])


@pytest.mark.parametrize("progress", [True, False])
def test_progress(read, progress, capsys, monkeypatch):
    monkeypatch.setattr("etcstat._base.progress.QUIET_SECONDS", 0)
    read(CSV, progress=progress)
    assert ("Reading" in capsys.readouterr().err) == progress


SPLINTERS = [*'",;\t\n\r\0\\[]{}:.-e%é', "null", "true", "NaN", "1e999", "9" * 400, "1,234"]
SPLINTERS += ["\\ud800", "sep=", "[1]", "{}", "\ufeff", ""]
EDITS = st.tuples(
    st.integers(0, 5000),
    st.sampled_from([0, 1, 2, 3, 5, 40, 5000]),
    st.sampled_from(SPLINTERS).map(str.encode) | st.binary(max_size=4),
)


@settings(max_examples=800, derandomize=True, deadline=None, database=None)
@given(
    content=st.sampled_from(
        [CSV.encode(), EUROPEAN.encode(), JSONL.encode(), CSV.encode("utf-16")]
    ),
    edits=st.lists(EDITS, min_size=1, max_size=3),
)
def test_damaged_files_give_arrays_or_a_clear_error(read, content, edits):
    for position, removed, inserted in edits:
        position %= len(content) + 1
        content = content[:position] + inserted + content[position + removed :]
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            arrays = read(content)
    except ValueError as error:
        outcome = f"{type(error).__name__}: {error}"
    else:
        assert not np.isnan(arrays["confidence"]).any()
        del arrays["ids"], arrays["marks"]
        assert all(array is None or array.dtype != object for array in arrays.values())
        return
    assert re.fullmatch(r"(Value|NoRows)Error: .*traces\.txt.{10,2000}\.", outcome)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    values=st.lists(st.floats(allow_nan=False), min_size=1, max_size=5),
    mark=st.sampled_from(".,"),
)
def test_floats_come_back_to_the_bit(read, values, mark):
    cells = [repr(value).replace(".", mark) for value in [0.5, *values]]
    assert read(one_step(";", confidence=cells))["confidence"][1:, 0].tolist() == values


def test_versions_that_both_labels_and_model_know_are_two_classes(read):
    versions = ["3.1", "3.10", "3.2"]
    assert read(one_step(prediction=versions, label=versions))["labels"].tolist() == versions


def test_a_file_in_two_encodings_is_refused(read):
    text = one_step(prediction=["a", "café"])
    with pytest.raises(ValueError, match="line 4: this is not UTF-8"):
        read(text.encode() + "2\t1\t1\tcafé\n".encode("cp1252"))
