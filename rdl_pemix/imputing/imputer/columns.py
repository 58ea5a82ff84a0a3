"""What each column holds, whether it may be filled, and which values could be true of it."""

import re
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.data.kinds import Kind, is_code_name, is_number, to_numbers, to_strings
from rdl_pemix.data.names import name_parts, names_a_code
from rdl_pemix.data.times import NEVER, is_moment, is_text, to_seconds
from rdl_pemix.imputing.imputer.stored import Array, Stored

NOT_FILLABLE = "which holds neither numbers nor categories"
_IDENTIFIER = "which looks like an identifier, and those are not invented"
_FREE_TEXT = "whose values seldom repeat"
ONE_VALUE = "which has fewer than two distinct values, so NULL likely means 'no'"

_MOST_LABELS = 20_000
_FEW_LABELS = 20
_MOST_DECIMALS = 8
_SLACK = 1e-6  # of the last decimal, for errors of floating point
_NEW_VALUES = 0.02  # if a smaller share of cells holds a value seen once, there are few others
_LONG_CODE = 100_000  # whole numbers from here up that repeat may be codes, whatever their name
_FEW_CODES = 200  # more of those may be dates, and stay numbers that keep to a list
_KEY_WORDS = {"id", "uid", "uuid", "guid", "key", "ssn", "phone", "passport", "email", "iban"}
_SERIAL_WORDS = {"number", "num", "no", "nr", "ref", "serial"}
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


class Column(Stored):
    """A column as it was when the imputer was fitted. Dates are evidence only."""

    name: str
    kind: Literal["numerical", "categorical", "date"]
    refusal: str | None = None  # why it stays NULL, unless the user asks for it
    informative: bool = True  # it varies, and if it is a category, some values repeat
    labels: list[str] = []  # a category's values, the commonest first
    stored_as: Literal["text", "number", "boolean"] = "text"  # what the labels spell
    levels: Array = np.empty(0)  # a number's only values, if it keeps to a list; else its range
    listed: bool = False
    decimals: int | None = None

    def encode(self, values: pa.Array, where: str) -> np.ndarray:
        """Numbers, seconds or places in `labels`, with NaN for NULL. Other labels share a place."""
        if values.null_count == len(values):
            return np.full(len(values), np.nan)
        if self.kind == "numerical":
            return to_numbers(values, where)
        if self.kind == "date":
            seconds = to_seconds(values, where)
            return np.where(seconds == NEVER, np.nan, seconds)
        text = to_strings(values, where)
        codes = pc.index_in(text, value_set=pa.array(self.labels, text.type))
        places = codes.fill_null(len(self.labels)).to_numpy()
        return np.where(text.is_null().to_numpy(zero_copy_only=False), np.nan, places)

    def nearest_possible(self, numbers: np.ndarray) -> np.ndarray:
        """Within the observed range, and as coarse as the observed values are."""
        if self.listed:
            return self.levels[np.searchsorted((self.levels[1:] + self.levels[:-1]) / 2, numbers)]
        rounded = numbers if self.decimals is None else numbers.round(self.decimals)
        return rounded.clip(*self.levels) + 0.0  # which makes -0 into 0

    def possible_between(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest such values between two bounds. They cross if there is none."""
        if self.listed:
            above = np.append(self.levels, np.inf)[np.searchsorted(self.levels, low)]
            below = np.append(-np.inf, self.levels)[np.searchsorted(self.levels, high, "right")]
            return above, below
        if self.decimals is not None:
            unit = 10.0**self.decimals
            low = np.ceil(low * unit - _SLACK) / unit + 0.0
            high = np.floor(high * unit + _SLACK) / unit + 0.0
        return np.maximum(low, self.levels[0]), np.minimum(high, self.levels[-1])

    def least_step(self, numbers: np.ndarray) -> np.ndarray:
        """How far a value must lie from each of `numbers` to differ from it, as it is stored."""
        decimals = _decimals(self.levels) if self.listed else self.decimals
        if decimals is None:
            return 1e-6 * np.abs(np.nan_to_num(numbers)) + 1e-30  # in 32 bits
        return np.full(len(numbers), 1e3 * _SLACK / 10.0**decimals)

    def unbounded(self) -> Self:
        """The same column, with neither a range nor a list."""
        decimals = _decimals(self.levels) if self.listed else self.decimals
        levels = np.array([-np.inf, np.inf])
        return self.model_copy(update={"levels": levels, "listed": False, "decimals": decimals})

    @property
    def is_identifier(self) -> bool:
        return self.refusal == _IDENTIFIER


def describe(
    name: str, values: pa.Array, declared: Kind | None, where: str, listed: bool = False
) -> Column | None:
    """The column that `values` make, or None if they are no evidence, as lists and bytes are.

    If `listed`, a number keeps to those that occur.
    """
    stored = values.type
    if is_moment(stored):
        return Column(name=name, kind="date", refusal=NOT_FILLABLE)
    if pa.types.is_time(stored) or pa.types.is_duration(stored):
        return Column(name=name, kind="numerical", refusal=NOT_FILLABLE)
    readable = is_number(stored) or is_text(stored) or pa.types.is_boolean(stored)
    if not readable or declared == "ignore":
        return None
    if is_number(stored) and declared not in ("categorical", "text"):
        numbers = to_numbers(values, where)
        levels, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
        whole = not (levels % 1).any()
        if whole and _like_accounts(levels) and declared != "numerical":
            column = _category(name, to_strings(values, where).drop_null())
            return column.model_copy(update={"refusal": _IDENTIFIER, "stored_as": "number"})
        if not (whole and _is_coded(name, levels, counts)) or declared == "numerical":
            return _number(name, levels, counts, listed)
    column = _category(name, to_strings(values, where).drop_null())
    if not is_text(stored):
        column.stored_as = "number" if is_number(stored) else "boolean"
    return column


def _is_coded(name: str, levels: np.ndarray, counts: np.ndarray) -> bool:
    # Amounts that repeat are mostly round.
    if (
        1 < len(levels) <= _FEW_CODES
        and _like_codes(levels, counts)
        and (levels % 10 > 0).mean() > 0.5
    ):
        return True
    last = "".join(name_parts(name)[-1:])
    serial = last in _SERIAL_WORDS and len(counts) > _FEW_LABELS and counts.max() == 1
    return is_code_name(name) or names_a_code(name) or last in _KEY_WORDS or serial


def _like_accounts(levels: np.ndarray) -> bool:
    """Many long, unround numbers of one length, as of telephones, that are no Unix times."""
    if len(levels) <= _FEW_LABELS or levels[0] < 1e8:
        return False
    digits = np.floor(np.log10(levels[[0, -1]]))
    is_time = digits[0] % 3 == 0 and levels[-1] < 2.2 * 10 ** digits[0]
    return bool(digits[0] == digits[1] and not is_time and (levels % 10 > 0).mean() > 0.5)


def _like_codes(levels: np.ndarray, counts: np.ndarray) -> bool:
    repeated = (counts == 1).sum() < counts.sum() / 2
    return bool(repeated and levels[0] >= _LONG_CODE and not (levels % 1).any())


def _number(name: str, levels: np.ndarray, counts: np.ndarray, listed: bool) -> Column:
    if len(levels) < 2:
        column = Column(name=name, kind="numerical", levels=levels, listed=True)
        return column.model_copy(update={"refusal": ONE_VALUE, "informative": False})
    new = (counts == 1).sum() / counts.sum()
    if listed or _like_codes(levels, counts) or (new < _NEW_VALUES and counts.mean() >= 5):
        return Column(name=name, kind="numerical", levels=levels, listed=True)
    return Column(name=name, kind="numerical", levels=levels[[0, -1]], decimals=_decimals(levels))


def _decimals(numbers: np.ndarray) -> int | None:
    return next((d for d in range(_MOST_DECIMALS + 1) if (numbers.round(d) == numbers).all()), None)


def _category(name: str, text: pa.Array) -> Column:
    found = pa.table(dict(zip(("label", "count"), text.value_counts().flatten(), strict=True)))
    found = found.sort_by([("count", "descending"), ("label", "ascending")])
    counts = found["count"].to_numpy()
    labels = found["label"][:_MOST_LABELS].to_pylist()
    repeated = counts[counts > 1].sum() / max(len(text), 1)
    # A status id keeps to a few values, and a customer's id does not.
    scattered = counts[:_FEW_LABELS].sum() < len(text) / 2 or repeated < 0.5
    last = "".join(name_parts(name)[-1:])
    keyed = last in _KEY_WORDS and (last != "id" or names_a_code(name))
    refusal = None
    if len(labels) < 2:
        refusal = ONE_VALUE
    elif (keyed and scattered) or all(map(_UUID.fullmatch, labels[:_FEW_LABELS])):
        refusal = _IDENTIFIER
    elif repeated < 0.5:
        refusal = _FREE_TEXT
    informative = bool(len(labels) > 1 and repeated > 0.1)
    return Column(
        name=name, kind="categorical", refusal=refusal, informative=informative, labels=labels
    )
