"""No row is seen before it existed, though its table has no date, or a misleading one."""

import numpy as np
import pandas as pd
import pytest

import rdl_pemix
from tests.stores import imported

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")


@pytest.fixture
def gym():
    """Members, and their visits over two years."""
    rng = np.random.default_rng(0)
    joined = rng.integers(600, size=120)
    member = np.repeat(np.arange(120), 1 + rng.poisson((730 - joined) / 40))
    start = pd.Timestamp("2021-01-01")
    day = start + pd.to_timedelta(rng.integers(joined[member], 730), "D")
    visits = pd.DataFrame({"member_id": member, "day": day}).sort_values("day", ignore_index=True)
    return {
        "members": pd.DataFrame({"id": range(120), "joined": start + pd.to_timedelta(joined, "D")}),
        "visits": visits.reset_index(names="id"),
    }


def dating(result):
    return {
        n: t["time"] or t["time_from"] or t["undated"] for n, t in result.record["tables"].items()
    }


def by_id(result, table, column):
    return dict(
        zip(result.tables[table]["id__original"], result.tables[table][column], strict=True)
    )


def complaints(gym):
    return gym["visits"][::3].drop(columns="day").assign(severity=2)


@pytest.mark.parametrize("members_are_dated", [True, False])
def test_only_what_is_written_with_its_parent_takes_its_time(gym, tmp_path, members_are_dated):
    gym["complaints"] = complaints(gym)
    gym["replies"] = pd.DataFrame({"complaint_id": gym["complaints"].id.repeat(2), "words": 9})
    gym["exercises"] = pd.DataFrame({"visit_id": gym["visits"].id.repeat(3), "minutes": 5})
    gym["profiles"] = pd.DataFrame({"member_id": range(120), "height": 170})
    gym["goals"] = pd.DataFrame({"member_id": np.arange(240) // 2, "goal": ["a", "b"] * 120})
    if not members_are_dated:
        del gym["members"]["joined"]

    result = imported(gym, tmp_path)

    assert dating(result) == {
        "members": "joined" if members_are_dated else None,
        "visits": "day",
        "complaints": "left_out",
        "replies": "left_out",
        "exercises": "visit_id",
        **dict.fromkeys(["profiles", "goals"], "member_id" if members_are_dated else None),
    }
    assert sum("complaints" in warning for warning in result.warnings) == 1
    assert not result.told("exercises") and not result.told("profiles")
    assert dating(imported(gym, tmp_path, schema=tmp_path / "out/schema.yaml")) == dating(result)


def test_a_row_without_a_time_exists_from_its_first_event(gym, tmp_path):
    members = gym["members"]
    members.loc[::4, "joined"] = pd.NaT
    firsts = gym["visits"].groupby("member_id").day.min()
    result = imported(gym, tmp_path)
    assert by_id(result, "members", "joined") == members.joined.fillna(firsts).to_dict()
    assert not result.warnings


def test_an_undated_table_that_grows_and_has_events_is_dated_by_them(gym, tmp_path):
    visits = gym["visits"]
    gym["bookings"] = visits.drop(columns="day")
    gym["visits"] = visits.rename(columns={"id": "booking_id"}).drop(columns="member_id")
    result = imported(gym, tmp_path)
    assert by_id(result, "bookings", "first_event") == visits.day.to_dict()
    assert imported(gym, tmp_path, schema=tmp_path / "out/schema.yaml").tables == result.tables


@pytest.mark.parametrize("days_after", [0, 30])
def test_an_overwritten_date_is_never_the_time(gym, tmp_path, days_after):
    latest = gym["visits"].groupby("member_id").day.max() + pd.Timedelta(days=days_after)
    gym["members"]["member_date"] = latest
    assert dating(imported(gym, tmp_path))["members"] == "joined"
    del gym["members"]["joined"]
    result = imported(gym, tmp_path)
    assert dating(result)["members"] is None
    assert sum("members.member_date" in warning for warning in result.warnings) == 1


def test_a_forecast_is_the_same_without_a_table_that_is_left_out(gym):
    def predictions(tables):
        dataset = rdl_pemix.import_database(tables)
        task = rdl_pemix.define_task(dataset, "comes", entity="members", events="visits", days=30)
        return rdl_pemix.train(dataset, task, method="lightgbm").predict(dataset)

    found = predictions(gym | {"complaints": complaints(gym)})
    pd.testing.assert_frame_equal(found, predictions(gym))
