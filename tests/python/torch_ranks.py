"""Trains a compiled model. Under `torchrun` each process takes its share of a batch, with DDP and then FSDP2."""

import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 2**14), nn.GELU(), nn.Linear(2**14, 8))

    def forward(self, x):
        return x + self.layers(x)


def network():
    torch.manual_seed(0)
    return nn.Sequential(Block(), Block())


def train(model, rank=0, processes=1):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    for _ in range(5):
        x = torch.randn(12, 8)[rank::processes]
        optimizer.zero_grad()
        F.cross_entropy(model(x), x.argmax(1)).backward()
        optimizer.step()
    return list(model.parameters())


def main(path):
    import tegula.torch  # noqa: F401

    dist.init_process_group("gloo")
    share = dist.get_rank(), dist.get_world_size()
    # Each block fills a bucket, so that Dynamo cuts the graph.
    replicated = nn.parallel.DistributedDataParallel(network(), bucket_cap_mb=1)
    weights = {"ddp": train(torch.compile(replicated, backend="tegula"), *share)}

    sharded, mesh = network(), init_device_mesh("cpu", (share[1],))
    for block in sharded:
        block.compile(backend="tegula", fullgraph=True)
        fully_shard(block, mesh=mesh)
    weights["fsdp"] = [x.full_tensor() for x in train(fully_shard(sharded, mesh=mesh), *share)]
    assert torch._dynamo.utils.counters["aot_autograd"]["ok"] >= 3
    if dist.get_rank() == 0:
        torch.save(weights, path)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
