"""Where jobs run: in this process, in local ones, or on a Dask cluster."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from typing import Any

import loky
import psutil

from rdl_pemix.errors import InputError, require_extra, warn
from rdl_pemix.memory import free_memory, keep_freed_memory
from rdl_pemix.study.jobs import Failure, Job, Outcome, carry_out

Finished = Iterator[tuple[Job, Outcome]]
_ATTEMPTS = 2
_CONNECT_S = 10
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# loky would take the data that a worker keeps between jobs for a leak, and restart it.
_KEEP_WORKERS = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}


def usable_cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    return int(loky.cpu_count())


class Processes:
    """As many workers as cores and memory allow, unless `count` says. One works in this process."""

    def __init__(self, count: int | None) -> None:
        if count is not None and count < 1:
            raise InputError(f"--jobs must be at least 1, not {count}.")
        self._count = count
        self._pools: dict[int, Any] = {}  # one for each worker, so that a death names its job

    def run(self, jobs: Sequence[Job], versions: dict[str, str]) -> Finished:
        """Each job with its outcome, as it finishes. One whose process dies is tried again."""
        threads = max(job.threads for job in jobs)
        count = min(self._count or self._affordable(threads), len(jobs))
        if count == 1:
            yield from ((job, carry_out(job, versions)) for job in jobs)
            return
        waiting = [(job, 1) for job in reversed(jobs)]
        idle = list(range(count))
        running: dict[Future, tuple[int, Job, int]] = {}
        while waiting or running:
            while waiting and idle:
                slot = idle.pop()
                job, attempt = waiting.pop()
                running[self._submit(slot, threads, job, versions)] = slot, job, attempt
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, job, attempt = running.pop(future)
                idle.append(slot)
                if not isinstance(future.exception(), BrokenExecutor):
                    yield job, future.result()
                elif attempt < _ATTEMPTS:
                    waiting.append((job, attempt + 1))
                else:
                    yield job, Failure(job.title, "Its process died twice, perhaps out of memory.")

    def close(self) -> None:
        while self._pools:
            _, pool = self._pools.popitem()
            pool.shutdown(kill_workers=True)

    def _affordable(self, threads: int) -> int:
        """This process has read the data, and a worker is taken to need twice its memory."""
        room = free_memory() // (2 * psutil.Process().memory_info().rss)
        return max(1, min(usable_cores() // threads, max(room, len(self._pools))))

    def _submit(self, slot: int, threads: int, job: Job, versions: dict[str, str]) -> Future:
        if slot in self._pools:
            try:
                return self._pools[slot].submit(carry_out, job, versions)
            except BrokenExecutor:
                self._pools.pop(slot).shutdown(kill_workers=True)
        self._pools[slot] = loky.ProcessPoolExecutor(
            1,
            initializer=_start_worker,
            initargs=(os.getpid(),),
            env=dict.fromkeys(_THREAD_VARIABLES, str(threads)) | _KEEP_WORKERS,
        )
        return self._pools[slot].submit(carry_out, job, versions)


class Cluster:
    """The workers of the Dask scheduler at `address`."""

    def __init__(self, address: str) -> None:
        require_extra("distributed", "dask", "--scheduler")
        from distributed import Client

        try:
            self._client = Client(address, timeout=_CONNECT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {address}: {error}") from error
        if not self._client.nthreads():
            warn(f"The Dask scheduler at {address} has no workers yet. Runs wait until one joins.")

    def run(self, jobs: Sequence[Job], versions: dict[str, str]) -> Finished:
        """The scheduler hands a dead worker's jobs to another."""
        from distributed import as_completed

        futures = {
            self._client.submit(carry_out, job, versions, pure=False, priority=-i): job
            for i, job in enumerate(jobs)
        }
        for future in as_completed(list(futures), loop=self._client.loop):
            job = futures.pop(future)
            try:
                outcome = future.result()
            except Exception as error:  # workers kept dying, or the scheduler went away
                outcome = Failure.unexpected(job.title, error)
            future.release()
            yield job, outcome

    def close(self) -> None:
        self._client.close()


def _start_worker(parent: int) -> None:
    keep_freed_memory()

    def watch() -> None:
        """A killed study leaves no worker behind."""
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
