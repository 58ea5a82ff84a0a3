"""A forecast that a user describes without SQL: in plain words, and as a manifest."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from rdl_pemix.data.dataset import Dataset
from rdl_pemix.data.kinds import is_number
from rdl_pemix.data.manifests import Forecast, TaskManifest, sql_digest
from rdl_pemix.data.names import singular
from rdl_pemix.data.sql import WINDOW_MARK, sql_name
from rdl_pemix.data.tables import MAX_HOPS, Database, Table
from rdl_pemix.data.times import DAY, NEVER, format_moment, null_mask
from rdl_pemix.errors import InputError, listed, require_known, warn
from rdl_pemix.migrations.tasks import KNOWN_SUM, RECORDED_TIMES
from rdl_pemix.tasks.conditions import Condition, keys_query, outcomes, read_condition
from rdl_pemix.tasks.expressions import Ancestors, KeyChain, ancestors_of
from rdl_pemix.tasks.periods import split_times
from rdl_pemix.tasks.population import days_between_events

_OF_A_COLUMN = {"sum": "sum", "mean": "mean", "min": "lowest value", "max": "highest value"}
_NUMBERS = ("count", "distinct", *_OF_A_COLUMN, "days-until")
_PREDICTIONS = ("any", "none", *_NUMBERS, "items")
_BOUNDS = {">=": "at least", "<=": "at most", ">": "more than", "<": "less than"}
_USUAL_TOP_K = 10

_LABELS = {
    "any": "(count(x.entity) > 0)::INTEGER",
    "none": "(count(x.entity) = 0)::INTEGER",
    "count": "count(x.entity)",
    "distinct": "count(DISTINCT x.amount)",
    # An event that has not come by the window's end is that far off at least, and not absent.
    "days-until": f"""(epoch(coalesce(min(x.moment), s.timestamp + INTERVAL '{WINDOW_MARK}'))
    - epoch(s.timestamp)) / {DAY}""",
    "sum": "coalesce(sum(x.amount), 0)",
    "mean": "avg(x.amount)",
    "min": "min(x.amount)",
    "max": "max(x.amount)",
    "items": "list_sort(list_distinct(list(x.amount)))",
}
_MAX_EVALUATION_WINDOWS = 40
_MAX_CANDIDATE_LABELS = 200_000_000


@dataclass(frozen=True)
class ForecastSpec:
    """The options of `define_task` that describe a forecast. Refuses those that conflict."""

    entity: str
    events: str
    days: int
    predict: str
    column: str | None
    where: Sequence[str]
    entity_where: Sequence[str]
    via: str | None
    active_days: int | None
    threshold: str | float | None
    items: str | None
    top_k: int | None

    def __post_init__(self) -> None:
        require_known(self.predict, _PREDICTIONS, "kind of prediction")
        if any(n is not None and n < 1 for n in (self.days, self.active_days or None, self.top_k)):
            raise InputError("A number of days or of items must be 1 or more.")
        if (self.predict in (*_OF_A_COLUMN, "distinct")) != (self.column is not None):
            raise InputError(
                "--column goes with --predict sum, mean, min, max or distinct, and those need it."
            )
        if (self.predict == "items") != (self.items is not None) or (self.top_k and not self.items):
            raise InputError("--items and --top-k go with --predict items, which needs --items.")
        if self.bound and self.predict not in _NUMBERS:
            raise InputError(f"--threshold goes with --predict {listed(_NUMBERS)}.")
        if self.bound and self.predict == "days-until" and self.bound[1] >= self.days:
            raise InputError(
                "An event that never comes counts as --days away, so --threshold must be less. To "
                "ask whether it comes within --days, use --predict any."
            )

    @property
    def bound(self) -> tuple[str, float] | None:
        """The threshold's operator and number."""
        if self.threshold is None:
            return None
        text = str(self.threshold).strip()
        number = re.sub(f"^({'|'.join(_BOUNDS)})", "", text)
        try:
            if math.isfinite(float(number)):
                return text.removesuffix(number) or ">=", float(number)
        except ValueError:
            pass
        raise InputError(f"--threshold takes a number, or one after > >= < <=, but got {text!r}.")

    @property
    def roles(self) -> list[str]:
        """The foreign keys in `via`, any of which makes an event the entity's."""
        return [key.strip() for key in self.via.split(",")] if self.via else []

    @property
    def list_length(self) -> int:
        return self.top_k or _USUAL_TOP_K

    @property
    def task_type(self) -> str:
        if self.items:
            return "recommendation"
        yes_or_no = self.bound or self.predict in ("any", "none")
        return "binary_classification" if yes_or_no else "regression"

    def label_words(self) -> str:
        """A phrase for the label, as reasons quote it."""
        one = singular(self.events)
        phrases = {
            "any": f"some {one}",
            "none": f"no {one}",
            "count": f"the number of {self.events}",
            "distinct": f"the number of distinct {self.column}",
            "days-until": f"the wait in days for the next {one}",
        }
        words = phrases.get(self.predict, f"the {self.predict} of {self.column}")
        words += _where(self.where)
        return f"{words} was {_BOUNDS[self.bound[0]]} {self.bound[1]:.15g}" if self.bound else words

    def in_words(self) -> str:
        """One sentence, for a user to check."""
        who = f"each row of {self.entity}{_where(self.entity_where)}"
        events = f"{self.events} (via {' or '.join(self.roles)})" if self.via else self.events
        if self.active_days:
            if self.entity_where:
                who += ","
            who += f" with a row of {events} in the last {_days(self.active_days)}"
        rows = f"{events}{_where(self.where)}"
        amount = f"the number of its rows of {rows}"
        if self.predict == "days-until":
            amount = f"the days until its next row of {rows}, or {self.days} if none comes"
        elif self.predict == "distinct":
            amount = f"the number of distinct values of {self.column} in its rows of {rows}"
        elif self.column:
            amount = f"the {_OF_A_COLUMN[self.predict]} of {self.column} over its rows of {rows}"
        if self.bound:
            asked = f"will {amount} be {_BOUNDS[self.bound[0]]} {self.bound[1]:.15g}"
        else:
            asked = {
                "any": f"will it have a row of {rows}",
                "none": f"will it have no row of {rows}",
                "items": f"which rows of {self.items} will its rows of {rows} refer to",
            }.get(self.predict, f"what will be {amount}")
        ending = f" A model names {self.list_length}." if self.items else ""
        return f"For {who}: in the next {_days(self.days)}, {asked}?{ending}"


def forecast_manifest(
    name: str, dataset: Dataset, database: Database, question: ForecastSpec, label: str | None
) -> TaskManifest:
    """The manifest of a `question`, with its answer in the column `label`."""
    require_known(question.events, database.tables, "table", "--events")
    entity_table = _entity_table(database, question)
    if entity_table != question.entity:
        question = replace(question, entity=entity_table, via=question.via or question.entity)
    entities = database.tables[question.entity]
    events = database.tables[question.events]
    if events.spec.time_col is None:
        raise InputError(
            f"{events.name} has no time. Give it one in the schema file, and import again."
        )
    vias: list[str | None] = [question.via]
    if question.via and question.via not in events.spec.fkeys:  # a key's name may hold a comma
        vias = list(dict.fromkeys(question.roles))
    chains = [_chain_to_entity(database, events.name, entities.name, via) for via in vias]
    routes = [_joins(database, events.name, chain) for chain in chains]
    assert entities.spec.pkey is not None
    window = question.days * DAY
    val_time, test_time = split_times(dataset, [events], window)
    windows = _training_windows(val_time, events, window)
    if question.predict == "none" and question.active_days is None:
        usual = days_between_events(database, events.name, chains, val_time)
        question = replace(question, active_days=max(usual, question.days))
    if not question.active_days and windows * len(entities) > _MAX_CANDIDATE_LABELS:
        raise InputError(
            f"{windows:,} windows for {len(entities):,} entities pass the limit of "
            f"{_MAX_CANDIDATE_LABELS:,} labels. Use more --days, or --active-days."
        )

    event = Ancestors(database, events.name)
    conditions = _conditions(event, question.where, "--where")
    counted = " AND ".join(condition.sql for condition in conditions) or "true"
    items = None
    amount = _amount(events, question)
    if question.items:
        items, amount = event.key(question.items, "--items")
    _warn_of_null_amounts(events, question, conditions)
    answer, known = _answer(question)
    usual_label = items.spec.pkey if items else question.predict.replace("-", "_")
    time_name, entity_col, target_name = _column_names(entities.spec.pkey, label, usual_label or "")
    linked = _unlike_tables("linked", database)
    seeds = _unlike_tables("seeds", database)
    entity = Ancestors(database, entities.name)
    if question.entity_where and entities.is_deleted.any():
        raise InputError(
            f"{entities.is_deleted.sum():,} rows of {entities.name} were deleted, and nothing says "
            "which of them met --entity-where, so only survivors would get labels. Leave the "
            "condition out or, to accept that, import with `restore_deleted: false` for the table."
        )
    chosen = _entity_filter(entity, _conditions(entity, question.entity_where, "--entity-where"))
    selects = [
        f"""SELECT {owner} AS entity, j0.{sql_name(events.spec.time_col)} AS moment,
    {amount} AS amount, {counted} AS counted
  FROM {joins}{event.joins}"""
        for joins, owner, _ in routes
    ]
    sql = f"""\
WITH {linked} AS (
  {selects[0] if len(selects) == 1 else _in_any_role(selects, events)}
), {seeds} AS (
  {_seeds_sql(entities, question.active_days, linked)}{chosen}
)
SELECT s.timestamp AS {sql_name(time_name)}, s.entity AS {sql_name(entity_col)},
  {answer} AS {sql_name(target_name)}
FROM {seeds} s
LEFT JOIN (FROM {linked} WHERE counted) x ON x.entity = s.entity
  AND x.moment > s.timestamp AND x.moment <= s.timestamp + INTERVAL '{{timedelta}}'
GROUP BY s.timestamp, s.entity
{known}"""

    manifest = TaskManifest(
        name=name,
        kind="forecast",
        task_type=question.task_type,
        description=question.in_words(),
        time_col=time_name,
        timedelta=f"{question.days} days",
        num_eval_timestamps=_evaluation_windows(val_time, test_time, database, events, window),
        sql=sql,
        entity_where=list(question.entity_where),
        forecast=Forecast(
            events=events.name,
            keys=list(chains[0]),
            other_keys=list(map(list, chains[1:])),
            active_days=question.active_days or None,
            label_words=None if label else question.label_words(),
            adds_up=question.predict in ("sum", "count", "distinct") and not question.bound,
            times={table.name: table.spec.time_col for table in (events, entities)},
            links=[*(link for *_, links in routes for link in links), *event.links, *entity.links],
            sql_sha256=sql_digest(sql),
        ),
    )
    if items is None:
        manifest.entity_table = entities.name
        manifest.entity_col = entity_col
        manifest.target_col = target_name
    else:
        manifest.src_entity_table = entities.name
        manifest.src_entity_col = entity_col
        manifest.dst_entity_table = items.name
        manifest.dst_entity_col = target_name
        manifest.eval_k = question.list_length
        manifest.num_eval_timestamps = 1  # RelBench loads no recommendation with more
    return manifest


def for_all_entities(manifest: TaskManifest, database: Database) -> tuple[TaskManifest, set[str]]:
    """A forecast without its --entity-where, and each TABLE.COLUMN that those conditions read."""
    row = Ancestors(database, manifest.entity_table or manifest.src_entity_table or "")
    conditions = [read_condition(row, text, "--entity-where") for text in manifest.entity_where]
    sql = (manifest.sql or "").replace(_entity_filter(row, conditions), "")
    columns = {f"{table.name}.{column}" for c in conditions for table, column, _ in c.cells}
    return manifest.model_copy(update={"sql": sql, "entity_where": []}), columns


def _in_any_role(selects: list[str], events: Table) -> str:
    """The rows of all `selects`. An event counts once for an entity that has two roles in it."""
    table = sql_name(events.name)
    numbered = f"(SELECT *, row_number() OVER () AS __event__ FROM {table}) j0"
    parts = [
        select.replace(f"FROM {table} j0", f"FROM {numbered}").replace(
            "SELECT", "SELECT __event__,", 1
        )
        for select in selects
    ]
    return "\n  UNION\n  ".join(parts)


def _where(conditions: Sequence[str]) -> str:
    several = len(conditions) > 1
    clauses = [f"({c})" if several and re.search(r"\bor\b", c, re.I) else c for c in conditions]
    return f" where {' and '.join(clauses)}" if clauses else ""


def _days(count: int) -> str:
    return "day" if count == 1 else f"{count} days"


def _seeds_sql(entities: Table, active_days: int | None, linked: str) -> str:
    """Who is asked about at each time. It depends on the past alone."""
    key = f"e.{sql_name(entities.spec.pkey or '')}"
    time = entities.spec.time_col
    times = RECORDED_TIMES.format(linked=linked)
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


def _entity_table(database: Database, question: ForecastSpec) -> str:
    """The entity may also be named by the events' key to it."""
    name = question.entity
    events = database.tables[question.events]
    if name not in database.tables and name in events.feature_columns:
        raise InputError(
            f"{name} is a column of {events.name}, and has no table. To give it one, import again "
            f"with --entity {name}, or in Python with entities=[{name!r}]."
        )
    table = name if name in database.tables else events.spec.fkeys.get(name, name)
    require_known(table, database.tables, "table", "--entity")
    return table


def _answer(question: ForecastSpec) -> tuple[str, str]:
    """The label's aggregate, and the clause that leaves out the windows that have none."""
    answer = _LABELS[question.predict]
    known = ""
    if question.bound:
        answer = f"({answer} {question.bound[0]} '{question.bound[1]!r}'::DOUBLE)::INTEGER"
    if question.predict in _OF_A_COLUMN or question.items:
        known = KNOWN_SUM if question.predict == "sum" else "HAVING count(x.amount) > 0"
    return answer, known


def _column_names(key: str, label: str | None, usual_label: str) -> tuple[str, str, str]:
    """Of the time, the entity and the label. RelBench would replace {timedelta} in them."""
    entity = key.replace("{timedelta}", "timedelta")
    usual_label = usual_label.replace("{timedelta}", "timedelta")
    time = "timestamp_" if key.lower() == "timestamp" else "timestamp"
    taken = (time, entity.lower())
    if label is None:
        label = f"{usual_label}_" if usual_label.lower() in taken else usual_label
        return time, entity, label
    if not label.strip() or label.lower() in taken or "{timedelta}" in label:
        raise InputError(f"--label cannot be {label!r}. The other columns are {time} and {entity}.")
    return time, entity, label


def _conditions(row: Ancestors, texts: Sequence[str], option: str) -> list[Condition]:
    """Warns of the rows that a NULL leaves out, and of conditions that no row meets."""
    conditions = [read_condition(row, text, option) for text in texts]
    name = row.table.name
    rows = len(row.table)
    for text, condition in zip(texts, conditions, strict=True):
        met, undecided = outcomes(row, condition.sql, option)
        if not met:
            warn(f"No row of {name} meets {option} {text!r}.")
        if undecided and condition.is_short:
            table, column, _ = condition.cells[0]
            has_words = undecided > null_mask(table.column(column)).sum()
            state = "NULL or no number" if has_words else "NULL"
            warn(
                f"{name}.{column} is {state} in {undecided:,} of {rows:,} rows. "
                "They meet no condition, and are not counted."
            )
        elif undecided:
            warn(
                f"A NULL leaves {text!r} undecided in {undecided:,} of {rows:,} rows of {name}. "
                "They are not counted; to count them, test for IS NULL."
            )
    return conditions


def _entity_filter(row: Ancestors, conditions: Sequence[Condition]) -> str:
    """The clause that keeps the chosen entities, which the query calls e."""
    if not conditions:
        return ""
    key = sql_name(row.table.spec.pkey or "")
    return f"\n  WHERE e.{key} IN ({keys_query(row, conditions)})"


def _unlike_tables(name: str, database: Database) -> str:
    while name in map(str.lower, database.tables):
        name += "_"
    return name


def _training_windows(val_time: int, events: Table, window: int) -> int:
    count = (val_time - int(events.known_from.min(initial=NEVER))) // window
    if count < 1:
        raise InputError(
            f"No window of {window // DAY} days fits between the first row of {events.name} and "
            f"the validation date, {format_moment(val_time)}. Shorten the window, or move "
            "the split dates in the schema file."
        )
    return count


def _warn_of_null_amounts(
    events: Table, question: ForecastSpec, conditions: list[Condition]
) -> None:
    compared = {c.cells[0].column for c in conditions if c.is_short}  # those are not counted
    if question.predict not in _OF_A_COLUMN or not question.column or question.column in compared:
        return
    if nulls := null_mask(events.column(question.column)).sum():
        warn(
            f"{events.name}.{question.column} is NULL in {nulls:,} of {len(events):,} rows. The "
            f"{question.predict} is of the other rows, and a window that has only such rows gets "
            "no label."
        )


def _evaluation_windows(
    val_time: int, test_time: int, database: Database, events: Table, window: int
) -> int:
    """RelBench runs windows up to the database's last row, even if the events stop earlier."""
    assert events.time is not None
    count = min(max((test_time - val_time) // window, 1), _MAX_EVALUATION_WINDOWS)
    last = int(events.time[events.time != NEVER].max(initial=database.time_span()[0]))
    if database.time_span()[1] - last <= window:
        return count
    if last - test_time < window:
        raise InputError(
            f"{events.name} ends at {format_moment(last)}, before the first test window does, so "
            "its labels would be false. Move the split dates in the schema file."
        )
    return min(count, (last - test_time) // window)


def _amount(events: Table, question: ForecastSpec) -> str:
    column = question.column
    if column is None:
        return "NULL"
    if question.predict == "distinct":
        columns = [*events.spec.fkeys, *events.feature_columns]
        require_known(column, columns, f"column of {events.name}", "--column")
        cell = f"j0.{sql_name(column)}"
        if column == events.spec.time_col:
            return f"{cell}::DATE"
        is_float = pa.types.is_floating(events.data.schema.field(column).type)
        return f"nullif({cell}, 'NaN')" if is_float else cell
    numeric = [c for c in events.feature_columns if is_number(events.data.schema.field(c).type)]
    require_known(column, numeric, f"numeric column of {events.name}", "--column")
    return f"nullif(j0.{sql_name(column)}::DOUBLE, 'NaN')"


def _chain_to_entity(database: Database, events: str, entity: str, via: str | None) -> KeyChain:
    """The shortest chain of foreign keys from the events to the entity."""
    candidates = [
        chain
        for chain, end in ancestors_of(database, events).items()
        if end == entity and via in (None, *chain)
    ]
    if not candidates:
        through = f" through {via!r}" if via else ""
        raise InputError(
            f"No chain of up to {MAX_HOPS} foreign keys leads from {events} to {entity}{through}."
            " Add the missing one to foreign_keys in the schema file, and import again."
        )
    fewest_hops = min(map(len, candidates))
    shortest = [chain for chain in candidates if len(chain) == fewest_hops]
    if len(shortest) > 1:
        ways = listed([" > ".join(chain) for chain in shortest])
        raise InputError(
            f"{events} reaches {entity} in several ways: {ways}. Pick one with --via, or "
            "several between commas."
        )
    return shortest[0]


def _joins(
    database: Database, events: str, chain: KeyChain
) -> tuple[str, str, list[tuple[str, str]]]:
    """The FROM clause along a `chain`, the entity's key in it, and the keys that it joins."""
    *steps, last = chain
    links = []
    joins = f"{sql_name(events)} j0"
    table = database.tables[events]
    for i, column in enumerate(steps):
        links.append((table.name, column))
        table = database.tables[table.spec.fkeys[column]]
        parent = sql_name(table.name)
        key = sql_name(table.spec.pkey or "")
        joins += f"\n  JOIN {parent} j{i + 1} ON j{i + 1}.{key} = j{i}.{sql_name(column)}"
    return joins, f"j{len(steps)}.{sql_name(last)}", links
