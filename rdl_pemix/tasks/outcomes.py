"""A question about each row at its own time, such as whether an order will be late."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from rdl_pemix.data.dataset import Dataset
from rdl_pemix.data.manifests import SPLITS, TaskManifest
from rdl_pemix.data.sql import sql_name
from rdl_pemix.data.tables import Database, Table, plain
from rdl_pemix.data.times import (
    DAY,
    NEVER,
    format_moment,
    is_moment,
    null_mask,
    to_datetimes,
    to_seconds,
)
from rdl_pemix.errors import InputError, listed, require_known, warn
from rdl_pemix.tasks.expressions import (
    Ancestors,
    Cell,
    Node,
    expression_sql,
    nodes,
    parse_expression,
)
from rdl_pemix.tasks.given_labels import task_type_for
from rdl_pemix.tasks.label_sql import run_sql, window_seconds
from rdl_pemix.tasks.periods import events_end

_OPTION = "--outcome"
_AGGREGATES = ("count", "sum", "avg", "min", "max", "bool_or", "bool_and", "arg_min", "arg_max")
_SPLIT_SHARE = 0.15
_NEWEST = 20  # rows, whose cells show what is known when a row is made


class Outcome:
    """An SQL expression on the rows of a table, each as it stands a `window` after its own time.

    It may read the row's parents, and aggregate its children: `max(updates.reopened) > 0`.
    """

    def __init__(
        self, dataset: Dataset, database: Database, entity: str, text: str, window: int
    ) -> None:
        require_known(entity, database.tables, "table", "--entity")
        self.table = database.tables[entity]
        if self.table.time is None or self.table.spec.pkey is None:
            raise InputError(
                f"{_OPTION} asks about each row at its own time, so {entity} needs a time and a "
                "primary key. Give it both in the schema file, and import again."
            )
        self._dataset = dataset
        self._database = database
        self._window = window
        self._tree = parse_expression(text, _OPTION, _AGGREGATES)
        self._row = Ancestors(database, entity)
        self._time = f"j0.{sql_name(self.table.spec.time_col or '')}"
        self._deadline = f"{self._time}::TIMESTAMP + INTERVAL {window} SECOND"
        self._cells: dict[tuple[str, str], Cell] = {}
        self._children: dict[str, Table] = {}
        self._sql(lambda cell: cell.sql)  # which fills in those two

    @classmethod
    def of(cls, dataset: Dataset, database: Database, task: TaskManifest) -> "Outcome":
        return cls(
            dataset, database, task.entity_table or "", task.outcome or "", window_seconds(task)
        )

    @cached_property
    def end(self) -> int:
        """Until when the cells and children that it is made of were recorded."""
        written_at = self._dataset.written_at
        return min(events_end([t], written_at) for t in self._children.values() or [self.table])

    def hidden_columns(self) -> list[tuple[str, str]]:
        """Those that it is made of, but for dates to come that the newest rows already have."""
        return [name for name, cell in self._cells.items() if not self._is_promised(cell)]

    def open_rows(self, late_dates: list[str], moment: int) -> np.ndarray:
        """A mask of the rows whose window is open at a `moment`, and that `late_dates` have not
        settled by then."""
        is_open = self.table.known_from > min(moment, self.end + 1) - self._window
        if self._children or not late_dates:
            return is_open
        dates = [to_seconds(self.table.column(name), name) for name in late_dates]
        return is_open & (np.max(dates, axis=0) > moment)

    def late_dates(self, task: TaskManifest) -> list[str]:
        """The row's own date columns that the `task` hides, since they are filled in later."""
        return [
            column
            for (table, column), cell in self._cells.items()
            if table == self.table.name
            and (table, column) in task.remove_columns
            and _is_date(cell)
        ]

    def labels(self, task: TaskManifest) -> tuple[np.ndarray, pa.Array]:
        """The rows whose window has closed, oldest first, with their outcome if it is decided."""
        late = [self._cells[self.table.name, column] for column in self.late_dates(task)]

        def with_dates(form: str) -> str:
            """With each late date in a `form`, at the place of its NUL character."""
            return self._sql(
                lambda cell: form.replace("\0", cell.sql) if _among(cell, late) else cell.sql
            )

        final = with_dates("\0")
        by_deadline = with_dates(f"CASE WHEN \0 <= {self._deadline} THEN \0 END")
        value = f"coalesce({by_deadline}, {final})"
        if late:
            # A date that has not come is later than today, which may be enough to decide.
            today = with_dates(f"coalesce(\0::TIMESTAMP, TIMESTAMP '{format_moment(self.end)}')")
            never = with_dates("coalesce(\0::TIMESTAMP, TIMESTAMP '2200-01-01')")
            waiting = " + ".join(f"({cell.sql} IS NULL)::INTEGER" for cell in late)
            value = (
                f"coalesce({value}, CASE WHEN {waiting} = 1 AND {today} = {never} THEN {today} END)"
            )
        key = sql_name(self.table.spec.pkey or "")
        query = f"SELECT j0.{key}, {value} FROM {sql_name(self.table.name)} j0{self._row.joins}"
        keys, values = map(plain, run_sql(query, self._database, _OPTION).columns)
        rows = self.table.rows_of(keys, _OPTION)
        is_closed = self.table.known_from[rows] <= self.end - self._window
        is_closed &= ~self.table.is_deleted[rows]
        is_undecided = null_mask(values)
        if count := (is_closed & is_undecided).sum():
            warn(
                f"The outcome is NULL or still open in {count:,} of {is_closed.sum():,} rows of "
                f"{self.table.name}. They get no label."
            )
        places = np.flatnonzero(is_closed & ~is_undecided)
        places = places[np.lexsort((rows[places], self.table.known_from[rows[places]]))]
        return rows[places], values.take(places)

    def split_times(self) -> tuple[int, int]:
        """The data set's or, if `import` only proposed those, some that leave each period its share
        of the closed rows beside a window that belongs to neither."""
        dataset = self._dataset
        times = np.sort(self.table.known_from[self.table.known_from <= self.end - self._window])
        if not (dataset.has_proposed_dates and len(times)):
            return dataset.val_time, dataset.test_time
        size = int(_SPLIT_SHARE * len(times))
        test_time = times[-size - 1] // DAY * DAY
        val_time = times[max(np.searchsorted(times, test_time - self._window) - size, 0)]
        return int(val_time // DAY * DAY), int(test_time)

    def _is_promised(self, cell: Cell) -> bool:
        if not _is_date(cell):
            return False
        newest = cell.table.known_before(self.end + 1)[-_NEWEST:]
        dates = to_seconds(cell.table.column(cell.column).take(newest), cell.column)
        return bool(((dates > self.end) & (dates < NEVER)).mean() > 0.5)

    def _sql(self, spelt: Callable[[Cell], str]) -> str:
        return f"({expression_sql(self._tree, partial(self._replacement, spelt))})"

    def _replacement(self, spelt: Callable[[Cell], str], node: Node) -> str | None:
        if node["class"] == "FUNCTION" and node["function_name"].lower() in _AGGREGATES:
            return self._aggregate(spelt, node)
        if node["class"] != "COLUMN_REF":
            return None
        cell = self._row.cell(node["column_names"], _OPTION)
        if cell.column in cell.table.feature_columns and cell.column != cell.table.spec.time_col:
            self._cells[cell.table.name, cell.column] = cell
        return spelt(cell)

    def _aggregate(self, spelt: Callable[[Cell], str], call: Node) -> str:
        """Over the row's children up to its deadline, which are written as TABLE.COLUMN."""
        database = self._database
        links = {
            link.child.lower(): link
            for link in database.links
            if link.parent == self.table.name != link.child
            and database.tables[link.child].time is not None
        }
        names = (node["column_names"] for node in nodes(call) if node["class"] == "COLUMN_REF")
        named = {".".join(parts[:-1]).lower() for parts in names} & links.keys()
        if len(named) != 1:
            raise InputError(
                f"{_OPTION}: {call['function_name']} must read one dated table that refers to "
                f"{self.table.name}, as TABLE.COLUMN. Choose from: {listed(links)}."
            )
        link = links[named.pop()]
        child = self._children[link.child] = database.tables[link.child]
        if list(child.spec.fkeys.values()).count(self.table.name) > 1:
            raise InputError(
                f"{_OPTION}: {child.name} refers to {self.table.name} in several ways."
            )
        columns = {column.lower(): column for column in child.data.column_names}

        def inner(node: Node) -> str | None:
            if node["class"] != "COLUMN_REF":
                return None
            *table, column = node["column_names"]
            if ".".join(table).lower() != child.name.lower():
                return self._replacement(spelt, node)
            require_known(column.lower(), columns, f"column of {child.name}", _OPTION)
            return f"c.{sql_name(columns[column.lower()])}"

        return f"""(SELECT {expression_sql(call, inner)} FROM {sql_name(child.name)} c
            WHERE c.{sql_name(link.column)} = j0.{sql_name(self.table.spec.pkey or "")}
            AND c.{sql_name(child.spec.time_col or "")} <= {self._deadline})"""


def outcome_manifest(
    name: str, dataset: Dataset, database: Database, entity: str, text: str, days: int, label: str
) -> TaskManifest:
    """The task that asks for the expression `text`, under the name `label`, so many `days` on."""
    outcome = Outcome(dataset, database, entity, text, days * DAY)
    if days < 1 or label in ("timestamp", outcome.table.spec.pkey):
        raise InputError("--days must be 1 or more, and --label unlike the key and 'timestamp'.")
    manifest = TaskManifest(
        name=name,
        kind="external",
        task_type="",
        description=f"For each row of {entity}, as it is made: what is {text}, {days} days later?",
        entity_table=entity,
        entity_col=outcome.table.spec.pkey,
        time_col="timestamp",
        target_col=label,
        timedelta=f"{days} days",
        outcome=text,
        remove_columns=outcome.hidden_columns(),
    )
    manifest.task_type = task_type_for(label, outcome.labels(manifest)[1], _OPTION)
    return manifest


def outcome_splits(outcome: Outcome, task: TaskManifest) -> dict[str, pa.Table]:
    """Each split's table of labels, and "all", which also has those across a split date."""
    rows, values = outcome.labels(task)
    times = outcome.table.known_from[rows]
    cuts = outcome.split_times()
    period = np.searchsorted(cuts, times, side="right")
    is_inside = times + window_seconds(task) <= np.array([*cuts, NEVER])[period]
    columns = {
        task.time_col: pa.array(to_datetimes(times)),
        task.entity_col: outcome.table.keys_or_numbers.take(rows),
        task.target_col: values,
    }
    table = pa.table(columns)
    splits = {split: table.filter(is_inside & (period == n)) for n, split in enumerate(SPLITS)}
    return splits | {"all": table}


def _is_date(cell: Cell) -> bool:
    return is_moment(cell.table.data.schema.field(cell.column).type)


def _among(cell: Cell, cells: list[Cell]) -> bool:
    return any(cell.sql == other.sql for other in cells)
