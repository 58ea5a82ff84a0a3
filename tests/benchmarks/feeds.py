"""What broken feeds cost on real databases, and how much of that `predict` sees, mends or refuses.

For each task, a model is trained on an export of an earlier day. The database is exported again
three windows later: whole, and with one break in the table that the labels come from. The labels
that followed give the real error. Finished cases are kept, so a run can be resumed or shared.
"""

import argparse
import itertools
import json
import shutil
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import yaml
from sklearn.metrics import roc_auc_score

import rdl_pemix
from rdl_pemix.models.guard import Policy

# The task; the table that breaks, with a key, a number and a code; and the day of the prediction.
TASKS = {
    "online-retail": ("product-sales", "invoice_lines", "product_id", "amount", None, "2011-08-15"),
    "bay-bikeshare": ("station-arrivals", "trips", "end_station_id", None, None, "2014-10-22"),
    "movie-tweetings": ("user-churn", "ratings", "user_id", "rating", None, None),
    "rel-f1": ("driver-position", "results", "driverId", "positionOrder", "statusId", "2019-09-10"),
    "oulad": ("enrolment-score", "submissions", "enrolment_id", "score", None, "2015-03-20"),
    "stack-stats": ("user-engagement", "posts", "OwnerUserId", None, None, None),
    "nyc-restaurants": ("restaurant-fail", "inspections", "restaurant_id", "score", "stage", None),
}
KINDS = ["null", "keys", "dangling", "zeros", "sentinel", "unit", "codes"]
KINDS += ["rows", "parents", "duplicates", "stopped"]
LENGTHS = [1, 3]  # in windows, of at least a week
SEVERITIES = [0.4, 0.8]
DAY = pd.Timedelta(days=1)


class Database:
    def __init__(self, folder, weeks_earlier=0):
        self.folder = folder
        self.task, self.table, self.key, self.number, self.code, day = TASKS[folder.name]
        self.manifest = yaml.safe_load((folder / "manifest.yaml").read_text())
        self.question = yaml.safe_load((folder / f"tasks/{self.task}/manifest.yaml").read_text())
        self.specs = self.manifest["tables"]
        self.tables = {name: pd.read_parquet(folder / f"db/{name}.parquet") for name in self.specs}
        for table in self.tables.values():
            table.drop(columns=table.filter(like="__original").columns, inplace=True)
        self.window = pd.Timedelta(self.question["timedelta"])
        self.unit = max(self.window, 7 * DAY)
        self.times = self.tables[self.table][self.specs[self.table]["time_col"]]
        self.day = pd.Timestamp(day) if day else (self.times.max() - self.window).floor("D")
        self.day -= 7 * weeks_earlier * DAY
        self.trained_at = self.day - max(LENGTHS) * self.unit

    def as_of(self, day):
        tables = {}
        for name, table in self.tables.items():
            time_col = self.specs[name].get("time_col")
            tables[name] = table[table[time_col] < day] if time_col else table
        return tables

    def write(self, tables, out):
        """With split dates as `import` proposes them, and no stored labels."""
        past = self.times[self.times < self.trained_at]
        test = min(past.quantile(0.85), past.max() - self.window - DAY).floor("D")
        val = min(past.quantile(0.7), test - self.window).floor("D")
        shutil.rmtree(out, ignore_errors=True)
        (out / f"tasks/{self.task}").mkdir(parents=True)
        (out / "db").mkdir()
        for name, table in tables.items():
            table.to_parquet(out / f"db/{name}.parquet", index=False)
        dates = {"val_timestamp": str(val), "test_timestamp": str(test)}
        (out / "manifest.yaml").write_text(yaml.safe_dump(self.manifest | dates))
        question = self.question | {"num_eval_timestamps": 40}
        (out / f"tasks/{self.task}/manifest.yaml").write_text(yaml.safe_dump(question))
        return out

    def labels(self, day):
        connection = duckdb.connect()
        for name, table in {
            **self.tables,
            "timestamps": pd.DataFrame({"timestamp": [day]}),
        }.items():
            connection.register(name, table)
        labels = connection.sql(self.question["sql"].replace("{timedelta}", str(self.window))).df()
        return labels.set_index(self.question["entity_col"])[self.question["target_col"]]

    def error(self, predictions, labels):
        predicted = predictions.reindex(labels.index)
        predicted = predicted.fillna(predicted.median())
        if self.question["task_type"] == "regression":
            return float((predicted - labels).abs().mean())
        return 1 - roc_auc_score(labels, predicted)

    def broken(self, kind, length, severity):
        """None if the table has no column that can break in that way."""
        rng = np.random.default_rng([KINDS.index(kind), length, int(100 * severity)])
        tables = self.as_of(self.day)
        spec = self.specs[self.table]
        rows = tables[self.table].copy()
        hidden = [c for t, c in self.question.get("remove_columns", []) if t == self.table]
        cells = rows.drop(columns=[spec.get("pkey"), *spec["fkeys"], *hidden], errors="ignore")
        numbers = [c for c in cells.select_dtypes("number") if not c.endswith("Id")]
        number = self.number or next(iter(numbers), None)
        if kind in ("null", "zeros", "sentinel", "unit") and not number:
            return None
        codes = [self.code] if self.code else [c for c in cells if 1 < cells[c].nunique() < 9]
        codes = [c for c in codes if c not in numbers]
        late = rows[spec["time_col"]] >= self.day - length * self.unit
        hit = late & (rng.random(len(rows)) < severity)
        if kind == "null":
            rows[numbers] = rows[numbers].astype(float).mask(np.outer(hit, [True] * len(numbers)))
        elif kind in ("keys", "dangling"):
            false_keys = np.nan if kind == "keys" else rows[self.key] + 10**7
            rows[self.key] = rows[self.key].astype("Int64").mask(hit, false_keys)
        elif kind in ("zeros", "sentinel"):
            rows[number] = rows[number].astype(float).mask(hit, 0 if kind == "zeros" else -999)
        elif kind == "unit":
            rows[number] = rows[number] * np.where(late, 100 if severity > 0.5 else 0.4536, 1)
        elif kind == "codes":
            if not codes:
                return None
            rows[codes[0]] = rows[codes[0]].map(str, na_action="ignore").str.removesuffix(".0")
            rows[codes[0]] = rows[codes[0]].mask(hit, "X-" + rows[codes[0]])
        elif kind == "rows":
            rows = rows[~hit]
        elif kind == "parents":
            parents = rows[self.key].dropna().unique()
            rows = rows[~(late & rows[self.key].isin(parents[rng.random(len(parents)) < severity]))]
        elif kind == "duplicates":
            copies = rows[hit].copy()
            if key := spec.get("pkey"):
                copies[key] += rows[key].max() + 1
            rows = pd.concat([rows, copies])
        elif kind == "stopped":
            rows = rows[rows[spec["time_col"]] < self.day - length * severity * self.unit]
        return tables | {self.table: rows}


def outcome(database, model, folder, day, labels):
    """By the steps of `predict`, so that one replay serves every remedy. Entities that a break
    makes seem inactive are scored too."""
    started = time.process_time()
    data = model._input(folder, None)
    everyone = data.at(day)
    verdict = model._guard(data, everyone, Policy(), day)
    seconds = time.process_time() - started
    check = verdict.as_json()
    keys = data.whole.tables[data.spec.target.entity_table].keys.to_numpy()[everyone.rows]

    def error(way):
        return database.error(pd.Series(way.predict(everyone), keys), labels)

    errors = {name: error(replace(verdict, remedy=name)) for name in check.get("scores", ())}
    untouched = replace(verdict, policy=Policy(remedy="none"))
    return {
        "none": errors.get("none") or error(untouched),
        "mended": errors.get(verdict.remedy) or error(verdict),
        "errors": errors,
        "found": [finding["message"] for finding in check["findings"]],
        "remedy": verdict.remedy,
        "expected_rise": check.get("expected_rise", 0),
        "refused": bool(verdict.refusal),
        "scores": check.get("scores"),
        "usual_score": check["usual_score"],
        "seconds": seconds,
    }


def run(database, method, kinds, every, out):
    folder = database.folder
    saved = out / f"{folder.name}-{method}-model"
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, folder.name)
        if not saved.exists():
            database.write(database.as_of(database.trained_at), data)
            rdl_pemix.train(data, database.task, method=method).save(saved)
        model = rdl_pemix.load(saved)
        cases = [("whole", step, 0) for step in range(6)]
        breaks = list(itertools.product(kinds, LENGTHS, SEVERITIES))
        cases += breaks[list(TASKS).index(folder.name) % every :: every]
        for kind, length, severity in cases:
            file = out / f"{folder.name}-{method}-{kind}-{length}-{severity}.json"
            if file.exists():
                continue
            day = database.day
            if kind == "whole":
                day = (day - length * max(LENGTHS) * database.unit / 6).floor("D")
                tables = database.as_of(day)
            elif (tables := database.broken(kind, length, severity)) is None:
                continue
            result = outcome(
                database, model, database.write(tables, data), day, database.labels(day)
            )
            case = {"data": folder.name, "kind": kind, "length": length, "severity": severity}
            file.write_text(json.dumps(case | result))


def summarise(out, method):
    cases = pd.DataFrame(json.loads(f.read_text()) for f in out.glob(f"*-{method}-*.json"))
    whole = cases[cases.kind == "whole"]
    usual = whole[whole.length == 0].set_index("data").none
    cases = cases[cases.kind != "whole"].sort_values(["data", "kind", "length", "severity"])
    for name in "none", "mended":
        cases[name] = cases[name] / cases.data.map(usual) - 1
    cases["usual"] = cases.data.map(usual)
    cases["seen"] = cases.found.map(bool)
    cases["won back"] = (1 - cases.mended / cases.none).where(cases.none > 0.05)
    costly = cases[cases.none > 0.15]
    nulls = cases[cases.kind == "null"]["won back"].dropna()
    priced = cases[cases.mended > 0.05]
    figures = {
        "seen": cases.seen,
        "over 15%, and mended to within that or refused": costly.refused | (costly.mended <= 0.15),
        "answered within 10%": ~cases.refused & (cases.mended <= 0.1),
        "refused": cases.refused,
        "made over 3% worse by the remedy": cases.mended > cases.none + 0.03,
        "over 5% after the remedy, and priced within a factor of two": (
            (priced.expected_rise / priced.mended).between(0.5, 2)
        ),
        "whole, with a finding": whole.found.map(bool),
        "whole, and refused": whole.refused,
    }
    for name, flags in figures.items():
        print(f"{name}: {flags.sum()} of {len(flags)}")
    print(f"won back of NULLs: median {nulls.median():.0%} of {len(nulls)}")
    print(cases.groupby("data")["won back"].agg(["count", "median"]).round(2))
    table = cases.groupby("kind").agg(
        cases=("seen", "size"),
        seen=("seen", "sum"),
        refused=("refused", "sum"),
        worst=("none", "max"),
        worst_mended=("mended", "max"),
        costly=("won back", "count"),
        won_back=("won back", "median"),
    )
    print(table.round(2).to_string())
    print(f"won back of all that cost over 5%:\n{cases['won back'].describe().round(2)}")
    return cases, whole


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"It holds {', '.join(TASKS)}.")
    parser.add_argument("--datasets", nargs="*", default=list(TASKS))
    parser.add_argument("--kinds", nargs="+", default=KINDS)
    parser.add_argument("--method", default="lightgbm")
    parser.add_argument("--every", type=int, default=1, help="Take only each Nth break.")
    parser.add_argument("--weeks-earlier", type=int, default=0, help="Needs another --out.")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.datasets:
        database = Database(args.folder / name, args.weeks_earlier)
        run(database, args.method, args.kinds, args.every, args.out)
    summarise(args.out, args.method)


if __name__ == "__main__":
    main()
