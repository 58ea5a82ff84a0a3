"""The manifest of a forecast that a user describes without SQL."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa

from rdl_pemix.database.columns import is_number
from rdl_pemix.database.folder import Folder
from rdl_pemix.database.manifests import TaskManifest
from rdl_pemix.database.sql import literal, quote
from rdl_pemix.database.tables import Database, Link, Table
from rdl_pemix.database.times import DAY, NEVER, format_moment, is_text
from rdl_pemix.errors import InputError, listed, require_known

AGGREGATES = ("any", "count", "sum", "mean")

_MAX_HOPS = 3
_MAX_EVALUATION_WINDOWS = 40
_MAX_CANDIDATE_LABELS = 200_000_000
_CONDITION = re.compile(r"(.+?)\s*(<=|>=|!=|<>|==?|<|>)\s*(['\"]?)(.*)\3", re.DOTALL)


def forecast_manifest(
    name: str,
    folder: Folder,
    database: Database,
    *,
    entity: str,
    events: str,
    days: int,
    predict: str,
    column: str | None,
    where: Sequence[str],
    via: str | None,
    active_days: int | None,
) -> TaskManifest:
    require_known(predict, AGGREGATES, "kind of prediction")
    require_known(entity, database.tables, "table", "--entity")
    require_known(events, database.tables, "table", "--events")
    entities, source = database.tables[entity], database.tables[events]
    if source.spec.time_col is None:
        raise InputError(f"{events} has no time. Give it one in the schema file, and import again.")
    if days < 1 or (active_days is not None and active_days < 1):
        raise InputError("A number of days must be 1 or more.")
    joins, owner = _path_to_entity(database, events, entity, via)
    assert entities.spec.pkey is not None
    windows = (folder.val_time - database.time_span()[0]) // (days * DAY)
    if not active_days and windows * len(entities) > _MAX_CANDIDATE_LABELS:
        raise InputError(
            f"{windows:,} windows for {len(entities):,} entities pass the limit of "
            f"{_MAX_CANDIDATE_LABELS:,} labels. Use more --days, or --active-days."
        )

    key = entities.spec.pkey
    time_name, target_name = (n + "_" * (n == key.lower()) for n in ("timestamp", predict))
    counted = " AND ".join(_condition(source, text) for text in where) or "true"
    label = {
        "any": "(count(x.entity) > 0)::INTEGER",
        "count": "count(x.entity)",
        "sum": "coalesce(sum(x.amount), 0)",
        "mean": "avg(x.amount)",
    }[predict]
    sql = f"""\
WITH linked AS (
  SELECT {owner} AS entity, j0.{quote(source.spec.time_col)} AS moment,
    {_amount(source, predict, column)} AS amount, {counted} AS counted
  FROM {joins}
), seeds AS (
  {_seeds(entities, active_days)}
)
SELECT s.timestamp AS {quote(time_name)}, s.entity AS {quote(key)}, {label} AS {quote(target_name)}
FROM seeds s
LEFT JOIN (FROM linked WHERE counted) x ON x.entity = s.entity
  AND x.moment > s.timestamp AND x.moment <= s.timestamp + INTERVAL '{{timedelta}}'
GROUP BY s.timestamp, s.entity
{"HAVING count(x.amount) > 0" if predict == "mean" else ""}"""

    subject = f"{events}.{column}" if column else events
    condition = f" where {' and '.join(where)}" if where else ""
    return TaskManifest(
        name=name,
        kind="forecast",
        task_type="binary_classification" if predict == "any" else "regression",
        description=f"For each row of {entity}: {predict} of {subject}{condition} in {days} days.",
        entity_table=entity,
        entity_col=key,
        time_col=time_name,
        target_col=target_name,
        timedelta=f"{days} days",
        num_eval_timestamps=_evaluation_windows(folder, database, source, days * DAY),
        sql=sql,
    )


def _evaluation_windows(folder: Folder, database: Database, events: Table, window: int) -> int:
    """RelBench runs windows up to the database's last row, even if the events stop earlier."""
    assert events.time is not None
    count = min(max((folder.test_time - folder.val_time) // window, 1), _MAX_EVALUATION_WINDOWS)
    last = int(events.time[events.time != NEVER].max(initial=database.time_span()[0]))
    if database.time_span()[1] - last <= window:
        return count
    if last - folder.test_time < window:
        raise InputError(
            f"{events.name} ends at {format_moment(last)}, before the first test window does, so "
            "its labels would be false. Move the split dates in the schema file."
        )
    return min(count, (last - folder.test_time) // window)


def _seeds(entities: Table, active_days: int | None) -> str:
    """Who is asked about at each time. It depends on the past alone."""
    key = f"e.{quote(entities.spec.pkey or '')}"
    time = entities.spec.time_col
    if not time and not active_days:
        return f"""SELECT t.timestamp, x.entity FROM timestamps t
  JOIN (SELECT entity, min(moment) AS moment FROM linked GROUP BY 1) x ON x.moment <= t.timestamp
  JOIN {quote(entities.name)} e ON {key} = x.entity"""
    exists = f"e.{quote(time)} <= t.timestamp" if time else "true"
    if not active_days:
        return f"""SELECT t.timestamp, {key} AS entity FROM timestamps t
  JOIN {quote(entities.name)} e ON {exists}"""
    return f"""SELECT DISTINCT t.timestamp, x.entity FROM timestamps t
  JOIN linked x ON x.moment <= t.timestamp
    AND x.moment > t.timestamp - INTERVAL '{active_days} days'
  JOIN {quote(entities.name)} e ON {key} = x.entity AND {exists}"""


def _amount(events: Table, predict: str, column: str | None) -> str:
    if (predict in ("sum", "mean")) != (column is not None):
        raise InputError("--column goes with --predict sum or mean, and those need it.")
    if column is None:
        return "NULL"
    numeric = [c for c in events.feature_columns if is_number(events.data.schema.field(c).type)]
    require_known(column, numeric, f"numeric column of {events.name}", "--column")
    return f"nullif(j0.{quote(column)}::DOUBLE, 'NaN')"


def _condition(events: Table, text: str) -> str:
    if not (parts := _CONDITION.fullmatch(text.strip())):
        raise InputError(f"--where takes COLUMN=VALUE, or != < <= > >= for =, but got {text!r}.")
    column, operator, _, value = parts.groups()
    require_known(column, events.feature_columns, f"feature column of {events.name}", "--where")
    kind, cell = events.data.schema.field(column).type, f"j0.{quote(column)}"
    if not is_number(kind) or pa.types.is_decimal(kind):
        if is_text(kind) or pa.types.is_dictionary(kind):
            present = events.column(column).drop_null().unique().to_pylist()
            if operator in ("=", "==", "!=", "<>"):
                require_known(value, list(map(str, present)), f"value of {column}", "--where")
        # Split at braces, since RelBench replaces {timedelta} anywhere in the SQL.
        constant = literal(value).replace("{t", "{' || 't")
        return f"{cell} {operator} ({constant})"
    try:
        number = repr(int(value) if value.lstrip("+-").isdigit() else float(value))
    except ValueError:
        raise InputError(f"--where: {column} is numeric, but {value!r} is no number.") from None
    if pa.types.is_floating(kind):
        return f"nullif({cell}, 'NaN') {operator} {literal(number)}"
    return f"{cell} {operator} {number}"


def _path_to_entity(
    database: Database, events: str, entity: str, via: str | None
) -> tuple[str, str]:
    """The FROM clause along the shortest chain of foreign keys, and the entity's key in it."""

    def chains(table: str, hops: int) -> Iterator[list[Link]]:
        for link in (link for link in database.links if link.child == table):
            if hops > 1:
                yield from ([link, *rest] for rest in chains(link.parent, hops - 1))
            elif link.parent == entity:
                yield [link]

    for hops in range(1, _MAX_HOPS + 1):
        found = [c for c in chains(events, hops) if via in (None, *(link.column for link in c))]
        if len(found) > 1:
            routes = listed([" > ".join(link.column for link in chain) for chain in found])
            raise InputError(
                f"{events} reaches {entity} in several ways: {routes}. Pick one with --via."
            )
        if found:
            break
    else:
        through = f" through {via!r}" if via else ""
        raise InputError(
            f"No chain of up to {_MAX_HOPS} foreign keys leads from {events} to {entity}{through}."
            " Add the missing one to foreign_keys in the schema file, and import again."
        )
    joins = f"{quote(events)} j0"
    for i, link in enumerate(found[0][:-1]):
        key = quote(database.tables[link.parent].spec.pkey or "")
        joins += (
            f"\n  JOIN {quote(link.parent)} j{i + 1} ON j{i + 1}.{key} = j{i}.{quote(link.column)}"
        )
    return joins, f"j{hops - 1}.{quote(found[0][-1].column)}"
