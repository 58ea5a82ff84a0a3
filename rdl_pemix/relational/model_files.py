"""A saved model: model.json beside model.safetensors. Nothing is pickled."""

import json
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from rdl_pemix.database.manifests import validated
from rdl_pemix.errors import InputError
from rdl_pemix.outputs import MODEL_MARKER, staged
from rdl_pemix.relational.positions import FittedPositions
from rdl_pemix.relational.spec import FORMAT_VERSION, ModelSpec

_TENSORS = "model.safetensors"
_POSITIONS = "positions/"


def write_model(
    path: str | Path,
    overwrite: bool,
    spec: ModelSpec,
    weights: Mapping[str, Tensor],
    positions: dict[str, FittedPositions] | None,
) -> None:
    # Copies, since PyTorch Frame shares some buffers between tables and safetensors refuses that.
    tensors = {name: value.cpu().clone() for name, value in weights.items()}
    for table, fitted in (positions or {}).items():
        for part in fields(fitted):
            tensors[f"{_POSITIONS}{part.name}/{table}"] = torch.tensor(getattr(fitted, part.name))
    with staged(path, overwrite, MODEL_MARKER) as draft:
        (draft / MODEL_MARKER).write_text(spec.model_dump_json(indent=1), encoding="utf-8")
        save_file({name: value.contiguous() for name, value in tensors.items()}, draft / _TENSORS)


def read_model(
    path: str | Path,
) -> tuple[ModelSpec, dict[str, Tensor], dict[str, FittedPositions] | None]:
    folder = Path(path).expanduser()
    try:
        content = json.loads((folder / MODEL_MARKER).read_bytes())
        with safe_open(folder / _TENSORS, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(
            f"{path} is not a whole model ({error}). Pass the folder that `train --out` wrote."
        ) from error
    version = content.get("format_version") if isinstance(content, dict) else None
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has model format {version}, and this release of rdl-pemix reads format "
            f"{FORMAT_VERSION}. Upgrade rdl-pemix."
        )
    spec = validated(ModelSpec, content, str(folder / MODEL_MARKER))

    parts: dict[str, dict] = {}
    for name in [name for name in tensors if name.startswith(_POSITIONS)]:
        _, part, table = name.split("/", 2)
        parts.setdefault(table, {})[part] = tensors.pop(name).numpy()
    return spec, tensors, {table: FittedPositions(**parts[table]) for table in parts} or None
