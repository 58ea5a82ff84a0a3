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
_JOIN = rf"\n  JOIN {_NAME} j\d ON j\d\.{_NAME} = j\d\.({_NAME})"
_FORECAST = re.compile(
    rf"""WITH (?P<linked>linked_*) AS \(
  SELECT j\d\.(?P<key>{_NAME}) AS entity, j0\.{_NAME} AS moment,
    (?:NULL|nullif\(j0\.{_NAME}::DOUBLE, 'NaN'\)) AS amount, (?:'[^']*'|"[^"]*"|[^'"])*? AS counted
  FROM (?P<events>{_NAME}) j0(?P<joins>(?:{_JOIN})*)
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


def written_forecast(manifest: TaskManifest, database: Database) -> WrittenForecast | None:
    """The definition of a forecast that `task` wrote, or None for any other task."""
    if not (parts := _FORECAST.match(manifest.sql or "")):
        return None
    known = [name for table in database.tables.values() for name in (table.name, *table.spec.fkeys)]
    names = {sql_name(name): name for name in known}
    events, *keys = (
        names.get(quoted, quoted[1:-1])
        for quoted in (parts["events"], *re.findall(_JOIN, parts["joins"]), parts["key"])
    )
    return WrittenForecast(events, keys, int(parts["days"]) if parts["days"] else None)


def corrected(manifest: TaskManifest) -> TaskManifest:
    """The `manifest`, with the clauses above if release 0.1 wrote it without them."""
    sql = manifest.sql or ""
    if not (parts := _FORECAST.match(sql)) or parts["times"] != "timestamps t":
        return manifest
    start, end = parts.span("times")
    sql = sql[:start] + RECORDED_TIMES.format(linked=parts["linked"]) + sql[end:]
    if is_unguarded_sum(manifest):
        sql += KNOWN_SUM
    return manifest.model_copy(update={"sql": sql})


def is_unguarded_sum(manifest: TaskManifest) -> bool:
    """Whether release 0.1 wrote this task, and it takes a sum of only NULLs for 0."""
    sql = manifest.sql or ""
    return (
        bool(_FORECAST.match(sql))
        and ", coalesce(sum(x.amount), 0) AS " in sql
        and sql.endswith("GROUP BY s.timestamp, s.entity\n")
    )
