"""Which columns to fill, which to leave and why, and where a NULL means "does not apply"."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from rdl_pemix.data.columns import Column
from rdl_pemix.data.kinds import Kind
from rdl_pemix.data.tables import Database
from rdl_pemix.data.times import ALWAYS, NEVER, null_mask
from rdl_pemix.data.visibility import visible_parents
from rdl_pemix.errors import InputError, as_list, require_known
from rdl_pemix.imputing.imputer.columns import NOT_FILLABLE, ONE_VALUE
from rdl_pemix.missingness.inapplicable import SAMPLE_ROWS, Decider, Rule, find_rules

Name = tuple[str, str]  # a table and a column


@dataclass(frozen=True)
class Request:
    """What to fill, and from what."""

    columns: Collection[Name] | None = None  # only these, whatever they hold
    skip: Collection[Name] = ()
    past_only: bool = False
    seed: int = 0
    cut: int = NEVER + 1  # only rows known before it are learnt from
    kinds: Mapping[str, Mapping[str, Kind]] = field(default_factory=dict)  # declared ones
    locked: Mapping[Name, str] = field(default_factory=dict)  # cannot be written, with the reason
    secrets: Sequence[Collection[Name]] = ()  # each set may inform only its own members
    listed: Collection[Name] = ()  # can store only numbers that they hold, as a time of day does
    in_order: bool = True  # whether the order of a timeless table's rows may mean something
    selective: bool = True  # whether a cell that cannot be known stays NULL

    def is_secret(self, name: Name) -> bool:
        """Whether a column is in one of the `secrets`."""
        return any(name in secret for secret in self.secrets)

    def may_inform(self, evidence: Name, target: Name) -> bool:
        """Whether the column `evidence` may be read to fill the column `target`."""
        return all(target in secret for secret in self.secrets if evidence in secret)


def chosen(
    columns: Collection[str] | None, skip: Collection[str], known: Mapping[str, Name]
) -> tuple[list[Name] | None, list[Name]]:
    """The `columns` to fill and those to `skip`, from the `known` names that a user writes."""

    def resolve(names: Collection[str], option: str) -> list[Name]:
        names = list(map(str, as_list(names)))
        for name in names:
            require_known(name, known, "column to fill", option)
        return [known[name] for name in names]

    wanted = None if columns is None else resolve(columns, "columns")
    skipped = resolve(skip, "skip")
    for name in sorted(set(wanted or ()) & set(skipped)):
        raise InputError(f"{'.'.join(name)} is both among the columns to fill and those to skip.")
    return wanted, skipped


def check_count(value: object, name: str) -> None:
    """Refuse a `value` of the argument `name` unless it is 0, 1, 2 and so on."""
    if not isinstance(value, int | np.integer) or value < 0:
        raise InputError(f"{name} must be a whole number from 0 up, not {value!r}.")


def refusal(name: Name, column: Column | None, request: Request) -> str | None:
    """Why the NULLs of a column stay, or None if they are to be filled."""
    impossible = request.locked.get(name)
    if column is None or column.domain.refusal == NOT_FILLABLE:
        impossible = NOT_FILLABLE
    elif not (len(column.vocabulary) or len(column.domain.levels)):
        impossible = "which has no value to learn from"
    if name in request.skip:
        return "as asked"
    if request.columns is None:
        reason = column.domain.refusal if column else None
        return impossible or (None if reason == ONE_VALUE and not request.selective else reason)
    if name in request.columns and impossible:
        raise InputError(f"Cannot fill {'.'.join(name)}, {impossible}.")
    return None if name in request.columns else "which was not among the columns asked for"


def rules_of(
    database: Database, name: str, columns: Collection[str], rows: np.ndarray, request: Request
) -> dict[str, Rule]:
    """The rules by which `columns` of a table do not apply, as far as its `rows` show them."""
    table = database.tables[name]
    rows = rows[:: 1 + len(rows) // SAMPLE_ROWS]
    masks = {column: null_mask(table.column(column))[rows] for column in columns}
    nulls = {column: null for column, null in masks.items() if null.any()}
    if not nulls or not request.selective:
        return {}
    deciders = [Decider(name, c, table.column(c).take(rows)) for c in table.feature_columns]
    for link in database.links:
        if link.child != name:
            continue
        parent = database.tables[link.parent]
        parents = _parents(database, name, link.column, request.past_only)[rows]
        deciders += [
            Decider(link.parent, c, parent.column(c), link.column, parents)
            for c in parent.feature_columns
        ]
    return find_rules(
        nulls,
        deciders,
        None if table.time is None else table.time[rows],
        lambda column, by: request.may_inform((by.table, by.column), (name, column)),
    )


def ruled_out(database: Database, name: str, rule: Rule | None, past_only: bool) -> np.ndarray:
    """The rows of a table to which, by its `rule`, a column does not apply."""
    if rule is None:
        return np.zeros(len(database.tables[name]), bool)
    rows = _parents(database, name, rule.key, past_only) if rule.key else None
    values = database.tables[rule.table].column(rule.column)
    return rule.covers(Decider(rule.table, rule.column, values, rule.key, rows).aligned())


def _parents(database: Database, name: str, key: str, past_only: bool) -> np.ndarray:
    link = database.link(name, key)
    if not past_only:
        return link.parent_rows
    time = database.tables[name].time
    horizons = np.full(len(link.parent_rows), ALWAYS) if time is None else time + 1
    return visible_parents(database.tables[link.parent], link.parent_rows, horizons)
