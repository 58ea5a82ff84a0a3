"""Every kind of step, window and reduction, against loops over the rows."""

import numpy as np
import pyarrow as pa
import pytest

from rdl_pemix.context import engine
from rdl_pemix.context.engine import CellReader, Context
from rdl_pemix.context.events import WholeColumn
from rdl_pemix.context.feature import Feature, Window
from rdl_pemix.data.manifests import TableManifest
from rdl_pemix.data.paths import KeyPath, Step
from rdl_pemix.data.tables import join_tables
from rdl_pemix.data.visibility import Queries, at_any_time

WINDOWS = [
    Window(),
    Window(0),
    Window(7),
    Window(0, "latest"),
    Window(5, "latest"),
    Window(moments=3),
]
JOINS = {
    "children": ("shops", Step("all", "sales", (), ("shop",))),
    "siblings": ("sales", Step("all", "sales", ("shop",), ("shop",))),
    "one parent shared": ("visits", Step("all", "sales", ("shop",), ("shop",))),
    "two parents shared": ("visits", Step("all", "sales", ("shop", "clerk"), ("shop", "clerk"))),
}


def or_nan(function):
    return lambda values: function(values) if len(values) else np.nan


ORACLES = {
    "sum": or_nan(np.sum),
    "mean": or_nan(np.mean),
    "minimum": or_nan(np.min),
    "maximum": or_nan(np.max),
    "last observed": or_nan(lambda values: values[-1]),
}


class Amounts(CellReader):
    def __init__(self, database, standardised):
        self.tables, self.standardised = database.tables, standardised

    def columns(self, features):
        amounts = self.tables[features[0].table].column("amount").to_numpy(zero_copy_only=False)
        return [WholeColumn(amounts)] * len(features)


@pytest.fixture(scope="module", params=range(2))
def database(request):
    rng = np.random.default_rng(request.param)

    def table(rows, keys):
        columns = {"id": np.arange(rows), "at": rng.integers(0, 30, rows).astype("datetime64[s]")}
        columns["amount"] = pa.array(rng.integers(-8, 8, rows) / 4, mask=rng.random(rows) < 0.3)
        for key in keys:
            columns[key] = pa.array(rng.integers(0, 4, rows), mask=rng.random(rows) < 0.1)
        return pa.table(columns), TableManifest(pkey="id", time_col="at", fkeys=keys)

    keys = {"shop": "shops", "clerk": "clerks"}
    tables = {"shops": table(6, {}), "clerks": table(4, {})}
    tables |= {"sales": table(90, keys), "visits": table(40, keys)}
    return join_tables(*({name: pair[side] for name, pair in tables.items()} for side in (0, 1)))


def queries_of(database, name, sees_all):
    times = database.tables[name].time
    rows = np.arange(len(times))
    return at_any_time(rows, times) if sees_all else Queries(rows, times, times + rows % 3 - 1)


def joined(database, name, step, row, horizon):
    """The visible rows that a step leads to, by time and id."""
    ours, theirs = (database.tables[table].data.to_pylist() for table in (name, step.table))
    wanted = [ours[row][key] for key in step.keys or ["id"]]
    rows = [r for r in theirs if None not in wanted and [r[k] for k in step.their_keys] == wanted]
    rows = [r | {"at": database.tables[step.table].time[r["id"]]} for r in rows]
    return sorted((r for r in rows if r["at"] < horizon), key=lambda r: (r["at"], r["id"]))


def within(rows, window, time):
    if window.moments:
        return [r for r in rows if r["at"] in sorted({r["at"] for r in rows})[-window.moments :]]
    if window.seconds is None or not rows:
        return rows
    end = time if window.end == "query" else rows[-1]["at"]
    return [r for r in rows if r["at"] >= end - window.seconds]


@pytest.mark.parametrize("standardised", [True, False])
@pytest.mark.parametrize("sees_all", [True, False])
@pytest.mark.parametrize("join", JOINS)
def test_reductions_equal_a_loop(database, monkeypatch, join, sees_all, standardised):
    monkeypatch.setattr(engine, "_BLOCK_ROWS", 25)
    name, step = JOINS[join]
    path, queries = KeyPath(name, (step,)), queries_of(database, name, sees_all)
    reductions = [*ORACLES, "null share", "log count"]
    features = [Feature(path, "amount", r, window) for window in WINDOWS for r in reductions]

    computed = Context(database, Amounts(database, standardised)).read(features, queries)

    for values, row, time, horizon in zip(computed, *queries, strict=True):
        horizon = min(horizon, time) if join == "siblings" else horizon
        expected = []
        for window in WINDOWS:
            rows = within(joined(database, name, step, row, horizon), window, time)
            amounts = [r["amount"] for r in rows if r["amount"] is not None]
            expected += [oracle(amounts) for oracle in ORACLES.values()]
            expected += [1 - len(amounts) / len(rows) if rows else np.nan, np.log1p(len(rows))]
        np.testing.assert_allclose(values, expected, atol=1e-12)
    assert np.isfinite(computed).mean() > 0.2


@pytest.mark.parametrize("sees_all", [True, False])
@pytest.mark.parametrize("join", ["children", "one parent shared", "two parents shared"])
def test_the_nearest_row_is_the_earlier_on_a_tie(database, join, sees_all):
    name, step = JOINS[join]
    queries = queries_of(database, name, sees_all)
    reached = Context(database).follow(KeyPath(name, (step._replace(kind="nearest"),)), queries)
    for nearest, row, time, horizon in zip(reached.rows, *queries, strict=True):
        rows = joined(database, name, step, row, horizon)
        sides = [r for r in rows if r["at"] <= time][-1:] + [r for r in rows if r["at"] > time][:1]
        assert nearest == min(sides, key=lambda r: abs(r["at"] - time), default={"id": -1})["id"]


@pytest.mark.parametrize(("kind", "offset"), [("previous", -1), ("next", 1)])
def test_a_change_is_from_the_adjacent_row_of_the_same_parent(database, kind, offset):
    path = KeyPath("sales", (Step(kind, "sales", ("shop",), ("shop",)),))
    features = [Feature(path, "amount"), Feature(path, "amount", change=True)]
    queries = queries_of(database, "sales", sees_all=True)

    computed = Context(database, Amounts(database, False)).read(features, queries)

    sales = database.tables["sales"].data.to_pandas()
    adjacent = sales.sort_values(["at", "id"]).groupby("shop").amount.shift(-offset).sort_index()
    np.testing.assert_array_equal(computed.T, [adjacent, adjacent - sales.amount])
