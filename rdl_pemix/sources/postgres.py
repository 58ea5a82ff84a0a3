"""Postgres: keys through SQLAlchemy's inspector, rows through COPY. No message holds the URL."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from rdl_pemix.data.sql import csv_scan, quote
from rdl_pemix.errors import InputError, listed
from rdl_pemix.sources.schema_file import ForeignKey
from rdl_pemix.sources.source import Skipped, Source, SourceTable, check_columns

_FORM = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with @ in a password written as %40"
_RELATIONS = """
    SELECT c.oid::bigint, n.nspname, c.relname, c.relkind::text, row_security_active(c.oid),
        (SELECT inhparent::bigint FROM pg_inherits WHERE inhrelid = c.oid AND inhseqno = 1),
        (SELECT count(*) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0
            AND NOT attisdropped AND attinhcount = 0) > 0
        OR EXISTS (SELECT FROM pg_constraint WHERE confrelid = c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
      AND n.nspname <> 'information_schema' AND left(n.nspname, 3) <> 'pg_'
    ORDER BY 2, 3
"""
_ON_REQUEST = {"v": "view", "m": "materialised view", "f": "foreign table"}


class _Relation(NamedTuple):
    oid: int
    schema: str
    name: str
    sort: str
    has_row_security: bool
    inherits: int | None
    stands_alone: bool  # it has columns of its own, or is referred to


def read_postgres(source: Source, address: str) -> None:
    """Add the tables of the database at the URL `address` to `source`, with their keys."""
    with postgres_connection(address, "read") as connection:
        import sqlalchemy

        source.name = connection.engine.url.database or "postgres"
        # One snapshot for all tables.
        connection.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
        _read_tables(source, connection, sqlalchemy.inspect(connection))


@contextmanager
def postgres_connection(address: str, verb: str) -> Iterator[Any]:
    """SQLAlchemy's, to the URL `address`. An error says that we cannot do what the `verb` says."""
    try:
        import psycopg
        import sqlalchemy
    except ImportError as error:
        raise InputError(
            "Postgres needs this package's 'postgres' extra: "
            "pip install '.[postgres]' in its folder."
        ) from error
    try:
        url = sqlalchemy.make_url(address)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        url = None
    # After a second @, part of the password would be taken for the host, and be printed.
    if url is None or address.count("@") > 1 or not url.drivername.startswith("postgres"):
        raise InputError(f"The only URL that can be used has the form {_FORM}.")

    engine = sqlalchemy.create_engine(
        url.set(drivername="postgresql+psycopg", query={"connect_timeout": "10", **url.query})
    )
    try:
        with engine.connect() as connection:
            yield connection
    except (sqlalchemy.exc.SQLAlchemyError, psycopg.Error) as error:
        message = " ".join(str(getattr(error, "orig", error)).split())
        for secret in filter(None, [url.password, *url.normalized_query.get("password", ())]):
            message = message.replace(secret, "***")
        raise InputError(f"Cannot {verb} the Postgres database: {message}") from None
    finally:
        engine.dispose()


def _read_tables(source: Source, connection: Any, inspector: Any) -> None:
    def name_of(schema: str | None, table: str) -> str:
        return table if schema in (None, inspector.default_schema_name) else f"{schema}.{table}"

    connection.exec_driver_sql(
        "SET TIME ZONE 'UTC'; SET DateStyle = ISO; SET client_encoding = UTF8"
    )
    relations = [_Relation(*row) for row in connection.exec_driver_sql(_RELATIONS)]
    by_name = {name_of(relation.schema, relation.name): relation for relation in relations}
    owners = _owners(source, by_name)
    on_request = {
        name: Skipped(name, _ON_REQUEST[relation.sort])
        for name, relation in by_name.items()
        if relation.sort in _ON_REQUEST and owners[name] == name
    }
    tables = [
        name
        for name in by_name
        if name not in on_request and (owners[name] == name or name in source.schema.tables)
    ]
    wanted = source.wanted(tables, on_request)
    _check_row_security(source, [name for name in wanted if by_name[name].has_row_security])
    for name in wanted:
        oid, schema, table = by_name[name][:3]
        columns = inspector.get_columns(table, schema)
        check_columns([column["name"] for column in columns], f"Table {name!r}")
        rows = f"{quote(schema)}.{quote(table)}"
        if any(relation.inherits == oid for relation in relations):
            members = [by_name[other].oid for other in by_name if owners[other] == name]
            rows += f" WHERE tableoid::bigint IN ({', '.join(map(str, members))})"
            source.note(name, None, "inheriting tables read as part of it", len(members) - 1)
        copied = _copy(source, connection, name, rows, columns)
        copied.primary_key = inspector.get_pk_constraint(table, schema)["constrained_columns"]
        copied.foreign_keys = [
            ForeignKey(
                columns=key["constrained_columns"],
                parent=name_of(key["referred_schema"], key["referred_table"]),
                parent_columns=key["referred_columns"],
            )
            for key in inspector.get_foreign_keys(table, schema, postgresql_ignore_search_path=True)
        ]
        source.tables[name] = copied


def _check_row_security(source: Source, limited: list[str]) -> None:
    """A role cannot count the rows that are hidden from it, so only the user can accept that."""
    if refused := [name for name in limited if not source.schema.table(name).visible_rows_only]:
        raise InputError(
            f"Row security may hide rows of {listed(refused)} from this role, and labels would "
            "count them as absent. Connect as a role with BYPASSRLS or, if this role's rows are "
            "all that you want, set `visible_rows_only: true` for each in the schema file."
        )
    for name in limited:
        source.note(name, None, "table limited by row security", 1)


def _owners(source: Source, relations: dict[str, _Relation]) -> dict[str, str]:
    """For each table, the one table that takes its rows: a SELECT also gives those of its heirs.

    An heir that adds nothing is a partition of its parent, unless the schema file lists it.
    """
    names = {relation.oid: name for name, relation in relations.items()}

    def owner(name: str) -> str:
        given = source.schema.tables.get(name)
        relation = relations[name]
        apart = not given.ignore if given else relation.stands_alone
        if relation.inherits is None or apart:
            return name
        parent = owner(names[relation.inherits])
        parent_given = source.schema.tables.get(parent)
        return name if parent_given and parent_given.ignore else parent

    return {name: owner(name) for name in relations}


def _copy(
    source: Source, connection: Any, name: str, rows: str, columns: list[dict[str, Any]]
) -> SourceTable:
    import psycopg

    plans = {column["name"]: _plan(column["type"]) for column in columns}
    exported = "".join(f", {export.format(quote(c))}" for c, (export, _) in plans.items())
    file = source.space.folder / "table.csv"
    longest = 0
    try:
        with (
            connection.connection.cursor() as cursor,
            cursor.copy(f"COPY (SELECT 1{exported} FROM {rows}) TO STDOUT (FORMAT csv)") as stream,
            file.open("wb") as out,
        ):
            for row in stream:
                longest = max(longest, out.write(row))
    except psycopg.errors.InsufficientPrivilege:
        raise InputError(
            f"This role may not read {name!r}. Grant it SELECT, or set `ignore: true` for that "
            "table in the schema file."
        ) from None
    # The leading 1 keeps a row of one NULL from being a blank line.
    scan = csv_scan(file, len(plans) + 1, longest, ",", '"', '"')
    typed = [
        f"c{i}::{kind or 'VARCHAR'} AS {quote(column)}"
        for i, (column, (_, kind)) in enumerate(plans.items(), 1)
    ]
    relation = source.space.create("TABLE", f"SELECT {', '.join(typed)} FROM {scan}")
    return SourceTable(relation, untyped={c for c, (_, kind) in plans.items() if not kind})


def _plan(kind: Any) -> tuple[str, str | None]:
    """How Postgres exports a column, and DuckDB's type for it. None lets the values decide."""
    from sqlalchemy import types
    from sqlalchemy.dialects import postgresql

    while isinstance(kind, postgresql.DOMAIN):
        kind = kind.data_type
    # The year 1 in an eastern zone is BC in UTC, which DuckDB cannot parse.
    moment = "CASE WHEN {0} < '0001-01-01' THEN '-infinity' ELSE {0}::timestamp END"
    zoned = getattr(kind, "timezone", False)
    plans: list[tuple[Any, str, str | None]] = [
        (types.Integer, "{}", "BIGINT"),
        (types.Float, "{}", "DOUBLE"),
        (types.Numeric | postgresql.MONEY, "{}::numeric", None),  # may be a key past 2^53
        (types.Boolean, "{}", "BOOLEAN"),
        (types.DateTime | types.Date, moment, "TIMESTAMPTZ" if zoned else "TIMESTAMP"),
        (types.Time, "{}::time", "TIME"),
        (postgresql.INTERVAL, "extract(epoch FROM {})", "DOUBLE"),
        (types.ARRAY, "array_to_json({}::text[])", "JSON::VARCHAR[]"),
        (types.LargeBinary, "encode({}, 'hex')", "VARCHAR::BLOB"),
    ]
    matches = ((export, duck) for family, export, duck in plans if isinstance(kind, family))
    return next(matches, ("{}::text", "VARCHAR"))
