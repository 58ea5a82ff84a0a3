"""Whether a column is still as its profile says, and which of its NULLs an outage made."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit, logit

from rdl_pemix.context.schema import Schema
from rdl_pemix.data.columns import FEWEST_ROWS, USUAL_ROWS, Column, Profile, null_shares_before
from rdl_pemix.data.tables import Database, Table
from rdl_pemix.data.times import null_mask
from rdl_pemix.data.visibility import count_visible

_ORDINARY_DRIFT = 0.1
_ORDINARY_NOVELTY = 0.2
_STANDARD_ERRORS = 3
# How many of the latest rows are looked at, and the share of the rest that must have changed.
_TAILS = {1000: 0.35, 200: 0.5, 30: 0.95}
_CHANGED_VALUES = 0.6
_RECENT_ROWS = 200
_RARE = 0.02
_PAUSE_ROWS = 1000
_PAUSES = 3


class Drift(NamedTuple):
    table: str
    column: str
    kind: Literal["null", "unseen", "shifted"]
    then: float
    now: float
    rows: int


def excess_share(
    now: np.ndarray | float, then: np.ndarray | float, rows: np.ndarray | float
) -> np.ndarray:
    """The one test of drift. A share of some rows was `then`, and is `now` in a sample of `rows`.

    Returns the part of the other rows that it has taken, or 0 if that is within chance or ordinary
    drift.

    >>> excess_share(np.array([0.6, 0.22]), 0.2, 1000).round(2)
    array([0.5, 0. ])
    """
    taken = (now - then) / np.maximum(1 - then, 1e-9)
    is_clear = now - then > _STANDARD_ERRORS * np.sqrt(then * (1 - then) / np.maximum(rows, 1))
    return np.where(is_clear & (taken > _ORDINARY_DRIFT), taken, 0)


def find_drift(database: Database, schema: Schema, horizon: int) -> list[Drift]:
    """The columns whose latest rows before `horizon` are unlike training's, each once."""
    drifts = []
    for name, columns in schema.columns.items():
        table = database.tables[name]
        rows = table.known_before(horizon)[-max(_TAILS) :]
        for column in (column for column in columns if column.profile.rows >= FEWEST_ROWS):
            if drift := next(_drifts(table, column, rows), None):
                drifts.append(drift)
    return drifts


def outage_rates(
    profile: Profile, table: Table, null: np.ndarray, horizons: np.ndarray
) -> np.ndarray:
    """For each NULL cell of a column, the share of its values that were being lost by then.

    It is 0 for other cells, and in the data that were fitted on. Each row is judged by itself and
    by the rows before its horizon.
    """
    rates = np.zeros(len(table))
    if table.time is not None:
        order = table.time_order()
        times = table.time[order]
        nulls = null[order]

        # Before the cut, against the share that the same rows had in training.
        knots = np.array(profile.knots)
        shares = null_shares_before(times, nulls, knots)
        excess = excess_share(shares, np.array(profile.shares), count_visible(times, knots))
        rates = np.append(0, excess)[np.searchsorted(knots, horizons, side="right")]

        # After it, the latest rows against the usual share.
        late = table.time >= knots[-1]
        end = count_visible(times, horizons[late])
        start = (end - _RECENT_ROWS).clip(count_visible(times, knots[-1]))
        totals = np.append(0, nulls.cumsum())
        itself = horizons[late] <= table.time[late]
        count = end - start + itself
        share = (totals[end] - totals[start] + itself) / count
        rates[late] = excess_share(share, profile.null_share, 1 / (1 / count + 1 / USUAL_ROWS))
    if not profile.shares[-1]:  # in a column that had none, even one NULL is news
        rates = np.maximum(rates, _RARE)
    return np.where(null, rates, 0)


def native_chance(chance: np.ndarray, fitted_share: float, usual: float) -> np.ndarray:
    """A model's `chance` of a native NULL, moved from the share it was fitted on to the usual."""
    odds = np.clip([fitted_share, usual], 1e-3, 1 - 1e-3)
    return expit(logit(chance.clip(1e-3, 1 - 1e-3)) + logit(odds[1]) - logit(odds[0]))


def is_lost(rate: np.ndarray, native_chance: np.ndarray | float) -> np.ndarray:
    """Whether a NULL is likelier a value that an outage of this `rate` took, than a native one."""
    return rate * (1 - native_chance) > native_chance


def longest_pauses(database: Database, schema: Schema, cut: int) -> dict[str, int]:
    """For each dated table that the schema reads, its longest recent time without a new row."""
    pauses = {}
    for name in schema.columns:
        times = _times_before(database.tables[name], cut)
        if len(times) >= FEWEST_ROWS:
            pauses[name] = int(np.diff(times[-_PAUSE_ROWS:], append=cut).max())
    return pauses


def stopped_tables(
    database: Database, schema: Schema, pauses: dict[str, int], horizon: int
) -> dict[str, int]:
    """Those that got no row for far longer than in training while others did, with their last."""
    times = {name: _times_before(database.tables[name], horizon) for name in pauses}
    lasts = {name: int(times[name][-1]) for name in times if len(times[name])}
    return {
        name: last
        for name, last in lasts.items()
        if max(lasts.values()) - last > max(_PAUSES * pauses[name], schema.window)
    }


def _times_before(table: Table, horizon: int) -> np.ndarray:
    return np.zeros(0) if table.time is None else np.unique(table.time[table.time < horizon])


def _drifts(table: Table, column: Column, rows: np.ndarray) -> Iterator[Drift]:
    profile = column.profile
    null = null_mask(table.column(column.name))[rows]
    # The newest rows still wait for their dates, such as that of a delivery.
    tails = 1 if column.kind == "timestamp" else len(_TAILS)
    if tail := _changed_tail(null, profile.null_share, tails, 0):
        yield Drift(table.name, column.name, "null", profile.null_share, null[-tail:].mean(), tail)
    if profile.novel >= _ORDINARY_NOVELTY:
        return
    scores = column.scores_in(table, rows)
    scores = scores[~np.isnan(scores)]
    kind: Literal["unseen", "shifted"]
    if column.kind == "numerical":
        kind = "shifted"
        novel = (scores < profile.low) | (scores > profile.high)
    else:
        kind = "unseen"
        novel = scores == len(column.vocabulary)
    if tail := _changed_tail(novel, profile.novel, 2, _CHANGED_VALUES):
        yield Drift(table.name, column.name, kind, profile.novel, novel[-tail:].mean(), tail)


def _changed_tail(flags: np.ndarray, then: float, tails: int, least: float) -> int:
    """How many of the last flags are set far more often than `then`, or 0."""
    changed = []
    for size, needed in list(_TAILS.items())[:tails]:
        tail = flags[-size:]
        if len(tail) < FEWEST_ROWS or tail.mean() - then <= _ORDINARY_DRIFT:
            continue
        if excess_share(tail.mean(), then, len(tail)) > max(needed, least):
            changed.append((tail.mean(), len(tail)))
    return max(changed, default=(0, 0))[1]
