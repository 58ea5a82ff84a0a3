"""The processes that torchrun starts for one run. Without torchrun, a team of one."""

import atexit
import os
from typing import NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel


class Team(NamedTuple):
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
        own = batch[self.rank :: self.size]
        return (own if len(own) else batch[:1]), len(own) * self.size / len(batch)

    def agreed(self, value: float, device: torch.device) -> float:
        """The first process's value, so that rounding cannot split a decision."""
        if self.size == 1:
            return value
        shared = torch.tensor(value, dtype=torch.float64, device=device)
        distributed.broadcast(shared, 0)
        return shared.item()


def join_team(rank: int, size: int, device: torch.device) -> tuple[Team, torch.device]:
    """Connect to the other processes, if there are any. Each takes a GPU of its own."""
    if size > 1 and device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if size > 1 and not distributed.is_initialized():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(distributed.destroy_process_group)
    return Team(rank, size), device
