"""`impute`: a copy of a data set or a source with its NULLs filled, and the error of that."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rdl_pemix.access import Access
from rdl_pemix.data.provenance import (
    DRAWS,
    IMPUTATION_RECORD,
    UNCERTAINTY,
    Provenance,
    record_folder,
)
from rdl_pemix.data.sql import workspace
from rdl_pemix.data.times import NEVER
from rdl_pemix.datasets.opening import DatasetLike, is_source, open_dataset
from rdl_pemix.errors import InputError, as_list, is_address, warn
from rdl_pemix.imputing.copies.dataset_copy import DatasetCopy
from rdl_pemix.imputing.copies.originals import Original, RawSource, file_name
from rdl_pemix.imputing.imputer.database_model import DatabaseModel, Filled, Unfilled
from rdl_pemix.imputing.imputer.plan import Request, check_count, chosen
from rdl_pemix.imputing.record import make_record, uncertainty_table
from rdl_pemix.outputs import check_apart, check_output, check_page, staged
from rdl_pemix.report.filling import ImputationReport
from rdl_pemix.report.progress import Progress
from rdl_pemix.sources.files import is_table_file
from rdl_pemix.sources.readers import open_source
from rdl_pemix.sources.schema_file import SchemaLike, read_schema


def impute(
    dataset: DatasetLike,
    out: str | Path,
    *,
    columns: Collection[str] | None = None,
    skip: Collection[str] = (),
    past_only: bool = False,
    draws: int = 0,
    html: str | Path | None = None,
    schema: SchemaLike = None,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    include: Sequence[str] = (),
    seed: int = 0,
    overwrite: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """Write a copy of a database with its NULLs filled, and measure the error.

    The copy has the source's format, or Parquet for Postgres, and is compared with the source
    before it is published. A cell that cannot be known stays NULL.

    Args:
        dataset: A RelBench data set, or what `import_database` reads.
        out: The copy's folder or, if the source is one file, a file of the same kind.
        columns: The only TABLE.COLUMNs to fill. Even their cells that cannot be known are filled.
        skip: The TABLE.COLUMNs to leave.
        past_only: Fill no row from a later one. Only such a copy is fit for forecasting.
        draws: How many plausible copies to write too, for multiple imputation.
        html: A file for a report with plots.
        schema: For a source in files or a database, as in `import_database`.
        encoding: The same, for its CSV files.
        decimal: The same, for its numbers.
        date_order: The same, for its dates.
        include: The same, for what is otherwise skipped.
        seed: Picks the hidden cells on which errors are measured, and the draws.
        overwrite: Replace an earlier copy and report.
        progress: Show progress on standard error.

    Returns:
        The dict that is saved as imputation.json. `columns` has each filled column's method and
        error, and `does_not_apply`, `unknown` and `skipped` the NULLs that stay.

    Example:
        >>> import pandas as pd
        >>> import rdl_pemix
        >>> shop = rdl_pemix.write_demo("shop", customers=100, overwrite=True)
        >>> record = rdl_pemix.impute(shop, "filled", columns=["customers.income"], overwrite=True)
        >>> [column["column"] for column in record["columns"]]
        ['income']
        >>> pd.read_parquet("filled/db/customers.parquet")["income"].hasnans
        False
    """
    check_count(draws, "draws")
    check_count(seed, "seed")
    location = dataset if isinstance(dataset, str | Path) and is_source(dataset) else None
    file = _output_file(location, out, overwrite) if location else None
    check_output(folder := record_folder(file) if file else out, overwrite, IMPUTATION_RECORD)
    if html:
        check_page(html, overwrite)
    options = {"encoding": encoding, "decimal": decimal, "date_order": date_order}
    with _opened(dataset, out, past_only, schema, options, include) as original:
        database = original.database
        cut = original.cut if past_only else None
        request = Request(
            *chosen(columns, skip, database.feature_names()),
            past_only=past_only,
            seed=seed,
            cut=NEVER + 1 if cut is None else cut,
            kinds=original.kinds,
            locked=original.locked,
            listed=original.listed,
            secrets=original.secrets,
            selective=columns is None,
        )
        access = original.access
        with Progress(progress).bar("Filling") as advance, ExitStack() as stack:
            model = DatabaseModel.fit(database, request, advance=advance)
            # The record is published first, so that no copy is ever without it.
            target = stack.enter_context(_staged_file(file, overwrite, access)) if file else None
            draft = stack.enter_context(staged(folder, overwrite, IMPUTATION_RECORD, access))
            filled, unfilled = model.fill(database)
            filled, refused = _written(original, filled, target or draft)
            record = make_record(database, model, filled, [*unfilled, *refused, *original.words])
            provenance = Provenance.of_all([original.provenance, model.provenance(filled)])
            record |= {
                "empty_rows": original.empty_rows,
                "learnt_before": model.learnt_before,
                "provenance": provenance and provenance.model_dump(),
                "draws": draws,
            }
            _write_uncertainty(original, filled, draft)
            for number in range(1, draws + 1):
                (copy := draft / DRAWS / str(number)).mkdir(parents=True)
                drawn = model.draw(database, filled, seed, number)
                _written(original, drawn, copy / file.name if file else copy)
                (copy / IMPUTATION_RECORD).write_text(json.dumps(record, indent=1))
                advance(f"draw {number}")
            files = (path.relative_to(draft) for path in draft.rglob("*") if path.is_file())
            record["files"] = sorted(map(str, files))
            (draft / IMPUTATION_RECORD).write_text(json.dumps(record, indent=1))
    if html:
        ImputationReport(record, access).save_html(html, overwrite=overwrite)
    return record


@contextmanager
def _staged_file(file: Path, overwrite: bool, access: Access) -> Iterator[Path]:
    with staged(file, overwrite, access=access) as draft:
        yield draft
        # SQLite and DuckDB would replay the log of the file that is replaced into the new one.
        for ending in ("-wal", "-shm", "-journal", ".wal") if file.exists() else ():
            file.with_name(file.name + ending).unlink(missing_ok=True)


def _output_file(dataset: str | Path, out: str | Path, overwrite: bool) -> Path | None:
    """`out`, if the copy is to be one file: the source is one, and `out` is named like one."""
    source = Path(dataset).expanduser()
    target = Path(out).expanduser()
    if is_address(dataset) or not source.is_file() or not target.suffix or target.is_dir():
        return None
    if (is_table_file(source) or is_table_file(target)) and source.suffix != target.suffix:
        raise InputError(
            f"The copy has the format of {source.name}, so {out} cannot end in {target.suffix}. "
            f"End it in {source.suffix}, or name a folder."
        )
    check_apart(out, source)
    return check_output(out, overwrite)


@contextmanager
def _opened(
    location: DatasetLike,
    out: str | Path,
    past_only: bool,
    schema: SchemaLike,
    options: dict[str, str | None],
    include: Sequence[str],
) -> Iterator[Original]:
    if not (isinstance(location, str | Path) and is_source(location)):
        if schema or include or any(options.values()):
            raise InputError("--schema and the CSV options apply to a source, not a data set.")
        dataset = open_dataset(location)
        if dataset.path:
            check_apart(out, dataset.path)
        yield DatasetCopy(dataset, past_only)
        return
    path = None if is_address(location) else Path(location).expanduser()
    if path:
        check_apart(out, path)
    given = read_schema(schema, **options)
    for name in as_list(include):
        given.table(name).ignore = False
    with workspace() as space:
        yield RawSource(open_source(location, space, given), path, past_only)


def _written(original: Original, filled: Filled, target: Path) -> tuple[Filled, list[Unfilled]]:
    """Write a copy. Returns the fills that it has, and those that the source could not take."""
    kept = {name: dict(columns) for name, columns in filled.items()}
    unfilled = []
    for (name, column), rows in original.write(filled, target).items():
        if len(rows):
            warn(
                f"{name}.{column} refused {len(rows):,} fills, by a constraint or since a part of "
                "the table cannot hold them. They stay NULL."
            )
            unfilled.append(Unfilled(name, column, len(rows), "since the source refused the fill"))
            kept[name][column] = filled[name][column].select(
                ~np.isin(filled[name][column].rows, rows)
            )
    return {n: {c: f for c, f in kept[n].items() if len(f.rows)} for n in kept}, unfilled


def _write_uncertainty(original: Original, filled: Filled, folder: Path) -> None:
    for name in (name for name in filled if filled[name]):
        (folder / UNCERTAINTY).mkdir(exist_ok=True)
        cells = uncertainty_table(original.database.tables[name], filled[name])
        cells.to_parquet(folder / UNCERTAINTY / f"{file_name(name)}.parquet", index=False)
