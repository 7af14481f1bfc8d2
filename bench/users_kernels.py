"""Times the kernels of examples/gallery, as they are written there, after checking each result."""

import argparse
import math
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import torch
from torch.utils import dlpack

import tegula as tg
from measure import TOLERANCE, cuda_clock, host_clock, timer

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from gallery.block_sparse_attention import listed_attention, masked_attention
from gallery.matmul import matmul
from gallery.mla_decode import mla_decode
from gallery.paged_decode import paged_decode
from gallery.stream_k import stream_k
from gallery.w4a16 import GROUP, w4a16

ROUNDS = 5

type Timer = Callable[[], float]


@dataclass(frozen=True)
class Case:
    """Its figure is the peer's time over ours, or else `work` a second."""

    ours: Callable[..., tg.Tensor]
    operands: Sequence[torch.Tensor]
    last_rows: torch.Tensor  # Of the result along its first axis, in float64.
    unit: Literal["× cuBLAS f16", "× the list form", " TFLOP/s", " GB/s"]
    work: float = 0
    peer: Callable[[], object] | None = None  # In PyTorch.
    rival: "Case | None" = None  # A peer in Tegula.


class Cases:
    """At the sizes of the table, or at tiny ones on the CPU."""

    def __init__(self, small: bool) -> None:
        self.small, self.place = small, "cpu" if small else "cuda"

    def normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, device=self.place, dtype=torch.float16)

    def product(self, ours: Callable[..., tg.Tensor], m: int, n: int, k: int) -> Case:
        m, n, k = (130, 136, 256) if self.small else (m, n, k)
        a, b = self.normal(m, k), self.normal(n, k)
        return Case(ours, (a, b), a[-256:].double() @ b.double().T, "× cuBLAS f16", peer=lambda: a @ b.T)

    def mla(self, ours: Callable[..., tg.Tensor]) -> Case:
        batch, heads, length = (2, 64, 150) if self.small else (66, 128, 4096)
        operands = [self.normal(batch, rows, dim) for rows in (heads, length) for dim in (512, 64)]
        q, q_rope, kv, k_rope = (x[-2:].double() for x in operands)
        want = torch.softmax((q @ kv.mT + q_rope @ k_rope.mT) / math.sqrt(576), -1) @ kv
        flops = 2 * batch * heads * length * (576 + 512)
        return Case(ours, operands, want, " TFLOP/s", flops / 1e12)

    def packed(self, ours: Callable[..., tg.Tensor], m: int, n: int, k: int) -> Case:
        m, n, k = (min(m, 70), 136, 256) if self.small else (m, n, k)
        x, scales = self.normal(m, k), (torch.rand(n, k // GROUP, device=self.place) * 0.02 + 0.01).half()
        packed = torch.randint(0, 256, (n, k // 2), dtype=torch.uint8, device=self.place)
        w = (torch.stack([packed & 15, packed >> 4], 2).reshape(n, k).half() - 8) * scales.repeat_interleave(GROUP, 1)
        want = torch.cat([x[-256:].double() @ part.double().T for part in torch.split(w, 4096)], 1)
        return Case(ours, (x, packed, scales), want, "× cuBLAS f16", peer=lambda: x @ w.T)

    def sparse(self, size: int) -> Case:
        heads, blocks, dim = (2, 3, 128) if self.small else (32, 8192 // size, 128)
        q, k, v = (self.normal(heads, blocks * size, dim) for _ in range(3))
        chosen = torch.rand(heads, blocks, blocks, device=self.place) < 0.25
        mask = (chosen | torch.eye(blocks, dtype=torch.bool, device=self.place)).tril()
        lists, counts = torch.argsort((~mask).int(), dim=2, stable=True).int(), mask.sum(2).int()
        seen = mask[-1].repeat_interleave(size, 0).repeat_interleave(size, 1).tril()
        scores = (q[-1:].double() @ k[-1].double().T / math.sqrt(dim)).masked_fill_(~seen, -math.inf)
        want = scores.softmax(-1) @ v[-1].double()
        listed = Case(partial(listed_attention, size=size), (q, k, v, lists, counts), want, "× the list form")
        return Case(partial(masked_attention, size=size), (q, k, v, mask.int()), want, listed.unit, rival=listed)

    def paged(self, page: int) -> Case:
        batch, heads, group, dim, longest = (3, 2, 4, 128, 256) if self.small else (64, 8, 4, 128, 4096)
        pages = batch * longest // page
        q, (k, v) = self.normal(batch, heads, group, dim), (self.normal(pages, heads, page, dim) for _ in range(2))
        table = torch.randperm(pages, device=self.place).int().reshape(batch, -1)
        lengths = torch.randint(longest * 3 // 4, longest + 1, (batch,), device=self.place).int()
        keys, values = (x[table[-1]].transpose(0, 1).flatten(1, 2)[:, : int(lengths[-1])].double() for x in (k, v))
        want = torch.softmax(q[-1:].double() @ keys.mT / math.sqrt(dim), -1) @ values
        cache_bytes = int(lengths.sum()) * heads * dim * 2 * k.itemsize
        return Case(paged_decode, (q, k, v, table, lengths), want, " GB/s", cache_bytes / 1e9)


# Each with the figure to reach.
ROWS: dict[str, tuple[float | None, Callable[[Cases], Case]]] = {
    "gemm-f16 (control)": (None, lambda cases: cases.product(partial(matmul, dtype=tg.float16), 4096, 4096, 4096)),
    "mla 64x64": (350, lambda cases: cases.mla(mla_decode)),
    "w4a16 m=4096": (0.6, lambda cases: cases.packed(w4a16, 4096, 4096, 4096)),
    "w4a16 m=16": (
        1.3,
        lambda cases: cases.packed(partial(w4a16, rows=16, columns=64, depth=128, swap=True), 16, 28672, 8192),
    ),
    "stream-k": (0.7, lambda cases: cases.product(stream_k, 1536, 3072, 16384)),
    "block-sparse mask 128": (0.9, lambda cases: cases.sparse(128)),
    "paged decode page=16": (2700, lambda cases: cases.paged(16)),
}


class Trial:
    """A case, compiled and checked."""

    def __init__(self, case: Case, device: tg.Device) -> None:
        self.case, self.device = case, device
        self.operands = [tg.from_dlpack(x) for x in case.operands]
        self.compiled = tg.jit(case.ours)
        got = dlpack.from_dlpack(self.compiled(*self.operands))[-len(case.last_rows) :]
        error = (got - case.last_rows).norm() / case.last_rows.norm()
        if not error <= TOLERANCE[torch.float16]:
            raise ArithmeticError(f"wrong result: the error is {error:.1e}")
        self.rival = case.rival and Trial(case.rival, device)

    def timers(self) -> list[Timer]:
        """Ours, and any peer's."""
        timers = [timer(self.device._time, self.compiled, [self.operands])]
        if self.case.peer:
            timers.append(timer(host_clock if self.device.name == "cpu" else cuda_clock, self.case.peer, [[]]))
        return timers + (self.rival.timers() if self.rival else [])

    def measure(self) -> tuple[float, float]:
        """Our seconds, and the figure."""
        timers = self.timers()
        ours, *peer = map(statistics.median, zip(*([run() for run in timers] for _ in range(ROUNDS)), strict=True))
        return ours, (peer[0] if peer else self.case.work) / ours


def table_line(name: str, mark: float | None, trial: Trial) -> str:
    seconds, figure = trial.measure()
    shown = f"{figure:.2f}" if figure < 100 else f"{figure:,.0f}"
    return f"| {name} | {seconds * 1e3:.3f} | {shown}{trial.case.unit} | {'' if mark is None else f'{mark:,}'} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", metavar="FILTER", help="run the rows whose name holds any of these")
    parser.add_argument("--small", action="store_true", help="tiny sizes, all on the CPU: a test of this script")
    arguments = parser.parse_args()
    if not arguments.small and not torch.cuda.is_available():
        print("skipped the users' kernels: they need a GPU that PyTorch can use", file=sys.stderr)
        return
    cases = Cases(arguments.small)
    print("| Case | ms | Speed | Mark |\n|---|--:|--:|--:|")
    for name, (mark, make) in ROWS.items():
        if not arguments.filters or any(wanted in name for wanted in arguments.filters):
            torch.manual_seed(0)
            print(table_line(name, mark, Trial(make(cases), tg.device(cases.place))), flush=True)


if __name__ == "__main__":
    main()
