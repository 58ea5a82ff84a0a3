"""Text to vectors: hashed words, or a sentence-transformers model."""

from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer

from rdl_pemix.errors import InputError, require_extra


def embed_texts(texts: list[str], model: str | None, dimensions: int) -> np.ndarray:
    """[texts, dimensions] from the named model or, without one, from hashed words."""
    if not texts:
        return np.empty((0, dimensions), np.float32)
    if model is None:
        return HashingVectorizer(n_features=dimensions, dtype=np.float32).transform(texts).toarray()
    return _load(model).encode(texts, batch_size=128, show_progress_bar=False).astype(np.float32)


def model_dimensions(model: str) -> int:
    """The width of the model's vectors."""
    return len(_load(model).encode([""], show_progress_bar=False)[0])


@cache
def _load(model: str) -> Any:
    require_extra("sentence_transformers", "text", f"The text model {model!r}")
    # It may have been installed without our extra, and a saved model can name any folder.
    if int((installed := version("sentence-transformers")).split(".")[0]) < 6:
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
