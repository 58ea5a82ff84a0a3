"""A network's training state after an epoch, from which a killed run goes on."""

import io
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from rdl_pemix.access import OWNER_ONLY
from rdl_pemix.outputs import staged

_FORMAT_VERSION = 2


def write_checkpoint(file: Path, state: dict[str, Any]) -> None:
    """`state` holds tensors and plain values."""
    # Through memory, since torch reports a full disk as a RuntimeError without the cause.
    torch.save({"format_version": _FORMAT_VERSION, **state}, content := io.BytesIO())
    with staged(file, overwrite=True, access=OWNER_ONLY) as draft:
        draft.write_bytes(content.getbuffer())


def read_checkpoint(file: Path) -> dict[str, Any] | None:
    """None if there is none that can be read, and training starts over."""
    with suppress(OSError, RuntimeError, EOFError, pickle.UnpicklingError):
        state = torch.load(file, "cpu", weights_only=True)
        return state if state.get("format_version") == _FORMAT_VERSION else None
    return None
