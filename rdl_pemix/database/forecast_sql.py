"""The manifest of a forecast that a user describes without SQL."""

from collections.abc import Iterator, Sequence

import numpy as np

from rdl_pemix.database.columns import is_number
from rdl_pemix.database.conditions import condition_sql, parse_condition
from rdl_pemix.database.folder import Folder
from rdl_pemix.database.manifests import TaskManifest
from rdl_pemix.database.tables import Database, Link, Table
from rdl_pemix.database.task_sql import sql_name
from rdl_pemix.database.times import DAY, NEVER, format_moment, null_mask
from rdl_pemix.database.written_forecast import KNOWN_SUM, RECORDED_TIMES
from rdl_pemix.errors import InputError, listed, require_known, warn

AGGREGATES = ("any", "count", "sum", "mean")

_MAX_HOPS = 3
_MAX_EVALUATION_WINDOWS = 40
_MAX_CANDIDATE_LABELS = 200_000_000
_LONG_SILENCE = 2 * 365 * DAY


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
    """The manifest for the options of `define_task`. `written_forecast` parses its SQL."""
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
    windows = _training_windows(folder, source, days * DAY)
    if not active_days and windows * len(entities) > _MAX_CANDIDATE_LABELS:
        raise InputError(
            f"{windows:,} windows for {len(entities):,} entities pass the limit of "
            f"{_MAX_CANDIDATE_LABELS:,} labels. Use more --days, or --active-days."
        )

    key = entities.spec.pkey
    entity_col = key.replace("{timedelta}", "timedelta")  # an alias that RelBench leaves alone
    time_name, target_name = (n + "_" * (n == key.lower()) for n in ("timestamp", predict))
    conditions = [parse_condition(source, text) for text in where]
    counted = " AND ".join(condition_sql(source, condition) for condition in conditions) or "true"
    amount = _amount(source, predict, column)
    _warn_of_nulls(source, predict, column, {condition.column for condition in conditions})
    label = {
        "any": "(count(x.entity) > 0)::INTEGER",
        "count": "count(x.entity)",
        "sum": "coalesce(sum(x.amount), 0)",
        "mean": "avg(x.amount)",
    }[predict]
    known = {"sum": KNOWN_SUM, "mean": "HAVING count(x.amount) > 0"}.get(predict, "")
    linked, seeds = (_unlike_tables(word, database) for word in ("linked", "seeds"))
    sql = f"""\
WITH {linked} AS (
  SELECT {owner} AS entity, j0.{sql_name(source.spec.time_col)} AS moment,
    {amount} AS amount, {counted} AS counted
  FROM {joins}
), {seeds} AS (
  {_seeds(entities, active_days, linked)}
)
SELECT s.timestamp AS {sql_name(time_name)}, s.entity AS {sql_name(entity_col)},
  {label} AS {sql_name(target_name)}
FROM {seeds} s
LEFT JOIN (FROM {linked} WHERE counted) x ON x.entity = s.entity
  AND x.moment > s.timestamp AND x.moment <= s.timestamp + INTERVAL '{{timedelta}}'
GROUP BY s.timestamp, s.entity
{known}"""

    subject = f"{events}.{column}" if column else events
    condition = f" where {' and '.join(where)}" if where else ""
    return TaskManifest(
        name=name,
        kind="forecast",
        task_type="binary_classification" if predict == "any" else "regression",
        description=f"For each row of {entity}: {predict} of {subject}{condition} in {days} days.",
        entity_table=entity,
        entity_col=entity_col,
        time_col=time_name,
        target_col=target_name,
        timedelta=f"{days} days",
        num_eval_timestamps=_evaluation_windows(folder, database, source, days * DAY),
        sql=sql,
    )


def _unlike_tables(name: str, database: Database) -> str:
    while name in map(str.lower, database.tables):
        name += "_"
    return name


def _training_windows(folder: Folder, events: Table, window: int) -> int:
    assert events.time is not None
    moments = np.unique(events.time[events.time <= folder.val_time])
    if not len(moments) or folder.val_time - moments[0] < window:
        raise InputError(
            f"No window of {window // DAY} days fits between the first row of {events.name} and "
            f"the validation date, {format_moment(folder.val_time)}. Shorten the window, or move "
            "the split dates in the schema file."
        )
    span, gaps = folder.val_time - moments[0], np.diff(moments, append=folder.val_time)
    if gaps.max() > max(_LONG_SILENCE, 3 * window, span / 4):
        start = moments[gaps.argmax()]
        warn(
            f"{events.name} has no row between {format_moment(start)} and "
            f"{format_moment(start + gaps.max())}, and the training labels take that for a time "
            "without events. If none were recorded, or a date is wrong, remove the earlier rows."
        )
    return int(span // window)


def _warn_of_nulls(events: Table, predict: str, column: str | None, compared: set[str]) -> None:
    effects = dict.fromkeys(sorted(compared), "They meet no condition, and are not counted.")
    if column:
        effects[column] = effects.get(column) or (
            f"The {predict} is of the other rows, and a window that has only such rows gets no "
            "label."
        )
    for name, effect in effects.items():
        if nulls := null_mask(events.column(name)).sum():
            warn(f"{events.name}.{name} is NULL in {nulls:,} of {len(events):,} rows. {effect}")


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


def _seeds(entities: Table, active_days: int | None, linked: str) -> str:
    """Who is asked about at each time. It depends on the past alone."""
    key = f"e.{sql_name(entities.spec.pkey or '')}"
    time, times = entities.spec.time_col, RECORDED_TIMES.format(linked=linked)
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


def _amount(events: Table, predict: str, column: str | None) -> str:
    if (predict in ("sum", "mean")) != (column is not None):
        raise InputError("--column goes with --predict sum or mean, and those need it.")
    if column is None:
        return "NULL"
    numeric = [c for c in events.feature_columns if is_number(events.data.schema.field(c).type)]
    require_known(column, numeric, f"numeric column of {events.name}", "--column")
    return f"nullif(j0.{sql_name(column)}::DOUBLE, 'NaN')"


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
    joins = f"{sql_name(events)} j0"
    for i, link in enumerate(found[0][:-1]):
        parent, key = sql_name(link.parent), sql_name(database.tables[link.parent].spec.pkey or "")
        joins += f"\n  JOIN {parent} j{i + 1} ON j{i + 1}.{key} = j{i}.{sql_name(link.column)}"
    return joins, f"j{hops - 1}.{sql_name(found[0][-1].column)}"
