"""Columns as people store them."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch_frame import stype
from torch_frame.data.mapper import TimestampTensorMapper

from rdl_pemix import DataWarning, InputError
from rdl_pemix.data.columns import check_columns, fit_columns
from rdl_pemix.data.kinds import guess_kind
from rdl_pemix.data.manifests import TableManifest
from rdl_pemix.data.tables import join_tables
from rdl_pemix.models.network.frames import frame_schema, make_frame
from rdl_pemix.models.network.rows import RowEncoders
from rdl_pemix.settings import ENCODER_OF, make_settings
from tests.shop import METHODS, TINY, VAL, days, prepare, randomise, train_tiny

SETTINGS = make_settings("paper", **TINY)


def encode(before, after, kind=None, arrow_type=None):
    """Fit a column on `before`, and return its description and the frame of `after`."""

    def table(values):
        data = pa.table({"x": pa.array(values, arrow_type)})
        return join_tables({"t": data}, {"t": TableManifest()}).tables["t"]

    columns = fit_columns(table(before), 0, {"x": kind} if kind else {}, SETTINGS)
    check_columns(table(after), columns)
    return columns, make_frame(table(after), columns, None)


def tokens(columns, frame, method):
    rows = RowEncoders({"t": frame_schema(columns)}, [], SETTINGS)
    return (
        randomise(rows.encode_nulls_by(ENCODER_OF[method])).table_model("t").encoder(frame)[0][:, 0]
    )


def all_distinct(rows):
    return torch.pdist(rows).min() > 1e-3


@pytest.mark.parametrize("method", ["rdl", "rdl-mim", "rdl-gmm"])
def test_null_unseen_and_known_categories_are_distinct(method):
    assert all_distinct(tokens(*encode(["a", "a", "b", "b"], [None, "new", "a", "b"]), method))


@pytest.mark.parametrize("method", ["rdl-mim", "rdl-gmm"])
@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        ([["a"], ["a", "b"], ["b"]], [None, [], ["new"], ["a"], ["a", "b"]], None),
        (days([0, 1, 2]), [None, days(1)], None),
        (["some words"], [None, "", "nan", "None"], "text"),
    ],
    ids=["tags", "median date", "text"],
)
def test_a_null_is_a_state_of_its_own(method, before, after, kind):
    assert all_distinct(tokens(*encode(before, after, kind), method))


def test_calendar_fields_equal_pytorch_frames():
    seconds = np.random.default_rng(0).integers(-(10**10), 10**10, 500).astype("datetime64[s]")
    _, frame = encode(seconds, seconds)
    expected = TimestampTensorMapper.to_tensor(pd.Series(seconds))
    assert torch.equal(frame.feat_dict[stype.timestamp][:, 0], expected)


@pytest.mark.parametrize("method", METHODS[:-1])
def test_any_year_is_accepted(method):
    encoded = encode([dt.date(2020, 1, 1)], [dt.date(1, 1, 1), dt.date(9999, 12, 31)])
    assert tokens(*encoded, method).isfinite().all()


def test_infinite_and_huge_numbers_are_counted_as_null():
    with pytest.warns(DataWarning, match=r"t\.x is infinite .* in 3 rows"):
        _, frame = encode([1.0, 3.0, np.inf], [np.inf, -np.inf, 1e39, None, np.nan, 3.0])
    np.testing.assert_array_equal(frame.feat_dict[stype.numerical][:, 0], [np.nan] * 5 + [1])


def test_a_constant_column_has_unit_scale_and_is_clipped():
    _, frame = encode([0.1] * 7, [0.1, 2.1, 1e9])
    np.testing.assert_allclose(frame.feat_dict[stype.numerical][:, 0], [0, 2, 10], atol=1e-6)


def test_large_numbers_keep_their_differences():
    _, frame = encode([10**12, 10**12 + 2], [10**12, 10**12 + 2])
    assert frame.feat_dict[stype.numerical][:, 0].tolist() == [-1, 1]


@pytest.mark.parametrize(
    "values",
    [
        [Decimal("1.50"), Decimal("3.50")],
        [dt.time(1), dt.time(3)],
        [dt.timedelta(hours=1), dt.timedelta(days=3)],
    ],
)
def test_decimals_times_and_durations_are_numbers(values):
    _, frame = encode(values, [*values, None])
    np.testing.assert_allclose(frame.feat_dict[stype.numerical][:, 0], [-1, 1, np.nan])


def test_categories_keep_their_codes_when_frequencies_and_storage_change():
    _, frame = encode([7, 7, 7, 10**10, 10**10], [1e10, 1e10, 7.0, np.nan, 1.5], "categorical")
    assert frame.feat_dict[stype.categorical][:, 0].tolist() == [1, 1, 0, -1, 2]


@pytest.mark.parametrize(
    ("before", "kind"), [(["a", "a"], None), (["a"], "text"), ([["a"]], None), (days([1]), None)]
)
def test_a_later_file_may_store_an_empty_column_as_floats(before, kind):
    found, expected = (encode(before, after, kind) for after in ([np.nan] * 2, [None] * 2))
    torch.manual_seed(0)
    from_floats = tokens(*found, "rdl-mim")
    torch.manual_seed(0)
    assert torch.equal(from_floats, tokens(*expected, "rdl-mim"))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["a"] * 500 + ["b"] * 500 + ["rare"], "categorical"),
        (["1800", "1900"] * 5, "categorical"),
        (["May", "June"] * 5, "categorical"),
        ([None] * 5000 + [1.5], "numerical"),
        ([True, None], "categorical"),
        (["2020-01-05", None, "2021-03-04 10:00:00"], "timestamp"),
        ([f"red|size {i}|sale" for i in range(50)], "text"),
        ([uuid.UUID(int=i).bytes for i in range(50)], "ignore"),
        ([None, None], "categorical"),
    ],
)
def test_guesses(values, expected):
    assert guess_kind("x", pa.array(values), "t.x") == expected


def test_statistics_come_from_rows_before_the_cut(shop, shop_folder):
    orders = shop.tables["orders"]
    columns = prepare(shop_folder, "paper").schema.tables["orders"].columns
    amount, early = (
        next(c for c in columns if c.name == "amount"),
        orders.amount[orders.placed < VAL],
    )
    assert (amount.mean, amount.scale) == pytest.approx((early.mean(), early.std(ddof=0)))


@pytest.mark.parametrize("method", METHODS)
def test_awkward_columns_train_to_finite_weights(tmp_path, shop, method):
    ids = [uuid.UUID(int=i % 3).bytes for i in range(40)]
    shop.set_column("users", "uuid", pa.array(ids, pa.uuid()))
    shop.set_column("users", "decimal", pa.array([Decimal("1.5"), None] * 20))
    shop.set_column("users", "wide", pa.array([1e38, -1e38] * 20))
    for kind in (pa.null(), pa.float64(), pa.string(), pa.timestamp("us"), pa.list_(pa.string())):
        shop.set_column("users", f"empty {kind}", pa.nulls(40, kind))
    shop.tables["users"]["plan"] = shop.tables["users"].plan.astype("category")
    shop.tables["users"]["flag"] = pd.array([True, False, None, True] * 10, "boolean")

    model = train_tiny(shop.write(tmp_path), method)

    assert all(weight.isfinite().all() for weight in model._estimator.networks.parameters())
    assert set(model.result.column_types["users"]) >= {"uuid", "empty null", "empty double"}


def test_numeric_lists_are_refused_until_the_user_decides(tmp_path, shop):
    shop.tables["users"]["vector"] = [[1, 2]] * 40
    shop.write(tmp_path)
    with pytest.raises(InputError, match=r"--column-type users\.vector=ignore"):
        prepare(tmp_path)
    for kind in ("ignore", "multicategorical"):
        model = train_tiny(tmp_path, column_types={"users.vector": kind})
        assert model.result.column_types["users"]["vector"] == kind


@pytest.mark.parametrize(
    ("column_types", "message"),
    [
        ({"orders.note": "multicategorical"}, "tags need a list column"),
        ({"orders.note": "numerical"}, r"orders\.note cannot be read as numbers"),
        ({"orders.amount": "timestamp"}, "could mean several dates"),
        ({"users.tags": "text"}, "cannot be read as text"),
        ({"orders.note": "words"}, "no column type 'words'"),
        ({"orders.user": "text"}, "no feature column 'orders.user'"),
    ],
)
def test_a_wrong_override_names_the_cause(shop_folder, column_types, message):
    with pytest.raises(InputError, match=message):
        prepare(shop_folder, column_types=column_types)
