"""Completing each column's entry in the schema, from all of its values."""

from dataclasses import dataclass, field

from rdl_pemix.database import sql
from rdl_pemix.database.columns import is_code_name
from rdl_pemix.database.importing import spellings
from rdl_pemix.database.importing.spellings import CLEAR_MARKERS, LIKELY_MARKERS, matches
from rdl_pemix.database.schema_file import ColumnSchema, ColumnType
from rdl_pemix.database.sources.source import Source
from rdl_pemix.database.sql import literals, quote
from rdl_pemix.errors import InputError, require_known, warn

_MOSTLY = 0.5  # above this share of numbers or dates, the exceptions are worth a message


@dataclass
class _Conventions:
    """What a table's unambiguous columns show, and which of its columns need that."""

    shown: set[str] = field(default_factory=set)
    open: list[tuple["_TextColumn", str]] = field(default_factory=list)  # each with an example


def propose_column_types(source: Source, name: str) -> None:
    table, schema = source.tables[name], source.schema.table(name)
    types = source.space.types(table.relation)
    for column in [*schema.columns, *schema.drop]:
        require_known(column, types, "column", f"The schema file, table {name!r}")
    schema.columns = {column: schema.columns.get(column, ColumnSchema()) for column in types}

    decimals, orders = _Conventions(), _Conventions()
    texts = []
    for column, stored in types.items():
        spec = schema.columns[column]
        if stored in ("UBIGINT", "HUGEINT", "UHUGEINT") and not spec.type:
            cell = f"c.{quote(column)}"
            fits = (
                f"SELECT count({cell}) = count(TRY_CAST({cell} AS BIGINT)) FROM {table.relation} c"
            )
            spec.type = "integer" if source.space.value(fits) else "string"
        elif stored != "VARCHAR":
            spec.type = spec.type or _native_type(stored)
        elif column not in schema.drop:
            texts.append(_TextColumn(source, name, column))
            texts[-1].propose_type(decimals, orders)
    _settle_decimals(source, name, decimals)
    _settle_date_orders(source, orders)
    for text in texts:
        text.propose_markers()


def _native_type(stored: str) -> ColumnType | None:
    """None for bytes and nested values, which are dropped unless they are keys."""
    if sql.is_integer(stored):
        return "integer"
    if stored.startswith("DECIMAL") and stored.endswith(",0)"):
        return "integer"
    if sql.is_datetime(stored):
        return "timestamp"
    if sql.is_numeric(stored) or stored in ("TIME", "TIME WITH TIME ZONE", "INTERVAL"):
        return "number"
    if stored.startswith("ENUM"):
        return "tags" if stored.endswith("]") else "string"
    named: dict[str, ColumnType] = {"BOOLEAN": "boolean", "VARCHAR[]": "tags", "UUID": "string"}
    return "string" if "NULL" in stored else named.get(stored)


class _TextColumn:
    def __init__(self, source: Source, table: str, column: str) -> None:
        self.source, self.where = source, f"{table}.{column}"
        self.spec = source.schema.table(table).columns[column]
        self.untyped = column in source.tables[table].untyped
        relation = source.tables[table].relation
        self.all = f"(FROM (SELECT {quote(column)} AS v FROM {relation}) WHERE v IS NOT NULL)"
        proposed = CLEAR_MARKERS + LIKELY_MARKERS if self.spec.nulls is None else self.spec.nulls
        self.markers = [*proposed, *source.schema.nulls]
        self.real = f"(FROM {self.all} WHERE NOT list_contains([{literals(self.markers)}], v))"

    def propose_type(self, decimals: _Conventions, orders: _Conventions) -> None:
        spec = self.spec
        numbers, dates = self._shares_like(spellings.NUMBER_LIKE, spellings.DATE_LIKE)
        if spec.type == "timestamp" or (
            not spec.type and (spec.format or (dates > _MOSTLY and self._holds_a_date()))
        ):
            spec.type = "timestamp"
            spec.format = spec.format or self._date_order(orders)
        elif spec.type in ("integer", "number") or (not spec.type and self.untyped and numbers):
            self._propose_number(numbers, decimals)
        elif not spec.type and self.untyped and self._is_boolean():
            spec.type = "boolean"
        elif not spec.type and numbers > _MOSTLY and not is_code_name(self.where):
            warn(
                f"{self.where} looks numeric, but is stored as text and kept so. To read numbers, "
                "set its type in the schema file."
            )

    def _holds_a_date(self) -> bool:
        dmy, mdy = (spellings.timestamp("v", order) for order in ("dmy", "mdy"))
        date, example = self._examples(f"coalesce({dmy}, {mdy}) IS NOT NULL", "true")
        if date is None:
            warn(
                f"{self.where} holds values like {example!r}, which are kept as text. If they are "
                "dates, give the column a format like '%d/%m/%y' in the schema file."
            )
        return date is not None

    def propose_markers(self) -> None:
        spec = self.spec
        spec.type = spec.type or "string"
        is_text = spec.type in ("string", "category", "text", "tags")
        if spec.nulls is None and (self.untyped or not is_text):
            markers = literals(CLEAR_MARKERS if is_text else self.markers)
            found = self.source.space.rows(
                f"SELECT DISTINCT v FROM {self.all} WHERE v IN ({markers})"
            )
            spec.nulls = sorted(value for (value,) in found) or None
            if is_text and self.source.space.rows(f"FROM {self.all} WHERE v = '' LIMIT 1"):
                warn(
                    f"{self.where} holds empty strings, which are kept as text. If they stand for "
                    'NULL, list "" under nulls in the schema file.'
                )

    def _shares_like(self, *patterns: str) -> list[float]:
        """A glance that spares ordinary text the full checks."""
        shares = ", ".join(f"coalesce(avg({matches('trim(v)', p)}::INT), 0)" for p in patterns)
        return list(self.source.space.row(f"SELECT {shares} FROM (FROM {self.real} LIMIT 2000)"))

    def _examples(self, *conditions: str) -> list[str | None]:
        """For each condition, a value that meets it."""
        firsts = ", ".join(f"min(v) FILTER ({condition})" for condition in conditions)
        return list(
            self.source.space.row(f"SELECT {firsts} FROM (SELECT DISTINCT v FROM {self.real})")
        )

    def _is_boolean(self) -> bool:
        some, other = self._examples("true", "lower(v) NOT IN ('true', 'false')")
        return some is not None and other is None

    def _propose_number(self, share: float, decimals: _Conventions) -> None:
        spec = self.spec
        point, comma = (spellings.plain_number("v", mark) for mark in ".,")
        no_point, no_comma, neither, differ, zero = self._examples(
            f"{point} IS NULL",
            f"{comma} IS NULL",
            f"{point} IS NULL AND {comma} IS NULL",
            f"{point} <> {comma}",
            matches("v", r"0\d+|\+\d{8,}"),  # codes and phone numbers
        )
        if not spec.type and (zero or (no_point is not None and no_comma is not None)):
            if share > _MOSTLY:
                odd = repr(zero or neither) if zero or neither else f"{no_point!r} and {no_comma!r}"
                warn(
                    f"{self.where} looks numeric, but is kept as text because of {odd}. To read "
                    "numbers, set its type, and its nulls if need be, in the schema file."
                )
            return
        if not spec.decimal and (no_point is None) != (no_comma is None):
            mark = "." if no_point is None else ","
            decimals.shown.add(mark)
            spec.decimal = "," if mark == "," else None
        elif not spec.decimal and differ:
            decimals.open.append((self, differ))
            return
        self.choose_number_type()

    def choose_number_type(self) -> None:
        spec = self.spec
        if not spec.type:
            plain = spellings.plain_number("v", spec.decimal or ".")
            inexact = f"{spellings.whole_number(plain)} IS NULL"
            fraction, huge = self._examples(inexact, f"{inexact} AND {matches('v', '[+-]?[0-9]+')}")
            spec.type = "string" if huge else "number" if fraction else "integer"

    def _date_order(self, orders: _Conventions) -> str | None:
        plain, dmy, mdy = (spellings.timestamp("v", order) for order in (None, "dmy", "mdy"))
        if self._examples(f"{plain} IS NULL") == [None]:
            return None
        no_dmy, no_mdy, differ = self._examples(
            f"{dmy} IS NULL AND {mdy} IS NOT NULL",
            f"{mdy} IS NULL AND {dmy} IS NOT NULL",
            f"{dmy} <> {mdy}",
        )
        if no_dmy or no_mdy:
            orders.shown.add(order := "dmy" if no_mdy else "mdy")
            return self.source.schema.date_order or order
        if differ:
            orders.open.append((self, differ))
        return "dmy"  # either order gives the same, or the conversion names the value that fails


def _settle_decimals(source: Source, name: str, decimals: _Conventions) -> None:
    shown = next(iter(decimals.shown)) if len(decimals.shown) == 1 else None
    for column, example in decimals.open:
        assumed = source.tables[name].decimal if "," not in example else None
        if not (mark := source.schema.decimal or shown or assumed):
            raise InputError(
                f"{column.where} holds {example!r}, which may be a fraction or a number in the "
                "thousands. Name the decimal mark with --decimal . or --decimal ,"
            )
        column.spec.decimal = "," if mark == "," else "."
        column.choose_number_type()


def _settle_date_orders(source: Source, orders: _Conventions) -> None:
    shown = next(iter(orders.shown)) if len(orders.shown) == 1 else None
    for column, example in orders.open:
        if not (order := source.schema.date_order or shown):
            raise InputError(
                f"{column.where} holds {example!r}, where the day or the month may come first. "
                "Say which with --date-order dmy or --date-order mdy."
            )
        column.spec.format = order
