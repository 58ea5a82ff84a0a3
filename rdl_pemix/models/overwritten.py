"""Finding the columns of an export that were overwritten after their row's time."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import pyarrow as pa

from rdl_pemix.context.identities import running_totals
from rdl_pemix.context.planning import Outline, outline_of
from rdl_pemix.data.dataset import Task
from rdl_pemix.data.manifests import SPLITS
from rdl_pemix.data.tables import Database
from rdl_pemix.data.times import DAY, NEVER, is_moment, to_seconds
from rdl_pemix.errors import InputError, listed, require_known, warn
from rdl_pemix.models.probe import Probe
from rdl_pemix.tasks.bound_task import BoundTask
from rdl_pemix.tasks.forecast import for_all_entities
from rdl_pemix.tasks.labels import Labels

_FEWEST_DATES = 5


class JudgedColumns(NamedTuple):
    """Columns, each as TABLE.COLUMN."""

    overwritten: list[str]
    in_advance: list[str]  # whose dates may be read before they have passed


def judge_columns(
    task: BoundTask,
    database: Database,
    labels: Mapping[str, Labels],
    outline: Outline,
    keep: Collection[str],
) -> JudgedColumns:
    """On the `database` that methods get. The columns to `keep` were known at their row's time.

    It says what it found, and reads no test label. Raises InputError if an overwritten column
    chooses the task's entities.
    """
    names = database.feature_names()
    for name in keep:
        require_known(name, names, "feature column", "--keep")
    if not (task.dataset.is_imported and task.target.time_col):
        return JudgedColumns([], list(keep))
    suspects = {
        name: (table, column)
        for name, (table, column) in names.items()
        if name not in keep and column != database.tables[table].spec.time_col
    }
    totals = running_totals(database, set(suspects.values()))
    _refuse_a_choice_by_the_future(task, database, suspects, set(totals))
    suspects = {
        name: (table, column)
        for name, (table, column) in suspects.items()
        if outline.kinds[table].get(column) != "ignore"
    }
    causes = {name: f"follows {what}" for name, what in totals.items() if name in suspects}
    dates = _dates_to_come(task, database, suspects)
    probe = Probe.of(task, database, outline, labels, dates) if suspects else None
    if probe:
        parting = probe.search(suspects, set(causes))
        causes |= dict.fromkeys(parting, "foretold the past in a way that cannot hold today")
    elif not task.target.autocomplete:  # nothing can clear a column that is seen to change
        changing = (name for name in suspects if suspects[name] in task.dataset.changing_columns)
        causes = dict.fromkeys(changing, "changed in old rows between two imports") | causes
    found = sorted(causes)
    if found:
        reasons = "; ".join(f"{name} {causes[name]}" for name in found)
        seeming = probe.seeming_score(found) if probe else ""
        warn(
            f"Left out, since later changes put the future into past rows: {reasons}.{seeming} If "
            "a column was known at its row's time, pass --keep TABLE.COLUMN."
        )
    in_advance = probe.known_in_advance(found) if probe else []
    if in_advance:
        warn(
            f"Read before they have passed, since they foretell as much today as in the past: "
            f"{listed(in_advance)}. If such a date gets moved, use --column-type NAME=ignore."
        )
    return JudgedColumns(found, [*in_advance, *keep])


def _dates_to_come(
    task: BoundTask, database: Database, suspects: Mapping[str, tuple[str, str]]
) -> dict[str, pa.Array]:
    """The entity's columns among the `suspects` that hold days after the export."""
    entities = database.tables[task.entities.name]
    dates = {}
    for name, (table, column) in suspects.items():
        if table == entities.name and is_moment(entities.data[column].type):
            seconds = to_seconds(entities.column(column), name)
            if ((seconds > task.data_end + DAY) & (seconds < NEVER)).sum() >= _FEWEST_DATES:
                dates[name] = entities.column(column)
    return dates


def _refuse_a_choice_by_the_future(
    task: BoundTask, database: Database, suspects: Mapping[str, tuple[str, str]], totals: set[str]
) -> None:
    """Among the chosen entities such a column hardly varies, so it is tested on all of them."""
    if not task.manifest.entity_where or task.dataset.is_masked:
        return
    manifest, columns = for_all_entities(task.manifest, task.database)
    if not (columns := columns & suspects.keys()):
        return
    everyone = BoundTask(task.dataset, task.database, Task(manifest, {}))
    labels = {split: everyone.read(split) for split in SPLITS}
    labels["train"] = labels["train"].select(everyone.trainable(labels["train"]))
    outline = outline_of(everyone, {})
    for table, column in map(suspects.__getitem__, columns):
        if outline.kinds[table].get(column) == "ignore":  # hidden from models, yet it chooses
            del outline.kinds[table][column]
    found = set(totals)
    if probe := Probe.of(everyone, database, outline, labels, {}):
        found.update(probe.search(suspects, found))
    if guilty := sorted(columns & found):
        raise InputError(
            f"--entity-where reads {listed(guilty)}, which is overwritten: today's value chooses "
            "whom the past is labelled for, so scores and predictions would be false. Choose by "
            "--active-days or by a column that never changes. If this one never does, pass --keep."
        )
