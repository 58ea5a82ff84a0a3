"""A model's description without the values that may name a person, and with them again."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.context.schema import Schema
from rdl_pemix.data.columns import Column
from rdl_pemix.data.kinds import is_list, to_strings, to_tags
from rdl_pemix.data.personal import conceal, identifying, impersonal, is_digest, owners_of, reveal
from rdl_pemix.data.tables import Database, Table
from rdl_pemix.data.times import is_text
from rdl_pemix.errors import warn
from rdl_pemix.models.spec import ModelSpec


def concealed(spec: ModelSpec, database: Database) -> ModelSpec:
    """A copy of `spec` with digests for what may be personal in `database`, its training data."""
    spec = _copy(spec)
    for name, column in _with_vocabulary(spec.preprocessor.schema):
        plain = impersonal(*_owned_texts(database, name, column.name))
        column.vocabulary = conceal(column.vocabulary, set(column.vocabulary) - plain)
    classes = [name for name in spec.task_type.classes if isinstance(name, str)]
    if source := _personal_source(database, classes):
        spec.class_source = source
        _rename_classes(spec, conceal(classes, set(classes)))
    return spec


def revealed(spec: ModelSpec, database: Database) -> ModelSpec:
    """A copy of `spec` with the values that `database` holds in place of their digests.

    A digest that is left matches no cell, just as its value would not.
    """
    spec = _copy(spec)
    for name, column in _with_vocabulary(spec.preprocessor.schema):
        if any(map(is_digest, column.vocabulary)):
            _, texts = _texts(database.tables[name], column.name)
            column.vocabulary = reveal(column.vocabulary, texts)
    if spec.class_source:
        name, source = spec.class_source
        classes = list(map(str, spec.task_type.classes))
        if name in database.tables and source in database.tables[name].data.column_names:
            classes = reveal(classes, _texts(database.tables[name], source)[1])
        if absent := sum(map(is_digest, classes)):
            warn(
                f"{absent:,} of the model's classes are not in {name}.{source}. They may identify "
                "a person, so the model holds only their digests, and names them by those."
            )
        _rename_classes(spec, classes)
    return spec


def _copy(spec: ModelSpec) -> ModelSpec:
    """One whose vocabularies and classes may be changed."""
    schema = spec.preprocessor.schema.model_copy(deep=True)
    preprocessor = replace(spec.preprocessor, schema=schema, task_type=spec.task_type.model_copy())
    return spec.model_copy(update={"preprocessor": preprocessor})


def _with_vocabulary(schema: Schema) -> list[tuple[str, Column]]:
    """Each such column once, with its table. The graph and the aggregates may share one."""
    tables = [(name, table.columns) for name, table in schema.tables.items()]
    tables += schema.event_columns.items()
    distinct = {id(c): (name, c) for name, columns in tables for c in columns if c.vocabulary}
    return list(distinct.values())


def _texts(table: Table, column: str) -> tuple[np.ndarray, pa.Array]:
    """The row and the text of each cell or, in a column of lists, of each tag."""
    values = table.column(column)
    where = f"{table.name}.{column}"
    if is_list(values.type):
        return to_tags(values, where)
    return np.arange(len(values)), to_strings(values, where)


def _owned_texts(database: Database, table: str, column: str) -> tuple[pa.Array, list[np.ndarray]]:
    rows, texts = _texts(database.tables[table], column)
    return texts, [owners[rows] for owners in owners_of(database, table)]


def _personal_source(database: Database, classes: list[str]) -> tuple[str, str] | None:
    """A column that holds all of `classes`, if most of its cells identify someone.

    Predictions are written under these names, so they are concealed only on strong evidence, and
    only if the database can give them back.
    """
    if not classes:
        return None
    wanted = pa.array(classes, pa.large_string())
    for name, column in _text_columns(database):
        _, texts = _texts(database.tables[name], column)
        if len(texts.filter(pc.is_in(texts, value_set=wanted)).unique()) < len(wanted):
            continue
        secret = pa.array(identifying(*_owned_texts(database, name, column)), pa.large_string())
        if pc.mean(pc.is_in(texts.drop_null(), value_set=secret)).as_py() > 0.5:
            return name, column
    return None


def _text_columns(database: Database) -> Iterator[tuple[str, str]]:
    for name, table in database.tables.items():
        for field in table.data.schema:
            kind = field.type
            while is_list(kind) or pa.types.is_dictionary(kind):
                kind = kind.value_type
            if is_text(kind):
                yield name, field.name


def _rename_classes(spec: ModelSpec, classes: list[str]) -> None:
    spec.task_type.classes = classes
    if spec.preprocessor.schema.label_query:
        spec.preprocessor.schema.label_query.coding.classes = classes
