"""Vulkan's own rows. It also has each of WebGPU's, which run.py adds."""

import dataclasses
from collections.abc import Iterator

import torch

import tegula as tg
import tegula.lang as tl
from workload import Mark, Size, Workload, against, normal
from workloads import attention, matmul

WIDTH = 32


@tl.kernel
def increment(x: tl.View, y: tl.View) -> None:
    y[0:WIDTH] = x[0:WIDTH] + 1


def chain(name: str, mark: Mark, count: int, on_host: bool) -> Workload:
    """Dispatches that each wait for the one before, and do next to nothing."""

    def ours(x: tg.Tensor) -> tg.Tensor:
        for _ in range(count):
            (x,) = tg.launch(increment, 1, x, tg.out(x.shape, x.dtype))
        return x

    operands = normal(torch.float32, (WIDTH,))
    return Workload(name, "vulkan", mark, operands, ours, {}, against(lambda x: x + count), on_host=on_host)


def workloads(size: Size) -> Iterator[Workload]:
    for name, dtype in (("f16", torch.float16), ("bf16", torch.bfloat16)):
        yield matmul.square(f"matmul-{name}-4096", "vulkan", Mark(270, "TFLOP/s"), dtype, size(4096))
    yield matmul.int8("matmul-int8-4096", "vulkan", Mark(350, "TFLOP/s"), matmul.whole_vectors(size(4096)))
    row = attention.row("attention-f16-8192", "vulkan", Mark(240, "TFLOP/s"), size(8192), size(8192))
    make = row.operands
    yield dataclasses.replace(row, operands=lambda place: [x.half() for x in make(place)])
    yield chain("dispatch-1000", Mark(2.3, "ms"), size(1000), on_host=False)
    yield chain("submit-1000", Mark(0.03, "ms"), size(1000), on_host=True)
