"""The commands for benchmarks: on a single graph, and from a study file."""

from pathlib import Path
from typing import Annotated

import typer

import rdl_pemix
from rdl_pemix.cli import options
from rdl_pemix.errors import InputError

_DataFolder = Annotated[
    Path | None, typer.Option("--data", help="Where data sets are kept. Default: in the cache.")
]
_DownloadOption = Annotated[
    bool, typer.Option("--download", help="Fetch a data set that is absent.")
]


def graph(
    source: Annotated[
        str, typer.Argument(help="graphmso, metr-la, cora, ...; a .npz file; or a CSV folder.")
    ],
    methods: Annotated[
        str, typer.Option(help="Comma-separated; all for the nine and a constant; or none.")
    ] = "pemix",
    mechanism: Annotated[
        str | None, typer.Option(help="rt, u-mcar, s-mcar, ... Default: the data's own gaps.")
    ] = None,
    rates: Annotated[
        str | None, typer.Option(help="Like 0.5 or 0,0.5,0.9. Default: 0, 0.1, ... 0.9, 0.99.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many; the paper's five come first.")] = 1,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Such as hidden=32. Repeatable."),
    ] = None,
    tune: Annotated[
        bool, typer.Option("--tune", help="Choose settings by validation area.")
    ] = False,
    diagnose: Annotated[
        bool, typer.Option("--diagnose", help="Also measure how the gaps cluster.")
    ] = False,
    window: Annotated[int | None, typer.Option(min=1, help="Steps of a series to read.")] = None,
    horizon: Annotated[int | None, typer.Option(min=1, help="Steps to forecast.")] = None,
    standardise: Annotated[
        bool | None, typer.Option(help="A classification's features. Default: only from CSV.")
    ] = None,
    data_folder: _DataFolder = None,
    download: _DownloadOption = False,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    out: Annotated[Path | None, typer.Option(help="Keep runs, tables and the plot here.")] = None,
    as_json: options.Json = False,
) -> None:
    """Run the PEMix paper's methods on one graph, once or over missing rates."""
    from rdl_pemix.homogeneous.methods import PAPER_METHODS
    from rdl_pemix.study.definition import PAPER_SEEDS

    named = {"all": ["constant", *PAPER_METHODS], "none": []}
    try:
        chosen_rates = None if rates is None else [float(rate) for rate in rates.split(",")]
    except ValueError:
        raise InputError(f"--rates takes numbers like 0,0.5,0.9, but got {rates!r}.") from None
    result = rdl_pemix.run_graph(
        source,
        methods=named.get(methods, [name.strip().lower() for name in methods.split(",")]),
        mechanism=mechanism and mechanism.lower(),
        rates=chosen_rates,
        seeds=[*PAPER_SEEDS, *range(1000, 1000 + seeds)][:seeds],
        settings=options.parse_pairs(settings, "--set"),
        tune=tune,
        diagnose=diagnose,
        window=window,
        horizon=horizon,
        standardise=standardise,
        data_folder=data_folder,
        download=download,
        out=out,
        jobs=jobs,
        scheduler=scheduler,
        progress=True,
    )
    from rdl_pemix.report.studies import print_study

    options.show(result, as_json, print_study)
    if tune:
        for method in result["experiments"][0]["methods"]:
            typer.echo(f"Chosen for {method['method']}: {method['settings']}", err=True)
    options.end_study(result, out)


def run(
    file: Annotated[Path, typer.Argument(help="A study file, such as tasks/pemix-table-1.yaml.")],
    data_folder: _DataFolder = None,
    download: _DownloadOption = False,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    out: Annotated[Path | None, typer.Option(help="Default: runs/NAME.")] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="Run these DATASET/TASK, data sets or tasks alone."),
    ] = None,
    plan: Annotated[
        bool, typer.Option("--plan", help="Run nothing; list downloads, memory and time.")
    ] = False,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Run a study file. It resumes where it stopped, and says which data are absent."""
    out = out or Path("runs") / file.stem
    result = rdl_pemix.run_study(
        file,
        data_folder=data_folder,
        download=download,
        out=out,
        only=[name.strip() for names in only or () for name in names.split(",")],
        plan=plan,
        device=device,
        jobs=jobs,
        scheduler=scheduler,
        progress=True,
    )
    from rdl_pemix.report.studies import print_plan, print_study

    options.show(result, as_json, print_plan if plan else print_study)
    if not plan:
        options.end_study(result, out.exists() and out)
