"""Column kinds: a deterministic guess, and each kind's values in one clean form."""

from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.data.names import is_code_name
from rdl_pemix.data.times import PER_SECOND, is_moment, is_text, null_mask
from rdl_pemix.errors import InputError

Kind = Literal["numerical", "categorical", "multicategorical", "timestamp", "text", "ignore"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_MAX_GUESSED_CATEGORIES = 1000
_FEW_CATEGORIES = 20
_ISO_DATE = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?$"
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def is_list(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def is_number(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def guess_kind(name: str, values: pa.Array, where: str) -> Kind:
    """The kind of a column, from its name, its type and all of the given values.

    >>> guess_kind("statusId", pa.array([3, 1, 3]), "results.statusId")
    'categorical'
    >>> guess_kind("laps", pa.array([3, 1, 3]), "results.laps")
    'numerical'
    """
    stored = values.type
    if is_moment(stored):
        return "timestamp"
    if pa.types.is_time(stored) or pa.types.is_duration(stored):
        return "numerical"
    if is_list(stored) and not (is_number(stored.value_type) or stored.value_type.num_fields):
        return "multicategorical"
    if pa.types.is_nested(stored):
        raise InputError(
            f"{where} has type {stored}, which no encoder reads. Leave it out with --column-type "
            f"{where}=ignore, or read a list of codes as tags with {where}=multicategorical."
        )
    if is_number(stored):
        numbers = to_numbers(values, where)
        distinct = np.unique(numbers[~np.isnan(numbers)])
        whole = len(distinct) <= _MAX_GUESSED_CATEGORIES and not (distinct % 1).any()
        return "categorical" if is_code_name(name) and whole else "numerical"
    present = to_strings(values, where).drop_null()
    if is_text(stored) and pc.all(pc.match_substring_regex(present, _ISO_DATE)).as_py():
        return "timestamp"
    repeats = min(_MAX_GUESSED_CATEGORIES, len(present) // 2)
    if len(present.unique()) <= max(_FEW_CATEGORIES, repeats):
        return "categorical"
    return "text" if is_text(stored) else "ignore"  # nearly unique bytes, such as UUIDs


def to_numbers(values: pa.Array, where: str) -> np.ndarray:
    """Float64, with NaN for NULL and for what float32 cannot hold. Times become seconds."""
    if pa.types.is_time(values.type):
        numbers = _floats(values.cast(pa.time64("ns")).cast(pa.int64()), where) / 1e9
    elif pa.types.is_duration(values.type):
        numbers = _floats(values.cast(pa.int64()), where) / PER_SECOND[values.type.unit]
    else:
        numbers = _floats(values, where)
    return np.where(np.abs(numbers) <= _LARGEST_FLOAT32, numbers, np.nan)


def _floats(values: pa.Array, where: str) -> np.ndarray:
    try:
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException as error:
        raise InputError(f"{where} cannot be read as numbers: {error}") from error


def to_strings(values: pa.Array, where: str) -> pa.Array:
    """Each value's text. 1 and 1.0 agree, since a NULL makes pandas store integers as floats."""
    stored = values.type
    if stored in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(stored):
        return pa.array([v and v.hex() for v in values.to_pylist()], pa.large_string())
    if pa.types.is_floating(stored):
        numbers = pa.array(to_numbers(values, where), from_pandas=True)
        whole = pc.and_(pc.equal(numbers, pc.floor(numbers)), pc.less(pc.abs(numbers), 2.0**63))
        integers = pc.if_else(whole, numbers, None).cast(pa.int64(), safe=False)
        return pc.coalesce(integers.cast(pa.large_string()), numbers.cast(pa.large_string()))
    try:
        return values.cast(pa.large_string())
    except pa.ArrowException as error:
        raise InputError(f"{where} has type {stored}, which cannot be read as text.") from error


def to_tags(values: pa.Array, where: str) -> tuple[np.ndarray, pa.Array]:
    """The tags of a list column as text, with the row that each stands in."""
    if null_mask(values).all():
        return np.empty(0, np.int64), pa.array([], pa.large_string())
    if not is_list(values.type):
        raise InputError(
            f"{where} has type {values.type}, but tags need a list column. "
            "Store each cell as a list, or read the column as text."
        )
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    tags = to_strings(values.flatten(), where)
    rows = np.repeat(np.arange(len(values)), lengths)
    return rows[tags.is_valid().to_numpy(zero_copy_only=False)], tags.drop_null()
