"""Times as people store them: each form gives the same seconds, or a clear error."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rdl_pemix import DataWarning, InputError
from rdl_pemix.data.times import NEVER, to_seconds
from tests.shop import days, prepare, train_tiny

MIDNIGHT = 1_672_531_200  # 2023-01-01 UTC


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pa.array([MIDNIGHT], pa.timestamp("s")), MIDNIGHT),
        (pa.array([MIDNIGHT * 10**3 + 999], pa.timestamp("ms")), MIDNIGHT),
        (pa.array([MIDNIGHT * 10**6], pa.timestamp("us")), MIDNIGHT),
        (pa.array([MIDNIGHT * 10**9], pa.timestamp("ns", "Asia/Tokyo")), MIDNIGHT),
        (pa.array([-1], pa.timestamp("ns")), -1),
        (pa.array([date(2023, 1, 1)]), MIDNIGHT),
        (pa.array([date(9999, 12, 31)]), 253_402_214_400),
        (pa.array(["2023-01-01"]), MIDNIGHT),
        (pa.array(["2023-01-01T02:00:00+02:00"]), MIDNIGHT),
        (pa.array([None], pa.timestamp("us")), NEVER),
        (pa.array([None]), NEVER),
        (pa.array([np.nan]), NEVER),
    ],
)
def test_every_form_gives_utc_seconds(values, expected):
    assert to_seconds(values, "t").tolist() == [expected]


@pytest.mark.parametrize("value", [20230101, 1.6e9, "01/02/2023", "20230101", "May", "2023-13-45"])
def test_an_ambiguous_time_is_refused(value):
    with pytest.raises(InputError, match=r"orders\.placed.*ISO 8601"):
        to_seconds(pa.array([value]), "orders.placed")


@pytest.mark.parametrize("stored_labels", [True, False])
def test_mixed_units_zones_and_text_give_the_same_model(tmp_path, shop, shop_folder, stored_labels):
    users, orders = shop.tables["users"], shop.tables["orders"]
    users["joined"] = users.joined.dt.strftime("%Y-%m-%d")
    orders["placed"] = (
        orders.placed.dt.as_unit("ms").dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    )
    for labels, unit in zip(shop.labels.values(), ("ns", "s", "us"), strict=True):
        labels["timestamp"] = labels.timestamp.dt.as_unit(unit)
    shop.labels = shop.labels if stored_labels else {}

    found, expected = (train_tiny(f).predict(f) for f in (shop.write(tmp_path), shop_folder))
    pd.testing.assert_frame_equal(found, expected)


def test_rows_without_a_time_are_counted_and_never_seen(tmp_path, shop, shop_folder):
    orders = shop.tables["orders"]
    undated = orders[:7].assign(id=range(900, 907), placed=pd.NaT, amount=1e6)
    shop.tables["orders"] = pd.concat([orders[:100], undated, orders[100:]])

    with pytest.warns(DataWarning, match=r"orders\.placed is NULL in 7 rows"):
        found = train_tiny(shop.write(tmp_path)).predict(tmp_path)
    pd.testing.assert_frame_equal(found, train_tiny(shop_folder).predict(shop_folder), atol=1e-6)


def test_prediction_reaches_past_the_test_cut(tmp_path, shop, shop_folder):
    newcomer = shop.tables["users"][:1].assign(id=77, joined=days(101), plan="unheard of")
    shop.tables["users"] = pd.concat([shop.tables["users"], newcomer])

    predictions = train_tiny(shop_folder).predict(shop.write(tmp_path))

    assert predictions.user.tolist() == [*range(40), 77]
    assert (predictions.timestamp == days(102)).all()  # the shop is dated by the day
    assert predictions.label.between(0, 1).all()


def test_a_test_cut_on_the_last_day_is_explained(tmp_path, shop):
    shop.manifest["test_timestamp"], shop.labels = str(days(100).date()), {}
    with pytest.raises(InputError, match="no window of 10 days fits in the test period"):
        prepare(shop.write(tmp_path))
