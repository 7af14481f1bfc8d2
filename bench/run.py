"""Times Tegula beside its peers, after checking each result."""

import argparse
import dataclasses
import importlib
import itertools
import math
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

import report
import tegula as tg
from measure import Trial
from workload import Mark, Size, Workload

# Other options give another device, whose memory no earlier row has touched.
UNUSED_LIMITS = itertools.count(1 << 60)


def ragged(extent: int) -> int:
    return extent - 3 if extent >= 32 else extent


def tiny(extent: int) -> int:
    return min(extent, 8 + math.isqrt(extent // 4) // 8 * 8)


def workloads(size: Size, suffix: str = "") -> Iterator[Workload]:
    for module in pkgutil.iter_modules([Path(__file__).with_name("workloads")]):
        for workload in importlib.import_module(f"workloads.{module.name}").workloads(size):
            yield dataclasses.replace(workload, name=workload.name + suffix)


def with_vulkan(rows: list[Workload]) -> Iterator[Workload]:
    """Each of WebGPU's rows must be as fast on Vulkan."""
    for row in rows:
        yield row
        if row.device == "webgpu":
            yield dataclasses.replace(row, device="vulkan", mark=Mark(1, "x WebGPU"))


def chosen(arguments: argparse.Namespace) -> Iterator[Workload]:
    rows = list(workloads(tiny if arguments.small else int))
    if arguments.ragged:
        rows = [row for pair in zip(rows, workloads(ragged, "-ragged"), strict=True) for row in pair]
    for row in rows if arguments.small else with_vulkan(rows):
        if not arguments.filters or any(wanted in f"{row.name}-{row.device}" for wanted in arguments.filters):
            yield row


def prepare(workload: Workload, arguments: argparse.Namespace) -> Trial | str:
    """Gives the reason if this machine cannot run it."""
    if arguments.small:
        return Trial(workload, tg.device("cpu"), "cpu")
    try:
        device = tg.device(
            workload.device,
            memory_limit=next(UNUSED_LIMITS) if workload.shows_memory else 0,
            baseline=arguments.baseline,
            autotune=arguments.autotune,
            threads=torch.get_num_threads() * (workload.device == "cpu"),
        )
    except tg.Error as error:
        if error.code != tg.ErrorCode.unavailable:
            raise
        return str(error)
    if workload.device != "cpu" and (device.target.emulated or not torch.cuda.is_available()):
        return "it needs a GPU that both Tegula and PyTorch can use"
    return Trial(workload, device, "cpu" if workload.device == "cpu" else "cuda")


def add_row(trial: Trial, rows: list[report.Row]) -> None:
    matrix_bytes = 2 if trial.theirs[0][0].dtype.itemsize == 2 else trial.workload.matrix_bytes
    rows.append(report.make_row(trial.workload, trial.time(), trial.device.description, matrix_bytes, rows))
    print(report.table_line(rows[-1]), flush=True)


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "filters", nargs="*", metavar="FILTER", help="run the rows whose name-device holds any of these"
    )
    parser.add_argument("--ragged", action="store_true", help="beside each row, one with sizes that are off by a few")
    parser.add_argument("--profile", action="store_true", help="show each kernel's share")
    parser.add_argument("--baseline", action="store_true", help="use only what every device of a back end has")
    parser.add_argument("--autotune", action="store_true", help="search for blockings, rather than take the rules'")
    parser.add_argument("--small", action="store_true", help="tiny sizes, all on the CPU: a test of this script")
    parser.add_argument("--output", type=Path, metavar="FOLDER", help="write JSON, a table and a chart there")
    return parser


def main() -> int:
    arguments = parser().parse_args()
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False

    print(report.HEADING)
    rows: list[report.Row] = []
    failed = False
    for workload in chosen(arguments):
        try:
            trial = prepare(workload, arguments)
            if isinstance(trial, str):
                print(f"skipped {workload.name} on {workload.device}: {trial}", file=sys.stderr)
                continue
            add_row(trial, rows)
            if arguments.profile:
                print(trial.profile(), file=sys.stderr)
            del trial
        except (RuntimeError, ArithmeticError) as error:
            failed = True
            print(f"FAILED {workload.name} on {workload.device}: {error}", file=sys.stderr)
    if arguments.output:
        report.write(rows, arguments.output)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
