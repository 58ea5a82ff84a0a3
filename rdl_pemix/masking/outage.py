"""Outages: cells that go missing from some time on, after a model was trained."""

from collections.abc import Collection

import numpy as np

from rdl_pemix.database.tables import Database, RowGraph, Table
from rdl_pemix.database.times import null_mask
from rdl_pemix.errors import InputError
from rdl_pemix.masking.injection import Masks, draw_masks, parse_injection, plan_injection
from rdl_pemix.mechanisms.transmission import Outage

_SPELLS = 24


def parse_outage(text: str) -> tuple[str, float]:
    """A mechanism and its rate, as for an injection, or `columns` and their share.

    >>> parse_outage("columns:0.5")
    ('columns', 0.5)
    """
    name, _, rate = text.strip().lower().partition(":")
    try:
        if name == "columns":
            return name, parse_injection(f"u-mcar:{rate}")[1]
        return parse_injection(text)
    except InputError as error:
        raise InputError(f"The outage {text!r} is not columns:SHARE, and: {error}") from None


def draw_outage(
    database: Database,
    mechanism: str,
    rate: float,
    seed: int,
    since: int,
    hidden: Collection[tuple[str, str]],
) -> Masks:
    """The cells that vanish from the rows known from `since` on. `hidden` columns take no part."""
    rng = np.random.default_rng(seed)
    late = {name: table.known_from >= since for name, table in database.tables.items()}
    if mechanism not in ("columns", "rt"):
        drawn = draw_masks(database, mechanism, rate, seed, hidden=hidden)
        return {n: {c: mask & late[n] for c, mask in own.items()} for n, own in drawn.items()}
    if mechanism == "rt":
        graph = RowGraph(database)
        regions = Outage(graph.adjacency, rng)
    masks = {}
    for name, columns in plan_injection(database, "u-mcar", rate, hidden)[0].items():
        table, rows = database.tables[name], np.flatnonzero(late[name])
        lost = np.zeros((len(table), len(columns)), bool)
        if mechanism == "columns":
            lost[rows] = _some_columns(len(columns), rate, rng)
        elif len(rows):
            lost[rows] = regions.regions(graph.of(table)[rows], len(columns), rate)
        masks[name] = _of_observed(table, columns, lost)
    return masks


def simulate_outages(database: Database, columns: dict[str, list[str]], cut: int) -> Masks:
    """Outages to train on, among the rows known before `cut`.

    Time is cut into spells. In each, a table loses some whole columns or scattered cells, at a
    rate between 10% and 90%.
    """
    masks = {}
    for place, (name, own) in enumerate(columns.items()):
        table, rng = database.tables[name], np.random.default_rng([0, place])
        lost = np.zeros((len(table), len(own)), bool)
        for rows in np.array_split(table.known_before(cut), _SPELLS):
            rate = rng.uniform(0.1, 0.9)
            whole = rng.random() < 0.5
            lost[rows] = (
                _some_columns(len(own), rate, rng)
                if whole
                else rng.random((len(rows), len(own))) < rate
            )
        masks[name] = _of_observed(table, own, lost)
    return masks


def _some_columns(count: int, share: float, rng: np.random.Generator) -> np.ndarray:
    """That share of them, rounded up or down at random."""
    return rng.permutation(count) < int(share * count + rng.random())


def _of_observed(table: Table, columns: list[str], lost: np.ndarray) -> dict[str, np.ndarray]:
    return {c: lost[:, j] & ~null_mask(table.column(c)) for j, c in enumerate(columns)}
