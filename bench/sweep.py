"""Times random shapes of real models beside PyTorch under a CUDA graph, and reports each family's mean and worst."""

import argparse
import functools
import math
import statistics
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from random import Random
from typing import Any

import torch

import tegula as tg
from measure import TOLERANCE, Clock, cuda_clock, host_clock, timer
from run import tiny
from shapes import FAMILIES, Case

# A call goes through up to so many sets of operands, which keeps them out of the cache.
MOST_SETS = 16
BYTES_OF_SETS = 200 << 20
ROUNDS = 3
SECONDS_PER_TIMING = 0.0005
BALLAST_BYTES, BALLAST_SUMS = 1 << 30, 12


def as_list(result: Any) -> list[Any]:
    return result if isinstance(result, list) else [result]


@functools.cache
def behind_ballast(device: tg.Device) -> tuple[Clock, Clock]:
    """Our clock and PyTorch's. Each first gives the GPU other work, during which the host enqueues what is timed."""
    ballast = torch.ones(BALLAST_BYTES // 4, device="cuda")
    on_device = tg.ones(ballast.shape[0], device=device)
    tg.eval(on_device)
    total = tg.jit(tg.sum)

    def ours(work: Callable[[], object]) -> float:
        for _ in range(BALLAST_SUMS):
            total(on_device)
        return device._time(work)

    def theirs(work: Callable[[], object]) -> float:
        for _ in range(BALLAST_SUMS):
            ballast.sum()
        return cuda_clock(work)

    return ours, theirs


class Trial:
    """A case with its operands, compiled."""

    def __init__(self, case: Case, device: tg.Device, place: str) -> None:
        self.case, self.device, self.place = case, device, place
        set_bytes = sum(map(math.prod, case.shapes)) * case.dtype.itemsize
        count = 1 if place == "cpu" else max(1, min(MOST_SETS, BYTES_OF_SETS // set_bytes))
        self.theirs = [[torch.randn(s, dtype=case.dtype, device=place) for s in case.shapes] for _ in range(count)]
        self.ours = [[tg.asarray(x, device=device) for x in operands] for operands in self.theirs]
        self.compiled = tg.jit(lambda sets: [case.ours(*operands) for operands in sets])
        self.result = as_list(self.compiled(self.ours)[0])

    def check(self) -> None:
        # In float32, since PyTorch's attention in float64 would hold all the scores.
        wide = torch.float64 if self.case.dtype == torch.float32 else torch.float32
        wanted = as_list(self.case.peer(*(x.to(wide) for x in self.theirs[0])))
        for got, want in zip(self.result, wanted, strict=True):
            error = (torch.from_numpy(got.numpy()).to(self.place, wide) - want).norm() / want.norm()
            if not error <= TOLERANCE[self.case.dtype]:
                raise ArithmeticError(f"wrong result: the error is {error:.1e}")

    def peer(self) -> Callable[[], object]:
        def call() -> Sequence[object]:
            return [self.case.peer(*operands) for operands in self.theirs]

        call()
        if self.place == "cpu":
            return call
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            call()
        return graph.replay

    def seconds(self) -> tuple[float, float]:
        """Ours and the peer's, for one set of operands."""
        our_clock: Clock = self.device._time
        their_clock: Clock = host_clock
        if self.place == "cuda":
            our_clock, their_clock = behind_ballast(self.device)
        timers = [
            timer(our_clock, self.compiled, [[self.ours]], SECONDS_PER_TIMING),
            timer(their_clock, self.peer(), [[]], SECONDS_PER_TIMING),
        ]
        ours, theirs = map(statistics.median, zip(*([run() for run in timers] for _ in range(ROUNDS)), strict=True))
        return ours / len(self.ours), theirs / len(self.ours)


def ratios(cases: list[Case], device: tg.Device, place: str) -> dict[str, float]:
    """The peer's time over ours. All are compiled first, side by side, so that nothing runs beside a timing."""
    with ThreadPoolExecutor() as pool:
        trials = list(pool.map(lambda case: Trial(case, device, place), cases))
    found = {}
    for number, trial in enumerate(trials):
        name = f"{number}. {trial.case.name}, {str(trial.case.dtype).removeprefix('torch.')}"
        print(name, end=": ", file=sys.stderr)
        trial.check()
        ours, theirs = trial.seconds()
        found[name] = theirs / ours
        print(f"{ours * 1e6:.1f} µs, {found[name]:.2f}×", file=sys.stderr)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"any of {', '.join(FAMILIES)}; by default all")
    parser.add_argument("--device", default="cuda", help="ours; the peer is always on CUDA")
    parser.add_argument("--baseline", action="store_true", help="use only what every device of a back end has")
    parser.add_argument("--seed", type=int, default=1000, help="those under 1000 are for tuning, and never reported")
    parser.add_argument("--cases", type=int, default=40, help="of each family")
    parser.add_argument("--small", action="store_true", help="tiny sizes, all on the CPU: a test of this script")
    arguments = parser.parse_args()
    if not arguments.small and not torch.cuda.is_available():
        print("skipped the sweep: it needs a GPU that PyTorch can use", file=sys.stderr)
        return
    torch.backends.cudnn.allow_tf32 = False
    device = tg.device("cpu") if arguments.small else tg.device(arguments.device, baseline=arguments.baseline)

    lines = ["| Family | Cases | Geometric mean | Worst | Its case |", "|---|--:|--:|--:|---|"]
    for family in arguments.families or FAMILIES:
        random = Random(f"{family} {arguments.seed}")
        cases = [FAMILIES[family](random, tiny if arguments.small else int) for _ in range(arguments.cases)]
        found = ratios(cases, device, "cpu" if arguments.small else "cuda")
        worst = min(found, key=found.__getitem__)
        mean = statistics.geometric_mean(found.values())
        lines.append(f"| {family} | {len(found)} | {mean:.2f}× | {found[worst]:.2f}× | {worst} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
