"""Text to vectors: hashed words, or a sentence-transformers model."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.cache import cached
from rdl_pemix.data.times import null_mask
from rdl_pemix.errors import InputError, require_extra
from rdl_pemix.mapped import in_slices, joined

_TEXTS_AT_ONCE = 200_000
_ROWS_AT_ONCE = 1000
# A folder may hold another model by now, or one that cuts long texts elsewhere.
_PROBES = ["A short sentence.", " ".join(map(str, range(2000)))]


class TextVectors:
    """The vectors of some `texts`, from the named `model` or, without one, from hashed words.

    A hashed text is kept as two bytes a word, and becomes a vector only when it is read.
    """

    def __init__(self, texts: pa.Array, model: str | None, dimensions: int) -> None:
        self.dimensions = dimensions
        self._hashed = model is None

        def content() -> list[Any]:
            return [texts, f"{model} {dimensions}", _probed(model) if model else ""]

        def compute() -> pa.Table:
            if model is not None:
                return _lists(texts, partial(_model_numbers, model), np.dtype(np.float32))
            return _lists(texts, partial(_word_codes, dimensions), _code_type(dimensions))

        table = cached("text", content, compute) if len(texts) else compute()
        self._lists = table["text"].chunk(0)

    def read(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Fill `out`, [rows, dimensions], with the vectors of `rows`. A NULL's is NaN."""
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            batch = slice(start, start + _ROWS_AT_ONCE)
            lists = self._lists.take(rows[batch])
            values = lists.values.to_numpy()
            null = null_mask(lists)
            if self._hashed:
                out[batch] = _unit_counts(values, np.diff(lists.offsets), self.dimensions)
            else:
                out[batch][~null] = values.reshape(-1, self.dimensions)
            out[batch][null] = np.nan


def model_dimensions(model: str) -> int:
    """The width of the model's vectors."""
    return _encode(model, [""]).shape[1]


def _lists(
    texts: pa.Array, convert: Callable[[pa.Array], tuple[np.ndarray, np.ndarray]], dtype: np.dtype
) -> pa.Table:
    """A list for each text. `convert` gives some texts' entries in a row, and how many each has."""
    lengths = [np.zeros(1, np.int64)]

    def entries() -> Iterator[np.ndarray]:
        for values, counts in map(convert, in_slices(texts, _TEXTS_AT_ONCE)):
            lengths.append(counts)
            yield values

    values = joined(entries(), dtype)
    offsets = np.concatenate(lengths).cumsum()
    return pa.table({"text": pa.LargeListArray.from_arrays(offsets, values, mask=texts.is_null())})


def _code_type(dimensions: int) -> np.dtype:
    return np.min_scalar_type(2 * dimensions)


def _word_codes(dimensions: int, texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """For each word, twice its place in the vector, plus 1 if it counts negatively there.

    No word holds a space, so each distinct piece between spaces is hashed only once.
    """
    from sklearn.feature_extraction.text import HashingVectorizer

    pieces = pc.ascii_split_whitespace(texts.fill_null(""))
    distinct = pieces.values.dictionary_encode()
    counts = HashingVectorizer(n_features=dimensions, norm=None, dtype=np.int64).transform(
        distinct.dictionary.to_pylist()
    )
    repeats = np.abs(counts.data)
    codes = np.repeat(2 * counts.indices + (counts.data < 0), repeats)
    codes = codes.astype(_code_type(dimensions))
    ends = np.append(0, repeats.cumsum())[counts.indptr]
    piece_codes = pa.LargeListArray.from_arrays(ends, codes).take(distinct.indices)
    return piece_codes.values.to_numpy(), np.diff(piece_codes.offsets.take(pieces.offsets))


def _unit_counts(codes: np.ndarray, lengths: np.ndarray, dimensions: int) -> np.ndarray:
    cells = np.repeat(np.arange(len(lengths)) * dimensions, lengths) + (codes >> 1)
    counts = np.bincount(cells, 1.0 - 2.0 * (codes & 1), len(lengths) * dimensions)
    counts = counts.reshape(-1, dimensions)
    return counts / np.sqrt(np.einsum("ij,ij->i", counts, counts)).clip(1)[:, None]


def _model_numbers(model: str, texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    distinct = texts.drop_null().dictionary_encode()
    vectors = _encode(model, distinct.dictionary.to_pylist() or [""])
    return vectors[distinct.indices.to_numpy()].ravel(), ~null_mask(texts) * vectors.shape[1]


def _encode(model: str, texts: list[str]) -> np.ndarray:
    return _load(model).encode(texts, batch_size=128, show_progress_bar=False).astype(np.float32)


@cache
def _probed(model: str) -> np.ndarray:
    return _encode(model, _PROBES)


@cache
def _load(model: str) -> Any:
    require_extra("sentence_transformers", "text", f"The text model {model!r}")
    # It may have been installed without our extra, and a saved model can name any folder.
    installed = version("sentence-transformers")
    if int(installed.split(".")[0]) < 6:
        raise InputError(
            f"sentence-transformers {installed} would run any code in the folder of {model!r}. "
            "Upgrade it to 6 or later."
        )
    from sentence_transformers import SentenceTransformer

    try:
        return SentenceTransformer(model, trust_remote_code=False)
    except Exception as error:  # the Hub client raises its HTTP library's errors as well
        raise InputError(
            f"Cannot load the text model {model!r} ({type(error).__name__}). Check the name and "
            "the connection to the Hugging Face Hub, or pass a folder that holds the model."
        ) from error
