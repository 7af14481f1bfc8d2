"""Checks a workload's result, and times it beside its peers, in turns and by the device's clock."""

import functools
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

import tegula as tg
from onnx_peer import OnnxPeer, UnavailableError
from workload import Workload

TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}
ROUNDS = 7
CALLS_IN_FLIGHT = 9
SECONDS_PER_TIMING = 0.02

type Clock = Callable[[Callable[[], object]], float]


@dataclass(frozen=True)
class Timing:
    seconds: float
    peers: dict[str, float]
    error: float
    onnx_runtime: float | None
    peak_bytes: dict[str, int]


def host_clock(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def await_idle_threads() -> None:
    """After their work, OpenMP's threads spin for 0.2 s. That would take cores from whoever's turn is next."""
    pause, longest = 0.01, 1.0
    for _ in range(round(longest / pause)):
        used = time.process_time()
        time.sleep(pause)
        if time.process_time() - used < pause / 10:
            return


def cuda_clock(work: Callable[[], object]) -> float:
    start, stop = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    start.record()
    work()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) / 1e3


def timer(
    clock: Clock, function: Callable[..., object], sets: Iterable[Sequence[object]], seconds: float = SECONDS_PER_TIMING
) -> Callable[[], float]:
    """Gives the seconds of one call, from as many in a row as fill a timing."""
    turns = itertools.cycle(sets)

    def time_calls(count: int) -> float:
        def work() -> None:
            for _ in range(count):
                function(*next(turns))

        return clock(work) / count

    time_calls(3)
    return functools.partial(time_calls, max(1, round(seconds / time_calls(2))))


class Trial:
    """A workload with its operands, compiled and checked."""

    def __init__(self, workload: Workload, device: tg.Device, place: str) -> None:
        torch.manual_seed(0)
        self.workload, self.device, self.place = workload, device, place
        self.theirs = [workload.operands(place) for _ in range(workload.copies)]
        self.ours = [[tg.asarray(x, device=device) for x in operands] for operands in self.theirs]
        held = device.memory_usage().current
        self.compiled = self.ready(workload.ours, self.ours[0]) if workload.staged else tg.jit(workload.ours)

        result = self.compiled(*self.ours[0])
        got = tuple(map(self.widened, result)) if isinstance(result, tuple) else self.widened(result)
        self.error = workload.error(got, *self.theirs[0])
        if not self.error <= (workload.tolerance or TOLERANCE[self.theirs[0][0].dtype]):
            raise ArithmeticError(f"wrong result: the error is {self.error:.1e}")

        self.peak_bytes: dict[str, int] = {}
        if workload.shows_memory:
            del result
            self.compiled(*self.ours[0])
            self.peak_bytes["Tegula"] = device.memory_usage().peak - held

    def ready(self, function: Callable[..., Any], operands: Sequence[object]) -> Callable[..., Any]:
        if not self.workload.staged:
            return function
        step = function(*operands)
        return lambda *_: step()

    def ready_peer(self, name: str, peer: Callable[..., object]) -> Callable[..., object]:
        if not (self.workload.shows_memory and self.place == "cuda"):
            return self.ready(peer, self.theirs[0])
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        call = self.ready(peer, self.theirs[0])
        for _ in range(2):
            call(*self.theirs[0])
        self.peak_bytes[name] = torch.cuda.max_memory_allocated() - held
        return call

    def widened(self, x: tg.Tensor) -> torch.Tensor:
        return torch.from_numpy(x.numpy()).to(self.place).double()

    def time(self) -> Timing:
        clock = cuda_clock if self.place == "cuda" else host_clock
        timers = [self.time_call if self.workload.on_host else timer(self.device._time, self.compiled, self.ours)]
        named = {**self.workload.peers, **self.workload.beside}
        timers += [timer(clock, self.ready_peer(name, peer), self.theirs) for name, peer in named.items()]
        rounds = [[self.take_turn(run) for run in timers] for _ in range(ROUNDS)]
        ours, *peers = map(statistics.median, zip(*rounds, strict=True))
        return Timing(ours, dict(zip(named, peers, strict=True)), self.error, self.time_onnx(), self.peak_bytes)

    def time_call(self) -> float:
        """So few that no queue fills, after one that wakes the driver."""
        tg.synchronize(self.device)
        self.compiled(*self.ours[0])
        return statistics.median(host_clock(lambda: self.compiled(*self.ours[0])) for _ in range(CALLS_IN_FLIGHT))

    def take_turn(self, run: Callable[[], float]) -> float:
        if self.place == "cpu" and torch.get_num_threads() > 1:
            await_idle_threads()
        return run()

    def time_onnx(self) -> float | None:
        if self.workload.onnx is None or not self.device.name.startswith("webgpu"):
            return None
        try:
            return OnnxPeer(self.workload.onnx, self.theirs[0]).seconds()
        except UnavailableError as error:
            print(f"skipped ONNX Runtime for {self.workload.name}: {error}", file=sys.stderr)
            return None

    def profile(self) -> tg.Profile:
        return tg.profile(lambda: self.compiled(*self.ours[0]))
