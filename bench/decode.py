"""How fast language models read prompts and decode one sequence, with seeded random weights or your own GGUF files.

By default a device runs the models that have marks for its back end.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.synchronize import Barrier, Lock
from pathlib import Path
from typing import Any

import llama_cpp_peer
import tegula as tg
from family_shapes import FAMILIES, Family

RUNS = 3
PROMPT = list(range(1, 17))
SHORT, LONG = 512, 4096
SAMPLING = {"temperature": 0.6, "top_k": 50, "top_p": 0.9, "seed": 0}

# By back end, model and GGUF type. A prompt's length and "decode" have tokens a second, "bandwidth" has the part of the
# memory's at which decoding reads its weights, and "TFLOP/s" is of the long prompt.
type Marks = dict[int | str, float]
MARKS: dict[str, dict[tuple[str, str], Marks]] = {
    "cpu": {("smollm2", "BF16"): {}, ("smollm2", "Q4_0"): {}},
    "webgpu": {("llama-1b", "BF16"): {"decode": 500}, ("llama-1b", "Q4_0"): {}},
    "vulkan": {
        ("llama-1b", "BF16"): {"decode": 780},
        ("llama-8b", "Q4_K"): {SHORT: 12_500, LONG: 12_000, "decode": 330},
        ("qwen3-moe", "Q4_K"): {LONG: 38_000, "decode": 1000},
    },
    "cuda": {
        ("llama-1b", "BF16"): {"decode": 990},
        ("llama-1b", "Q4_0"): {},
        ("llama-8b", "BF16"): {LONG: 33_000, "decode": 190},
        ("llama-8b", "Q4_K"): {SHORT: 18_000, LONG: 25_000, "decode": 470},
        ("qwen3-moe", "Q4_K"): {LONG: 70_000, "decode": 1500},
        ("qwen3.5-4b", "BF16"): {"bandwidth": 0.65, "TFLOP/s": 250},
        ("qwen3.5-4b", "Q4_0"): {"bandwidth": 0.45, "TFLOP/s": 250},
        ("gemma3-4b", "BF16"): {"bandwidth": 0.65, "TFLOP/s": 250},
        ("gemma3-4b", "Q4_0"): {"bandwidth": 0.45, "TFLOP/s": 250},
        ("gpt-oss-20b", "MXFP4"): {"bandwidth": 0.45},
        ("gpt-oss-20b", "BF16"): {"bandwidth": 0.65},
    },
}


@dataclass
class Case:
    device: str
    path: Path
    marks: Marks
    # For random weights, which are written to `path` unless it exists.
    family: Family | None = None
    kind: str = ""


def decode_rate(session: tg.llm.Session, prompt: list[int], tokens: int, **sampling: Any) -> float:
    """Tokens a second by the wall clock, from the first token to the last."""
    generation = session.generate(prompt, max_tokens=tokens + 1, ignore_eos=True, **sampling)
    generation.next_token()
    start = time.perf_counter()
    completion = generation.finish()
    return (len(completion.tokens) - 1) / (time.perf_counter() - start)


class Trial:
    """A model that is loaded, with all its programs compiled."""

    def __init__(self, case: Case, options: argparse.Namespace) -> None:
        self.case, self.tokens = case, options.tokens
        self.device = tg.device(case.device, threads=options.threads)
        self.firsts = itertools.count(1)
        if case.family and not case.path.exists():
            case.family.write(case.path, case.kind)
        start = time.perf_counter()
        model = tg.llm.load(case.path, device=self.device)
        tg.synchronize(self.device)
        loaded = time.perf_counter()
        # Each has a cache of its own size.
        self.shallow, self.deep = tg.llm.Session(model), tg.llm.Session(model)
        self.shallow.generate(PROMPT).next_token()
        self.load_seconds, self.first_token_seconds = loaded - start, time.perf_counter() - loaded

        decode_rate(self.shallow, PROMPT, self.tokens)
        decode_rate(self.shallow, PROMPT, 4, **SAMPLING)
        self.peak, self.needed = self.device.memory_usage().peak, model.nbytes + self.shallow.cache_nbytes
        self.reads_prompts = case.device != "cpu" and model.context_length > LONG + self.tokens
        if self.reads_prompts:
            decode_rate(self.deep, self.fresh_prompt(LONG), self.tokens)
            self.prompt_rate(LONG)
            self.prompt_rate(SHORT)

    def fresh_prompt(self, length: int) -> list[int]:
        """It starts as no other has, so nothing of it is cached."""
        first = next(self.firsts)
        return list(range(first, first + length))

    def prompt_rate(self, length: int) -> float:
        return self.deep.generate(self.fresh_prompt(length), max_tokens=1).finish().prefill_tokens_per_s

    def mark(self, name: int | str, form: str = ",.0f") -> str:
        return f" (mark {self.case.marks[name]:{form}})" if name in self.case.marks else ""

    def report(self) -> None:
        def median(rate: Callable[[], float]) -> float:
            return statistics.median(rate() for _ in range(RUNS))

        def row(name: str, rate: float, remark: str) -> None:
            print(f"  {name:14}{rate:9,.1f} tokens/s{remark}", flush=True)

        case, family, target = self.case, self.case.family, self.device.target
        print(
            f"{case.path.name} on {self.device.name} ({self.device.description})\n"
            f"  load          {self.load_seconds:9.2f} s\n"
            f"  first token   {self.first_token_seconds:9.2f} s, with tracing and whatever the kernel cache lacks\n"
            f"  peak memory   {self.peak / 1e6:9,.1f} MB, {self.peak / self.needed:.3f} of weights and KV cache"
        )
        greedy = median(lambda: decode_rate(self.shallow, PROMPT, self.tokens))
        remark = f"{self.mark('decode')}, at {self.shallow.explain().launches} launches a token"
        if family and case.device.startswith("cuda"):
            share = greedy * family.active_bytes(case.kind) / target.rates.bandwidth
            remark += f" and {share:.0%} of the bandwidth{self.mark('bandwidth', '.0%')}"
        row("decode", greedy, remark)
        row("sampled", decode_rate(self.shallow, PROMPT, self.tokens, **SAMPLING), ", with top-k and top-p")
        if self.reads_prompts:
            row(f"after {LONG:,}", decode_rate(self.deep, self.fresh_prompt(LONG), self.tokens), "")
            row(f"prompt {SHORT}", median(lambda: self.prompt_rate(SHORT)), self.mark(SHORT))
            reading, remark = median(lambda: self.prompt_rate(LONG)), self.mark(LONG)
            if family:
                remark += f", {reading / LONG * family.prompt_flops(LONG) / 1e12:.0f} TFLOP/s{self.mark('TFLOP/s')}"
            row(f"prompt {LONG:,}", reading, remark)
        if case.device == "cpu" and llama_cpp_peer.is_installed():
            peer = llama_cpp_peer.decode_rate(case.path, self.tokens, target.compute_units, RUNS)
            row("llama.cpp", peer, f", of which decode is {greedy / peer:.2f}x")
        elif case.device == "cpu":
            print("  llama.cpp     skipped: it needs llama-bench", flush=True)


def run(case: Case, options: argparse.Namespace, all_ready: Barrier, turn: Lock) -> None:
    try:
        try:
            trial = Trial(case, options)
        finally:
            all_ready.wait()
        with turn:
            trial.report()
    except tg.Error as error:
        print(f"{case.path.name} on {case.device}: {error}", flush=True)


def run_together(cases: list[Case], options: argparse.Namespace) -> bool:
    """Each has a process, so that its peak memory and its first token owe nothing to another's."""
    context = multiprocessing.get_context("spawn")
    all_ready, turn = context.Barrier(len(cases)), context.Lock()
    processes = [context.Process(target=run, args=(case, options, all_ready, turn)) for case in cases]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return all(process.exitcode == 0 for process in processes)


def cases_for(device: str, options: argparse.Namespace, folder: Path) -> list[Case]:
    if options.gguf:
        return [Case(device, path, {}) for path in options.gguf]
    marks = MARKS[device.partition(":")[0]]
    chosen = [] if options.model else list(marks)
    for name, _, kind in (model.partition(":") for model in options.model or []):
        kinds = [kind] if kind else [each for model, each in marks if model == name] or ["BF16", "Q4_0"]
        chosen += [(name, each) for each in kinds]
    return [
        Case(device, folder / f"{name}-{kind}.gguf", marks.get((name, kind), {}), FAMILIES[name](), kind)
        for name, kind in chosen
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", action="append", help="may be repeated; by default all but software GPUs")
    parser.add_argument(
        "--model", action="append", help=f"NAME or NAME:TYPE, of {', '.join(FAMILIES)}; may be repeated"
    )
    parser.add_argument("--gguf", type=Path, action="append", help="measure this file instead; may be repeated")
    parser.add_argument("--threads", type=int, default=0, help="by default one for each core")
    parser.add_argument("--tokens", type=int, default=128, help=f"decoded in each of {RUNS} runs")
    parser.add_argument("--folder", type=Path, help="keep the models here, or use those that are here")
    parser.add_argument("--jobs", type=int, default=1, help="load so many models at once, and then time each alone")
    options = parser.parse_args()
    for model in options.model or []:
        if model.partition(":")[0] not in FAMILIES:
            parser.error(f"no model is called {model}")

    succeeded = True
    for device in options.device or [device.name for device in tg.devices() if not device.target.emulated]:
        for first in range(0, len(cases_for(device, options, Path())), options.jobs):
            with contextlib.nullcontext(options.folder) if options.folder else tempfile.TemporaryDirectory() as folder:
                cases = cases_for(device, options, Path(folder))[first : first + options.jobs]
                succeeded &= run_together(cases, options)
    raise SystemExit(0 if succeeded else 1)


if __name__ == "__main__":
    main()
