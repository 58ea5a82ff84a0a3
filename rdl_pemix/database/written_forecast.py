"""Reading back the SQL that `task` writes, which is all that a manifest records of a forecast."""

import re
from dataclasses import dataclass

from rdl_pemix.database.manifests import TaskManifest
from rdl_pemix.database.tables import Database
from rdl_pemix.database.task_sql import sql_name

# The two clauses that keep a label from being 0 only because nothing was recorded.
RECORDED_TIMES = "(FROM timestamps WHERE timestamp >= (SELECT min(moment) FROM {linked})) t"
KNOWN_SUM = "HAVING count(x.amount) > 0 OR count(x.entity) = 0"

_NAME = r'"(?:[^"]|"")*"'
_SQL = r"""(?:'[^']*'|"[^"]*"|[^'"])*?"""  # never ends inside a name or a text
_JOIN = rf"\n  JOIN {_NAME} j\d ON j\d\.{_NAME} = j\d\.({_NAME})"
_LEFT_JOIN = rf"\n  LEFT JOIN {_NAME} p\d+ ON p\d+\.{_NAME} = [jp]\d+\.{_NAME}"
_AMOUNT = rf"NULL|p\d+\.{_NAME}|nullif\(j0\.(?P<amount>{_NAME})::DOUBLE, 'NaN'\)"
_FORECAST = re.compile(
    rf"""WITH (?P<linked>linked_*) AS \(
  SELECT j\d\.(?P<key>{_NAME}) AS entity, j0\.{_NAME} AS moment,
    (?:{_AMOUNT}) AS amount, {_SQL} AS counted
  FROM (?P<events>{_NAME}) j0(?P<joins>(?:{_JOIN})*)(?:{_LEFT_JOIN})*
\), seeds_* AS \(
  SELECT (?:DISTINCT )?t\.timestamp, (?:x\.entity|e\.{_NAME} AS entity) FROM (?P<times>.*)
(?:  JOIN linked_* x ON .*
    AND x\.moment > t\.timestamp - INTERVAL '(?P<days>\d+) days')?"""
)


@dataclass(frozen=True)
class WrittenForecast:
    events: str
    keys: list[str]  # the foreign keys that lead from an event to its entity
    active_days: int | None
    unguarded_sum: str | None  # the column, if release 0.1 wrote a sum that takes only NULLs for 0


def written_forecast(manifest: TaskManifest, database: Database) -> WrittenForecast | None:
    """The definition of a forecast that `task` wrote, or None for any other task."""
    if not (parts := _FORECAST.match(manifest.sql or "")):
        return None
    tables = database.tables.values()
    names = {sql_name(name): name for t in tables for name in (t.name, *t.data.column_names)}
    events, *keys = (
        names.get(quoted, quoted[1:-1])
        for quoted in (parts["events"], *re.findall(_JOIN, parts["joins"]), parts["key"])
    )
    columns = database.tables[events].feature_columns if events in database.tables else []
    summed = names.get(parts["amount"])
    if not (_is_unguarded_sum(parts.string) and summed in columns):
        summed = None
    return WrittenForecast(events, keys, int(parts["days"]) if parts["days"] else None, summed)


def corrected(manifest: TaskManifest) -> TaskManifest:
    """The `manifest`, with the clauses above if release 0.1 wrote it without them."""
    sql = manifest.sql or ""
    if not (parts := _FORECAST.match(sql)) or parts["times"] != "timestamps t":
        return manifest
    start, end = parts.span("times")
    sql = sql[:start] + RECORDED_TIMES.format(linked=parts["linked"]) + sql[end:]
    if _is_unguarded_sum(sql):
        sql += KNOWN_SUM
    return manifest.model_copy(update={"sql": sql})


def _is_unguarded_sum(sql: str) -> bool:
    is_sum = ", coalesce(sum(x.amount), 0) AS " in sql
    return is_sum and sql.endswith("GROUP BY s.timestamp, s.entity\n")
