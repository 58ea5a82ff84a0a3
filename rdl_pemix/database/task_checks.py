"""A task's manifest, checked against the database."""

from rdl_pemix.database.autocomplete import ROW_NUMBER
from rdl_pemix.database.labels import Target
from rdl_pemix.database.manifests import TaskManifest, validated
from rdl_pemix.database.tables import Database
from rdl_pemix.errors import InputError, require_known

_RECOMMENDATION_FIELDS = {
    "entity_table": "src_entity_table",
    "entity_col": "src_entity_col",
    "target_col": "dst_entity_col",
    "item_table": "dst_entity_table",
    "top_k": "eval_k",
}


def checked_target(task: TaskManifest, database: Database) -> Target:
    """What the `task` predicts. Raises InputError if it names something that `database` lacks."""
    tables = database.tables
    where = f"The manifest of task {task.name!r}"
    names = {name: name for name in ("entity_table", "entity_col", "time_col", "target_col")}
    if task.task_type == "recommendation":
        names |= _RECOMMENDATION_FIELDS
    fields = {name: getattr(task, theirs) for name, theirs in names.items()}
    optional = {"entity_col", "time_col"} if task.kind == "autocomplete" else set()
    # Without a time every row is visible, which would show a forecast its own answer.
    if task.kind == "external" and not database.is_dated:
        optional = {"time_col"}
    if missing := [names[n] for n in names if fields[n] is None and n not in optional]:
        raise InputError(f"{where} lacks {', '.join(missing)}.")
    require_known(fields["entity_table"], tables, "table", where)
    if task.kind == "autocomplete":
        entities = tables[fields["entity_table"]]
        what = f"feature column of {entities.name}"
        require_known(fields["target_col"], entities.feature_columns, what, where)
        if fields["target_col"] == entities.spec.time_col:
            raise InputError(f"{where}: a table's time column cannot be predicted.")
        fields |= {
            "autocomplete": True,
            "entity_col": entities.spec.pkey or ROW_NUMBER,
            "time_col": entities.spec.time_col,
        }
    for name in filter(None, (fields["entity_table"], fields.get("item_table"))):
        require_known(name, tables, "table", where)
        if tables[name].keys is None and task.kind != "autocomplete":
            raise InputError(f"{where}: the entity table {name!r} has no pkey.")
    check_hidden_columns(task, database)
    return validated(Target, fields | {"task_type": task.task_type}, where)


def check_hidden_columns(task: TaskManifest, database: Database) -> None:
    """A misspelt name would leave the label's source in plain sight."""
    where = f"The hidden columns of task {task.name!r}"
    for table, column in task.remove_columns:
        require_known(table, database.tables, "table", where)
        require_known(column, database.tables[table].data.column_names, f"column of {table}", where)
