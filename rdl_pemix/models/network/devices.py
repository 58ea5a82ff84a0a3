"""Where a run computes: its device, its threads, and the processes that torchrun starts."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from rdl_pemix.errors import require_known
from rdl_pemix.nn.layers import training_in_bfloat16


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
    previous_threads = torch.get_num_threads()
    gpus = [device] if device.type == "cuda" else []
    torch.set_num_threads(threads or previous_threads)
    try:
        with torch.random.fork_rng(devices=gpus), training_in_bfloat16(bfloat16):
            yield
    finally:
        torch.set_num_threads(previous_threads)


class ProcessGroup(NamedTuple):
    """This process's place among those that train one network together."""

    rank: int = 0
    size: int = 1

    def synchronised(self, network: nn.Module) -> nn.Module:
        """A batch may reach no row of some table, whose weights then have no gradient."""
        if self.size == 1:
            return network
        return DistributedDataParallel(
            network, broadcast_buffers=False, find_unused_parameters=True
        )

    def share(self, batch: Tensor) -> tuple[Tensor, float]:
        """This process's rows, and the weight that makes the team's mean loss the batch's."""
        rows = batch[self.rank :: self.size]
        weight = len(rows) * self.size / len(batch)
        return (rows if len(rows) else batch[:1]), weight

    def agreed(self, value: float, device: torch.device) -> float:
        """The first process's value, so that rounding cannot split a decision."""
        if self.size == 1:
            return value
        shared = torch.tensor(value, dtype=torch.float64, device=device)
        distributed.broadcast(shared, 0)
        return shared.item()


def join_process_group(
    rank: int, size: int, device: torch.device
) -> tuple[ProcessGroup, torch.device]:
    """Connect to the other processes, if there are any. Each takes a GPU of its own."""
    if size > 1 and device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if size > 1 and not distributed.is_initialized():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(distributed.destroy_process_group)
    return ProcessGroup(rank, size), device
