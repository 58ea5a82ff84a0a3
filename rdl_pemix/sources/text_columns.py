"""What a column of text spells: dates, numbers, codes or words."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Any

from rdl_pemix.data.names import is_code_name, name_parts
from rdl_pemix.data.sql import Workspace, alike, literal, literals, quote, stacked
from rdl_pemix.errors import InputError, listed, warn
from rdl_pemix.sources import spellings
from rdl_pemix.sources.date_orders import DateOrders, OpenOrder
from rdl_pemix.sources.source import Source, SourceTable
from rdl_pemix.sources.spellings import CLEAR_MARKERS, LIKELY_MARKERS, matches

_GLANCE = 2000
_HEAD = 5000
_EXACT_DIGITS = 18  # with more, a digit's value decides whether a number is a BIGINT

_MOSTLY = 0.5  # above this share of numbers or dates, the exceptions are worth a message
_SOME = 0.2
# Words among numbers stand for NULL if they are this few, and rare or among this many numbers.
_STRAY_WORDS = 3
_RARE = 0.02
_MANY_NUMBERS = 50


def propose_text_types(
    source: Source, name: str, columns: Mapping[str, bool], orders: DateOrders
) -> None:
    """Complete the schema entries of a table's text `columns`, each with whether it is a code.

    Dates that fit either order of day and month are left to `orders`.
    """
    decimals = _Conventions()
    space = source.space
    relation = source.tables[name].relation
    texts = {c: _TextColumn(source, name, c, is_code) for c, is_code in columns.items()}
    for group in alike(texts, lambda column: tuple(texts[column].markers)):
        markers = texts[group[0]].markers
        for column, values in _glances(space, relation, group, markers).items():
            texts[column].glance_at(values)
        # Words have about as many shapes as values, so they are kept apart, and seldom asked.
        for batch in alike(group, lambda column: texts[column].is_plain or column):
            shapes = _Shapes(space, relation, batch, markers)
            for column in batch:
                texts[column].shapes = shapes
    for text in texts.values():
        text.propose_type(decimals, orders)
    _settle_decimals(source, name, decimals)
    _propose_markers(source, name, texts)


def warn_of_text(tables: Mapping[str, SourceTable]) -> None:
    """Name the columns of all `tables` that stay text, though they may hold numbers or NULLs."""
    numbers = [f"{n}.{c} ({why})" for n, t in tables.items() for c, why in t.number_like.items()]
    if numbers:
        warn(
            f"Each of these looks numeric, but is kept as text: {listed(numbers)}. To read "
            "numbers, set its type, and its nulls if need be, in the schema file."
        )
    if empty := [f"{n}.{column}" for n, t in tables.items() for column in t.with_empty_text]:
        warn(
            f"Empty strings are kept as text in {listed(empty)}. If they stand for NULL, list "
            '"" under nulls in the schema file.'
        )


class _Shapes:
    """The least value of each shape in some columns: 12.50 and 37.90 are of one shape.

    What makes a value a number is its shape, so these few answer for all.
    """

    def __init__(
        self, space: Workspace, relation: str, columns: Sequence[str], markers: Sequence[str]
    ) -> None:
        self._space = space
        self._columns = columns
        self._cells = _real_values(relation, columns, markers)
        self._answers: dict[tuple[str, str], dict[str, list[Any]]] = {}

    @cached_property
    def _least(self) -> str:
        digits = "translate(v, '23456789', '11111111')"
        shape = f"CASE WHEN strlen(v) > {_EXACT_DIGITS} THEN v ELSE {digits} END"
        query = f"SELECT k, min(v) AS v FROM {self._cells} GROUP BY k, {shape}"
        return self._space.create("TABLE", query)

    def examples(self, column: str, unit: str | None, *conditions: str) -> list[str | None]:
        """For each condition, the least value that meets it once the `unit` is gone."""
        by_column = self._ask(_least_meeting(conditions), spellings.without_unit("v", unit))
        return by_column.get(column, [None] * len(conditions))

    def units(self, column: str) -> set[str]:
        """The units in the column, with "" for a value that has none."""
        by_column = self._ask(f"list(DISTINCT regexp_extract(v, {literal(spellings.UNIT)}))", "v")
        return set(by_column.get(column, [[]])[0])

    def _ask(self, aggregates: str, value: str) -> dict[str, list[Any]]:
        key = (aggregates, value)
        if key not in self._answers:
            cells = f"(SELECT k, {value} AS v FROM {self._least})"
            self._answers[key] = self._space.by_column(self._columns, aggregates, cells)
        return self._answers[key]


@dataclass
class _Conventions:
    """What a table's unambiguous columns show, and which of its columns need that."""

    shown: set[str] = field(default_factory=set)
    open: list[tuple["_TextColumn", str]] = field(default_factory=list)  # each with an example


class _TextColumn:
    shapes: _Shapes

    def __init__(self, source: Source, table: str, column: str, is_code: bool) -> None:
        self.source = source
        self.table_name = table
        self.where = f"{table}.{column}"
        self.is_code = is_code
        self.spec = source.schema.table(table).columns[column]
        self.table = source.tables[table]
        self.column = column
        self.untyped = column in source.tables[table].untyped
        proposed = CLEAR_MARKERS + LIKELY_MARKERS if self.spec.nulls is None else self.spec.nulls
        self.markers = [*proposed, *source.schema.nulls]

    def glance_at(self, values: list[str]) -> None:
        """A glance at the first values spares ordinary text the full checks."""
        self.glance = Counter(values)
        self.numbers = self._share_like(spellings.NUMBER_LIKE)
        self.is_flag = all(value.lower() in ("true", "false") for value in self.glance)
        self.is_plain = self.is_flag or self.numbers > _MOSTLY

    @property
    def is_text(self) -> bool:
        return self.spec.type in ("string", "category", "text", "tags")

    @property
    def _cells(self) -> str:
        return _real_values(self.table.relation, [self.column], self.markers)

    def propose_type(self, decimals: _Conventions, orders: DateOrders) -> None:
        spec = self.spec
        numbers = self.numbers
        dates = self._share_like(spellings.DATE_LIKE)
        if dates:
            dates += self._share_like(spellings.ENDLESS)
        rough = self._share_like(spellings.ROUGH_DATE)
        if spec.type == "timestamp" or (
            not spec.type and (spec.format or (dates > _MOSTLY and self._holds_a_date()))
        ):
            spec.type = "timestamp"
            spec.format = spec.format or self._date_order(orders)
        elif not spec.type and dates > _MOSTLY:
            self._propose_rarer_dates(spellings.DATE_LIKE, orders)
        elif not spec.type and not self.is_code and (rough > _MOSTLY or dates > _SOME):
            self._propose_rarer_dates(f"{spellings.DATE_LIKE}|{spellings.ROUGH_DATE}", orders)
        elif spec.type in ("integer", "number") or (not spec.type and self.untyped and numbers):
            self._propose_number(numbers, decimals)
        elif not spec.type and self.untyped and self.is_flag and self._is_boolean():
            spec.type = "boolean"
        elif not spec.type and numbers > _MOSTLY and not (self.is_code or is_code_name(self.where)):
            self.table.number_like[self.column] = "stored as text"

    def _holds_a_date(self) -> bool:
        dmy, mdy = (spellings.timestamp("v", order, self.spec.timezone) for order in ("dmy", "mdy"))
        return self._examples(f"isfinite(coalesce({dmy}, {mdy}))") != [None]

    def _propose_rarer_dates(self, pattern: str, orders: DateOrders) -> None:
        """Read values that match `pattern` as dates, if one format fits them all."""
        example = min(self._glimpsed(pattern))
        found = spellings.rarer_date_formats(self.source.space, self._cells, example)
        if self.is_code or not found:
            self.table.date_like[self.column] = example
            return
        starts = {format[:2]: format for format in reversed(found)}
        formats = {o: starts[s] for o, s in (("dmy", "%d"), ("mdy", "%m")) if s in starts}
        self.spec.type = "timestamp"
        self.spec.format = next(iter(found))
        if "%y" in starts and formats:
            self._refuse_year_first(example, found[starts["%y"]], found[self.spec.format])
        if len(formats) == 2:
            dmy, mdy = (spellings.timestamp("v", format) for format in formats.values())
            if differ := self._examples(f"{dmy} <> {mdy}")[0]:
                orders.open.append(self._open_order(differ, formats))
        elif formats and "%m" in self.spec.format:
            orders.show(self.table_name, example, next(iter(formats)))

    def _refuse_year_first(
        self, example: str, year_first: tuple[date, date], year_last: tuple[date, date]
    ) -> None:
        """Of the spans under two readings. A few recent years would be read as days of decades."""
        first, last = year_first
        is_recent = first.year > 2012 and last.year <= date.today().year + 1
        if is_recent and last - first < year_last[1] - year_last[0]:
            raise InputError(
                f"{self.where} holds {example!r}, where the year may come first or last. Give the "
                "column a format like '%y/%m/%d' or '%d/%m/%y' in the schema file."
            )

    def _open_order(self, example: str, formats: Mapping[str, str]) -> OpenOrder:
        return OpenOrder(self.table_name, self.column, example, self._cells, formats)

    def _share_like(self, pattern: str) -> float:
        count = sum(self.glance[value] for value in self._glimpsed(pattern))
        return count / max(self.glance.total(), 1)

    def _glimpsed(self, pattern: str) -> list[str]:
        return list(filter(re.compile(pattern).fullmatch, self.glance))

    def _examples(self, *conditions: str) -> list[str | None]:
        """For each condition, a value that meets it."""
        firsts = _least_meeting(conditions)
        distinct = f"SELECT DISTINCT v FROM {self._cells}"
        return list(self.source.space.row(f"SELECT {firsts} FROM ({distinct})"))

    def _shaped(self, *conditions: str) -> list[str | None]:
        """The same, for conditions that do not tell the digits 1 to 9 apart."""
        return self.shapes.examples(self.column, self.spec.unit, *conditions)

    def _is_boolean(self) -> bool:
        some, other = self._shaped("true", "lower(v) NOT IN ('true', 'false')")
        return some is not None and other is None

    def _propose_unit(self) -> None:
        """One currency, which every value has unless the column is known to hold numbers."""
        units = self.shapes.units(self.column)
        if self.spec.type:
            units.discard("")
        self.spec.unit = (units.pop() or None) if len(units) == 1 else None

    def _propose_number(self, share: float, decimals: _Conventions) -> None:
        spec = self.spec
        if share > _MOSTLY and self._read_without_words(decimals):
            return
        if not spec.unit:
            self._propose_unit()
        point, comma = (spellings.plain_number("v", mark) for mark in ".,")
        no_point, no_comma, neither, differ, zero, lettered, marked = self._shaped(
            f"{point} IS NULL",
            f"{comma} IS NULL",
            f"{point} IS NULL AND {comma} IS NULL",
            f"{point} <> {comma}",
            matches("v", r"0\d+([.,]\d+)?|\+\d{8,}"),  # codes and phone numbers
            matches("v", r"\d+E\d+"),
            matches("v", r".*[.,].*|.*E[+-].*"),
        )
        code = zero or (None if marked else lettered)  # among whole numbers, 12E3 is no 12000
        if not spec.type and (code or (no_point is not None and no_comma is not None)):
            spec.unit = None
            if share > _MOSTLY and not self.is_code:
                odd = repr(code or neither) if code or neither else f"{no_point!r} and {no_comma!r}"
                self.table.number_like[self.column] = f"because of {odd}"
            return
        if not spec.type and self.is_code and not self._is_plain_integers():
            spec.unit = None
            return
        if not spec.decimal and (no_point is None) != (no_comma is None):
            mark = "." if no_point is None else ","
            decimals.shown.add(mark)
            spec.decimal = "," if mark == "," else None
        elif not spec.decimal and differ:
            decimals.open.append((self, differ))
            return
        self.choose_number_type()

    def _read_without_words(self, decimals: _Conventions) -> bool:
        """Read the column as numbers if only a few words, such as "unknown", are in the way.

        Beside a few numbers, a common word is a class of its own, as X is among chromosomes.
        """
        is_open = not self.spec.type and self.spec.nulls is None and not self.is_code
        is_word = "NOT regexp_matches(v, '[0-9]|^[+-]?(?i:inf|infinity)$')"
        if not (self.source.drops_stray_words and is_open) or self._shaped(is_word) == [None]:
            return False
        space = self.source.space
        words, share, distinct = space.row(
            f"""SELECT list(DISTINCT v ORDER BY v) FILTER ({is_word}), avg(({is_word})::INT),
                count(DISTINCT v) FROM {self._cells}"""
        )
        if not 0 < len(words or ()) <= _STRAY_WORDS or share > _MOSTLY:
            return False
        if share > _RARE and distinct < _MANY_NUMBERS:
            return False
        self.markers = [*self.markers, *words]
        self.shapes = _Shapes(space, self.table.relation, [self.column], self.markers)
        self.table.stray_words[self.column] = words
        self._propose_number(1, decimals)
        if not self.spec.type and not any(column is self for column, _ in decimals.open):
            del self.table.stray_words[self.column]  # it stays text for another reason
        return True

    def _is_plain_integers(self) -> bool:
        """Or all with .0, as pandas writes the integers of a column with NULLs."""
        zeros = "0" if name_parts(self.column)[-1:] == ["code"] else "0+"  # 250.00 is a diagnosis
        patterns = (r"-?\d+", rf"-?\d+\.{zeros}", r"[1-9]\d{0,2}([,'\pZ]\d{3})*")
        return None in self._shaped(*(f"NOT {matches('v', pattern)}" for pattern in patterns))

    def choose_number_type(self) -> None:
        spec = self.spec
        if not spec.type:
            plain = spellings.plain_number("v", spec.decimal or ".")
            inexact = f"{spellings.whole_number(plain)} IS NULL"
            fraction, huge = self._shaped(inexact, f"{inexact} AND {matches('v', '[+-]?[0-9]+')}")
            if huge:
                spec.type = "string"
            else:
                spec.type = "number" if fraction else "integer"

    def _date_order(self, orders: DateOrders) -> str | None:
        plain, dmy, mdy = (
            spellings.timestamp("v", order, self.spec.timezone) for order in (None, "dmy", "mdy")
        )
        dotted = matches("trim(v)", r"\d\d?\.\d\d?\..*")
        unread, some_dotted = self._examples(f"{plain} IS NULL", dotted)
        if unread is None and some_dotted is None:
            return None
        no_dmy, no_mdy, differ = self._examples(
            f"{dmy} IS NULL AND {mdy} IS NOT NULL",
            f"{mdy} IS NULL AND {dmy} IS NOT NULL",
            f"{dmy} <> {mdy}",
        )
        if shown := no_mdy or no_dmy:
            order = "dmy" if no_mdy else "mdy"
            orders.show(self.table_name, shown, order)
            is_dotted = no_mdy and unread is None  # 13.02.2023, whatever is said of slashes
            return order if is_dotted else self.source.schema.date_order or order
        if differ:
            orders.open.append(self._open_order(differ, {"dmy": "dmy", "mdy": "mdy"}))
        return "dmy"  # either order gives the same, or the conversion names the value that fails


def _settle_decimals(source: Source, name: str, decimals: _Conventions) -> None:
    shown = next(iter(decimals.shown)) if len(decimals.shown) == 1 else None
    for column, example in decimals.open:
        assumed = source.tables[name].decimal if "," not in example else None
        if "," in example and column.spec.unit in ("$", "£"):
            assumed = "."
        mark = source.schema.decimal or shown or assumed
        if not mark:
            raise InputError(
                f"{column.where} holds {example!r}, which may be a fraction or a number in the "
                "thousands. Name the decimal mark with --decimal . or --decimal ,"
            )
        column.spec.decimal = "," if mark == "," else "."
        column.choose_number_type()


def _propose_markers(source: Source, name: str, texts: Mapping[str, _TextColumn]) -> None:
    for text in texts.values():
        text.spec.type = text.spec.type or "string"
    asked = [c for c, t in texts.items() if t.spec.nulls is None and (t.untyped or not t.is_text)]
    if not asked:
        return
    cells = stacked(source.tables[name].relation, asked)
    markers = [*CLEAR_MARKERS, *LIKELY_MARKERS, *source.schema.nulls]
    marked = f"(FROM {cells} WHERE list_contains([{literals(markers)}], v))"
    present = source.space.by_column(asked, "list(DISTINCT v)", marked)
    for column in asked:
        text = texts[column]
        values = {*present.get(column, [[]])[0], *text.table.stray_words.get(column, ())}
        if not values:
            continue
        text.spec.nulls = sorted(values & set(CLEAR_MARKERS) if text.is_text else values) or None
        source.tables[name].proposed_markers.add(column)
        if text.is_text and "" in values:
            text.table.with_empty_text.append(column)


def _real_values(relation: str, columns: Sequence[str], markers: Sequence[str]) -> str:
    """SQL for the `stacked` cells that are none of the NULL `markers`."""
    return f"(FROM {stacked(relation, columns)} WHERE NOT list_contains([{literals(markers)}], v))"


def _least_meeting(conditions: Sequence[str]) -> str:
    """SQL for the least `v` that meets each condition."""
    return ", ".join(f"min(v) FILTER ({condition})" for condition in conditions)


def _glances(
    space: Workspace, relation: str, columns: Sequence[str], markers: Sequence[str]
) -> dict[str, list[str]]:
    """The beginnings of each column's first real values."""
    start = "left(trim(v), 100)"
    beginnings = {}
    head = f"(SELECT {', '.join(map(quote, columns))} FROM {relation} LIMIT {_HEAD})"
    cells = space.arrow(f"SELECT k, {start} AS v FROM {_real_values(head, columns, markers)}")
    lists = cells.group_by("k", use_threads=False).aggregate([("v", "list")])
    first = dict(zip(lists["k"].to_pylist(), lists["v_list"], strict=True))
    has_more = space.value(f"SELECT count(*) FROM {head}") == _HEAD
    for place, column in enumerate(columns):
        beginnings[column] = first[place].values[:_GLANCE].to_pylist() if place in first else []
        if has_more and len(beginnings[column]) < _GLANCE:
            query = f"SELECT {start} FROM {_real_values(relation, [column], markers)}"
            beginnings[column] = [value for (value,) in space.rows(f"{query} LIMIT {_GLANCE}")]
    return beginnings
