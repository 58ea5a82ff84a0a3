"""Runs on a database, as jobs. The harness owns splits, masks and scoring."""

import hashlib
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

import torch

from rdl_pemix.database.folder import Folder, open_folder
from rdl_pemix.errors import InputError, require_extra
from rdl_pemix.relational.devices import choose_device
from rdl_pemix.relational.metrics import influence
from rdl_pemix.relational.prepare import Prepared
from rdl_pemix.relational.settings import YARDSTICKS, Settings
from rdl_pemix.relational.submission import prediction_file
from rdl_pemix.relational.training import score_on_test, train_networks
from rdl_pemix.relational.yardsticks import train_yardstick
from rdl_pemix.report.progress import Progress
from rdl_pemix.study.jobs import Job, recent

Condition = tuple[str, float] | None  # a mechanism and its rate
Goal = Literal["validate", "test", "submit"]  # the first touches no test row


@dataclass(frozen=True)
class Source:
    """A task, named so that another process can open it, and can tell if it has changed."""

    dataset: str | Path
    task: str | Path
    column_types: tuple[tuple[str, str], ...]
    device: str
    fingerprint: str

    @classmethod
    def find(
        cls, dataset: str | Path, task: str | Path, column_types: dict[str, str], device: str
    ) -> Self:
        folder = open_folder(dataset)
        path = folder.find_task(task)
        if not folder.hosted:
            dataset = folder.path.resolve()
            task = task if path.parent == folder.path / "tasks" else path.resolve()
        kinds = tuple(sorted(column_types.items()))
        return cls(dataset, task, kinds, device, _fingerprint(folder, path))

    def prepared(self, settings: Settings) -> Prepared:
        def prepare() -> Prepared:
            made = Prepared(self.dataset, self.task, settings, dict(self.column_types), self.device)
            if _fingerprint(made.folder, made.task.path) != self.fingerprint:
                raise InputError(f"{self.dataset} has changed since the study began.")
            return made

        return recent("task", self, prepare).under(settings)


def _fingerprint(folder: Folder, task: Path) -> str:
    files = [*folder.path.glob("*.yaml"), *folder.path.glob("*.json")]
    files = [
        *sorted(files),
        *map(folder.table_file, folder.manifest.tables),
        *sorted(task.glob("*")),
    ]
    digest = hashlib.sha256()
    for file in filter(Path.is_file, files):
        with file.open("rb") as content:
            digest.update(file.name.encode() + hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


@dataclass(frozen=True)
class Run:
    source: Source
    method: str
    preset: str
    settings: Settings
    seed: int
    condition: Condition = None
    goal: Goal = "test"

    def job(self) -> Job:
        source, threads = self.source, self.settings.threads or torch.get_num_threads()
        inputs = {
            "data": source.fingerprint,
            "column_types": source.column_types,
            "device": source.device,
            "threads": threads,
            "settings": self.settings.model_dump(mode="json"),
            **{n: getattr(self, n) for n in ("method", "preset", "seed", "condition", "goal")},
        }
        if self.method == "lightgbm":
            require_extra("lightgbm", "lightgbm", "The lightgbm yardstick")
            inputs["lightgbm"] = version("lightgbm")
        words = [Path(source.task).name, condition_name(self.condition) if self.condition else ""]
        title = " ".join(filter(None, [*words, self.method, f"seed {self.seed}"]))
        return Job(title, inputs, partial(_compute, self), threads)


def jobs_for(device: str, jobs: int | None, scheduler: str | None) -> int | None:
    """Local runs take turns on a GPU, unless told otherwise."""
    if jobs is None and not scheduler and choose_device(device).type == "cuda":
        return 1
    return jobs


def condition_name(condition: Condition) -> str:
    return f"{condition[0]}:{condition[1]:g}" if condition else "none"


def _compute(run: Run) -> dict[str, Any]:
    prepared = run.source.prepared(run.settings)
    if run.condition:
        inject = partial(prepared.injected, *run.condition, run.seed)
        prepared = recent("masked", (run.source, run.condition, run.seed), inject)
        prepared = prepared.under(run.settings)
    train = train_yardstick if run.method in YARDSTICKS else train_networks
    trained = train(prepared, run.method, run.seed, Progress(False))
    if run.goal == "validate":
        return {"val": trained.val}
    result, predictions = score_on_test(prepared, trained, run.method, run.preset, run.seed)
    record = result.model_dump(mode="json")
    record["influence"] = {
        f"test_{protocol}": influence(result.metric, prepared.labels["test"], found).tolist()
        for protocol, found in predictions.items()
        if record[f"test_{protocol}"] is not None
    }
    if run.goal == "submit":
        found = predictions[run.settings.protocol]
        record["file"] = prediction_file(run.source.dataset, run.source.task, prepared, found)
    return record
