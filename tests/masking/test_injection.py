import json
import warnings

import numpy as np
import pandas as pd
import pytest
import relbench
from sklearn.metrics import roc_auc_score

import rdl_pemix
from rdl_pemix.models.splits import Splits
from tests.shop import TEST, VAL, Prepared, days, make_shop, prepare

NAMES = ["u-mcar", "u-mcar-fixed", "s-mcar", "rt", "mcar"]
NAMES += [f"{letter}-{sort}" for letter in "asng" for sort in ("mar", "mnar")]
FEATURES = {
    "products": ["price"],
    "users": ["age", "income", "plan", "born", "tags"],
    "orders": ["amount", "channel", "paid", "note"],
}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    shop = make_shop(users=600, orders=4000, products=200, nulls=0.1)
    return shop, shop.write(tmp_path_factory.mktemp("large"))


@pytest.mark.parametrize("name", NAMES)
def test_only_feature_cells_vanish_at_the_rate_reported(large, name):
    shop, folder = large
    result = rdl_pemix.inject(folder, name, 0.5, seed=1)
    tables = result.get_db().table_dict

    assert {table: list(mask) for table, mask in result.mask.items()} == FEATURES
    lost = had = 0
    for table, before in shop.tables.items():
        after = tables[table].df
        mask = (
            result.mask.get(table, pd.DataFrame())
            .reindex(index=before.index, columns=before.columns, fill_value=False)
            .astype(bool)
        )
        assert not (mask & before.isna()).any(axis=None)
        assert after.isna().equals(before.isna() | mask)
        plain = before.columns.drop("tags", errors="ignore")
        pd.testing.assert_frame_equal(
            after[plain], before[plain].mask(mask[plain]), check_dtype=False
        )
        lost, had = (
            lost + mask.sum().sum(),
            had + before[FEATURES.get(table, [])].notna().sum().sum(),
        )
    assert result.shares["all"] == lost / had == pytest.approx(0.5, abs=0.025)

    orders = shop.tables["orders"]
    late = orders.placed > TEST  # no user or product is that new
    assert (
        result.shares["test"]
        == result.mask["orders"][late].sum().sum() / orders[late][FEATURES["orders"]].count().sum()
    )


def test_rt_counts_only_the_masked_tables_rows_and_shares_one_region(tmp_path):
    mask = rdl_pemix.inject(rdl_pemix.write_demo(tmp_path), "rt", 0.25).mask
    stores = {name: pd.read_parquet(tmp_path / f"db/{name}.parquet").store_id for name in mask}
    assert mask["stores"].format.sum() == 9
    assert mask["orders"].amount.sum() == pytest.approx(len(stores["orders"]) / 4, abs=1)
    by_store = mask["orders"].amount.groupby(stores["orders"]).mean()
    assert (by_store == 0).mean() > 0.4  # the far side of the ring of stores
    assert by_store[mask["stores"].format].mean() > 2 * by_store[~mask["stores"].format].mean()


def earlier_siblings(shop):
    """[orders, orders]: how many parents each shares with every earlier one."""
    orders = shop.tables["orders"]
    joined = orders.user.map(shop.tables["users"].joined)
    keys = pd.concat([orders.user.where(joined <= orders.placed), orders["product"]], axis=1)
    keys = keys.to_numpy(float, na_value=np.nan)
    placed = orders.placed.to_numpy()
    return (keys[:, None] == keys).sum(2) * (placed[:, None] > placed)


def test_neighbours_are_earlier_rows_that_share_a_parent(tmp_path):
    shop = make_shop(orders=800)
    orders = shop.tables["orders"]
    siblings = earlier_siblings(shop)
    score = siblings @ (orders.amount - orders.amount.mean()).fillna(0) / siblings.sum(1).clip(1)
    mask = rdl_pemix.inject(shop.write(tmp_path), "n-mnar", 0.5, strength=1e4).mask["orders"].amount
    assert score[mask].min() > score[orders.amount.notna() & ~mask].max() - 0.01


def test_a_table_without_parents_finds_neighbours_through_its_timeless_children(tmp_path):
    shop = make_shop(users=200, orders=400, nulls=0, products=100)
    shop.manifest["tables"]["users"] = {"pkey": "id"}
    del shop.manifest["tables"]["orders"]["time_col"]
    pairs = shop.tables["orders"][["user", "product"]].drop_duplicates()
    shared = (pairs.groupby("product").user.transform("size") - 1).groupby(pairs.user).sum()
    shared = shared.reindex(range(200), fill_value=0)
    mask = rdl_pemix.inject(shop.write(tmp_path), "s-mar", 0.5, strength=1e4).mask["users"].age
    assert shared[mask].min() >= shared[~mask].max()


def test_it_says_where_a_mechanism_finds_no_neighbours(shop_folder):
    message = "n-mnar is uniform in products, where no row"
    with pytest.warns(rdl_pemix.DataWarning, match=message):
        rdl_pemix.inject(shop_folder, "n-mnar", 0.5)
    with pytest.warns(rdl_pemix.DataWarning, match=message):
        rdl_pemix.compare(shop_folder, "buys", methods=["constant"], inject="n-mnar:0.5", seeds=1)


def test_a_mechanism_that_finds_no_neighbours_at_all_is_refused(shop, tmp_path):
    for table in shop.manifest["tables"].values():
        table["fkeys"] = {}
    folder = shop.write(tmp_path)
    with pytest.raises(rdl_pemix.InputError, match="n-mnar would be uniform"):
        rdl_pemix.inject(folder, "n-mnar", 0.5)
    with pytest.raises(rdl_pemix.InputError, match="n-mnar would be uniform"):
        rdl_pemix.compare(folder, "buys", methods=["constant"], inject="n-mnar:0.5", seeds=1)


@pytest.mark.parametrize("name", ["s-mar", "g-mnar", "rt"])
def test_an_outage_reaches_its_rate_among_the_late_rows(large, name):
    shares = Splits(large[1], "buys").after_outage(name, 0.3, seed=0).injected_share
    assert shares["train"] < 0.01  # the rows of the cut's own moment
    assert (shares["val"] + shares["test"]) / 2 == pytest.approx(0.3, abs=0.03)


def test_hidden_edges_follow_the_degree_but_cannot_be_read_from_it(tmp_path):
    shop = make_shop(nulls=0, orders=800)
    degrees = earlier_siblings(shop).sum(1)
    mask = rdl_pemix.inject(shop.write(tmp_path), "s-mnar", 0.5, strength=1e4).mask["orders"].amount
    assert 0.8 < roc_auc_score(mask, degrees) < 0.98


def agreement(shops, folder, name, rows, **options):
    """By table, the least share of a column's cells in those `rows` on which two masks agree."""
    folders = [shop.write(folder / str(place)) for place, shop in enumerate(shops)]
    first, second = (rdl_pemix.inject(each, name, 0.5, **options).mask for each in folders)
    return {table: (first[table] == second[table])[rows[table]].mean().min() for table in rows}


@pytest.mark.parametrize("hops", [1, 2])
@pytest.mark.parametrize("name", ["rt", *NAMES[5:]])
def test_another_future_leaves_the_masks_of_earlier_rows_alone(tmp_path, name, hops):
    """Later orders swap their parents and cells. Only what sets the overall rate may shift."""
    shops = [make_shop(users=600, orders=4000, products=200, nulls=0) for _ in range(2)]
    for shop in shops:
        shop.manifest["tables"]["users"]["fkeys"] = {}
    orders = shops[1].tables["orders"]
    late = orders.placed >= VAL
    rng = np.random.default_rng(1)
    for column in orders.columns.drop(["id", "placed"]):
        orders.loc[late, column] = rng.permutation(orders[column][late].to_numpy())
    rows = {
        "orders": ~late,
        "users": shops[0].tables["users"].joined < VAL,
        "products": slice(None),
    }
    assert min(agreement(shops, tmp_path, name, rows, strength=20, hops=hops).values()) > 0.97


@pytest.mark.parametrize("name", ["rt", "s-mar", "s-mnar", "n-mnar"])
def test_a_timeless_row_does_not_tell_when_events_will_name_it(tmp_path, name):
    shops = [make_shop(orders=600, products=300, nulls=0) for _ in range(2)]
    shops[1].tables["orders"]["product"] = 299 - shops[1].tables["orders"]["product"]
    rows = {"products": slice(None)}
    assert agreement(shops, tmp_path, name, rows, strength=20) == {"products": 1}


@pytest.mark.parametrize("name", ["rt", "s-mar", "n-mnar"])
@pytest.mark.parametrize("table", ["orders", "products", "leads"])
def test_a_key_to_a_parent_that_comes_later_does_not_show_in_the_mask(tmp_path, name, table):
    shops = [make_shop(products=200, nulls=0) for _ in range(2)]
    for place, shop in enumerate(shops):
        shop.tables["leads"] = shop.tables["products"][["id", "price"]].copy()
        shop.manifest["tables"]["leads"] = {"pkey": "id", "fkeys": {}}
        shop.task["entity_table"] = "leads"
        shop.tables["claims"] = pd.DataFrame({"id": range(3), "filed": days([200] * 3)})
        shop.manifest["tables"]["claims"] = {"pkey": "id", "time_col": "filed"}
        shop.manifest["tables"][table]["fkeys"]["claim"] = "claims"
        rows = shop.tables[table]
        rows["claim"] = (rows.id % 3).astype("Int64").where(rows.id % 2 == place)
    assert agreement(shops, tmp_path, name, {table: slice(None)}, strength=20) == {table: 1}


def test_a_key_that_a_task_hides_still_dates_its_rows_for_the_other_tasks(tmp_path):
    shops = [make_shop(nulls=0) for _ in range(2)]
    for place, shop in enumerate(shops):
        lines = shop.tables["orders"][["id", "product", "amount"]].rename(columns={"id": "order"})
        lines.loc[120:, "product"] = place
        shop.tables["lines"] = lines
        shop.manifest["tables"]["lines"] = {"fkeys": {"order": "orders", "product": "products"}}
        shop.task["remove_columns"] = [["lines", "order"]]
    assert agreement(shops, tmp_path, "s-mar", {"lines": slice(120)}, strength=20) == {"lines": 1}


@pytest.mark.parametrize("dtype", ["datetime64[ns]", str])
@pytest.mark.parametrize("name", ["a-mar", "n-mar", "n-mnar"])
def test_a_date_that_is_still_to_come_decides_about_no_other_cell(tmp_path, name, dtype):
    shops = [make_shop(nulls=0) for _ in range(2)]
    for place, shop in enumerate(shops):
        orders = shop.tables["orders"]
        waits = pd.to_timedelta(np.random.default_rng(place).integers(1, 900, len(orders)), "D")
        shipped = (orders.placed + waits).where(orders.index > 0, orders.placed)
        orders["shipped"] = shipped.astype(dtype)
    for seed in range(8):
        rows = {"orders": slice(None)}
        assert agreement(shops, tmp_path, name, rows, seed=seed) == {"orders": 1}


def test_rt_gives_columns_regions_that_overlap_without_being_the_same(tmp_path):
    shop = make_shop(users=600, nulls=0)
    shop.manifest["tables"]["users"]["fkeys"] = {}
    folder = shop.write(tmp_path)
    masks = [rdl_pemix.inject(folder, "rt", 0.5, seed=seed).mask["users"] for seed in range(3)]
    assert all(0.1 < mask.age.corr(mask.income) < 0.7 for mask in masks)


def test_a_category_has_one_seeded_score(large):
    shop, folder = large

    def favourite(seed):
        mask = rdl_pemix.inject(folder, "a-mnar", 0.3, seed=seed, strength=50).mask["orders"].paid
        shares = mask.groupby(shop.tables["orders"].paid).mean()
        assert shares.max() > 0.7 and shares.min() == 0
        return shares.idxmax()

    assert len({favourite(seed) for seed in range(6)}) > 1


def test_a_saved_copy_has_the_labels_of_the_unmasked_data(shop, tmp_path):
    shop.task["sql"] = shop.task["sql"].replace("count(o.id)", "count(o.amount)")
    shop.labels = {}
    result = rdl_pemix.inject(shop.write(tmp_path / "in"), "u-mcar", 0.9, seed=np.int64(0))
    result.save(tmp_path / "out")
    with warnings.catch_warnings(action="error", category=rdl_pemix.DataWarning):
        prepare(tmp_path / "out")
    before, after = (relbench.load_dataset(tmp_path / name) for name in ("in", "out"))
    for split in ("train", "val"):
        a, b = (dataset.load_task("buys").get_table(split).df for dataset in (before, after))
        assert a.values.tolist() == b.values.tolist()
    assert after.get_db(False).table_dict["orders"].df.amount.isna().mean() > 0.85
    assert pd.read_parquet(tmp_path / "out/mask/orders.parquet").equals(result.mask["orders"])


def test_training_refits_statistics_without_the_removed_values(shop, shop_folder):
    plain = prepare(shop_folder, "paper")
    injected, orders = (
        Prepared(plain.splits.injected("a-mnar", 0.5, seed=2), plain.preprocessor.settings),
        shop.tables["orders"],
    )
    mask = rdl_pemix.inject(shop_folder, "a-mnar", 0.5, seed=2).mask["orders"].amount
    for prepared, kept in ((plain, True), (injected, ~mask)):
        amount = next(c for c in prepared.schema.tables["orders"].columns if c.name == "amount")
        assert amount.mean == pytest.approx(orders.amount[(orders.placed < VAL) & kept].mean())


def test_compare_gives_every_method_the_same_mask(cli, shop_folder, tmp_path):
    options = [
        "--methods=rdl,rdl-pemix",
        "--seeds=2",
        "--epochs=1",
        "--inject=rt:0.5,n-mnar:0.8,none",
        "--ensemble=1",
        f"--out={tmp_path}",
    ]
    found = json.loads(cli("compare", shop_folder, "buys", *options, "--json").stdout)

    assert [row["injection"] for row in found["summary"][::2]] == ["rt:0.5", "n-mnar:0.8", "none"]
    for run in found["runs"][:8]:
        name, rate = run["injection"].split(":")
        assert (
            run["injected_share"]
            == rdl_pemix.inject(shop_folder, name, float(rate), seed=run["seed"]).shares
        )
    assert len({run["val"] for run in found["runs"][::4]}) == 3
    assert "rt:0.5 removed train" in cli("compare", shop_folder, "buys", *options).stdout


@pytest.mark.parametrize(
    ("injection", "message"),
    [
        ("rt", "MECHANISM:RATE"),
        ("rt:50", "between 0 and 1"),
        ("cd-mnar:0.5", "no mechanism for a database"),
        (
            "rt:0.5,a-mar:0.8",
            f"highest feasible rate here is {(40 * 4 + 240 * 3) * 1000 // 1172 / 1000}",
        ),
    ],
)
def test_a_wrong_injection_is_refused_before_training(cli, shop_folder, injection, message):
    printed = cli("compare", shop_folder, "buys", "--inject", injection, status=2).stderr
    assert message in printed and "seed 0" not in printed


def test_the_audit_sees_rt_as_clustered_and_u_mcar_as_not(real_data, tmp_path):
    def verdicts(name):
        rdl_pemix.inject(real_data / "relational" / "rel-f1", name, 0.5).save(tmp_path / name)
        rows = pd.DataFrame(rdl_pemix.audit(tmp_path / name).to_dict()["clustering"])
        native = ["number", "position", "milliseconds", "fastestLap", "rank"]
        rows = rows[(rows.table != "results") | ~rows.column.isin(native)]
        return rows.groupby(["table", "column"]).clustered.any()

    assert verdicts("rt")[["qualifying", "results", "standings"]].all()
    assert not verdicts("u-mcar").any()


@pytest.mark.parametrize("is_of_task", [True, False])
def test_a_column_that_no_method_reads_does_not_show_in_the_mask(shop, tmp_path, is_of_task):
    shop.task["remove_columns"] = [["users", "income"]] * is_of_task
    kinds = {} if is_of_task else {"users.income": "ignore"}
    honest = Splits(shop.write(tmp_path / "a"), "buys", kinds)
    shop.tables["users"]["income"] *= -1
    changed = Splits(shop.write(tmp_path / "b"), "buys", kinds)
    for seed in range(24):
        np.testing.assert_equal(honest.masks("a-mar", 0.4, seed), changed.masks("a-mar", 0.4, seed))


def test_a_masked_copy_does_not_give_away_the_hidden_columns_of_its_tasks(tmp_path):
    shops = [make_shop() for _ in range(2)]
    shops[1].tables["users"]["income"] *= -1
    for shop in shops:
        shop.task["remove_columns"] = [["users", "income"]]
    for seed in range(24):
        rows = {"users": slice(None)}
        assert agreement(shops, tmp_path, "a-mar", rows, seed=seed) == {"users": 1}


def test_a_masked_copy_does_not_give_away_a_total_of_later_rows():
    shop = make_shop(users=300, orders=3000, nulls=0)
    orders = shop.tables["orders"][["id", "user", "placed", "amount"]]
    users = shop.tables["users"][["id", "age"]].assign(orders=orders.groupby("user").size())
    tables = {"users": users, "orders": orders.rename(columns={"user": "user_id"})}
    for seed in range(6):
        mask = rdl_pemix.inject(tables, "a-mar", 0.04, seed=seed, strength=20).mask["users"]
        assert not mask.age.any() and mask.orders.any()
