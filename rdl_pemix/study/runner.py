"""The harness of every study: it runs the jobs that the store lacks, and keeps what they give."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from rdl_pemix.errors import InputError, warn
from rdl_pemix.report.progress import Progress
from rdl_pemix.study.executors import Cluster, Processes
from rdl_pemix.study.jobs import Failure, Job, forget_recent
from rdl_pemix.study.store import Store, why_not_reused


class Runner:
    """Runs jobs in `jobs` local processes or on a Dask `scheduler`, and stores them in `out`."""

    def __init__(
        self, out: str | Path | None, jobs: int | None, scheduler: str | None, progress: Progress
    ) -> None:
        if jobs is not None and scheduler:
            raise InputError("Give --jobs or --scheduler, not both.")
        self._executor = Cluster(scheduler) if scheduler else Processes(jobs)
        self.store = Store(out)
        self.progress = progress
        self.failures: list[dict[str, str]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.close()
        forget_recent()

    def results(
        self, jobs: Sequence[Job], title: str, task: str | None = None
    ) -> list[dict[str, Any] | None]:
        """Each job's result, or None if it failed. A failure is not stored, so a rerun retries.

        For the final runs on a database, `task` is its name, and each one's end is announced.
        """
        store = self.store
        distinct = {store.key(job.inputs): job for job in jobs}
        pending = [job for job in distinct.values() if store.get(job.inputs) is None]
        if kept := len(distinct) - len(pending):
            self.progress.say(f"{title}: {kept} of {len(distinct)} runs are already done")
        self._explain(pending, title, task)
        failures = []
        with self.progress.bar(title, len(pending)) as advance:
            finished = self._executor.run(pending, store.versions) if pending else []
            for done, (job, outcome) in enumerate(finished, kept + 1):
                if isinstance(outcome, Failure):
                    failures.append(outcome)
                    self.announce(outcome)
                else:
                    store.put(job.inputs, outcome)
                    if task:
                        self.progress.say(f"{job.title}: validation {outcome['val']:.4f}")
                advance(f"{done} of {len(distinct)}")
        if failures and len(failures) == len(distinct) and all(f.bad_input for f in failures):
            raise InputError(failures[0].error)
        self.failures += [failure.record() for failure in sorted(failures, key=lambda f: f.run)]
        return [store.get(job.inputs) for job in jobs]

    def announce(self, failure: Failure) -> None:
        """Tell the user of a `failure`."""
        self.progress.say(f"{failure.run} failed: {failure.error}")
        for line in (failure.traceback or "").splitlines():
            self.progress.say(line)

    def _explain(self, pending: Sequence[Job], title: str, task: str | None) -> None:
        """Warn of runs that are in the store, but were made in another way."""
        causes = Counter[str | None]()
        unused = self.store.unused() if pending else []
        for job in pending:
            inputs = json.loads(json.dumps(job.inputs))
            if task:
                stored = [r for r in unused if r["task"] == task]
            else:  # trials differ in their settings by design, and graphs in their data
                stored = [r for r in unused if r["inputs"] == inputs]
            causes[why_not_reused(inputs, self.store.versions, stored)] += 1
        for cause, count in causes.items():
            if cause:
                warn(f"{title}: {count} stored runs are kept but not reused, since {cause}.")
