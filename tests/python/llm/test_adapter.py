"""LoRA adapters in PEFT's files, against transformers with each adapter's term added to its module's output."""

import contextlib
import copy
import json
import shutil

import pytest
import safetensors.torch
import torch
from test_cli import tegula
from test_model import assert_matches
from tiny_models import greedy, random_ids

import tegula as tg
from mock_hub import MockHub

SETTINGS = {"peft_type": "LORA", "r": 4, "lora_alpha": 6, "use_dora": False, "init_lora_weights": True}
QUERY = "model.layers.0.self_attn.q_proj"


class Adapted:
    """A model with its files in `source`, and an adapter's tensors for it."""

    def __init__(self, reference, source, folder):
        self.reference = copy.deepcopy(reference)
        self.folder = shutil.copytree(source, folder, dirs_exist_ok=True)
        self.generator = torch.Generator().manual_seed(2)
        self.tensors = {}

    def draw(self, *shape):
        return torch.randn(shape, generator=self.generator) / 8

    def lora(self, name, rank=4, scale=6 / 4):
        module = self.reference.get_submodule(name)
        is_table = isinstance(module, torch.nn.Embedding)
        inputs, outputs = module.weight.shape[:: -1 if isinstance(module, torch.nn.Linear) else 1]
        a, b = self.draw(rank, inputs), self.draw(outputs, rank)

        def add_term(_, arguments, output):
            inner = a.T[arguments[0]].to(output) if is_table else arguments[0] @ a.T.to(output)
            return output + scale * inner @ b.T.to(output)

        module.register_forward_hook(add_term)
        if is_table:
            self.tensors |= {f"{name}.lora_embedding_A": a, f"{name}.lora_embedding_B": b}
            self.tensors[f"{name}.base_layer.weight"] = module.weight
        else:
            self.tensors |= {f"{name}.lora_A.weight": a, f"{name}.lora_B.weight": b}

    def retrain(self, name, key=None):
        owner, _, kind = name.rpartition(".")
        module = self.reference.get_submodule(owner)
        value = getattr(module, kind) + self.draw(*getattr(module, kind).shape)
        setattr(module, kind, torch.nn.Parameter(value, requires_grad=False))
        self.tensors[key or name] = value

    def load(self, device="cpu", **settings):
        tensors = {f"base_model.model.{name}": value.clone() for name, value in self.tensors.items()}
        safetensors.torch.save_file(tensors, self.folder / "adapter_model.safetensors")
        (self.folder / "adapter_config.json").write_text(json.dumps(SETTINGS | settings))
        return tg.llm.load(self.folder, device=device)


@pytest.fixture
def llama(zoo, tmp_path):
    return Adapted(zoo.reference("llama3"), zoo.folder("llama3"), tmp_path)


def test_logits_and_tokens(llama, device):
    for name in [QUERY, "model.layers.1.self_attn.v_proj", "model.layers.1.mlp.down_proj"]:
        llama.lora(name)
    model = llama.load(device)
    assert_matches(model, llama.reference)
    prompt = random_ids(11).tolist()
    assert tg.llm.Session(model).generate(prompt, max_tokens=8).finish().tokens == greedy(llama.reference, prompt, 8)


def test_ranks_and_scales_of_single_modules(llama):
    llama.lora(QUERY, scale=3 / 2)
    llama.lora("model.layers.1.self_attn.q_proj", scale=6 / 2)
    llama.lora("model.layers.1.self_attn.k_proj", rank=9, scale=6 / 3)
    llama.lora("model.layers.0.mlp.up_proj", rank=16, scale=20 / 4)
    ranks, alphas = {"k_proj": 9, r"layers\.[0-5]\.mlp.up_proj": 16, "proj": 1}, {f"^{QUERY}": 3, "up_proj": 20}
    assert_matches(llama.load(use_rslora=True, rank_pattern=ranks, alpha_pattern=alphas), llama.reference)


@pytest.mark.parametrize("names", [["model.embed_tokens"], ["lm_head"], ["model.embed_tokens", "lm_head"]], ids=str)
@pytest.mark.parametrize("whole", [False, True])
def test_tied_embeddings_are_adapted_apart(llama, names, whole):
    for name in names:
        llama.retrain(f"{name}.weight") if whole else llama.lora(name)
    assert_matches(llama.load(), llama.reference)


@pytest.mark.parametrize("bare", [False, True])
def test_transposed_weights_and_trained_biases(zoo, bare, tmp_path):
    gpt2 = Adapted(zoo.reference("gpt2"), zoo.folder("gpt2"), tmp_path)
    if bare:
        gpt2.reference.transformer.save_pretrained(tmp_path)
    for name in ["h.0.attn.c_attn", "h.1.attn.c_proj", "wpe"]:
        gpt2.lora(f"transformer.{name}")
    gpt2.retrain("transformer.h.0.attn.c_attn.bias", "transformer.h.0.attn.c_attn.base_layer.bias")
    gpt2.retrain("transformer.ln_f.bias")
    assert_matches(gpt2.load(fan_in_fan_out=True, bias="all"), gpt2.reference)


@pytest.mark.parametrize(
    ("settings", "tensors", "message"),
    [
        ({"peft_type": "IA3"}, {}, "peft_type.*IA3"),
        ({"use_dora": True}, {}, "use_dora"),
        ({"init_lora_weights": "pissa"}, {}, "init_lora_weights.*pissa"),
        ({"alora_invocation_tokens": [1]}, {}, "alora_invocation_tokens"),
        ({"r": 8}, {}, "q_proj has the factors.*rank 8"),
        ({"rank_pattern": {"(": 4}}, {}, "rank_pattern"),
        ({}, {"score.weight": (2, 48)}, r"score\.weight"),
        ({}, {f"{QUERY}.lora_magnitude_vector": (48,)}, "lora_magnitude_vector"),
        ({}, {f"{QUERY}.lora_A.weight": (4, 40)}, r"q_proj adapts a weight of shape \[48, 40\]"),
        ({}, {"model.norm.lora_A.weight": (4, 48)}, r"norm\.lora_B\.weight is missing"),
        ({}, {"model.absent.lora_A.weight": (4, 48), "model.absent.lora_B.weight": (48, 4)}, r"adapts model\.absent"),
    ],
)
def test_what_is_not_applied_is_refused(llama, settings, tensors, message):
    llama.lora(QUERY)
    llama.tensors |= {name: llama.draw(*shape) for name, shape in tensors.items()}
    with pytest.raises(tg.Error, match=message):
        llama.load(**settings)


def test_an_adapter_in_a_folder_of_its_own(llama, zoo):
    llama.lora(QUERY)
    llama.load()
    with pytest.raises(tg.Error, match="has an adapter of its own"):
        tg.llm.load(llama.folder, device="cpu", adapter=llama.folder)
    for name in ("config.json", "model.safetensors"):
        (llama.folder / name).unlink()
    assert_matches(tg.llm.load(zoo.folder("llama3"), device="cpu", adapter=llama.folder), llama.reference)
    with pytest.raises(tg.Error, match=r"has no adapter_config\.json"):
        tg.llm.load(zoo.folder("llama3"), device="cpu", adapter=zoo.folder("llama3"))


def test_an_adapter_from_the_hub_and_on_the_command_line(llama, zoo, tmp_path, monkeypatch):
    llama.lora(QUERY, scale=60 / 4)
    llama.load(lora_alpha=60)
    hub = MockHub({file.name: file.read_bytes() for file in llama.folder.glob("adapter_*")})
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_ENDPOINT", hub.front.url)
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    with contextlib.closing(hub):
        assert_matches(tg.llm.load(zoo.folder("llama3"), device="cpu", adapter="owner/model"), llama.reference)
        command = [
            "generate",
            zoo.folder("llama3"),
            "--prompt",
            "tile",
            "--max-tokens",
            12,
            "--device",
            "cpu",
            "--json",
        ]
        plain, adapted = (json.loads(tegula(*command, *more)[0]) for more in ([], ["--adapter", "owner/model"]))
    assert plain["tokens"] != adapted["tokens"] == greedy(llama.reference, adapted["prompt_tokens"], 12)


def test_half_an_adapter_is_refused(llama):
    def assert_refused(message):
        with pytest.raises(tg.Error, match=message):
            tg.llm.load(llama.folder, device="cpu")

    llama.lora(QUERY)
    llama.load(base_model_name_or_path="some/base")
    (llama.folder / "adapter_model.safetensors").rename(llama.folder / "adapter_model.bin")
    assert_refused(r"adapter_model\.bin is a pickle")
    (llama.folder / "config.json").unlink()
    assert_refused("some/base")
    (llama.folder / "adapter_config.json").unlink()
    assert_refused(r"adapter_config\.json")
