import functools
from collections.abc import Callable, Iterator

import torch

import tegula as tg
from workload import Mark, Size, Workload, against, normal

type Reduction = Callable[..., torch.Tensor]

PEERS: dict[str, Reduction] = {"sum": torch.sum, "max": torch.amax, "min": torch.amin}
AXES = {"whole": (0, 1), "rows": (1,), "columns": (0,)}


def row(operator: str, part: str, device: str, mark: Mark, n: int) -> Workload:
    ours = functools.partial(getattr(tg, operator), axis=AXES[part])
    peer = functools.partial(PEERS[operator], dim=AXES[part])
    operands = normal(torch.float32, (n, n))
    name = f"reduce-{operator}-{part}"
    onnx = peer if operator == "sum" else None
    return Workload(name, device, mark, operands, ours, {"PyTorch": peer}, against(peer), bytes=4 * n * n, onnx=onnx)


def workloads(size: Size) -> Iterator[Workload]:
    for device, mark, n in (("cuda", Mark(0.98), 16384), ("webgpu", Mark(2800, "GB/s"), 16384), ("cpu", Mark(1), 8192)):
        for operator in PEERS:
            for part in AXES:
                yield row(operator, part, device, mark, size(n))
