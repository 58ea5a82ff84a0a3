"""A column that is plainly a date is read as one, and what is ambiguous is refused."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from rdl_pemix import InputError
from tests.stores import csv_text, imported, write_files

MOMENTS = [datetime(2021, 1, 3, 14, 30) + timedelta(days=9 * n) for n in range(30)]
SECONDS = [int(moment.replace(tzinfo=UTC).timestamp()) for moment in MOMENTS]
PATTERNS = [
    *("%Y%m%d%H%M%S", "%Y%m%dT%H%M%S", "%d/%m/%y %H:%M", "%m/%d/%y %I:%M %p", "%d-%b-%y %H:%M"),
    *("%a %b %d %H:%M:%S %Y", "%d/%b/%Y:%H:%M:%S +0000", "%a, %d %b %Y %H:%M:%S GMT"),
]


@pytest.mark.parametrize(
    "cells",
    [
        SECONDS,
        [1000 * second for second in SECONDS],
        *([f'"{moment:{pattern}}"' for moment in MOMENTS] for pattern in PATTERNS),
    ],
    ids=["seconds", "milliseconds", *PATTERNS],
)
def test_any_usual_spelling_dates_its_table(tmp_path, cells):
    folder = write_files(tmp_path / "in", t=csv_text(n=range(30), logged_at=cells))
    result = imported(folder, tmp_path)
    assert result.tables["t"]["logged_at"] == MOMENTS
    assert result.record["tables"]["t"]["time"] == "logged_at" and not result.warnings
    assert imported(folder, tmp_path, schema=tmp_path / "out/schema.yaml").tables == result.tables


def test_numbers_without_a_telling_name_are_dates_only_by_their_values(tmp_path):
    days = [f"{moment:%Y%m%d}.0" for moment in MOMENTS[1:]]
    revenue = range(10**9, 2 * 10**9, 34 * 10**6)
    text = csv_text(created=MOMENTS, a=SECONDS, b=["0.0", *days], revenue=revenue)
    folder = write_files(tmp_path / "in", t=text)
    found = imported(folder, tmp_path).tables["t"]
    assert found["a"] == MOMENTS and found["revenue"] == list(revenue)
    assert found["b"] == [None, *(moment.replace(hour=0, minute=0) for moment in MOMENTS[1:])]
    assert imported(folder, tmp_path, schema=tmp_path / "out/schema.yaml").tables["t"] == found


@pytest.mark.parametrize("pattern", ["%m.%d.%Y", "%d.%m.%Y", "%m/%d/%y"])
def test_years_of_months_show_their_order_and_one_year_does_not(tmp_path, pattern):
    months = [datetime(year, month, 1) for year in (2019, 2020) for month in range(1, 13)]
    cells = [f"{month:{pattern}}" for month in months]
    folder = write_files(tmp_path / "in", t=csv_text(billed=cells))
    assert imported(folder, tmp_path).tables["t"]["billed"] == months
    with pytest.raises(InputError, match="--date-order"):
        imported(write_files(folder, t=csv_text(billed=cells[:12])), tmp_path)


def test_a_short_year_that_may_come_first_is_refused(tmp_path):
    text = csv_text(day=[f"{moment:%y/%m/%d}" for moment in MOMENTS])
    with pytest.raises(InputError, match="year may come first or last"):
        imported(write_files(tmp_path / "in", t=text), tmp_path)


@pytest.mark.parametrize("kind", ["csv", "parquet", "memory"])
def test_an_unnamed_index_of_dates_is_the_time(tmp_path, kind):
    source = frame = pd.DataFrame({"level": range(30)}, index=MOMENTS)
    if kind != "memory":
        source = tmp_path / f"events.{kind}"
        getattr(frame, f"to_{kind}")(source)
    result = imported(source, tmp_path)
    assert result.tables["events"] == {"level": list(range(30)), "index": MOMENTS}
    assert result.record["tables"]["events"]["time"] == "index"


def test_times_that_keep_hours_from_related_ones_need_their_zone(tmp_path):
    rng = np.random.default_rng(0)
    rung = pd.Timestamp("2022-01-01", tz="UTC") + pd.to_timedelta(rng.integers(4e6, size=300), "s")
    written = rung + pd.Timedelta(seconds=40)
    user = rng.integers(20, size=300)

    def run(zone, schema=None):
        tables = {
            "users": pd.DataFrame({"id": range(20)}),
            "calls": pd.DataFrame({"user_id": user, "rung": rung}),
            "notes": pd.DataFrame({"user_id": user, "made": written.tz_convert(zone)}),
        }
        tables["notes"]["made"] = tables["notes"].made.dt.tz_localize(None)
        return imported(tables, tmp_path, schema).tables["notes"]["made"]

    with pytest.raises(InputError, match=r"notes\.made has no time zone.* 9 hours after"):
        run("Asia/Tokyo")
    named = run("Asia/Tokyo", {"notes": {"columns": {"made": {"timezone": "Asia/Tokyo"}}}})
    assert named == run("UTC") == sorted(written.tz_localize(None))
