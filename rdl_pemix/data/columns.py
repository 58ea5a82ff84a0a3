"""A fitted column: its kind, its encoding as numbers, its profile, and the values it can hold."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.data.kinds import Kind, guess_kind, to_numbers, to_strings, to_tags
from rdl_pemix.data.tables import Table
from rdl_pemix.data.text import model_dimensions
from rdl_pemix.data.times import ALWAYS, DAY, NEVER, is_text, null_mask, to_datetimes, to_seconds
from rdl_pemix.data.visibility import count_visible, dates_known_from, is_visible
from rdl_pemix.errors import check_limit, require_known, warn
from rdl_pemix.settings import InputSettings
from rdl_pemix.storage import Strict

MAX_DEVIATIONS = 10.0
SPREAD = " (spread of its fill)"  # ends the name of a column that a repair adds
CALENDAR_FIELDS = ("year", "month", "day", "weekday", "hour", "minute", "second")
DATE_PARTS = (*CALENDAR_FIELDS, "days until then")  # the last only of dates known in advance
USUAL_ROWS = 300  # the last before the cut, whose share of NULLs is the usual one
FEWEST_ROWS = 20  # from which a change can be told
_LARGEST_AMOUNT = 1e5
_KNOTS = 32
_PERIOD_ROWS = 60
_SUMMARY_ROWS = 3000
_MOST_DECIMALS = 8
_SLACK = 1e-6  # of the last decimal, for errors of floating point
_MAX_VOCABULARY = 10_000
_WORDS_IN_A_NAME = 3
_LONG_NUMBER = 1e7
_WIDE_KNEE = 1e5
_SAMPLED_RUNS = 100
_RUN_ROWS = 1000


class Profile(Strict):
    """A column as it was in the rows before a cut, to tell when it has changed."""

    rows: int = 0
    null_share: float = 0.0  # in the last of those rows
    knots: list[int] = []  # times up to the cut, which is the last
    shares: list[float] = []  # of NULLs, in all rows known before each of those
    counts: list[int] = []  # of those rows
    summaries: list[list[float]] = []  # see `period_summaries`
    magnitudes: list[float] = []  # the mean and deviation of those of its latest numbers
    novel: float = 1.0  # the share of late values that were unlike all before them
    low: float = 0.0  # the usual range of a number's scores
    high: float = 0.0


class Domain(Strict):
    """The values that could be true of a cell, for a column whose NULLs may be filled."""

    refusal: str | None = None  # why none is filled in, unless the user asks for it
    informative: bool = True  # it varies, and if it is a category, some values repeat
    stored_as: Literal["text", "number", "boolean"] = "text"  # what a vocabulary spells
    levels: list[float] = []  # a number's only values, if it is `listed`; else its range
    listed: bool = False
    decimals: int | None = None

    def nearest(self, numbers: np.ndarray) -> np.ndarray:
        """Within the observed range, and as coarse as the observed values are."""
        levels = np.array(self.levels)
        if self.listed:
            return levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, numbers)]
        rounded = numbers if self.decimals is None else numbers.round(self.decimals)
        return rounded.clip(*levels) + 0.0  # which makes -0 into 0

    def between(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest such values between two bounds. They cross if there is none."""
        levels = np.array(self.levels)
        if self.listed:
            above = np.append(levels, np.inf)[np.searchsorted(levels, low)]
            below = np.append(-np.inf, levels)[np.searchsorted(levels, high, "right")]
            return above, below
        if self.decimals is not None:
            unit = 10.0**self.decimals
            low = np.ceil(low * unit - _SLACK) / unit + 0.0
            high = np.floor(high * unit + _SLACK) / unit + 0.0
        return np.maximum(low, levels[0]), np.minimum(high, levels[-1])

    def least_step(self, numbers: np.ndarray) -> np.ndarray:
        """How far a value must lie from each of `numbers` to differ from it, as it is stored."""
        if self.precision is None:
            return 1e-6 * np.abs(np.nan_to_num(numbers)) + 1e-30  # in 32 bits
        return np.full(len(numbers), 1e3 * _SLACK / 10.0**self.precision)

    def unbounded(self) -> "Domain":
        """As precise, but with neither a range nor a list."""
        return Domain(levels=[-np.inf, np.inf], decimals=self.precision)

    @property
    def precision(self) -> int | None:
        """The decimals of its values, or None if they have many."""
        return decimals_of(np.array(self.levels)) if self.listed else self.decimals


class Column(Strict):
    """One column's kind, with the statistics that this kind needs.

    A method's `where` names the column in messages.
    """

    name: str
    kind: Kind
    mean: float = 0.0
    scale: float = 1.0
    # Values further than `knee` from `centre` grow logarithmically, before standardising.
    centre: float = 0.0
    knee: float | None = None
    incomplete: bool = False  # a number that was NULL somewhere
    vocabulary: list[str] = []  # the commonest first; all other values share one further code
    first_year: int = 1970
    median_time: int = 0
    spread: bool = False  # no column of the database, but one that a repair adds
    late: bool = False  # some date came after its row was known
    in_advance: bool = False  # its dates are known with their row, as a due date is
    dimensions: int = 0
    profile: Profile = Profile()
    domain: Domain = Domain()

    def name_of(self, code: int) -> str:
        """One of its categories, like "plan = basic"."""
        return f"{self.name} = {[*self.vocabulary, '(any rare value)'][code]}"

    def encode(self, values: pa.Array, where: str) -> np.ndarray:
        """In their own units: numbers, seconds or codes, with NaN for NULL."""
        if values.null_count == len(values):
            return np.full(len(values), np.nan)
        if self.kind == "numerical":
            return to_numbers(values, where)
        if self.kind == "timestamp":
            seconds = to_seconds(values, where)
            return np.where(seconds == NEVER, np.nan, seconds)
        codes = self.codes(values, where)
        return np.where(codes < 0, np.nan, codes)

    def scores(self, values: pa.Array, where: str) -> np.ndarray:
        """As `encode`, in float32, but with numbers standardised and clipped."""
        numbers = self.encode(values, where)
        if self.kind == "numerical":
            numbers = (_compress(numbers, self.centre, self.knee) - self.mean) / self.scale
            numbers = numbers.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        return numbers.astype(np.float32)

    def scores_in(self, table: Table, rows: np.ndarray | None = None) -> np.ndarray:
        """The `scores` of all of its cells in a table, or of those in some rows."""
        values = table.column(self.name)
        return self.scores(
            values if rows is None else values.take(rows), f"{table.name}.{self.name}"
        )

    def numbers_of(self, scores: np.ndarray) -> np.ndarray:
        """The inverse of a number's `scores`."""
        numbers = scores.astype(float) * self.scale + self.mean
        return numbers if self.knee is None else self.centre + self.knee * np.sinh(numbers)

    def amounts_of(self, scores: np.ndarray) -> np.ndarray:
        """A number's `scores` as multiples of its usual size, so that they can be added up."""
        usual = np.abs(self.numbers_of(np.array([-1.0, 1.0]))).max() or 1.0
        return (self.numbers_of(scores) / usual).clip(-_LARGEST_AMOUNT, _LARGEST_AMOUNT)

    def codes(self, values: pa.Array, where: str) -> np.ndarray:
        """Places in the vocabulary. Any other value gets the next one, and NULL gets -1."""
        strings = to_strings(values, where)
        codes = pc.index_in(strings, value_set=pa.array(self.vocabulary, pa.large_string()))
        codes = pc.if_else(strings.is_null(), -1, codes.fill_null(len(self.vocabulary)))
        return codes.to_numpy().astype(np.int64)

    def known_from(self, table: Table) -> np.ndarray:
        """When each of its dates in a `table` may be read."""
        if self.in_advance:
            return np.full(len(table), ALWAYS)
        return dates_known_from(table, self.name)

    def date_fields(self, values: pa.Array, where: str) -> np.ndarray:
        """[cells, 7] as `calendar` gives them, with -1 for NULL."""
        seconds = to_seconds(values, where)
        null = seconds == NEVER
        return np.where(null[:, None], -1, calendar(np.where(null, 0, seconds)))


def fit_columns(
    table: Table,
    cut: int,
    kinds: Mapping[str, Kind],
    settings: InputSettings,
    in_advance: Collection[str] = (),
) -> list[Column]:
    """Describe each feature column from the rows known before `cut`.

    `kinds` overrides guesses, and `in_advance` has each TABLE.COLUMN of dates that need no hiding.
    """
    known = is_visible(table.known_from, cut)
    oldest_first = table.known_before(cut)
    columns = []
    for name in table.feature_columns:
        where = f"{table.name}.{name}"
        kind, values = _kind_and_values(table, name, known, kinds.get(name), settings)
        late = False
        is_in_advance = kind == "timestamp" and where in in_advance
        if kind == "timestamp" and not is_in_advance:
            dates = to_seconds(values, where)
            if settings.hide_future_dates:
                values = values.filter(is_visible(dates, cut))
            dates[~is_visible(dates, cut if settings.hide_future_dates else NEVER)] = ALWAYS
            late = bool((dates > table.known_from[is_visible(table.known_from, cut)]).any())
        statistics = _statistics(kind, values, where, settings)
        column = Column(name=name, kind=kind, late=late, in_advance=is_in_advance, **statistics)
        if len(oldest_first) and kind != "ignore" and name != table.spec.time_col:
            column.profile = _profile(table, column, oldest_first, cut)
        columns.append(column)
    return columns


def _kind_and_values(
    table: Table, name: str, known: np.ndarray, kind: Kind | None, settings: InputSettings
) -> tuple[Kind, pa.Array]:
    """The `known` cells. Of long free text only a sample: no statistic needs a copy of it all."""
    values = table.column(name)
    if is_text(values.type) and known.sum() > _SAMPLED_RUNS * _RUN_ROWS:
        runs = np.array_split(np.flatnonzero(known & ~null_mask(values)), _SAMPLED_RUNS)
        sample = values.take(np.concatenate([run[:_RUN_ROWS] for run in runs]))
        sampled_kind = kind or _choose_kind(table, name, sample, settings)
        if sampled_kind in ("text", "ignore"):
            return sampled_kind, sample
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
        statistics = _number_statistics(numbers[~null], settings.compress_tails)
        return statistics | {"incomplete": bool(null.any())}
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
    counts = commonest_first(strings)
    check_limit("categories", len(counts), where)
    return counts.filter(pc.field("counts") > 1)["values"][:_MAX_VOCABULARY].to_pylist()


def _profile(table: Table, column: Column, rows: np.ndarray, cut: int) -> Profile:
    """`rows` are those known before `cut`, oldest first."""
    has_scores = column.kind in ("numerical", "categorical")
    scores = column.scores_in(table)[rows] if has_scores else np.empty(0)
    nulls = np.isnan(scores) if has_scores else null_mask(table.column(column.name))[rows]
    times = table.known_from[rows]
    knots = period_knots(times, cut)
    profile = Profile(
        rows=len(rows),
        null_share=nulls[-USUAL_ROWS:].mean(),
        knots=knots.tolist(),
        shares=null_shares_before(times, nulls, knots).tolist(),
        counts=count_visible(times, knots).tolist(),
    )
    if has_scores:
        profile.summaries = period_summaries(column, times, scores, knots).tolist()
    scores = scores[~np.isnan(scores)]
    if len(scores) < FEWEST_ROWS:
        return profile
    # A year, or an id, leaves its past behind all the time. That is no drift.
    older, newer = np.split(scores, [len(scores) * 2 // 3])
    if column.kind == "numerical":
        profile.low, profile.high = np.quantile(scores, [0.01, 0.99]).tolist()
        latest = table.column(column.name).take(rows[~nulls][-_SUMMARY_ROWS:])
        if len(sizes := magnitudes(column.encode(latest, column.name))) >= FEWEST_ROWS:
            profile.magnitudes = np.round([sizes.mean(), sizes.std()], 2).tolist()
        low, high = np.quantile(older, [0.01, 0.99])
        novel = (newer < low) | (newer > high)
    else:
        novel = ~np.isin(newer, older) | (newer == len(column.vocabulary))
    profile.novel = float(novel.mean())
    return profile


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


def flags(codes: np.ndarray, code: int) -> np.ndarray:
    """1 where `codes` are that one, NaN where they are NaN, and 0 elsewhere."""
    return np.where(np.isnan(codes), np.nan, codes == code)


def decimals_of(numbers: np.ndarray) -> int | None:
    """The fewest with which all `numbers` can be written, or None if that takes many."""
    return next((d for d in range(_MOST_DECIMALS + 1) if (numbers.round(d) == numbers).all()), None)


def period_knots(times: np.ndarray, cut: int) -> np.ndarray:
    """The ends of some periods with about equal shares of the sorted `times` before a `cut`."""
    return np.append(np.unique(times[:: max(len(times) // _KNOTS + 1, _PERIOD_ROWS)]) + 1, cut)


def period_summaries(
    column: Column, times: np.ndarray, scores: np.ndarray, knots: np.ndarray
) -> np.ndarray:
    """[periods, 2]: the mean of the `scores` in each, and the share of the commonest.

    Both are coarse, and 0 for few cells, so that they give no row's value away.
    """
    summaries = np.zeros((len(knots), 2))
    for summary, part in zip(
        summaries, np.split(scores, count_visible(times, knots)), strict=False
    ):
        cells = part[~np.isnan(part)]
        cells = cells[:: len(cells) // _SUMMARY_ROWS + 1]
        if len(cells) >= FEWEST_ROWS:
            values = cells if column.kind == "numerical" else cells == len(column.vocabulary)
            summary[:] = values.mean(), np.unique(cells, return_counts=True)[1].max() / len(cells)
    return summaries.round(2)


def magnitudes(numbers: np.ndarray) -> np.ndarray:
    """The logarithm of the size of each that is not 0. A change of unit shifts all alike."""
    return np.log(np.abs(numbers[numbers != 0]))


def null_shares_before(times: np.ndarray, nulls: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The share of `nulls` among the rows before each knot. The rows' `times` are sorted."""
    counts = count_visible(times, knots)
    return np.append(0, nulls.cumsum())[counts] / counts.clip(1)


def commonest_first(strings: pa.Array) -> pa.Table:
    """The distinct `values` that are not NULL, with their `counts`."""
    counts = pa.Table.from_struct_array(strings.drop_null().value_counts())
    return counts.sort_by([("counts", "descending"), ("values", "ascending")])


def calendar(seconds: np.ndarray) -> np.ndarray:
    """PyTorch Frame's seven fields: year, then month, day, weekday, hour, minute, second from 0."""
    months = to_datetimes(seconds).astype("datetime64[M]")
    month = months.astype(np.int64)
    day = seconds // DAY
    first_day = months.astype("datetime64[D]").astype(np.int64)
    date = [1970 + month // 12, month % 12, day - first_day, (day + 3) % 7]
    return np.stack([*date, seconds // 3600 % 24, seconds // 60 % 60, seconds % 60], 1)
