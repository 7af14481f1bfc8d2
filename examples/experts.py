"""Trains a small mixture-of-experts transformer to predict the next byte of a text. Needs no download.

python examples/experts.py [TEXT] [--steps N] [--device D] [--dtype bfloat16] [--checkpoint FILE] [--plot FILE]

The text is by default the Python Language Reference, as it comes with Python's `help`: copyright of the Python Software
Foundation, under its licence, version 2. The progress bar needs tqdm, and the plot Matplotlib.
"""

import argparse
import math
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

import tegula as tg

BYTES, WIDTH, HEADS, LAYERS = 256, 64, 2, 2
EXPERTS, CHOSEN, HIDDEN = 4, 2, 128
BATCH, CONTEXT = 16, 64
RATE, WARM_UP, BALANCE = 1e-2, 30, 0.01
STEPS_BETWEEN_CHECKPOINTS = 100

Layer = dict[str, tg.Tensor]
Model = dict[str, Any]


def new_model(key: tg.Tensor) -> Model:
    keys = iter(tg.random.split(key, 2 + 5 * LAYERS))

    def matrices(*shape: int) -> tg.Tensor:
        return tg.random.normal(next(keys), shape) / math.sqrt(2 * shape[-2])

    def layer() -> Layer:
        attention = {"qkv": matrices(WIDTH, 3 * WIDTH), "out": matrices(WIDTH, WIDTH)}
        experts = {"up": matrices(EXPERTS, WIDTH, HIDDEN), "down": matrices(EXPERTS, HIDDEN, WIDTH)}
        return attention | experts | {"router": matrices(WIDTH, EXPERTS)}

    embedding = tg.random.normal(next(keys), (BYTES, WIDTH))
    return {"embedding": embedding, "layers": [layer() for _ in range(LAYERS)], "head": matrices(WIDTH, BYTES)}


def attend(layer: Layer, x: tg.Tensor) -> tg.Tensor:
    batch, length, _ = x.shape
    q, k, v = (
        tg.swapaxes(part.reshape((batch, length, HEADS, -1)), 1, 2) for part in tg.split(x @ layer["qkv"], 3, -1)
    )
    positions = tg.arange(length, device=x.device)
    frequencies = 1000.0 ** -tg.arange(0, 1, 2 / q.shape[-1], device=x.device)
    heads = tg.attention(tg.rope(q, positions, frequencies), tg.rope(k, positions, frequencies), v, causal=True)
    return tg.swapaxes(heads, 1, 2).reshape(x.shape) @ layer["out"]


def consult_experts(layer: Layer, x: tg.Tensor) -> tuple[tg.Tensor, tg.Tensor]:
    """What each token's chosen experts make of it, and a loss that is least when all experts are equally busy."""
    tokens = x.reshape((-1, WIDTH))
    chances = tg.softmax((tokens @ layer["router"]).astype(tg.float32))
    weights, ids = tg.top_k(chances, CHOSEN)
    hidden = tg.gelu(tg.grouped_matmul(tokens, layer["up"], ids))
    answers = tg.grouped_matmul(hidden.reshape((-1, HIDDEN)), layer["down"], ids.reshape(-1))
    mixed = tg.sum(answers.reshape((-1, CHOSEN, WIDTH)) * weights[..., None].astype(x.dtype), axis=1)
    shares = tg.mean(ids[..., None] == tg.arange(EXPERTS, device=x.device), axis=(0, 1))
    return mixed.reshape(x.shape), EXPERTS * tg.sum(shares * tg.mean(chances, axis=0))


def predict(model: Model, text: tg.Tensor, dtype: str) -> tuple[tg.Tensor, tg.Tensor]:
    """The logits of the byte after each of `text`, and the experts' imbalance."""
    # The model stays in float32, and so do its gradients.
    model = tg.tree_map(lambda weight: weight.astype(dtype), model)
    x = model["embedding"][text]
    imbalances = []
    for layer in model["layers"]:
        x = x + attend(layer, tg.rms_norm(x))
        change, imbalance = consult_experts(layer, tg.rms_norm(x))
        x = x + change
        imbalances.append(imbalance)
    return (tg.rms_norm(x) @ model["head"]).astype(tg.float32), tg.mean(tg.stack(imbalances))


def losses(model: Model, text: tg.Tensor, key: tg.Tensor, dtype: str) -> tuple[tg.Tensor, tg.Tensor]:
    """What is minimised, and the part of it that is the loss in nats a byte, on passages that `key` picks."""
    starts = tg.random.randint(key, 0, text.size - CONTEXT, (BATCH, 1))
    passages = text[starts + tg.arange(CONTEXT + 1, device=text.device)]
    logits, imbalance = predict(model, passages[:, :-1], dtype)
    loss = tg.cross_entropy(logits.reshape((-1, BYTES)), passages[:, 1:].reshape(-1))
    return loss + BALANCE * imbalance, loss


def train(model: Model, text: tg.Tensor, key: tg.Tensor, options: argparse.Namespace) -> tuple[Model, list[float]]:
    optimizer = tg.optim.AdamW(betas=(0.9, 0.95), weight_decay=0.1)
    state = optimizer.init(model)
    if options.checkpoint and options.checkpoint.exists():
        model, state, key = tg.load_checkpoint(options.checkpoint, (model, state, key))

    # One program draws the batch, runs forward and back, clips, and updates the model in place.
    @tg.jit(donate=[0, 1])
    def step(model: Model, state: tg.optim.State) -> tuple[Model, tg.optim.State, tg.Tensor]:
        batch_key = tg.random.fold_in(key, state.step)
        gradients, loss = tg.grad(losses, has_aux=True)(model, text, batch_key, options.dtype)
        gradients, _ = tg.optim.clip_grad_norm(gradients, 1.0)
        lr = RATE * tg.minimum((state.step + 1) / WARM_UP, 1 - state.step / options.steps)
        return *optimizer.update(model, gradients, state, lr=lr), loss

    curve = [math.nan] * int(state.step)
    progress = tqdm(range(len(curve), options.steps), initial=len(curve), total=options.steps, unit="step")
    for _ in progress:
        model, state, loss = step(model, state)
        curve.append(float(loss))
        progress.set_postfix(loss=f"{curve[-1]:.3f}", refresh=False)
        if options.checkpoint and (len(curve) % STEPS_BETWEEN_CHECKPOINTS == 0 or len(curve) == options.steps):
            tg.save_checkpoint(options.checkpoint, (model, state, key))
    return model, curve


def continuation(model: Model, text: tg.Tensor, key: tg.Tensor, options: argparse.Namespace) -> str:
    @tg.jit
    def extend(window: tg.Tensor, key: tg.Tensor) -> tg.Tensor:
        logits = predict(model, window[None], options.dtype)[0][0, -1]
        choice = tg.argmax(logits / 0.6 - tg.log(-tg.log(tg.random.uniform(key, BYTES))), keepdims=True)
        return tg.concat([window[1:], choice.astype(window.dtype)])

    window = text[:CONTEXT]
    written = bytearray()
    for position in range(options.sample):
        window = extend(window, tg.random.fold_in(key, position))
        written.append(int(window[-1]))
    return written.decode(errors="replace")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Trains a small mixture-of-experts transformer on a text.")
    parser.add_argument("text", nargs="?", type=Path, help="by default the Python Language Reference")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"], help="to compute in")
    parser.add_argument("--checkpoint", type=Path, help="is written now and then, and resumed from if it exists")
    parser.add_argument("--plot", default="experts.png")
    parser.add_argument("--sample", type=int, default=300, help="how many bytes the model writes at the end")
    options = parser.parse_args(arguments)
    if options.text and not options.text.is_file():
        parser.error(f"there is no file {options.text}")
    data = options.text.read_bytes() if options.text else "".join(topics.values()).encode()
    if len(data) < 20 * CONTEXT:
        parser.error(f"the text has {len(data)} bytes, and needs {20 * CONTEXT}")

    text = tg.asarray(np.frombuffer(data, np.uint8), tg.int32, options.device)
    seen, held_out = text[: text.size * 9 // 10], text[text.size * 9 // 10 :]
    keys = tg.random.split(tg.random.key(0, device=text.device), 4)
    model, curve = train(new_model(keys[0]), seen, keys[1], options)
    final = float(tg.jit(losses)(model, held_out, keys[2], options.dtype)[1])

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(curve, linewidth=0.8, label="Training")
    axes.plot([len(curve)], [final], "o", label="The last tenth of the text, held out")
    axes.set(xlabel="Step", ylabel="Loss (nats a byte)")
    axes.legend()
    figure.savefig(options.plot)
    print(f"The loss on held-out text is {final:.3f} nats a byte. The plot is in {options.plot}.")
    print(continuation(model, held_out, keys[3], options))


if __name__ == "__main__":
    main()
