"""One conversion for every time: whole seconds since 1970, in UTC."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.errors import InputError

# Far beyond any date, yet safe to subtract from one.
NEVER = 2**61
ALWAYS = -NEVER
DAY = 86_400
PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_moment(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def to_timestamps(values: pa.Array, where: str) -> pa.Array:
    """Timestamps of any unit or zone, dates or ISO 8601 text, as naive UTC microseconds."""
    if null_mask(values).all():  # pandas stores an empty column as floats
        return pa.nulls(len(values), pa.timestamp("us"))
    if is_text(values.type):
        text = values.to_pandas()
        parsed = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        unread = text[text.notna() & (parsed.isna() | ~text.str.match(r"\s*\d{4}-\d\d-\d\d"))]
        if len(unread):
            raise InputError(
                f"{where} holds {unread.iloc[0]!r}, which is not an ISO 8601 date. "
                "Store it as a timestamp, or as text like 2023-01-31 10:30:00."
            )
        values = pa.array(parsed)
    elif not is_moment(values.type):
        raise InputError(
            f"{where} has type {values.type}, with values like {values.drop_null()[0].as_py()!r}, "
            "which could mean several dates. Store it as a timestamp, a date or ISO 8601 text."
        )
    if pa.types.is_timestamp(values.type) and values.type.unit == "ns":
        values = pc.floor_temporal(values.cast(pa.timestamp("ns")), unit="microsecond")
    return values.cast(pa.timestamp("us"), safe=False)


def to_seconds(values: pa.Array, where: str) -> np.ndarray:
    """Like `to_timestamps`, floored to seconds. A NULL becomes NEVER."""
    micros = to_timestamps(values, where).cast(pa.int64())
    seconds = micros.fill_null(0).to_numpy() // 1_000_000
    return np.where(null_mask(micros), NEVER, seconds)


def null_mask(values: pa.Array) -> np.ndarray:
    """True for each of `values` that is NULL or NaN."""
    return values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)


def parse_moment(value: str | date, where: str) -> int:
    """One date or ISO 8601 string in seconds.

    >>> parse_moment("1970-01-02T01:00:00+01:00", "--at")
    86400
    """
    text = value if isinstance(value, str) else value.isoformat()
    return int(to_seconds(pa.array([text]), where)[0])


def to_datetimes(seconds: np.ndarray) -> np.ndarray:
    return np.asarray(seconds).astype("datetime64[s]")


def format_moment(seconds: int) -> str:
    """Seconds since 1970 as a date, with the time of day unless that is midnight."""
    return str(np.datetime64(int(seconds), "s")).replace("T", " ").removesuffix(" 00:00:00")
