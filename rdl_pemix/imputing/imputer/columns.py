"""A column as the imputer fits it: whether it may be filled, and with which values."""

import re

import numpy as np
import pyarrow as pa

from rdl_pemix.data.columns import Column, Domain, commonest_first, decimals_of
from rdl_pemix.data.kinds import Kind, is_number, to_numbers, to_strings
from rdl_pemix.data.names import is_code_name, names_a_code, names_a_key, names_a_serial
from rdl_pemix.data.times import is_moment, is_text

NOT_FILLABLE = "which holds neither numbers nor categories"
_IDENTIFIER = "which looks like an identifier, and those are not invented"
_FREE_TEXT = "whose values seldom repeat"
ONE_VALUE = "which has fewer than two distinct values, so NULL likely means 'no'"

_MOST_LABELS = 20_000
_FEW_LABELS = 20
_NEW_VALUES = 0.02  # if a smaller share of cells holds a value seen once, there are few others
_LONG_CODE = 100_000  # whole numbers from here up that repeat may be codes, whatever their name
_FEW_CODES = 200  # more of those may be dates, and stay numbers that keep to a list
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


def describe(
    name: str, values: pa.Array, declared: Kind | None, where: str, listed: bool = False
) -> Column | None:
    """The column that `values` make, or None if they are no evidence, as lists and bytes are.

    Dates are evidence only. If `listed`, a number keeps to those that occur.
    """
    stored = values.type
    if is_moment(stored):
        return Column(name=name, kind="timestamp", domain=Domain(refusal=NOT_FILLABLE))
    if pa.types.is_time(stored) or pa.types.is_duration(stored):
        return Column(name=name, kind="numerical", domain=Domain(refusal=NOT_FILLABLE))
    readable = is_number(stored) or is_text(stored) or pa.types.is_boolean(stored)
    if not readable or declared == "ignore":
        return None
    is_account = False
    if is_number(stored) and declared not in ("categorical", "text"):
        numbers = to_numbers(values, where)
        levels, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
        may_be_code = declared != "numerical" and not (levels % 1).any()
        is_account = may_be_code and _like_accounts(levels)
        if not is_account and not (may_be_code and _is_coded(name, levels, counts)):
            domain = _number_domain(levels, counts, listed)
            return Column(name=name, kind="numerical", domain=domain)
    column = _category(name, to_strings(values, where))
    if is_account:
        column.domain.refusal = _IDENTIFIER
    if not is_text(stored):
        column.domain.stored_as = "number" if is_number(stored) else "boolean"
    return column


def is_identifier(column: Column) -> bool:
    return column.domain.refusal == _IDENTIFIER


def _is_coded(name: str, levels: np.ndarray, counts: np.ndarray) -> bool:
    """Whether whole numbers may be codes. A fill between two codes would be none, so this takes
    more for codes than `guess_kind` does."""
    is_few = 1 < len(levels) <= _FEW_CODES
    if is_few and _like_codes(levels, counts) and _are_unround(levels):
        return True
    is_serial = names_a_serial(name) and len(counts) > _FEW_LABELS and counts.max() == 1
    return is_code_name(name) or names_a_code(name) or names_a_key(name) or is_serial


def _like_accounts(levels: np.ndarray) -> bool:
    """Many long, unround numbers of one length, as of telephones, that are no Unix times."""
    if len(levels) <= _FEW_LABELS or levels[0] < 1e8:
        return False
    digits = np.floor(np.log10(levels[[0, -1]]))
    is_time = digits[0] % 3 == 0 and levels[-1] < 2.2 * 10 ** digits[0]
    return bool(digits[0] == digits[1] and not is_time and _are_unround(levels))


def _like_codes(levels: np.ndarray, counts: np.ndarray) -> bool:
    repeated = (counts == 1).sum() < counts.sum() / 2
    return bool(repeated and levels[0] >= _LONG_CODE and not (levels % 1).any())


def _are_unround(levels: np.ndarray) -> bool:
    """Amounts that repeat are mostly round."""
    return bool((levels % 10 > 0).mean() > 0.5)


def _number_domain(levels: np.ndarray, counts: np.ndarray, listed: bool) -> Domain:
    if len(levels) < 2:
        return Domain(refusal=ONE_VALUE, informative=False, levels=levels.tolist(), listed=True)
    new = (counts == 1).sum() / counts.sum()
    if listed or _like_codes(levels, counts) or (new < _NEW_VALUES and counts.mean() >= 5):
        return Domain(levels=levels.tolist(), listed=True)
    return Domain(levels=levels[[0, -1]].tolist(), decimals=decimals_of(levels))


def _category(name: str, text: pa.Array) -> Column:
    distinct = commonest_first(text)
    counts = distinct["counts"].to_numpy()
    labels = distinct["values"][:_MOST_LABELS].to_pylist()
    repeated = counts[counts > 1].sum() / max(counts.sum(), 1)
    # A status id keeps to a few values, and a customer's id does not.
    scattered = counts[:_FEW_LABELS].sum() < counts.sum() / 2 or repeated < 0.5
    refusal = None
    if len(labels) < 2:
        refusal = ONE_VALUE
    elif (names_a_key(name) and scattered) or all(map(_UUID.fullmatch, labels[:_FEW_LABELS])):
        refusal = _IDENTIFIER
    elif repeated < 0.5:
        refusal = _FREE_TEXT
    domain = Domain(refusal=refusal, informative=bool(len(labels) > 1 and repeated > 0.1))
    return Column(name=name, kind="categorical", vocabulary=labels, domain=domain)
