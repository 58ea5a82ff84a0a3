"""A leaderboard's tasks, each trained once and written as a prediction file."""

from collections.abc import Callable
from typing import Any

from relbench.submit import LEADERBOARD_TASKS

from rdl_pemix.errors import InputError
from rdl_pemix.relational.settings import make_settings
from rdl_pemix.study.comparison import Plan
from rdl_pemix.study.definition import Board, Grid
from rdl_pemix.study.runner import Runner


def board_grids(board: Board) -> dict[str, Grid]:
    shared = board.model_dump(include={"preset", "settings", "tune"})
    return {
        name: Grid(dataset=dataset, task=task, methods=[board.method], seeds=1, **shared)
        for name in LEADERBOARD_TASKS[board.board]
        for dataset, task in [name.split("/")]
    }


def run_board(board: Board, plan: Callable[[Grid], Plan], runner: Runner) -> dict[str, Any]:
    """A task that is absent or fails is listed as missing, and the rest go on."""
    protocol = make_settings(board.preset, **board.settings).protocol
    done, missing = [], {}
    for name, grid in board_grids(board).items():
        file, text = f"predictions/{name.replace('/', '__')}.csv", None
        try:
            planned = plan(grid)
            planned.open(runner.progress)
            found = planned.run(runner, "submit")
        except InputError as error:
            missing[name] = str(error)
        else:
            if found["runs"]:
                (run,) = found["runs"]
                text = run.pop("file")
                done.append(run | {"file": file})
            else:
                missing[name] = f"its run failed: {found['failures'][-1]['error']}"
        runner.store.write(file, text)
    about = board.model_dump(include={"board", "method", "tune"})
    return about | {"protocol": protocol, "runs": done, "missing": missing}
