"""An Optuna search on validation alone, with the same number of trials for every method."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from rdl_pemix.errors import InputError, require_extra
from rdl_pemix.study.relational_runs import Run
from rdl_pemix.study.runner import Runner
from rdl_pemix.tasks.bound_task import BoundTask
from rdl_pemix.tasks.metrics import Metric

_SEED = 2026  # of the search and of its runs, apart from the seeds that are then scored
_ROUND = 4  # trials asked for at once, whatever the number of workers
_RANDOM_TRIALS = 7


def check_tuning(trials: int) -> None:
    """Refuse a search that cannot run."""
    if trials < 0:
        raise InputError(f"--tune takes a number of trials, not {trials}.")
    if trials:
        require_extra("optuna", "tune", "--tune")


def unsearchable(task: BoundTask) -> list[str]:
    """The settings that this task cannot take."""
    return [] if task.dates_its_labels else ["past_labels"]


def tune(
    runs: Sequence[tuple[Run, Collection[str]]], trials: int, metric: Metric, runner: Runner
) -> list[Run]:
    """Each run with the best choices found, apart from the names that come with it as fixed.

    The first trial is the run as it is. The search is seeded, so after an interruption it asks
    for the stored trials again.
    """
    if not trials:
        return [run for run, _ in runs]
    searches = [_Search(run, fixed, metric.sign) for run, fixed in runs]
    for done in range(0, trials, _ROUND):
        numbers = range(done, min(done + _ROUND, trials))
        asked = [(search, search.ask(n)) for search in searches if search.space for n in numbers]
        jobs = [search.trial_run(changes).job() for search, (_, changes) in asked]
        title = f"Tuning, trials {done + 1} to {numbers[-1] + 1} of {trials}"
        results = runner.results(jobs, title)
        for (search, (trial, changes)), result in zip(asked, results, strict=True):
            search.tell(trial, changes, result["val"] if result else None)
    return [search.varied(search.best) for search in searches]


class _Search:
    """The search for one run, which remembers its `best` changes."""

    def __init__(self, run: Run, fixed: Collection[str], direction: int) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.run = run
        self._direction = direction
        self._best_score = float("-inf")
        self.best: dict[str, Any] = {}
        self.space = {n: v for n, v in run.method.search_space.items() if n not in fixed}
        sampler = optuna.samplers.TPESampler(seed=_SEED, n_startup_trials=_RANDOM_TRIALS)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)

    def ask(self, number: int) -> tuple[Any, dict[str, Any]]:
        if not number:
            return None, {}
        trial = self._study.ask()
        changes = {}
        for name, options in self.space.items():
            if isinstance(options, list):
                changes[name] = options[trial.suggest_categorical(name, range(len(options)))]
            else:
                changes[name] = float(f"{trial.suggest_float(name, *options, log=True):.2g}")
        return trial, changes

    def tell(self, trial: Any, changes: dict[str, Any], val: float | None) -> None:
        score = float("nan") if val is None else self._direction * val
        if trial:
            self._study.tell(trial, score)
        if score > self._best_score:
            self._best_score = score
            self.best = changes

    def varied(self, changes: dict[str, Any]) -> Run:
        method, settings = self.run.method.varied(self.run.settings, changes)
        return replace(self.run, method=method, settings=settings)

    def trial_run(self, changes: dict[str, Any]) -> Run:
        run = self.varied(changes)
        settings = run.settings.model_copy(update={"ensemble": 1, "refit": False})
        return replace(run, settings=settings, seed=_SEED, goal="validate", outages=())
