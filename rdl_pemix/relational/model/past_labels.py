"""The labels that a model may read when it predicts."""

import numpy as np

from rdl_pemix.database.bound_task import BoundTask
from rdl_pemix.database.labels import Labels
from rdl_pemix.database.times import format_moment
from rdl_pemix.errors import warn


def labels_before_split(task: BoundTask, split: str) -> Labels:
    """A split that is scored reads no label of its own period."""
    train = task.labels("train")
    return train.followed_by(task.labels("val")) if split == "test" else train


def labels_until(task: BoundTask, moment: int) -> Labels:
    """For a prediction in earnest: all that are known by `moment`, also after validation."""
    past = labels_before_split(task, "test")
    if task.target.autocomplete or not task.manifest.sql or not task.target.time_col:
        past = past.followed_by(task.read("test"))
    elif len(times := np.arange(past.times.max() + task.window, moment - task.window, task.window)):
        return past.followed_by(task.labels_at(times))
    last = past.times[past.known].max()
    if not task.target.autocomplete and moment - last > 2 * task.window:
        warn(
            f"The model reads past labels, and those in {task.location} stop at "
            f"{format_moment(last)}. Add newer ones, or it will take the recent past for empty."
        )
    return past
