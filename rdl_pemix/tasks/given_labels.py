"""A user's own table of labels. It is kept under the user's ids, so that it outlives an import."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rdl_pemix.data.dataset import Dataset, Task
from rdl_pemix.data.files import read_parquet
from rdl_pemix.data.kinds import guess_kind, is_list, to_numbers, to_strings
from rdl_pemix.data.manifests import GIVEN_LABELS, SPLITS, TaskManifest
from rdl_pemix.data.tables import Database, Table, plain
from rdl_pemix.data.times import (
    ALWAYS,
    DAY,
    NEVER,
    format_moment,
    is_moment,
    null_mask,
    to_datetimes,
    to_seconds,
)
from rdl_pemix.errors import InputError, listed, require_known, warn
from rdl_pemix.tasks.autocomplete import split_by_hash
from rdl_pemix.tasks.label_sql import window_seconds
from rdl_pemix.tasks.periods import events_end

_VERSION = {b"format_version": b"1"}
_WHERE = "--labels"


def given_labels(
    name: str,
    dataset: Dataset,
    database: Database,
    given: pa.Table,
    entity: str,
    label: str | None,
    days: int | None,
) -> tuple[TaskManifest, pa.Table]:
    """The manifest for the labels `given` to rows of `entity`, and the table to keep beside it.

    `label` names the column of labels, and `days` is how long a label takes to become known.
    """
    require_known(entity, database.tables, "table", "--entity")
    entities = database.tables[entity]
    if entities.ids is None or entities.spec.pkey is None:
        raise InputError(f"{entity} has no primary key. Give it one in the schema file.")
    if label is not None:
        require_known(label, given.column_names, "column", _WHERE)
    ids = _id_columns(database, entities, [c for c in given.column_names if c != label])
    others = [column for column in given.column_names if column not in (*ids, label)]
    dates = [column for column in others if is_moment(given[column].type)]
    others = [column for column in others if column not in dates]
    if label is None and len(others) != 1:
        raise InputError(f"Say with --label which column holds the labels: {listed(others)}.")
    label = label or others[0]
    if len(dates) > 1:
        raise InputError(f"{_WHERE} has several dates: {listed(dates)}. Keep the prediction's.")
    if not dates and entities.time is None and database.is_dated:
        raise InputError(
            f"{_WHERE} needs a column of dates, saying when each prediction would be made. Without "
            "one, a model would see the rows that follow it."
        )
    if dates and not database.is_dated:
        raise InputError(f"{_WHERE} has the date {dates[0]}, but no table has a time. Remove it.")
    if days is not None and (days < 1 or not database.is_dated):
        raise InputError("--days must be 1 or more, and needs a data set with times.")
    if label in (entities.spec.pkey, *entities.ids.column_names):
        raise InputError(f"The labels cannot be named {label}, as the key of {entity} is.")
    usual_time = "timestamp_" if label == "timestamp" else "timestamp"
    time = dates[0] if dates else usual_time
    kept = given.select([*ids, *dates, label])
    kept = kept.rename_columns([*entities.ids.column_names, *dates, label])
    days_given = days is not None
    if days is None and database.is_dated:
        days = _days_until_known(dataset, database, _times(kept, entities, time))
    ahead = f", which is known {days} days later" if days else ""
    manifest = TaskManifest(
        name=name,
        kind="external",
        task_type=task_type_for(label, plain(given[label]), _WHERE),
        description=f"For each row of {entity} in your table of labels: what is {label}{ahead}?",
        entity_table=entity,
        entity_col=entities.spec.pkey,
        time_col=time if database.is_dated else None,
        target_col=label,
        timedelta=f"{days} days" if days else None,
        days_given=days_given,
        extra_files=[GIVEN_LABELS],
        # A column of that name is most likely where the labels came from.
        remove_columns=[(entity, label)] if label in entities.feature_columns else [],
    )
    return manifest, kept


def keep_labels(kept: pa.Table, path: Path) -> None:
    """Write the second result of `given_labels` into the task folder `path`."""
    pq.write_table(kept.replace_schema_metadata(_VERSION), path / GIVEN_LABELS)


def given_split(given: Task, dataset: Dataset, database: Database, split: str) -> pa.Table:
    """A `split` of the labels that a task keeps, under the present keys of their entities."""
    task = given.manifest
    entities = database.tables[task.entity_table or ""]
    kept = read_parquet(given.files[GIVEN_LABELS]) if GIVEN_LABELS in given.files else None
    if kept is None or not _VERSION.items() <= (kept.schema.metadata or {}).items():
        raise InputError(
            f"The {GIVEN_LABELS} of {given.location} is absent or of another format. Pass the "
            "task itself, or define it again."
        )
    rows = _rows(kept, entities)
    times = _times(kept, entities, task.time_col)
    window = window_seconds(task) if task.timedelta else 0
    period = split_by_hash(entities)[rows]
    overlaps = np.zeros(len(rows), bool)
    if task.time_col:
        cuts = [dataset.val_time, dataset.test_time]
        period = np.searchsorted(cuts, times, side="right")
        overlaps = times + window > np.array([*cuts, NEVER + window])[period]
    unused = {
        f"name no row of {entities.name}": rows < 0,
        "have no time": times == NEVER,
        "cover days on both sides of a split date": overlaps,
    }
    if task.time_col:
        # A label may be dated just after an export. Much later, the rows before it are missing.
        end = max(database.time_span()[1], dataset.test_time)
        grace = max(window, dataset.test_time - dataset.val_time)
        unused[f"are dated long after the data end, on {format_moment(end)}"] = times > end + grace
    used = np.ones(len(rows), bool)
    for cause, marked in unused.items():
        if split == "train" and (marked & used).any():
            count = f"{(marked & used).sum():,} of the {len(rows):,} given labels"
            warn(f"Task {task.name!r}: {count} {cause}, and are left out.")
        used &= ~marked
    repeats = pd.DataFrame({"row": rows[used], "time": times[used]}).duplicated().sum()
    if repeats:
        raise InputError(f"{_WHERE} repeats an id and time in {repeats:,} rows. Keep one of each.")
    order = np.lexsort((rows, times))
    order = order[(used & (period == SPLITS.index(split)))[order]]
    columns = {task.time_col: pa.array(to_datetimes(times[order]))} if task.time_col else {}
    columns[task.entity_col or ""] = entities.keys_or_numbers.take(rows[order])
    return pa.table(columns | {task.target_col: kept[task.target_col].take(order)})


def _times(kept: pa.Table, entities: Table, column: str | None) -> np.ndarray:
    """Of each label: in its own `column`, or else its entity's. 0 in a data set without times."""
    if column in kept.column_names:
        return to_seconds(plain(kept[column]), _WHERE)
    if column and entities.time is not None:
        return np.append(entities.time, NEVER)[_rows(kept, entities)]
    return np.zeros(len(kept), np.int64)


def _days_until_known(dataset: Dataset, database: Database, times: np.ndarray) -> int | None:
    """The last label was known when the data ended, so none takes longer than that one did.

    At most half of the validation period goes to that. None if labels are known on their day.
    """
    dated = [table for table in database.tables.values() if table.time is not None]
    end = events_end([t for t in dated if (t.known_from < NEVER).any()], dataset.written_at)
    last = times[times < NEVER].max(initial=ALWAYS)
    days = int(min(end - last, (dataset.test_time - dataset.val_time) // 2) // DAY)
    if days < 1:
        return None
    warn(
        f"The labels stop before the data do, so each is taken to be known {days} days after its "
        "date, and none may reach across a split date. If you know how long it takes, pass --days."
    )
    return days


def _id_columns(database: Database, entities: Table, columns: list[str]) -> list[str]:
    """Those named like the entity's key, or like a foreign key that refers to it."""
    assert entities.ids is not None
    referring = [[link.column] for link in database.links if link.parent == entities.name]
    key = entities.ids.column_names
    spelt = {column.lower(): column for column in columns}
    for names in [key, *referring]:
        if len(names) == len(key) and all(name.lower() in spelt for name in names):
            return [spelt[name.lower()] for name in names]
    raise InputError(
        f"{_WHERE} needs the ids of {entities.name} under the name {' and '.join(key)}, but has "
        f"only: {listed(columns)}."
    )


def _rows(kept: pa.Table, entities: Table) -> np.ndarray:
    """The row that each label names, or -1. Ids are matched as text, so that 7.0 finds 7."""
    names = [] if entities.ids is None else entities.ids.column_names
    if not names or not set(names) <= set(kept.column_names):
        raise InputError(f"The key of {entities.name} has changed. Define the task again.")
    given_ids = _ids_as_text(kept, names)
    entity_ids = _ids_as_text(entities.ids, names)
    rows = pc.index_in(given_ids, value_set=entity_ids).fill_null(-1).to_numpy().astype(np.int64)
    if not (rows >= 0).any():
        raise InputError(
            f"No id in {_WHERE} names a row of {entities.name}, whose ids are like "
            f"{listed(entity_ids[:3].to_pylist())}."
        )
    return rows


def _ids_as_text(table: pa.Table, key: list[str]) -> pa.Array:
    """One text for each row, however many columns the `key` has."""
    texts = [to_strings(plain(table[column]), column) for column in key]
    return pc.binary_join_element_wise(*texts, pa.scalar("\0", pa.large_string()))


def task_type_for(name: str, values: pa.Array, option: str) -> str:
    """The type of a task whose labels, which an `option` gave under that `name`, are `values`."""
    if null_mask(values).all():
        raise InputError(f"{option}: the column {name} holds no label.")
    if is_list(values.type):
        return "multilabel_classification"
    kind = guess_kind(name, values, f"{option}: {name}")
    if pa.types.is_boolean(values.type) or kind == "numerical" or pa.types.is_integer(values.type):
        numbers = to_numbers(values, name)
        if np.isin(numbers[~np.isnan(numbers)], (0, 1)).all():
            return "binary_classification"
    if kind not in ("numerical", "categorical"):
        raise InputError(f"{option}: {name} is of type {kind}, and not a number or a class.")
    return "regression" if kind == "numerical" else "multiclass_classification"
