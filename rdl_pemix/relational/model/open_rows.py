"""Whom to predict for, and when, if no split of the task says so."""

from datetime import date

import numpy as np

from rdl_pemix.context.visibility import Questions, is_visible
from rdl_pemix.database.conditions import rows_that_meet
from rdl_pemix.database.population import active_rows, event_tables
from rdl_pemix.database.tables import Database, Table
from rdl_pemix.database.times import DAY, NEVER, format_moment, null_mask, parse_moment
from rdl_pemix.errors import InputError, listed, warn
from rdl_pemix.relational.model.spec import ModelSpec


def open_rows(
    database: Database, spec: ModelSpec, at: str | date | None, label_time: int, written_at: float
) -> tuple[np.ndarray, np.ndarray]:
    """The entity rows and their times: all that exist at a time, or whose cell is NULL.

    `label_time` is any time that the task had labels at. A row dated after the tables were
    `written_at` is merely planned.
    """
    target, entities = spec.target, database.tables[spec.target.entity_table]
    if at is not None and target.time_col is None:
        raise InputError("The model's task has no time, so --at does not apply.")
    forecast = bool(target.time_col) and not target.autocomplete
    if at is not None:
        moment = parse_moment(at, "--at")
    else:
        moment = _next_time(database, spec, label_time, written_at) if forecast else database.now()
    wanted, lacking = np.ones(len(entities), bool), "row"
    if target.autocomplete and target.target_col in entities.data.column_names:
        wanted = null_mask(entities.column(target.target_col))
        lacking = f"NULL in {target.target_col}"
    if spec.entity_where:
        wanted = rows_that_meet(database, entities.name, spec.entity_where)
        lacking = f"row where {' and '.join(spec.entity_where)}"
    if entities.time is not None:
        if target.autocomplete and (undated := (wanted & (entities.time == NEVER)).sum()):
            warn(f"{undated:,} rows of {entities.name} have no time, and get no prediction.")
        wanted &= entities.time <= moment
    if not wanted.any():
        advice = f" by {at}. Choose a later time." if at else ", so there is nothing to predict."
        raise InputError(f"{entities.name} has no {lacking}{advice}")
    rows = np.flatnonzero(wanted)
    if forecast:
        _check_moment(database, spec, moment)
    if target.autocomplete and entities.time is not None:
        return rows, entities.time[rows]
    return rows, np.full(len(rows), moment)


def _event_tables(database: Database, spec: ModelSpec) -> list[Table]:
    return event_tables(database, spec.target.entity_table, spec.label_tables)


def _dates(table: Table) -> np.ndarray:
    assert table.time is not None
    return table.time[table.time != NEVER]


def _next_time(database: Database, spec: ModelSpec, label_time: int, written_at: float) -> int:
    """The first time after the events that stands to them as the training times did.

    On data dated by the day that is the next midnight. A second after the last row would show a
    day more than any training example saw.
    """
    if not (tables := _event_tables(database, spec)):
        return database.now()
    dates = np.concatenate([_dates(table) for table in tables])
    step = int(np.gcd.reduce(np.append(dates - label_time, spec.database.window)))
    if (entities := database.tables[spec.target.entity_table]).time is not None:
        dates = np.concatenate([dates, _dates(entities)])  # so that each of them is answered for
    happened = dates[dates <= written_at + DAY]
    last = int((happened if len(happened) else dates).max())
    moment = last + step - (last - label_time) % step
    later = [
        f"{count:,} of {name}"
        for name, table in database.tables.items()
        if table.time is not None and (count := (_dates(table) > moment + DAY).sum())
    ]
    if later:
        warn(
            f"Predicting for {format_moment(moment)}, after the last row of "
            f"{listed([table.name for table in tables])}. Later rows are not seen: {listed(later)}."
            " To choose the time, use --at."
        )
    return moment


def _check_moment(database: Database, spec: ModelSpec, moment: int) -> None:
    tables, when = _event_tables(database, spec), format_moment(moment)
    item = spec.target.item_table
    if item and not is_visible(database.tables[item].known_from, moment).any():
        raise InputError(f"No row of {item} is known before {when}. Choose a later time.")
    if tables:
        dates, names = np.concatenate([_dates(t) for t in tables]), listed([t.name for t in tables])
        if not is_visible(dates, moment).any():
            warn(f"{when} is before the first row of {names}, so no prediction sees an event.")
        elif moment - dates.max() > max(spec.database.window, DAY):
            warn(
                f"The last row of {names} is of {format_moment(dates.max())}, so at {when} every "
                "entity seems to have gone quiet."
            )


def in_population(database: Database, spec: ModelSpec, asked: Questions) -> np.ndarray:
    """Whether the task would label each of some open rows, as far as that is known beforehand."""
    if spec.activity is None:
        return np.ones(len(asked.rows), bool)
    return active_rows(spec.activity, database, int(asked.times[0]))[asked.rows]


def warn_of_idle(spec: ModelSpec, asked: Questions, inside: np.ndarray) -> None:
    """`inside` is `in_population`."""
    if spec.activity and (idle := (~inside).sum()):
        warn(
            f"{idle:,} of the {len(inside):,} rows of {spec.target.entity_table} were not active "
            f"in the {spec.activity.days} days before {format_moment(asked.times[0])}. The model "
            "was trained and scored on active ones only, so disregard their predictions. "
            "`predict --population` can flag them or leave them out."
        )
