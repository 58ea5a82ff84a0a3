"""A saved model: model.json beside model.safetensors. No code is named for import."""

import json
from pathlib import Path

from rdl_pemix.access import Access
from rdl_pemix.context.feature import PAST_LABELS, Feature
from rdl_pemix.errors import InputError
from rdl_pemix.migrations.models import from_earlier_format
from rdl_pemix.models.spec import ModelSpec
from rdl_pemix.outputs import MODEL_MARKER, staged
from rdl_pemix.storage import State, as_json, checksum, pack, read_arrays, unpack, validated

FORMAT_VERSION = 3
_ARRAYS = "model.safetensors"


class StoredModel(ModelSpec):
    format_version: int = FORMAT_VERSION
    features: list[dict[str, str | None]] = []  # for readers; they follow from the preprocessor
    state: State  # of the estimator
    first_fit: "StoredModel | None" = None  # the fit before, which learnt fewer labels

    @classmethod
    def of(cls, spec: ModelSpec, state: State, first_fit: "StoredModel | None") -> "StoredModel":
        preprocessor = spec.preprocessor
        names = [
            *map(preprocessor.name_of, preprocessor.example_features),
            *map(preprocessor.item_name_of, preprocessor.candidate_features),
        ]
        features = list(map(_described, names, preprocessor.features))
        return cls(**dict(spec), features=features, state=state, first_fit=first_fit)

    def spec(self) -> ModelSpec:
        return ModelSpec(**{name: getattr(self, name) for name in ModelSpec.model_fields})


def _described(name: str, feature: Feature | str) -> dict[str, str | None]:
    if isinstance(feature, str) or feature.table == PAST_LABELS:
        return {"name": name, "table": None, "column": None}
    return {"name": name, "table": feature.table, "column": feature.column}


def write_model(path: str | Path, overwrite: bool, model: StoredModel, access: Access) -> None:
    content, tensors = pack(model.model_dump())
    with staged(path, overwrite, MODEL_MARKER, access) as draft:
        (draft / MODEL_MARKER).write_text(as_json(content), encoding="utf-8")
        (draft / _ARRAYS).write_bytes(tensors)


def read_model(path: str | Path) -> StoredModel:
    """What `write_model` was given, in today's format whichever release wrote it."""
    folder = Path(path).expanduser()
    try:
        content = json.loads((folder / MODEL_MARKER).read_bytes())
        tensors = (folder / _ARRAYS).read_bytes()
        arrays = read_arrays(tensors)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole model ({error}). Pass the folder that `train --out` wrote."
        ) from error
    version = content.get("format_version") if isinstance(content, dict) else None
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has model format {version}, and this release of rdl-pemix reads formats up "
            f"to {FORMAT_VERSION}. Upgrade rdl-pemix."
        )
    damaged = f"{folder / _ARRAYS} is damaged. Copy the model again, or retrain it."
    if version != 1 and content.pop("sha256", None) != checksum(tensors):
        raise InputError(damaged)
    try:
        restore = unpack if version == FORMAT_VERSION else from_earlier_format
        content = restore(content, arrays)
    except FloatingPointError as error:
        raise InputError(damaged) from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder / MODEL_MARKER} is damaged: it lacks or garbles {error}."
        ) from error
    return validated(StoredModel, content, str(folder / MODEL_MARKER))
