"""Primary and foreign keys: from the schema file, else as declared, else by name and value."""

import re
from collections.abc import Iterable, Mapping

from rdl_pemix.database import sql
from rdl_pemix.database.columns import words
from rdl_pemix.database.schema_file import ForeignKey
from rdl_pemix.database.sources.source import Source
from rdl_pemix.database.sql import Workspace, quote
from rdl_pemix.errors import InputError, listed, require_known, warn

_KEY_WORDS = ("id", "key", "code", "no", "number", "uuid")
_SURE_KEYS = ("id", "sku", "isbn")
_LABELS = ("name", "title", "description", "type", "status", "date")  # shared, but no keys
_SELF_WORDS = ("parent", "manager", "supervisor", "referrer")
_MIN_FOUND = 0.5  # of a proposed foreign key's values


def join_condition(space: Workspace, child: str, parent: str, key: ForeignKey) -> str:
    """SQL that matches the relation `child`, as c, with `parent`, as p, by value."""
    own, theirs = space.types(child), space.types(parent)
    tests = []
    for column, target in zip(key.columns, key.parent_columns, strict=True):
        sides = [(f"c.{quote(column)}", own[column]), (f"p.{quote(target)}", theirs[target])]
        kinds = [kind for _, kind in sides]
        alike = kinds[0] == kinds[1] or all(map(sql.is_integer, kinds))
        tests.append(" = ".join(value if alike else _as_text(value, kind) for value, kind in sides))
    return " AND ".join(tests)


def _as_text(value: str, kind: str) -> str:
    text = f"{value}::VARCHAR"
    return rf"regexp_replace({text}, '\.0$', '')" if sql.is_float(kind) else text


class Keys:
    """Fills in the keys of a source's schema. `views` holds each table in its final types."""

    def __init__(self, source: Source, views: Mapping[str, str]) -> None:
        self.source, self.space, self.views = source, source.space, views
        self.schemas = {name: source.schema.table(name) for name in views}
        self.columns = {name: list(self.space.types(view)) for name, view in views.items()}

    def propose(self) -> None:
        guessed = [n for n, schema in self.schemas.items() if not schema.gives("foreign_keys")]
        for name, schema in self.schemas.items():
            if not schema.gives("primary_key"):
                schema.primary_key = self.source.tables[name].primary_key or self._guess_key(name)
            self._require_columns(name, schema.primary_key, "primary_key")
        for name, schema in self.schemas.items():
            if name in guessed:
                schema.foreign_keys = self._declared(name)
                taken = {column for key in schema.foreign_keys for column in key.columns}
                free = [column for column in self.columns[name] if column not in taken]
                schema.foreign_keys += filter(None, (self._guess_link(name, c) for c in free))
            for key in schema.foreign_keys:
                self._complete(name, key)
        if loose := [
            f"{name}.{column}"
            for name in guessed
            for column in self.columns[name]
            if words(column)[-1:] in (["id"], ["key"])
            and column not in self.schemas[name].primary_key
            and not any(column in key.columns for key in self.schemas[name].foreign_keys)
        ]:
            warn(
                f"Named like keys, but linked to no table: {listed(loose)}. If they are keys, add "
                "them to foreign_keys in the schema file."
            )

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

    def _guess_key(self, name: str) -> list[str]:
        own = [stem + word for word in (*_KEY_WORDS, *_SURE_KEYS) for stem in ("", *stems(name))]
        named = [c for wanted in own for c in self.columns[name] if _squash(c) == wanted]
        first = self.columns[name][0]
        for column in dict.fromkeys([*named, first]):
            surely = _squash(column).endswith(_SURE_KEYS) and column in named
            if not (surely or column == first):
                continue
            shared = sum(_squash(column) in map(_squash, other) for other in self.columns.values())
            shared *= _squash(column) not in _LABELS
            if not (column in named or _squash(column).endswith(_KEY_WORDS) or shared > 1):
                continue
            if not (flaw := self._flaw(name, [column])):
                return [column]
            if surely:
                warn(f"{name}.{column} is not taken as the primary key, since it {flaw}.")
        return []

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

    def _guess_link(self, name: str, column: str) -> ForeignKey | None:
        ranked = sorted(
            (-rank, parent) for parent in self.schemas if (rank := self._rank(name, column, parent))
        )
        for _, parent in ranked:
            key = ForeignKey(
                columns=[column], parent=parent, parent_columns=self.schemas[parent].primary_key
            )
            child_view, parent_view = self.views[name], self.views[parent]
            found = self.space.value(
                f"""SELECT avg((p.{quote(key.parent_columns[0])} IS NOT NULL)::INT)
                    FROM {child_view} c LEFT JOIN {parent_view} p
                    ON {join_condition(self.space, child_view, parent_view, key)}
                    WHERE c.{quote(column)} IS NOT NULL"""
            )
            if found is None or found >= _MIN_FOUND:
                return key
            warn(
                f"{name}.{column} is named like a key to {parent}, but only {found:.0%} of its "
                "values are there, so it is not linked. To link it, edit the schema file."
            )
        return None

    def _rank(self, name: str, column: str, parent: str) -> int:
        """How strongly a column's name points at a table; 0 for not at all."""
        if len(self.schemas[parent].primary_key) != 1:
            return 0
        is_own_key = self.schemas[name].primary_key == [column]
        target, parts = _squash(self.schemas[parent].primary_key[0]), words(column)
        if parent == name and is_own_key:
            return 0
        endings = {"".join(parts[i:]) for i in range(1 if is_own_key else len(parts))}
        titles = {stem + word for stem in stems(parent) for word in ("id", target)}
        if named := endings & titles:  # owner_user_id; the longest match is the closest
            return 2 + max(map(len, named))
        if is_own_key:
            return 0
        # TPC-H's style gives each table a prefix: o_custkey refers to c_custkey.
        first, *rest = words(self.schemas[parent].primary_key[0]) or [""]
        if endings & ({target, "".join(rest) if len(first) < 3 else ""} - {*_KEY_WORDS}):
            return 2
        to_self = parent == name and parts[:1] and parts[0] in _SELF_WORDS and parts[-1] == "id"
        return int(bool(to_self) or _squash(column) in stems(parent))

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


def _squash(name: str) -> str:
    return "".join(words(name))


def stems(table: str) -> list[str]:
    """A table's name, and what its singular might be."""
    name = _squash(re.sub(r"^(.*\.)?((tbl|dim|fact|t)_)?", "", table, flags=re.IGNORECASE))
    name = name.replace("people", "persons").replace("children", "childs")
    singulars = [re.sub("ies$", "y", name), name.removesuffix("s"), name.removesuffix("es")]
    return list(dict.fromkeys([*singulars, name]))


def _spelt(name: str, known: Iterable[str]) -> str:
    return next((other for other in known if other.lower() == name.lower()), name)
