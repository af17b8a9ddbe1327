"""Digests differ where the content does, and never change."""

from dataclasses import make_dataclass
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from etcstat._data.digests import answer_digest, earlier_digests, input_digest

LARGE = 2**60
TABLES = [
    lambda key: pd.DataFrame({"key": [key], "size": [0.5]}),
    lambda key: pd.DataFrame([[key, 0.5]], columns=["twice", "twice"]),
    lambda key: pd.DataFrame({"key": pd.array([key, None], "Int64")}),
    lambda key: pd.Series([key, None], dtype="Int64"),
    lambda key: pd.Series(np.array([key], "M8[ns]")),
    lambda key: pl.DataFrame({"key": [key], "size": [0.5]}),
    lambda key: pl.DataFrame({"key": [key], "size": [0.5], "name": ["a"]}),
    lambda key: pl.Series([key, None]),
    lambda key: pa.array([key, None]),
]


@pytest.mark.parametrize("digest", [input_digest, answer_digest])
@pytest.mark.parametrize("make", TABLES)
def test_tables_keep_their_large_integers(make, digest):
    assert digest(make(LARGE)) == digest(make(LARGE)) != digest(make(LARGE + 1))


def test_version_1_has_no_digest_for_a_frame_whose_integers_it_rounded():
    assert earlier_digests(TABLES[0](2**24 - 1), 1)
    assert not earlier_digests(TABLES[0](2**24 + 1), 1)


def test_unequal_inputs_have_unequal_digests():
    inputs = [
        *([], {}, set(), {1}, ["1"], {"a": 1}, {("a", 1)}, ["['a', 1]"], "a", b"a", 1),
        *(Enum(name, "ONE").ONE for name in ("Size", "Colour")),
        *(make_dataclass("Pair", names)(1, 2) for names in ("ab", "ba")),
        *(Decimal(f"0.1{'0' * 20}{digit}") for digit in (1, 2)),
        *(np.datetime64(count, "ns") for count in (1000, 1001)),
        *(np.array([1], kind) for kind in ("M8[ns]", "m8[ns]", "i8")),
        np.array([1]).view(float),
        *(pd.Series([1], name=name) for name in "ab"),
    ]
    digests = {input_digest([item]) for item in inputs} - {None}
    assert len(digests) == len(inputs)


def dated(unit):
    days = pd.to_datetime(["2020-01-02", None]).as_unit(unit)
    yield pd.Series(days)
    yield pd.Series(days - days[0])
    yield pd.Series(days.tz_localize("Europe/Paris"))
    yield pd.DataFrame({"size": [0.5, 1]}, index=days)
    yield pd.DataFrame({"day": days, "wait": days - days[0], "name": ["a", None]})


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_digests_are_the_same_with_every_pandas(unit):
    expected = ["d5466e", "4399ed", "cdcac7", "4687d7", "6a51b7"]
    assert [input_digest(table)[:6] for table in dated(unit)] == expected


def test_a_time_zone_counts_by_its_offset():
    zones = ZoneInfo("Europe/Paris"), timezone(timedelta(hours=1)), None
    first, second, third = (input_digest(datetime(2020, 1, 2, tzinfo=zone)) for zone in zones)
    assert first == second != third
