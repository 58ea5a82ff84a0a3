import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rdl_pemix import DataWarning, InputError
from rdl_pemix.data.manifests import TableManifest
from rdl_pemix.data.tables import join_tables, read_database
from rdl_pemix.datasets.opening import open_dataset
from tests.shop import prepare, train_tiny


def test_keys_join_by_value_whatever_their_type_and_order(tmp_path, shop, shop_folder):
    def renamed(keys):
        return keys.map(lambda key: None if pd.isna(key) else f"u{int(key):03}")

    users, orders = shop.tables["users"], shop.tables["orders"]
    for table, column in [(users, "id"), (users, "inviter"), (orders, "user")]:
        table[column] = renamed(table[column])
    for labels in shop.labels.values():
        labels["user"] = renamed(labels.user)
    shop.tables["products"]["id"] += 1
    orders["product"] = orders["product"].astype(float) + 1
    shop.tables["orders"] = orders.sample(frac=1, random_state=0)

    found, expected = (
        train_tiny(f, "rdl", dropout=0).predict(f) for f in (shop.write(tmp_path), shop_folder)
    )

    assert found.user[3] == "u003"
    np.testing.assert_allclose(found.label, expected.label, atol=1e-4)


def test_dangling_keys_are_counted_apart_from_nulls(tmp_path, shop):
    shop.tables["orders"].loc[:3, "user"] = [-1, 4000, None, 5]
    with pytest.warns(DataWarning, match=r"orders\.user names no row of users in 2 rows"):
        database = read_database(open_dataset(shop.write(tmp_path)))
    link = next(link for link in database.links if link.column == "user")
    assert link.parent_rows[:4].tolist() == [-1, -1, -1, 5]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda s: s.tables["users"].__setitem__("id", 7),
            r"users\.id repeats 1 values, such as 7",
        ),
        (lambda s: s.tables["users"].__setitem__("id", np.nan), r"users\.id is NULL in 40 rows"),
        (
            lambda s: s.tables["orders"].__setitem__("user", "x"),
            r"orders\.user .* cannot be matched",
        ),
        (lambda s: s.manifest["tables"]["regions"].pop("pkey"), "'regions', which has no pkey"),
        (lambda s: s.manifest["tables"].pop("regions"), "no table 'regions'"),
        (lambda s: s.tables.pop("regions"), r"regions\.parquet does not exist"),
        (lambda s: s.tables["users"].pop("joined"), "no column 'joined'"),
        (lambda s: s.manifest["tables"]["users"].update(pkey=["a", "b"]), r"tables\.users\.pkey"),
        (lambda s: s.manifest["tables"]["users"].update(time_column="x"), "time_column: unknown"),
        (lambda s: s.manifest.update(val_timestamp="2030-01-01"), "earlier than test_timestamp"),
        (lambda s: s.manifest.update(val_timestamp="soon"), "val_timestamp holds 'soon'"),
    ],
)
def test_a_broken_folder_names_the_cause(tmp_path, shop, edit, message):
    edit(shop)
    with pytest.raises(InputError, match=message):
        prepare(shop.write(tmp_path))


@pytest.mark.parametrize("name", ["items", "type", "training", "keys", "values", "public.orders"])
def test_any_table_and_column_name_trains(tmp_path, shop, shop_folder, name):
    odd = {"placed": "placed at", "amount": 'the "amount"', "user": "a.b"}
    shop.tables[name] = shop.tables.pop("orders").rename(columns=odd)
    del shop.manifest["tables"]["orders"]
    fkeys = {"a.b": "users", "product": "products"}
    shop.manifest["tables"][name] = {"pkey": "id", "time_col": "placed at", "fkeys": fkeys}
    sql = shop.task["sql"].replace("JOIN orders", f'JOIN "{name}"')
    shop.task["sql"] = sql.replace("o.placed", 'o."placed at"').replace("o.user", 'o."a.b"')
    shop.labels = {}

    assert train_tiny(shop.write(tmp_path)).result.val == train_tiny(shop_folder).result.val


def test_empty_and_keyless_tables_train(tmp_path, shop):
    shop.tables["refunds"] = shop.tables["orders"][:0]
    shop.manifest["tables"]["refunds"] = dict(shop.manifest["tables"]["orders"])
    del shop.manifest["tables"]["orders"]["pkey"]
    assert train_tiny(shop.write(tmp_path)).predict(tmp_path).label.nunique() > 20


def test_an_unlinked_entity_table_keeps_its_embedding(tmp_path, shop):
    shop.manifest["tables"]["users"]["fkeys"] = {}
    del shop.manifest["tables"]["orders"]["fkeys"]["user"]
    assert train_tiny(shop.write(tmp_path)).predict(tmp_path).label.nunique() > 20


@pytest.mark.parametrize(
    ("values", "wide"),
    [
        (pa.array(["a", None]), pa.large_string()),
        (pa.array(["a", None]).dictionary_encode(), pa.large_string()),
        (pa.array([b"a", None]), pa.large_binary()),
        (pa.array([["a"], None]), pa.list_(pa.large_string())),
    ],
)
def test_chunks_are_joined_in_a_type_that_can_pass_two_gibibytes(values, wide):
    data = pa.table({"x": pa.chunked_array([values, values[:0], values])})
    table = join_tables({"t": data}, {"t": TableManifest()}).tables["t"]
    assert table.column("x").type == wide
    assert table.column("x").to_pylist() == 2 * values.to_pylist()
    blanked = table.without({"x": np.array([False, False, True, False])})
    assert blanked.data.schema == data.schema
    assert blanked.column("x").to_pylist() == [values[0].as_py(), None, None, None]
