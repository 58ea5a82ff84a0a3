"""`task`: a task folder with its manifest and labels."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from rdl_pemix.access import Access
from rdl_pemix.data.dataset import Task
from rdl_pemix.data.files import read_parquet
from rdl_pemix.data.manifests import GIVEN_LABELS, MANIFEST, TaskManifest, read_yaml, write_yaml
from rdl_pemix.data.tables import Table, read_database
from rdl_pemix.datasets.opening import DatasetLike, open_dataset
from rdl_pemix.datasets.summaries import TaskSummary
from rdl_pemix.errors import InputError, as_list, require_known, warn
from rdl_pemix.migrations.tasks import corrected
from rdl_pemix.outputs import check_output, scratch_folder, staged
from rdl_pemix.sources.proposal import read_one_table
from rdl_pemix.sources.schema_file import SchemaLike, read_schema
from rdl_pemix.tasks.autocomplete import autocomplete_manifest
from rdl_pemix.tasks.bound_task import check_hidden_columns
from rdl_pemix.tasks.forecast import ForecastSpec, forecast_manifest
from rdl_pemix.tasks.given_labels import given_labels, keep_labels
from rdl_pemix.tasks.label_files import write_labels
from rdl_pemix.tasks.outcomes import outcome_manifest


def define_task(
    dataset: DatasetLike,
    name: str,
    *,
    entity: str | None = None,
    events: str | None = None,
    days: int | None = None,
    predict: str = "any",
    column: str | None = None,
    where: Sequence[str] = (),
    via: str | None = None,
    active_days: int | None = None,
    entity_where: Sequence[str] = (),
    threshold: str | float | None = None,
    items: str | None = None,
    top_k: int | None = None,
    label: str | None = None,
    labels: str | Path | pd.DataFrame | None = None,
    schema: SchemaLike = None,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    include: Sequence[str] = (),
    outcome: str | None = None,
    autocomplete: str | None = None,
    manifest: str | Path | None = None,
    hide: Sequence[str] = (),
    out: str | Path | None = None,
    overwrite: bool = False,
) -> TaskSummary:
    """Say what to predict: add a task to a data set, or write it to `out`.

    Give one of five definitions:

    - A forecast asks about each row of `entity` and its `events` in the next `days`.
    - `outcome` asks about each row of `entity` at its own time.
    - `labels` is your own table of ids of `entity`, dates and labels.
    - `autocomplete` names a column to fill in.
    - `manifest` is a RelBench task manifest.

    Args:
        dataset: The data set, as in `train`.
        name: The new task's name.
        entity: The table whose rows are asked about.
        events: The dated table that a forecast looks ahead in.
        days: How far a forecast looks ahead, or how long one of `labels` takes to become known.
            By default that is as long as the last label precedes the end of the data.
        predict: "any", "none" or "count" of the events; the "sum", "mean", "min", "max" or number
            of "distinct" values of their `column`; "days-until" the next; or "items".
        column: The events' column, for "sum", "mean", "min", "max" and "distinct".
        where: Conditions that an event must all meet to count, as "status=paid" or in SQL.
        via: The foreign key to follow, if the events reach the entity in several ways. With
            "home,away", an event counts in either role.
        active_days: Label only the entities with an event in that many days before, or with 0
            all of them. By default all, but for "none" those within the usual time between events.
        entity_where: Conditions like those of `where`, on the entities.
        threshold: Makes a number a yes or no: 5 for at least 5, or a text like ">100".
        items: The table to recommend from, with `predict="items"`.
        top_k: How many items a model names. By default 10.
        label: The name of a forecast's answer column, or the column of `labels` that is the label.
        labels: Your own labels, as a DataFrame or a CSV or Parquet file.
        schema: How to read `labels`, as in `import_database`. In it, their table has the file's
            stem for a name, or else "labels".
        encoding: For `labels`, as in `import_database`.
        decimal: For `labels`, as in `import_database`.
        date_order: For `labels`, as in `import_database`.
        include: For `labels`, as in `import_database`.
        outcome: An SQL expression on the row as it stands `days` later, such as
            "delivered > promised". It may aggregate children, as in "count(refunds.amount) > 0".
        autocomplete: The TABLE.COLUMN to fill in.
        manifest: A RelBench task manifest, or the folder that holds it.
        hide: Each TABLE.COLUMN that models must not see. It may be a foreign key.
        out: The task's folder. By default tasks/NAME in the data set, or none if that is in memory.
            A data set on the Hub needs it.
        overwrite: Replace an earlier task in that folder.

    Returns:
        A `TaskSummary`: a dict of the question, and the labels' count and balance by split and by
        period. It holds the task, and serves with any tables of this schema. With the data set that
        it was added to, `name` does too.

    Example:
        >>> import rdl_pemix
        >>> shop = rdl_pemix.write_demo("shop", customers=100, overwrite=True)
        >>> churn = rdl_pemix.define_task(
        ...     shop,
        ...     "churn",
        ...     entity="customers",
        ...     events="orders",
        ...     days=90,
        ...     predict="none",
        ...     active_days=365,
        ...     label="leaves",
        ...     out="churn",
        ...     overwrite=True,
        ... )
        >>> list(churn.labels())
        ['customer_id', 'timestamp', 'leaves', 'split']
    """
    where = as_list(where)
    entity_where = as_list(entity_where)
    hide = as_list(hide)
    include = as_list(include)
    asked = (events, column, via, active_days, threshold, items, top_k, *where, *entity_where)
    is_forecast = any(option is not None for option in asked)
    chosen = [is_forecast, *(x is not None for x in (labels, outcome, autocomplete, manifest))]
    if is_forecast:
        complete = None not in (entity, events, days)
    elif outcome is not None:
        complete = None not in (entity, days)
    elif labels is not None:
        complete = entity is not None
    else:
        complete = (entity, days, label) == (None, None, None)
    if sum(chosen) != 1 or not complete:
        raise InputError(
            "Give --entity, --events and --days; or --entity and --labels; or --entity, --outcome "
            "and --days; or only --autocomplete; or only --manifest."
        )
    if labels is None and any((schema, encoding, decimal, date_order, include)):
        raise InputError(
            "--schema, --encoding, --decimal, --date-order and --include go with --labels."
        )
    if not re.fullmatch(r"\w[\w. -]*", name):
        raise InputError(f"A task's name is letters, digits, '-', '_' and '.', not {name!r}.")
    dataset = open_dataset(dataset)
    if out is None and dataset.hub_name:
        raise InputError(
            f"{dataset.manifest.name} is on the Hub, and cannot be added to. Name a folder with "
            "--out."
        )
    place = out or (dataset.path and dataset.path / "tasks" / name)
    if place and (check_output(place, overwrite, MANIFEST) / "db").exists():
        raise InputError(f"{out} is a data set, not a task folder. Choose another --out.")
    database = read_database(dataset)

    kept_labels = None
    access = dataset.access
    if manifest is not None:
        file = Path(manifest).expanduser()
        file = file / MANIFEST if file.is_dir() else file
        task = corrected(read_yaml(file, TaskManifest))
        task.name = name
        if GIVEN_LABELS in task.extra_files:
            kept_labels = read_parquet(file.with_name(GIVEN_LABELS))
            access |= Access.of([file.with_name(GIVEN_LABELS)])
    elif autocomplete is not None:
        task = autocomplete_manifest(name, dataset, database, autocomplete)
    elif outcome is not None:
        assert entity is not None and days is not None
        task = outcome_manifest(name, dataset, database, entity, outcome, days, label or "outcome")
    elif labels is not None:
        layout = read_schema(schema, encoding=encoding, decimal=decimal, date_order=date_order)
        for table in include:
            layout.table(table).ignore = False
        given = read_one_table(labels, "--labels", layout)
        if isinstance(labels, str | Path):
            access |= Access.of([Path(labels).expanduser()])
        task, kept_labels = given_labels(name, dataset, database, given, entity or "", label, days)
    else:
        assert entity is not None and events is not None and days is not None
        question = ForecastSpec(
            entity=entity,
            events=events,
            days=days,
            predict=predict,
            column=column,
            where=where,
            entity_where=entity_where,
            via=via,
            active_days=active_days,
            threshold=threshold,
            items=items,
            top_k=top_k,
        )
        task = forecast_manifest(name, dataset, database, question, label)
    keys = {f"{link.child}.{link.column}": (link.child, link.column) for link in database.links}
    features = database.feature_names() | keys
    for hidden in hide:
        require_known(hidden, features, "feature column or foreign key", "--hide")
        task.remove_columns = [*task.remove_columns, features[hidden]]
    check_hidden_columns(task, database)
    if task.kind == "autocomplete":
        _warn_if_keyless(database.tables.get(task.entity_table or ""))

    with staged(place, overwrite, MANIFEST, access) if place else scratch_folder() as draft:
        if kept_labels is not None:
            keep_labels(kept_labels, draft)
        write_yaml(draft / MANIFEST, task)
        summary = write_labels(dataset, database, draft)
        split_times = dataset.val_time, dataset.test_time
        defined = replace(Task.read(draft).definition(), access=access, split_times=split_times)
    if not place:
        dataset.held_tasks[name] = defined
    folder = Path(place).expanduser().resolve() if place else None
    return TaskSummary(summary | {"path": place and str(place)}, dataset, defined, folder)


def _warn_if_keyless(table: Table | None) -> None:
    if table is not None and table.ids is None:
        order = "" if table.time is None else ", which is in time order and not the source's"
        warn(
            f"{table.name} has no primary key, so predictions will name its rows by their row "
            f"number, from 0, in the data set's db/{table.name}.parquet{order}. For ids of your "
            "own, set primary_key in the schema file, and import again."
        )
