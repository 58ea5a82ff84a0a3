"""One run as a unit of work, and how it is carried out in any process."""

import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from threadpoolctl import threadpool_limits

from rdl_pemix.errors import DataWarning, InputError
from rdl_pemix.study.store import library_versions

_Value = TypeVar("_Value")
_ONE_AT_A_TIME = threading.Lock()  # torch's random state belongs to the whole process
_RECENT: dict[str, tuple[Hashable, Any]] = {}


@dataclass(frozen=True)
class Job:
    """One run: its name, what it is stored under, and how to compute it."""

    title: str
    inputs: dict[str, Any]  # everything that decides the result
    compute: Callable[[], dict[str, Any]]  # sent to another process
    threads: int = 1


@dataclass(frozen=True)
class Failure:
    """Why a run gave no result."""

    run: str
    error: str
    bad_input: bool = False
    traceback: str | None = None  # of an error that no one expected

    @classmethod
    def unexpected(cls, run: str, error: BaseException) -> Self:
        """The failure of a `run` by an `error` that is not the user's, with its traceback."""
        trace = "".join(traceback.format_exception(error))
        return cls(run, f"{type(error).__name__}: {error}", False, trace)

    def record(self) -> dict[str, str]:
        """As a study's result lists it."""
        trace = {"traceback": self.traceback} if self.traceback else {}
        return {"run": self.run, "error": self.error} | trace


Outcome = dict[str, Any] | Failure


def carry_out(job: Job, versions: dict[str, str]) -> Outcome:
    """Compute a job under its limit of threads, if the libraries have the planned `versions`."""
    torch = sys.modules.get("torch")  # a job that needs it has imported it by now
    with _ONE_AT_A_TIME, warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # whoever planned the job has shown them
        warnings.simplefilter("ignore", FutureWarning)
        threads_before = torch and torch.get_num_threads()
        try:
            installed = library_versions()
            odd = [
                f"{name} {version}, not {versions[name]}"
                for name, version in installed.items()
                if version != versions[name]
            ]
            if odd:
                raise InputError(f"The worker has {'; '.join(odd)}.")
            with threadpool_limits(job.threads):
                if torch:
                    torch.set_num_threads(job.threads)
                return job.compute()
        except InputError as error:
            return Failure(job.title, str(error), bad_input=True)
        except Exception as error:  # one run must not end a study
            return Failure.unexpected(job.title, error)
        finally:
            if torch:
                torch.set_num_threads(threads_before)


def recent(shelf: str, key: Hashable, make: Callable[[], _Value]) -> _Value:
    """Consecutive jobs in one process share their data. Each shelf holds one value."""
    if shelf not in _RECENT or _RECENT[shelf][0] != key:
        _RECENT.pop(shelf, None)
        _RECENT[shelf] = key, make()
    return _RECENT[shelf][1]


def forget_recent() -> None:
    """Free all that `recent` holds."""
    _RECENT.clear()
