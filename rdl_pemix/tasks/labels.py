"""What a task predicts, its labels, and label columns as arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import PositiveInt

from rdl_pemix.data.kinds import is_list, is_number, to_numbers, to_strings
from rdl_pemix.data.tables import Table
from rdl_pemix.data.times import null_mask
from rdl_pemix.errors import InputError, check_limit
from rdl_pemix.storage import Strict

Classes = list[bool] | list[int] | list[float] | list[str]


class Target(Strict):
    """What is predicted, for which table, and under which column names."""

    task_type: str  # one of `TASK_TYPES`
    autocomplete: bool = False
    entity_table: str
    entity_col: str
    time_col: str | None  # without one, every label sees the whole database
    target_col: str
    item_table: str | None = None  # what a recommendation lists
    top_k: PositiveInt | None = None


class Coding(Strict):
    """The classes of the training labels, in the order of a model's outputs."""

    classes: Classes = []
    multi_hot: bool = False  # a multilabel cell holds a 0 or 1 for each class, and not names


@dataclass(frozen=True)
class Labels:
    """`values` holds, for each row, a number, a class's index, a 0/1 vector or an array of items.

    A class that training never saw has the index -1.
    """

    rows: np.ndarray  # of the entity table
    times: np.ndarray
    values: np.ndarray
    known: np.ndarray  # False where a label is NULL or withheld

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, index: np.ndarray | slice) -> Self:
        return type(self)(
            self.rows[index], self.times[index], self.values[index], self.known[index]
        )

    def followed_by(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*map(np.concatenate, pairs))


def sorted_classes(values: pa.Array, where: str) -> Classes:
    """
    >>> sorted_classes(pa.array([10.0, None, 2.0]), ""), sorted_classes(pa.array(["b", "a"]), "")
    ([2, 10], ['a', 'b'])
    """
    distinct = values.filter(~null_mask(values)).unique()
    check_limit("classes", len(distinct), where)
    if pa.types.is_integer(distinct.type) or pa.types.is_boolean(distinct.type):
        return sorted(distinct.to_pylist())
    if pa.types.is_floating(distinct.type):
        numbers = sorted(distinct.to_pylist())
        return [int(n) for n in numbers] if all(n % 1 == 0 for n in numbers) else numbers
    return sorted(to_strings(distinct, where).to_pylist())


def class_codes(values: pa.Array, classes: Classes, where: str) -> np.ndarray:
    """The index of each of `values` among `classes`, or -1."""
    names = to_strings(pa.array(classes), where)
    return pc.index_in(to_strings(values, where), value_set=names).fill_null(-1).to_numpy()


def multilabel_coding(column: pa.Array, where: str) -> Coding:
    """The classes of training labels that are lists: of names, or of a 0 or 1 for each class."""
    cells = _lists(column, where).drop_null()
    lengths = pc.list_value_length(cells).unique()
    entries = cells.flatten()
    may_be_flags = is_number(entries.type) or pa.types.is_boolean(entries.type)
    if may_be_flags and len(lengths) == 1 and np.isin(to_numbers(entries, where), (0, 1)).all():
        return Coding(classes=list(range(lengths[0].as_py())), multi_hot=True)
    return Coding(classes=sorted_classes(entries, where))


def _lists(column: pa.Array, where: str) -> pa.Array:
    if null_mask(column).all():
        return pa.nulls(len(column), pa.list_(pa.int64()))
    if not is_list(column.type):
        raise InputError(
            f"{where} has type {column.type}, but this task needs a list in each cell."
        )
    return column


def _entries(column: pa.Array, where: str) -> tuple[np.ndarray, pa.Array]:
    lists = _lists(column, where)
    return pc.list_value_length(lists).fill_null(0).to_numpy(), lists.flatten()


def class_flags(column: pa.Array, coding: Coding, where: str) -> np.ndarray:
    """[labels, classes] of a column of lists."""
    lengths, entries = _entries(column, where)
    flags = np.zeros((len(column), len(coding.classes)), bool)
    if not coding.multi_hot:
        codes = class_codes(entries, coding.classes, where)
        flags[np.repeat(np.arange(len(column)), lengths)[codes >= 0], codes[codes >= 0]] = True
        return flags
    known = ~null_mask(column)
    numbers = to_numbers(entries, where)
    if (lengths[known] != flags.shape[1]).any() or not np.isin(numbers, (0, 1)).all():
        raise InputError(
            f"{where}: as in training, each cell needs {flags.shape[1]} zeros or ones."
        )
    flags[known] = numbers.reshape(-1, flags.shape[1])
    return flags


def item_lists(column: pa.Array, items: Table, where: str) -> np.ndarray:
    """For each list of keys in `column`, an array of distinct rows of `items`."""
    lengths, entries = _entries(column, where)
    rows = items.rows_of(entries, where)
    if len(absent := np.flatnonzero((rows < 0) & ~null_mask(entries))):
        raise InputError(
            f"{where}: {len(absent):,} entries name no row of {items.name}, such as "
            f"{entries[int(absent[0])].as_py()!r}. Remove them, or regenerate the labels."
        )
    owners = np.repeat(np.arange(len(column)), lengths)
    pairs = np.sort((owners * len(items) + rows)[rows >= 0])
    owners, rows = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], max(len(items), 1))
    ends = np.bincount(owners, minlength=len(column)).cumsum()
    return np.fromiter(np.split(rows, ends)[:-1], object, len(column))


def is_listed(items: np.ndarray, lists: np.ndarray) -> np.ndarray:
    """Whether each of the [rows, k] `items` stands in its row's one of the `lists`.

    >>> is_listed(np.array([[1, 2], [1, -1]]), np.array([[2], [1]])).tolist()
    [[False, True], [True, False]]
    """
    owners = np.repeat(np.arange(len(lists)), [len(listed) for listed in lists])
    entries = np.concatenate([np.empty(0, np.int64), *lists])
    pairs = np.append(np.sort((owners << 32) + entries), 2**62)
    asked = (np.arange(len(items))[:, None] << 32) + items
    return pairs[np.searchsorted(pairs, asked)] == asked
