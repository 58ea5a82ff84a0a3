"""An Optuna search on validation alone, with the same number of trials for every method."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from rdl_pemix.database.tasks import Task
from rdl_pemix.errors import InputError, require_extra
from rdl_pemix.relational.metrics import sign
from rdl_pemix.relational.settings import Settings
from rdl_pemix.study.relational_runs import Run
from rdl_pemix.study.runner import Runner

_SEED = 2026  # of the search and of its runs, apart from the seeds that are then scored
_ROUND = 4  # trials asked for at once, whatever the number of workers
_RANDOM_TRIALS = 7

# A list holds choices. A pair is a range, searched on a log scale.
_Space = dict[str, list[Any] | tuple[float, float]]
_NETWORK: _Space = {
    "learning_rate": (5e-4, 1e-2),
    "dropout": [0.1, 0.2, 0.35, 0.5],
    "window_dropout": [0.0, 0.2, 0.5],
    "weight_decay": [0.0, 0.1, 1.0],
    "channels": [32, 64, 128],
    "fanouts": [(4,), (8,), (16,), (4, 4), (8, 8), (16, 8)],
    "window_reach": [0, 1, 2],
    "past_labels": [False, True],
}
_MIXTURE: _Space = {"components": [3, 5, 12]}
_SPACES: dict[str, _Space] = {
    "constant": {},
    "rdl-gmm": _NETWORK | _MIXTURE,
    "rdl-pemix": _NETWORK | _MIXTURE | {"positions": [4, 8, 16]},
    "lightgbm": {
        "tree_rate": (0.01, 0.1),
        "leaves": [4, 8, 16, 31, 64, 128],
        "leaf_rows": [5, 10, 20, 40, 100, 200],
        "tree_features": (0.1, 1.0),
        "past_labels": [False, True],
    },
}


def check_tuning(trials: int) -> None:
    if trials < 0:
        raise InputError(f"--tune takes a number of trials, not {trials}.")
    if trials:
        require_extra("optuna", "tune", "--tune")


def unsearchable(task: Task) -> list[str]:
    return [] if task.dates_its_labels else ["past_labels"]


def tune(
    runs: Sequence[Run], trials: int, fixed: Collection[str], metric: str, runner: Runner
) -> list[Run]:
    """Each run with the best settings found. The first trial is the run's own settings.

    The search is seeded, so after an interruption it asks for the stored trials again.
    """
    if not trials:
        return list(runs)
    searches = [_Search(run, fixed, sign(metric)) for run in runs]
    for done in range(0, trials, _ROUND):
        numbers = range(done, min(done + _ROUND, trials))
        asked = [(search, search.ask(n)) for search in searches if search.space for n in numbers]
        jobs = [search.trial_run(changes).job() for search, (_, changes) in asked]
        found = runner.results(jobs, f"Tuning, trials {done + 1} to {numbers[-1] + 1} of {trials}")
        for (search, (trial, changes)), result in zip(asked, found, strict=True):
            search.tell(trial, changes, result["val"] if result else None)
    return [replace(search.run, settings=search.settings(search.best)) for search in searches]


class _Search:
    def __init__(self, run: Run, fixed: Collection[str], direction: int) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.run, self._direction, self._best_score = run, direction, float("-inf")
        self.best: dict[str, Any] = {}
        self.space = {n: v for n, v in _SPACES.get(run.method, _NETWORK).items() if n not in fixed}
        sampler = optuna.samplers.TPESampler(seed=_SEED, n_startup_trials=_RANDOM_TRIALS)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)

    def ask(self, number: int) -> tuple[Any, dict[str, Any]]:
        if not number:
            return None, {}
        trial, changes = self._study.ask(), {}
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
            self._best_score, self.best = score, changes

    def settings(self, changes: dict[str, Any]) -> Settings:
        return self.run.settings.model_copy(update=changes)

    def trial_run(self, changes: dict[str, Any]) -> Run:
        settings = self.settings(changes | {"ensemble": 1, "refit": False})
        return replace(self.run, settings=settings, seed=_SEED, goal="validate")
