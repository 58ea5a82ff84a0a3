"""Looking for broken feeds in all that a model reads."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from rdl_pemix.context.schema import Schema
from rdl_pemix.data.columns import FEWEST_ROWS, Column, period_knots
from rdl_pemix.data.tables import Database, Link, Table
from rdl_pemix.data.times import ALWAYS, null_mask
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
        if len(known) < FEWEST_ROWS:
            continue
        rows = Rows(known, table.known_from[known], table.known_from[known] >= cut)
        profile = profiles.get(name)
        sample = rows.select(np.random.default_rng(0).random(len(known)) < _MOST_ROWS / len(known))
        of_cells: list[Break] = []
        for link in _links(database, schema, name):
            of_cells += _key_breaks(database, link, profile, sample)
        for column in columns:
            if column.profile.rows >= FEWEST_ROWS:
                of_cells += column_breaks(table, column, sample)
        breaks += of_cells
        if table.time is not None:
            of_rows = _row_breaks(database, table, columns, profile, rows, of_cells, cut, horizon)
            # A parent seems silent if its rows have lost their key.
            breaks += (each for each in of_rows if each.name not in (x.name for x in of_cells))
    return breaks


def repeats(
    database: Database, table: Table, columns: list[Column], rows: np.ndarray
) -> np.ndarray:
    """Whether each of the `rows` has the time, parents, numbers and codes of one before it."""
    hashes = pd.util.hash_array(table.known_from[rows])
    for link in (link for link in database.links if link.child == table.name):
        hashes = pd.util.hash_array(hashes + link.parent_rows[rows].astype(np.uint64))
    alike = np.flatnonzero(pd.Index(hashes).duplicated(keep=False))
    for column in columns:
        # A serial number is new in each copy.
        if column.kind in ("numerical", "categorical") and column.profile.novel < 0.9:
            cells = column.encode(table.column(column.name).take(rows[alike]), column.name)
            hashes[alike] = pd.util.hash_array(hashes[alike] + pd.util.hash_array(cells))
    return pd.Index(hashes).duplicated()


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
        # Old rows lose their parents as those are deleted, which is no break.
        differs = differ_in_nulls(
            rows.times, link.parent_rows[rows.places] < 0, knots, np.array(had)
        )
        rows = rows._replace(suspect=changed_periods(rows.times, knots, differs))
    if spell := find_spell(signs, rows, LEAST_LOST, max(had)):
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
        signs = repeats(database, table, columns, latest.places)
        for each in of_cells:  # which make different rows look alike
            signs &= ~each.covers(table)[latest.places] | each.is_exact
        # If no old row can be trusted, only a table that has swollen can hold copies.
        has_swollen = np.median([*kept, 1]) > 1 + _ROW_SLACK
        spell = find_spell(signs, latest, _LEAST_REPEATED, 0.0 if has_swollen else 1.0)
        if spell and spell.share > spell.usual / 2:
            trace = Trace.of("share of repeated rows", latest.times, signs, spell.since)
            found = break_of(table, None, "duplicates", spell, trace)
            yield replace(found, share=spell.share / (1 - spell.share))
            return  # and the end of the copies is no loss of rows
    if len(kept) and np.quantile(kept, 0.8) < 1 - _ROW_SLACK:
        yield Break(table.name, None, "rows", ALWAYS, share=float(1 - np.median(kept)))
    elif lost := Volume(database, table, horizon, suspect_from).lost_rows():
        yield lost
