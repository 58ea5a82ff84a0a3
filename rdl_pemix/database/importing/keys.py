"""Primary and foreign keys: from the schema file, else as declared, else by name and value."""

from collections.abc import Iterable, Mapping

from rdl_pemix.database import sql
from rdl_pemix.database.importing.links import KEY_WORDS, Links
from rdl_pemix.database.importing.names import name_parts, squash, stems
from rdl_pemix.database.importing.samples import Samples, as_text
from rdl_pemix.database.schema_file import ForeignKey
from rdl_pemix.database.sources.source import Source
from rdl_pemix.database.sql import Workspace, quote
from rdl_pemix.errors import InputError, require_known, warn

_SURE_KEYS = ("id", "sku", "isbn")
_LABELS = {  # shared between tables, but no keys
    *("name", "title", "description", "type", "status", "date"),
    *("age", "amount", "count", "price", "quantity", "rank", "score", "total", "value"),
}


def join_condition(space: Workspace, child: str, parent: str, key: ForeignKey) -> str:
    """SQL that matches the relation `child`, as c, with `parent`, as p, by value."""
    own, theirs = space.types(child), space.types(parent)
    tests = []
    for column, target in zip(key.columns, key.parent_columns, strict=True):
        sides = [(f"c.{quote(column)}", own[column]), (f"p.{quote(target)}", theirs[target])]
        kinds = [kind for _, kind in sides]
        alike = kinds[0] == kinds[1] or all(map(sql.is_integer, kinds))
        tests.append(" = ".join(value if alike else as_text(value, kind) for value, kind in sides))
    return " AND ".join(tests)


class Keys:
    """Fills in the keys of a source's schema. `views` holds each table in its final types."""

    def __init__(self, source: Source, views: Mapping[str, str]) -> None:
        self.source, self.space, self.views = source, source.space, views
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
        view, names = self.views[name], ", ".join(map(quote, columns))
        complete = " AND ".join(f"{quote(column)} IS NOT NULL" for column in columns)
        nulls = self.space.value(f"SELECT count(*) FROM {view} WHERE NOT ({complete})")
        if nulls and not allow_null:
            return f"is NULL in {nulls:,} rows"
        repeated = f"SELECT {names} FROM {view} WHERE {complete} GROUP BY ALL HAVING count(*) > 1"
        for row in self.space.rows(f"{repeated} ORDER BY ALL LIMIT 1"):
            return f"repeats the value {', '.join(map(repr, row))}"
        return None

    def _guess_key(self, name: str, samples: Samples) -> list[str]:
        own = [stem + word for word in (*KEY_WORDS, *_SURE_KEYS) for stem in ("", *stems(name))]
        named = [c for wanted in own for c in self.columns[name] if squash(c) == wanted]
        first = self.columns[name][0]
        for column in dict.fromkeys([*named, first]):
            surely = squash(column).endswith(_SURE_KEYS) and column in named
            if not (surely or column == first):
                continue
            last = "".join(name_parts(column)[-1:])
            keylike = column in named or last in KEY_WORDS or last.endswith(("key", "uid"))
            if not (keylike or self._is_shared(name, column, samples)):
                continue
            if not (flaw := self._flaw(name, [column])):
                return [column]
            if surely:
                warn(f"{name}.{column} is not taken as the primary key, since it {flaw}.")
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


def _spelt(name: str, known: Iterable[str]) -> str:
    return next((other for other in known if other.lower() == name.lower()), name)
