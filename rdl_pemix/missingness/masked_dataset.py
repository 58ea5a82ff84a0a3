"""`inject`: a data set with more NULLs, and the mask that made them."""

import json
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
from relbench.base import Database as RelBenchDatabase
from relbench.base import Table as RelBenchTable

from rdl_pemix.context.identities import running_totals
from rdl_pemix.data.dataset import Dataset
from rdl_pemix.data.manifests import INJECTION_RECORD
from rdl_pemix.data.tables import Database, read_database
from rdl_pemix.datasets.opening import DatasetLike, open_dataset
from rdl_pemix.missingness.gamm import NEED_COMPLETE_COLUMNS
from rdl_pemix.missingness.injection import draw_masks, masked, shares_reached
from rdl_pemix.outputs import check_apart, staged
from rdl_pemix.tasks.label_files import copy_task

_FORMAT_VERSION = 1


class MaskedDataset:
    """What `inject` returns.

    Attributes:
        mask: A boolean DataFrame for each table with features, True where a value was removed. For
            tables in memory, it is indexed by their primary keys.
        shares: The share of observed feature cells removed: in `all`, `train`, `val` and `test`.
    """

    def __init__(
        self,
        dataset: DatasetLike,
        mechanism: str,
        rate: float,
        seed: int,
        strength: float,
        hops: int,
    ) -> None:
        self._dataset = open_dataset(dataset)
        self._original = read_database(self._dataset)
        self._how = {
            "mechanism": mechanism,
            "rate": rate,
            "seed": seed,
            "strength": strength,
            "hops": hops,
        }
        tasks = [task.manifest for _, task in self._dataset.tasks()]
        unread = {column for task in tasks for column in task.hidden_columns}
        if mechanism in NEED_COMPLETE_COLUMNS:
            unread |= _overwritten(self._dataset, self._original)
        asked = [task.entity_table or task.src_entity_table or "" for task in tasks]
        masks = draw_masks(
            self._original, mechanism, rate, seed, strength, hops, unread=unread, asked=asked
        )
        self._masked = masked(self._original, masks)
        self.mask = {name: pd.DataFrame(columns) for name, columns in masks.items()}
        if self._dataset.path is None:
            for name, mask in self.mask.items():
                ids = self._original.tables[name].ids
                if ids is not None:  # an import reorders rows
                    mask.index = ids.to_pandas().set_index(ids.column_names).index
        self.shares = shares_reached(self._original, masks, self._dataset)

    def get_db(self) -> RelBenchDatabase:
        """The masked tables as a RelBench `Database`: all rows, also those after the test cut."""
        return RelBenchDatabase(
            {
                name: RelBenchTable(t.data.to_pandas(), t.spec.fkeys, t.spec.pkey, t.spec.time_col)
                for name, t in self._masked.tables.items()
            }
        )

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write a RelBench folder, with the masks in mask/ and labels from the unmasked data.

        Args:
            path: The folder to write, apart from the data set's own.
            overwrite: Replace an earlier masked copy.
        """
        if self._dataset.path:
            check_apart(path, self._dataset.path)
        with staged(path, overwrite, INJECTION_RECORD, self._dataset.access) as draft:
            for folder in ("db", "mask"):
                (draft / folder).mkdir()
            for name, table in self._masked.tables.items():
                pq.write_table(table.data, draft / "db" / f"{name}.parquet")
            for name, mask in self.mask.items():
                mask.reset_index(drop=True).to_parquet(draft / "mask" / f"{name}.parquet")
            self._dataset.write_manifest(draft, with_kinds=True)
            for name, task in self._dataset.tasks():
                copy_task(self._dataset, self._original, task, draft / "tasks" / name)
            if provenance := self._dataset.provenance:
                provenance.write(draft)
            record = {"format_version": _FORMAT_VERSION, **self._how, "shares": self.shares}
            (draft / INJECTION_RECORD).write_text(json.dumps(record, indent=1))


def _overwritten(dataset: Dataset, database: Database) -> set[tuple[str, str]]:
    """The columns that are seen to be overwritten without any label."""
    if not dataset.is_imported:
        return set()
    names = database.feature_names()
    totals = running_totals(database, set(names.values()))
    return {*dataset.changing_columns, *(names[name] for name in totals)}


def inject(
    dataset: DatasetLike,
    mechanism: str,
    rate: float,
    *,
    seed: int = 0,
    strength: float = 1.0,
    hops: int = 1,
) -> MaskedDataset:
    """Remove feature cells of every type from a data set, by a missingness mechanism.

    Native NULLs stay. Keys, time columns and labels are never touched, and neither is the source.
    A row's mask depends on no later row, so that it does not tell of the future.

    Args:
        dataset: The data set, as in `train`.
        mechanism: Any of `missing_mask` that needs no labels, such as "u-mcar", "rt" or "n-mnar".
        rate: The share of cells to remove, from 0 to 1.
        seed: One seed gives one mask.
        strength: For the mechanisms of GAMM, as in `missing_mask`.
        hops: For the mechanisms of GAMM, as in `missing_mask`.

    Returns:
        A `MaskedDataset`. Save it to get a folder for `audit`, `train` and the rest.

    Example:
        >>> import rdl_pemix
        >>> shop = rdl_pemix.write_demo("shop", customers=100, overwrite=True)
        >>> masked = rdl_pemix.inject(shop, "u-mcar", 0.5)
        >>> list(masked.mask["orders"]), 0.4 < masked.shares["all"] < 0.6
        (['amount', 'rating', 'note'], True)
        >>> masked.save("shop-masked", overwrite=True)
    """
    return MaskedDataset(dataset, mechanism, float(rate), int(seed), float(strength), int(hops))
