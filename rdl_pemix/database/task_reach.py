"""Whether a task's SQL cannot read past its window, so that one run can serve many times.

The proof is from the query's form. A query that it does not cover is no worse than slower.
"""

import json

from rdl_pemix.database.expressions import Node, arguments_of, nodes, parse_expression, parse_query
from rdl_pemix.database.manifests import TaskManifest
from rdl_pemix.database.sql import quote
from rdl_pemix.database.tables import Database, Link
from rdl_pemix.database.task_sql import runnable_sql, window_text
from rdl_pemix.database.times import ALWAYS
from rdl_pemix.database.written_forecast import forecast_of


def stays_in_window(task: TaskManifest, database: Database) -> bool:
    """True only if each label is the same without the rows that came after its window."""
    known_from = database.reached_from()
    if (links := _links_followed(task, database)) is not None:
        # `task` bounds the events and the entities, and a parent is usually older than its child.
        for link in links:
            rows = link.parent_rows >= 0
            if (
                known_from[link.parent][link.parent_rows[rows]] > known_from[link.child][rows]
            ).any():
                return False
        return True

    query = parse_query(runnable_sql(task, database))
    if not query or not _is_one_select(query) or not (sources := _sources(query["from_table"])):
        return False
    clocks = [alias for alias, table, _ in sources if table == "timestamps"]
    if len(clocks) != 1 or not _is_dated_by(query, clocks[0], task.time_col or ""):
        return False
    tables = {name.lower(): table for name, table in database.tables.items()}
    filters = _conjuncts(query["where_clause"])
    for alias, name, conditions in sources:
        if name == "timestamps":
            continue
        if (table := tables.get(name)) is None:
            return False
        if table.spec.time_col is None:
            is_bounded = (known_from[table.name] == ALWAYS).all()
        else:
            bounds = _bounds(f"{quote(alias)}.{quote(table.spec.time_col)}", clocks[0], task)
            is_bounded = not bounds.isdisjoint(map(_form, conditions + filters))
        if not is_bounded:
            return False
    return True


def _links_followed(task: TaskManifest, database: Database) -> list[Link] | None:
    """The foreign keys that a forecast joins, if its SQL is what `task` wrote for such tables."""
    forecast = forecast_of(task, database)
    if forecast is None or forecast.links is None or forecast.times is None:
        return None
    times = {name: table.spec.time_col for name, table in database.tables.items()}
    links = {(link.child, link.column): link for link in database.links}
    if not (forecast.times.items() <= times.items() and links.keys() >= set(forecast.links)):
        return None
    return [links[key] for key in forecast.links]


def _is_one_select(query: Node) -> bool:
    """Whether rows meet only through its FROM and its groups."""
    return (
        query["type"] == "SELECT_NODE"
        and not (query["cte_map"]["map"] or query["sample"] or len(query["group_sets"]) > 1)
        and all(modifier["type"] == "ORDER_MODIFIER" for modifier in query["modifiers"])
        and not any(node["class"] in ("SUBQUERY", "WINDOW") for node in nodes(query))
    )


def _is_dated_by(query: Node, clock: str, time_col: str) -> bool:
    """Whether the result's time is that of the table `clock`, so that no group mixes times."""
    for column in query["select_list"]:
        names = [name.lower() for name in column.get("column_names", [""])]
        if column["class"] == "STAR":
            break
        if (column["alias"].lower() or names[-1]) == time_col.lower():
            return names == [clock, "timestamp"]
    return False


def _sources(source: Node) -> list[tuple[str, str, list[Node]]] | None:
    """Each table of a FROM clause: its alias and name in lower case, and the conditions that a row
    must meet to be joined. None for anything but inner and left joins of whole tables."""
    if source.get("sample") or source.get("column_name_alias"):
        return None
    if source["type"] == "BASE_TABLE":
        name = source["table_name"].lower()
        return [(source["alias"].lower() or name, name, [])]
    is_plain_join = source.get("ref_type") in ("REGULAR", "CROSS") and not source["alias"]
    if not is_plain_join or source["join_type"] not in ("INNER", "LEFT"):
        return None
    left, right = _sources(source["left"]), _sources(source["right"])
    if left is None or right is None:
        return None
    for _, _, conditions in right if source["join_type"] == "LEFT" else left + right:
        conditions += _conjuncts(source["condition"])
    return left + right


def _conjuncts(condition: Node | None) -> list[Node]:
    if condition and condition["type"] == "CONJUNCTION_AND":
        return [part for operand in arguments_of(condition) for part in _conjuncts(operand)]
    return [condition] if condition else []


def _bounds(time: str, clock: str, task: TaskManifest) -> set[str]:
    """The `_form` of each way to say that the column `time` is not after the window."""
    start = f"{quote(clock)}.timestamp"
    ends = (start, f"{start} + INTERVAL '{window_text(task)}'")
    spellings = ("{time} <= {end}", "{time} < {end}", "{end} >= {time}", "{end} > {time}")
    bounds = (spelling.format(time=time, end=end) for spelling in spellings for end in ends)
    return {_form(parse_expression(bound, "")) for bound in bounds}


def _form(tree: Node) -> str:
    """A text that is the same for expressions that differ only in case, quotes and spaces."""

    def unplaced(node: Node) -> Node:
        return {key: part for key, part in node.items() if not key.startswith("query_location")}

    return json.dumps(json.loads(json.dumps(tree), object_hook=unplaced)).lower()
