"""Where a run computes, and with how many threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from rdl_pemix.errors import require_known
from rdl_pemix.nn.products import training_in_bfloat16
from rdl_pemix.relational.settings import Settings


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    require_known(name, ["auto", "cpu", *(["cuda"] if gpus else []), *gpus], "usable device")
    return torch.device(name)


@contextmanager
def isolated(device: torch.device, settings: Settings) -> Iterator[None]:
    """Leave the caller's random state, thread count and precision as they were."""
    before, precision = torch.get_num_threads(), torch.get_float32_matmul_precision()
    torch.set_num_threads(settings.threads or before)
    gpus = [device] if device.type == "cuda" else []
    # On a CPU, "medium" compiles a routine for every small shape, and is slower.
    torch.set_float32_matmul_precision("medium" if settings.bfloat16 and gpus else "highest")
    try:
        with torch.random.fork_rng(devices=gpus), training_in_bfloat16(settings.bfloat16):
            yield
    finally:
        torch.set_num_threads(before)
        torch.set_float32_matmul_precision(precision)
