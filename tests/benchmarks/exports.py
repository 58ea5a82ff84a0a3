"""The score that `train` reports beside the one that its predictions then earn, on dirty exports.

Each database gives a table of entities and one of their events, as of an earlier day. They are
written clean and with each kind of dirt, under names that say nothing, and go through `import`,
`task --predict none`, `train` and `predict`. What really followed is the truth.
"""

import argparse
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from sklearn.metrics import roc_auc_score

import rdl_pemix

# The entities, the events and their key, and the days of the question.
QUESTIONS = {
    "online-retail": ("customers", "invoices", "customer_id", 30),
    "movie-tweetings": ("users", "ratings", "user_id", 14),
    "stack-stats": ("users", "posts", "OwnerUserId", 91),
    "startup-funding": ("companies", "rounds", "company_id", 365),
    "nyc-restaurants": ("restaurants", "inspections", "restaurant_id", 90),
}
OVERWRITTEN_ALREADY = ["Reputation", "Views", "UpVotes", "DownVotes", "Score", "ViewCount"]
DAY = pd.Timedelta(days=1)


class Export:
    """Two tables as of the day `at`, and all `events` that ever happened."""

    def __init__(self, folder):
        entities, events, key, self.days = QUESTIONS[folder.name]
        specs = yaml.safe_load((folder / "manifest.yaml").read_text())["tables"]

        def read(name, columns):
            table = pd.read_parquet(folder / f"db/{name}.parquet")
            keys = [specs[name].get("pkey"), *specs[name].get("fkeys", ())]
            numbers = table.select_dtypes(["number", "bool"])
            cells = [c for c in numbers if c not in keys + OVERWRITTEN_ALREADY and "__" not in c]
            columns = {old: new for old, new in columns.items() if old}
            return table[[*columns, *cells]].rename(columns=columns)

        spec = specs[entities]
        self.accounts = read(
            entities, {spec["pkey"]: "account_id", spec.get("time_col"): "created"}
        )
        self.truth = read(events, {key: "account_id", specs[events]["time_col"]: "created"})
        self.truth = self.truth.dropna(subset="account_id").astype({"account_id": int})
        self.truth = self.truth.sort_values("created", ignore_index=True)
        self.at = self.truth.created.max().floor("D") - (self.days + 2) * DAY
        self.events = self.truth[self.truth.created < self.at].copy()
        self.others = {}
        if "created" in self.accounts:
            self.accounts = self.accounts[self.accounts.created < self.at].copy()
        else:
            self.accounts = self.accounts[self.of_events("size").notna()].copy()

    def of_events(self, how):
        return self.accounts.account_id.map(self.events.groupby("account_id").created.agg(how))

    def soil(self, dirt):
        rng = np.random.default_rng(0)
        silence = self.at - self.of_events("max")
        window = self.days * DAY
        if dirt == "last date":
            self.accounts["x"] = self.of_events("max")
        elif dirt == "last login":
            self.accounts["x"] = self.of_events("max") - rng.integers(0, 5, len(silence)) * DAY
        elif dirt == "total":
            self.accounts["x"] = self.of_events("size").fillna(0)
        elif dirt == "status":
            self.accounts["x"] = np.where(silence < 2 * window, "a", "b")
        elif dirt == "gap":
            start = self.events.created.quantile(0.25)
            self.events = self.events[~self.events.created.between(start, start + window)]
        elif dirt == "typo":
            self.events.loc[len(self.events) // 2, "created"] = self.at + 300 * DAY
        elif dirt == "deleted":
            is_gone = (silence > 4 * window) & (rng.random(len(silence)) < 0.7)
            self.accounts = self.accounts[~is_gone]
        elif dirt == "fresher table":  # it says nothing, and goes on after the events end
            days = pd.date_range(self.events.created.min(), self.at + window // 2)
            self.others["more"] = pd.DataFrame({"created": days, "x": rng.random(len(days))})
        elif dirt == "undated table":
            some = self.events.sample(frac=0.5, random_state=0).sort_index()
            self.others["more"] = some[["account_id"]].assign(x=rng.random(len(some)))
        elif dirt == "unix times":
            self.events["created"] = self.events.created.astype("datetime64[s]").astype(int)

    def scores(self, method):
        with tempfile.TemporaryDirectory() as scratch:
            source, data = Path(scratch, "source"), Path(scratch, "data")
            source.mkdir()
            tables = {"accounts": self.accounts, "events": self.events, **self.others}
            for name, table in tables.items():
                table.to_csv(source / f"{name}.csv", index=False)
            rdl_pemix.import_database(source, data)
            question = {"entity": "accounts", "events": "events", "days": self.days}
            rdl_pemix.define_task(data, "churn", **question, predict="none", label="churn")
            model = rdl_pemix.train(data, "churn", method=method)
            predictions = model.predict(data)
        ahead = self.truth.created - predictions.timestamp.max()
        returned = self.truth.account_id[(ahead > 0 * DAY) & (ahead <= self.days * DAY)]
        left = ~predictions.account_id.isin(returned)
        return {
            "reported": model.result.test_rolling,
            "real": roc_auc_score(left, predictions.churn),
            "mean": predictions.churn.mean(),
            "real mean": left.mean(),
            "left out": " ".join(model.result.overwritten),
        }


DIRT = ["clean", "last date", "last login", "total", "status", "gap", "typo", "unix times"]
DIRT += ["deleted", "fresher table", "undated table"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"It holds {', '.join(QUESTIONS)}.")
    parser.add_argument("--datasets", nargs="+", default=list(QUESTIONS))
    parser.add_argument("--dirt", nargs="+", default=DIRT)
    parser.add_argument("--method", default="lightgbm")
    parser.add_argument("--out", type=Path, required=True, help="Results here are not made again.")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    args.out.mkdir(parents=True, exist_ok=True)
    rows = {}
    for name in args.datasets:
        for dirt in args.dirt:
            file = args.out / f"{name}-{dirt}-{args.method}.json"
            if not file.exists():
                export = Export(args.folder / name)
                export.soil(dirt)
                try:
                    scores = export.scores(args.method)
                except rdl_pemix.InputError as error:
                    scores = {"left out": f"refused: {error}"}
                file.write_text(json.dumps(scores))
            rows[name, dirt] = json.loads(file.read_text())
    print(pd.DataFrame(rows.values(), rows.keys()).round(3).to_string())


if __name__ == "__main__":
    main()
