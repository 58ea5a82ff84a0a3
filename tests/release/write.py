"""Writes the tiny outputs that the tests here open. Run it once, with a released commit's code:

PYTHONPATH=RELEASED_CHECKOUT python tests/release/write.py tests/release/COMMIT
"""

import os
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import rdl_pemix

TINY = {"channels": 4, "epochs": 2, "text_dimensions": 4, "min_steps": 3, "ensemble": 1}
FORECAST = {"entity": "members", "events": "loans", "days": 30}
NEXT_BOOKS = {
    "name": "next",
    "kind": "forecast",
    "task_type": "recommendation",
    "src_entity_table": "members",
    "src_entity_col": "member_id",
    "dst_entity_table": "books",
    "dst_entity_col": "book_id",
    "time_col": "timestamp",
    "timedelta": "30 days",
    "eval_k": 3,
    "sql": "SELECT t.timestamp, member_id, list(DISTINCT book_id) AS book_id FROM timestamps t "
    "JOIN loans ON lent > t.timestamp AND lent <= t.timestamp + INTERVAL '{timedelta}' "
    "GROUP BY ALL",
}
TASKS = {
    "borrows": FORECAST | {"active_days": 120},
    "fees": FORECAST | {"predict": "sum", "column": "fee"},
    "desk": {"autocomplete": "loans.desk"},
    "likes": {"autocomplete": "members.likes"},
    "next": {"manifest": "next.yaml"},
    "leaves": FORECAST | {"predict": "none", "active_days": 90, "entity_where": ["distance>1"]},
    "north": FORECAST | {"predict": "count", "where": ["desk=north"], "hide": ["loans.weeks"]},
    "dear": FORECAST | {"predict": "max", "column": "fee", "threshold": 3},
    "books": FORECAST | {"predict": "items", "items": "books", "top_k": 3},
    "given": {"entity": "members", "labels": "given.csv", "days": 7},
}
MODELS = {  # task, method, settings
    "binary": ("borrows", "rdl-pemix", {"ensemble": 2}),
    "regression": ("fees", "rdl-mim", {"past_labels": True, "refit": True}),
    "multiclass": ("desk", "rdl-gmm", {"expected_relu": True}),
    "multilabel": ("likes", "rdl", {}),
    "recommendation": ("next", "rdl-pemix", {"candidates": 8}),
    "paper": ("borrows", "rdl-stock", {"blocks": 2, "fanouts": [4, 3]}),
    "blend": ("leaves", "blend", {}),
    "blend-regression": ("north", "blend", {}),
    "blend-items": ("books", "blend", {"candidates": 8}),
    "trees": ("dear", "lightgbm", {}),
    "trees-multiclass": ("desk", "lightgbm", {}),
    "final": ("fees", "lightgbm", {}),
    "constant": ("given", "constant", {}),
    "carry": ("borrows", "rdl-carry", {}),
    "outages": ("borrows", "rdl-outages", {}),
    "context": ("fees", "context-pemix", {}),
}
COMPARISON = {"seeds": 2, "inject": ["none", "rt:0.5"], "settings": TINY, "jobs": 1}
GRAPH_STUDY = {"methods": ["fp", "pemix"], "mechanism": "rt", "rates": [0, 0.5], "jobs": 1}
GRAPH_STUDY["settings"] = {"epochs": 3}


def write_source(folder):
    rng, start = np.random.default_rng(0), pd.Timestamp("2021-01-01")

    def holes(values):
        return pd.Series(values).mask(rng.random(len(values)) < 0.2)

    def days(values):
        return start + pd.to_timedelta(values, "D")

    genres, joined = ["crime", "poetry", "travel"], np.sort(rng.integers(400, size=60))
    joined[:25] = 0
    member = rng.integers(60, size=500) * rng.integers(1, 3, size=500) // 2
    tables = {
        "members": {
            "member_id": [f"m{i:02}" for i in range(60)],
            "joined": days(joined),
            "born": holes(days(-rng.integers(5000, 20000, 60))),
            "distance": holes(rng.gamma(2, 2, 60).round(1)),
            "likes": holes(["|".join(rng.choice(genres, 2, replace=False)) for _ in joined]),
        },
        "books": {"book_id": range(100, 115), "pages": holes(rng.integers(90, 900, 15))},
        "loans": {
            "loan_id": range(500),
            "member_id": [f"m{i:02}" for i in member],
            "book_id": rng.integers(100, 115, 500),
            "lent": days(rng.integers(joined[member], 420)),
            "fee": rng.gamma(2, 1, 500).round(2),
            "weeks": holes(rng.integers(1, 6, 500)),
            "desk": holes(rng.choice(["north", "south", "post"], 500)),
            "note": holes([" ".join(rng.choice(list("abcdefgh"), 5)) + "zz" for _ in member]),
        },
    }
    folder.mkdir()
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)


def write_labels(file):
    rng = np.random.default_rng(0)
    months = pd.date_range("2021-02-10", periods=12, freq="30D")
    rows = [(f"m{i:02}", month, rng.integers(2)) for month in months for i in range(25)]
    pd.DataFrame(rows, columns=["member_id", "date", "late"]).to_csv(file, index=False)


def source_frames():
    return {file.stem: pd.read_csv(file) for file in sorted(Path("source").glob("*.csv"))}


def write_imputers(folder):
    folder.mkdir()
    tables = source_frames()
    linked = rdl_pemix.Imputer().fit(tables)
    linked.save(folder / "linked.json")
    for name, filled in linked.transform(tables).items():
        filled.to_parquet(folder / f"linked-{name}.parquet")
    lone = rdl_pemix.Imputer().fit(readings()[:300])
    lone.save(folder / "lone.json")
    rows = [lone.transform(readings()[i : i + 1]) for i in range(300, 320)]
    pd.concat(rows).to_parquet(folder / "lone.parquet")


def readings():
    """One table whose columns can be told from each other and from their neighbours."""
    rng = np.random.default_rng(0)
    heat = (20 + 8 * np.sin(np.arange(340) / 9) + rng.normal(0, 0.3, 340)).round(1)
    whole = pd.DataFrame({"heat": heat, "mode": np.where(heat > 20, "cool", "warm")})
    whole["power"] = (3 * heat + rng.normal(0, 4, 340)).round(1)
    holed = whole.mask(rng.random(whole.shape) < 0.2)
    return holed.assign(taken=pd.date_range("2021-01-01", periods=340))


def write_manual(folder):
    checkout = Path(rdl_pemix.__file__).parents[1]
    folder.mkdir()
    for page in [*checkout.glob("docs/*.md"), checkout / "README.md"]:
        shutil.copyfile(page, folder / page.name)


def write_graph(folder):
    rng, nodes = np.random.default_rng(0), np.arange(60)
    edges = np.stack([np.tile(nodes, 2), np.concatenate([nodes + 1, nodes + 2]) % 60])
    x = (nodes[:, None] // 30 + rng.normal(size=(60, 3))).astype(np.float32)
    np.savez_compressed(folder / "ring.npz", x=x, y=nodes // 30, edge_index=edges)


def write_all():
    write_source(Path("source"))
    tags = {"members": {"columns": {"likes": {"type": "tags", "separator": "|"}}}}
    cuts = {"val_timestamp": "2021-09-01", "test_timestamp": "2021-12-01"}
    Path("given.yaml").write_text(yaml.safe_dump(cuts | {"tables": tags}))
    Path("next.yaml").write_text(yaml.safe_dump(NEXT_BOOKS))
    rdl_pemix.import_database("source", "library", schema="given.yaml")
    write_labels("given.csv")
    for name, how in TASKS.items():
        rdl_pemix.define_task("library", name, **how)
    for name, (task, method, settings) in MODELS.items():
        preset = "paper" if name == "paper" else "default"
        options = {"method": method, "preset": preset, "settings": TINY | settings}
        model = rdl_pemix.train("library", task, **options, final=name == "final")
        model.save(f"models/{name}")
        if name != "final":  # which has learnt the test's labels
            model.predict("library", split="test").to_parquet(f"models/{name}-test.parquet")
        model.predict("library", at="2021-11-15").to_parquet(f"models/{name}-at.parquet")
    rdl_pemix.impute("library", "filled")
    rdl_pemix.impute("source", "filled-source", past_only=True)
    write_imputers(Path("imputers"))
    rdl_pemix.inject("library", "rt", 0.3).save("masked")
    rdl_pemix.compare("library", "borrows", **COMPARISON, out="comparison")
    write_graph(Path())
    rdl_pemix.run_graph("ring.npz", **GRAPH_STUDY, out="graph-study")
    write_manual(Path("manual"))
    for name in ("given.yaml", "next.yaml", "given.csv"):
        Path(name).unlink()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    archive = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_all()
        shutil.make_archive(archive, "xztar", scratch)
