"""Runs on a database, as jobs. The harness owns splits, masks and scoring."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from rdl_pemix.data.dataset import Dataset, Task
from rdl_pemix.data.files import fingerprint
from rdl_pemix.data.manifests import MANIFEST
from rdl_pemix.datasets.opening import DatasetLike, TaskLike, open_together
from rdl_pemix.errors import InputError, gathered_warnings
from rdl_pemix.missingness.injection import MASKS_REVISION
from rdl_pemix.models.estimators.protocol import Estimator, Resources
from rdl_pemix.models.preprocessor import FEATURES_REVISION
from rdl_pemix.models.splits import Splits
from rdl_pemix.models.training import Trained, fit_method, score_on_test, score_on_validation
from rdl_pemix.settings import Settings
from rdl_pemix.study.jobs import Job, recent
from rdl_pemix.study.submission import prediction_file

Injection = tuple[str, float] | None  # a mechanism and its rate
Goal = Literal["validate", "test", "submit"]  # the first touches no test row


@dataclass(frozen=True)
class TaskReference:
    """A task on a data set, as another process gets it. Only what is held in memory is sent."""

    dataset: str | Path | Dataset = field(compare=False)
    task: str | Task = field(compare=False)
    name: str
    column_types: tuple[tuple[str, str], ...]
    keep: tuple[str, ...]
    fingerprint: str

    @classmethod
    def of(
        cls,
        dataset: DatasetLike,
        task: TaskLike,
        column_types: dict[str, str],
        keep: Iterable[str] = (),
    ) -> Self:
        dataset, task = open_together(dataset, task)
        return cls(
            dataset.address or dataset,
            dataset.reference_to(task) if task.path else task,
            task.manifest.name,
            tuple(sorted(column_types.items())),
            tuple(sorted(keep)),
            _fingerprint(dataset, task),
        )

    def splits(self) -> Splits:
        """Read once, for all the jobs that follow one another in a process."""

        def read() -> Splits:
            splits = Splits(self.dataset, self.task, dict(self.column_types), self.keep)
            if _fingerprint(splits.task.dataset, splits.task.unbound) != self.fingerprint:
                raise InputError(f"{self.dataset} has changed since the study began.")
            return splits

        return recent("task", self, read)


def _fingerprint(dataset: Dataset, task: Task) -> str:
    manifest = {MANIFEST: task.manifest.model_dump_json().encode()}
    return fingerprint(dataset.files(), manifest, task.files)


@dataclass(frozen=True)
class Run:
    problem: TaskReference
    method: Estimator
    preset: str
    settings: Settings
    seed: int
    condition: Injection = None
    goal: Goal = "test"
    device: str = "cpu"
    label: str = ""  # the method's name in reports, if not its own
    outages: tuple[tuple[str, float], ...] = ()  # to score the fitted method under, as well
    refits: bool = False  # whether it is also fitted again, without the columns that each one hits

    def job(self) -> Job:
        problem = self.problem
        threads = self.settings.threads or self.method.all_threads()
        inputs = {
            "data": problem.fingerprint,
            "column_types": problem.column_types,
            "keep": problem.keep,
            "threads": threads,
            "settings": self.settings.model_dump(mode="json"),
            "features_revision": FEATURES_REVISION,
            "method": self.method.name,
            **{n: getattr(self, n) for n in ("device", "preset", "seed", "condition", "goal")},
            **self.method.identity(),
            **({"masks_revision": MASKS_REVISION} if self.condition or self.outages else {}),
            **({"outages": self.outages} if self.outages else {}),
            **({"refits": True} if self.refits else {}),
        }
        words = [problem.name, condition_name(self.condition) if self.condition else ""]
        words += [self.label or self.method.name, f"seed {self.seed}"]
        return Job(" ".join(filter(None, words)), inputs, partial(_compute, self), threads)


def jobs_for(devices: Iterable[str], jobs: int | None, scheduler: str | None) -> int | None:
    """The number of local processes. Runs take turns on a GPU, unless told otherwise."""
    on_gpu = any(device.startswith("cuda") for device in devices)
    return 1 if jobs is None and not scheduler and on_gpu else jobs


def condition_name(condition: Injection) -> str:
    """As `--inject` takes it."""
    return f"{condition[0]}:{condition[1]:g}" if condition else "none"


def _compute(run: Run) -> dict[str, Any]:
    splits = run.problem.splits()
    if run.condition:
        inject = partial(splits.injected, *run.condition, run.seed)
        splits = recent("masked", (run.problem, run.condition, run.seed), inject)
    started = time.process_time()
    trained = fit_method(splits, run.method, run.settings, run.seed, Resources(run.device))
    if run.goal == "validate":
        return {"val": trained.by_criterion}
    record = _record(run, splits, trained)
    cost = record["cpu_s"] = time.process_time() - started
    for outage in run.outages:
        broken = splits.after_outage(*outage, run.seed)
        later = replace(trained, val=score_on_validation(broken, trained))
        record.setdefault("outages", []).append(_record(run, broken, later) | {"cpu_s": cost})
        if run.refits and broken.lost_columns:
            started = time.process_time()
            rest = broken.without_lost_columns()
            with gathered_warnings():  # of the columns that it lacks
                refitted = fit_method(
                    rest, run.method, run.settings, run.seed, Resources(run.device)
                )
            refit = _record(run, rest, refitted) | {"cpu_s": time.process_time() - started}
            record.setdefault("refits", []).append(refit)
    return record


def _record(run: Run, splits: Splits, trained: Trained) -> dict[str, Any]:
    result, predictions = score_on_test(splits, trained, run.preset)
    record = result.model_dump(mode="json")
    record["influence"] = {
        f"test_{protocol}": splits.metric.influence(splits.labels["test"], predicted).tolist()
        for protocol, predicted in predictions.items()
        if record[f"test_{protocol}"] is not None
    }
    if run.goal == "submit":
        record["file"] = prediction_file(splits, predictions[run.settings.protocol])
        unread = splits.examples("test", trained.preprocessor, "rolling").not_yet_created
        record["unread_entities"] = int(unread.sum())
    return record
