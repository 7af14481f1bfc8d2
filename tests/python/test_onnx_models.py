"""Real models from the hub against ONNX Runtime, and the examples that use them."""

import functools
import os
import re
import runpy
import wave
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from safetensors.torch import load_file

import tegula as tg
from oracle import generator

EXAMPLES = Path(__file__).parents[2] / "examples"
MINILM = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
VOICE = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


@functools.cache
def download(repository, file):
    try:
        return huggingface_hub.hf_hub_download(repository, file)
    except OSError as error:
        pytest.skip(f"the hub does not serve {repository}: {error}")


@pytest.fixture(scope="module")
def fast_device(device):
    if device.target.emulated and not os.environ.get("TEGULA_SLOW_TESTS"):
        pytest.skip("it needs a real GPU, or minutes and TEGULA_SLOW_TESTS=1")
    return device


def agree(path, device, *calls, tolerance=1e-4):
    """Gives the plan of the last call."""
    model, session = tg.onnx.load(path, device=device), onnxruntime.InferenceSession(path)
    for inputs in calls:
        for got, want in zip(model(inputs).values(), session.run(None, inputs), strict=True):
            assert got.shape == want.shape
            assert np.linalg.norm(got.numpy() - want) <= tolerance * np.linalg.norm(want)
    return model.explain(calls[-1]).graph


def export(module, shape, path, free_axes):
    x = (torch.zeros(shape),)
    torch.onnx.export(module.eval(), x, path, input_names=["x"], dynamic_axes={"x": free_axes}, dynamo=False)
    return path


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    """timm's weights, in transformers' layers."""
    config = transformers.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    module = transformers.ResNetModel(config)
    weights = {}
    for name, tensor in load_file(download("timm/resnet18.a1_in1k", "model.safetensors")).items():
        name = re.sub(r"^layer(\d)", lambda match: f"encoder.stages.{int(match[1]) - 1}.layers", name)
        name = re.sub(r"^(conv|bn)1", r"embedder.embedder.\1", name)
        name = re.sub(r"(conv|bn)(\d)", lambda match: f"layer.{int(match[2]) - 1}.{match[1]}", name)
        name = name.replace("downsample.0", "shortcut.conv").replace("downsample.1", "shortcut.bn")
        weights[name.replace("conv", "convolution").replace("bn", "normalization")] = tensor
    assert not module.load_state_dict(weights, strict=False).missing_keys
    return export(module, (1, 3, 64, 64), tmp_path_factory.mktemp("resnet") / "model.onnx", {0: "n", 2: "h", 3: "w"})


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    download("openai/whisper-tiny", "config.json")
    folder = Path(download("openai/whisper-tiny", "model.safetensors")).parent
    encoder = transformers.WhisperModel.from_pretrained(folder).encoder
    return export(encoder, (1, 80, 3000), tmp_path_factory.mktemp("whisper") / "model.onnx", {0: "batch"})


def tokens(*lengths):
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids = generator(lengths).integers(1000, 20000, mask.shape)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}


def test_minilm(device):
    plan = agree(download(*MINILM), device, tokens(9), tokens(21, 5, 13))
    assert ("cut:" in plan, plan.count("= attention("), plan.count("= gelu(")) == (False, 6, 6)


def test_a_new_length_needs_no_new_kernel(device):
    model = tg.onnx.load(download(*MINILM), device=device)
    seen, new = ({kernel.source for kernel in model.explain(tokens(n, n), emit="tile").kernels} for n in [101, 107])
    assert new == seen


def test_resnet(fast_device, resnet):
    shapes = [(1, 3, 224, 224), (2, 3, 75, 97)]
    agree(resnet, fast_device, *({"x": generator(shape).standard_normal(shape, np.float32)} for shape in shapes))


def test_whisper_encoder(fast_device, whisper):
    # The model fixes the length, so a second size is a second half minute of sound.
    shapes = [(1, 80, 3000)] + [(2, 80, 3000)] * (not fast_device.target.emulated)
    calls = ({"x": generator(shape).uniform(-1, 1, shape).astype(np.float32)} for shape in shapes)
    assert agree(whisper, fast_device, *calls).count("= attention(") == 4


def test_piper(fast_device):
    def phonemes(count):
        ids = generator(count).integers(14, 60, (1, count))
        return {"input": ids, "input_lengths": np.array([count]), "scales": np.float32([0, 1, 0])}

    agree(download(*VOICE), fast_device, phonemes(7), phonemes(11), tolerance=1e-3)


def example(name, *arguments):
    runpy.run_path(str(EXAMPLES / name))["main"]([*map(str, arguments), "--device", "cpu"])


def test_the_similarity_example(capsys):
    download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    example("similarity.py", "A cat sleeps.", "The kitten is taking a nap.", "Interest rates rose.")
    table = np.array([line.split()[:3] for line in capsys.readouterr().out.splitlines()], float)
    np.testing.assert_array_equal(np.diag(table), 1)
    assert table[0, 1] > 0.5 > 0.2 > table[0, 2]


def test_the_speech_example(tmp_path):
    download(*VOICE)
    example("speak.py", "həlˈoʊ", "--output", tmp_path / "hello.wav")
    with wave.open(str(tmp_path / "hello.wav")) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)
        assert 0.2 < len(samples) / file.getframerate() < 2
    assert samples.std() > 300
