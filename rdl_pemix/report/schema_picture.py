"""A schema as SVG: a box for each table, and an arrow from each key to its parent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, pairwise
from statistics import fmean
from typing import Any, NamedTuple
from unicodedata import east_asian_width

from rdl_pemix.errors import printable
from rdl_pemix.report.rendering import render

# In pixels, for a monospaced font of 12.
_LINE = 19
_LETTER = 7.3
_PADDING = 9
_GAP = 56
_LANE = 16
_MARGIN = 34
_LEAST_WIDTH = 760  # of the legend
_COLOURS = ("#0072b2", "#009e73", "#cc79a7", "#882255", "#56b4e9", "#999933", "#332288", "#44aa99")


@dataclass(eq=False)
class _Box:
    """A table or, without lines, a lane in which arrows pass between the tables of a column."""

    lines: list[tuple[str, str]] = field(default_factory=list)  # each with its CSS class
    shade: str = ""
    parents: list["_Box"] = field(default_factory=list)  # in the column to its left
    x: float = 0
    y: float = 0
    width: float = 0

    @property
    def height(self) -> float:
        return len(self.lines) * _LINE + 6 if self.lines else 0

    def level(self, line: int = 0) -> float:
        """The y at which an arrow meets that `line`, or runs along a lane."""
        return self.y + (line + 0.5) * _LINE if self.lines else self.y


class DrawnTable(NamedTuple):
    rows: int
    facts: list[str]
    foreign_keys: Sequence[Mapping[str, Any]]  # each with its `columns` and its `parent`
    shade: str  # of its heading: blue, orange or grey


def time_label(table: Mapping[str, Any]) -> str:
    """How a `table` in the record of an import is dated."""
    if table["time"] or table["time_from"]:
        return table["time"] or f"from {table['time_from']}"
    labels = {"first_event": "its first event", "left_out": "none, so in no forecast"}
    return labels.get(table.get("undated", ""), "none")


def schema_svg(record: Mapping[str, Any]) -> str:
    """The picture of the `record` of an import."""
    tables = {}
    for name, table in record["tables"].items():
        facts = [f"key: {'+'.join(table['primary_key']) or 'none'}", f"time: {time_label(table)}"]
        shade = "blue" if table["time"] else "orange" if table["time_from"] else "grey"
        tables[name] = DrawnTable(table["rows"], facts, table["foreign_keys"], shade)
    legend = {
        "blue": "has its own time",
        "orange": "takes its parent's time",
        "grey": "has no time",
    }
    return draw_tables(tables, legend)


def draw_tables(tables: Mapping[str, DrawnTable], legend: Mapping[str, str]) -> str:
    """SVG in which parents stand to the left of their children. `legend` explains each shade."""
    depths = _depths(tables)
    boxes = {name: _box(name, table) for name, table in tables.items()}
    columns = [
        [boxes[n] for n in tables if depths[n] == d] for d in range(max(depths.values()) + 1)
    ]
    lanes: dict[tuple[str, int], _Box] = {}
    keys = []
    for name, table in tables.items():
        for line, key in enumerate(table.foreign_keys, 1 + len(table.facts)):
            parent = key["parent"]
            stops = [boxes[name]]
            for depth in range(depths[name] - 1, depths[parent], -1):
                if (parent, depth) not in lanes:
                    lanes[parent, depth] = _Box()
                    columns[depth].append(lanes[parent, depth])
                stops.append(lanes[parent, depth])
            stops.append(boxes[parent])
            if depths[parent] < depths[name]:
                for child, stop in pairwise(stops):
                    child.parents.append(stop)
            keys.append((parent, line, stops))
    width, height = _place(columns)
    parents = dict.fromkeys(parent for parent, _, _ in keys)
    colours = dict(zip(parents, cycle(_COLOURS)))
    return render(
        "schema.svg",
        boxes=boxes.values(),
        arrows=[(_path(line, stops), colours[parent], stops[-1]) for parent, line, stops in keys],
        legend=legend,
        width=max(width, _LEAST_WIDTH),
        height=height,
        line=_LINE,
        padding=_PADDING,
        margin=_MARGIN,
    )


def _depths(tables: Mapping[str, DrawnTable]) -> dict[str, int]:
    """The longest chain of parents above each table. A key that closes a circle is not followed."""
    depths: dict[str, int] = {}
    waiting = {n: {k["parent"] for k in t.foreign_keys} - {n} for n, t in tables.items()}
    while waiting:
        name = min(waiting, key=lambda n: len(waiting[n] - depths.keys()))
        depths[name] = max((depths[p] + 1 for p in waiting.pop(name) if p in depths), default=0)
    return depths


def _box(name: str, table: DrawnTable) -> _Box:
    lines = [
        (f"{name} ({table.rows:,})", "name"),
        *((fact, "fact") for fact in table.facts),
        *((f"{'+'.join(k['columns'])} → {k['parent']}", "link") for k in table.foreign_keys),
    ]
    lines = [(printable(text), css_class) for text, css_class in lines]
    letters = max(sum(1 + (east_asian_width(c) in "WF") for c in text) for text, _ in lines)
    return _Box(lines, table.shade, width=letters * _LETTER + 2 * _PADDING)


def _place(columns: list[list[_Box]]) -> tuple[float, float]:
    """Set each box near its parents, so that few arrows cross. Returns the picture's size."""
    heights = [sum(box.height + _LANE for box in column) for column in columns]
    x = float(_MARGIN)
    for column, height in zip(columns, heights, strict=True):
        column.sort(key=lambda box: fmean([parent.level() for parent in box.parents] or [0]))
        y = _LANE + (max(heights) - height) / 2
        width = max(box.width for box in column)
        for box in column:
            box.x = x
            box.y = y
            box.width = width
            y += box.height + _LANE
        x += width + _GAP
    return x - _GAP + _MARGIN, max(heights) + 2 * _LANE + _LINE


def _path(line: int, stops: list[_Box]) -> str:
    """From a `line` of the first box, along the lanes, to the right edge of the last."""
    child, *lanes, parent = stops
    x = child.x
    y = child.level(line)
    if parent.x >= child.x:  # itself, or a table in a circle of keys
        x = x + child.width
        end = parent.x + parent.width
        return f"M{x} {y} C{x + 34} {y} {end + 34} {parent.level()} {end} {parent.level()}"
    path = f"M{x} {y}"
    for stop in (*lanes, parent):
        end = stop.x + stop.width
        level = stop.level()
        path += f" C{x - _GAP / 2} {y} {end + _GAP / 2} {level} {end} {level}"
        x = stop.x
        y = level
        if stop is not parent:
            path += f" H{x}"
    return path
