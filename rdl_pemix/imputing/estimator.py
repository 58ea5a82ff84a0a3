"""`Imputer`: the imputer of `impute`, for DataFrames and scikit-learn pipelines."""

import base64
import copy
import json
from collections.abc import Collection, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

from rdl_pemix.access import OPEN, Access
from rdl_pemix.data.provenance import FRAME_MARK, Provenance
from rdl_pemix.data.tables import Database
from rdl_pemix.data.times import NEVER
from rdl_pemix.errors import InputError, listed, warn
from rdl_pemix.imputing.copies import frames
from rdl_pemix.imputing.copies.originals import declared_kinds
from rdl_pemix.imputing.imputer.concealing import pseudonyms, renamed, revealed
from rdl_pemix.imputing.imputer.database_model import DatabaseModel, Filled
from rdl_pemix.imputing.imputer.encoding import Memory
from rdl_pemix.imputing.imputer.evidence import is_adjacent
from rdl_pemix.imputing.imputer.plan import Request, check_count, chosen
from rdl_pemix.imputing.record import make_record, uncertainty_table
from rdl_pemix.migrations.imputers import from_format_1
from rdl_pemix.outputs import staged
from rdl_pemix.report.filling import ImputationReport
from rdl_pemix.sources.schema_file import SchemaFile, SchemaLike, read_schema
from rdl_pemix.storage import State, Stored, as_json, checksum, pack, read_arrays, unpack, validated

Tables: TypeAlias = Mapping[str, pd.DataFrame] | pd.DataFrame | np.ndarray

_FORMAT_VERSION = 2
_LONE = "table"  # the name of a DataFrame that is passed by itself


class _Fitted(Stored):
    format_version: Literal[2] = 2
    settings: dict[str, Any]
    names: list[str] | None  # of a lone table's columns
    structure: dict[str, Any]  # keys and times, as in a schema file
    model: DatabaseModel
    memory: Memory | None = None
    record: dict[str, Any] = {}


class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fills the NULLs of a dict of DataFrames, or of one DataFrame or array, from their context.

    It is a scikit-learn transformer. In a dict, a cell that cannot be known stays NULL, as with
    `impute`. One table is filled whole, as a step of a pipeline must, and each of its rows from the
    fitted rows alone.

    Args:
        columns: The only columns to fill, whatever they hold. In a dict, each is TABLE.COLUMN.
        skip: The columns to leave, named in the same way.
        past_only: Fill no row from a later one.
        schema: A schema file, or its content as a dict, that gives keys and times. Otherwise they
            are found as `import_database` finds them.
        seed: Picks the hidden cells on which errors are measured, and the draws.

    Example:
        >>> import pandas as pd
        >>> import rdl_pemix
        >>> sizes = pd.DataFrame({"size": ["s", "s", "m", "m", "s", None]})
        >>> rdl_pemix.Imputer().fit_transform(sizes)["size"].tolist()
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
        """Learn how to fill each column of `X`.

        Args:
            X: A dict of DataFrames by name, one DataFrame, or a 2-D array.
            y: Not read. A pipeline passes it.

        Returns:
            This imputer.
        """
        self._fit(X)
        return self

    def fit_transform(self, X: Tables, y: object = None) -> Any:
        """`fit`, and return `X` filled.

        Args:
            X: As in `fit`.
            y: Not read. A pipeline passes it.

        Returns:
            A filled copy of `X`, as from `transform`.
        """
        database, filled = self._fit(X)
        return self._like(X, database, filled)

    def transform(self, X: Tables) -> Any:
        """Fill the NULLs of `X` with their best estimates.

        Args:
            X: The same tables and columns as in `fit`, with any rows. Columns go by name.

        Returns:
            A filled copy of `X`, with the same tables, index and dtypes. The columns of one
            DataFrame come back in the order that `fit` saw.
        """
        database, _, filled = self._fill(X)
        return self._like(X, database, filled)

    def draw(self, X: Tables, copies: int) -> list[Any]:
        """Fill `X` several times with plausible values, for multiple imputation.

        Args:
            X: As in `transform`.
            copies: How many copies to draw.

        Returns:
            A list of that many filled copies of `X`.
        """
        check_count(copies, "copies")
        database, model, filled = self._fill(X)
        memory = self.fitted_.memory
        draws = [model.draw(database, filled, self.seed, n + 1, memory) for n in range(copies)]
        return [self._like(X, database, drawn) for drawn in draws]

    def uncertainty(self, X: Tables) -> Any:
        """Say how sure each fill of `transform` is.

        Args:
            X: As in `transform`.

        Returns:
            A DataFrame with a row for each filled cell or, for a dict, a dict of those. It has the
            `row`'s place and the `column`, with the `number` and its 90% interval from `low` to
            `high`, or the `category` and its `probability`.
        """
        database, _, filled = self._fill(X)
        tables = {name: uncertainty_table(database.tables[name], filled[name]) for name in filled}
        return tables if isinstance(X, Mapping) else tables[_LONE]

    @property
    def report_(self) -> ImputationReport:
        """After `fit`, an `ImputationReport` of the tables that were fitted on.

        It has each column's method and error, and the NULLs that are left. Print it, or call
        `save_html` or `to_dict`.
        """
        check_is_fitted(self)
        return ImputationReport(self.fitted_.record, self._access)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write one JSON file, in which any value that may name a person is a digest.

        Args:
            path: The file to write.
            overwrite: Replace an existing file.
        """
        check_is_fitted(self)
        model = renamed(self.fitted_.model, self._pseudonyms)
        changes = {"model": model, "record": _renamed_record(self.fitted_.record, model)}
        content, tensors = pack(self.fitted_.model_copy(update=changes).model_dump())
        content["safetensors"] = base64.b64encode(tensors).decode()
        with staged(path, overwrite, access=self._access) as draft:
            draft.write_text(as_json(content), "utf-8")

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Open an imputer that `save` wrote. Call it on the class.

        Args:
            path: The file.

        Returns:
            The fitted `Imputer`.
        """
        fitted = validated(_Fitted, _read(path), str(path))
        return cls(**fitted.settings)._adopt(fitted, {}, Access.of([Path(path).expanduser()]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _adopt(self, fitted: _Fitted, pseudonyms: dict[str, str], access: Access) -> Self:
        self.fitted_ = fitted
        self._pseudonyms = pseudonyms
        self._access = access
        for name in ("n_features_in_", "feature_names_in_"):  # of an earlier fit
            if hasattr(self, name):
                delattr(self, name)
        if fitted.names is not None:
            self.n_features_in_ = len(fitted.names)
            if fitted.names != list(map(str, range(len(fitted.names)))):
                self.feature_names_in_ = np.array(fitted.names, object)
        return self

    def _fit(self, X: Tables) -> tuple[Database, Filled]:
        check_count(self.seed, "seed")
        given = _frames(X)
        lone = not isinstance(X, Mapping)
        if lone and not len(given[_LONE]):
            raise InputError("The table has no row to learn from.")
        database, schema, cut = _database(given, lone, read_schema(self.schema), self.past_only)
        known = database.feature_names()
        known |= {column: (name, column) for name, column in known.values() if lone}
        kinds = declared_kinds(schema)
        request = Request(
            *chosen(self.columns, self.skip, known),
            past_only=self.past_only,
            seed=self.seed,
            cut=cut if self.past_only and cut is not None else NEVER + 1,
            kinds={n: kinds.get(n, {}) | frames.categorical_columns(f) for n, f in given.items()},
            in_order=not lone,  # a pipeline shuffles and splits its rows
            selective=not lone and self.columns is None,
        )
        model = DatabaseModel.fit(database, request, "full" if lone else "plain")
        fitted = _Fitted(
            settings=json.loads(json.dumps(self.get_params(), default=_plain)),
            names=list(map(str, given[_LONE].columns)) if lone else None,
            structure=schema.model_dump(mode="json"),
            model=model,
        )
        if lone and any(
            m.orders or any(map(is_adjacent, m.features))
            for m in model.tables[_LONE].models.values()
        ):
            fitted.memory = Memory.of(model.encode(database)[_LONE])
        filled, unfilled = model.fill(database, fitted.memory)
        fitted.record = make_record(database, model, filled, unfilled)
        self._adopt(fitted, pseudonyms(model, database), OPEN)
        if lone and self.columns is None:
            _warn_of_nulls_left(fitted.record, {column for _, column in request.skip})
        return database, filled

    def _as_fitted(self, X: Tables) -> dict[str, pd.DataFrame]:
        """The tables of `X`. One by itself has the columns that `fit` saw, in their order."""
        check_is_fitted(self)
        names = self.fitted_.names
        given = _frames(X)
        if (names is None) != isinstance(X, Mapping):
            sort = "a dict of DataFrames" if names is None else "one table"
            raise InputError(f"This imputer was fitted on {sort}, and takes the same.")
        if given.keys() != (tables := self.fitted_.structure["tables"].keys()):
            raise InputError(
                f"This imputer takes the tables {listed(tables)}, not {listed(given)}."
            )
        return given if names is None else {_LONE: _with_columns(given[_LONE], names)}

    def _fill(self, X: Tables) -> tuple[Database, DatabaseModel, Filled]:
        given = self._as_fitted(X)
        fitted = self.fitted_
        schema = SchemaFile.model_validate(fitted.structure)
        if fitted.names is not None:
            given = {_LONE: _with_index(given[_LONE], fitted, schema)}
        database = _database(given, fitted.names is not None, schema, fitted.model.past_only)[0]
        model = revealed(fitted.model, database)
        filled, unfilled = model.fill(database, fitted.memory)
        unlearnt = [f"{n}.{c}" for n in filled for c in filled[n] if c in model.tables[n].unlearnt]
        if unlearnt:
            warn(
                f"{listed(unlearnt)} had no NULL to fill when the imputer was fitted, so the "
                "median or mode is filled in. Fit on these tables, or name them in `columns`."
            )
        for cells in unfilled:
            warn(f"{cells.table}.{cells.column}: {cells.rows:,} cells stay NULL, {cells.reason}.")
        return database, model, filled

    def _like(self, X: Tables, database: Database, filled: Filled) -> Any:
        given = self._as_fitted(X)
        marks = [frame.attrs.get(FRAME_MARK) for frame in given.values()]
        earlier = [Provenance(**mark) for mark in marks if mark]
        provenance = Provenance.of_all([*earlier, self.fitted_.model.provenance(filled)])
        copies = {}
        for name, frame in given.items():
            copies[name] = frames.filled_frame(frame, database.tables[name], filled[name])
            if provenance and filled[name]:
                copies[name].attrs[FRAME_MARK] = provenance.model_dump()
        if isinstance(X, Mapping):
            return copies
        return copies[_LONE] if isinstance(X, pd.DataFrame) else copies[_LONE].to_numpy(copy=True)


def _read(path: str | Path) -> State:
    """A saved imputer, in today's format whichever release wrote it."""
    try:
        content = json.loads(Path(path).expanduser().read_bytes())
        version = content["format_version"]
        if version == 1:
            return from_format_1(content)
        if version == _FORMAT_VERSION:
            tensors = base64.b64decode(content.pop("safetensors"))
            if content.pop("sha256") != checksum(tensors):
                raise ValueError("its arrays are damaged")
            return unpack(content, read_arrays(tensors))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not a whole imputer ({error}). Pass a file from `save`."
        ) from error
    raise InputError(
        f"{path} has format {version}, and this release of rdl-pemix reads imputers of "
        f"formats 1 and {_FORMAT_VERSION}. Pass a file from `save`, or upgrade rdl-pemix."
    )


def _frames(X: Tables) -> dict[str, pd.DataFrame]:
    if isinstance(X, Mapping) and not issparse(X):
        for name, frame in X.items():
            if not (isinstance(name, str) and isinstance(frame, pd.DataFrame)):
                raise InputError(
                    f"Pass a dict of names and DataFrames; {name!r} has a {type(frame).__name__}."
                )
        return dict(X)
    if isinstance(X, pd.DataFrame):
        return {_LONE: X}
    if isinstance(X, str | PathLike):
        raise InputError(
            "Pass a dict of DataFrames, a DataFrame or a 2-D array. For files and databases, use "
            "rdl_pemix.impute."
        )
    try:
        array = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=0)
    except (ValueError, TypeError) as error:
        raise InputError(str(error)) from error
    return {_LONE: pd.DataFrame(array)}


def _with_columns(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The `frame` with the columns `names`: by name, if both have names."""
    titles = list(map(str, frame.columns))
    numbered = [list(map(str, range(len(columns)))) for columns in (titles, names)]
    if titles == names:
        return frame
    if sorted(titles) == sorted(names) or (titles != numbered[0] and names != numbered[1]):
        if missing := [name for name in names if name not in titles]:
            raise InputError(
                f"{listed(missing)} was there when the imputer was fitted, and is not now."
            )
        if extra := [title for title in titles if title not in names or titles.count(title) > 1]:
            raise InputError(
                f"The imputer was not fitted on {listed(extra)}. Drop that, or fit again."
            )
        return frame.iloc[:, [titles.index(name) for name in names]]
    if len(titles) != len(names):
        raise InputError(
            f"X has {len(titles)} features, but Imputer is expecting "
            f"{len(names)} features as input."
        )
    return frame.set_axis(names, axis=1)


def _with_index(frame: pd.DataFrame, fitted: _Fitted, schema: SchemaFile) -> pd.DataFrame:
    """The `frame`, with NULLs for what the index held at `fit`, if its own does not hold that."""
    read = {column.name for column in fitted.model.tables[_LONE].columns}
    read |= set(filter(None, [schema.table(_LONE).time, *schema.table(_LONE).columns]))
    absent = read - set(frames.to_arrow(_LONE, frame[:0]).column_names)
    return frame.assign(**dict.fromkeys(absent, np.nan))


def _database(
    given: Mapping[str, pd.DataFrame], lone: bool, schema: SchemaFile, past_only: bool
) -> tuple[Database, SchemaFile, int | None]:
    tables = {name: frames.to_arrow(name, frame) for name, frame in given.items()}
    if lone:
        return frames.lone_table(_LONE, tables[_LONE], schema), schema, None
    return frames.linked_tables(tables, schema, past_only)


def _renamed_record(record: dict[str, Any], model: DatabaseModel) -> dict[str, Any]:
    """The `record` with the labels that the `model` has."""
    record = copy.deepcopy(record)
    for row in record["does_not_apply"]:
        row["rule"] = str(model.tables[row["table"]].rules[row["column"]])
    for row in record["columns"]:
        (column,) = (c for c in model.tables[row["table"]].columns if c.name == row["column"])
        if shown := row["distribution"].get("labels"):
            row["distribution"]["labels"] = column.vocabulary[: len(shown)]
    return record


def _plain(value: Any) -> Any:
    """A setting in a form that JSON has."""
    if isinstance(value, np.generic):
        return value.item()
    return str(value) if isinstance(value, Path) else list(map(str, value))


def _warn_of_nulls_left(record: dict[str, Any], skipped: Collection[str]) -> None:
    """The next step of a pipeline may not take them."""
    left = [
        f"{row['column']} ({row['reason']})"
        for row in record["skipped"]
        if row["column"] not in skipped
    ]
    if left:
        warn(f"Some NULLs are left: {listed(left)}. To fill them, name the columns in `columns`.")
