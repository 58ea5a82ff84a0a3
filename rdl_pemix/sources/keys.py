"""Primary and foreign keys, and a table of its own for an id column that has none."""

import re
from collections.abc import Iterable, Mapping, Sequence

from rdl_pemix.data import sql
from rdl_pemix.data.names import name_parts, squash, stems
from rdl_pemix.data.sql import Workspace, quote
from rdl_pemix.errors import InputError, listed, require_known, warn
from rdl_pemix.sources.links import KEY_WORDS, Links, Samples, as_text, names_table
from rdl_pemix.sources.schema_file import ColumnSchema, ForeignKey, TableSchema
from rdl_pemix.sources.source import Source, SourceTable

_SURE_KEYS = ("id", "sku", "isbn")
_LABELS = {  # shared between tables, but no keys
    *("name", "title", "description", "type", "status", "date"),
    *("age", "amount", "count", "price", "quantity", "rank", "score", "total", "value"),
}


class Keys:
    """Fills in the keys of a source's schema. `views` holds each table in its final types."""

    def __init__(self, source: Source, views: Mapping[str, str]) -> None:
        self.source = source
        self.space = source.space
        self.views = views
        self.schemas = {name: source.schema.table(name) for name in views}
        self.columns = {name: list(self.space.types(view)) for name, view in views.items()}

    def propose(self, samples: Samples) -> None:
        """Complete every key that the schema file leaves open, and warn of the doubtful ones."""
        guessed = [n for n, schema in self.schemas.items() if not schema.gives("foreign_keys")]
        open_keys = [n for n, schema in self.schemas.items() if not schema.gives("primary_key")]
        for name, schema in self.schemas.items():
            if name in open_keys:
                declared = self.source.tables[name].primary_key
                schema.primary_key = declared or self._guess_key(name, samples)
            self._require_columns(name, schema.primary_key, "primary_key")
        for name in open_keys:
            schema = self.schemas[name]
            schema.primary_key = schema.primary_key or self._key_used_elsewhere(name, samples)
        for name in guessed:
            self.schemas[name].foreign_keys = self._declared(name)
        if guessed:
            unnamed = [
                name
                for name in open_keys
                if not self.schemas[name].primary_key and self._first_may_be_key(name)
            ]
            Links(self.source, self.views, samples).propose(guessed, unnamed)
        for name, schema in self.schemas.items():
            for key in schema.foreign_keys:
                self._complete(name, key)

    def verify(self) -> None:
        """A key that is NULL or repeats would give rows the wrong parent."""
        targets = {
            (name, tuple(s.primary_key)) for name, s in self.schemas.items() if s.primary_key
        }
        for schema in self.schemas.values():
            targets.update((key.parent, tuple(key.parent_columns)) for key in schema.foreign_keys)
        for name, columns in sorted(targets):
            is_primary = list(columns) == self.schemas[name].primary_key
            if flaw := self._flaw(name, list(columns), allow_null=not is_primary):
                raise InputError(
                    f"The key {name}.{'+'.join(columns)} {flaw}. Mend those rows, or choose "
                    "another key in the schema file."
                )

    def _flaw(self, name: str, columns: list[str], allow_null: bool = False) -> str | None:
        view = self.views[name]
        names = ", ".join(map(quote, columns))
        complete = " AND ".join(f"{quote(column)} IS NOT NULL" for column in columns)
        nulls = self.space.value(f"SELECT count(*) FROM {view} WHERE NOT ({complete})")
        if nulls and not allow_null:
            return f"is NULL in {nulls:,} rows"
        repeated = f"SELECT {names} FROM {view} WHERE {complete} GROUP BY ALL HAVING count(*) > 1"
        for row in self.space.rows(f"{repeated} ORDER BY ALL LIMIT 1"):
            return f"repeats the value {', '.join(map(repr, row))}"
        return None

    def _guess_key(self, name: str, samples: Samples) -> list[str]:
        titles = [stem + word for word in (*KEY_WORDS, *_SURE_KEYS) for stem in ("", *stems(name))]
        reversed_titles = [f"id{stem}" for stem in stems(name)]
        titles += reversed_titles
        named = [c for title in titles for c in self.columns[name] if squash(c) == title]
        first = self.columns[name][0]
        for column in dict.fromkeys([*named, first]):
            surely = squash(column).endswith(_SURE_KEYS) and column in named
            surely = surely or squash(column) in reversed_titles
            if not (surely or column == first):
                continue
            last = "".join(name_parts(column)[-1:])
            keylike = column in named or last in KEY_WORDS or last.endswith(("key", "uid"))
            if not (keylike or self._is_shared(name, column, samples)):
                continue
            flaw = self._flaw(name, [column])
            if not flaw:
                return [column]
            if surely:
                warn(f"{name}.{column} is not taken as the primary key, since it {flaw}.")
        return []

    def _key_used_elsewhere(self, name: str, samples: Samples) -> list[str]:
        """A unique id, wherever it stands, that other tables repeat and none has as its key."""
        taken = {squash(key) for schema in self.schemas.values() for key in schema.primary_key}
        for column in self.columns[name]:
            parts = name_parts(column)
            is_id = len(parts) > 1 and (parts[0] == "id" or parts[-1] in KEY_WORDS)
            if not is_id or squash(column) in taken or self._flaw(name, [column]):
                continue
            if any(names_table(column, other) for other in self.schemas if other != name):
                continue
            others = (other for other in self.schemas if column in self.columns[other])
            repeats = any(self._flaw(other, [column], allow_null=True) for other in others)
            if repeats and self._is_shared(name, column, samples):
                return [column]
        return []

    def _is_shared(self, name: str, column: str, samples: Samples) -> bool:
        """Whether another table has a column of that name, mostly with values of this one."""
        others = [
            (other, namesake)
            for other, columns in self.columns.items()
            for namesake in columns
            if other != name and squash(namesake) == squash(column)
        ]
        kind = self.schemas[name].columns[column].type
        if not others or _LABELS.intersection(name_parts(column)[-1:]):
            return False
        if kind == "timestamp":  # only a calendar's days are keys
            return squash(column) == "day"
        return kind != "boolean" and any(
            (overlap.table, overlap.column) in others and 2 * overlap.found >= overlap.sampled
            for overlap in samples.found_in(name, column)
        )

    def _first_may_be_key(self, name: str) -> bool:
        first = self.columns[name][0]
        kind = self.schemas[name].columns[first].type
        return kind in ("integer", "string") and not self._flaw(name, [first])

    def _declared(self, name: str) -> list[ForeignKey]:
        """SQLite keeps names in whatever letter case they were typed, and checks none of them."""
        keys = []
        for key in self.source.tables[name].foreign_keys:
            parent = _spelt(key.parent, self.schemas)
            columns = [_spelt(column, self.columns[name]) for column in key.columns]
            if parent in self.schemas and set(columns) <= set(self.columns[name]):
                targets = [_spelt(column, self.columns[parent]) for column in key.parent_columns]
                keys.append(ForeignKey(columns=columns, parent=parent, parent_columns=targets))
            else:
                self.source.note(name, columns[0], f"declared key to {parent} left out", 1)
        return keys

    def _complete(self, name: str, key: ForeignKey) -> None:
        where = f"The foreign key {name}.{'+'.join(key.columns)}"
        if key.parent in self.source.schema.tables.keys() - self.schemas.keys():
            raise InputError(f"{where} refers to the ignored table {key.parent!r}. Remove the key.")
        require_known(key.parent, self.schemas, "table", where)
        key.parent_columns = key.parent_columns or self.schemas[key.parent].primary_key
        self._require_columns(name, key.columns, "foreign_keys")
        self._require_columns(key.parent, key.parent_columns, "parent_columns")
        if len(key.columns) != len(key.parent_columns):
            raise InputError(
                f"{where} has {len(key.columns)} columns, but the key of {key.parent} has "
                f"{len(key.parent_columns)}. Set its primary_key in the schema file."
            )

    def _require_columns(self, name: str, columns: Iterable[str], field: str) -> None:
        for column in columns:
            require_known(column, self.columns[name], f"kept column of {name}", field)


def join_condition(space: Workspace, child: str, parent: str, key: ForeignKey) -> str:
    """SQL that matches the relation `child`, as c, with `parent`, as p, by value."""
    child_types = space.types(child)
    parent_types = space.types(parent)
    tests = []
    for column, target in zip(key.columns, key.parent_columns, strict=True):
        child_cell = f"c.{quote(column)}"
        parent_cell = f"p.{quote(target)}"
        kinds = {child_types[column], parent_types[target]}
        if len(kinds) > 1 and not all(map(sql.is_integer, kinds)):
            child_cell = as_text(child_cell, child_types[column])
            parent_cell = as_text(parent_cell, parent_types[target])
        tests.append(f"{child_cell} = {parent_cell}")
    return " AND ".join(tests)


def columns_named(source: Source, name: str, option: str) -> list[tuple[str, str]]:
    """The (table, column) that is written TABLE.COLUMN, or all that are written COLUMN."""
    every = [(t, c) for t in source.tables for c in source.space.types(source.tables[t].relation)]
    qualified = [(table, column) for table, column in every if f"{table}.{column}" == name]
    matching = qualified or [(table, column) for table, column in every if column == name]
    if not matching:
        known = listed([".".join(pair) for pair in every])
        raise InputError(f"{option}: there is no column {name!r}. Choose from: {known}.")
    return matching


def ask_for_entities(source: Source, options: Sequence[str]) -> None:
    """Enter each [NAME=]COLUMN of --entity in the schema."""
    for option in options:
        name, column = option.split("=", 1) if "=" in option else ("", option)
        id_columns = columns_named(source, column, "--entity")
        name = name or table_name(id_columns[0][1])
        columns = [*source.schema.entities.get(name, ()), *map(".".join, id_columns)]
        source.schema.entities = source.schema.entities | {name: list(dict.fromkeys(columns))}


def repeated_ids(source: Source) -> list[str]:
    """As TABLE.COLUMN, the columns that are named as ids, and whose values vary and repeat."""
    return [
        f"{name}.{column}"
        for name, table in source.tables.items()
        for column in source.space.types(table.relation)
        if name_parts(column)[-1:] == ["id"]
        and column not in source.schema.table(name).drop
        and table_name(column).lower() != name.lower()
        and source.space.value(
            f"SELECT count(DISTINCT c.{quote(column)}) BETWEEN 2 AND count(c.{quote(column)}) - 1 "
            f"FROM {table.relation} c"
        )
    ]


def table_name(column: str) -> str:
    """The name of a table for the ids in `column`.

    >>> table_name("userId"), table_name("company_id"), table_name("address"), table_name("id")
    ('users', 'companies', 'addresses', 'ids')
    """
    stem = re.sub(r"(?<=.)([_ -](id|Id|ID)|Id|ID)$", "", column)
    if re.search(r"[^aeiou]y$", stem):
        return f"{stem[:-1]}ies"
    return stem + ("es" if stem.endswith(("s", "x", "ch", "sh")) else "s")


def entity_views(source: Source, views: dict[str, str]) -> dict[str, str]:
    """Add the schema's `entities` to `source`, with keys to them. Returns their relations.

    `views` holds the other tables in their final types. An entity has no time of its own: it is
    known from the first dated row that names it.
    """
    wanted = {
        name: [pair for text in columns for pair in columns_named(source, text, "entities")]
        for name, columns in source.schema.entities.items()
    }
    relations = {}
    for name, columns in wanted.items():
        if name.lower() in map(str.lower, source.tables):
            raise InputError(
                f"There is a table {name!r} already. Link to it under foreign_keys in the schema "
                "file, or name the new one: --entity NAME=COLUMN."
            )
        if not columns or any(column not in source.space.types(views[t]) for t, column in columns):
            raise InputError(f"entities: {name} needs a column, and none that is dropped.")
        relations[name] = _add_table(source, views, name, columns)
        for table, column in columns:
            _add_key(source, table, ForeignKey(columns=[column], parent=name))
    return relations


def _add_table(
    source: Source, views: dict[str, str], name: str, columns: list[tuple[str, str]]
) -> str:
    space = source.space
    key = columns[0][1]
    kinds = [space.types(views[table])[column] for table, column in columns]
    is_alike = len(set(kinds)) == 1
    selects = []
    for (table, column), kind in zip(columns, kinds, strict=True):
        cell = f"c.{quote(column)}"
        value = cell if is_alike else as_text(cell, kind)
        selects.append(f"SELECT {value} AS id FROM {views[table]} c WHERE {cell} IS NOT NULL")
    ids = f"SELECT DISTINCT id FROM ({' UNION ALL '.join(selects)})"
    value = "id"
    kind_of_key = source.schema.table(columns[0][0]).columns[key].type
    if not is_alike:
        kind_of_key = "string"
    elif kinds[0] == "DOUBLE" and space.value(
        f"SELECT bool_and(id % 1 = 0 AND abs(id) < 2 ** 53) FROM ({ids})"
    ):
        # a NULL makes pandas store them as floats
        value = "id::BIGINT"
        kind_of_key = "integer"
    relation = space.create("TABLE", f"SELECT {value} AS {quote(key)} FROM ({ids}) ORDER BY 1")
    source.tables[name] = SourceTable(relation)
    source.schema.tables[name] = TableSchema(
        primary_key=[key], foreign_keys=[], time=None, columns={key: ColumnSchema(type=kind_of_key)}
    )
    source.note(name, key, "ids given a table", space.value(f"SELECT count(*) FROM {relation}"))
    return relation


def _add_key(source: Source, table: str, key: ForeignKey) -> None:
    schema = source.schema.table(table)
    keys = (
        schema.foreign_keys if schema.gives("foreign_keys") else source.tables[table].foreign_keys
    )
    keys[:] = [*(other for other in keys if other.columns != key.columns), key]


def _spelt(name: str, known: Iterable[str]) -> str:
    return next((other for other in known if other.lower() == name.lower()), name)
