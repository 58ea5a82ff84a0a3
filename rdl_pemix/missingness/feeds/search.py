"""Looking for broken feeds in all that a model reads."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from rdl_pemix.context.reductions import WINDOWS
from rdl_pemix.context.schema import Schema
from rdl_pemix.data.columns import FEWEST_ROWS, USUAL_ROWS, Column, period_knots
from rdl_pemix.data.tables import Database, Link, Table
from rdl_pemix.data.times import ALWAYS, DAY, NEVER, null_mask
from rdl_pemix.missingness.feeds.breaks import Break, Trace
from rdl_pemix.missingness.feeds.cells import LEAST_LOST, break_of, column_breaks, differ_in_nulls
from rdl_pemix.missingness.feeds.spells import Rows, changed_periods, find_spell
from rdl_pemix.missingness.feeds.volumes import Volume
from rdl_pemix.storage import Strict

_MOST_ROWS = 100_000  # whose cells are looked at
_MOST_REPEATS = 2_000_000  # the latest rows, among which copies are looked for
_ROW_SLACK = 0.2
_LEAST_REPEATED = 0.1


class TableProfile(Strict):
    """A table's rows and keys in each period before a cut. Its columns have their own profiles."""

    knots: list[int]  # the end of each period
    rows: list[int]
    unlinked: dict[str, list[float]]  # by foreign key, the share of rows without a parent
    undated: int  # rows


def table_profiles(database: Database, schema: Schema, cut: int) -> dict[str, TableProfile]:
    """Of each table that the `schema` reads, and that has rows before `cut`."""
    profiles = {}
    for name in schema.columns:
        table = database.tables[name]
        if not len(rows := table.known_before(cut)):
            continue
        knots = period_knots(table.known_from[rows], cut)
        periods = np.searchsorted(knots, table.known_from[rows], side="right")
        counts = np.bincount(periods, minlength=len(knots))
        unlinked = {
            link.column: np.bincount(periods, _is_unlinked(database, link)[rows], len(knots))
            for link in _links(database, schema, name)
        }
        profiles[name] = TableProfile(
            undated=0 if table.time is None else int((table.time == NEVER).sum()),
            knots=knots.tolist(),
            rows=counts.tolist(),
            unlinked={key: (n / counts.clip(1)).round(3).tolist() for key, n in unlinked.items()},
        )
    return profiles


def find_breaks(
    database: Database, schema: Schema, profiles: Mapping[str, TableProfile], cut: int, horizon: int
) -> list[Break]:
    """In the rows before `horizon`: those after `cut`, and older ones that have changed since."""
    breaks: list[Break] = []
    for name, columns in schema.columns.items():
        table = database.tables[name]
        known = table.known_before(horizon)
        profile = profiles.get(name)
        if profile and (lost := _lost_history(table, known, profile, schema.window, horizon)):
            breaks.append(lost)
            continue
        if len(known) < FEWEST_ROWS:
            continue
        rows = Rows(known, table.known_from[known], table.known_from[known] >= cut)
        of_cells = _cell_breaks(database, schema, table, profile, rows)
        if profile and rows.times[-1] == ALWAYS and not of_cells:
            # Nothing dates them, so the rows with the last keys are taken for the new ones.
            is_new = np.arange(len(known)) >= sum(profile.rows)
            rows = Rows(known, np.where(is_new, cut, ALWAYS), is_new)
            of_cells = [
                replace(each, since=ALWAYS, trace=None, in_new_rows=True)
                for each in _cell_breaks(database, schema, table, profile, rows)
            ]
        breaks += of_cells
        # A restored row is dated by its first event, and not as it was in training.
        if table.time is not None and table.is_deleted.mean() < _ROW_SLACK / 4:
            of_rows = _row_breaks(database, table, columns, profile, rows, of_cells, cut, horizon)
            # A parent seems silent if its rows have lost their key.
            breaks += (each for each in of_rows if each.name not in (x.name for x in of_cells))
    return breaks


def find_stops(
    database: Database,
    schema: Schema,
    profiles: Mapping[str, TableProfile],
    horizon: int,
    end: int,
) -> Iterator[Break]:
    """What holds a `horizon` back from the `end` of the data: tables that stop there, and new rows
    that have no time. Neither bears on a prediction for that horizon."""
    for name in schema.columns:
        table = database.tables[name]
        rows = table.known_before(end)
        if table.time is None or len(rows) < FEWEST_ROWS:
            continue
        undated = int((table.time == NEVER).sum()) - (
            profiles[name].undated if name in profiles else NEVER
        )
        if undated >= max(FEWEST_ROWS, 0.01 * len(table)):
            share = undated / max(len(table) - sum(profiles[name].rows), undated)
            yield Break(name, table.spec.time_col, "null", horizon, share=share, in_new_rows=True)
        elif end > horizon + DAY and table.time[rows[-1]] < horizon:
            found = Volume(database, table, rows, end, horizon).lost_rows()
            if found and found.kind == "stopped":
                yield replace(found, since=max(found.since, horizon))


def repeats(
    database: Database,
    table: Table,
    columns: list[Column],
    rows: np.ndarray,
    breaks: Iterable[Break],
) -> np.ndarray:
    """Whether each of the `rows` has the time, parents, numbers and codes of one before it.

    Columns that other `breaks` have spoilt are not compared, and nor are rows that lost a key.
    """
    spoilt = {each.column for each in breaks if each.table == table.name and not each.is_of_rows}
    hashes = pd.util.hash_array(table.known_from[rows])
    has_keys = np.ones(len(rows), bool)
    for link in (link for link in database.links if link.child == table.name):
        hashes = pd.util.hash_array(hashes + link.parent_rows[rows].astype(np.uint64))
        if link.column in spoilt:
            has_keys &= link.parent_rows[rows] >= 0
    alike = np.flatnonzero(pd.Index(hashes).duplicated(keep=False))
    for column in columns:
        is_serial = column.profile.novel >= 0.9  # which is new in each copy
        if column.kind in ("numerical", "categorical") and not (is_serial or column.name in spoilt):
            cells = column.encode(table.column(column.name).take(rows[alike]), column.name)
            hashes[alike] = pd.util.hash_array(hashes[alike] + pd.util.hash_array(cells))
    return pd.Index(hashes).duplicated() & has_keys


def _lost_history(
    table: Table, rows: np.ndarray, profile: TableProfile, window: int, horizon: int
) -> Break | None:
    """Whether hardly any rows are left, or too few of the older ones. The oldest may be purged."""
    knots = np.array(profile.knots)
    had = int(np.sum(profile.rows, where=knots <= horizon))
    if had < 2 * FEWEST_ROWS:
        return None
    left = len(table) if table.time is None else len(rows)
    if left < (had / 2 if table.time is None else FEWEST_ROWS):
        return Break(table.name, None, "rows", ALWAYS, share=1 - left / had)
    if table.time is None:
        return None
    first = int(table.time[rows[0]])
    read = min(WINDOWS[-1] * window, horizon - knots[0])
    is_gone = np.sum(profile.rows, where=knots <= first) > _ROW_SLACK * had
    if is_gone and horizon - first < (1 - _ROW_SLACK) * read:
        return Break(table.name, None, "purged", ALWAYS, first, 1 - (horizon - first) / read)
    return None


def _cell_breaks(
    database: Database, schema: Schema, table: Table, profile: TableProfile | None, rows: Rows
) -> list[Break]:
    count = len(rows.places)
    sample = rows.select(np.random.default_rng(0).random(count) < _MOST_ROWS / count)
    breaks: list[Break] = []
    for link in _links(database, schema, table.name):
        breaks += _key_breaks(database, link, profile, sample)
    for column in schema.columns[table.name]:
        if column.profile.rows >= FEWEST_ROWS:
            breaks += column_breaks(table, column, sample)
    return breaks


def _links(database: Database, schema: Schema, table: str) -> list[Link]:
    return [database.link(child, key) for child, key, _ in schema.links if child == table]


def _is_unlinked(database: Database, link: Link) -> np.ndarray:
    return np.append(database.tables[link.parent].is_deleted, True)[link.parent_rows]


def _key_breaks(
    database: Database, link: Link, profile: TableProfile | None, rows: Rows
) -> Iterator[Break]:
    table = database.tables[link.child]
    signs = _is_unlinked(database, link)[rows.places]
    had = [0.0]
    if profile:
        knots = np.array(profile.knots)
        had = profile.unlinked[link.column]
        # Old rows lose their parents as those are deleted. It is a break if the newest have too.
        is_deletion = signs[-USUAL_ROWS:].mean() < had[-1] + LEAST_LOST
        lost = link.parent_rows[rows.places] < 0 if is_deletion else signs
        differs = differ_in_nulls(rows.times, lost, knots, np.array(had))
        rows = rows._replace(suspect=changed_periods(rows.times, knots, differs))
    # The parents that a stopped table lacks get their children by degrees.
    by_degrees = 2 * (link.parent_rows[rows.places][signs] >= 0).sum() > signs.sum()
    if spell := find_spell(signs, rows, LEAST_LOST, max(had), by_degrees):
        nulls = null_mask(table.column(link.column).take(rows.places[spell.rows]))
        is_null = nulls.sum() > signs[spell.rows].sum() / 2
        trace = Trace.of("share of rows without a parent", rows.times, signs, spell.since)
        yield break_of(table, link.column, "null" if is_null else "dangling", spell, trace)


def _row_breaks(
    database: Database,
    table: Table,
    columns: list[Column],
    profile: TableProfile | None,
    rows: Rows,
    of_cells: list[Break],
    cut: int,
    horizon: int,
) -> Iterator[Break]:
    kept = np.ones(1)  # of training's rows, the share that each period has now
    if profile:
        knots = np.array(profile.knots)
        had = np.array(profile.rows)
        counts = np.diff(np.searchsorted(rows.times, knots), prepend=0)
        differs = np.abs(counts - had) > np.maximum(_ROW_SLACK * had, FEWEST_ROWS)
        differs &= (knots <= horizon) & (knots > rows.times[0] + 1)  # the oldest may be purged
        differs[np.searchsorted(knots, rows.times[0], side="right") :][:1] = False
        rows = rows._replace(suspect=changed_periods(rows.times, knots, differs))
        kept = np.where(differs, counts / had.clip(1), 1)[(had > 0) & (knots <= horizon)]
    suspect_from = int(rows.times[rows.suspect].min(initial=cut))
    if suspect_from >= horizon:
        return
    if rows.suspect.any():
        first = max(int(rows.suspect.argmax()) - _MOST_ROWS, len(rows.times) - _MOST_REPEATS, 0)
        latest = rows.select(slice(first, None))
        signs = repeats(database, table, columns, latest.places, of_cells)
        # If no old row can be trusted, only a table that has swollen can hold copies.
        has_swollen = np.median([*kept, 1]) > 1 + _ROW_SLACK
        spell = find_spell(signs, latest, _LEAST_REPEATED, 0.0 if has_swollen else 1.0)
        if spell and spell.share > spell.usual / 2:
            trace = Trace.of("share of repeated rows", latest.times, signs, spell.since)
            found = break_of(table, None, "duplicates", spell, trace)
            yield replace(found, share=spell.share / (1 - spell.share))
            is_copy = np.zeros(len(rows.places), bool)
            is_copy[first:][spell.rows] = signs[spell.rows]
            rows = rows.select(~is_copy)
    if len(kept) and np.quantile(kept, 0.8) < 1 - _ROW_SLACK:
        yield Break(table.name, None, "rows", ALWAYS, share=float(1 - np.median(kept)))
    elif lost := Volume(database, table, rows.places, horizon, suspect_from).lost_rows():
        yield lost
