import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import relbench
from rdl_pemix.imputing.fill_choice import hide_cells

import rdl_pemix
from rdl_pemix import InputError
from rdl_pemix.database.folder import open_folder
from rdl_pemix.database.tables import read_database
from rdl_pemix.imputing import fill_choice
from tests.shop import make_shop


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """Orders whose amount and channel follow the way they were paid, beside pure noise."""
    shop, rng = make_shop(orders=3000), np.random.default_rng(0)
    orders = shop.tables["orders"].drop(columns="note")
    sort = rng.integers(3, size=3000)
    truth = pd.DataFrame(
        {
            "amount": 100.0 * sort + rng.normal(0, 10, 3000),
            "items": pd.array(2**53 + 1 + 10**9 * sort, "Int64"),
            "channel": pd.Categorical(np.array(["web", "phone", "shop"])[sort]),
            "noise": rng.normal(0, 1, 3000).astype("f4"),
            "gift": "t",
        }
    )
    shop.tables["orders"] = orders.assign(**truth.mask(rng.random(truth.shape) < 0.3), paid=sort)
    folder = tmp_path_factory.mktemp("imputation")
    record = rdl_pemix.impute(shop.write(folder / "in"), folder / "out")
    return folder, truth, {c["column"]: c for c in record["columns"]}, record["skipped"]


def test_no_observed_cell_changes_and_every_fill_is_flagged(filled):
    folder, _, columns, skipped = filled
    for file in (folder / "in/db").iterdir():
        before, after = pq.read_table(file), pq.read_table(folder / "out/db" / file.name)
        for name in before.column_names:
            old, new = before[name].to_pylist(), after[name].to_pylist()
            if name in columns:
                null = after[f"{name}__was_null"].to_pylist()
                assert null == [value is None for value in old] and None not in new
                new = [None if flag else value for flag, value in zip(null, new, strict=True)]
                assert (
                    pa.types.is_dictionary(before[name].type)
                    or before[name].type == after[name].type
                )
            assert new == old
    assert {row["column"] for row in skipped} == {"gift", "born", "tags"}
    assert len(relbench.load_dataset(folder / "out").get_db(False).table_dict["orders"]) == 3000


def test_reported_errors_and_uncertainty_match_the_true_ones(filled):
    folder, truth, columns, _ = filled
    orders = pd.read_parquet(folder / "out/db/orders.parquet")
    null = orders.amount__was_null
    error = np.sqrt(((orders.amount - truth.amount)[null] ** 2).mean())

    assert error < 12
    assert columns["amount"]["error"] == pytest.approx(error, rel=0.2)
    assert columns["amount"]["baseline_error"] == pytest.approx(truth.amount.std(), rel=0.1)
    assert orders.amount__uncertainty[null].mean() == pytest.approx(error, rel=0.3)
    assert (orders.amount__uncertainty[~null] == 0).all()
    assert (orders.channel == truth.channel).mean() > 0.99
    assert columns["channel"]["error"] < 0.02 < 0.6 < columns["channel"]["baseline_error"]


def test_noise_is_not_reported_as_predictable(filled):
    noise = filled[2]["noise"]
    assert noise["error"] == pytest.approx(noise["baseline_error"], rel=0.03)


def test_scoring_cells_do_not_affect_the_choice(shop_folder):
    table = read_database(open_folder(shop_folder)).tables["orders"]
    amount = table.column("amount").to_numpy(zero_copy_only=False)
    choosing, scoring = hide_cells({"amount": amount}, 0)
    assert not (choosing["amount"] & scoring["amount"]).any()

    def report(values):
        table.data = table.data.drop_columns("amount").append_column("amount", pa.array(values))
        kinds, positions = {"amount": "numerical", "paid": "categorical"}, np.zeros((240, 1), "f4")
        return fill_choice.fill_columns(table, kinds, ["amount"], positions, [], 0)["amount"][1]

    honest, spoilt = report(amount), report(np.where(scoring["amount"], 1e6, amount))
    assert spoilt["error"] == pytest.approx(1e6, rel=1e-3)
    assert (spoilt["components"], spoilt["positions"]) == (
        honest["components"],
        honest["positions"],
    )
    observed = amount[~np.isnan(amount) & ~scoring["amount"]]
    expected = np.sqrt(((amount[scoring["amount"]] - observed.mean()) ** 2).mean())
    assert honest["baseline_error"] == pytest.approx(expected)


def test_siblings_are_credited_only_where_real_nulls_have_them(tmp_path):
    def amount_report(by_user):
        shop, rng = make_shop(users=400, orders=3000, nulls=0), np.random.default_rng(0)
        orders = shop.tables["orders"]
        lost = orders.user < 100 if by_user else rng.random(3000) < 0.25
        orders["amount"] = pd.Series(rng.normal(size=400)[orders.user.to_numpy(int)]).mask(lost)
        folder = shop.write(tmp_path / str(by_user))
        (report,) = rdl_pemix.impute(folder, tmp_path / f"{by_user}-out")["columns"]
        return report["error"] / report["baseline_error"]

    assert amount_report(by_user=False) < 0.5
    assert amount_report(by_user=True) > 0.8


def test_the_data_set_is_never_written_to(shop_folder):
    with pytest.raises(InputError, match="overlaps the data set"):
        rdl_pemix.impute(shop_folder, shop_folder / "filled")
