"""Text to vectors: hashed words, or a sentence-transformers model."""

from functools import cache
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer

from rdl_pemix.errors import InputError


def embed_texts(texts: list[str], model: str | None, dimensions: int) -> np.ndarray:
    if not texts:
        return np.empty((0, dimensions), np.float32)
    if model is None:
        return HashingVectorizer(n_features=dimensions, dtype=np.float32).transform(texts).toarray()
    return _load(model).encode(texts, batch_size=128, show_progress_bar=False).astype(np.float32)


def model_dimensions(model: str) -> int:
    return len(_load(model).encode([""], show_progress_bar=False)[0])


@cache
def _load(model: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise InputError(
            f"The text model {model!r} needs sentence-transformers. Install this package's "
            "'text' extra: pip install '.[text]' in its folder."
        ) from error
    try:
        return SentenceTransformer(model)
    except Exception as error:  # the Hub client raises its HTTP library's errors as well
        raise InputError(
            f"Cannot load the text model {model!r} ({type(error).__name__}). Check the name and "
            "the connection to the Hugging Face Hub, or pass a folder that holds the model."
        ) from error
