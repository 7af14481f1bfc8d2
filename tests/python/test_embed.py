"""Embeddings, against sentence-transformers."""

import contextlib
import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

import tegula as tg
from embedding_models import TEXTS, export_onnx, save_encoder, save_stages
from mock_hub import MockHub

MEAN = {"pooling_mode_mean_tokens": True}


def reference(folder, texts=TEXTS, **options):
    from sentence_transformers import SentenceTransformer  # It takes seconds to import.

    return SentenceTransformer(str(folder), device="cpu").double().encode(texts, **options)


def assert_close(got, want):
    assert (got.dtype, got.shape) == (tg.float32, want.shape)
    np.testing.assert_allclose(np.asarray(got.to_device("cpu")), want, atol=2e-5 * np.abs(want).max())


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    export_onnx(save_encoder(folder), folder)
    save_stages(folder, MEAN, "Normalize")
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 24, "do_lower_case": True}))
    return folder


@pytest.fixture
def folder(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "model")


def test_by_its_name_on_the_hub(exported, tmp_path, monkeypatch):
    want = reference(exported)
    files = {str(path.relative_to(exported)): path.read_bytes() for path in exported.rglob("*.*")}
    with contextlib.closing(MockHub(files)) as hub:
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setenv("HF_ENDPOINT", hub.front.url)
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        assert_close(tg.embed("owner/model", TEXTS, device="cpu"), want)
        assert not [*tmp_path.rglob("model.safetensors")]
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    model = tg.Embedder("owner/model", device="cpu")
    assert (model.dimension, model.max_tokens, model([]).shape) == (32, 24, (0, 32))
    assert_close(model(TEXTS[0]), want[0])
    assert_close(model(TEXTS * 7), np.tile(want, (7, 1)))


def test_on_each_device(exported, device):
    assert_close(tg.embed(exported, TEXTS[:1], device=device), reference(exported, TEXTS[:1]))


def test_every_pooling_then_a_dense_layer(folder):
    flags = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"]
    save_stages(folder, {f"pooling_mode_{flag}": True for flag in flags}, "Dense")
    (folder / "2_Dense").mkdir()
    settings = {"in_features": 192, "out_features": 7, "activation_function": "torch.nn.modules.activation.Tanh"}
    (folder / "2_Dense" / "config.json").write_text(json.dumps(settings))
    weights = {"linear.weight": torch.randn(7, 192) / 30, "linear.bias": torch.randn(7) / 4}
    safetensors.torch.save_file(weights, folder / "2_Dense" / "model.safetensors")
    assert_close(tg.embed(folder, TEXTS, device="cpu"), reference(folder))


def test_prompts(folder):
    save_stages(folder, {"pooling_mode": ["lasttoken", "cls"]})
    prompts = {"prompts": {"query": "ask. ", "document": "tell. "}, "default_prompt_name": "document"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    for name in (None, "query"):
        assert_close(tg.embed(folder, TEXTS, device="cpu", prompt_name=name), reference(folder, prompt_name=name))
    with pytest.raises(tg.Error, match=r"no prompt named title.*query"):
        tg.embed(folder, TEXTS, device="cpu", prompt_name="title")


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_without_an_onnx_file_or_a_list_of_stages(kind, tmp_path):
    save_encoder(tmp_path, kind)
    assert_close(tg.embed(tmp_path, TEXTS, device="cpu"), reference(tmp_path))


def test_refusals(folder):
    save_stages(folder, MEAN, "LayerNorm")
    with pytest.raises(tg.Error, match=r"LayerNorm.*not implemented"):
        tg.Embedder(folder, device="cpu")
    save_stages(folder, MEAN)
    shutil.rmtree(folder / "onnx")
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | {"model_type": "t5"})
    )
    with pytest.raises(tg.Error, match=r"no onnx/model\.onnx.*t5"):
        tg.Embedder(folder, device="cpu")
