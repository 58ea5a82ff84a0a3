"""A leaderboard's tasks, each trained once and written as a prediction file."""

from collections.abc import Callable
from typing import Any

from relbench.submit import LEADERBOARD_TASKS

from rdl_pemix.errors import InputError
from rdl_pemix.study.comparison import Plan
from rdl_pemix.study.definition import Board, Grid
from rdl_pemix.study.jobs import Failure
from rdl_pemix.study.lineup import line_up
from rdl_pemix.study.runner import Runner


def board_grids(board: Board) -> dict[str, Grid]:
    """One grid of one run for each task of the board, by DATASET/TASK."""
    shared = board.model_dump(include={"preset", "tune"})
    # The leaderboard allows only rows dated strictly before a prediction, the entity's own too.
    shared["settings"] = {"own_row": False} | board.settings
    return {
        name: Grid(dataset=dataset, task=task, methods=[board.method], seeds=1, **shared)
        for name in LEADERBOARD_TASKS[board.board]
        for dataset, task in [name.split("/")]
    }


def run_board(board: Board, plan: Callable[[Grid], Plan], runner: Runner) -> dict[str, Any]:
    """A task that is absent or fails is listed as missing, and the rest go on."""
    ((name_of_method, entry),) = line_up([board.method], board.preset, board.settings).items()
    done, missing = [], {}
    for name, grid in board_grids(board).items():
        file, text = f"predictions/{name.replace('/', '__')}.csv", None
        try:
            planned = plan(grid)
            planned.open(runner.progress)
            found = planned.run(runner, "submit")
        except InputError as error:
            missing[name] = str(error)
        except Exception as error:  # hours of other tasks may follow
            failure = Failure.unexpected(name, error)
            runner.announce(failure)
            runner.failures.append(failure.record())
            missing[name] = failure.error
        else:
            if found["runs"]:
                (run,) = found["runs"]
                text = run.pop("file")
                done.append(run | {"file": file})
            else:
                missing[name] = f"its run failed: {found['failures'][-1]['error']}"
        runner.store.write(file, text)
    about = {"board": board.board, "method": name_of_method, "tune": board.tune}
    return about | {"protocol": entry.settings.protocol, "runs": done, "missing": missing}
