"""Trains a PyTorch model whose gated layer is a Tegula function, in several processes at once.

torchrun --nproc-per-node 2 examples/distributed.py [WEIGHTS.pt]

Each process takes its share of every batch, so any number of them that divides the batch learns the same weights, up to
rounding. Plain `python` runs one.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn

import tegula as tg

FEATURES, HIDDEN, BATCH, STEPS = 16, 64, 96, 100


@tg.torch.wrap
def gated(x: tg.Tensor, gate: tg.Tensor, up: tg.Tensor) -> tg.Tensor:
    """Both products and the activation are one kernel."""
    return tg.silu(x @ gate.T) * (x @ up.T)


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate, self.up = (nn.Parameter(torch.randn(HIDDEN, FEATURES) / FEATURES**0.5) for _ in range(2))
        self.down = nn.Linear(HIDDEN, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        prediction: torch.Tensor = self.down(gated(x, self.gate, self.up))
        return prediction.squeeze(-1)


def train(network: Network, device: torch.device, rank: int, processes: int) -> None:
    model = nn.parallel.DistributedDataParallel(network) if processes > 1 else network
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for step in range(STEPS):
        x = torch.randn(BATCH, FEATURES)[rank::processes].to(device)
        loss = nn.functional.mse_loss(model(x), x[:, 0] * x[:, 1] + x[:, 2].abs())
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        if rank == 0 and (step == 0 or step % 20 == 19):
            print(f"step {step + 1:3}: loss {loss.item():.4f}")


def main(arguments: list[str]) -> None:
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if BATCH % processes != 0:
        sys.exit(f"{processes} processes cannot share a batch of {BATCH} evenly")
    on_gpus = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if on_gpus else "cpu")
    if on_gpus:
        torch.cuda.set_device(device)
    if processes > 1:
        dist.init_process_group("nccl" if on_gpus else "gloo")

    torch.manual_seed(0)
    network = Network().to(device)
    train(network, device, rank, processes)
    if rank == 0 and arguments:
        torch.save(network.state_dict(), arguments[0])
    if processes > 1:
        # Gloo can hang if DistributedDataParallel is the last to hold the group, and lets go while work is pending.
        dist.barrier()
        dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1:])
