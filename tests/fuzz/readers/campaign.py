"""Runs the fuzzer of each reader in turn. Corpora grow from run to run, and inputs that fail are kept beside them."""

import argparse
import subprocess
import sys
from pathlib import Path

from seeds import SEEDS

TESTS = Path(__file__).parents[2]
BUILD = TESTS.parent / "build"
sys.path.append(str(TESTS / "python"))  # For the tests' own files.


def fuzz(reader, options):
    corpus = options.output / reader
    if not corpus.exists():
        options.output.mkdir(parents=True, exist_ok=True)
        seeds = list(SEEDS[reader](options.output))
        corpus.mkdir()
        for number, seed in enumerate(seeds):
            (corpus / f"seed_{number}").write_bytes(seed)
    limits = [f"-max_total_time={options.seconds}", "-timeout=20", "-malloc_limit_mb=512", "-max_len=8192"]
    command = [options.program, f"--reader={reader}", *limits, "-print_funcs=0", f"-artifact_prefix={corpus}-", corpus]
    return subprocess.run(command, check=False).returncode == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reader", action="append", choices=SEEDS, help="by default, all")
    parser.add_argument("--seconds", type=int, default=600, help="for each reader")
    parser.add_argument("--program", type=Path, default=BUILD / "bin" / "fuzz_readers")
    parser.add_argument("--output", type=Path, default=BUILD / "fuzz")
    options = parser.parse_args()
    if failed := [reader for reader in options.reader or SEEDS if not fuzz(reader, options)]:
        sys.exit(f"faults in: {', '.join(failed)}")
