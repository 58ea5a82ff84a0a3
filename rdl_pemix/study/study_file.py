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
from rdl_pemix.study.ranks import rankings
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

    The task is node classification or forecasting, as the data decide. It runs on the CPU.

    Args:
        data: A name such as "graphmso", "metr-la" or "cora"; a .npz or .pt file; or a folder of CSV
            files.
        methods: Names such as "pemix", "gcnmf", "fp", "gnn-mim" or "constant".
        mechanism: One of `missing_mask`. Without it, a run meets only the data's own gaps.
        rates: The mechanism's missing rates. By default the paper's eleven: 0, 0.1, ... 0.9, 0.99.
        seeds: The seeds themselves, and not their number. By default the paper's first.
        settings: Changes for all methods, as in `{"hidden": 32}`.
        tune: Choose each method's other settings on validation.
        diagnose: Also measure how the gaps cluster.
        window: How many steps of a series a forecast reads. For your own files, 24 by default.
        horizon: How many steps it predicts. For your own files, 6 by default.
        standardise: Whether to standardise a classification's features. By default only from CSV.
        data_folder: The folder of data sets. By default graphs/ in the cache.
        download: Fetch a data set that is absent.
        out: A folder that keeps the runs and the reports. A run that is there is never repeated.
        jobs: As in `compare`.
        scheduler: As in `compare`.
        progress: Show progress on standard error.

    Returns:
        A dict as from `run_study`, with one entry under `experiments`.

    Example:
        >>> import numpy as np
        >>> import rdl_pemix
        >>> nodes = np.arange(40)
        >>> x = np.random.default_rng(0).normal(size=(40, 3))
        >>> np.savez("ring.npz", x=x, y=nodes // 20, edge_index=[nodes, np.roll(nodes, 1)])
        >>> quick = {"settings": {"epochs": 2}, "jobs": 1}
        >>> found = rdl_pemix.run_graph("ring.npz", mechanism="rt", rates=[0.2, 0.5], **quick)
        >>> [(run["method"], run["rate"]) for run in found["experiments"][0]["runs"]]
        [('pemix', 0.2), ('pemix', 0.5)]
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
    """Run a study file of comparisons, boards, graph experiments and imputation benchmarks.

    The file can name a class of yours, which is then imported. So read a file before you run it.

    Args:
        file: The study's YAML file.
        data_folder: The folder of data sets, as `--data` is. By default graphs/ in the cache.
        download: Fetch the data sets that are absent.
        out: A folder that keeps finished runs and the reports, and is resumed. A board needs it.
        only: Keep only the parts named DATASET/TASK, DATASET or TASK.
        plan: Run and write nothing. List each task's download, and its estimated memory and time.
        device: As in `train`. Graph experiments run on the CPU.
        jobs: As in `compare`.
        scheduler: As in `compare`.
        progress: Show progress on standard error.

    Returns:
        A dict that shows itself in a notebook. Without `plan` it has `comparisons`, their
        `rankings` over tasks, `boards`, `experiments`, `imputations` and `failures`. What needs
        data that are not here is under `absent`.

    Example:
        >>> from pathlib import Path
        >>> import rdl_pemix
        >>> shop = rdl_pemix.write_demo("shop", customers=100, overwrite=True)
        >>> entry = "{dataset: shop, task: customer-spend, methods: [constant], seeds: 1}"
        >>> _ = Path("study.yaml").write_text(f"{{title: My study, comparisons: [{entry}]}}")
        >>> found = rdl_pemix.run_study("study.yaml", jobs=1)
        >>> [comparison["task"] for comparison in found["comparisons"]], found["absent"]
        (['customer-spend'], {})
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
            "rankings": rankings(comparisons),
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
