"""Thirty tasks on ten databases: test error and CPU of methods, earlier commits and other systems.

A contender is METHOD, METHOD@COMMIT, either followed by settings as in `lightgbm,leaves=8`, or
NAME=COMMAND for another system. Such a command takes a data set's folder and a task, and prints a
JSON object with `cpu_s`, `val` and `test_rolling`. All are compared with the first. Each run has
one thread and an empty cache, and is kept in --out, so the suite can be resumed or shared.

Example: suite.py data blend@a9ea4f9 blend lightgbm fastdfs=fastdfs/run --out results
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

REPOSITORY = Path(__file__).parents[2]
# Defaults are chosen on the first half. The tests of the second are only for reporting.
HALVES = {
    "development": {
        "rel-f1": "driver-top3 driver-dnf driver-position driver-circuit-compete",
        "stack-stats": "user-engagement user-posts posts-score",
        "online-retail": "customer-churn product-sales customer-products",
        "it-incidents": "incident-reassigned incident-hours incident-solver",
        "movie-tweetings": "user-churn rating-value user-movies",
    },
    "held-out": {
        "trial-oncology": "study-terminated study-outcome study-enrollment",
        "bay-bikeshare": "station-arrivals bike-idle",
        "nyc-restaurants": "restaurant-fail restaurant-closure restaurant-violations",
        "oulad": "enrolment-score enrolment-withdrawal enrolment-result",
        "startup-funding": "company-raises round-type investor-companies",
    },
}
SUITE = [
    (half, data, task)
    for half, databases in HALVES.items()
    for data, tasks in databases.items()
    for task in tasks.split()
]
RULES = "best rule"


def is_peer(contender):
    return "=" in contender.split(",")[0]


def label_of(contender):
    return contender.split("=")[0] if is_peer(contender) else contender


def execute(command, folder=None):
    """The JSON that a command prints, its CPU seconds and its peak memory in MB."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile() as errors:
        environment = os.environ | {"OMP_NUM_THREADS": "1", "RDL_PEMIX_CACHE": cache}
        options = {"env": environment, "cwd": folder, "stdout": subprocess.PIPE, "stderr": errors}
        with subprocess.Popen(list(map(str, command)), **options) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        errors.seek(0)
        if status:
            return {"failure": errors.read().decode()[-1000:]}
    costs = {"cpu_s": usage.ru_utime + usage.ru_stime, "peak_mb": usage.ru_maxrss / 1024}
    printed = json.loads(output.splitlines()[-1])
    return printed | costs | {"cpu_s": printed.get("cpu_s") or costs["cpu_s"]}


def source_of(commit, out):
    """A folder in which `python -m rdl_pemix` runs that commit, or else the working tree."""
    if not commit:
        return REPOSITORY
    folder = out / "commits" / commit
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", commit], cwd=REPOSITORY)
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def run(contender, folder, task, seed, out):
    if is_peer(contender):
        return execute([*shlex.split(contender.split("=", 1)[1]), folder, task])
    name, *settings = contender.split(",")
    method, _, commit = name.partition("@")
    source = source_of(commit, out)
    command = [sys.executable, "-m", "rdl_pemix", "train", folder, task, "--json"]
    command += [f"--method={method}", f"--seed={seed}", "--device=cpu"]
    command += [f"--set={setting}" for setting in settings]
    if any("--no-final" in file.read_text() for file in source.glob("rdl_pemix/cli/*.py")):
        command.append("--no-final")
    return execute(command, source)


def table_of(runs):
    """A row for each task and contender, with means over seeds. Validation chooses the rule."""
    runs = pd.DataFrame([run for run in runs if "failure" not in run])
    runs["metric"] = runs.groupby("task").metric.transform("first")
    rules = []
    for run in runs.dropna(subset="baselines").drop_duplicates("task").to_dict("records"):
        choose = min if run["metric"] == "mae" else max
        best = choose(run["baselines"].values(), key=lambda scores: scores["val"])
        rules.append(run | best | {"contender": RULES, "cpu_s": np.nan, "peak_mb": np.nan})
    runs = pd.concat([runs, pd.DataFrame(rules)])
    groups = runs.groupby(["half", "task", "metric", "contender"], sort=False)
    table = groups[["val", "test_rolling", "cpu_s", "peak_mb"]].mean().reset_index()
    for score, error in ("val", "val_error"), ("test_rolling", "error"):
        table[error] = table[score].where(table.metric == "mae", 1 - table[score])
    return table


def ratios_to(table, reference):
    """Each contender's errors and CPU over the reference's."""
    columns = ["val_error", "error", "cpu_s"]
    base = table[table.contender == reference].set_index("task")[columns]
    others = table[table.contender != reference].set_index("task")
    return others.assign(**others[columns] / base.reindex(others.index)).reset_index()


def geometric_means(ratios):
    ratios = pd.concat([ratios, ratios.assign(half="all")]).dropna(subset="error")
    keys = [ratios.contender, ratios.half]
    logs = np.log(ratios[["val_error", "error", "cpu_s"]]).groupby(keys)
    return np.exp(logs.mean()).assign(tasks=logs.size())


def draw(ratios, reference, file):
    tasks = list(ratios.task.unique())
    figure = Figure((10, 1.5 + 0.25 * len(tasks)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True, width_ratios=(2, 1))
    titles = {"error": "Test error", "cpu_s": "CPU"}
    for panel, (column, title) in zip(panels, titles.items(), strict=True):
        contenders = ratios.groupby("contender", sort=False)
        for (contender, rows), marker in zip(contenders, cycle("o+x|^s")):
            panel.plot(rows[column], rows.task.map(tasks.index), marker, label=contender)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(xscale="log", xlabel=f"{title}, as a multiple of {reference}")
        steps = (1, 1.25, 1.5, 2, 3, 5, 8) if column == "error" else (1, 2, 5)
        panel.xaxis.set_major_locator(LogLocator(subs=steps))
        panel.xaxis.set_major_formatter("{x:g}")
        panel.minorticks_off()
        panel.grid(axis="y", alpha=0.3)
    panels[0].set_yticks(range(len(tasks)), tasks)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    figure.savefig(file, dpi=100)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="It holds the ten data sets.")
    parser.add_argument("contenders", nargs="+")
    parser.add_argument("--only", nargs="+", help="Halves, data sets or tasks.")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    out = args.out.resolve()
    out.mkdir(parents=True, exist_ok=True)

    runs = []
    for half, data, task in SUITE:
        if args.only and not {half, data, task} & set(args.only):
            continue
        for contender in args.contenders:
            for seed in range(1 if is_peer(contender) else args.seeds):
                label = label_of(contender)
                file = out / f"{task} {label} {seed}.json"
                if not file.exists():
                    result = run(contender, args.folder.resolve() / data, task, seed, out)
                    file.write_text(json.dumps(result))
                case = {"half": half, "task": task, "contender": label}
                runs.append(json.loads(file.read_text()) | case)
                if failure := runs[-1].get("failure"):
                    print(f"{label} failed on {task}: {failure.splitlines()[-1:]}")

    table = table_of(runs)
    shown = ["task", "metric", "contender", "val", "test_rolling", "cpu_s", "peak_mb"]
    print(table.sort_values(["half", "task"], kind="stable")[shown].round(4).to_string(index=False))
    reference = label_of(args.contenders[0])
    ratios = ratios_to(table, reference)
    print(f"\nAs multiples of {reference}:\n{geometric_means(ratios).round(3)}")
    draw(ratios, reference, out / "suite.png")


if __name__ == "__main__":
    main()
