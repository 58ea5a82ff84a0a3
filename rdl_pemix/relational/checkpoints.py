"""A network's training state after an epoch, from which a killed run goes on."""

import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from rdl_pemix.outputs import staged

_FORMAT_VERSION = 1


def write_checkpoint(file: Path, state: dict[str, Any]) -> None:
    with staged(file, overwrite=True) as draft:
        torch.save({"format_version": _FORMAT_VERSION, **state}, draft)


def read_checkpoint(file: Path) -> dict[str, Any] | None:
    """None if there is none that can be read, and training starts over."""
    with suppress(OSError, RuntimeError, EOFError, pickle.UnpicklingError):
        state = torch.load(file, "cpu", weights_only=True)
        return state if state.get("format_version") == _FORMAT_VERSION else None
    return None
