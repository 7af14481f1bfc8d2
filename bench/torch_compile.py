"""Times whole models under `torch.compile`, on Tegula and on Inductor. A ratio above 1 favours Tegula."""

import argparse
import contextlib
import functools
import statistics
import sys
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch._inductor.utils import fresh_cache

import tegula as tg
import tegula.torch
from measure import ROUNDS, cuda_clock, host_clock, timer
from torch_models import MODELS

MARKS = {"inference": 1.0, "training": 0.95}
FIRST_CALL_MARK = 2.0


class Times(NamedTuple):
    first_call: float  # With empty caches.
    call: float


def step(model: Callable[..., Any], inputs: dict[str, torch.Tensor], trains: bool, place: str) -> torch.Tensor:
    half = torch.autocast(place, torch.bfloat16) if place == "cuda" else contextlib.nullcontext()
    with torch.set_grad_enabled(trains), half:
        loss: torch.Tensor = model(**inputs)["loss"]
    if trains:
        torch.autograd.backward(loss)
    return loss.detach()


def measure(name: str, trains: bool, backend: str, place: str, tiny: bool) -> Times:
    torch.manual_seed(0)
    torch.compiler.reset()
    model, inputs = MODELS[name](tiny)
    model.to(place).train(trains and model.training)
    inputs = {key: x.to(place) for key, x in inputs.items()}
    want = step(model, inputs, False, place).item()
    with tempfile.TemporaryDirectory() as folder, fresh_cache():
        options: Any = {"device": tg.device(place, cache_folder=folder)} if backend == "tegula" else None
        compiled = torch.compile(model, backend=backend, fullgraph=True, options=options)

        def call() -> torch.Tensor:
            model.zero_grad()
            return step(compiled, inputs, trains, place)

        first_call = host_clock(lambda: call().item())
        if not abs((got := call().item()) - want) <= (2e-2 if place == "cuda" else 1e-4) * abs(want):
            raise ArithmeticError(f"{name} has a loss of {got} under {backend}, and of {want} in eager mode")
        time_call = timer(cuda_clock if place == "cuda" else host_clock, call, [()])
        return Times(first_call, statistics.median(time_call() for _ in range(ROUNDS)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=f"some of {', '.join(MODELS)}")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="CUDA runs under bfloat16 autocast")
    parser.add_argument("--tiny", action="store_true", help="to try the script")
    parser.add_argument("--peer", default="inductor", help="another back end of torch.compile")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"there is no model {min(unknown)}")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        print("skipped torch.compile: it needs a GPU that PyTorch can use", file=sys.stderr)
        return
    run = functools.partial(measure, place=arguments.device, tiny=arguments.tiny)
    for backend in ("tegula", arguments.peer):  # Imports count for neither.
        torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1, device=arguments.device, requires_grad=True))

    peer = arguments.peer
    print(f"| Model | Tegula, ms | {peer}, ms | Ratio | First call, s | {peer}'s, s | Ratio |\n|---|{'--:|' * 6}")
    for task, mark in MARKS.items():
        ratios = []
        for name in arguments.models:
            ours, theirs = (run(name, task == "training", backend) for backend in ("tegula", peer))
            ratios.append((theirs.call / ours.call, theirs.first_call / ours.first_call))
            calls = f"{ours.call * 1e3:.2f} | {theirs.call * 1e3:.2f} | {ratios[-1][0]:.2f}"
            print(
                f"| {name}, {task} | {calls} | {ours.first_call:.1f} | {theirs.first_call:.1f} | {ratios[-1][1]:.2f} |",
                flush=True,
            )
        speed, start = map(statistics.geometric_mean, zip(*ratios, strict=True))
        print(f"| Geometric mean, {task} | | | {speed:.2f} (mark {mark}) | | | {start:.2f} (mark {FIRST_CALL_MARK}) |")


if __name__ == "__main__":
    main()
