"""Writes the tiny outputs that the tests here open. Run it once, with a released commit's code:

PYTHONPATH=RELEASED_CHECKOUT:. python tests/release/write.py tests/release/COMMIT
"""

import json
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
from tests.release.surface import public_surface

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
}
MODELS = {  # task, method, settings
    "binary": ("borrows", "rdl-pemix", {"ensemble": 2}),
    "regression": ("fees", "rdl-mim", {"past_labels": True, "refit": True}),
    "multiclass": ("desk", "rdl-gmm", {"expected_relu": True}),
    "multilabel": ("likes", "rdl", {}),
    "recommendation": ("next", "rdl-pemix", {"candidates": 8}),
    "paper": ("borrows", "rdl-stock", {"blocks": 2, "fanouts": [4, 3]}),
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
    tasks = {name: rdl_pemix.define_task("library", name, **how) for name, how in TASKS.items()}
    for name, (task, method, settings) in MODELS.items():
        preset = "paper" if name == "paper" else "default"
        options = {"method": method, "preset": preset, "settings": TINY | settings}
        model = rdl_pemix.train("library", task, **options)
        model.save(f"models/{name}")
        model.predict("library", split="test").to_parquet(f"models/{name}-test.parquet")
        model.predict("library", at="2021-11-15").to_parquet(f"models/{name}-at.parquet")
    rdl_pemix.impute("library", "filled")
    rdl_pemix.inject("library", "rt", 0.3).save("masked")
    rdl_pemix.compare("library", "borrows", **COMPARISON, out="comparison")
    write_graph(Path())
    rdl_pemix.run_graph("ring.npz", **GRAPH_STUDY, out="graph-study")
    returned = {"task": tasks["borrows"], "audit": rdl_pemix.audit("library").to_dict()}
    Path("returned.json").write_text(json.dumps(returned))
    Path("surface.json").write_text(json.dumps(public_surface(), indent=1))
    for name in ("given.yaml", "next.yaml"):
        Path(name).unlink()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    archive = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_all()
        shutil.make_archive(archive, "xztar", scratch)
