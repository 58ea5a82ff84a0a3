"""Arguments that several commands share, and how every command ends."""

import io
import json
import signal
import sys
import warnings
from collections.abc import Callable, Iterable
from functools import cache, partial, wraps
from typing import Annotated, Any

import typer

from rdl_pemix.errors import DataWarning, InputError, explain_full_disk, printable, require_known
from rdl_pemix.memory import keep_freed_memory

DatasetArgument = Annotated[str, typer.Argument(help="A RelBench folder, name or Hub path.")]
TaskArgument = Annotated[str, typer.Argument(help="A task's name or folder.")]
Preset = Annotated[str, typer.Option(help="default, or paper for RelBench's published setting.")]
Epochs = Annotated[int | None, typer.Option(min=1, help="Instead of the preset's number.")]
SeedsOption = Annotated[int, typer.Option(min=1, help="Runs for each method.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
TextModel = Annotated[
    str | None,
    typer.Option(help="A sentence-transformers name or folder. Default: hash the words."),
]
ColumnTypes = Annotated[
    list[str] | None,
    typer.Option(
        "--column-type",
        metavar="TABLE.COLUMN=TYPE",
        help="Override a guess with numerical, categorical, multicategorical, timestamp, text or "
        "ignore. Repeatable.",
    ),
]
Protocol = Annotated[
    str | None,
    typer.Option(help="What to train and validate for: rolling (the default), or frozen."),
]
Ensemble = Annotated[int | None, typer.Option(min=1, help="Average this many networks.")]
Refit = Annotated[
    bool, typer.Option("--refit", help="Then train again, on the validation labels too.")
]
Tune = Annotated[int, typer.Option(min=0, help="Trials of a search on validation, a method.")]
SettingsOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Such as fanouts=[16,8]. Repeatable."),
]
Jobs = Annotated[
    int | None, typer.Option(min=1, help="Local processes. Default: as cores and memory allow.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster instead.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace an existing output.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def parse_pairs(pairs: list[str] | None, option: str) -> dict[str, str]:
    """The NAME=VALUE `pairs` of a repeatable `option`, by name."""
    for pair in pairs or []:
        if "=" not in pair:
            raise InputError(f"{option} takes NAME=VALUE, but got {pair!r}.")
    return dict(pair.rsplit("=", 1) for pair in pairs or [])


def parse_settings(
    pairs: list[str] | None, protocol: str | None, ensemble: int | None, refit: bool
) -> dict[str, Any]:
    """The values of --set, under those of the options that are short for one."""
    from rdl_pemix.settings import given_settings

    settings: dict[str, Any] = {}
    for name, text in parse_pairs(pairs, "--set").items():
        try:
            settings[name] = None if text == "None" else json.loads(text)
        except ValueError:
            settings[name] = text
        if name.rpartition(".")[2] == "fanouts" and not isinstance(settings[name], list):
            settings[name] = text.strip("[]() ").split(",")
    return given_settings(settings, protocol=protocol, ensemble=ensemble, refit=refit or None)


def with_options(method: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Take out of `settings` what belongs to the one method of a command: the arguments of a
    user's class, and all that is no setting."""
    from rdl_pemix.models.estimators.methods import argument_names
    from rdl_pemix.settings import Settings

    shared = Settings.model_fields.keys() - argument_names(method)
    of_method = [name for name in settings if name not in shared]
    return {"method": method} | {name: settings.pop(name) for name in of_method}


def labelled_methods(
    methods: str | None, grid: dict[str, Any], settings: dict[str, Any], outages: bool
) -> dict[str, Any]:
    """Those of a `grid`, and those from [LABEL=]METHOD,... Takes each LABEL.NAME out of `settings`,
    for that method alone."""
    from rdl_pemix.models.estimators.methods import OUTAGE_LINEUP, USUAL_LINEUP

    labelled = dict(grid)
    entries: Iterable[str] = ()
    if methods == "all" or (methods is None and not grid):
        entries = OUTAGE_LINEUP if outages else USUAL_LINEUP
    elif methods is not None:
        entries = map(str.strip, methods.split(","))
    for entry in dict.fromkeys(entries):
        label, _, method = (part.strip() for part in entry.rpartition("="))
        label = label or method
        if label in labelled:
            raise InputError(f"--methods has two methods labelled {label!r}.")
        labelled[label] = {"method": method}
    for name in [name for name in settings if "." in name]:
        label, _, option = name.rpartition(".")
        require_known(label, labelled, "method", f"--set {name}")
        labelled[label][option] = settings.pop(name)
    return labelled


def end_study(result: dict[str, Any], out: object) -> None:
    """Say where a study was written, and exit with status 1 if some run failed."""
    if out:
        typer.echo(f"Wrote {out}", err=True)
    if result["failures"]:
        raise typer.Exit(1)


def show(result: dict[str, Any], as_json: bool, printer: Callable[[dict[str, Any]], None]) -> None:
    """Print a `result`: as one JSON object, or for people by its `printer`."""
    if as_json:
        print(json.dumps(result, allow_nan=False))
    else:
        printer(result)


def user_facing(command: Callable[..., None]) -> Callable[..., None]:
    """Print each warning once, as one line, and end on a user's mistake with status 2."""

    @wraps(command)
    def guarded(*args: Any, **kwargs: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # not every terminal can show every name
        keep_freed_memory()
        # Unwind as on Ctrl-C, so that drafts and scratch copies of the data are removed.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # between libraries; no user can act
            warnings.simplefilter("always", DataWarning)
            # Python forgets what it has shown whenever a library changes the filters.
            show_once = cache(partial(typer.echo, err=True))
            warnings.showwarning = lambda message, *_: show_once(printable(f"warning: {message}"))
            try:
                with explain_full_disk("a file"):
                    command(*args, **kwargs)
            except InputError as error:
                typer.echo(f"error: {error}", err=True)
                raise typer.Exit(2) from None

    return guarded
