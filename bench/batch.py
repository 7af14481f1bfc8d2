"""How fast an engine decodes many sequences at once, with seeded random weights or your own GGUF files.

By default a device runs the models that have marks for its back end.
"""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import tegula as tg
from family_shapes import FAMILIES

RUNS = 3
PROMPT, TOKENS = 512, 64
SAMPLING = {"temperature": 0.6, "top_k": 50, "top_p": 0.9}

# By back end, model and GGUF type: tokens a second for each size of the batch.
MARKS: dict[str, dict[tuple[str, str], dict[int, float | None]]] = {
    "cpu": {("smollm2", "Q4_0"): {1: None, 8: None}},
    "webgpu": {("llama-1b", "Q4_0"): {8: None, 32: None}},
    "vulkan": {("llama-8b", "Q4_K"): {8: None, 32: 3000}},
    "cuda": {("llama-8b", "Q4_K"): {8: 2400, 32: 5000}, ("llama-8b", "BF16"): {32: 4300, 64: 7300}},
}


def new_engine(model: tg.llm.Model, size: int) -> tg.llm.Engine:
    return tg.llm.Engine(model, max_sequences=size, cache_tokens=max(size * (PROMPT + 2 * TOKENS + size), 1024))


def batch_rate(engine: tg.llm.Engine, size: int, **sampling: Any) -> float:
    """Tokens a second by the wall clock, while the last of `size` requests decodes. No two share a prefix."""

    def start(max_tokens: int | None) -> tg.llm.Generation:
        prompt = random.choices(range(engine.model.vocab_size), k=PROMPT)
        return engine.generate(prompt, max_tokens=max_tokens, ignore_eos=True, **sampling)

    before = engine.stats().preemptions
    others, last = [start(None) for _ in range(size - 1)], start(TOKENS + 1)
    last.next_token()
    began = time.perf_counter()
    last.finish()
    seconds = time.perf_counter() - began
    if engine.stats().preemptions > before or any(other.read(0).stop_reason for other in others):
        raise RuntimeError("the batch was not full to the end")
    return size * TOKENS / seconds


def report(path: Path, device: tg.Device, marks: dict[int, float | None]) -> None:
    model = tg.llm.load(path, device=device)
    print(f"{path.name} on {device.name} ({device.description}): {TOKENS} tokens after prompts of {PROMPT}")
    for size, mark in marks.items():
        engine = new_engine(model, size)
        # The first run of each compiles.
        greedy, sampled = (
            statistics.median([batch_rate(engine, size, **sampling) for _ in range(RUNS + 1)][1:])
            for sampling in ({}, SAMPLING)
        )
        remark = f" (mark {mark:,})" if mark else ""
        print(f"  batch of {size:<4}{greedy:9,.0f} tokens/s{remark}, {sampled:,.0f} with top-k and top-p", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", action="append", help="may be repeated; by default all but software GPUs")
    parser.add_argument("--gguf", type=Path, action="append", help="measure this file instead; may be repeated")
    parser.add_argument("--size", type=int, action="append", help="of the batch; may be repeated")
    parser.add_argument("--folder", type=Path, help="keep the models here, or use those that are here")
    options = parser.parse_args()

    for name in options.device or [device.name for device in tg.devices() if not device.target.emulated]:
        device = tg.device(name)
        for path in options.gguf or []:
            report(path, device, dict.fromkeys(options.size or [8, 32]))
        for (model, kind), marks in ({} if options.gguf else MARKS[device.name.partition(":")[0]]).items():
            with tempfile.TemporaryDirectory() as scratch:
                path = (options.folder or Path(scratch)) / f"{model}-{kind}.gguf"
                if not path.exists():
                    FAMILIES[model]().write(path, kind)
                report(path, device, {size: marks.get(size) for size in options.size or marks})


if __name__ == "__main__":
    main()
