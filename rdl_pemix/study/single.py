"""`train`: one method on one task, tuned first if asked."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rdl_pemix.errors import InputError, require_known
from rdl_pemix.relational.devices import choose_device
from rdl_pemix.relational.model import Model
from rdl_pemix.relational.prepare import Prepared
from rdl_pemix.relational.settings import METHODS, given_settings, make_settings
from rdl_pemix.relational.team import connect, launched_team, own_device
from rdl_pemix.relational.training import run
from rdl_pemix.report.progress import Progress
from rdl_pemix.study import tuning
from rdl_pemix.study.relational_runs import Run, Source, jobs_for
from rdl_pemix.study.runner import Runner
from rdl_pemix.study.store import check_store


def train(
    dataset: str | Path,
    task: str | Path,
    *,
    method: str = "rdl-pemix",
    preset: str = "default",
    seed: int = 0,
    epochs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    tune: int = 0,
    jobs: int | None = None,
    device: str = "auto",
    text_model: str | None = None,
    column_types: Mapping[str, str] | None = None,
    checkpoints: str | Path | None = None,
    progress: bool = False,
) -> Model:
    """Train one method on one task. The scores are in the model's `result`.

    `dataset` is a RelBench folder, name or Hub path, and `task` a name or a task folder.
    `settings` changes the preset, as in `{"ensemble": 5}`. `tune` searches the other settings
    with that many trials, in `jobs` processes. `column_types` overrides guessed types, as in
    `{"results.grid": "categorical"}`. With a folder for `checkpoints`, a killed run resumes.
    """
    require_known(method, METHODS, "method")
    if not 0 <= seed < 2**63:
        raise InputError(f"The seed must be between 0 and 2^63, not {seed}.")
    tuning.check_tuning(tune)
    given = given_settings(settings, epochs=epochs, text_model=text_model)
    chosen, team = make_settings(preset, **given), launched_team()
    if tune and team.size > 1:
        raise InputError("--tune does not run under torchrun. Tune first, then pass --set.")
    check_store(checkpoints)
    display, place = Progress(progress and not team.rank), own_device(choose_device(device), team)
    connect(team, place)
    with display.bar("Reading the database"):
        prepared = Prepared(dataset, task, chosen, column_types, str(place))
    folder = None
    if tune or checkpoints:
        source = Source.find(
            dataset, task, dict(column_types or {}), str(place) if tune else place.type
        )
        with Runner(checkpoints, jobs_for(device, jobs, None), None, display) as runner:
            plan = Run(source, method, preset, chosen, seed)
            fixed = [*given, *tuning.unsearchable(prepared.task)]
            (best,) = tuning.tune([plan], tune, fixed, prepared.metric, runner)
        prepared, store = prepared.under(best.settings), runner.store
        folder = store.folder and store.folder / store.key(best.job().inputs | {"team": team.size})
    return run(prepared, method, preset, seed, display, team, folder)
