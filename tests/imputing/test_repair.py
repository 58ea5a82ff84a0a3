"""An outage is filled, native NULLs are not, and no fill comes from its row's future."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from rdl_pemix.missingness.injection import draw_masks, masked
from tests.shop import VAL, days, make_shop, prepare

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")


@pytest.fixture(scope="module")
def couriers(tmp_path_factory):
    """Each user has a habit. An order has a delay only if it was sent by courier."""
    shop, rng = make_shop(nulls=0, orders=4000).without_sql(), np.random.default_rng(0)
    orders = shop.tables["orders"]
    shop.tables["users"]["joined"] = days(-1)
    for labels in shop.labels.values():
        labels["label"] = labels.user % 2
    orders["amount"] = rng.normal(50, 20, 40)[orders.user] + rng.normal(0, 2, len(orders))
    orders["tax"] = orders.amount / 5 + rng.normal(0, 0.2, len(orders))
    orders["paid"] = np.where(orders.user % 2, "card", "cash")
    orders["channel"] = rng.choice(["courier", "shop"], len(orders))
    orders["delay"] = (orders.amount / 10).where(orders.channel == "courier")
    return orders, shop.write(tmp_path_factory.mktemp("couriers"))


def repaired(prepared, **lost):
    database = masked(prepared.database, {"orders": {c: np.asarray(m) for c, m in lost.items()}})
    return replace(prepared.train, source=database).database.tables["orders"].data.to_pandas()


@pytest.mark.parametrize("fill", ["context", "carry"])
def test_data_without_an_outage_are_left_as_they_are(couriers, fill):
    orders, folder = couriers
    found = repaired(prepare(folder, fill=fill))
    pd.testing.assert_frame_equal(found[list(orders)], orders, check_dtype=False)
    assert not found.filter(like="spread").to_numpy().any()


def test_lost_cells_are_filled_and_native_nulls_stay(couriers):
    (orders, folder), rng = couriers, np.random.default_rng(1)
    lost = (orders.placed >= VAL) & (rng.random(len(orders)) < 0.7)
    found = repaired(prepare(folder, fill="context"), delay=lost, paid=lost)
    taken = lost & orders.delay.notna()

    assert found.delay[orders.delay.isna()].isna().mean() > 0.99
    assert found.delay[taken].notna().mean() > 0.95
    assert (found.delay - orders.delay)[taken].abs().mean() < 0.15 * orders.delay.std()
    assert (found.paid == orders.paid)[lost].mean() > 0.95
    spread = found["delay (spread of its fill)"]
    assert ((spread > 0) == (found.delay.notna() & (lost | orders.delay.isna()))).all()


def test_correlation_and_context_each_earn_their_part(couriers):
    (orders, folder), rng = couriers, np.random.default_rng(1)
    some = (orders.placed >= VAL) & (rng.random(len(orders)) < 0.5)

    def error(columns, **settings):
        prepared = prepare(folder, fill="context", fill_positions=False, **settings)
        found = repaired(prepared, **dict.fromkeys(columns, some))
        return (found.amount - orders.amount)[some].abs().mean() / orders.amount.std()

    assert (
        error(["amount"], fill_context=False)
        < 0.15
        < 0.3
        < error(["amount"], fill_context=False, fill_rank=0)
    )
    everything = ["amount", "tax", "delay"]
    assert error(everything) < 0.2 < 0.5 < error(everything, fill_context=False)


def test_a_column_that_is_lost_for_all_time_is_filled_for_all_time(couriers):
    orders, folder = couriers
    found = repaired(
        prepare(folder, fill="context"), tax=np.ones(len(orders), bool), delay=orders.delay.notna()
    )
    assert found.tax.corr(orders.tax) > 0.95
    assert (found.delay.notna() == orders.delay.notna()).mean() > 0.95


def test_carry_takes_the_users_last_observed_value(couriers):
    (orders, folder), rng = couriers, np.random.default_rng(1)
    lost = (orders.placed >= VAL) & (rng.random(len(orders)) < 0.5)
    found = repaired(prepare(folder, fill="carry"), amount=lost)
    earlier = orders[~lost][["placed", "user", "amount"]]
    expected = pd.merge_asof(
        orders[lost][["placed", "user"]], earlier, on="placed", by="user", allow_exact_matches=False
    )
    np.testing.assert_allclose(found.amount[lost], expected.amount, rtol=1e-5)


@pytest.mark.parametrize("fill", ["context", "carry"])
def test_no_fill_depends_on_a_later_row(couriers, fill):
    (orders, folder), rng = couriers, np.random.default_rng(1)
    prepared, early = prepare(folder, fill=fill), orders.placed <= days(70)
    lost = (orders.placed >= VAL) & (rng.random(len(orders)) < 0.5)
    a, b = (repaired(prepared, amount=mask, delay=mask) for mask in (lost, lost ^ ~early))
    pd.testing.assert_frame_equal(a[early], b[early], atol=1e-6)
    assert a.amount[lost & early].notna().all()


@pytest.mark.parametrize(("mechanism", "rate"), [("columns", 0.6), ("rt", 0.5), ("u-mcar", 0.7)])
def test_an_outage_takes_its_share_from_the_cut_on_and_nothing_before(couriers, mechanism, rate):
    (orders, folder), hidden = couriers, [("orders", "delay")]
    masks = draw_masks(
        prepare(folder).database, mechanism, rate, 0, hidden=hidden, since=int(VAL.timestamp())
    )
    lost = pd.DataFrame(masks["orders"])
    assert list(lost) == ["amount", "channel", "paid", "note", "tax"]
    assert not lost[orders.placed < VAL].any(axis=None)
    shares = lost[orders.placed >= VAL].mean()
    assert shares.mean() == pytest.approx(rate, abs=0.02)
    assert shares.isin([0, 1]).all() == (mechanism == "columns")
