"""Window aggregates and candidate pairs, against plain pandas."""

import numpy as np
import pandas as pd
import pytest

from rdl_pemix.context.candidates import Candidates
from rdl_pemix.context.cells import ScoredCells
from rdl_pemix.context.engine import Context
from rdl_pemix.data.paths import KeyPath, Step
from rdl_pemix.data.times import DAY
from rdl_pemix.data.visibility import Queries
from tests.shop import days, prepare, train_tiny
from tests.shop_tasks import shop_with

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")
SPANS = [pd.Timedelta(days=n) for n in (10, 30, 120)]


def questions(users=40):
    rng = np.random.default_rng(0)
    asked = rng.integers(20, 110, users)
    times = days(asked).as_unit("s").astype("int64").to_numpy()
    return Queries(np.arange(users), times, times - DAY * rng.choice([0, 15], users))


def moments(asked):
    return zip(asked.rows, *(pd.to_datetime(t, unit="s") for t in asked[1:]), strict=True)


def expected(events, time, spans, column):
    if events.empty:
        return [0, 0, 0, 0] + [np.nan] * (4 + len(spans))
    counts = [len(events), *((events.placed >= time - span).sum() for span in SPANS)]
    ages = [(time - moment).days for moment in (events.placed.max(), events.placed.min())]
    starts = [events.placed.min(), *(events.placed.max() - s for s in [pd.Timedelta(0), *spans])]
    means = [events.amount[events.placed >= start].mean() for start in starts]
    return [*np.log1p(counts + ages), *((np.array(means) - column.mean) / column.scale)]


@pytest.mark.parametrize("partner", [False, True])
def test_counts_ages_and_means_equal_a_direct_computation(shop, shop_folder, partner):
    ignored = dict.fromkeys(["orders.channel", "orders.paid"], "ignore")
    prepared = prepare(shop_folder, column_types=ignored, compress_tails=False)
    path = KeyPath("users", (Step("all", "orders", (), ("user",)),))
    if partner:
        latest, product = (
            Step("nearest", "orders", (), ("user",)),
            Step("parent", "products", ("product",)),
        )
        path = KeyPath("users", (latest, product, Step("all", "orders", (), ("product",))))
    features = [f for f in prepared.preprocessor.aggregates if f.path == path]
    amount = next(c for c in prepared.schema.event_columns["orders"] if c.name == "amount")

    cells = ScoredCells(prepared.database, prepared.schema.event_columns)
    found = Context(prepared.database, cells).read(features, questions())

    orders = shop.tables["orders"].fillna({"user": -1, "product": -1})
    for row, (user, time, horizon) in zip(found, moments(questions()), strict=True):
        visible = orders[orders.placed < horizon]
        events = visible[visible.user == user]
        if partner and len(events):
            product = events["product"].iloc[-1]
            events = visible[(visible["product"] == product) & (product >= 0)]
        wanted = expected(events, time, SPANS[1:2] if partner else SPANS, amount)
        np.testing.assert_allclose(row, wanted, atol=4e-3)


def test_stock_does_not_get_a_lost_column_back_through_its_aggregates(shop, shop_folder, tmp_path):
    shop.tables["orders"]["amount"] *= 3
    changed = shop.write(tmp_path)
    for method, same in ("rdl-stock", True), ("rdl", False):
        model = train_tiny(shop_folder, method)
        assert model.predict(shop_folder).equals(model.predict(changed)) == same


def test_candidates_hold_a_users_own_items_with_their_counts(tmp_path):
    shop = shop_with("recommendation")
    prepared = prepare(shop.write(tmp_path))
    schema = prepared.schema.model_copy(update={"item_paths": prepared.schema.item_paths[1:2]})
    assert [step.table for step in schema.item_paths[0].steps] == ["orders", "products"]

    items, pairs = Candidates(prepared.database, schema, "users", "products").compute(
        questions(), None, 45
    )

    orders = shop.tables["orders"].dropna(subset="product")
    for row, features, (user, time, horizon) in zip(
        items, pairs, moments(questions()), strict=True
    ):
        visible = orders[orders.placed < horizon]
        # A pair counts once its whole chain is known, and some orders predate their user's row.
        own = visible.assign(placed=visible.placed.clip(lower=shop.tables["users"].joined[user]))
        own, real = own[(own.user == user) & (own.placed < horizon)], row[row >= 0]
        assert set(own["product"]) <= set(real) <= set(visible["product"])
        assert len(set(real)) == len(real) == min(45, visible["product"].nunique())
        for column, since in enumerate([*(time - span for span in SPANS), days(0)], 1):
            counts = own["product"][own.placed >= since].value_counts().reindex(real, fill_value=0)
            np.testing.assert_allclose(features[row >= 0, column], np.log1p(counts), atol=2e-3)
