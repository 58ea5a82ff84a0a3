"""`impute` beside miceforest and scikit-learn's IterativeImputer, on the same hidden cells.

Each mechanism hides a fifth of the cells of every column of numbers or repeating categories. The
peers fill one table at a time, with its dates and foreign keys as numbers. Their numbers are
rounded and clipped as ours are. IterativeImputer runs with ridge regression and with random forests
(missForest), and plain `ahead` counts the columns in which we beat all three. Cells that a method
leaves get the median or mode. Like the peers, `ours` is asked to fill every hidden cell; `knowable`
is `impute` with its defaults.

Needs miceforest, which is no dependency of the package.
"""

import argparse
import json
import shutil
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import rdl_pemix
from rdl_pemix.data.tables import read_database
from rdl_pemix.datasets.opening import open_dataset
from rdl_pemix.imputing.imputer.columns import describe
from rdl_pemix.missingness.injection import draw_masks, masked

RATE, ITERATIONS = 0.2, 2
FEWEST_HIDDEN = 10  # cells, for a column to be scored
CLASSES = 60  # rarer categories share a code, since the peers' cost grows with the classes
ROWS = {"numerical": 20_000, "categorical": 10_000}  # to train a column on, as for ours
CODE = 1e6  # added to category codes, so that the estimator can tell them from scaled numbers


class Forest(BaseEstimator):
    def fit(self, x, y):
        coded = y.min() >= CODE
        sort = RandomForestClassifier if coded else RandomForestRegressor
        rows = min(len(y), ROWS["categorical" if coded else "numerical"])
        self.forest_ = sort(
            20, min_samples_leaf=3, max_features=0.5, max_samples=rows, random_state=0
        )
        self.forest_.fit(x, y)
        return self

    def predict(self, x):
        return self.forest_.predict(x)


def iterative(frame, coded, forest):
    frame = frame if forest else frame.drop(columns=coded)
    if frame.empty:
        return frame
    is_code = frame.columns.isin(coded)
    centre, scale = frame.mean().mask(is_code, -CODE), frame.std().mask(is_code, 1)
    imputer = IterativeImputer(
        Forest() if forest else None,
        max_iter=ITERATIONS if forest else 10,
        initial_strategy="most_frequent" if forest else "mean",
        skip_complete=True,
        tol=0 if forest else 1e-3,
    )
    return (
        imputer.set_output(transform="pandas").fit_transform((frame - centre) / scale) * scale
        + centre
    )


def mice(frame, coded):
    import miceforest

    if frame.shape[1] < 2 or not frame.isna().any().any():
        return frame
    data = frame.astype(dict.fromkeys(coded, "category"))
    rows = {
        c: min(int(data[c].count()), ROWS["categorical" if c in coded else "numerical"])
        for c in data
    }
    # Without mean matching it gives its best estimate, and not a draw.
    kernel = miceforest.ImputationKernel(
        data,
        mean_match_candidates=0,
        data_subset=rows,
        save_all_iterations_data=False,
        random_state=0,
    )
    kernel.mice(ITERATIONS, num_threads=1)
    return kernel.complete_data().astype(float)


PEERS = {
    "miceforest": mice,
    "ridge": lambda frame, coded: iterative(frame, coded, False),
    "forest": lambda frame, coded: iterative(frame, coded, True),
}


class Case:
    """One data set under one mechanism."""

    def __init__(self, dataset, mechanism, seed):
        self.dataset = open_dataset(dataset)
        self.whole, kinds = read_database(self.dataset), self.dataset.declared_kinds()
        self.columns = {
            name: {
                c: column
                for c in table.feature_columns
                if (column := describe(c, table.column(c), kinds[name].get(c), c))
                and column.domain.informative
            }
            for name, table in self.whole.tables.items()
        }
        self.masks = {
            name: {
                c: m
                for c, m in masks.items()
                if c in self.columns[name] and not self.columns[name][c].domain.refusal
            }
            for name, masks in draw_masks(self.whole, mechanism, RATE, seed).items()
        }
        self.holed = masked(self.whole, self.masks)

    def cells(self, table, name):
        return pd.DataFrame(
            {c: column.encode(table.column(c), c) for c, column in self.columns[name].items()}
        )

    def ours(self, everything):
        """Each table's filled cells; for each column, the share of its intervals that hold the
        truth and its reported MAE; and the CPU seconds, with reading and writing the files."""
        with tempfile.TemporaryDirectory() as scratch:
            copy, out = Path(scratch) / "holed", Path(scratch) / "filled"
            (copy / "db").mkdir(parents=True)
            for file in filter(Path.is_file, self.dataset.path.iterdir()):
                shutil.copyfile(file, copy / file.name)
            for name, table in self.holed.tables.items():
                pq.write_table(table.data, copy / f"db/{name}.parquet")
            started = time.process_time()
            hidden = [f"{n}.{c}" for n in self.masks for c in self.masks[n]]
            record = rdl_pemix.impute(copy, out, columns=hidden if everything else None)
            seconds = time.process_time() - started
            filled = {
                n: self.cells(t, n) for n, t in read_database(open_dataset(out)).tables.items()
            }
            covered = {}
            for file in out.glob("uncertainty/*.parquet"):
                truth = self.cells(self.whole.tables[file.stem], file.stem)
                for c, rows in pd.read_parquet(file).dropna(subset="low").groupby("column"):
                    true = truth[c].to_numpy()[rows.row] if c in truth else np.nan * rows.row
                    inside = ((rows.low <= true) & (true <= rows.high))[~np.isnan(true)]
                    covered[f"{file.stem}.{c}"] = float(inside.mean())
        reported = {f"{c['table']}.{c['column']}": c.get("mae") for c in record["columns"]}
        return filled, {"covered": covered, "reported": reported}, seconds

    def peer(self, fill):
        filled, started = {}, time.process_time()
        for name in (name for name, masks in self.masks.items() if masks):
            frame, columns = self.cells(self.holed.tables[name], name), self.columns[name]
            # Other columns are evidence if they are complete, so that no time goes on filling them.
            frame = frame[[c for c in frame if c in self.masks[name] or frame[c].notna().all()]]
            keys = {x.column: x.parent_rows for x in self.whole.links if x.child == name}
            frame = frame.assign(**keys).astype(float)
            frame = frame.loc[:, frame.nunique() > 1]
            coded = [c for c in frame if c in self.masks[name] and columns[c].kind == "categorical"]
            frame[coded] = frame[coded].clip(upper=CLASSES)
            filled[name] = fill(frame, coded)
        return filled, {}, time.process_time() - started

    def errors(self, filled):
        """For each column: its kind, its MAE or share of wrong categories, its RMSE, and how many
        of its cells were hidden and filled."""
        found = {}
        for name, masks in self.masks.items():
            truth, seen = (self.cells(db.tables[name], name) for db in (self.whole, self.holed))
            for c, mask in masks.items():
                if mask.sum() < FEWEST_HIDDEN or not seen[c].count():
                    continue
                column, fills = self.columns[name][c], filled.get(name, {}).get(c, seen[c])[mask]
                if column.kind == "numerical":
                    gap = (
                        column.domain.nearest(fills.fillna(seen[c].median()).to_numpy())
                        - truth[c][mask]
                    )
                else:
                    gap = 1.0 * (fills.fillna(seen[c].mode()[0]) != truth[c][mask])
                found[f"{name}.{c}"] = [column.kind, gap.abs().mean(), np.sqrt((gap**2).mean())]
                found[f"{name}.{c}"] += [int(mask.sum()), int(fills.count())]
        return found

    def measure(self, method):
        filled, claims, seconds = {}, {}, 0
        if method in PEERS:
            filled, claims, seconds = self.peer(PEERS[method])
        elif method != "baseline":
            filled, claims, seconds = self.ours(everything=method == "ours")
        return {"errors": self.errors(filled), "seconds": seconds} | claims


def summary(results):
    """`results` by method, as one row of the table."""
    kinds, errors, squares = (
        pd.DataFrame({m: {c: row[i] for c, row in r["errors"].items()} for m, r in results.items()})
        for i in range(3)
    )
    numeric, row = kinds.ours == "numerical", {"columns": len(errors)}
    for name, table in ("", errors), (" by RMSE", squares):
        lead = table[list(PEERS)].min(axis=1) - table.ours
        row |= {f"ahead{name}": (lead > 1e-9).sum(), f"level{name}": (lead.abs() <= 1e-9).sum()}
    for form in "ridge", "forest":
        lead = errors[["miceforest", form]].min(axis=1) - errors.ours
        row[f"ahead of miceforest and {form}"] = (lead > 1e-9).sum()
    # The median over columns, since a baseline that is nearly exact would swamp a mean.
    shares = errors.div(errors.baseline.where(errors.baseline > 0), axis=0)
    for kind, part in ("numbers", shares[numeric]), ("categories", shares[~numeric]):
        row |= {f"{kind}, {method}": part[method].median() for method in ("ours", *PEERS)}
    row["covered"] = pd.Series(results["ours"]["covered"]).reindex(errors.index[numeric]).mean()
    reported = pd.Series(results["ours"]["reported"], dtype=float)
    row["true over reported MAE"] = (errors.ours / reported[reported > 0]).median()
    return row | {f"CPU s, {method}": results[method]["seconds"] for method in ("ours", *PEERS)}


def filled_shares(results):
    """The share of the hidden cells of each kind that `impute` fills by default."""
    counts = pd.DataFrame(results["knowable"]["errors"]).T.groupby(0)[[3, 4]].sum()
    return {kind: round(filled / hidden, 3) for kind, (hidden, filled) in counts.iterrows()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", type=Path, help="Data sets, or sources to import.")
    parser.add_argument("--mechanisms", nargs="+", default=["u-mcar", "rt", "a-mnar"])
    parser.add_argument("--methods", nargs="+", default=["baseline", "ours", "knowable", *PEERS])
    parser.add_argument("--out", type=Path, required=True, help="Results here are not made again.")
    parser.add_argument("--seed", type=int, default=0)
    args, rows = parser.parse_args(), {}
    warnings.simplefilter("ignore")
    args.out.mkdir(parents=True, exist_ok=True)
    for dataset in args.datasets:
        if not (dataset / "manifest.yaml").exists():
            rdl_pemix.import_database(dataset, dataset := args.out / dataset.name, overwrite=True)
        for mechanism in args.mechanisms:
            case, results = Case(dataset, mechanism, args.seed), {}
            for method in args.methods:
                file = args.out / f"{dataset.name}-{mechanism}-{args.seed}-{method}.json"
                if not file.exists():
                    file.write_text(json.dumps(case.measure(method), indent=1))
                results[method] = json.loads(file.read_text())
            if "knowable" in results:
                print(dataset.name, mechanism, "filled by default:", filled_shares(results))
            if results.keys() >= {"baseline", "ours", *PEERS}:
                rows[dataset.name, mechanism] = summary(results)
    if rows:
        table = pd.DataFrame(rows)
        print(
            table.assign(total=table.filter(regex="^(columns|ahead|level|CPU)", axis=0).sum(axis=1))
            .round(3)
            .to_string()
        )


if __name__ == "__main__":
    main()
