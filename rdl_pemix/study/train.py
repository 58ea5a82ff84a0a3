"""`train`: one method on one task, tuned first if asked."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rdl_pemix.datasets.opening import DatasetLike, TaskLike, open_together
from rdl_pemix.errors import InputError, as_list
from rdl_pemix.models.estimators.methods import MethodLike, default_method, line_up
from rdl_pemix.models.estimators.protocol import Resources
from rdl_pemix.models.giveaways import warn_of_giveaways
from rdl_pemix.models.model import Model
from rdl_pemix.models.splits import Splits
from rdl_pemix.models.training import fit_method, model_of, prepare
from rdl_pemix.report.progress import Progress
from rdl_pemix.settings import given_settings
from rdl_pemix.study import tuning
from rdl_pemix.study.relational_runs import Run, TaskReference, jobs_for
from rdl_pemix.study.runner import Runner
from rdl_pemix.study.store import check_store


def train(
    dataset: DatasetLike,
    task: TaskLike,
    *,
    method: MethodLike | None = None,
    preset: str = "default",
    seed: int = 0,
    epochs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    tune: int = 0,
    jobs: int | None = None,
    device: str = "auto",
    text_model: str | None = None,
    column_types: Mapping[str, str] | None = None,
    keep: Sequence[str] = (),
    checkpoints: str | Path | None = None,
    progress: bool = False,
    final: bool = True,
) -> Model:
    """Train one method on one task.

    Args:
        dataset: A RelBench folder, name, Hub path or object; what `import_database` returned; or a
            dict of DataFrames or another source that it reads.
        task: A name in the data set, a folder, a RelBench task, or what `define_task` returned.
        method: A name such as "lightgbm" or "rdl-pemix", an `RDL`, your own `Predictor`, or its
            "package.module:Class". By default "blend" or, under the preset "paper", "rdl".
        preset: "default", or "paper" for RelBench's published setting.
        seed: One seed gives one result.
        epochs: The most epochs that a network trains for, in place of the preset's 10. With it,
            "blend" trains its network in full, without a trial.
        settings: Changes to the preset, as in `{"ensemble": 5}`.
        tune: How many trials search the settings that you did not set. It needs the `tune` extra.
        jobs: How many processes run those trials. By default as cores and memory allow.
        device: "auto", "cpu", "cuda" or "cuda:N".
        text_model: A sentence-transformers name or folder that embeds text, with the `text` extra.
            By default words are hashed.
        column_types: Overrides guessed types, as in `{"results.grid": "categorical"}`.
        keep: Each TABLE.COLUMN that is not overwritten, whatever it seems.
        checkpoints: A folder from which a killed run resumes.
        progress: Show progress on standard error.
        final: Once the model is scored, it learns again from all labels up to the end of the data.
            False keeps the fit that was scored.

    Returns:
        The trained `Model`. Its scores are in `result`.

    Example:
        >>> import rdl_pemix
        >>> shop = rdl_pemix.write_demo("shop", customers=200, overwrite=True)
        >>> model = rdl_pemix.train(shop, "customer-spend", method="lightgbm")
        >>> model.result.metric, model.result.test_rolling > 0
        ('mae', True)
    """
    method = default_method(preset) if method is None else method
    given = given_settings(settings, epochs=epochs, text_model=text_model)
    ((template, chosen, fixed),) = line_up([method], preset, given).values()
    if not 0 <= seed < 2**63:
        raise InputError(f"The seed must be between 0 and 2^63, not {seed}.")
    tuning.check_tuning(tune)
    (rank, processes) = launched_processes()
    # To look for a GPU would import torch, which the method may never need.
    place = device if device == "auto" and not tune else template.device_for(device)
    if tune and processes > 1:
        raise InputError("--tune does not run under torchrun. Tune first, then pass --set.")
    check_store(checkpoints)
    display = Progress(progress and not rank)
    folder = None
    with display.bar("Reading the database"):
        dataset, task = open_together(dataset, task)
        splits = Splits(dataset, task, column_types, as_list(keep))
        with splits.preparing():  # now, so that its faults come before any trial
            splits.schema(chosen, splits.task.val_time)
    if tune or checkpoints:
        problem = TaskReference.of(dataset, task, dict(column_types or {}), as_list(keep))
        plan = Run(problem, template, preset, chosen, seed, device=place)
        with Runner(checkpoints, jobs_for([place], jobs, None), None, display) as runner:
            runner.store.access = splits.task.access
            fixed = [*fixed, *tuning.unsearchable(splits.task)]
            (best,) = tuning.tune([(plan, fixed)], tune, splits.metric, runner)
        template = best.method
        chosen = best.settings
        store = runner.store
        folder = store.folder and store.folder / store.key(best.job().inputs | {"team": processes})
    has_all_cores = processes == 1 and "threads" not in fixed
    title = f"{template.name} seed {seed}"
    resources = Resources(place, display, title, folder, rank, processes, has_all_cores)
    with display.bar("Computing features"), splits.preparing():
        examples = prepare(splits, template, chosen)
        warn_of_giveaways(*examples)
    trained = fit_method(splits, template, chosen, seed, resources, examples)
    return model_of(splits, trained, preset, final)


def launched_processes() -> tuple[int, int]:
    """This process's rank, and how many torchrun started. Without torchrun, 0 and 1."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return 0, 1
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
