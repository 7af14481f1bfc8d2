"""A campaign: checks many cases, and writes each fault to a file, shrunk."""

import argparse
import collections
import sys
from pathlib import Path

from .case import Case
from .check import DEVICES, RUNNERS, STAND_INS, draw, is_available
from .shrink import shrink
from .worker import Checker

CHOICES = [*DEVICES, *(f"cuda:{index}" for index in range(1, 6)), *STAND_INS]


def parse_arguments():
    parser = argparse.ArgumentParser("differential", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="cases to check again, in place of random ones")
    parser.add_argument("--count", type=int, default=10_000, help="seeds to try; each gives a case in each language")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--language", action="append", choices=RUNNERS, help="by default, all")
    parser.add_argument("--device", action="append", choices=CHOICES, help="by default, all that are here")
    parser.add_argument("--one-mode", action="store_true", help="run each case in one mode, and not in all")
    parser.add_argument("--patience", type=float, default=120, help="processor seconds after which a run has hung")
    parser.add_argument("--most-wgsl", type=int, metavar="BYTES", help="on WebGPU, skip the cases that take more")
    parser.add_argument("--output", type=Path, default=Path("build/fuzz"), help="the folder for cases that fail")
    return parser.parse_args()


def report(case, name, device, mode, outcome, checker, folder):
    print(f"{name} on {device}, {mode}: {outcome.kind}: {outcome.detail}", flush=True)
    if outcome.kind != "hang":
        case = shrink(case, lambda smaller: checker.check(smaller, device, mode).kind == outcome.kind)
        outcome = checker.check(case, device, mode)
    folder.mkdir(parents=True, exist_ok=True)
    remarks = f"On {device}, {mode}: {outcome.kind}: {outcome.detail}".replace("\n", "\n# ")
    (folder / f"{name}.txt").write_text(f"{case}\n# {remarks}\n")


def main():
    options = parse_arguments()
    devices = options.device or list(filter(is_available, DEVICES))
    seeds = range(options.first, options.first + options.count)
    cases = [(0, path.stem, Case.parse(path.read_text())) for path in options.files] or (
        (seed, f"{language}_{seed}", draw(language, seed)[0])
        for seed in seeds
        for language in options.language or RUNNERS
    )
    tally, faults = collections.Counter(), 0
    with Checker(options.patience, options.most_wgsl) as checker:
        for done, (seed, name, case) in enumerate(cases, 1):
            modes = RUNNERS[case.language].MODES
            modes = [modes[seed % len(modes)]] if options.one_mode else modes
            for device, mode in ((device, mode) for device in devices for mode in modes):
                outcome = checker.check(case, device, mode)
                tally[f"{device} {outcome.kind}"] += 1
                if outcome.is_fault:
                    faults += 1
                    report(case, name, device, mode, outcome, checker, options.output)
                    break
            if done % 100 == 0:
                print(f"{done} cases, {checker.seconds():.0f} processor seconds; runs: {dict(tally)}", flush=True)
        print(f"{done} cases, {checker.seconds():.0f} processor seconds, {faults} faults; runs: {dict(tally)}")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
