"""Rows that were deleted while their events were kept. Without them, only survivors get labels."""

from collections.abc import Mapping

from rdl_pemix.data.manifests import RESTORED
from rdl_pemix.data.sql import quote
from rdl_pemix.sources.keys import join_condition
from rdl_pemix.sources.source import RESTORED_ROWS, TIME, Source

_FEWEST_ROWS = 10
_SMALLEST_SHARE = 0.01  # of the rows that are left; fewer are strays, and bias nothing
_BUSIEST = 2  # times the events of any real row: such a key is a placeholder, like 0 for a guest


def with_deleted_rows(source: Source, views: Mapping[str, str]) -> dict[str, str]:
    """The dated `views`, with a row for each key that dated rows name and their parent lacks.

    It holds the key, the time of its first event, and NULL in every other cell.
    """
    space = source.space
    completed = dict(views)
    for name, view in views.items():
        schema = source.schema.table(name)
        references = _references(source, views, name)
        if not references or schema.restore_deleted is False:
            continue
        keys = space.create(
            "TABLE",
            f"""SELECT id, min(t) AS t, count(*) AS events, bool_or(is_kept) AS is_kept
                FROM ({references}) WHERE id IS NOT NULL AND t IS NOT NULL GROUP BY id""",
        )
        most = f"{_BUSIEST} * (SELECT max(events) FROM {keys} WHERE is_kept)"
        deleted = f"FROM {keys} WHERE NOT is_kept AND events <= {most}"
        count = space.value(f"SELECT count(*) {deleted}")
        kept = space.value(f"SELECT count(*) FROM {view}")
        if count < max(_FEWEST_ROWS, _SMALLEST_SHARE * kept):
            continue
        time = "t" if schema.is_dated else "NULL"
        completed[name] = space.create(
            "VIEW",
            f"""SELECT *, false AS {quote(RESTORED)} FROM {view} UNION ALL BY NAME
                SELECT id AS {quote(schema.primary_key[0])}, {time} AS {TIME},
                    true AS {quote(RESTORED)} {deleted}""",
        )
        source.note(name, schema.primary_key[0], RESTORED_ROWS, count)
    return completed


def _references(source: Source, views: Mapping[str, str], name: str) -> str:
    """SQL for the `id` and time `t` of the rows that refer to a table, and if their parent
    `is_kept`. Empty if no other table with a time of its own does."""
    primary_key = source.schema.table(name).primary_key
    if len(primary_key) != 1:
        return ""
    parent = views[name]
    kind = source.space.types(parent)[primary_key[0]]
    selects = []
    for child, view in views.items():
        schema = source.schema.table(child)
        for key in schema.foreign_keys if child != name and schema.time else ():
            if (key.parent, key.parent_columns) != (name, primary_key):
                continue
            selects.append(
                f"""SELECT TRY_CAST(c.{quote(key.columns[0])} AS {kind}) AS id, c.{TIME} AS t,
                        p.{quote(primary_key[0])} IS NOT NULL AS is_kept
                    FROM {view} c
                    LEFT JOIN {parent} p ON {join_condition(source.space, view, parent, key)}"""
            )
    return " UNION ALL ".join(selects)
