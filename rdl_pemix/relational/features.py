"""Column statistics fitted before the validation cut, and the TensorFrames that they yield."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch_frame import TensorFrame, stype
from torch_frame.data import MultiEmbeddingTensor, MultiNestedTensor, StatType

from rdl_pemix.database.columns import Kind, guess_kind, to_numbers, to_strings, to_tags
from rdl_pemix.database.limits import check_limit
from rdl_pemix.database.manifests import Strict
from rdl_pemix.database.tables import Table
from rdl_pemix.database.times import DAY, NEVER, null_mask, to_datetimes, to_seconds
from rdl_pemix.errors import require_known, warn
from rdl_pemix.nn.encoders import MAX_DEVIATIONS
from rdl_pemix.relational.mapped import new_array
from rdl_pemix.relational.settings import Settings
from rdl_pemix.relational.text import embed_texts, model_dimensions

_MAX_VOCABULARY = 10_000
_WORDS_IN_A_NAME = 3
_TEXTS_AT_ONCE = 50_000
_STYPES = {
    "numerical": stype.numerical,
    "categorical": stype.categorical,
    "multicategorical": stype.multicategorical,
    "timestamp": stype.timestamp,
    "text": stype.embedding,
}
_CONSTANT = "__constant__"  # stands in for the features of a table that has none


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
    dimensions: int = 0


class FrameSchema(NamedTuple):
    """What PyTorch Frame's models are built from."""

    names: dict[stype, list[str]]
    statistics: dict[str, dict[StatType, Any]]


def fit_columns(
    table: Table, cut: int, kinds: Mapping[str, Kind], settings: Settings
) -> list[Column]:
    """Describe each feature column from the rows known before `cut`. `kinds` overrides guesses."""
    known = pa.array(table.known_from < cut)
    columns = []
    for name in table.feature_columns:
        where = f"{table.name}.{name}"
        values = table.column(name).filter(known)
        kind = kinds.get(name) or _choose_kind(table, name, values, settings)
        columns.append(Column(name=name, kind=kind, **_statistics(kind, values, where, settings)))
    return columns


def _choose_kind(table: Table, name: str, values: pa.Array, settings: Settings) -> Kind:
    if name == table.spec.time_col:
        return "timestamp" if settings.use_calendar else "ignore"
    kind = guess_kind(name, values, f"{table.name}.{name}")
    if kind == "text" and not settings.use_names:
        words = pc.count_substring_regex(values, r"\S+")
        length = pc.utf8_length(values)  # scripts without spaces have few words but long values
        if pc.mean(words).as_py() < _WORDS_IN_A_NAME and pc.mean(length).as_py() < 30:
            return "ignore"
    return kind


def _statistics(kind: Kind, values: pa.Array, where: str, settings: Settings) -> dict[str, Any]:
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
            year = _calendar(seconds[:1])[0, 0]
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
    centre, knee = 0.0, None
    if compress_tails:
        centre = np.median(numbers)
        knee = 2 * np.median(np.abs(numbers - centre)[numbers != centre])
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


def _by_stype(columns: list[Column]) -> dict[stype, list[Column]]:
    groups = {_STYPES[kind]: [c for c in columns if c.kind == kind] for kind in _STYPES}
    return {kind: group for kind, group in groups.items() if group}


def frame_schema(columns: list[Column]) -> FrameSchema:
    groups = _by_stype(columns) or {stype.numerical: [Column(name=_CONSTANT, kind="numerical")]}
    statistics = {}
    for column in (column for group in groups.values() for column in group):
        codes = list(range(len(column.vocabulary) + 1))
        statistics[column.name] = {
            StatType.MEAN: 0.0,  # frames hold numbers that are already standardised
            StatType.STD: 1.0,
            StatType.COUNT: (codes, codes),
            StatType.MULTI_COUNT: (codes, codes),
            StatType.YEAR_RANGE: [column.first_year, column.first_year],
            StatType.MEDIAN_TIME: torch.from_numpy(_calendar(np.array([column.median_time]))[0]),
            StatType.EMB_DIM: column.dimensions,
        }
    names = {kind: [column.name for column in group] for kind, group in groups.items()}
    return FrameSchema(names, statistics)


def make_frame(table: Table, columns: list[Column], text_model: str | None) -> TensorFrame:
    """Encode every row. A NULL is NaN in numbers and text, and -1 in codes and timestamps."""
    features: dict[stype, Any] = {}
    for kind, group in _by_stype(columns).items():
        for column in group:
            require_known(column.name, table.data.column_names, "column", f"Table {table.name!r}")
        inputs = [(c, table.column(c.name), f"{table.name}.{c.name}") for c in group]
        if kind == stype.embedding:
            offsets = torch.tensor([0, *(column.dimensions for column in group)]).cumsum(0)
            vectors = new_array((len(table), int(offsets[-1])), np.float32)
            for (_, values, where), part in zip(
                inputs, np.split(vectors, offsets[1:-1].tolist(), 1), strict=True
            ):
                _embed(to_strings(values, where), text_model, part)
            cells = torch.from_numpy(vectors)
            features[kind] = MultiEmbeddingTensor(len(table), len(group), cells, offsets)
        elif kind == stype.multicategorical:
            features[kind] = _nest([_tags(*args) for args in inputs], len(table))
        else:
            encode = {
                stype.numerical: number_scores,
                stype.categorical: category_codes,
                stype.timestamp: _dates,
            }
            first = encode[kind](*inputs[0])
            stacked = new_array((len(table), len(group), *first.shape[1:]), first.dtype)
            for j, args in enumerate(inputs):
                stacked[:, j] = encode[kind](*args) if j else first
            features[kind] = torch.from_numpy(stacked)
    features = features or {stype.numerical: torch.ones(len(table), 1)}
    return TensorFrame(features, frame_schema(columns).names)


def number_scores(column: Column, values: pa.Array, where: str) -> np.ndarray:
    numbers = to_numbers(values, where)
    if unusable := (np.isnan(numbers) & ~null_mask(values)).sum():
        warn(f"{where} is infinite or beyond 3.4e38 in {unusable:,} rows. They are read as NULL.")
    scores = (_compress(numbers, column.centre, column.knee) - column.mean) / column.scale
    return scores.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS).astype(np.float32)


def category_codes(column: Column, values: pa.Array, where: str) -> np.ndarray:
    strings = to_strings(values, where)
    codes = pc.index_in(strings, value_set=pa.array(column.vocabulary, pa.large_string()))
    codes = pc.if_else(strings.is_null(), -1, codes.fill_null(len(column.vocabulary)))
    return codes.to_numpy().astype(np.int64)


def _dates(column: Column, values: pa.Array, where: str) -> np.ndarray:
    seconds = to_seconds(values, where)
    null = seconds == NEVER
    return np.where(null[:, None], -1, _calendar(np.where(null, 0, seconds)))


def _calendar(seconds: np.ndarray) -> np.ndarray:
    """PyTorch Frame's seven fields: year, then month, day, weekday, hour, minute, second from 0."""
    months = to_datetimes(seconds).astype("datetime64[M]")
    month, day = months.astype(np.int64), seconds // DAY
    first_day = months.astype("datetime64[D]").astype(np.int64)
    date = [1970 + month // 12, month % 12, day - first_day, (day + 3) % 7]
    return np.stack([*date, seconds // 3600 % 24, seconds // 60 % 60, seconds % 60], 1)


def _embed(texts: pa.Array, model: str | None, out: np.ndarray) -> None:
    null = np.full((1, out.shape[1]), np.nan, np.float32)
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        distinct = texts[start : start + _TEXTS_AT_ONCE].dictionary_encode()
        vectors = np.concatenate(
            [embed_texts(distinct.dictionary.to_pylist(), model, out.shape[1]), null]
        )
        out[start : start + _TEXTS_AT_ONCE] = vectors[distinct.indices.fill_null(-1).to_numpy()]


def _tags(column: Column, values: pa.Array, where: str) -> tuple[np.ndarray, np.ndarray]:
    rows, tags = to_tags(values, where)
    nulls = np.flatnonzero(null_mask(values))
    codes = np.concatenate([category_codes(column, tags, where), np.full(len(nulls), -1)])
    return np.concatenate([rows, nulls]), codes


def _nest(columns: list[tuple[np.ndarray, np.ndarray]], rows: int) -> MultiNestedTensor:
    cells = np.concatenate([at * len(columns) + j for j, (at, _) in enumerate(columns)])
    codes = np.concatenate([codes for _, codes in columns])[np.argsort(cells, kind="stable")]
    offsets = np.append(0, np.bincount(cells, minlength=rows * len(columns)).cumsum())
    return MultiNestedTensor(rows, len(columns), torch.from_numpy(codes), torch.from_numpy(offsets))
