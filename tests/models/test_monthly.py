"""After the first model: delivering predictions, their reasons, decisions, and `refresh`."""

import json
import re
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pytest
from sklearn.metrics import roc_auc_score

import rdl_pemix
from rdl_pemix import InputError
from rdl_pemix.access import OPEN
from rdl_pemix.report.database_tables import write_database_table
from tests.database.test_postgres import database, server  # noqa: F401
from tests.exported import EXPORT, LAPSE, Gym, day

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")

QUICK = {"tree_rate": 0.2, "threads": 1}
# Empties the table, keeps others waiting, and dies before it can commit.
KILLED = """
import os, sys, time
import pandas as pd
from rdl_pemix.access import OPEN
from rdl_pemix.report import database_tables as module

insert = module._insert
def insert_and_die(connection, *arguments):
    insert(connection, *arguments)
    connection.execute('DELETE FROM "calls"')
    print("writing", flush=True)
    time.sleep(0.5)
    os.kill(os.getpid(), 9)
module._insert = insert_and_die
rows = pd.DataFrame({"member_id": range(1000)})
module.write_database_table(rows, sys.argv[1], "calls", ["member_id"], "lapse", OPEN)
"""


@pytest.fixture(scope="module")
def gym():
    return Gym(size=600)


@pytest.fixture(scope="module")
def trained(gym):
    data = gym.imported()
    task = rdl_pemix.define_task(data, "lapse", **LAPSE, active_days=60)
    return data, rdl_pemix.train(data, task, method="lightgbm", settings=QUICK, final=False)


@pytest.fixture(params=["sqlite", "duckdb", "postgres"])
def target(request, tmp_path):
    """A database with a table of the user's own, and a function that runs a query on it."""
    if request.param == "postgres":
        name = "db" + "".join(filter(str.isalnum, tmp_path.name.lower()))
        out = database(request.getfixturevalue("server"), name, "SELECT 1")
    else:
        out = tmp_path / f"crm.{request.param}"
    connect = {"sqlite": sqlite3, "duckdb": duckdb, "postgres": psycopg}[request.param].connect

    def query(sql):
        with closing(connect(str(out))) as connection:
            cursor = connection.execute(sql)
            rows = cursor.fetchall() if cursor.description else None
            connection.commit()
            return rows

    query("CREATE TABLE notes AS SELECT 1 AS member_id")
    return out, query


def test_a_table_gets_rows_of_new_times_and_survives_a_kill_and_a_second_writer(trained, target):
    data, model = trained
    out, query = target
    earlier = model.predict(data, at=day(EXPORT - 30), out=out, table="calls")
    for _ in range(2):
        latest = model.predict(data, out=out, table="calls")
    some = model.predict(data, ids=latest.member_id[:2], reasons=1, out=out, table="calls")
    count = 'SELECT count(*), count(DISTINCT "timestamp"), max(rdl_pemix_model) FROM calls'
    assert query(count) == [(len(earlier) + len(latest), 2, model.name)]
    rows = query("SELECT member_id, lapse FROM calls WHERE reason_1 IS NOT NULL ORDER BY 1")
    assert rows == sorted(zip(some.member_id, latest.lapse[:2], strict=True))
    with pytest.raises(InputError, match="'notes' is not one of ours"):
        model.predict(data, out=out, table="notes")
    assert query("SELECT * FROM notes") == [(1,)]

    with subprocess.Popen(
        [sys.executable, "-c", KILLED, str(out)], stdout=subprocess.PIPE
    ) as other:
        assert other.stdout.readline() == b"writing\n"
        write_database_table(some, out, "calls", ["member_id", "timestamp"], "lapse", OPEN)
    assert other.returncode == -9
    assert query(count)[0][0] == len(earlier) + len(latest)

    def write(writer):
        rows = pd.DataFrame({"id": range(300), "day": 1, 'a"b;': f"'{writer}"})
        write_database_table(rows, out, "race", ["day"], "lapse", OPEN)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, range(4)))
    assert query('SELECT count(*), count(DISTINCT "a""b;") FROM race') == [(300, 1)]
    with pytest.raises(InputError, match="another task's predictions"):
        write_database_table(latest, out, "race", ["member_id"], "other", OPEN)


def test_chosen_ids_come_from_a_list_or_a_file(cli, trained, tmp_path):
    data, model = trained
    everyone = model.predict(data).set_index("member_id")
    ids = everyone.index[[7, 3]]
    pd.DataFrame({"name": ["a", "b"], "member_id": ids}).to_csv(tmp_path / "ids.csv", index=False)
    (tmp_path / "ids.txt").write_text("".join(f"{id}\r\n" for id in ids))
    for given in list(map(str, ids)), tmp_path / "ids.csv", tmp_path / "ids.txt":
        chosen = model.predict(data, ids=given).set_index("member_id")
        pd.testing.assert_frame_equal(chosen, everyone.loc[ids])
    with pytest.raises(InputError, match="no row with the id '7'"):
        model.predict(data, ids=[7])


@pytest.mark.parametrize(("share", "beside"), [(0.2, "typical: 'full'"), (0.52, "as for")])
def test_the_first_reason_names_a_planted_cause_and_each_fact_is_true(share, beside):
    gym = Gym(size=600)
    rng = np.random.default_rng(1)
    gym.members = gym.members.assign(
        contract=12, pass_type=rng.choice(["day", "full"], 600, p=[share, 1 - share])
    )
    on_day_pass = gym.members.member_id[gym.members.pass_type == "day"]
    gym.visits["fee"] *= np.where(gym.visits.member_id.isin(on_day_pass), 4, 1)
    gym.visits["fee"] += rng.normal(0, 0.1, len(gym.visits))
    visits = gym.visits.drop(columns="fee").assign(paid=gym.visits.fee)
    gym.visits = visits
    data = gym.imported()
    question = LAPSE | {"predict": "mean", "column": "paid", "label": "y", "active_days": 60}
    task = rdl_pemix.define_task(data, "pays", **question)
    settings = QUICK | {"task_features": False, "window_reach": 0}
    model = rdl_pemix.train(data, task, method="lightgbm", settings=settings, final=False)
    rows = model.predict(data, reasons=2)
    moved = rows.member_id.isin(on_day_pass)
    reason = rf"pass_type is 'day' \({beside}.*\): raises it"
    assert moved.sum() > 20 and rows.reason_1[moved].str.fullmatch(reason).mean() >= 0.9
    others = rows[~moved].filter(like="reason").stack()
    assert others.str.contains("pass_type").any() == (share > 0.5)


def test_a_silence_is_told_in_days(gym, trained):
    data, model = trained
    rows = model.predict(data, reasons=3).set_index("member_id")
    told = (
        rows.filter(like="reason")
        .stack()
        .str.extract(r"no visit for (\d+) days; usually every (\d+)")
    )
    told = told.dropna().astype(int).droplevel(1)
    came = gym.visits.groupby("member_id").came
    silence = (day(EXPORT) - came.max()).dt.days[told.index]
    pause = ((came.max() - came.min()).dt.days / (came.size() - 1))[told.index]
    assert len(told) > 10 and (told[0] == silence).all()
    assert told[1].to_numpy() == pytest.approx(pause.to_numpy(), rel=0.15, abs=0.5)
    explained = model.explain(data, entity=told.index[0]).reasons()
    assert rows.reason_1[told.index[0]].startswith(explained.fact[0])


def test_an_evaluation_serves_a_decision(gym, trained):
    data, model = trained
    rows = model.predict(data, split="test", label=True)
    rows["contract"] = rows.member_id.map(gym.members.set_index("member_id").contract)
    own = pd.DataFrame({"member_id": gym.members.member_id, "risk": -gym.members.contract})
    report = model.evaluate(data, split="test", by="contract", versus=own, top=20, threshold=0.5)
    content = report.to_dict()
    assert content["baselines"]["yours"] == pytest.approx(
        roc_auc_score(rows.lapse_true, -rows.contract)
    )
    for group in content["by_column"]:
        part = rows[rows.contract == int(group["group"])]
        assert group["score"] == pytest.approx(roc_auc_score(part.lapse_true, part.lapse))
    picks = {
        "top 20": rows.sort_values("lapse", ascending=False, kind="stable")
        .groupby("timestamp")
        .head(20),
        "at least 0.5": rows[rows.lapse >= 0.5],
    }
    choices = {row["rule"]: row for row in content["choices"] if row["score"] == "model"}
    for rule, picked in picks.items():
        caught = picked.lapse_true.sum()
        counts = [len(picked), caught, rows.lapse_true.sum() - caught, len(picked) - caught]
        assert [choices[rule][name] for name in ("picked", "caught", "missed", "in_vain")] == counts
    assert len(content["by_column"]) == 2 and "Whom to act on" in report._repr_html_()


def test_one_refresh_line_runs_month_after_month(cli, gym, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def export(until, broken=False):
        visits = gym.all_visits[gym.all_visits.came < day(until)]
        if broken:
            visits = visits.assign(
                fee=visits.fee.mask(visits.came >= day(until - 20), 100 * visits.fee)
            )
        with closing(sqlite3.connect("gym.sqlite")) as connection:
            members = gym.members[gym.members.joined < day(until)]
            members.to_sql("members", connection, if_exists="replace", index=False)
            visits.to_sql("visits", connection, if_exists="replace", index=False)

    def refresh(*more, status=0):
        line = (
            "refresh gym lapse --source gym.sqlite --model model --out gym.sqlite --html page.html"
        )
        printed = cli(*line.split(), "--json", *more, status=status)
        return printed.stderr if status else json.loads(printed.stdout)

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    export(EXPORT - 70)
    rdl_pemix.import_database("gym.sqlite", "gym")
    rdl_pemix.define_task("gym", "lapse", **LAPSE, active_days=60)
    first = refresh(
        "--method=lightgbm", *(f"--set={name}={value}" for name, value in QUICK.items())
    )
    assert first["promoted"] and first["shipped"] == []
    old = rdl_pemix.load("model")

    export(EXPORT - 35)
    second = refresh()
    with closing(sqlite3.connect("gym.sqlite")) as connection:
        delivered = pd.read_sql("SELECT * FROM predictions", connection, parse_dates="timestamp")
    shipped = delivered[delivered.rdl_pemix_model == first["model"]]
    assert second["shipped"] == [
        {"time": str(day(EXPORT - 70).date()), "score": pytest.approx(gym.real_auroc(shipped))}
    ]
    assert second["promoted"] and rdl_pemix.load("model").name == second["model"] != first["model"]
    assert rdl_pemix.load("model").result.settings == old.result.settings
    assert "predictions" not in (tmp_path / "gym/manifest.yaml").read_text()
    since = old.evaluate("gym").to_dict()["then_and_now"]
    assert since["then"] == {"score": old.result.test_rolling, "period": old.result.test_period}

    before = files()
    assert not refresh()["promoted"] and files() == before
    assert "--max-age" in refresh("--max-age=3", status=2) and files() == before

    export(EXPORT, broken=True)
    third = refresh()
    assert not third["promoted"] and third["model"] == second["model"]
    history = pd.read_csv("model.history/history.csv")
    assert history.remedy.tolist() == ["none", "none", "undo"] and history.broken[2] == "visits.fee"
    assert history.shipped_score.notna().tolist() == [True, True, False]

    export(EXPORT + 35)
    assert not refresh("--method=constant")["promoted"]
    assert "clearly worse" in pd.read_csv("model.history/history.csv").note[3]

    history = (tmp_path / "model.history/history.csv").read_text()
    export(EXPORT - 35)
    assert "were delivered already" in refresh(status=2)
    assert (tmp_path / "model.history/history.csv").read_text() == history

    export(EXPORT + 35)
    scores = refresh("--method=constant", "--accept")
    assert scores["promoted"]
    with closing(sqlite3.connect("gym.sqlite")) as connection:
        connection.execute("DROP TABLE predictions")
    assert refresh("--method=constant", "--accept")["changed"]

    rdl_pemix.define_task("gym", "lapse", **LAPSE | {"days": 7}, active_days=60, overwrite=True)
    assert refresh()["shipped"] == scores["shipped"]


def test_refresh_does_not_deliver_a_file_into_its_source(gym, tmp_path):
    (source := tmp_path / "export").mkdir()
    gym.members.to_csv(source / "members.csv", index=False)
    gym.visits.to_csv(source / "visits.csv", index=False)
    rdl_pemix.import_database(source, tmp_path / "gym")
    rdl_pemix.define_task(tmp_path / "gym", "lapse", **LAPSE)
    places = {"source": source, "model": tmp_path / "model", "method": "constant"}
    with pytest.raises(InputError, match="would learn from"):
        rdl_pemix.refresh(tmp_path / "gym", "lapse", **places, out=source / "calls.csv")

    rdl_pemix.refresh(tmp_path / "gym", "lapse", **places, out=tmp_path / "calls.csv")
    gym.members.drop(columns="contract").to_csv(source / "members.csv", index=False)
    schema = tmp_path / "gym/schema.yaml"
    schema.write_text(re.sub(".*contract.*\n", "", schema.read_text()))
    with pytest.raises(InputError, match=r"contract.*--accept"):
        rdl_pemix.refresh(tmp_path / "gym", "lapse", **places, out=tmp_path / "calls.csv")
    rdl_pemix.refresh(tmp_path / "gym", "lapse", **places, out=tmp_path / "calls.csv", accept=True)
    assert "contract" not in rdl_pemix.load(tmp_path / "model").result.column_types["members"]


def test_a_raw_source_is_read_as_in_training(gym):
    tables = {"members": gym.members, "visits": gym.visits}
    columns = {"came": {"type": "timestamp", "timezone": "Asia/Tokyo"}}
    schema = {"tables": {"visits": {"columns": columns}, "notes": {"ignore": True}}}
    data = rdl_pemix.import_database(tables | {"notes": gym.members}, schema=schema)
    task = rdl_pemix.define_task(data, "lapse", **LAPSE)
    model = rdl_pemix.train(data, task, method="lightgbm", settings=QUICK, final=False)
    pd.testing.assert_frame_equal(model.predict(tables), model.predict(data))
