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
    arguments_of,
    expression_sql,
    nodes,
    parse_expression,
)
from rdl_pemix.tasks.given_labels import task_type_for
from rdl_pemix.tasks.label_sql import run_sql, window_seconds
from rdl_pemix.tasks.periods import events_end

_OPTION = "--outcome"
_AGGREGATES = ("count", "sum", "avg", "min", "max", "bool_or", "bool_and", "arg_min", "arg_max")
_IF_NO_ROWS = {"sum": "0", "bool_or": "false", "bool_and": "true"}
_NULL_TESTS = ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "OPERATOR_COALESCE")
_ORDERS = {
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
}
_NEVER = "TIMESTAMP '2200-01-01'"
_AFTER_NEVER = "TIMESTAMP '2250-01-01'"
_SPLIT_SHARE = 0.15
_NEWEST = 20  # rows, whose cells show what is known when a row is made


# A cell's SQL, given whether the expression itself tests it for NULL there.
_Spelling = Callable[[Cell, bool], str]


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
        self._tree = parse_expression(text, _OPTION, (*_AGGREGATES, "count_star"))
        self._row = Ancestors(database, entity)
        self._time = f"j0.{sql_name(self.table.spec.time_col or '')}"
        self._deadline = f"{self._time}::TIMESTAMP + INTERVAL {window} SECOND"
        self._cells: dict[tuple[str, str], Cell] = {}
        self._children: dict[str, Table] = {}
        self._sql(lambda cell, is_tested: cell.sql)  # which fills in those two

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

    def open_rows(self, task: TaskManifest, moment: int) -> np.ndarray:
        """A mask of the rows whose window is open at a `moment`, and whose dates have not settled
        the outcome by then."""
        today = min(moment, self.end + 1)
        is_open = self.table.known_from > today - self._window
        late = self._late_dates(task)
        hidden = self._cells.keys() & set(task.remove_columns)
        if self._children or not late or len(late) < len(hidden):
            return is_open
        now = f"TIMESTAMP '{format_moment(today)}'"
        waiting = _count_waiting(late, now)
        futures = (now, now), (_NEVER, _NEVER), (_NEVER, "NULL")
        at_once, at_last, never = (self._as_of(late, now, *future) for future in futures)
        agree = f"{at_once} = {at_last} AND {at_last} = {never}"
        rows, is_settled = self._of_each_row(f"{waiting} = 0 OR ({waiting} = 1 AND {agree})")
        is_open[rows] &= ~is_settled.fill_null(False).to_numpy(zero_copy_only=False)
        return is_open

    def labels(self, task: TaskManifest) -> tuple[np.ndarray, pa.Array]:
        """The rows whose window has closed, oldest first, with their outcome if it is decided."""
        late = self._late_dates(task)
        deadline = f"({self._deadline})"
        value = self._as_of(late, deadline, deadline)
        if late:
            # A date that has not come lies between the deadline and never. If that decides
            # nothing, a number that grows with the wait stops at the deadline.
            never, later = (self._as_of(late, deadline, far) for far in (_NEVER, _AFTER_NEVER))
            waiting = _count_waiting(late, deadline)
            is_decided = (
                f"{waiting} = 0 OR ({waiting} = 1 AND ({value} = {never} OR {never} != {later}))"
            )
            if len(late) == 1:  # by no regard to the date itself, which would favour quick rows
                value_if, never, later = (
                    self._as_of(late, "TIMESTAMP '-infinity'", then)
                    for then in (deadline, _NEVER, _AFTER_NEVER)
                )
                is_decided = f"{value_if} = {never} OR {never} != {later} OR {never} IS NULL"
            value = f"CASE WHEN {is_decided} THEN {value} END"
        rows, values = self._of_each_row(value)
        is_closed = self.table.known_from[rows] <= self.end - self._window
        is_closed &= ~self.table.is_deleted[rows]
        is_undecided = null_mask(values)
        if count := (is_closed & is_undecided).sum():
            warn(
                f"The outcome is NULL or still open in {count:,} of {is_closed.sum():,} rows of "
                f"{self.table.name}, --days after their time. They get no label."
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

    def _late_dates(self, task: TaskManifest) -> list[Cell]:
        """The row's own dates that the `task` hides, since they are filled in later."""
        return [
            cell
            for name, cell in self._cells.items()
            if name[0] == self.table.name and name in task.remove_columns and _is_date(cell)
        ]

    def _as_of(self, late: list[Cell], now: str, instead: str, if_tested: str = "NULL") -> str:
        """The expression, with `instead` for each of the `late` dates that has not come by `now`.

        Where it tests such a date for NULL, that is `if_tested`.
        """

        def spelt(cell: Cell, is_tested: bool) -> str:
            if not any(cell.sql == date.sql for date in late):
                return cell.sql
            date = f"{cell.sql}::TIMESTAMP"
            otherwise = if_tested if is_tested else instead
            kind = "DATE" if pa.types.is_date(_type_of(cell)) else "TIMESTAMP"
            return f"(CASE WHEN {date} <= {now} THEN {date} ELSE {otherwise} END)::{kind}"

        return self._sql(spelt)

    def _of_each_row(self, value: str) -> tuple[np.ndarray, pa.Array]:
        key = sql_name(self.table.spec.pkey or "")
        query = f"SELECT j0.{key}, {value} FROM {sql_name(self.table.name)} j0{self._row.joins}"
        keys, values = map(plain, run_sql(query, self._database, _OPTION).columns)
        return self.table.rows_of(keys, _OPTION), values

    def _sql(self, spelt: _Spelling, node: Node | None = None) -> str:
        return f"({expression_sql(node or self._tree, partial(self._replacement, spelt))})"

    def _replacement(self, spelt: _Spelling, node: Node) -> str | None:
        if name := _aggregate_name(node):
            value = self._aggregate(spelt, node)
            return f"coalesce({value}, {_IF_NO_ROWS[name]})" if name in _IF_NO_ROWS else value
        if node["type"] in _ORDERS:
            return self._comparison(spelt, node)
        if node["class"] != "COLUMN_REF":
            return None
        cell = self._row.cell(node["column_names"], _OPTION)
        if cell.column in cell.table.feature_columns and cell.column != cell.table.spec.time_col:
            self._cells[cell.table.name, cell.column] = cell
        tests = (test for test in nodes(self._tree) if test["type"] in _NULL_TESTS)
        return spelt(cell, any(node is operand for test in tests for operand in arguments_of(test)))

    def _comparison(self, spelt: _Spelling, node: Node) -> str | None:
        """The maximum of no rows is below all else, and their minimum above."""
        left, right = arguments_of(node)
        sign = _ORDERS[node["type"]]
        for side, is_left in (left, True), (right, False):
            if (name := _aggregate_name(side)) in ("min", "max"):
                holds = (name == "min") == (sign.startswith(">") == is_left)
                compared = f"{self._sql(spelt, left)} {sign} {self._sql(spelt, right)}"
                return (
                    f"CASE WHEN {self._sql(spelt, side)} IS NULL THEN {holds} ELSE {compared} END"
                )
        return None

    def _aggregate(self, spelt: _Spelling, call: Node) -> str:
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
                f"{_OPTION}: {_aggregate_name(call)} must read one dated table that refers to "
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
    _, labels = outcome.labels(manifest)
    if not len(labels):
        raise InputError(
            f"{_OPTION} is decided for no row {days} days after its time. Change --days."
        )
    manifest.task_type = task_type_for(label, labels, _OPTION)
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


def _aggregate_name(node: Node) -> str | None:
    name = (
        node["function_name"].lower().removesuffix("_star") if node["class"] == "FUNCTION" else ""
    )
    return name if name in _AGGREGATES else None


def _count_waiting(dates: list[Cell], now: str) -> str:
    """SQL for how many of the `dates` have not come by `now`."""
    flags = (f"coalesce({cell.sql}::TIMESTAMP > {now}, true)::INTEGER" for cell in dates)
    return f"({' + '.join(flags)})"


def _type_of(cell: Cell) -> pa.DataType:
    return cell.table.data.schema.field(cell.column).type


def _is_date(cell: Cell) -> bool:
    return is_moment(_type_of(cell))
