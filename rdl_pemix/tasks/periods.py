"""The times of a task that follow from its events: where they end, and the split dates."""

import numpy as np

from rdl_pemix.data.dataset import Dataset
from rdl_pemix.data.recording import recording_of
from rdl_pemix.data.tables import Table
from rdl_pemix.data.times import DAY, NEVER


def events_end(events: list[Table], written_at: float) -> int:
    """The time of the last of the `events` that really happened, or 0 without any."""
    return max((recording_of(table, written_at).last for table in events), default=0)


def were_recorded(
    events: list[Table], starts: np.ndarray, window: int, written_at: float
) -> np.ndarray:
    """Whether any table of `events` covers each window, since one may take over from another."""
    covered = [recording_of(table, written_at).covers(starts, window) for table in events]
    return np.any(covered, axis=0) if events else np.ones(len(starts), bool)


def split_times(dataset: Dataset, events: list[Table], window: int) -> tuple[int, int]:
    """The data set's validation and test dates. Those that `import` only proposed move earlier, as
    far as each period needs to hold a `window` of `events`."""
    if not (dataset.has_proposed_dates and events):
        return dataset.val_time, dataset.test_time
    last_start = (events_end(events, dataset.written_at) - window) // DAY * DAY
    test_time = min(dataset.test_time, last_start)
    return min(dataset.val_time, test_time - window), test_time


def prediction_time(
    events: list[Table], entities: Table, label_time: int, window: int, written_at: float
) -> int:
    """The first time after the `events` that stands to them as `label_time` does.

    On data dated by the day that is the next midnight. A second after the last row would show a
    day more than any training example saw.
    """
    dates = np.concatenate([table.known_from[table.known_from != NEVER] for table in events])
    step = int(np.gcd.reduce(np.append(dates - label_time, window)))
    last = events_end(events, written_at)
    if entities.time is not None:
        # The newest entities get an answer too, unless the events would then seem to have ceased.
        pause = min(recording_of(table, written_at).usual_pause for table in events)
        last = int(entities.time[entities.time <= last + pause].max(initial=last))
    return last + step - (last - label_time) % step
