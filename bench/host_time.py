"""Times what a call costs the host, with a kernel so short that the device keeps up."""

import argparse
import contextlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch.utils import dlpack

import tegula as tg
import tegula.lang as tl

SIZE = 4096
# Fewer calls than a driver's queue holds, so that none waits for the device.
CALLS, ROUNDS = 200, 15


class Row(NamedTuple):
    name: str
    mark: float | None  # In microseconds.
    call: Callable[[], object]  # Gives the sum of the operands.
    stream: torch.Stream | None = None


@tl.kernel
def add(x: tl.View, y: tl.View, z: tl.View, *, block: int) -> None:
    i = tl.block_id(0) * block
    z[i : i + block] = x[i : i + block] + y[i : i + block]


def rows(x: torch.Tensor, y: torch.Tensor) -> Iterator[Row]:
    z, learned = torch.empty_like(x), x.clone().requires_grad_()
    ours = tg.asarray(x, device=x.device.type), tg.asarray(y, device=x.device.type)
    compiled, wrapped = tg.jit(lambda a, b: a + b), tg.torch.wrap(lambda a, b: a + b)

    def launch() -> object:
        return tg.launch(add, SIZE // 1024, x, y, tg.inout(z), block=1024)[0]

    yield Row("`tg.launch` on PyTorch's tensors", 20, launch)
    if x.is_cuda:
        yield Row("The same, off the default stream", None, launch, torch.Stream(x.device))
    yield Row("A function that `tg.torch` wraps", 40, lambda: wrapped(x, y))
    yield Row("The same, recorded by autograd", None, lambda: wrapped(learned, y))
    yield Row("A `jit` call", 15, lambda: compiled(*ours))
    yield Row("PyTorch's own `x + y`", None, lambda: x + y)


def check(row: Row, want: torch.Tensor) -> None:
    with row.stream or contextlib.nullcontext():
        got = row.call()
        if not torch.equal(got if isinstance(got, torch.Tensor) else dlpack.from_dlpack(got), want):
            raise ArithmeticError(f"{row.name} gives a wrong result")


def microseconds(row: Row, device: tg.Device) -> float:
    def one_round() -> float:
        tg.synchronize(device)
        began = time.perf_counter()
        for _ in range(CALLS):
            row.call()
        return (time.perf_counter() - began) / CALLS * 1e6

    with row.stream or contextlib.nullcontext():
        return statistics.median(one_round() for _ in range(ROUNDS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="on the CPU the kernel counts too")
    place = parser.parse_args().device
    if place == "cuda" and not torch.cuda.is_available():
        print("skipped the host's time: it needs a GPU that PyTorch can use", file=sys.stderr)
        return
    x, y = torch.randn(2, SIZE, device=place)
    print("| Call | Host time, µs | Mark |\n|---|--:|--:|")
    for row in rows(x, y):
        check(row, x + y)
        print(f"| {row.name} | {microseconds(row, tg.device(place)):.1f} | {row.mark or ''} |", flush=True)


if __name__ == "__main__":
    main()
