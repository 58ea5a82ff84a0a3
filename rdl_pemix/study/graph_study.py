"""The parts of a study that are on single graphs."""

from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from rdl_pemix.access import Access
from rdl_pemix.errors import InputError, require_known
from rdl_pemix.homogeneous.data.catalogue import load_graph
from rdl_pemix.homogeneous.data.graphs import AbsentData, Graph
from rdl_pemix.homogeneous.imputation_benchmark import IMPUTERS
from rdl_pemix.homogeneous.methods import make_settings
from rdl_pemix.mechanisms.gamm import check_feasible
from rdl_pemix.mechanisms.registry import check_mechanism
from rdl_pemix.report.progress import Progress
from rdl_pemix.study.curves import Curves
from rdl_pemix.study.definition import Experiment, Study
from rdl_pemix.study.imputations import Imputations
from rdl_pemix.study.runner import Runner


def check_graph_plans(study: Study) -> None:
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


class GraphPlans:
    """Making one loads the graphs and refuses whatever could not run."""

    def __init__(
        self, study: Study, root: Path, download: bool, skip_absent: bool, progress: Progress
    ) -> None:
        graphs: dict[str, Graph] = {}
        self.absent: dict[str, str] = {}
        names = [e.data for e in study.experiments] + [p.data for p in study.imputations]
        for name in dict.fromkeys(names):
            try:
                graphs[name] = load_graph(name, root, download)
            except AbsentData as error:
                if not skip_absent:
                    raise
                self.absent[name] = str(error)
                progress.say(f"Skipping {name}, which is absent")
        paths = [Path(name).expanduser() for name in graphs]  # of a user's own graphs
        self._access = Access.of(file for path in paths for file in [path, *path.glob("*.csv")])
        self.ready = bool(graphs)
        self._experiments = [
            (e, _configured(graphs[e.data], e)) for e in study.experiments if e.data in graphs
        ]
        self._imputations = [
            Imputations(p, graphs[p.data]) for p in study.imputations if p.data in graphs
        ]

    def run(self, runner: Runner) -> dict[str, Any]:
        runner.store.access |= self._access
        return {
            "experiments": [Curves(*pair, runner).run() for pair in self._experiments],
            "imputations": [benchmark.run(runner) for benchmark in self._imputations],
        }


def _configured(data: Graph, experiment: Experiment) -> Graph:
    options = experiment.model_dump(include={"window", "horizon", "standardise"}, exclude_none=True)
    if odd := [name for name in options if not hasattr(data, name)]:
        sort = "a series" if hasattr(data, "window") else "a classification"
        raise InputError(f"{experiment.data} is {sort}, so {odd[0]} does not apply to it.")
    check_feasible(experiment.mechanism or "", experiment.rates, data.values[0].size)
    return replace(data, **options)
