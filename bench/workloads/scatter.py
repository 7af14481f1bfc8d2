import functools
from collections.abc import Callable, Iterator

import torch

import tegula as tg
from workload import Mark, Size, Workload, against

type Draw = Callable[[int, int, str], torch.Tensor]
"""Gives `count` indices below `rows`."""


def uniform(count: int, rows: int, place: str) -> torch.Tensor:
    return torch.randint(rows, (count,), device=place)


def skewed(count: int, rows: int, place: str) -> torch.Tensor:
    return (rows ** torch.rand(count, dtype=torch.float64, device=place) - 1).long()


def atomic(target: torch.Tensor, indices: torch.Tensor, updates: torch.Tensor) -> torch.Tensor:
    return target.index_add_(0, indices, updates)


def deterministic(target: torch.Tensor, indices: torch.Tensor, updates: torch.Tensor) -> torch.Tensor:
    torch.use_deterministic_algorithms(True)
    try:
        return atomic(target, indices, updates)
    finally:
        torch.use_deterministic_algorithms(False)


def workloads(size: Size) -> Iterator[Workload]:
    def rows(
        name: str,
        count: int,
        target: tuple[int, ...],
        peer: Callable[..., torch.Tensor],
        marks: dict[str, Mark],
        draw: Draw = uniform,
        repeatable: bool = True,
    ) -> Iterator[Workload]:
        def operands(place: str) -> list[torch.Tensor]:
            updates = torch.randn(count, *target[1:], device=place)
            return [torch.randn(target, device=place), draw(count, target[0], place), updates]

        # The peer works in place, while Tegula's time includes making the copy that it returns.
        ours = functools.partial(tg.scatter_add, deterministic=repeatable)
        error = against(lambda target, *rest: atomic(target.clone(), *rest))
        moved = 8 * count + 4 * (count + 2 * target[0]) * (target[1] if target[1:] else 1)
        for device, mark in marks.items():
            on_cuda = {f"index_add_, {peer.__name__}": peer}
            peers = {"cuda": on_cuda, "webgpu": {}, "cpu": {"index_add_": atomic}}[device]
            yield Workload(f"scatter-{name}", device, mark, operands, ours, peers, error, bytes=moved)

    def marks(ratio: float, milliseconds: float) -> dict[str, Mark]:
        return {"cuda": Mark(ratio), "webgpu": Mark(milliseconds, "ms"), "cpu": Mark(1)}

    table, scalars = (size(100_000), size(128)), size(2**24)
    yield from rows("rows", size(2**20), table, deterministic, marks(2.5, 0.45))
    yield from rows("rows-skewed", size(2**20), table, atomic, marks(2.5, 0.5), skewed)
    yield from rows("scalars", scalars, (size(2**20),), deterministic, marks(4, 1.5))
    yield from rows("scalars-any-order", scalars, (size(2**20),), atomic, {"cuda": Mark(1)}, repeatable=False)
    yield from rows("few-any-order", scalars, (size(256),), atomic, marks(20, 0.3), repeatable=False)
