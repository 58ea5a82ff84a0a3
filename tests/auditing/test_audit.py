"""The audit's counts against pandas, and its forms."""

import base64
import itertools
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rdl_pemix
from rdl_pemix.missingness.comissingness import within_groups
from tests.shop import TEST, VAL, make_shop
from tests.shop_tasks import KINDS, shop_with


def audit(source, **options):
    return rdl_pemix.audit(source, **options).to_dict()


def test_counts_patterns_and_drift_equal_pandas(shop, tmp_path):
    orders = shop.tables["orders"].copy()
    shop.set_column("orders", "amount", pa.array(orders.amount.to_numpy(), from_pandas=False))
    found = audit(shop.write(tmp_path))

    seen = shop.tables | {"orders": orders[orders.placed <= TEST]}
    for name, table in seen.items():
        counts = found["tables"][name]
        assert counts["rows"] == len(table)
        assert {c: v["nulls"] for c, v in counts["columns"].items()} == table.isna().sum().to_dict()
    nulls, cells = (
        sum(f(t) for t in seen.values()) for f in (lambda t: t.isna().sum().sum(), np.size)
    )
    assert found["null_share"] == nulls / cells

    report = found["tables"]["orders"]
    split = np.select([orders.placed <= VAL, orders.placed <= TEST], ["train", "val"], "test")
    assert (
        report["columns"]["amount"]["by_split"]
        == orders.amount.isna().groupby(split).mean().to_dict()
    )
    patterns = seen["orders"].isna().value_counts()
    assert [p["rows"] for p in report["patterns"]] == patterns[:5].tolist()
    for pattern in report["patterns"]:
        assert patterns[tuple(c in pattern["null_columns"] for c in orders)] == pattern["rows"]
    for period in report["timeline"]:
        inside = orders[orders.placed.between(period["first"], period["last"])]
        assert period["columns"]["paid"] == inside.paid.isna().mean()
    assert sum(period["rows"] for period in report["timeline"]) == len(orders)


def test_null_and_dangling_keys_are_told_apart(tmp_path):
    shop = make_shop(nulls=0)
    shop.tables["orders"].loc[:2, "user"] = [-1, 400, None]
    broken = [k for k in audit(shop.write(tmp_path))["foreign_keys"] if k["nulls"] or k["dangling"]]
    assert broken == [
        {"table": "orders", "columns": ["user"], "parent": "users", "nulls": 1, "dangling": 2}
    ]


def test_disguised_nulls_are_listed_but_not_counted(tmp_path):
    shop = make_shop(nulls=0)
    users = shop.tables["users"]
    users.loc[:1, "age"], users.loc[2, "plan"], users.loc[3, "plan"] = -999, " n/a", "\\N"
    users.loc[4, "born"] = pd.Timestamp("1900-01-01")
    users["balance"] = [-1, 999, -5000, 5000] * 10
    found = audit(shop.write(tmp_path))
    assert found["nulls"] == 0
    assert {(row["column"], row["value"], row["rows"]) for row in found["disguised"]} == {
        ("age", "-999", 2),
        ("plan", " n/a", 1),
        ("plan", "\\N", 1),
        ("born", "1900-01-01", 1),
    }


def test_the_ratio_and_its_range_equal_the_definition():
    rng = np.random.default_rng(0)
    group = rng.integers(40, size=300)
    missing = rng.random(300) < np.where(group < 8, 0.8, 0.2)
    u, v = np.array(
        [e for e in itertools.combinations(range(300), 2) if group[e[0]] == group[e[1]]]
    ).T

    def ratio(mask):
        return (mask[u] & mask[v]).mean() / mask.mean() ** 2

    found = within_groups(np.bincount(group), np.bincount(group, missing).astype(int))
    shuffled = [ratio(rng.permutation(missing)) for _ in range(2000)]
    assert found.ratio == pytest.approx(ratio(missing))
    np.testing.assert_allclose(
        [found.low, found.high], np.quantile(shuffled, [0.025, 0.975]), atol=0.06
    )


def test_nulls_that_follow_a_parent_are_clustered_and_random_ones_are_not(tmp_path):
    shop = make_shop(orders=2000)
    orders = shop.tables["orders"]
    orders["amount"] = orders.amount.mask((orders.user < 12).fillna(False))
    measured = audit(shop.write(tmp_path))["clustering"]
    assert len(measured) > 10
    assert [(r["column"], r["key"]) for r in measured if r["clustered"]] == [("amount", ["user"])]


@pytest.mark.parametrize("stored_labels", [True, False])
def test_nulls_are_related_to_training_labels_through_the_past_only(shop, tmp_path, stored_labels):
    labels, users, orders = shop.labels["train"], shop.tables["users"], shop.tables["orders"]
    shop.labels = shop.labels if stored_labels else {}
    shop.task["remove_columns"] = [["orders", "note"]]
    rows = audit(shop.write(tmp_path), task="buys")["task"]["columns"]
    found = {(row["table"], row["via"], row["column"]): row for row in rows}

    null = users.age.isna()[labels.user].to_numpy()
    own = found["users", None, "age"]
    assert own["correlation"] == pytest.approx(np.corrcoef(null, labels.label)[0, 1])
    assert own["label_when_null"] == pytest.approx(labels.label[null].mean())
    past = [
        orders.amount[(orders.user == user) & (orders.placed < time)].isna().mean()
        for time, user, _ in labels.values
    ]
    assert found["orders", "user", "amount"]["correlation"] == pytest.approx(
        pd.Series(past).corr(labels.label)
    )
    assert ("orders", "user", "note") not in found


def test_a_raw_source_counts_the_markers_that_an_import_reads_as_null(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/users.csv").write_text(
        "id,age,created\n1,\\N,2020-01-01\n2,,2020-01-02\n3,5,\\N\n"
    )
    (tmp_path / "in/logs.csv").write_text("user_id,n\n1,1\n1,\n9,2\n")
    rdl_pemix.import_database(tmp_path / "in", tmp_path / "out")

    raw, declared = (
        audit(tmp_path / "in"),
        audit(tmp_path / "in", schema=tmp_path / "out/schema.yaml"),
    )

    assert raw == declared
    assert raw["nulls"] == 4 and not raw["disguised"]
    assert raw["foreign_keys"][0]["dangling"] == 1
    assert declared["tables"]["users"]["columns"]["age"]["nulls"] == 2
    assert declared["stock_rdl_loses"] == ["logs.n", "users.age"]


def test_names_stay_text_in_the_page_and_its_pictures(shop, tmp_path):
    odd = """<script>"x"</script>$\\oops$'"""
    shop.manifest["name"] = odd
    shop.tables["orders"] = shop.tables["orders"].rename(columns={"amount": odd})
    report = rdl_pemix.audit(shop.write(tmp_path))
    report.save_html(tmp_path / "page.html")

    for page in ((tmp_path / "page.html").read_text(), report._repr_html_()):
        assert "<script" not in page and "&lt;script&gt;" in page
        sources = re.findall(r'(?:src|href)="([^"]*)"', page)
        assert len(sources) == 4 and all(
            s.startswith("data:image/svg+xml;base64,") for s in sources
        )
        pictures = [ElementTree.fromstring(base64.b64decode(s.split(",")[1])) for s in sources]
        assert odd in "".join(pictures[1].itertext())
    assert odd in str(report)


@pytest.mark.parametrize("rows", [0, 240])
def test_a_database_without_nulls_or_rows_has_every_form(tmp_path, rows):
    shop = make_shop(nulls=0)
    shop.tables = {name: table[:rows] for name, table in shop.tables.items()}
    report = rdl_pemix.audit(shop.write(tmp_path))
    assert report.findings == ["No cell is NULL."]
    assert all("No cell is NULL." in form for form in (str(report), report._repr_html_()))


def test_torch_is_never_imported(shop_folder):
    code = (
        "import sys, rdl_pemix; rdl_pemix.audit(sys.argv[1], task='buys')._repr_html_();"
        "print('torch' in sys.modules)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code, shop_folder], text=True) == "False\n"
    )


def test_rel_f1_gives_the_papers_share(real_data):
    found = audit(real_data / "relational" / "rel-f1")
    assert (found["nulls"], found["cells"]) == (62_321, 661_653)
    assert found["disguised"] == [
        {"table": "drivers", "column": "code", "value": "\\N", "rows": 757}
    ]
    assert {"results.position", "results.rank"} < set(found["stock_rdl_loses"])


def test_columns_that_an_import_would_drop_are_counted_too(tmp_path):
    columns = {"id": [1, 2], "fax": [None, None], "photo": [b"x", None], "v": ["N/A", "a"]}
    pd.DataFrame(columns).to_parquet(tmp_path / "t.parquet")
    found = audit(tmp_path)
    assert (found["nulls"], found["cells"], len(found["disguised"])) == (3, 8, 1)


def test_what_is_said_of_every_row_holds_after_the_test_cut_too(tmp_path):
    shop = make_shop(nulls=0)
    orders = shop.tables["orders"]
    late = orders.placed > TEST
    orders["amount"] = orders.amount.mask(late)
    first = rdl_pemix.audit(shop.write(tmp_path)).findings[0]
    assert first == f"No cell is NULL up to the test cut, but {late.sum()} are in later rows."

    orders["coupon"], orders["fax"] = orders.id.where(late), np.nan
    findings = rdl_pemix.audit(shop.write(tmp_path)).findings
    assert "NULL in every row: orders.fax." in findings
    assert any("only after the test cut" in line and "orders.coupon" in line for line in findings)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "regression"])
def test_every_type_of_task_can_be_audited(tmp_path, kind):
    found = audit(shop_with(kind).write(tmp_path), task="buys")["task"]
    assert found["train_rows"] and (found["columns"] or kind == "fill-timeless")
    json.dumps(found, allow_nan=False)


def test_text_labels_of_a_table_without_a_key_are_related_class_by_class(tmp_path):
    shop = shop_with("fill-class")
    del shop.manifest["tables"]["orders"]["pkey"]
    orders = shop.tables["orders"]
    orders["amount"] = orders.amount.mask(orders.paid == "cash")
    strongest = audit(shop.write(tmp_path), task="buys")["task"]["columns"][0]

    train = orders[(orders.placed <= VAL) & orders.paid.notna()]
    assert (strongest["column"], strongest["label"]) == ("amount", "'cash'")
    assert strongest["correlation"] == pytest.approx(train.amount.isna().corr(train.paid == "cash"))
