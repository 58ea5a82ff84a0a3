"""`impute` beside scikit-learn's IterativeImputer, scored on the same hidden cells.

IterativeImputer runs twice on each table: with ridge regression on the numbers, and with random
forests on numbers and categories (missForest). For each column, the better one on the cells that
`impute` chooses on is scored.
"""

import argparse
import tempfile
import warnings

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import BayesianRidge

import rdl_pemix
from rdl_pemix.database.folder import open_folder
from rdl_pemix.database.tables import read_database
from rdl_pemix.imputing.fill_choice import error_of, hide_cells
from rdl_pemix.imputing.filling import cell_values
from rdl_pemix.imputing.imputation import mixture_kinds

CODE = 1e6  # added to category codes, so that the estimator can tell them from scaled numbers


class Forest(BaseEstimator):
    def fit(self, x, y):
        sort = RandomForestClassifier if y.min() >= CODE else RandomForestRegressor
        self.forest_ = sort(40, min_samples_leaf=5, max_features=0.5, n_jobs=-1, random_state=0)
        self.forest_.fit(x, y)
        return self

    def predict(self, x):
        return self.forest_.predict(x)


def iterative(cells, hidden, estimator):
    encoded, decode = {}, {}
    for column, values in cells.items():
        series = pd.Series(values).mask(hidden.get(column, np.zeros(len(values), bool)))
        if values.dtype != object:
            mean, scale = series.mean(), series.std() or 1
            encoded[column] = (series - mean) / scale
            decode[column] = lambda x, mean=mean, scale=scale: mean + scale * x
        elif isinstance(estimator, Forest):
            levels = series.value_counts().index.to_numpy(object)
            # Past the 50 commonest, one code: a forest's memory grows with the classes.
            encoded[column] = CODE + series.map({v: min(i, 50) for i, v in enumerate(levels)})
            decode[column] = lambda x, levels=levels: levels[(x - CODE).astype(int)]
    if not encoded:
        return {}
    table = pd.DataFrame(encoded, dtype=float)
    imputer = IterativeImputer(
        estimator,
        max_iter=3,
        tol=0,
        initial_strategy="median",
        skip_complete=True,
        min_value=table.min() - 1e-9,
        max_value=table.max() + 1e-9,
    )
    table[:] = imputer.fit_transform(table)
    return {c: decode[c](table[c].to_numpy()) for c in hidden if c in table}


def iterative_errors(table, columns, seed):
    cells = {c: cell_values(table, c, kind) for c, kind in mixture_kinds(table, {}).items()}
    choosing, scoring = hide_cells({column: cells[column] for column in columns}, seed)
    both = {column: choosing[column] | scoring[column] for column in columns}
    errors = {column: [] for column in columns}
    for estimator in (BayesianRidge(), Forest()):
        stages = [
            (iterative(cells, h, estimator), m) for h, m in ((both, choosing), (scoring,) * 2)
        ]
        for c in stages[0][0]:
            errors[c].append([error_of(fills[c][m[c]], cells[c][m[c]]) for fills, m in stages])
    return {column: min(pairs, key=lambda pair: pair[0])[1] for column, pairs in errors.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    print("| Column | Mean or mode | `impute` | IterativeImputer |\n|---|---|---|---|")
    for dataset in args.datasets:
        with tempfile.TemporaryDirectory() as scratch:
            report = pd.DataFrame(rdl_pemix.impute(dataset, scratch, seed=args.seed)["columns"])
        tables = read_database(open_folder(dataset)).tables
        for name, rows in report.groupby("table", sort=False):
            theirs = iterative_errors(tables[name], list(rows.column), args.seed)
            for row in rows.itertuples():
                errors = [row.baseline_error, row.error, theirs[row.column]]
                form = "{:.5g}" if row.kind == "numerical" else "{:.2%}"
                print(
                    f"| {name}.{row.column} | {' | '.join(map(form.format, errors))} |", flush=True
                )


if __name__ == "__main__":
    main()
