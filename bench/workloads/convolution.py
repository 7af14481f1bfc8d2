import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F

import tegula as tg
from workload import Mark, Size, Workload, against, normal


def row(name: str, device: str, mark: Mark, x: tuple[int, ...], w: tuple[int, ...], **options: Any) -> Workload:
    def ours(x: tg.Tensor, w: tg.Tensor) -> tg.Tensor:
        return tg.conv1d(x, w, **options)

    def peer(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return F.conv1d(x, w, **options)

    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    results = peer(torch.empty(x, device="meta"), torch.empty(w, device="meta")).numel()
    peers = {"PyTorch" if device == "cpu" else "cuDNN": peer}
    common = (name, device, mark, normal(dtype, x, w), ours, peers, against(peer))
    if w[1] == 1:
        return Workload(*common, bytes=(math.prod(x) + results) * dtype.itemsize, onnx=peer)
    return Workload(*common, flops=2 * results * math.prod(w[1:]), onnx=peer)


def workloads(size: Size) -> Iterator[Workload]:
    wide, narrow, many = size(1280), size(256), size(4096)
    for device, mark in (("cuda", Mark(1)), ("webgpu", Mark(28, "TFLOP/s")), ("cpu", Mark(1))):
        batch = 1 if device == "cpu" else 8
        yield row("conv1d-strided", device, mark, (2 * batch, wide, size(3000)), (wide, wide, 3), stride=2, padding=1)
        x = (batch, narrow, size(16384))
        yield row("conv1d-dilated", device, mark, x, (narrow, narrow, 7), dilation=3, padding=9)
    for device, mark in (("cuda", Mark(5)), ("webgpu", Mark(2400, "GB/s")), ("cpu", Mark(1))):
        x = (1 if device == "cpu" else 8, many, size(4096))
        yield row("conv1d-depthwise", device, mark, x, (many, 1, 4), padding=3, groups=many)
