"""Reading back the SQL that `task` writes, which is all that a manifest records of a forecast."""

import re
from dataclasses import dataclass

from rdl_pemix.database.expressions import parse_expression
from rdl_pemix.database.manifests import TaskManifest
from rdl_pemix.database.tables import Database, Link, Table
from rdl_pemix.database.task_sql import sql_name
from rdl_pemix.errors import InputError

# The two clauses that keep a label from being 0 only because nothing was recorded.
_RECORDED_TIMES = "(FROM timestamps WHERE timestamp >= (SELECT min(moment) FROM {linked})) t"
KNOWN_SUM = "HAVING count(x.amount) > 0 OR count(x.entity) = 0"

_NAME = r'"(?:[^"]|"")*"'
_SQL = r"""(?:'[^']*'|"[^"]*"|[^'"])*?"""  # never ends inside a name or a text
_JOIN = rf"\n  JOIN {_NAME} j\d ON j\d\.{_NAME} = j\d\.({_NAME})"
_LEFT_JOIN = rf"\n  LEFT JOIN {_NAME} p\d+ ON p\d+\.{_NAME} = [jp]\d+\.{_NAME}"
_AMOUNT = rf"NULL|p\d+\.{_NAME}|nullif\(j0\.(?P<amount>{_NAME})::DOUBLE, 'NaN'\)"
_FORECAST = re.compile(
    rf"""WITH (?P<linked>linked_*) AS \(
  SELECT j\d\.(?P<key>{_NAME}) AS entity, j0\.(?P<moment>{_NAME}) AS moment,
    (?:{_AMOUNT}) AS amount, (?P<counted>{_SQL}) AS counted
  FROM (?P<events>{_NAME}) j0(?P<joins>(?:{_JOIN})*)(?:{_LEFT_JOIN})*
\), (?P<seeds>seeds_*) AS \(
  SELECT (?:DISTINCT )?t\.timestamp, (?:x\.entity|e\.{_NAME} AS entity) FROM (?P<times>.*)
(?:  JOIN linked_* x ON .*
    AND x\.moment > t\.timestamp - INTERVAL '(?P<days>\d+) days')?"""
)
_AGGREGATE = r"(?i:(?!select|from|over).)*"  # of one group's rows alone
_AFTER_SEEDS = re.compile(
    rf"""(?:
  WHERE e\.{_NAME} IN \(SELECT j0\.{_NAME} FROM (?P<entities>{_NAME}) j0(?:{_LEFT_JOIN})*
  WHERE (?P<chosen>{_SQL})\))?
\)
SELECT s\.timestamp AS (?P<time>{_NAME}), s\.entity AS {_NAME},
  {_AGGREGATE} AS {_NAME}
FROM seeds_* s
LEFT JOIN \(FROM linked_* WHERE counted\) x ON x\.entity = s\.entity
  AND x\.moment > s\.timestamp AND x\.moment <= s\.timestamp \+ INTERVAL '\{{timedelta\}}'
GROUP BY s\.timestamp, s\.entity
(?:HAVING {_AGGREGATE})?"""
)
_PARENT_JOIN = rf"JOIN ({_NAME}) ([jp]\d+) ON \2\.({_NAME}) = ([jp]\d+)\.({_NAME})"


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


def links_followed(manifest: TaskManifest, database: Database) -> list[Link] | None:
    """The foreign keys along which a forecast reads parents of its events and its entities.

    None unless all of its SQL is what `task` writes for these tables, unedited.
    """
    sql = manifest.sql or ""
    head = _FORECAST.match(sql)
    tables = {sql_name(name): table for name, table in database.tables.items()}
    entities = database.tables[manifest.entity_table or manifest.src_entity_table or ""]
    if not head or head["events"] not in tables:
        return None
    seeds = seeds_sql(entities, int(head["days"] or 0), head["linked"])
    start = sql.index("SELECT", head.end("seeds"))
    tail = _AFTER_SEEDS.fullmatch(sql, start + len(seeds))
    if not (tail and sql.startswith(seeds, start)):
        return None
    times = (tables[head["events"]].spec.time_col, manifest.time_col)
    if [head["moment"], tail["time"]] != [sql_name(time or "") for time in times]:
        return None
    if tail["entities"] not in (None, sql_name(entities.name)):
        return None
    try:
        for condition in filter(None, (head["counted"], tail["chosen"])):
            parse_expression(condition, "")
    except InputError:
        return None

    links = {
        tuple(
            map(sql_name, (x.child, x.column, x.parent, database.tables[x.parent].spec.pkey or ""))
        ): x
        for x in database.links
    }
    followed = []
    for part, first in (head[0], head["events"]), (tail[0], tail["entities"]):
        aliases = {"j0": first}
        for parent, alias, key, child, column in re.findall(_PARENT_JOIN, part):
            aliases[alias] = parent
            followed.append((aliases.get(child, ""), column, parent, key))
    return [links[join] for join in followed] if links.keys() >= set(followed) else None


def seeds_sql(entities: Table, active_days: int | None, linked: str) -> str:
    """Who is asked about at each time. It depends on the past alone."""
    key = f"e.{sql_name(entities.spec.pkey or '')}"
    time, times = entities.spec.time_col, _RECORDED_TIMES.format(linked=linked)
    if not time and not active_days:
        return f"""SELECT t.timestamp, x.entity FROM {times}
  JOIN (SELECT entity, min(moment) AS moment FROM {linked} GROUP BY 1) x ON x.moment <= t.timestamp
  JOIN {sql_name(entities.name)} e ON {key} = x.entity"""
    exists = f"e.{sql_name(time)} <= t.timestamp" if time else "true"
    if not active_days:
        return f"""SELECT t.timestamp, {key} AS entity FROM {times}
  JOIN {sql_name(entities.name)} e ON {exists}"""
    return f"""SELECT DISTINCT t.timestamp, x.entity FROM {times}
  JOIN {linked} x ON x.moment <= t.timestamp
    AND x.moment > t.timestamp - INTERVAL '{active_days} days'
  JOIN {sql_name(entities.name)} e ON {key} = x.entity AND {exists}"""


def corrected(manifest: TaskManifest) -> TaskManifest:
    """The `manifest`, with the clauses above if release 0.1 wrote it without them."""
    sql = manifest.sql or ""
    if not (parts := _FORECAST.match(sql)) or parts["times"] != "timestamps t":
        return manifest
    start, end = parts.span("times")
    sql = sql[:start] + _RECORDED_TIMES.format(linked=parts["linked"]) + sql[end:]
    if _is_unguarded_sum(sql):
        sql += KNOWN_SUM
    return manifest.model_copy(update={"sql": sql})


def _is_unguarded_sum(sql: str) -> bool:
    is_sum = ", coalesce(sum(x.amount), 0) AS " in sql
    return is_sum and sql.endswith("GROUP BY s.timestamp, s.entity\n")
