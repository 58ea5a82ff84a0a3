"""The definition of a forecast. Earlier releases recorded only its SQL, so theirs is read back."""

import re
from functools import partial

from rdl_pemix.data.manifests import Forecast, TaskManifest, sql_digest
from rdl_pemix.data.sql import sql_name
from rdl_pemix.data.tables import Database

# The two clauses that keep a label from being 0 only because nothing was recorded.
RECORDED_TIMES = "(FROM timestamps WHERE timestamp >= (SELECT min(moment) FROM {linked})) t"
KNOWN_SUM = "HAVING count(x.amount) > 0 OR count(x.entity) = 0"

_NAME = r'"(?:[^"]|"")*"'
_SQL = r"""(?:'[^']*'|"[^"]*"|[^'"])*?"""  # never ends inside a name or a text
_JOIN = rf"\n  JOIN {_NAME} j\d ON j\d\.{_NAME} = j\d\.({_NAME})"
_LEFT_JOIN = rf"\n  LEFT JOIN {_NAME} p\d+ ON p\d+\.{_NAME} = [jp]\d+\.{_NAME}"
_AMOUNT = rf"NULL|p\d+\.{_NAME}|nullif\(j0\.{_NAME}::DOUBLE, 'NaN'\)"
_FORECAST = re.compile(
    rf"""WITH (?P<linked>linked_*) AS \(
  SELECT j\d\.(?P<key>{_NAME}) AS entity, j0\.(?P<moment>{_NAME}) AS moment,
    (?:{_AMOUNT}) AS amount, (?P<counted>{_SQL}) AS counted
  FROM (?P<events>{_NAME}) j0(?P<joins>(?:{_JOIN})*)(?:{_LEFT_JOIN})*
\), (?P<seeds>seeds_*) AS \(
  SELECT (?:DISTINCT )?t\.timestamp, (?:x\.entity|e\.{_NAME} AS entity) FROM (?P<times>.*)
(?:  JOIN linked_* x ON x\.moment <= t\.timestamp
    AND x\.moment > t\.timestamp - INTERVAL '(?P<days>\d+) days')?"""
)
_IS_ACTIVE = rf"(?:e\.{_NAME} = x\.entity AND )?"
# What follows that, if the entities are dated and nothing was edited.
_REST = re.compile(
    rf"""\s*JOIN (?P<entities>{_NAME}) e ON {_IS_ACTIVE}e\.(?P<born>{_NAME}) <= t\.timestamp
\)
SELECT s\.timestamp AS {_NAME}, s\.entity AS {_NAME},
.*
FROM seeds s
LEFT JOIN \(FROM linked WHERE counted\) x ON x\.entity = s\.entity
  AND x\.moment > s\.timestamp AND x\.moment <= s\.timestamp \+ INTERVAL '{{timedelta}}'
GROUP BY s\.timestamp, s\.entity(?:
HAVING .*)?\s*"""
)
_ANY_JOIN = re.compile(rf"JOIN ({_NAME}) ([jp]\d+) ON \2\.{_NAME} = ([jp]\d+)\.({_NAME})")
_QUERY_WORDS = re.compile(r"\b(?:SELECT|FROM|OVER)\b", re.IGNORECASE)
_OWN_QUERY_WORDS = 10


def forecast_of(manifest: TaskManifest, database: Database) -> Forecast | None:
    """The definition of a forecast that `task` wrote, or None for any other task."""
    if manifest.forecast and manifest.forecast.sql_sha256 == sql_digest(manifest.sql):
        return manifest.forecast
    if not (parts := _FORECAST.match(manifest.sql or "")):
        return None
    quoted = parts["events"], *re.findall(_JOIN, parts["joins"]), parts["key"]
    events, *keys = (_unquoted(name, database) for name in quoted)
    forecast = Forecast(events=events, keys=keys, active_days=int(parts["days"] or 0) or None)
    rest = _REST.fullmatch(parts.string, parts.end())
    has_subquery = len(_QUERY_WORDS.findall(parts.string)) != _OWN_QUERY_WORDS
    is_plain = parts["times"] == RECORDED_TIMES.format(linked="linked") and not has_subquery
    if rest and is_plain:
        read = partial(_unquoted, database=database)
        joins = _ANY_JOIN.findall(parts[0])
        tables = {"j0": events} | {alias: read(table) for table, alias, _, _ in joins}
        forecast.links = [(tables.get(alias, ""), read(key)) for _, _, alias, key in joins]
        forecast.links.append((tables.get(f"j{len(keys) - 1}", ""), keys[-1]))
        forecast.times = {events: read(parts["moment"]), read(rest["entities"]): read(rest["born"])}
    return forecast


def _unquoted(quoted: str, database: Database) -> str:
    names = (name for t in database.tables.values() for name in (t.name, *t.data.column_names))
    return next((name for name in names if sql_name(name) == quoted), quoted[1:-1])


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
    is_sum = ", coalesce(sum(x.amount), 0) AS " in " ".join(sql.split())
    return is_sum and sql.endswith("GROUP BY s.timestamp, s.entity\n")
