"""Recognising tables that were filled, since a model must not learn from what the fills saw."""

import json
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Self

import pyarrow.parquet as pq
from pydantic import BaseModel

from rdl_pemix.data.times import NEVER, parse_moment
from rdl_pemix.errors import InputError, listed

IMPUTATION_RECORD = "imputation.json"
UNCERTAINTY = "uncertainty"  # a folder beside that record
DRAWS = "draws"  # likewise
FORMAT_VERSION = 2
FRAME_MARK = "rdl_pemix_filled"  # in a DataFrame's `attrs`
PANDAS_ATTRS = b"PANDAS_ATTRS"  # where pandas keeps those in a Parquet file


class Provenance(BaseModel):
    """What some fills were made from."""

    past_only: bool = False  # whether no cell read a later row
    learnt_before: str | None = None  # with that, when the rows that were learnt from end
    dated: bool = True  # whether the rows had times that the imputer knew of
    columns_read: list[str] = []

    @classmethod
    def of_all(cls, parts: Iterable[Self | None]) -> Self | None:
        """That of tables with several fills behind them, or None if they have none."""
        known = [fill for fill in parts if fill]
        if not known:
            return None
        cuts = [fill.learnt_before for fill in known if fill.learnt_before]
        dated = [fill for fill in known if fill.dated]
        return cls(
            past_only=all(fill.past_only for fill in dated or known),
            learnt_before=max(cuts, default=None),
            dated=bool(dated),
            columns_read=sorted({column for fill in known for column in fill.columns_read}),
        )

    def in_table(self, is_dated: bool) -> Self:
        """For a table that has or lacks times now. Fills that knew of none could not heed them."""
        if self.dated or not is_dated:
            return self
        return self.model_copy(update={"dated": True, "past_only": False})

    def saw_until(self) -> int | None:
        """The time up to which an early row's fills may have seen, if that is past its own."""
        if self.dated and not self.past_only:
            return NEVER
        return parse_moment(self.learnt_before, IMPUTATION_RECORD) if self.learnt_before else None

    def write(self, dataset: Path) -> None:
        """Mark a `dataset` that was made from filled tables."""
        record = {"format_version": FORMAT_VERSION, "provenance": self.model_dump()}
        (dataset / IMPUTATION_RECORD).write_text(json.dumps(record, indent=1))


def record_folder(copy: Path) -> Path:
    """Where the record of a filled `copy` lies: in it, or beside it if it is a file."""
    return copy if copy.is_dir() else copy.with_name(f"{copy.name}.imputation")


def read_provenance(folder: Path) -> Provenance | None:
    """From the record in a `folder`, if it has one and some cell was filled."""
    file = folder / IMPUTATION_RECORD
    if not file.is_file():
        return None
    try:
        record = json.loads(file.read_bytes())
        # Release a9ea4f9 and those before it have these fields at the top.
        fields = record.get("provenance", record if record.get("columns") else None)
        return None if fields is None else Provenance.model_validate(fields)
    except (OSError, ValueError, AttributeError):
        return Provenance()  # nothing shows that it is safe


def provenance_of_file(file: Path, source: Path) -> Provenance | None:
    """That of a table's `file`, which is or lies in `source`: from the record of the file itself or
    of a folder that holds it, or from the DataFrame that it was saved from."""
    folders = [folder for folder in file.parents if folder.is_relative_to(source.parent)]
    folders.append(file.parent)  # which a link may lead to
    provenances = [read_provenance(folder) for folder in (record_folder(file), *folders)]
    if file.suffix.lower() == ".parquet":
        attrs = json.loads((pq.read_metadata(file).metadata or {}).get(PANDAS_ATTRS, "{}"))
        if FRAME_MARK in attrs:
            provenances.append(Provenance(**attrs[FRAME_MARK]))
    return Provenance.of_all(provenances)


def refuse_leaks(
    provenance: Provenance | None, time: int | None, hidden: Collection[tuple[str, str]]
) -> None:
    """Refuse a data set whose fills saw rows from `time` on, or any of the `hidden` columns.

    `time` is None for a data set that has no times.
    """
    if provenance is None:
        return
    until = provenance.saw_until()
    if time is not None and until is not None and until > time:
        raise InputError(
            "These tables were filled from later rows too, so a model would see the future, and "
            "its scores would be too good. Use the original tables, since every method takes "
            "NULLs, or fill them with `impute --past-only`, or as a dict of DataFrames with "
            "Imputer(past_only=True)."
        )
    leaked = [f"{table}.{column}" for table, column in hidden if column in provenance.columns_read]
    if leaked:
        raise InputError(
            f"These tables were filled from {listed(leaked)}, which the task hides, so the fills "
            "would give it away. Use the original tables, since every method takes NULLs, or "
            "define the task on those and then fill the data set with `impute --past-only`."
        )
