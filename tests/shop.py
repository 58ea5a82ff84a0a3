"""A small database with every kind of column and link, which tests edit before writing it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import yaml

import rdl_pemix
from rdl_pemix.models.estimators.methods import resolve
from rdl_pemix.models.estimators.protocol import Resources
from rdl_pemix.models.network.tensors import Batch
from rdl_pemix.models.splits import Splits
from rdl_pemix.settings import ENCODER_OF, make_settings

METHODS = list(ENCODER_OF)
START = pd.Timestamp("2020-01-01")
VAL, TEST = START + pd.Timedelta(days=60), START + pd.Timedelta(days=80)
TINY = {
    "channels": 8,
    "blocks": 1,
    "epochs": 1,
    "text_dimensions": 6,
    "min_steps": 2,
    "ensemble": 1,
}
SQL = """
SELECT t.timestamp, u.id AS user, (count(o.id) > 0)::INTEGER AS label
FROM timestamps t JOIN users u ON u.joined <= t.timestamp
LEFT JOIN orders o ON o.user = u.id
  AND o.placed > t.timestamp AND o.placed <= t.timestamp + INTERVAL '{timedelta}'
GROUP BY ALL
"""


@dataclass
class Shop:
    tables: dict
    manifest: dict
    task: dict
    labels: dict

    def write(self, path):
        path = Path(path)
        task = path / "tasks" / "buys"
        task.mkdir(parents=True, exist_ok=True)
        (path / "db").mkdir(exist_ok=True)
        for folder, tables in ((path / "db", self.tables), (task, self.labels)):
            for name, table in tables.items():
                if isinstance(table, pd.DataFrame):
                    table = pa.Table.from_pandas(table, preserve_index=False)
                pq.write_table(table, folder / f"{name}.parquet")
        (path / "manifest.yaml").write_text(yaml.safe_dump(self.manifest, sort_keys=False))
        (task / "manifest.yaml").write_text(yaml.safe_dump(self.task))
        return path

    def without_sql(self):
        self.task = {**self.task, "kind": "external", "sql": None}
        return self

    def set_column(self, table, name, values):
        """For Arrow types that pandas would change."""
        self.tables[table][name] = pd.arrays.ArrowExtensionArray(values)


def days(values):
    return START + pd.to_timedelta(values, "D")


def make_shop(seed=0, nulls=0.25, users=40, orders=240, products=12):
    rng = np.random.default_rng(seed)
    words = [f"word{i}" for i in range(30)]

    def holes(values):
        series = pd.Series(values)
        return series.mask(rng.random(len(series)) < nulls)

    def keys(parents, count):
        return holes(pd.array(rng.integers(parents, size=count), "Int64"))

    joined = np.sort(rng.integers(0, 70, users))
    tables = {
        "regions": pd.DataFrame({"id": range(3)}),
        "products": pd.DataFrame(
            {
                "id": range(products),
                "region": keys(3, products),
                "price": holes(rng.gamma(2, 10, products)),
            }
        ),
        "users": pd.DataFrame(
            {
                "id": range(users),
                "joined": days(joined),
                "region": keys(3, users),
                "inviter": keys(users, users),
                "age": holes(rng.normal(40, 10, users)),
                "income": holes(rng.normal(0, 1, users)),
                "plan": holes(rng.choice(["a", "b", "c"], users)),
                "born": holes(days(-rng.integers(5000, 20000, users))),
                "tags": holes([list(rng.choice(words[:4], rng.integers(3))) for _ in joined]),
            }
        ),
        "orders": pd.DataFrame(
            {
                "id": range(orders),
                "placed": days(np.sort(rng.integers(0, 101, orders))),
                "user": keys(users, orders),
                "product": keys(products, orders),
                "amount": holes(rng.gamma(2, 10, orders)),
                "channel": holes(rng.choice(["web", "phone"], orders)),
                "paid": holes(rng.choice(["card", "cash", "later"], orders)),
                "note": holes([" ".join(rng.choice(words, 5)) for _ in range(orders)]),
            }
        ),
    }
    manifest = {
        "name": "shop",
        "val_timestamp": str(VAL.date()),
        "test_timestamp": str(TEST.date()),
        "tables": {
            "regions": {"pkey": "id"},
            "products": {"pkey": "id", "fkeys": {"region": "regions"}},
            "users": {
                "pkey": "id",
                "time_col": "joined",
                "fkeys": {"region": "regions", "inviter": "users"},
            },
            "orders": {
                "pkey": "id",
                "time_col": "placed",
                "fkeys": {"user": "users", "product": "products"},
            },
        },
    }
    task = {
        "name": "buys",
        "kind": "forecast",
        "task_type": "binary_classification",
        "entity_table": "users",
        "entity_col": "user",
        "time_col": "timestamp",
        "target_col": "label",
        "timedelta": "10 days",
        "num_eval_timestamps": 2,
        "sql": SQL,
    }
    splits = {"train": (0, 10, 20, 30, 40, 50), "val": (60, 70), "test": (80, 90)}
    labels = {split: _labels(tables, days(list(at))) for split, at in splits.items()}
    return Shop(tables, manifest, task, labels)


def _labels(tables, times):
    users, orders = tables["users"], tables["orders"]
    rows = []
    for time in times:
        window = (orders.placed > time) & (orders.placed <= time + pd.Timedelta(days=10))
        buyers = set(orders.user[window].dropna())
        rows += [(time, user, int(user in buyers)) for user in users.id[users.joined <= time]]
    return pd.DataFrame(rows, columns=["timestamp", "user", "label"])


class Prepared:
    """A task as a method receives it, with the parts that tests look into."""

    def __init__(self, splits, settings):
        self.splits, self.task, self.labels = splits, splits.task, splits.labels
        self.train, self.val = splits.for_fit(settings)
        self.database, self.preprocessor = splits.database, self.train.preprocessor
        self.schema, self.cut = self.preprocessor.schema, self.preprocessor.cut

    def fitting(self, method, seed=0):
        estimator = resolve(method).for_run(self.preprocessor.settings, Resources("cpu"))
        return estimator.prepare(self.train)(seed)

    def graph(self, method):
        return self.fitting(method).graphs[0]

    def batch(self):
        return Batch.of(self.train)


def prepare(folder, preset="default", column_types=None, task="buys", **settings):
    return Prepared(Splits(folder, task, column_types), make_settings(preset, **TINY | settings))


def train_tiny(folder, method="rdl-pemix", seed=0, preset="default", task="buys", **settings):
    options = {"method": method, "seed": seed, "preset": preset, "device": "cpu"}
    options["column_types"] = settings.pop("column_types", None)
    options["final"] = settings.pop("final", False)
    tiny = {n: value for n, value in TINY.items() if n in resolve(method).setting_names()}
    return rdl_pemix.train(folder, task, settings=tiny | settings, **options)


def untrained(prepared, method):
    return prepared.fitting(method).network


def randomise(module, seed=0):
    """Move every weight off its initial value, many of which are zero."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, weight in module.named_parameters():
            noise = 0.2 * torch.randn(weight.shape, generator=generator, dtype=weight.dtype)
            if name.endswith("emb.weight") or ".embs." in name:
                noise[0] = 0  # the padding row, which training never moves
            weight += noise
    return module
