"""A leaderboard's tasks, each trained once and written as a prediction file."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from relbench.submit import LEADERBOARD_TASKS

from rdl_pemix.errors import InputError
from rdl_pemix.models.estimators.methods import default_method, line_up
from rdl_pemix.study.comparison import Plan
from rdl_pemix.study.definition import Board, Grid, is_chosen
from rdl_pemix.study.jobs import Failure
from rdl_pemix.study.runner import Runner
from rdl_pemix.study.submission import validated_score


def board_grids(board: Board) -> dict[str, Grid]:
    """One grid of one run for each task of the board, by DATASET/TASK."""
    shared = board.model_dump(include={"preset", "tune"})
    # The leaderboard allows only rows dated strictly before a prediction, the entity's own too.
    shared["settings"] = {"own_row": False} | board.settings
    grids = {}
    for name in LEADERBOARD_TASKS[board.board]:
        dataset, task = name.split("/")
        grids[name] = Grid(dataset=dataset, task=task, methods=[_method(board)], seeds=1, **shared)
    return grids


def run_board(
    board: Board, plan: Callable[[Grid], Plan], runner: Runner, only: Collection[str]
) -> dict[str, Any]:
    """A task that is absent or fails is listed as missing, and the rest go on.

    A task that `only` leaves out keeps the file of an earlier call, which is validated as well.
    """
    assert runner.store.folder is not None
    ((name_of_method, entry),) = line_up([_method(board)], board.preset, board.settings).items()
    done = []
    validated = {}
    missing = {}
    for name, grid in board_grids(board).items():
        file = f"predictions/{name.replace('/', '__')}.csv"
        run = None
        try:
            if is_chosen(name, only):
                runner.store.write(file, None)
                planned = plan(grid)
                run = _run(planned, runner)
                runner.store.write(file, run.pop("file"))
            elif (runner.store.folder / file).is_file():
                planned = plan(grid)
            else:
                raise InputError("left out by --only")
            validated[name] = _validate(name, file, planned.problem.dataset, runner)
        except InputError as error:
            missing[name] = str(error)
        except Exception as error:  # hours of other tasks may follow
            failure = Failure.unexpected(name, error)
            runner.announce(failure)
            runner.failures.append(failure.record())
            missing[name] = failure.error
        else:
            if run:
                done.append(run | {"name": name, "file": file})
    return {
        "board": board.board,
        "method": name_of_method,
        "tune": board.tune,
        "protocol": entry.settings.protocol,
        "runs": done,
        "validated": validated,
        "missing": missing,
    }


def _method(board: Board) -> str | dict[str, Any]:
    return default_method(board.preset) if board.method is None else board.method


def _run(planned: Plan, runner: Runner) -> dict[str, Any]:
    planned.open(runner.progress)
    comparison = planned.run(runner, "submit")
    if not comparison["runs"]:
        raise InputError(f"its run failed: {comparison['failures'][-1]['error']}")
    return comparison["runs"][0]


def _validate(name: str, file: str, dataset: Any, runner: Runner) -> float:
    """A rejected file is a failure of the study, so that a script does not submit it."""
    try:
        return validated_score(name, Path(runner.store.folder or "") / file, dataset)
    except InputError as error:
        runner.failures.append(Failure(name, str(error)).record())
        raise
