"""A fitted imputer without the values that may name a person, and with them again."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from rdl_pemix.data.kinds import to_strings
from rdl_pemix.data.personal import (
    conceal,
    identifying,
    impersonal,
    is_digest,
    like_names,
    owners_of,
    reveal,
)
from rdl_pemix.data.tables import Database
from rdl_pemix.imputing.imputer.columns import is_identifier
from rdl_pemix.imputing.imputer.database_model import DatabaseModel


def pseudonyms(model: DatabaseModel, database: Database) -> dict[str, str]:
    """A digest for each label of the `model` that the `database` shows may be someone's own.

    A label that can be filled in is needed as it is, so it takes more to be concealed.
    """
    secret = set[str]()
    needed = set[str]()
    encoded = model.encode(database)
    for name, fitted in model.tables.items():
        keys = [encoded[name].cells[c.name] for c in fitted.columns if is_identifier(c)]
        owners = [*owners_of(database, name), *(np.nan_to_num(k, nan=-1).astype(int) for k in keys)]
        for column in fitted.columns:
            if not column.vocabulary:
                continue
            cells = to_strings(database.tables[name].column(column.name), column.name)
            if column.name in fitted.models:
                personal = identifying(cells, owners) | like_names(cells)
                needed |= set(column.vocabulary) - personal
            else:
                personal = set(column.vocabulary) - impersonal(cells, owners)
            secret |= personal
    labels = sorted(secret - needed)
    return dict(zip(labels, conceal(labels, secret), strict=True))


def revealed(model: DatabaseModel, database: Database) -> DatabaseModel:
    """The `model` with a label for each of its digests, as far as the `database` holds them."""
    concealed = sorted({label for labels in _labels(model) for label in labels if is_digest(label)})
    if not concealed:
        return model
    cells = [
        to_strings(database.tables[name].column(column.name), column.name).unique()
        for name, fitted in model.tables.items()
        for column in fitted.columns
        if column.vocabulary and column.name in database.tables[name].data.column_names
    ]
    labels = reveal(concealed, pa.concat_arrays([pa.array([], pa.large_string()), *cells]))
    return renamed(model, dict(zip(concealed, labels, strict=True)))


def renamed(model: DatabaseModel, names: Mapping[str, str]) -> DatabaseModel:
    """A copy of the `model` in which some labels have other `names`."""
    copy = model.model_copy(deep=True)
    for labels in _labels(copy):
        labels[:] = [names.get(label, label) for label in labels]
    return copy


def _labels(model: DatabaseModel) -> Iterator[list[str]]:
    for fitted in model.tables.values():
        yield from (column.vocabulary for column in fitted.columns)
        yield from (rule.values for rule in fitted.rules.values())
