"""`Imputer`: the imputer of `impute`, for DataFrames and scikit-learn pipelines."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from rdl_pemix.database.manifests import validated
from rdl_pemix.database.schema_file import Schema, SchemaLike, read_schema
from rdl_pemix.database.tables import Database
from rdl_pemix.errors import InputError, listed, warn
from rdl_pemix.imputing.copies import frames
from rdl_pemix.imputing.copies.reading import declared_kinds
from rdl_pemix.imputing.imputer.database_model import DatabaseModel, Filled
from rdl_pemix.imputing.imputer.memory import Memory
from rdl_pemix.imputing.imputer.plan import Request, check_count, chosen
from rdl_pemix.imputing.imputer.stored import Stored
from rdl_pemix.imputing.record import ImputationReport, make_record, uncertainty_table
from rdl_pemix.outputs import staged

Tables: TypeAlias = Mapping[str, pd.DataFrame] | pd.DataFrame | np.ndarray

_FORMAT_VERSION = 1
_LONE = "table"  # the name of a DataFrame that is passed by itself


class _Fitted(Stored):
    format_version: Literal[1] = 1
    settings: dict[str, Any]
    names: list[str] | None  # of a lone table's columns
    structure: dict[str, Any]  # keys and times, as in a schema file
    model: DatabaseModel
    memory: Memory | None = None
    record: dict[str, Any] = {}


class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fills the NULLs of a dict of DataFrames, or of one DataFrame or array, from their context.

    `columns` names the only columns to fill, whatever they hold, and `skip` those to leave: as
    TABLE.COLUMN in a dict. With `past_only`, no row is filled from a later one. Keys and times are
    found as `import_database` finds them, unless `schema`, a file or a dict, gives them.

    After `fit`, `report_` has each column's method and error, and the NULLs that are left.

    >>> sizes = pd.DataFrame({"size": ["s", "s", "m", "m", "s", None]})
    >>> Imputer().fit_transform(sizes)["size"].tolist()
    ['s', 's', 'm', 'm', 's', 's']
    """

    def __init__(
        self,
        *,
        columns: Collection[str] | None = None,
        skip: Collection[str] = (),
        past_only: bool = False,
        schema: SchemaLike = None,
        seed: int = 0,
    ) -> None:
        self.columns = columns
        self.skip = skip
        self.past_only = past_only
        self.schema = schema
        self.seed = seed

    def fit(self, X: Tables, y: object = None) -> Self:
        """Learn how to fill each column of `X`. `y` is not read."""
        self._fit(X)
        return self

    def fit_transform(self, X: Tables, y: object = None) -> Any:
        """`fit`, and return `X` filled."""
        return self._like(X, *self._fit(X))

    def transform(self, X: Tables) -> Any:
        """A filled copy of `X`, with the same tables, index, columns and dtypes."""
        database = self._read(X)
        return self._like(X, database, self._fill(database))

    def draw(self, X: Tables, copies: int) -> list[Any]:
        """That many copies of `X`, each filled with plausible values, for multiple imputation."""
        check_count(copies, "copies")
        database = self._read(X)
        return [
            self._like(X, database, self._fill(database, (self.seed, n + 1))) for n in range(copies)
        ]

    def uncertainty(self, X: Tables) -> Any:
        """A DataFrame with a row for each cell that `transform` fills, or a dict of those: the
        `row`'s place and the `column`, with the `number` and its 90% interval from `low` to `high`,
        or the `category` and its `probability`."""
        database = self._read(X)
        found = {
            n: uncertainty_table(database.tables[n], f) for n, f in self._fill(database).items()
        }
        return found if isinstance(X, Mapping) else found[_LONE]

    @property
    def report_(self) -> ImputationReport:
        """Of the tables that were fitted on. Print it, or call `save_html` or `to_dict`."""
        check_is_fitted(self)
        return ImputationReport(self.fitted_.record)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write one JSON file. It holds values from the tables that were fitted on."""
        check_is_fitted(self)
        with staged(path, overwrite) as draft:
            draft.write_text(self.fitted_.model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """The imputer that `save` wrote to `path`."""
        try:
            content = json.loads(Path(path).expanduser().read_bytes())
            version = content["format_version"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is not a whole imputer ({error}). Pass a file from `save`."
            ) from error
        if version != _FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, and this release of rdl-pemix reads imputers of "
                f"format {_FORMAT_VERSION}. Pass a file from `save`, or upgrade rdl-pemix."
            )
        fitted = validated(_Fitted, content, str(path))
        return cls(**fitted.settings)._adopt(fitted)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _adopt(self, fitted: _Fitted) -> Self:
        self.fitted_ = fitted
        if fitted.names is not None:
            self.n_features_in_ = len(fitted.names)
            if fitted.names != list(map(str, range(len(fitted.names)))):
                self.feature_names_in_ = np.array(fitted.names, object)
        return self

    def _fit(self, X: Tables) -> tuple[Database, Filled]:
        check_count(self.seed, "seed")
        given, lone = _frames(X), not isinstance(X, Mapping)
        database, schema = _database(given, lone, read_schema(self.schema), self.past_only)
        known = database.feature_names()
        known |= {column: (name, column) for name, column in known.values() if lone}
        kinds = declared_kinds(schema)
        request = Request(
            *chosen(self.columns, self.skip, known),
            past_only=self.past_only,
            seed=self.seed,
            kinds={n: kinds.get(n, {}) | frames.categorical_columns(f) for n, f in given.items()},
            in_order=not lone,  # a pipeline shuffles and splits its rows
        )
        model = DatabaseModel.fit(database, request, "full" if lone else "plain")
        fitted = _Fitted(
            settings=json.loads(json.dumps(self.get_params(), default=_plain)),
            names=list(map(str, given[_LONE].columns)) if lone else None,
            structure=schema.model_dump(mode="json"),
            model=model,
        )
        if lone and any(
            m.orders or any(f.step for f in m.features) for m in model.tables[_LONE].models.values()
        ):
            fitted.memory = Memory.of(model.encode(database)[_LONE])
        filled = model.fill(database)
        fitted.record = make_record(database, model, filled)
        self._adopt(fitted)
        if lone and self.columns is None:
            _warn_of_nulls_left(fitted.record, {column for _, column in request.skip})
        return database, filled

    def _read(self, X: Tables) -> Database:
        check_is_fitted(self)
        fitted, given = self.fitted_, _frames(X)
        if (fitted.names is None) != isinstance(X, Mapping):
            sort = "a dict of DataFrames" if fitted.names is None else "one table"
            raise InputError(f"This imputer was fitted on {sort}, and takes the same.")
        if given.keys() != (names := fitted.structure["tables"].keys()):
            raise InputError(f"This imputer takes the tables {listed(names)}, not {listed(given)}.")
        if fitted.names and not isinstance(X, pd.DataFrame):
            if (width := given[_LONE].shape[1]) != len(fitted.names):
                raise InputError(
                    f"X has {width} features, but Imputer is expecting "
                    f"{len(fitted.names)} features as input."
                )
            given[_LONE].columns = fitted.names
        schema = Schema.model_validate(fitted.structure)
        return _database(given, fitted.names is not None, schema, fitted.model.past_only)[0]

    def _fill(self, database: Database, draw: tuple[int, int] | None = None) -> Filled:
        model, memory = self.fitted_.model, self.fitted_.memory
        sheets = model.encode(database)
        filled = model.fill(
            database, {_LONE: memory.added_to(sheets[_LONE])} if memory else sheets, draw
        )
        unlearnt = [f"{n}.{c}" for n in filled for c in filled[n] if c in model.tables[n].unlearnt]
        if unlearnt:
            warn(
                f"{listed(unlearnt)} had no NULL to fill when the imputer was fitted, so the "
                "median or mode is filled in. Fit on these tables, or name them in `columns`."
            )
        return filled

    def _like(self, X: Tables, database: Database, filled: Filled) -> Any:
        given = _frames(X)
        if not isinstance(X, Mapping | pd.DataFrame):
            given[_LONE].columns = self.fitted_.names
        found = {n: frames.filled_frame(f, database.tables[n], filled[n]) for n, f in given.items()}
        if isinstance(X, Mapping):
            return found
        return found[_LONE] if isinstance(X, pd.DataFrame) else found[_LONE].to_numpy(copy=True)


def _frames(X: Tables) -> dict[str, pd.DataFrame]:
    if isinstance(X, Mapping):
        for name, frame in X.items():
            if not (isinstance(name, str) and isinstance(frame, pd.DataFrame)):
                raise InputError(
                    f"Pass a dict of names and DataFrames; {name!r} has a {type(frame).__name__}."
                )
        return dict(X)
    if isinstance(X, pd.DataFrame):
        return {_LONE: X}
    if np.ndim(X) != 2:
        raise InputError(
            f"Pass a dict of DataFrames, a DataFrame or a 2-D array, not this {type(X).__name__}. "
            "For files and databases, use rdl_pemix.impute."
        )
    return {_LONE: pd.DataFrame(np.asarray(X))}


def _database(
    given: Mapping[str, pd.DataFrame], lone: bool, schema: Schema, past_only: bool
) -> tuple[Database, Schema]:
    tables = {name: frames.to_arrow(name, frame) for name, frame in given.items()}
    if lone:
        return frames.lone_table(_LONE, tables[_LONE], schema), schema
    return frames.linked_tables(tables, schema, past_only)


def _plain(value: Any) -> Any:
    """A setting in a form that JSON has."""
    if isinstance(value, np.generic):
        return value.item()
    return str(value) if isinstance(value, Path) else list(map(str, value))


def _warn_of_nulls_left(record: dict[str, Any], skipped: Collection[str]) -> None:
    """The next step of a pipeline may not take them."""
    left = [f"{row['column']} ({row['rule']})" for row in record["does_not_apply"]]
    left += [
        f"{row['column']} ({row['reason']})"
        for row in record["skipped"]
        if row["column"] not in skipped
    ]
    if left:
        warn(f"Some NULLs are left: {listed(left)}. To fill them, name the columns in `columns`.")
