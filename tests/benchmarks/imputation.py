"""`impute` beside scikit-learn's IterativeImputer, scored on the same hidden cells.

IterativeImputer gets each table's numbers and its categories one-hot (the 15 commonest of each).
It runs with ridge regression and with random forests, and for each column the better one on
the cells that `impute` chooses on is scored.
"""

import argparse
import tempfile
import warnings

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import BayesianRidge

import rdl_pemix
from rdl_pemix.database.folder import open_folder
from rdl_pemix.database.tables import read_database
from rdl_pemix.relational.fill_choice import error_of, hide_cells
from rdl_pemix.relational.filling import cell_values
from rdl_pemix.relational.imputation import mixture_kinds

FOREST = RandomForestRegressor(
    20, min_samples_leaf=5, max_features=0.3, max_samples=0.5, n_jobs=-1, random_state=0
)


def iterative(cells, hidden, estimator):
    blocks = {}
    for column, values in cells.items():
        series = pd.Series(values).mask(hidden.get(column, np.zeros(len(values), bool)))
        if values.dtype == object:
            levels = series.value_counts().index[:15]
            block = pd.DataFrame({level: series == level for level in levels}, dtype=float)
            blocks[column] = block.mask(series.isna(), axis=0)
        else:
            blocks[column] = series.to_frame()
    table = pd.concat(blocks, axis=1)
    centre, scale = table.mean(), table.std().replace(0, 1)
    imputer = IterativeImputer(estimator, max_iter=3, skip_complete=True, keep_empty_features=True)
    table[:] = imputer.fit_transform(((table - centre) / scale).to_numpy())
    table = table * scale + centre
    return {
        column: table[column].idxmax(axis=1).to_numpy(object)
        if cells[column].dtype == object
        else table[column].to_numpy().ravel()
        for column in hidden
    }


def iterative_errors(table, columns, seed):
    cells = {c: cell_values(table, c, kind) for c, kind in mixture_kinds(table, {}).items()}
    choosing, scoring = hide_cells({column: cells[column] for column in columns}, seed)
    both = {column: choosing[column] | scoring[column] for column in columns}
    errors = {column: [] for column in columns}
    for estimator in (BayesianRidge(), FOREST):
        stages = [
            (iterative(cells, h, estimator), m) for h, m in ((both, choosing), (scoring,) * 2)
        ]
        for c in columns:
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
