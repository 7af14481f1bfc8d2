"""Decoding speed and memory with seeded random weights in bf16 and in 4 bits, or with GGUF files of your own.

The random models have Llama 3.2 1B's shape, or on the CPU SmolLM2-135M's. On CUDA those of Qwen3.5-4B, Gemma 3 4B and
gpt-oss-20b follow, with a long prompt too.
"""

import argparse
import concurrent.futures
import json
import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import llama_cpp_peer
import tegula as tg
from family_shapes import FAMILIES

LLAMA_1B: dict[str, Any] = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 32.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
    "tie_word_embeddings": True,
    "torch_dtype": "bfloat16",
}
SMOLLM2 = LLAMA_1B | {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
}
MODELS = {"llama-1b": LLAMA_1B, "smollm2": SMOLLM2}
PROMPT = list(range(1, 17))
RUNS = 3
KINDS = ["BF16", "Q4_0"]
LONG_PROMPT = 4096
# The marks of `FAMILIES`: the part of the memory's bandwidth in decoding, and TFLOP/s in a prompt without experts.
BANDWIDTH_MARKS = {"BF16": 0.65, "Q4_0": 0.45}
PROMPT_MARK = 250


def write_model(config: dict[str, Any], folder: Path) -> None:
    # Imported here, so that the processes that measure do without them.
    import safetensors.torch
    import torch

    hidden, mlp = config["hidden_size"], config["intermediate_size"]
    queries, keys = (config[heads] * config["head_dim"] for heads in ("num_attention_heads", "num_key_value_heads"))
    layer = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (queries, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, queries),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (mlp, hidden),
        "mlp.up_proj": (mlp, hidden),
        "mlp.down_proj": (hidden, mlp),
    }
    shapes = {f"layers.{i}.{name}": shape for i in range(config["num_hidden_layers"]) for name, shape in layer.items()}
    shapes |= {"embed_tokens": (config["vocab_size"], hidden), "norm": (hidden,)}

    def draw(seed: int, shape: tuple[int, ...]) -> torch.Tensor:
        gain = float(len(shape) == 1)
        return torch.empty(shape).normal_(gain, 0.02, generator=torch.Generator().manual_seed(seed)).bfloat16()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        values = pool.map(draw, range(len(shapes)), shapes.values())
    folder.mkdir(parents=True, exist_ok=True)
    weights = {f"model.{name}.weight": value for name, value in zip(shapes, values, strict=True)}
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


def decode_rate(session: tg.llm.Session, tokens: int, **sampling: Any) -> float:
    """Tokens a second by the wall clock, from the first token to the last."""
    generation = session.generate(PROMPT, max_tokens=tokens + 1, **sampling)
    generation.next_token()
    start = time.perf_counter()
    completion = generation.finish()
    return (len(completion.tokens) - 1) / (time.perf_counter() - start)


def measure(path: Path, device_name: str, tokens: int, threads: int) -> tuple[float, str]:
    """The greedy rate, and a report."""
    device = tg.device(device_name, threads=threads)
    start = time.perf_counter()
    model = tg.llm.load(path, device=device)
    tg.synchronize(device)
    loaded = time.perf_counter()
    session = tg.llm.Session(model)
    session.generate(PROMPT).next_token()
    first_token = time.perf_counter() - loaded

    def median_rate(**sampling: Any) -> float:
        decode_rate(session, 4, **sampling)  # Compiles.
        return statistics.median(decode_rate(session, tokens, **sampling) for _ in range(RUNS))

    greedy, sampled = median_rate(), median_rate(temperature=0.6, top_k=50, top_p=0.9, seed=0)
    peak, needed = device.memory_usage().peak, model.nbytes + session.cache_nbytes
    report = (
        f"{path.name} on {device.name} ({device.description})\n"
        f"  load         {loaded - start:8.2f} s\n"
        f"  first token  {first_token:8.2f} s, with tracing and whatever the kernel cache lacks\n"
        f"  greedy       {greedy:8.1f} tokens/s, at {session.explain().launches} launches a token\n"
        f"  sampled      {sampled:8.1f} tokens/s, with top-k and top-p\n"
        f"  peak memory  {peak / 1e6:8.1f} MB, {peak / needed:.3f} of weights and KV cache ({needed / 1e6:.1f} MB)"
    )
    if device.name != "cpu":
        return greedy, report
    if not llama_cpp_peer.is_installed():
        return greedy, report + "\n  llama.cpp    skipped: it needs llama-bench"
    peer = llama_cpp_peer.decode_rate(path, tokens, device.target.compute_units, RUNS)
    return greedy, report + f"\n  llama.cpp    {peer:8.1f} tokens/s, of which greedy is {greedy / peer:.2f}x"


def prompt_rate(session: tg.llm.Session, first: int) -> float:
    """Prompts with another `first` token share nothing."""
    prompt = list(range(first, first + LONG_PROMPT))
    return session.generate(prompt, max_tokens=1).finish().prefill_tokens_per_s


def measure_family(name: str, kind: str, path: Path, device_name: str, tokens: int) -> str:
    family, device = FAMILIES[name](), tg.device(device_name)
    session = tg.llm.Session(tg.llm.load(path, device=device))
    decode_rate(session, 4)  # Compiles.
    decoding = statistics.median(decode_rate(session, tokens) for _ in range(RUNS))
    reading = statistics.median([prompt_rate(session, first) for first in range(RUNS + 1)][1:])
    share = decoding * family.active_bytes(kind) / device.target.rates.bandwidth
    teraflops = reading / LONG_PROMPT * family.prompt_flops(LONG_PROMPT) / 1e12
    mark = "" if "expert_count" in family.settings else f" (mark {PROMPT_MARK})"
    return (
        f"{path.name} on {device.name} ({device.description})\n"
        f"  greedy       {decoding:8.1f} tokens/s, {share:.0%} of the bandwidth (mark {BANDWIDTH_MARKS[kind]:.0%})\n"
        f"  prompt       {reading:8.0f} tokens/s over {LONG_PROMPT}, {teraflops:.0f} TFLOP/s{mark}"
    )


def run_family(name: str, device_name: str, tokens: int, folder: Path, keep: bool) -> None:
    for kind in KINDS:
        path = folder / f"{name}-{kind}.gguf"
        if not path.exists():
            FAMILIES[name]().write(path, kind)
        try:
            with new_process() as process:
                print(process.submit(measure_family, name, kind, path, device_name, tokens).result(), flush=True)
        except tg.Error as error:
            print(f"{path.name} on {device_name}: {error}", flush=True)
        if not keep:
            path.unlink()


def new_process() -> concurrent.futures.ProcessPoolExecutor:
    """One for each model, so that its peak memory and its first token owe nothing to another's."""
    return concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def random_models(model: str, root: Path) -> list[Path]:
    """A GGUF file for each of `KINDS`."""
    folder = root / model
    if not (folder / "config.json").exists():
        write_model(MODELS[model], folder)
    paths = [root / f"{model}-{kind}.gguf" for kind in KINDS]
    for path, kind in zip(paths, KINDS, strict=True):
        if not path.exists():
            llama_cpp_peer.write_gguf(folder, path, kind)
    return paths


def run_llama(paths: list[Path], device_name: str, tokens: int, threads: int) -> None:
    rates = []
    for path in paths:
        with new_process() as process:
            rate, report = process.submit(measure, path, device_name, tokens, threads).result()
        rates.append(rate)
        if len(rates) > 1:
            report += f"\n  greedy is {rate / rates[0]:.2f}x that of the first model"
        print(report, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", action="append", help="may be repeated; by default all but software GPUs")
    parser.add_argument("--model", choices=[*MODELS, *FAMILIES])
    parser.add_argument("--gguf", type=Path, action="append", help="measure this file instead; may be repeated")
    parser.add_argument("--threads", type=int, default=0, help="by default one for each core")
    parser.add_argument("--tokens", type=int, default=256, help=f"decoded in each of {RUNS} runs")
    parser.add_argument("--folder", type=Path, help="keep the models here, or use those that are here")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.device or [device.name for device in tg.devices() if not device.target.emulated]:
            model = arguments.model or ("smollm2" if name == "cpu" else "llama-1b")
            folder = arguments.folder or Path(scratch)
            if model in MODELS:
                run_llama(arguments.gguf or random_models(model, folder), name, arguments.tokens, arguments.threads)
            by_default = name.startswith("cuda") and not arguments.model and not arguments.gguf
            for family in FAMILIES:
                if by_default or family == model:
                    run_family(family, name, arguments.tokens, folder, keep=arguments.folder is not None)


if __name__ == "__main__":
    main()
