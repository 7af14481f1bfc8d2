"""llama.cpp as the peer for decoding on the CPU. It needs `llama-bench` on the PATH."""

import json
import shutil
import subprocess
from pathlib import Path


def is_installed() -> bool:
    return shutil.which("llama-bench") is not None


def decode_rate(path: Path, tokens: int, threads: int, runs: int) -> float:
    options = {"-m": path, "-p": 0, "-n": tokens, "-t": threads, "-r": runs, "-ngl": 0, "-o": "json"}
    command = ["llama-bench", *(str(word) for option in options.items() for word in option)]
    return float(json.loads(subprocess.run(command, capture_output=True, check=True).stdout)[0]["avg_ts"])
