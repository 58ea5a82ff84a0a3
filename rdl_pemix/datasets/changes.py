"""What two exports of one database show: the columns whose cells change in old rows."""

from pathlib import Path

from rdl_pemix.data.manifests import ORIGINAL, RESTORED, TableManifest
from rdl_pemix.data.sql import Workspace, parquet_scan, quote

_FEWEST_CHANGES = 10
_RARE = 0.02  # of the rows that are new, or of the old ones if those are fewer


def changing_columns(space: Workspace, old: Path, new: Path, table: TableManifest) -> list[str]:
    """Of a `table` that was imported into the file `old` and then into `new`.

    Rare corrections do not count. Nor do cells gone NULL or a recoding, which are a broken feed.
    """
    old_types, new_types = (space.types(parquet_scan(file)) for file in (old, new))
    ids = [column for column in new_types if column.endswith(ORIGINAL)]
    shared = [column for column, kind in new_types.items() if old_types.get(column) == kind]
    if not ids or not set(ids) <= set(shared):
        return []
    others = {table.pkey, table.time_col, *table.fkeys, *ids, RESTORED}
    same_row = " AND ".join(f"o.{quote(column)} = n.{quote(column)}" for column in ids)
    pairs = f"{parquet_scan(old)} o JOIN {parquet_scan(new)} n ON {same_row}"
    old_rows = space.value(f"SELECT count(*) FROM {pairs}")
    new_rows = space.value(f"SELECT count(*) FROM {parquet_scan(new)}") - old_rows
    enough = max(_FEWEST_CHANGES, _RARE * min(old_rows, new_rows))
    changing = []
    for column in (column for column in shared if column not in others):
        cells = f"""(SELECT hash(o.{quote(column)}) AS was, hash(n.{quote(column)}) AS becomes
            FROM {pairs} WHERE n.{quote(column)} IS NOT NULL)"""
        rows, changed = space.row(f"SELECT count(*), count(*) FILTER (was <> becomes) FROM {cells}")
        is_recoded = 2 * changed > rows and space.value(
            f"SELECT count(DISTINCT was) = count(DISTINCT (was, becomes)) FROM {cells}"
        )
        if changed >= enough and not is_recoded:
            changing.append(column)
    return changing
