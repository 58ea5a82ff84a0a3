"""A saved model: model.json beside model.safetensors. Nothing is pickled, and no code is named
for import."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from safetensors import SafetensorError
from safetensors.numpy import load, save

from rdl_pemix.access import Access
from rdl_pemix.data.manifests import validated
from rdl_pemix.data.personal import digests
from rdl_pemix.errors import InputError
from rdl_pemix.features.positions import key_matrix
from rdl_pemix.models.estimators.protocol import State
from rdl_pemix.models.spec import FORMAT_VERSION, ModelSpec
from rdl_pemix.outputs import MODEL_MARKER, staged

_ARRAYS = "model.safetensors"
_RENAMED_SINCE_1 = {"backbone.rows.": "rows.tables.", "backbone.ages.": "rows.ages."}


def write_model(
    path: str | Path, overwrite: bool, spec: ModelSpec, state: State, access: Access
) -> None:
    """The state's arrays go to the safetensors file, and its other values to the JSON."""
    arrays = {n: np.array(v, order="C") for n, v in state.items() if isinstance(v, np.ndarray)}
    content = spec.model_dump(mode="json") | {
        "features": [f.model_dump() for f in spec.basis.features]
    }
    content["state"] = {name: value for name, value in state.items() if name not in arrays}
    content["sha256"] = hashlib.sha256(packed := save(arrays)).hexdigest()
    with staged(path, overwrite, MODEL_MARKER, access) as draft:
        text = json.dumps(content, indent=1, ensure_ascii=False)
        (draft / MODEL_MARKER).write_text(text, encoding="utf-8")
        (draft / _ARRAYS).write_bytes(packed)


def read_model(path: str | Path) -> tuple[ModelSpec, State]:
    """What `write_model` was given, in today's format whichever release wrote it."""
    folder = Path(path).expanduser()
    try:
        content = json.loads((folder / MODEL_MARKER).read_bytes())
        arrays = load(packed := (folder / _ARRAYS).read_bytes())
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(
            f"{path} is not a whole model ({error}). Pass the folder that `train --out` wrote."
        ) from error
    version = content.get("format_version") if isinstance(content, dict) else None
    if version == 1:
        content, arrays = _from_format_1(content, arrays)
        whole = not any(np.isnan(array).any() for array in arrays.values())  # it has no checksum
    elif version in (2, FORMAT_VERSION):
        whole = content.pop("sha256", None) == hashlib.sha256(packed).hexdigest()
    else:
        raise InputError(
            f"{path} has model format {version}, and this release of rdl-pemix reads formats up "
            f"to {FORMAT_VERSION}. Upgrade rdl-pemix."
        )
    if not whole:
        raise InputError(f"{folder / _ARRAYS} is damaged. Copy the model again, or retrain it.")
    state = content.pop("state", {}) | arrays
    if version != FORMAT_VERSION:
        content["format_version"] = FORMAT_VERSION
        state = _from_format_2(content.get("method"), state)
    return validated(ModelSpec, content, str(folder / MODEL_MARKER)), state


def _from_format_1(content: dict[str, Any], arrays: State) -> tuple[dict[str, Any], State]:
    """Every model was a network then, and its row encoders were part of its backbone."""
    for width in ("aggregate_width", "pair_width"):
        content.pop(width, None)
    content |= {"state": {"members": content.pop("members", 0)}}
    for old, new in _RENAMED_SINCE_1.items():
        arrays = {
            re.sub(rf"^(\d+\.){re.escape(old)}", rf"\1{new}", n): a for n, a in arrays.items()
        }
    return content, arrays


def _from_format_2(method: str | None, state: State) -> State:
    """The keys of positions and the ids of popular items were in plain text then."""
    state = dict(state)
    for name, keys in state.items():
        if re.match(r"(network/|repair/)?positions/keys/", name):
            plain = [row.tobytes().rstrip(b"\0") for row in keys]
            state[name] = key_matrix(digests(pa.array(plain, pa.large_binary())))
    if method == "constant" and "popular" in state:
        state["popular"] = digests(pa.array(state["popular"], pa.large_string())).to_pylist()
    return state
