"""Column statistics fitted before the validation cut, and the numbers that they make of cells."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.data.kinds import Kind, guess_kind, to_numbers, to_strings, to_tags
from rdl_pemix.data.manifests import Strict
from rdl_pemix.data.tables import Table
from rdl_pemix.data.text import model_dimensions
from rdl_pemix.data.times import ALWAYS, DAY, NEVER, is_text, null_mask, to_datetimes, to_seconds
from rdl_pemix.data.visibility import is_visible
from rdl_pemix.errors import check_limit, require_known, warn
from rdl_pemix.settings import InputSettings

MAX_DEVIATIONS = 10.0
SPREAD = " (spread of its fill)"  # ends the name of a column that a repair adds
CALENDAR_FIELDS = ("year", "month", "day", "weekday", "hour", "minute", "second")
_MAX_VOCABULARY = 10_000
_WORDS_IN_A_NAME = 3
_LONG_NUMBER = 1e7
_WIDE_KNEE = 1e5
_SAMPLED_RUNS = 100
_RUN_ROWS = 1000


class Column(Strict):
    """One column's kind, with the statistics that this kind needs."""

    name: str
    kind: Kind
    mean: float = 0.0
    scale: float = 1.0
    # Values further than `knee` from `centre` grow logarithmically, before standardising.
    centre: float = 0.0
    knee: float | None = None
    incomplete: bool = False  # a number that was NULL somewhere
    vocabulary: list[str] = []  # rare and unseen values share one further code
    first_year: int = 1970
    median_time: int = 0
    spread: bool = False  # no column of the database, but one that a repair adds
    late: bool = False  # some date came after its row was known
    dimensions: int = 0

    def name_of(self, code: int) -> str:
        """One of its categories, like "plan = basic"."""
        return f"{self.name} = {[*self.vocabulary, '(any rare value)'][code]}"


def fit_columns(
    table: Table, cut: int, kinds: Mapping[str, Kind], settings: InputSettings
) -> list[Column]:
    """Describe each feature column from the rows known before `cut`. `kinds` overrides guesses."""
    known = is_visible(table.known_from, cut)
    columns = []
    for name in table.feature_columns:
        where = f"{table.name}.{name}"
        kind, values = _kind_and_values(table, name, known, kinds.get(name), settings)
        late = False
        if kind == "timestamp":
            dates = to_seconds(values, where)
            if settings.hide_future_dates:
                values = values.filter(is_visible(dates, cut))
            dates[~is_visible(dates, cut if settings.hide_future_dates else NEVER)] = ALWAYS
            late = bool((dates > table.known_from[is_visible(table.known_from, cut)]).any())
        statistics = _statistics(kind, values, where, settings)
        columns.append(Column(name=name, kind=kind, late=late, **statistics))
    return columns


def _kind_and_values(
    table: Table, name: str, known: np.ndarray, kind: Kind | None, settings: InputSettings
) -> tuple[Kind, pa.Array]:
    """The `known` cells. Of long free text only a sample: no statistic needs a copy of it all."""
    values = table.column(name)
    if is_text(values.type) and known.sum() > _SAMPLED_RUNS * _RUN_ROWS:
        runs = np.array_split(np.flatnonzero(known & ~null_mask(values)), _SAMPLED_RUNS)
        sample = values.take(np.concatenate([run[:_RUN_ROWS] for run in runs]))
        if (found := kind or _choose_kind(table, name, sample, settings)) in ("text", "ignore"):
            return found, sample
    values = values.filter(known)
    return kind or _choose_kind(table, name, values, settings), values


def _choose_kind(table: Table, name: str, values: pa.Array, settings: InputSettings) -> Kind:
    if name == table.spec.time_col:
        return "timestamp" if settings.use_calendar else "ignore"
    kind = guess_kind(name, values, f"{table.name}.{name}")
    if kind == "text" and not settings.use_names:
        words = pc.count_substring_regex(values, r"\S+")
        length = pc.utf8_length(values)  # scripts without spaces have few words but long values
        if pc.mean(words).as_py() < _WORDS_IN_A_NAME and pc.mean(length).as_py() < 30:
            return "ignore"
    return kind


def _statistics(
    kind: Kind, values: pa.Array, where: str, settings: InputSettings
) -> dict[str, Any]:
    if kind == "numerical":
        numbers = to_numbers(values, where)
        null = np.isnan(numbers)
        found = _number_statistics(numbers[~null], settings.compress_tails)
        return found | {"incomplete": bool(null.any())}
    if kind == "categorical":
        return {"vocabulary": _vocabulary(to_strings(values, where), where)}
    if kind == "multicategorical":
        return {"vocabulary": _vocabulary(to_tags(values, where)[1], where)}
    if kind == "timestamp":
        seconds = np.sort(to_seconds(values.drop_null(), where))
        if len(seconds := seconds[seconds != NEVER]):
            year = calendar(seconds[:1])[0, 0]
            return {"first_year": int(year), "median_time": int(seconds[len(seconds) // 2])}
    if kind == "text":
        model = settings.text_model
        return {"dimensions": model_dimensions(model) if model else settings.text_dimensions}
    return {}


def _number_statistics(numbers: np.ndarray, compress_tails: bool) -> dict[str, Any]:
    if not len(numbers):
        return {}
    if numbers.min() == numbers.max():
        return {"mean": numbers[0]}
    centre = 0.0
    knee = None
    if compress_tails:
        centre = np.median(numbers)
        knee = 2 * np.median(np.abs(numbers - centre)[numbers != centre])
        # The median of telephone numbers is someone's.
        if centre >= _LONG_NUMBER and knee >= _WIDE_KNEE:
            centre = round(centre, 3 - int(np.log10(knee)))
        numbers = _compress(numbers, centre, knee)
    return {"centre": centre, "knee": knee, "mean": numbers.mean(), "scale": numbers.std() or 1.0}


def _compress(numbers: np.ndarray, centre: float, knee: float | None) -> np.ndarray:
    return numbers if knee is None else np.arcsinh((numbers - centre) / knee)


def _vocabulary(strings: pa.Array, where: str) -> list[str]:
    """Values seen twice or more, commonest first. The rest train the code of unseen values."""
    counts = pa.Table.from_struct_array(strings.drop_null().value_counts())
    check_limit("categories", len(counts), where)
    counts = counts.filter(pc.field("counts") > 1)
    ordered = counts.sort_by([("counts", "descending"), ("values", "ascending")])
    return ordered["values"][:_MAX_VOCABULARY].to_pylist()


def check_columns(table: Table, columns: list[Column]) -> None:
    """Refuse a table whose cells cannot be read as `columns` says, and warn of unusable numbers."""
    for column in (c for c in columns if c.kind != "ignore" and not c.spread):
        require_known(column.name, table.data.column_names, "column", f"Table {table.name!r}")
        values = table.column(column.name)
        where = f"{table.name}.{column.name}"
        if column.kind != "numerical":
            read = {"timestamp": to_seconds, "multicategorical": to_tags}
            read.get(column.kind, to_strings)(values, where)
        elif lost := (np.isnan(to_numbers(values, where)) & ~null_mask(values)).sum():
            warn(f"{where} is infinite or beyond 3.4e38 in {lost:,} rows. They are read as NULL.")


def number_scores(column: Column, values: pa.Array, where: str) -> np.ndarray:
    """Standardised and clipped, with NaN for NULL."""
    numbers = to_numbers(values, where)
    scores = (_compress(numbers, column.centre, column.knee) - column.mean) / column.scale
    return scores.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS).astype(np.float32)


def numbers_of_scores(column: Column, scores: np.ndarray) -> np.ndarray:
    """The inverse of `number_scores`."""
    numbers = scores.astype(float) * column.scale + column.mean
    return numbers if column.knee is None else column.centre + column.knee * np.sinh(numbers)


def category_codes(column: Column, values: pa.Array, where: str) -> np.ndarray:
    """Places in the vocabulary. Any other value gets the next one, and NULL gets -1."""
    strings = to_strings(values, where)
    codes = pc.index_in(strings, value_set=pa.array(column.vocabulary, pa.large_string()))
    codes = pc.if_else(strings.is_null(), -1, codes.fill_null(len(column.vocabulary)))
    return codes.to_numpy().astype(np.int64)


def date_fields(column: Column, values: pa.Array, where: str) -> np.ndarray:
    """[cells, 7] as `calendar` gives them, with -1 for NULL."""
    seconds = to_seconds(values, where)
    null = seconds == NEVER
    return np.where(null[:, None], -1, calendar(np.where(null, 0, seconds)))


def calendar(seconds: np.ndarray) -> np.ndarray:
    """PyTorch Frame's seven fields: year, then month, day, weekday, hour, minute, second from 0."""
    months = to_datetimes(seconds).astype("datetime64[M]")
    month = months.astype(np.int64)
    day = seconds // DAY
    first_day = months.astype("datetime64[D]").astype(np.int64)
    date = [1970 + month // 12, month % 12, day - first_day, (day + 3) % 7]
    return np.stack([*date, seconds // 3600 % 24, seconds // 60 % 60, seconds % 60], 1)
