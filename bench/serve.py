"""`tegula serve` over HTTP on loopback: throughput, and the time to the first token.

Each client streams one request after another. By default a device serves a model of seeded random weights.
"""

import argparse
import contextlib
import http.client
import json
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import tegula as tg
from family_shapes import FAMILIES

# By back end: the model, its GGUF type, and the numbers of clients.
CASES = {
    "cpu": ("smollm2", "Q4_0", [1, 4]),
    "webgpu": ("llama-1b", "Q4_0", [1, 8]),
    "vulkan": ("llama-8b", "Q4_K", [1, 8, 32]),
    "cuda": ("llama-8b", "Q4_K", [1, 8, 32]),
}


def find_program() -> Path:
    """In the wheel, or beside the package that was built."""
    package = Path(tg.__file__).parent
    return next(path for folder in (package, package.parents[1]) if (path := folder / "bin" / "tegula").exists())


@contextlib.contextmanager
def serving(model: Path, device: str, context: int, clients: int) -> Iterator[int]:
    """The server's port."""
    sizes = [
        "--context",
        str(context),
        "--cache-tokens",
        str((context + 256) * clients),
        "--max-sequences",
        str(clients),
    ]
    words = [str(find_program()), "serve", str(model), "--device", device, "--port", "0", "--api-key", "bench", *sizes]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = ""
            for line in server.stderr or []:
                said += line
                if line.startswith("listening on"):
                    yield int(line.rpartition(":")[2])
                    return
            raise RuntimeError(said)
        finally:
            server.terminate()


def ask(connection: http.client.HTTPConnection, prompt: int, tokens: int) -> float:
    """The seconds to the first token. No two prompts share a prefix."""
    request = {"prompt": random.choices(range(1000), k=prompt), "max_tokens": tokens, "ignore_eos": True}
    body = json.dumps(request | {"stream": True, "stream_options": {"include_usage": True}})
    start = time.perf_counter()
    connection.request("POST", "/v1/completions", body, {"Authorization": "Bearer bench"})
    response = connection.getresponse()
    first = next((line for line in response if line.startswith(b"data: ")), None)
    waited = time.perf_counter() - start
    events = response.read().split(b"data: ")
    if first is None or len(events) < 3 or json.loads(events[-2])["usage"]["completion_tokens"] != tokens:
        raise RuntimeError(f"HTTP {response.status}: {first!r}, {events[-2:]}")
    return waited


def measure(port: int, clients: int, requests: int, prompt: int, tokens: int) -> str:
    def client(_: int) -> list[float]:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            return [ask(connection, prompt, tokens) for _ in range(requests)]

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        waits = np.array(list(pool.map(client, range(clients))))
    rate = waits.size / (time.perf_counter() - start)
    median, worst = np.percentile(waits, [50, 99]) * 1e3
    return (
        f"{clients:4} at once {rate * tokens:8,.0f} tokens/s {rate:6.1f} requests/s;"
        f" first token after {median:,.0f} ms, or {worst:,.0f} ms at the 99th percentile"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", action="append", help="may be repeated; by default all but software GPUs")
    parser.add_argument("--model", type=Path, help="serve this folder or GGUF file instead")
    parser.add_argument("--clients", type=int, action="append", help="how many at once; may be repeated")
    parser.add_argument("--requests", type=int, default=4, help="of each client")
    parser.add_argument("--prompt", type=int, default=512, help="the tokens of a prompt")
    parser.add_argument("--tokens", type=int, default=128, help="the tokens of a reply")
    options = parser.parse_args()

    for name in options.device or [device.name for device in tg.devices() if not device.target.emulated]:
        family, kind, usual = CASES[name.partition(":")[0]]
        counts = options.clients or usual
        with tempfile.TemporaryDirectory() as scratch:
            path = options.model or Path(scratch) / f"{family}-{kind}.gguf"
            if not options.model:
                FAMILIES[family]().write(path, kind, with_tokenizer=True)
            print(f"{path.name} on {name}, over HTTP: {options.tokens} tokens after prompts of {options.prompt}")
            with serving(path, name, options.prompt + options.tokens + 1, max(counts)) as port:
                for clients in counts:
                    measure(port, clients, 2, options.prompt, options.tokens)  # This compiles.
                    print(measure(port, clients, options.requests, options.prompt, options.tokens), flush=True)


if __name__ == "__main__":
    main()
