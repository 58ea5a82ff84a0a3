"""The wider families of features against plain pandas, and against another future."""

import numpy as np
import pandas as pd
import pytest

from rdl_pemix.context.aggregates import plan_aggregates
from rdl_pemix.context.cells import ScoredCells
from rdl_pemix.context.engine import Context
from rdl_pemix.context.feature import Feature, Window
from rdl_pemix.context.identities import RawCells
from rdl_pemix.context.records import fit_records, plan_records, read_records
from rdl_pemix.data.paths import KeyPath, Step
from rdl_pemix.data.times import DAY
from rdl_pemix.data.visibility import Queries, ask
from rdl_pemix.models.splits import Splits
from tests.context.test_aggregates import moments, questions
from tests.models.test_leaks import with_another_future
from tests.shop import days, make_shop, prepare

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")
ORDERS = Step("all", "orders", (), ("user",))
PRODUCT = Step("parent", "products", ("product",))
MONTH = Window(30 * DAY)


def since(events, time, span=30):
    return events[events.placed >= time - pd.Timedelta(days=span)]


def pauses(events):
    return np.log1p(events.placed.drop_duplicates().diff().dt.days.dropna())


def decayed(values):
    values = values.to_numpy(float)[::-1][:12]
    weights = (0.75 ** np.arange(len(values)))[~np.isnan(values)]
    return weights @ values[~np.isnan(values)] / weights.sum() if len(weights) else np.nan


def days_since(moment, time):
    return np.log1p((time - moment) / pd.Timedelta(days=1))


# Each takes a user's visible orders, with `amount` as a standard score and `spent` as a multiple.
OWN = {
    ("amount", "total", MONTH): lambda e, t: np.arcsinh(since(e, t).spent.sum()),
    ("amount", "spread", Window()): lambda e, t: (
        e.amount.std(ddof=0) if e.amount.count() > 1 else np.nan
    ),
    ("amount", "decayed mean", Window()): lambda e, t: decayed(e.amount),
    ("paid", "distinct", Window()): lambda e, t: np.log1p(e.paid.nunique()),
    ("paid", "distinct", MONTH): lambda e, t: np.log1p(
        len(since(e.dropna(subset="paid").drop_duplicates("paid"), t))
    ),
    (None, "returns", Window()): lambda e, t: np.log1p(len(pauses(e))),
    (None, "pause", Window()): lambda e, t: pauses(e).mean(),
    (None, "overdue", Window()): lambda e, t: days_since(e.placed.max(), t) - pauses(e).mean(),
    (None, "rate", Window()): lambda e, t: np.log1p(len(e)) - days_since(e.placed.min(), t),
    (None, "decayed count", Window(8 * DAY)): lambda e, t: np.log1p(
        sum(len(since(e, t, 8 * 2.0**k)) / 1.5**k for k in range(-3, 5))
    ),
}


@pytest.mark.parametrize("reading", OWN, ids=lambda reading: f"{reading[1]}, {reading[2]}")
def test_a_reduction_equals_a_direct_computation(shop, shop_folder, reading):
    prepared = prepare(shop_folder, compress_tails=False)
    amount = next(c for c in prepared.schema.event_columns["orders"] if c.name == "amount")
    cells = ScoredCells(prepared.database, prepared.schema.event_columns)
    feature = Feature(KeyPath("users", (ORDERS,)), *reading)
    found = Context(prepared.database, cells).read([feature], questions())[:, 0]

    orders = shop.tables["orders"].fillna({"user": -1})
    orders["spent"] = orders.amount / (amount.mean + amount.scale)
    orders["amount"] = (orders.amount - amount.mean) / amount.scale
    wanted = [
        OWN[reading](orders[(orders.user == user) & (orders.placed < horizon)], time)
        for user, time, horizon in moments(questions())
    ]
    assert np.nanstd(wanted) > 0.05
    np.testing.assert_allclose(found, np.array(wanted, float), atol=5e-3)


def test_far_paths_equal_joins(shop, shop_folder):
    database = Splits(shop_folder, "buys").database
    invited = Step("all", "users", (), ("inviter",))
    others = Step("all", "orders", (), ("product",))
    features = [
        Feature(KeyPath("users", (ORDERS, PRODUCT)), "price", "mean"),
        Feature(KeyPath("users", (invited, ORDERS)), "amount", "mean"),
        Feature(KeyPath("users", (invited, ORDERS, PRODUCT)), "price", "maximum"),
        Feature(KeyPath("users", (ORDERS, PRODUCT, others)), "amount", "mean"),
    ]
    found = Context(database, RawCells(database)).read(features, questions())

    users = shop.tables["users"].fillna({"inviter": -1})
    orders = shop.tables["orders"].fillna({"user": -1, "product": -1})
    orders["price"] = orders["product"].map(shop.tables["products"].price)
    orders["inviter"] = orders.user.map(users.inviter).where(
        orders.user.map(users.joined) <= orders.placed, -1
    )
    wanted = []
    for user, _, horizon in moments(questions()):
        visible = orders[orders.placed < horizon]
        own, theirs = visible[visible.user == user], visible[visible.inviter == user]
        usual = visible[visible["product"] >= 0].groupby("product").amount.mean()
        peers = own["product"].tail(8).map(usual).astype(float).mean()
        wanted.append([own.price.mean(), theirs.amount.mean(), theirs.price.max(), peers])
    wanted = np.array([[np.nan if x is pd.NA else x for x in row] for row in wanted])
    assert (np.isfinite(wanted).sum(0) > 5).all()
    np.testing.assert_allclose(found, wanted, rtol=1e-6)


def with_returns(shop):
    """Grandchildren of the users, some of them dated before their order."""
    orders = shop.tables["orders"].query("id % 2 == 0")
    delays = pd.to_timedelta(orders.id % 9 - 2, "D")
    shop.tables["returns"] = pd.DataFrame(
        {"order": orders.id, "sent": orders.placed + delays, "refund": orders.amount}
    )
    shop.manifest["tables"]["returns"] = {"time_col": "sent", "fkeys": {"order": "orders"}}
    return shop


@pytest.mark.parametrize("day", [30, 66, 85])
def test_no_family_reads_a_row_from_its_time_on(tmp_path, day):
    shops = make_shop(orders=600), with_another_future(make_shop(orders=600), days(day))
    before, after = (
        prepare(with_returns(shop).without_sql().write(tmp_path / str(i)), task_features=True)
        for i, shop in enumerate(shops)
    )
    schema = before.schema
    rows = np.flatnonzero(shops[0].tables["users"].joined <= days(day))
    queries = ask(rows, np.full(len(rows), int(days(day).timestamp())))
    families = plan_aggregates(schema, 1)
    assert len(families) == 8
    for name, features in families.items():
        a, b = (
            Context(side.database, ScoredCells(side.database, schema.event_columns)).read(
                features, queries
            )
            for side in (before, after)
        )
        assert np.nanstd(a[:, ~np.isnan(a).all(0)], 0).max() > 0, name
        np.testing.assert_allclose(a, b, atol=1e-9, err_msg=name)


def test_a_track_record_holds_only_the_labels_that_were_known(shop, shop_folder):
    prepared = prepare(shop_folder, task_features=True)
    planned = plan_records(prepared.schema, "users", 1)
    products = KeyPath("users", (ORDERS, PRODUCT))
    features = [f for f in planned if f.path == products or f[:2] == (KeyPath("users"), "tags")]
    assert [f.reduction for f in features[:2]] == ["record", "best record"] and len(features) == 8
    train = prepared.labels["train"]
    queries = ask(train.rows, train.times)
    context = Context(prepared.database)
    known_from = train.times + 10 * DAY - 1
    records = fit_records(
        context, prepared.schema, features, queries, known_from, train.values[:, None]
    )
    found = read_records(context, records, features, queries)

    labels = pd.DataFrame({"user": train.rows, "time": pd.to_datetime(train.times, unit="s")})
    periods = np.searchsorted(np.sort(train.times), train.times) * 20 // len(labels)
    labels["surprise"] = train.values - pd.Series(train.values).groupby(periods).transform("mean")
    orders = shop.tables["orders"].fillna({"user": -1})
    bought = [
        set(orders[(orders.user == user) & (orders.placed < time)].tail(8)["product"].dropna())
        for user, time in zip(labels.user, labels.time, strict=True)
    ]
    pairs = labels.assign(product=list(map(list, bought))).explode("product")
    wanted = np.full((len(labels), 2), np.nan)
    for place, (time, own) in enumerate(zip(labels.time, bought, strict=True)):
        closed = pairs[pairs.time + pd.Timedelta(days=10) <= time]
        earlier = [closed.surprise[closed["product"] == product] for product in own]
        scores = [some.sum() / (len(some) + 8) for some in earlier]
        wanted[place] = (np.mean(scores), max(scores)) if own else np.nan
    assert np.nanstd(wanted) > 0.01
    np.testing.assert_allclose(found[:, :2], wanted, atol=1e-3)

    late = Queries(queries.rows, queries.times + 999 * DAY, queries.horizons + 999 * DAY)
    totals = [record.final() for record in records]
    np.testing.assert_array_equal(
        read_records(context, totals, features, late),
        read_records(context, records, features, late),
    )
