"""The one way to save fitted state: JSON, with its arrays in safetensors. Nothing is pickled."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, PlainValidator, ValidationError

from rdl_pemix.errors import InputError, explain_invalid

Array = Annotated[np.ndarray, PlainValidator(np.asarray)]
State = dict[str, Any]  # JSON values and NumPy arrays, nested at will

_ARRAY = "$array"
Parsed = TypeVar("Parsed", bound=BaseModel)


class Strict(BaseModel):
    """The base of all that is read from a file, in which a misspelt field is an error."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Stored(Strict):
    """The base of fitted state. `model_dump` gives what `pack` takes."""

    model_config = ConfigDict(arbitrary_types_allowed=True, ser_json_inf_nan="constants")


def pack(state: State) -> tuple[dict[str, Any], bytes]:
    """JSON values in which each array is a name, and the safetensors bytes that hold the arrays.

    >>> content, tensors = pack({"layers": [{"weights": np.ones(2)}]})
    >>> unpack(content, read_arrays(tensors))["layers"]
    [{'weights': array([1., 1.])}]
    """
    arrays: dict[str, np.ndarray] = {}

    def without_arrays(value: Any, key: str) -> Any:
        if isinstance(value, Mapping):
            return {name: without_arrays(item, name) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [without_arrays(item, key) for item in value]
        if isinstance(value, np.ndarray):
            name = f"{len(arrays)} {key}"
            arrays[name] = np.array(value, order="C")
            return {_ARRAY: name}
        return value.item() if isinstance(value, np.generic) else value

    content = without_arrays(state, "")
    tensors = safetensors.numpy.save(arrays)
    return content | {"sha256": checksum(tensors)}, tensors


def unpack(content: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """The inverse of `pack`."""
    if isinstance(content, list):
        return [unpack(item, arrays) for item in content]
    if not isinstance(content, dict):
        return content
    if _ARRAY in content:
        return arrays[content[_ARRAY]]
    return {name: unpack(item, arrays) for name, item in content.items()}


def read_arrays(tensors: bytes) -> dict[str, np.ndarray]:
    """The arrays in safetensors bytes. Raises ValueError if they are not whole."""
    try:
        return safetensors.numpy.load(tensors)
    except safetensors.SafetensorError as error:
        raise ValueError(str(error)) from error


def checksum(tensors: bytes) -> str:
    return hashlib.sha256(tensors).hexdigest()


def as_json(content: dict[str, Any]) -> str:
    return json.dumps(content, ensure_ascii=False)


def validated(form: type[Parsed], content: Any, where: str, strict: bool = True) -> Parsed:
    """`content` as a `form`, or an InputError that starts with `where` and names each field."""
    try:
        return form.model_validate(content, extra="forbid" if strict else "ignore")
    except ValidationError as error:
        raise InputError(f"{where}: {explain_invalid(error)}.") from error
