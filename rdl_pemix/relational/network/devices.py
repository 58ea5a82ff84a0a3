"""Where a run computes, and with how many threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from rdl_pemix.errors import require_known
from rdl_pemix.nn.products import training_in_bfloat16


def choose_device(name: str) -> torch.device:
    """From auto, cpu, cuda or cuda:N. One that this machine lacks is refused."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    require_known(name, ["auto", "cpu", *(["cuda"] if gpus else []), *gpus], "usable device")
    return torch.device(name)


def seed_device(device: torch.device, seed: int) -> None:
    """As `torch.manual_seed`, which would also seed the GPUs that the run does not use."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


@contextmanager
def isolated(device: torch.device, threads: int | None, bfloat16: bool = False) -> Iterator[None]:
    """Leave the caller's random state and thread count as they were."""
    before, gpus = torch.get_num_threads(), [device] if device.type == "cuda" else []
    torch.set_num_threads(threads or before)
    try:
        with torch.random.fork_rng(devices=gpus), training_in_bfloat16(bfloat16):
            yield
    finally:
        torch.set_num_threads(before)
