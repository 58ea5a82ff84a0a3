"""What the checks for overwritten columns do to tasks that have none, and what they cost.

Each data set is imported afresh, with its own keys, times and split dates, and each of its tasks
is trained with `lightgbm`. If a column is left out, the task is trained again with `keep`.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import pandas as pd
import yaml

import rdl_pemix
from rdl_pemix.models import splits
from rdl_pemix.models.estimators.trees import Trees, load_lightgbm

SECONDS = {}


def timed(owner, name):
    function = getattr(owner, name)

    def timed_function(*arguments):
        started = time.process_time()
        result = function(*arguments)
        SECONDS[name] = SECONDS.get(name, 0) + time.process_time() - started
        return result

    setattr(owner, name, timed_function)


def imported(folder, out):
    """Under the ids that the data set was made from, which a task's own labels may name."""
    manifest = yaml.safe_load((folder / "manifest.yaml").read_text())
    specs = manifest["tables"]
    tables = {name: pd.read_parquet(folder / f"db/{name}.parquet") for name in specs}
    for name, spec in specs.items():
        table = tables[name]
        ids = table.get(f"{spec.get('pkey')}__original")
        tables[name] = table = table.drop(columns=table.filter(like="__original").columns)
        if ids is not None:
            table[spec["pkey"]] = ids
    for name, spec in specs.items():
        for key, parent in spec.get("fkeys", {}).items():
            tables[name][key] = tables[name][key].map(tables[parent][specs[parent]["pkey"]])
    schema = {name: manifest[name] for name in ("val_timestamp", "test_timestamp")}
    schema["tables"] = {
        name: {
            "primary_key": spec.get("pkey"),
            "time": spec.get("time_col"),
            "foreign_keys": [
                {"columns": key, "parent": parent} for key, parent in spec.get("fkeys", {}).items()
            ],
        }
        for name, spec in specs.items()
    }
    return rdl_pemix.import_database(tables, out, schema=schema)


def measure(data, folder, only_check):
    task = rdl_pemix.define_task(data, folder.name, manifest=folder)
    SECONDS.clear()
    if only_check:
        result = rdl_pemix.train(data, task, method="constant", final=False).result
        return f"| {SECONDS['judge_columns']:.1f} s | | | {' '.join(result.overwritten)}"
    result = rdl_pemix.train(data, task, method="lightgbm").result
    checks = SECONDS["judge_columns"]
    trees = SECONDS["fit"] + SECONDS["refit"]
    line = f"{result.test_rolling:.4f} | {checks:.1f} s | {trees:.1f} s | {checks / trees:.2f}"
    if result.overwritten:
        kept = rdl_pemix.train(data, task, method="lightgbm", keep=result.overwritten, final=False)
        line += f" | {' '.join(result.overwritten)} | {kept.result.test_rolling:.4f}"
    return line


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+", help="RelBench folders.")
    parser.add_argument("--constant", nargs="+", default=[], help="Slow tasks: only check them.")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    load_lightgbm()
    timed(splits, "judge_columns")
    timed(Trees, "fit")
    timed(Trees, "refit")
    print("Task | Test | Checks | Trees | Ratio | Left out | Test with them")
    for folder in args.datasets:
        with tempfile.TemporaryDirectory() as scratch:
            data = imported(folder, Path(scratch, "data"))
            for task in sorted(folder.glob("tasks/*")):
                try:
                    line = measure(data, task, task.name in args.constant)
                except rdl_pemix.InputError as error:
                    line = f"refused: {error}"
                print(f"{task.name} | {line}", flush=True)


if __name__ == "__main__":
    main()
