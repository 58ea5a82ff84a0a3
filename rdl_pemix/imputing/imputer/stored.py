"""The base of all that an imputer learns, so that it can be saved as JSON without pickle."""

import base64
import io
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator


def _to_text(array: np.ndarray) -> str:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return base64.b64encode(buffer.getvalue()).decode()


def _to_array(value: Any) -> np.ndarray:
    if isinstance(value, str):
        return np.load(io.BytesIO(base64.b64decode(value)), allow_pickle=False)
    return np.asarray(value)


Array = Annotated[
    np.ndarray, PlainValidator(_to_array), PlainSerializer(_to_text, when_used="json")
]


class Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="constants")
