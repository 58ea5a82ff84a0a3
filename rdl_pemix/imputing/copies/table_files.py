"""A filled copy of a file, or of a folder of delimited and Parquet files."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from rdl_pemix.database.sources.csv_file import read_csv
from rdl_pemix.database.sources.files import read_parquet_table
from rdl_pemix.database.sources.source import Source
from rdl_pemix.imputing.copies.parquet_files import parts_contents, writable_in_parts, write_parts
from rdl_pemix.imputing.copies.patches import Patches, Refused
from rdl_pemix.imputing.copies.proof import Contents
from rdl_pemix.imputing.copies.text_file import text_contents, write_text


class TableFiles:
    def __init__(self, source: Source, path: Path) -> None:
        self.source = source
        (first, table), *others = source.tables.items()
        is_one_table = len(table.files) > 1 and not others and first == path.resolve().stem
        # A table of parts keeps its own folder, apart from the record.
        self.root = path.parent if path.is_file() or is_one_table else path

    def writable(self) -> dict[str, set[str]]:
        return {
            name: set(table.layout.header) if table.layout else writable_in_parts(table.files)
            for name, table in self.source.tables.items()
        }

    def write(self, patches: Mapping[str, Patches], target: Path) -> Refused:
        refused: Refused = {}
        for name, table in self.source.tables.items():
            copies = self._files(name, target)
            for copy in copies:
                copy.parent.mkdir(parents=True, exist_ok=True)
            if name not in patches:
                for file, copy in zip(table.files, copies, strict=True):
                    shutil.copyfile(file, copy)
            elif table.layout:
                write_text(self.source, name, patches[name], copies[0])
            else:
                left = write_parts(table.files, patches[name], copies)
                refused |= {(name, column): rows for column, rows in left.items()}
        return refused

    def contents(self, target: Path | None) -> Contents:
        contents = Contents()
        for name, table in self.source.tables.items():
            files = self._files(name, target)
            if table.layout:
                contents.update(text_contents(self.source, name, files[0]))
            else:
                contents.update(parts_contents(self.source.space, name, files))
        return contents

    def read_back(self, copy: Source, target: Path) -> None:
        for name in copy.schema.tables:
            read = read_csv if self.source.tables[name].layout else read_parquet_table
            path = Path(os.path.commonpath(self._files(name, target)))
            copy.tables[name] = read(copy, name, path)

    def _files(self, name: str, target: Path | None) -> list[Path]:
        files = self.source.tables[name].files
        if target is None:
            return files
        return [target / f.relative_to(self.root) if target.is_dir() else target for f in files]
