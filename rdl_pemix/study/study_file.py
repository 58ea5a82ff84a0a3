"""`run` and `graph`: a study from a file or from arguments, on one harness."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rdl_pemix.data.manifests import MANIFEST, read_yaml
from rdl_pemix.errors import InputError, as_list
from rdl_pemix.homogeneous.graphs import AbsentData
from rdl_pemix.models.network.devices import choose_device
from rdl_pemix.outputs import cache_folder
from rdl_pemix.report.progress import Progress
from rdl_pemix.report.studies import StudyPlan, StudyResult, study_files
from rdl_pemix.storage import validated
from rdl_pemix.study.boards import board_grids, run_board
from rdl_pemix.study.comparison import Plan, check_grid
from rdl_pemix.study.definition import PAPER_SEEDS, Experiment, Grid, Study, is_chosen, narrowed
from rdl_pemix.study.estimates import estimate
from rdl_pemix.study.graph_study import GraphPlans, check_graph_plans
from rdl_pemix.study.relational_runs import jobs_for
from rdl_pemix.study.runner import Runner
from rdl_pemix.study.store import check_store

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
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Run methods on one graph, at each missing rate of a mechanism or on its own gaps.

    `rates` defaults to the paper's eleven. With `out`, runs are kept there and never repeated.
    """
    fields = {
        "data": str(data.resolve()) if isinstance(data, Path) else data,
        "methods": as_list(methods),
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
    return _execute(study, data_folder, download, out, "cpu", jobs, scheduler, progress, False)


def run_study(
    file: str | Path,
    *,
    data_folder: str | Path | None = None,
    download: bool = False,
    out: str | Path | None = None,
    only: Sequence[str] = (),
    plan: bool = False,
    device: str = "auto",
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Run a study file. What needs data that are not here is listed under `absent`.

    `data_folder` is the folder of data sets, as `--data` is.
    `only` keeps the parts named DATASET/TASK, DATASET or TASK. With `plan` nothing is run or
    written, and the result lists each task's download, and its estimated memory and time.
    """
    study = read_yaml(Path(file).expanduser(), Study)
    only = as_list(only)
    study = narrowed(study, only)
    if plan:
        return _plan(study, _data_root(data_folder, download), only)
    return _execute(study, data_folder, download, out, device, jobs, scheduler, progress, only=only)


def _plan(study: Study, root: Path, only: Sequence[str]) -> StudyPlan:
    check_study(study)
    grids = list(study.comparisons)
    for board in study.boards:
        grids += [grid for name, grid in board_grids(board).items() if is_chosen(name, only)]

    def folder(grid: Grid) -> Path | None:
        try:
            return Path(_find_dataset(grid, root, download=False))
        except InputError:
            return None

    found = estimate([(grid, folder(grid)) for grid in grids], study, root)
    return StudyPlan({"format_version": _FORMAT_VERSION, "title": study.title, **found})


def _data_root(data_folder: str | Path | None, download: bool) -> Path:
    root = Path(data_folder).expanduser() if data_folder else cache_folder() / "graphs"
    if data_folder and not download and not root.is_dir():
        raise InputError(f"--data names {data_folder}, which is not a folder.")
    return root


def check_study(study: Study) -> None:
    """Refuse a study of which any part could not run, before any data are read."""
    if not (study.experiments or study.imputations or study.comparisons or study.boards):
        raise InputError(
            f"The study {study.title!r} has no experiments, imputations, comparisons or boards."
        )
    check_graph_plans(study)
    for grid in [*study.comparisons, *(g for b in study.boards for g in board_grids(b).values())]:
        check_grid(grid)


def _execute(
    study: Study,
    data_folder: str | Path | None,
    download: bool,
    out: str | Path | None,
    device: str,
    jobs: int | None,
    scheduler: str | None,
    progress: bool,
    skip_absent: bool = True,
    only: Sequence[str] = (),
) -> dict[str, Any]:
    check_study(study)
    check_store(out)
    if study.boards and out is None:
        raise InputError("A board writes prediction files, and needs a folder for them: give out.")
    root = _data_root(data_folder, download)
    display = Progress(progress)
    graphs = GraphPlans(study, root, download, skip_absent, display)

    def plan(grid: Grid) -> Plan:
        return Plan(
            grid, _find_dataset(grid, root, download), grid.task, device, remote=bool(scheduler)
        )

    plans = []
    absent = graphs.absent
    for grid in study.comparisons:
        try:
            plans.append(plan(grid))
        except AbsentData as error:
            absent[f"{grid.dataset}/{grid.task}"] = f"{grid.task}: {error}"
    if study.comparisons or study.boards:
        jobs = jobs_for([] if scheduler else [str(choose_device(device))], jobs, scheduler)
    busy = graphs.ready or plans or study.boards
    with Runner(out if busy else None, jobs, scheduler, display) as runner:
        comparisons = []
        for planned in plans:
            planned.open(display)
            comparisons.append(planned.run(runner))
        result = {
            "format_version": _FORMAT_VERSION,
            "title": study.title,
            **graphs.run(runner),
            "comparisons": comparisons,
            "boards": [run_board(board, plan, runner, only) for board in study.boards],
            "absent": absent,
            "failures": runner.failures,
        }
        if runner.store.folder:
            runner.store.write_reports("results.json", result, study_files(result))
    return StudyResult(result)


def _find_dataset(grid: Grid, root: Path, download: bool) -> str | Path:
    for folder in (root / grid.dataset, Path(grid.dataset).expanduser()):
        if (folder / MANIFEST).is_file():
            if any(
                (task / MANIFEST).is_file()
                for task in (folder / "tasks" / grid.task, Path(grid.task))
            ):
                return folder
            if not download:
                raise InputError(f"{folder} has no task {grid.task}.")
    if not download:
        raise AbsentData(
            f"{grid.dataset} is absent. Put its folder under --data, or --download it."
        )
    return grid.dataset
