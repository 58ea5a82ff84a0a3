"""Postgres: keys through SQLAlchemy's inspector, rows through COPY. No message holds the URL."""

from typing import Any

from rdl_pemix.database.schema_file import ForeignKey
from rdl_pemix.database.sources.source import Source, SourceTable, check_columns
from rdl_pemix.database.sql import literal, quote
from rdl_pemix.errors import InputError

_FORM = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with @ in a password written as %40"
_TABLES = """
    SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition
      AND n.nspname <> 'information_schema' AND left(n.nspname, 3) <> 'pg_'
    ORDER BY 1, 2
"""


def read_postgres(source: Source, address: str) -> None:
    try:
        import psycopg
        import sqlalchemy
    except ImportError as error:
        raise InputError(
            "Reading Postgres needs this package's 'postgres' extra: "
            "pip install '.[postgres]' in its folder."
        ) from error
    try:
        url = sqlalchemy.make_url(address)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        url = None
    # After a second @, part of the password would be taken for the host, and be printed.
    if url is None or address.count("@") > 1 or not url.drivername.startswith("postgres"):
        raise InputError(f"The only URL that can be read has the form {_FORM}.")

    source.name = url.database or "postgres"
    engine = sqlalchemy.create_engine(
        url.set(drivername="postgresql+psycopg", query={"connect_timeout": "10", **url.query}),
        isolation_level="REPEATABLE READ",  # one snapshot for all tables
    )
    try:
        with engine.connect().execution_options(postgresql_readonly=True) as connection:
            _read_tables(source, connection, sqlalchemy.inspect(connection))
    except (sqlalchemy.exc.SQLAlchemyError, psycopg.Error) as error:
        message = " ".join(str(getattr(error, "orig", error)).split())
        for secret in filter(None, [url.password, *url.normalized_query.get("password", ())]):
            message = message.replace(secret, "***")
        raise InputError(f"Cannot read the Postgres database: {message}") from None
    finally:
        engine.dispose()


def _read_tables(source: Source, connection: Any, inspector: Any) -> None:
    def name_of(schema: str | None, table: str) -> str:
        return table if schema in (None, inspector.default_schema_name) else f"{schema}.{table}"

    connection.exec_driver_sql(
        "SET TIME ZONE 'UTC'; SET DateStyle = ISO; SET client_encoding = UTF8"
    )
    found = {name_of(*row): tuple(row) for row in connection.exec_driver_sql(_TABLES)}
    for name in source.wanted(found):
        schema, table = found[name]
        columns = inspector.get_columns(table, schema)
        check_columns([column["name"] for column in columns], f"Table {name!r}")
        read = _copy(source, connection, f"{quote(schema)}.{quote(table)}", columns)
        read.primary_key = inspector.get_pk_constraint(table, schema)["constrained_columns"]
        read.foreign_keys = [
            ForeignKey(
                columns=key["constrained_columns"],
                parent=name_of(key["referred_schema"], key["referred_table"]),
                parent_columns=key["referred_columns"],
            )
            for key in inspector.get_foreign_keys(table, schema, postgresql_ignore_search_path=True)
        ]
        source.tables[name] = read


def _copy(
    source: Source, connection: Any, table: str, columns: list[dict[str, Any]]
) -> SourceTable:
    plans = {column["name"]: _plan(column["type"]) for column in columns}
    exported = ", ".join(export.format(quote(name)) for name, (export, _) in plans.items())
    file = source.space.folder / "table.csv"
    with (
        connection.connection.cursor() as cursor,
        cursor.copy(f"COPY (SELECT 1, {exported} FROM {table}) TO STDOUT (FORMAT csv)") as stream,
        file.open("wb") as out,
    ):
        out.writelines(stream)
    # The leading 1 keeps a row of one NULL from being a blank line.
    fields = ", ".join(f"'c{i}': 'VARCHAR'" for i in range(len(plans) + 1))
    typed = [
        f"c{i}::{kind or 'VARCHAR'} AS {quote(name)}"
        for i, (name, (_, kind)) in enumerate(plans.items(), 1)
    ]
    relation = source.space.create(
        "TABLE",
        f"""SELECT {", ".join(typed)} FROM read_csv({literal(str(file))}, auto_detect = false,
            header = false, delim = ',', quote = '"', escape = '"', new_line = '\\n',
            columns = {{{fields}}}, allow_quoted_nulls = false)""",
    )
    return SourceTable(relation, untyped={name for name, (_, kind) in plans.items() if not kind})


def _plan(kind: Any) -> tuple[str, str | None]:
    """How Postgres exports a column, and DuckDB's type for it. None lets the values decide."""
    from sqlalchemy import types
    from sqlalchemy.dialects import postgresql

    plans: list[tuple[Any, str, str | None]] = [
        (types.Integer, "{}", "BIGINT"),
        (types.Float, "{}", "DOUBLE"),
        (types.Numeric | postgresql.MONEY, "{}::numeric", None),  # may be a key past 2^53
        (types.Boolean, "{}", "BOOLEAN"),
        (types.DateTime | types.Date, "{}::timestamp", "TIMESTAMP"),
        (types.Time, "{}::time", "TIME"),
        (postgresql.INTERVAL, "extract(epoch FROM {})", "DOUBLE"),
        (types.ARRAY, "array_to_json({}::text[])", "JSON::VARCHAR[]"),
        (types.LargeBinary, "encode({}, 'hex')", "VARCHAR::BLOB"),
    ]
    matches = ((export, duck) for sort, export, duck in plans if isinstance(kind, sort))
    return next(matches, ("{}::text", "VARCHAR"))
