"""The harness of every study: it runs the jobs that the store lacks, and keeps what they give."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from rdl_pemix.errors import InputError
from rdl_pemix.report.progress import Progress
from rdl_pemix.study.executors import Cluster, Processes
from rdl_pemix.study.jobs import Failure, Job, forget_recent
from rdl_pemix.study.store import Store


class Runner:
    def __init__(
        self, out: str | Path | None, jobs: int | None, scheduler: str | None, progress: Progress
    ) -> None:
        if jobs is not None and scheduler:
            raise InputError("Give --jobs or --scheduler, not both.")
        self._executor = Cluster(scheduler) if scheduler else Processes(jobs)
        self.store, self.progress = Store(out), progress
        self.failures: list[dict[str, str]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.close()
        forget_recent()

    def results(
        self, jobs: Sequence[Job], title: str, announce: bool = False
    ) -> list[dict[str, Any] | None]:
        """Each job's result, or None if it failed. A failure is not stored, so a rerun retries."""
        store = self.store
        distinct = {store.key(job.inputs): job for job in jobs}
        pending = [job for job in distinct.values() if store.get(job.inputs) is None]
        if kept := len(distinct) - len(pending):
            self.progress.say(f"{title}: {kept} of {len(distinct)} runs are already done")
        failures = []
        with self.progress.bar(title, len(pending)) as advance:
            finished = self._executor.run(pending, store.versions) if pending else []
            for done, (job, outcome) in enumerate(finished, kept + 1):
                if isinstance(outcome, Failure):
                    failures.append(outcome)
                    self.progress.say(f"{job.title} failed: {outcome.error}")
                else:
                    store.put(job.inputs, outcome)
                    if announce:
                        self.progress.say(f"{job.title}: validation {outcome['val']:.4f}")
                advance(f"{done} of {len(distinct)}")
        if failures and len(failures) == len(distinct) and all(f.bad_input for f in failures):
            raise InputError(failures[0].error)
        self.failures += sorted(
            ({"run": failure.run, "error": failure.error} for failure in failures),
            key=lambda failure: failure["run"],
        )
        return [store.get(job.inputs) for job in jobs]
