"""A database with what has been computed from it, so that runs can share that work."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

from rdl_pemix.cache import digest
from rdl_pemix.data.tables import Database

_Value = TypeVar("_Value")


class Derived:
    def __init__(self, database: Database, like: "Derived | None" = None) -> None:
        """`like` is a database that has some of the very same tables."""
        self.database = database
        self._like = like
        self._kept: dict[Hashable, Any] = {}

    def keep(self, key: Hashable, compute: Callable[[], _Value]) -> _Value:
        """The value computed on first use. `key` must hold all else that decides it."""
        if key not in self._kept:
            self._kept[key] = compute()
        return self._kept[key]

    def digest(self) -> str:
        """What tells this database from any other, for `cached`."""

        def parts() -> Iterator[Any]:
            for name, table in self.database.tables.items():
                yield from (name, table.spec.model_dump_json(), table.data, table.known_from)
            for link in self.database.links:
                yield from (link.child, link.column, link.parent, link.parent_rows)

        return self.keep("digest", lambda: digest(parts()))

    def owner_of(self, table: str) -> "Derived":
        """Where to keep what depends on that one table alone."""
        shared = self._like and self._like.database.tables[table] is self.database.tables[table]
        return self._like.owner_of(table) if self._like and shared else self
