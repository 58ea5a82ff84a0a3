"""`run --plan`: each task's size from its manifests, and its memory and time from rates."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from relbench import hf

from rdl_pemix.data.manifests import SPLITS
from rdl_pemix.datasets.opening import open_together
from rdl_pemix.homogeneous.catalogue import load_graph
from rdl_pemix.homogeneous.graphs import AbsentData
from rdl_pemix.models.estimators.methods import NAMES, Entry
from rdl_pemix.study.comparison import check_grid
from rdl_pemix.study.definition import Grid, Study

_FOOTER_BYTES = 2**16
_SCORING = 1 / 3  # of training's cost: a forward pass, without the backward one
_SEARCH = (1, 2)  # on the time: without it, a measured search on driver-top3 was above the range
_CAVEAT = (
    "Memory and time are estimates, for one run at a time on one core of a 2 GHz Xeon. They "
    "multiply the task's cells and labels by the lowest and highest rates measured on databases of "
    "0.1 to 5 million rows (trees: to 0.4 million), and are extrapolated beyond. Tuning doubles "
    "the upper time. Runs that are already stored are counted. A GPU is unmeasured."
)


class _Rates(NamedTuple):
    """The lowest and the highest that were measured."""

    cell_us: tuple[float, float]  # to prepare one cell of the database
    example_ms: tuple[float, float]  # to train on one label once
    base_mb: tuple[float, float]
    cell_bytes: tuple[float, float]


_NETWORKS = {
    "default": _Rates((0.5, 25), (0.1, 0.81), (750, 950), (50, 280)),
    "paper": _Rates((1.9, 25), (0.62, 4.8), (1000, 1250), (50, 280)),
}
_TREES = _Rates((0.1, 0.3), (0.05, 1.2), (330, 400), (50, 280))


@dataclass(frozen=True)
class TaskSize:
    """The size of a task and its database. None stands for unknown."""

    rows: int | None = None
    cells: int | None = None
    labels: dict[str, int] | None = None  # by split; unknown until a task's SQL has run
    download_bytes: int | None = None


def estimate(grids: Sequence[tuple[Grid, Path | None]], study: Study, root: Path) -> dict[str, Any]:
    """The `tasks` and `notes` of a plan, for `grids` with their folders if they are here, and for
    the graphs of the `study`, which are looked for under `root`. None stands for unknown."""
    hub = Hub()
    tasks = []
    notes = {_CAVEAT: None} if grids else {}
    for grid, folder in grids:
        size = local_size(folder, grid.task) if folder else hub.size(grid.dataset, grid.task)
        entries, conditions = check_grid(grid)
        costs = [_cost(grid, entry, size) for entry in entries.values()]
        known = np.array([cost for cost in costs if cost is not None])
        task = _task(f"{grid.dataset}/{grid.task}", folder is not None)
        task["runs"] = len(entries) * len(conditions) * (grid.seeds + grid.tune)
        task |= {"download_bytes": size.download_bytes, "rows": size.rows, "labels": size.labels}
        if len(known) == len(costs):
            task["memory_bytes"] = known[:, 0].max(0).round().tolist()
            task["seconds"] = (len(conditions) * known[:, 1].sum(0)).round(1).tolist()
        else:
            notes[_why_unknown(size, hub)] = None
        tasks.append(task)
    if graphs := _graph_runs(study):
        notes["Graphs have no estimate, and their runs do not count a search."] = None
    tasks += [_task(name, _is_here(name, root)) | {"runs": runs} for name, runs in graphs.items()]
    if not all(task["is_here"] for task in tasks):
        notes["What is not here is skipped, unless you add --download."] = None
    return {"tasks": tasks, "notes": list(notes)}


def local_size(dataset: Path, task: str) -> TaskSize:
    """The size of a `task` in the folder `dataset`, from the footers of its files."""
    opened, stored = open_together(dataset, task)
    tables = [_footer(file) for file in opened.tables.values()]
    labels = [file and _footer(file) for file in map(stored.stored, SPLITS)]
    return _size(tables, labels, 0)


class Hub:
    """Asks the Hugging Face Hub. After one failure to reach it, all that is there is unknown."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self._tables: dict[str, list[Any]] = {}

    def size(self, dataset: str, task: str) -> TaskSize:
        """A data set's own download is counted with the first of its tasks that is asked for."""
        if self.problem:
            return TaskSize()
        try:
            return self._ask(dataset, task)
        except FileNotFoundError:
            return TaskSize()
        except Exception as error:  # the Hub client raises its HTTP library's errors as well
            self.problem = type(error).__name__
            return TaskSize()

    def _ask(self, dataset: str, task: str) -> TaskSize:
        files = _hub_files()

        def footer(path: str) -> Any:
            with files.open(path, block_size=_FOOTER_BYTES) as file:
                return _footer(file)

        homes = [dataset] if "/" in dataset else [f"{r}/{dataset}" for r in hf.RELBENCH_REPOS]
        homes = [f"datasets/{home}" for home in homes]
        roots = [home for home in homes if files.exists(f"{home}/manifest.yaml")]
        tasks = list(filter(files.exists, (f"{home}/tasks/{task}" for home in homes)))
        if not (roots and tasks):
            return TaskSize()
        download = 0 if tasks[0].startswith(f"{roots[0]}/") else files.du(tasks[0])
        if dataset not in self._tables:
            self._tables[dataset] = list(map(footer, files.glob(f"{roots[0]}/db/*.parquet")))
            download += files.du(roots[0])
        paths = [f"{tasks[0]}/{split}.parquet" for split in SPLITS]
        labels = [footer(path) if files.exists(path) else None for path in paths]
        return _size(self._tables[dataset], labels, download)


def _hub_files() -> Any:
    from huggingface_hub import HfFileSystem

    files = HfFileSystem()
    files.ls(f"datasets/{hf.RELBENCH_HF}")  # `exists` would take an unreachable Hub for a no
    return files


def _footer(file: Any) -> Any:
    try:
        return pq.read_metadata(file)
    except (OSError, pa.ArrowException):
        return None


def _size(tables: list[Any], labels: list[Any], download_bytes: int) -> TaskSize:
    if not tables or any(table is None for table in tables):
        return TaskSize(download_bytes=download_bytes)
    counts = {split: f.num_rows for split, f in zip(SPLITS, labels, strict=True) if f is not None}
    return TaskSize(
        rows=sum(table.num_rows for table in tables),
        cells=sum(table.num_rows * table.num_columns for table in tables),
        labels=counts if len(counts) == len(SPLITS) else None,
        download_bytes=download_bytes,
    )


def _task(name: str, is_here: bool) -> dict[str, Any]:
    unknown = dict.fromkeys(("rows", "labels", "memory_bytes", "seconds"))
    return {"task": name, "is_here": is_here, "download_bytes": 0 if is_here else None, **unknown}


def _cost(grid: Grid, entry: Entry, size: TaskSize) -> np.ndarray | None:
    """Of one method under one condition: [bytes, seconds] by [low, high]."""
    name = entry.method.name
    settings = entry.settings
    if size.cells is None or size.labels is None or name not in NAMES:
        return None
    train, val, test = size.labels.values()
    parts = [(_TREES, 0.0)] if name == "constant" else []
    if name in ("lightgbm", "blend"):
        fits = grid.tune + grid.seeds * (1 + settings.refit)
        parts.append((_TREES, fits * min(train, settings.tree_rows)))
    if name not in ("lightgbm", "constant"):
        from rdl_pemix.models.estimators.rdl import network_count

        learnt, judged = (min(rows, settings.network_rows or rows) for rows in (train, val))
        epoch = min(learnt, settings.max_steps * settings.batch_size) + _SCORING * judged
        members = grid.seeds * network_count(settings, train)
        examples = settings.epochs * epoch * (grid.tune + members * (1 + settings.refit))
        tests = 2 * (1 + len(grid.outage))  # under both protocols
        parts.append((_NETWORKS[grid.preset], examples + members * tests * _SCORING * test))
    memory = np.zeros(2)
    seconds = np.zeros(2)
    for rates, examples in parts:
        cell_us, example_ms, base_mb, cell_bytes = np.array(rates)
        memory = np.maximum(memory, base_mb * 2**20 + size.cells * cell_bytes)
        seconds += size.cells * cell_us / 1e6 + examples * example_ms / 1e3
    return np.array([memory, seconds * (_SEARCH if grid.tune else 1)])


def _why_unknown(size: TaskSize, hub: Hub) -> str:
    if size.cells is None and hub.problem:
        return f"The Hub did not answer ({hub.problem}), so the size of what is absent is unknown."
    if size.cells is None:
        return "A task whose tables are found neither here nor on the Hub has no estimate."
    if size.labels is None:
        return "A task without stored labels has no estimate, since its SQL has not run."
    return "A method of your own, or a network with parts of your choice, has no estimate."


def _graph_runs(study: Study) -> dict[str, int]:
    runs = {part.data: 0 for parts in (study.experiments, study.imputations) for part in parts}
    for experiment in study.experiments:
        rates = len(set(experiment.rates)) if experiment.mechanism else 1
        runs[experiment.data] += rates * len(experiment.seeds) * len(experiment.methods)
    for plan in study.imputations:
        runs[plan.data] += (
            len(plan.mechanisms) * len(plan.rates) * len(plan.imputers) * plan.repeats
        )
    return runs


def _is_here(graph: str, root: Path) -> bool:
    try:
        load_graph(graph, root, download=False)
    except AbsentData:
        return False
    return True
