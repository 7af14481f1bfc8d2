"""Whole runs: against PyTorch's, against each other, and the examples."""

import functools
import math
import re
import runpy
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tegula as tg
from manual import BUILD, ROOT
from oracle import cases, generator, need_hardware

WORDS, WIDTH, BATCH, STEPS = 16, 16, 32, 50
SHAPES = {"embedding": (WORDS, WIDTH), "hidden": (WIDTH, WIDTH), "bias": (WIDTH,), "head": (WIDTH, WORDS)}
WEIGHTS = {name: generator(name).standard_normal(shape, np.float32) / 4 for name, shape in SHAPES.items()}
OPTIONS = {"AdamW": {"weight_decay": 0.1}, "SGD": {"momentum": 0.9, "nesterov": True, "weight_decay": 0.01}}
RATES = {"AdamW": 0.02, "SGD": 0.3}


def draw_batch(key, step):
    """Words, and which of their features dropout keeps."""
    first, second = tg.random.split(tg.random.fold_in(key, step))
    words = tg.random.randint(first, 0, WORDS, BATCH, dtype=tg.int32)
    return words, tg.random.bernoulli(second, 0.9, (BATCH, WIDTH))


def loss_of(library, weights, words, kept):
    logits = library.gelu(weights["embedding"][words] @ weights["hidden"] + weights["bias"]) * kept @ weights["head"]
    return logits, (words * 5 + 3) % WORDS


class Run:
    def __init__(self, name, device, dtype=tg.float32):
        optimizer = getattr(tg.optim, name)(**OPTIONS[name])
        weights = {name: tg.asarray(values, device=device) for name, values in WEIGHTS.items()}
        self.tree = weights, optimizer.init(weights), tg.random.key(1, device=device)

        def loss(weights, *batch):
            logits, targets = loss_of(tg, tg.tree_map(lambda x: x.astype(dtype), weights), *batch)
            return tg.cross_entropy(logits.astype(tg.float32), targets)

        @tg.jit(donate=[0])
        def step(tree):
            weights, state, key = tree
            value, gradients = tg.value_and_grad(loss)(weights, *draw_batch(key, state.step))
            lr = RATES[name] * (1 - state.step / STEPS)
            return (*optimizer.update(weights, tg.optim.clip_grad_norm(gradients, 0.5)[0], state, lr=lr), key), value

        self.step = step

    def advance(self, steps):
        losses = []
        for _ in range(steps):
            self.tree, loss = self.step(self.tree)
            losses.append(loss)
        assert self.step.cache_size() == 1
        return [float(loss) for loss in losses]

    def bits(self):
        return tg.tree_map(lambda x: x.numpy().tobytes(), self.tree)


@functools.cache
def pytorchs_curve(name):
    weights = {name: torch.tensor(values).double().requires_grad_() for name, values in WEIGHTS.items()}
    optimizer = getattr(torch.optim, name)(weights.values(), **OPTIONS[name])
    losses = []
    for step in range(STEPS):
        words, kept = (torch.tensor(x.numpy()) for x in draw_batch(tg.random.key(1, device="cpu"), step))
        loss = F.cross_entropy(*loss_of(F, weights, words.long(), kept))
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 0.5)
        optimizer.param_groups[0]["lr"] = RATES[name] * (1 - step / STEPS)
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2
    return losses


@cases(
    ("name", "dtype", "tolerance"),
    [("AdamW", tg.float32, 1e-4), ("SGD", tg.float32, 1e-4), ("AdamW", tg.bfloat16, 0.05)],
)
def test_the_loss_follows_pytorchs(name, dtype, tolerance, device):
    if (name, dtype) != ("AdamW", tg.float32):
        need_hardware(device)
    run = Run(name, device, dtype)
    np.testing.assert_allclose(run.advance(STEPS), pytorchs_curve(name), rtol=tolerance)
    assert {weight.dtype for weight in run.tree[0].values()} == {tg.float32}


def test_a_second_run_and_a_resumed_one_give_the_same_bits(device, tmp_path):
    first, second, resumed = (Run("AdamW", device) for _ in range(3))
    losses = first.advance(12)
    assert second.advance(5) == losses[:5]
    tg.save_checkpoint(tmp_path / "run.safetensors", second.tree)
    resumed.tree = tg.load_checkpoint(
        tmp_path / "run.safetensors", (*resumed.tree[:2], tg.random.key(2, device=device))
    )
    assert second.advance(7) == resumed.advance(7) == losses[5:]
    assert first.bits() == second.bits() == resumed.bits()


def skip_baseline(device):
    need_hardware(device)
    if device != tg.device(device.name):
        pytest.skip("an example takes a device by its name alone")


def test_the_experts_example(device, tmp_path, capsys):
    skip_baseline(device)
    main = runpy.run_path(str(ROOT / "examples" / "experts.py"))["main"]
    # A checkpoint every 8 steps, and a smaller batch.
    main.__globals__.update(STEPS_BETWEEN_CHECKPOINTS=8, BATCH=4, WARM_UP=4)
    plot, whole, halfway = (tmp_path / name for name in ("loss.png", "whole.safetensors", "halfway.safetensors"))
    arguments = [f"--device={device.name}", "--dtype=bfloat16", "--steps=16", "--sample=3", f"--plot={plot}"]

    def save_and_keep_the_first(path, tree):
        save(path, tree)
        if not halfway.exists():
            save(halfway, tree)

    save = tg.save_checkpoint
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tg, "save_checkpoint", save_and_keep_the_first)
        main([*arguments, f"--checkpoint={whole}"])
    printed, progress = capsys.readouterr()
    assert float(re.search(r"held-out text is (\S+)", printed)[1]) < math.log(256) - 1.5
    assert "16/16" in progress
    assert plot.read_bytes().startswith(b"\x89PNG")

    assert halfway.read_bytes() != whole.read_bytes()
    main([*arguments, f"--checkpoint={halfway}"])
    assert halfway.read_bytes() == whole.read_bytes()


def test_the_classifier_example(device, tmp_path):
    skip_baseline(device)
    plot, checkpoint = tmp_path / "loss.svg", tmp_path / "run.safetensors"
    command = [BUILD / "bin" / "example_classifier", device.name, "80", plot, checkpoint]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    assert float(done.stdout.partition("%")[0]) > 90
    assert "] 80/80" in done.stderr
    assert len(ElementTree.parse(plot).find("{*}polyline").get("points").split()) == 80
    assert tg.load(checkpoint, device="cpu")["1.0"].item() == 80
