"""`impute` on data sets: what it writes, what it reports, and what a forecast may be trained on."""

import json
import warnings

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import relbench
import yaml

import rdl_pemix
from rdl_pemix import InputError
from rdl_pemix.models.splits import Splits
from tests.shop import VAL, make_shop

ROWS = 3000


def read(folder, table="orders"):
    return pd.read_parquet(folder / f"db/{table}.parquet")


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """Orders whose amount and channel follow the way they were paid, beside pure noise."""
    shop, rng = make_shop(orders=ROWS), np.random.default_rng(0)
    sort = rng.integers(3, size=ROWS)
    channel = np.where(rng.random(ROWS) < 0.8, sort, rng.integers(3, size=ROWS))
    truth = pd.DataFrame(
        {
            "amount": 100.0 * sort + rng.normal(0, 1, ROWS) * np.where(sort == 2, 16, 4),
            "items": pd.array(2**53 + 1 + 10**9 * sort, "Int64"),
            "channel": pd.Categorical(np.array(["web", "<b>phone", "shop"])[channel]),
            "noise": rng.normal(0, 1, ROWS).astype("f4"),
            "gift": "t",
        }
    )
    holes = truth.mask(rng.random(truth.shape) < 0.3)
    fee = pd.Series(rng.gamma(2, 2, ROWS)).mask((sort == 0) | (rng.random(ROWS) < 0.1))
    shop.tables["orders"] = shop.tables["orders"].assign(**holes, paid=sort, fee=fee)
    shop.tables["orders"]["paid"] = np.array(["cash", "card", "later"])[sort]
    folder = tmp_path_factory.mktemp("imputation")
    source = shop.write(folder / "in")
    record = rdl_pemix.impute(source, folder / "out", draws=2, html=folder / "report.html")
    return folder, truth, {column["column"]: column for column in record["columns"]}, record


def test_no_observed_cell_changes_and_every_fill_is_flagged(filled):
    folder, truth, columns, record = filled
    for file in (folder / "in/db").iterdir():
        before, after = pq.read_table(file), pq.read_table(folder / "out/db" / file.name)
        for name in before.column_names:
            old, new = before[name].to_pylist(), after[name].to_pylist()
            if name in columns:
                flags = after[f"{name}__was_null"].to_pylist()
                assert flags == [a is None and b is not None for a, b in zip(old, new, strict=True)]
                new = [None if flag else value for flag, value in zip(flags, new, strict=True)]
            assert new == old and before[name].type == after[name].type
    assert {row["column"] for row in record["skipped"]} == {"gift", "born", "tags", "note"}
    assert set(read(folder / "out")["items"]) == set(truth["items"])
    assert len(relbench.load_dataset(folder / "out").get_db(False).table_dict["orders"]) == ROWS


def test_reported_errors_match_the_true_ones(filled):
    folder, truth, columns, _ = filled
    orders, amount = read(folder / "out"), columns["amount"]
    errors = (orders.amount - truth.amount)[orders.amount__was_null]
    wrong = (orders.channel != truth.channel)[orders.channel__was_null].mean()

    assert errors.abs().mean() < 7.2  # the noise alone gives 6.4
    assert amount["mae"] == pytest.approx(errors.abs().mean(), rel=0.2)
    assert amount["error"] == pytest.approx(errors.std(), rel=0.2)
    assert amount["baseline_error"] == pytest.approx(truth.amount.std(), rel=0.1)
    median = (truth.amount - truth.amount.median()).abs().mean()
    assert amount["baseline_mae"] == pytest.approx(median, rel=0.15)
    assert wrong < 0.17 and columns["channel"]["error"] == pytest.approx(wrong, abs=0.05)
    assert columns["noise"]["method"] == "median"


def test_uncertainty_is_calibrated_and_follows_the_row(filled):
    folder, truth, _, _ = filled
    orders, cells = read(folder / "out"), pd.read_parquet(folder / "out/uncertainty/orders.parquet")
    amounts, channels = (
        cells[cells.column == name].set_index("row") for name in truth[["amount", "channel"]]
    )
    true = truth.amount[amounts.index]
    widths = (amounts.high - amounts.low).groupby(orders.paid).mean()
    stated = np.sqrt((orders.amount__uncertainty[amounts.index] ** 2).mean())

    assert 0.85 < true.between(amounts.low, amounts.high).mean() < 0.95
    assert widths["later"] > 2.5 * widths["cash"]
    assert stated == pytest.approx((amounts.number - true).std(), rel=0.2)
    assert (orders.amount__uncertainty[~orders.amount__was_null] == 0).all()
    right = channels.category == truth.channel[channels.index].astype(str)
    assert channels.probability.mean() == pytest.approx(right.mean(), abs=0.04)


def test_draws_differ_and_keep_the_spread_that_best_estimates_lose(filled):
    folder, truth, _, _ = filled
    best, first, second = (read(folder / "out" / part) for part in ("", "draws/1", "draws/2"))
    null, cash = best.noise__was_null, best.amount__was_null & (best.paid == "cash")

    assert best.noise[null].std() == pytest.approx(0, abs=1e-6)
    assert first.noise[null].std() == pytest.approx(1, rel=0.1)
    assert first.amount[cash].std() == pytest.approx(4, rel=0.35)
    assert (first.noise != second.noise)[null].mean() > 0.95
    assert first.noise[~null].equals(best.noise[~null])
    both = (first.channel == truth.channel)[best.channel__was_null].mean()
    assert both == pytest.approx((13 / 15) ** 2 + 2 / 15**2, abs=0.06)


def test_what_does_not_apply_is_left_and_said_in_words(filled):
    folder, _, _, record = filled
    orders, rule = read(folder / "out"), "does not apply when paid is 'cash'"
    assert orders.fee.isna().equals(orders.paid == "cash")
    assert [(r["column"], r["rule"]) for r in record["does_not_apply"]] == [("fee", rule)]
    audit = rdl_pemix.audit(folder / "in")
    assert [(r["column"], r["rule"]) for r in audit.to_dict()["does_not_apply"]] == [("fee", rule)]
    assert rule in repr(audit)


def test_the_page_has_both_pictures_and_says_where_nothing_helps(filled):
    page = (filled[0] / "report.html").read_text()
    assert page.count("<img") == 2 and "<b>" not in page and "orders.amount" in page
    assert "orders.noise" in page.split("Nothing beats the median or mode")[1].split("</p>")[0]


def test_columns_and_skip_overrule_the_choices(filled, cli, tmp_path):
    source, out = filled[0] / "in", tmp_path / "out"
    cli("impute", source, "--out", out, "--columns", "orders.fee,orders.gift", "--draws", 1)
    orders = read(out)
    assert orders.fee.notna().all() and (orders.gift == "t").all() and orders.amount.isna().any()
    for words, said in (
        (["--columns", "orders.feee"], "Choose from"),
        (["--columns", "users.tags"], "neither numbers nor categories"),
        (["--columns", "orders.fee", "--skip", "orders.fee"], "both among"),
    ):
        assert said in cli("impute", source, "--out", out, "--force", *words, status=2).stderr
    cli("impute", source, "--out", out, "--columns", "users.age", "--force")
    assert [file.name for file in out.glob("[ud][nr]*/*")] == ["users.parquet"]


def test_siblings_are_credited_only_where_real_nulls_have_them(tmp_path):
    def reported_and_true_share(by_user):
        shop, rng = make_shop(users=300, orders=2000, nulls=0), np.random.default_rng(0)
        orders = shop.tables["orders"]
        lost = orders.user % 4 == 0 if by_user else pd.Series(rng.random(2000) < 0.25)
        truth = pd.Series(rng.normal(size=300)[orders.user.to_numpy(int)])
        orders["amount"] = truth.mask(lost)
        out = tmp_path / f"{by_user}-out"
        (report,) = rdl_pemix.impute(shop.write(tmp_path / str(by_user)), out)["columns"]
        true = (read(out).amount - truth)[lost].abs().mean() / truth[lost].abs().mean()
        return np.array([report["mae"] / report["baseline_mae"], true])

    assert (reported_and_true_share(by_user=False) < 0.15).all()
    assert (reported_and_true_share(by_user=True) > 0.9).all()


def predictable_shop():
    shop, rng = make_shop(users=60, orders=700), np.random.default_rng(1)
    orders, users = shop.tables["orders"], shop.tables["users"]
    level = rng.normal(0, 10, 61)[orders.user.fillna(60).to_numpy(int)]
    orders["amount"] = level + rng.normal(size=700) + np.arange(700) / 50 + 0 * orders.amount
    orders["tax"] = pd.Series(0.2 * level).mask(rng.random(700) < 0.2)
    users["income"] = orders.groupby("user").amount.mean().reindex(users.id) + 0 * users.income
    return shop


def test_a_past_only_fill_is_the_same_whatever_comes_later(tmp_path):
    shop, cut = predictable_shop(), VAL + pd.Timedelta(days=15)
    record = rdl_pemix.impute(shop.write(tmp_path / "a"), tmp_path / "a-out", past_only=True)
    orders = shop.tables["orders"]
    later = orders.placed > cut
    orders.loc[later, ["amount", "tax"]] = -3 * orders.loc[later, ["tax", "amount"]].to_numpy()
    shop.tables["orders"] = orders[~later | (orders.id % 3 > 0)]
    rdl_pemix.impute(shop.write(tmp_path / "b"), tmp_path / "b-out", past_only=True)

    for table, time in ("orders", "placed"), ("users", "joined"):
        a, b = (read(tmp_path / name, table) for name in ("a-out", "b-out"))
        pd.testing.assert_frame_equal(a[a[time] <= cut], b[b[time] <= cut])
    (amount,) = (column for column in record["columns"] if column["column"] == "amount")
    assert amount["mae"] < 0.5 * amount["baseline_mae"]


def test_a_past_only_copy_keeps_its_tasks_and_their_secrets(tmp_path):
    shop = predictable_shop()
    shop.task["remove_columns"] = [["orders", "tax"]]
    rdl_pemix.impute(shop.write(tmp_path / "a"), tmp_path / "a-out", past_only=True)
    shop.tables["orders"]["tax"] = shop.tables["orders"].amount.shift()
    rdl_pemix.impute(shop.write(tmp_path / "b"), tmp_path / "b-out", past_only=True)

    assert read(tmp_path / "a-out").amount.equals(read(tmp_path / "b-out").amount)
    task = yaml.safe_load((tmp_path / "a-out/tasks/buys/manifest.yaml").read_text())
    assert ["orders", "tax__uncertainty"] in task["remove_columns"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ours, theirs = (Splits(tmp_path / name, "buys").labels["val"] for name in ("a-out", "a"))
    assert np.array_equal(ours.values, theirs.values)
    assert not [warning for warning in caught if "impute" in str(warning.message)]


def test_any_other_filled_copy_has_no_tasks(shop_folder, tmp_path):
    rdl_pemix.impute(shop_folder, tmp_path / "out", columns=["users.age"])
    assert not (tmp_path / "out/tasks").exists()
    assert not json.loads((tmp_path / "out/imputation.json").read_text())["past_only"]


def test_the_data_set_is_never_written_to(shop_folder):
    with pytest.raises(InputError, match="overlaps the data set"):
        rdl_pemix.impute(shop_folder, shop_folder / "filled")
