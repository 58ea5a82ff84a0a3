"""`graph` and `run`: experiments on single graphs, from arguments or from a file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from rdl_pemix.database.manifests import read_yaml, validated
from rdl_pemix.errors import InputError, require_known
from rdl_pemix.homogeneous.data.catalogue import load_graph
from rdl_pemix.homogeneous.data.graphs import AbsentData, Graph
from rdl_pemix.homogeneous.imputation_benchmark import IMPUTERS
from rdl_pemix.homogeneous.methods import make_settings
from rdl_pemix.mechanisms.gamm import check_feasible
from rdl_pemix.mechanisms.registry import check_mechanism
from rdl_pemix.outputs import cache_folder
from rdl_pemix.report.curves import curves_markdown, curves_png
from rdl_pemix.report.progress import Progress
from rdl_pemix.study.curves import Curves
from rdl_pemix.study.definition import PAPER_SEEDS, Experiment, Study
from rdl_pemix.study.imputations import Imputations
from rdl_pemix.study.store import Store

_FORMAT_VERSION = 1


def run_graph(
    data: str | Path,
    *,
    methods: Sequence[str] = ("pemix",),
    mechanism: str | None = None,
    rates: Sequence[float] | None = None,
    seeds: Sequence[int] = PAPER_SEEDS[:1],
    settings: Mapping[str, Any] | None = None,
    tune: bool = False,
    diagnose: bool = False,
    window: int | None = None,
    horizon: int | None = None,
    standardise: bool | None = None,
    data_folder: str | Path | None = None,
    download: bool = False,
    out: str | Path | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Run methods on one graph, at each missing rate of a mechanism or on its own gaps.

    `rates` defaults to the paper's eleven. With `out`, runs are kept there and never repeated.
    """
    fields = {
        "data": str(data.resolve()) if isinstance(data, Path) else data,
        "methods": [methods] if isinstance(methods, str) else list(methods),
        "mechanism": mechanism,
        **({} if rates is None else {"rates": list(rates)}),
        "seeds": list(seeds),
        "settings": dict(settings or {}),
        "tune": tune,
        "diagnose": diagnose,
        "window": window,
        "horizon": horizon,
        "standardise": standardise,
    }
    study = Study(title=Path(data).name, experiments=[validated(Experiment, fields, "Options")])
    return _run(study, data_folder, download, out, progress, skip_absent=False)


def run_study(
    file: str | Path,
    *,
    data_folder: str | Path | None = None,
    download: bool = False,
    out: str | Path | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Run a study file. Experiments whose data are not here are listed under `absent`."""
    study = read_yaml(Path(file).expanduser(), Study)
    return _run(study, data_folder, download, out, progress, skip_absent=True)


def check_study(study: Study) -> None:
    if not (study.experiments or study.imputations):
        raise InputError(f"The study {study.title!r} has neither experiments nor imputations.")
    for plan in study.imputations:
        for imputer in plan.imputers:
            require_known(imputer, IMPUTERS, "imputer")
        for mechanism, rate in product(plan.mechanisms, plan.rates):
            check_mechanism(mechanism, rate)
    for experiment in study.experiments:
        if not (experiment.methods or experiment.diagnose):
            raise InputError(f"The experiment on {experiment.data} has no methods and no diagnose.")
        if "rates" in experiment.model_fields_set and not experiment.mechanism:
            raise InputError("Missing rates need a mechanism, such as rt.")
        for name, own in experiment.methods.items():
            make_settings(name, experiment.settings | own)
        for rate in experiment.rates if experiment.mechanism else []:
            check_mechanism(experiment.mechanism or "", rate)


def _run(
    study: Study,
    data_folder: str | Path | None,
    download: bool,
    out: str | Path | None,
    progress: bool,
    skip_absent: bool,
) -> dict[str, Any]:
    check_study(study)
    root = Path(data_folder).expanduser() if data_folder else cache_folder() / "graphs"
    display, graphs, absent = Progress(progress), {}, {}
    for name in dict.fromkeys(
        [e.data for e in study.experiments] + [p.data for p in study.imputations]
    ):
        try:
            graphs[name] = load_graph(name, root, download)
        except AbsentData as error:
            if not skip_absent:
                raise
            absent[name] = str(error)
            display.say(f"Skipping {name}, which is absent")
    ready = [(e, _configured(graphs[e.data], e)) for e in study.experiments if e.data in graphs]
    benchmarks = [Imputations(p, graphs[p.data]) for p in study.imputations if p.data in graphs]

    store = Store(out if ready or benchmarks else None)
    result = {
        "format_version": _FORMAT_VERSION,
        "title": study.title,
        "experiments": [
            Curves(experiment, data, store, display).run() for experiment, data in ready
        ],
        "imputations": [benchmark.run(store, display) for benchmark in benchmarks],
        "absent": absent,
    }
    if store.folder:
        store.write("results.json", json.dumps(result, indent=1))
        store.write("results.md", curves_markdown(result))
        if picture := curves_png(result):
            store.write("curves.png", picture)
        else:  # an earlier study's plot would not belong to these results
            (store.folder / "curves.png").unlink(missing_ok=True)
    return result


def _configured(data: Graph, experiment: Experiment) -> Graph:
    options = experiment.model_dump(include={"window", "horizon", "standardise"}, exclude_none=True)
    if odd := [name for name in options if not hasattr(data, name)]:
        sort = "a series" if hasattr(data, "window") else "a classification"
        raise InputError(f"{experiment.data} is {sort}, so {odd[0]} does not apply to it.")
    check_feasible(experiment.mechanism or "", experiment.rates, data.values[0].size)
    return replace(data, **options)
