"""Missingness mechanisms on a database. Keys, times and labels are never touched.

An injection removes cells from any row. An outage removes them from some time on, after a model
was trained.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from rdl_pemix.data.dataset import Dataset
from rdl_pemix.data.manifests import SPLITS
from rdl_pemix.data.tables import Database, Table
from rdl_pemix.data.times import ALWAYS, NEVER, null_mask
from rdl_pemix.errors import InputError, listed, require_known, warn
from rdl_pemix.missingness import gamm
from rdl_pemix.missingness.database_setting import ForwardOutage, table_setting, with_hidden_edges
from rdl_pemix.missingness.feeds.outages import OF_CELLS, OF_ROWS
from rdl_pemix.missingness.mechanisms import MECHANISMS, check_mechanism

MASKS_REVISION = 1  # raise it when a seed gives another mask, so that stored runs are redone

Masks = dict[str, dict[str, np.ndarray]]  # table, column, and the observed cells that vanish

_NEED_LABELS = ("ld-mcar", "cd-mnar")
_SPELLS = 24


def parse_injection(text: str) -> tuple[str, float]:
    """The mechanism and the rate in MECHANISM:RATE.

    >>> parse_injection("RT:0.5")
    ('rt', 0.5)
    """
    name, _, rate = text.strip().lower().partition(":")
    try:
        number = float(rate)
    except ValueError:
        raise InputError(f"An injection is MECHANISM:RATE, like rt:0.5, not {text!r}.") from None
    _check_for_database(name, number)
    return name, number


def parse_outage(text: str) -> tuple[str, float]:
    """A mechanism and its rate, as for an injection, or `columns` or a kind of break and a share.

    >>> parse_outage("columns:0.5")
    ('columns', 0.5)
    """
    name, _, rate = text.strip().lower().partition(":")
    kinds = ("columns", *OF_CELLS, *OF_ROWS)
    usable = [mechanism for mechanism in MECHANISMS if mechanism not in _NEED_LABELS]
    require_known(name, [*kinds, *usable], "outage")
    if not rate:
        raise InputError(f"An outage is KIND:SHARE, like {name}:0.5, not {text!r}.")
    return name, parse_injection(f"u-mcar:{rate}" if name in kinds else text)[1]


def plan_injection(
    database: Database, mechanism: str, rate: float, hidden: Collection[tuple[str, str]]
) -> tuple[dict[str, list[str]], dict[str, int], int, int]:
    """Each table's columns and how many stay complete; all cells, and those that may vanish."""
    _check_for_database(mechanism, rate)
    columns = {}
    for name, table in database.tables.items():
        names = [
            column
            for column in table.feature_columns
            if column != table.spec.time_col and (name, column) not in hidden
        ]
        if len(table) and names:
            columns[name] = names
    kept = dict.fromkeys(columns, 0)
    if mechanism in gamm.NEED_COMPLETE_COLUMNS:
        kept = {name: gamm.complete_columns(len(c), rate) for name, c in columns.items()}
    # A narrow table has little to lose under MAR, so the rate holds for the database as a whole.
    cells = sum(len(database.tables[name]) * len(names) for name, names in columns.items())
    open_cells = cells - sum(len(database.tables[name]) * count for name, count in kept.items())
    if not cells:
        raise InputError("The database has no feature cell to remove.")
    gamm.refuse_infeasible(rate, open_cells / cells)
    return columns, kept, cells, open_cells


def draw_masks(
    database: Database,
    mechanism: str,
    rate: float,
    seed: int,
    strength: float = 1,
    hops: int = 1,
    hidden: Collection[tuple[str, str]] = (),
    unread: Collection[tuple[str, str]] = (),
    asked: Collection[str] = (),
    since: int = ALWAYS,
) -> Masks:
    """The cells that `mechanism` removes at `rate` from the rows known from `since` on.

    So that the mask does not give them away, `hidden` columns take no part, and `unread` ones lose
    cells but decide about no other column. `asked` has the tables that predictions are about.
    """
    rng = np.random.default_rng(seed)
    plan = "u-mcar" if mechanism == "columns" and since > ALWAYS else mechanism
    columns, kept, cells, open_cells = plan_injection(database, plan, rate, hidden)
    # Not `without_keys`: for other tasks, an unread key still dates its rows.
    links = [link for link in database.links if (link.child, link.column) not in unread]
    database = Database(database.tables, links)
    readable_from = database.readable_from(asked)
    if mechanism == "rt":
        outage = ForwardOutage(database, readable_from, rng)

    masks = {}
    alone = []
    for name, names in columns.items():
        table = database.tables[name]
        late = table.known_from >= since
        lost = np.zeros((len(table), len(names)), bool)
        if mechanism == "columns":
            lost[late] = _some_columns(len(names), rate, rng)
        elif mechanism == "rt":
            lost[late] = outage.regions(outage.nodes.of(table)[late], len(names), rate)
        else:
            setting = table_setting(database, table, names, readable_from[name], rng, hops)
            setting = replace(setting, strength=strength, counted=late[:, None])
            table_rate = rate
            if kept[name]:  # only then does one column decide about another
                private = setting.private | np.array([(name, c) in unread for c in names])
                setting = replace(setting, private=private, complete_columns=kept[name])
                table_rate = min(1, rate * cells / max(open_cells, 1))
                table_rate *= 1 - kept[name] / len(names)
            if mechanism in gamm.NEED_HIDDEN_EDGES:
                setting = with_hidden_edges(setting, rng)
            if mechanism in gamm.NEED_NEIGHBOURS and not setting.neighbours.sizes().any():
                alone.append(name)
            lost[late] = MECHANISMS[mechanism](setting, table_rate, rng)[late]
        masks[name] = _of_observed(table, names, lost)
    if len(alone) == len(columns):
        raise InputError(
            f"No row has an earlier neighbour, so {mechanism} would be uniform. "
            "Use a-mar or a-mnar, which read a row's own cells, or u-mcar."
        )
    if alone:
        warn(f"{mechanism} is uniform in {listed(alone)}, where no row has an earlier neighbour.")
    return masks


def simulate_outages(database: Database, columns: dict[str, list[str]], cut: int) -> Masks:
    """Outages to train on, among the rows known before `cut`.

    Time is cut into spells. In each, a table loses some whole columns or scattered cells, at a
    rate between 10% and 90%.
    """
    masks = {}
    for place, (name, names) in enumerate(columns.items()):
        table = database.tables[name]
        rng = np.random.default_rng([0, place])
        lost = np.zeros((len(table), len(names)), bool)
        for rows in np.array_split(table.known_before(cut), _SPELLS):
            rate = rng.uniform(0.1, 0.9)
            if rng.random() < 0.5:
                lost[rows] = _some_columns(len(names), rate, rng)
            else:
                lost[rows] = rng.random((len(rows), len(names))) < rate
        masks[name] = _of_observed(table, names, lost)
    return masks


def masked(database: Database, masks: Masks) -> Database:
    """The `database` with NULL in the cells that `masks` mark."""
    tables = {name: table.without(masks.get(name, {})) for name, table in database.tables.items()}
    return Database(tables, database.links)


def shares_reached(database: Database, masks: Masks, dataset: Dataset) -> dict[str, float | None]:
    """The share of observed feature cells removed, overall and among the rows of each period."""
    counts = np.zeros((2, 4))
    for name, columns in masks.items():
        table = database.tables[name]
        period = np.searchsorted([dataset.val_time, dataset.test_time, NEVER - 1], table.known_from)
        for column, mask in columns.items():
            counts[0] += np.bincount(period[mask], minlength=4)
            counts[1] += np.bincount(period[~null_mask(table.column(column))], minlength=4)
    by_period = {"all": counts.sum(1), **dict(zip(SPLITS, counts.T, strict=False))}
    return {name: float(lost / had) if had else None for name, (lost, had) in by_period.items()}


def _check_for_database(mechanism: str, rate: float) -> None:
    usable = [name for name in MECHANISMS if name not in _NEED_LABELS]
    require_known(mechanism, usable, "mechanism for a database")
    check_mechanism(mechanism, rate)


def _some_columns(count: int, share: float, rng: np.random.Generator) -> np.ndarray:
    """That share of them, rounded up or down at random."""
    return rng.permutation(count) < int(share * count + rng.random())


def _of_observed(table: Table, columns: list[str], lost: np.ndarray) -> dict[str, np.ndarray]:
    return {c: lost[:, j] & ~null_mask(table.column(c)) for j, c in enumerate(columns)}
