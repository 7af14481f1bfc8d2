"""Logits and greedy tokens against transformers."""

import copy
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from tiny_models import LINEAR_ROPE, LLAMA3_ROPE, MODELS, VOCAB, build, edited_copy, greedy, random_ids, with_weights

import tegula as tg
from oracle import need_hardware

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def logits_of(model, ids):
    return model(tg.asarray(ids.numpy(), device=model.device)).numpy()


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def assert_matches(model, reference):
    ids = random_ids(2, 21)
    want = copy.deepcopy(reference).double()(ids).logits.numpy()
    got = logits_of(model, ids)
    assert got.shape == want.shape
    assert relative_error(got, want) < 1e-5


@pytest.mark.parametrize("name", MODELS)
def test_logits(zoo, name, device):
    assert_matches(tg.llm.load(zoo.folder(name), device=device), zoo.reference(name))


@pytest.mark.parametrize("name", MODELS)
def test_cached_decoding(zoo, name, device):
    prompt = random_ids(11).tolist()
    session = tg.llm.Session(tg.llm.load(zoo.folder(name), device=device))
    assert session.generate(prompt, max_tokens=24).finish().tokens == greedy(zoo.reference(name), prompt, 24)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_are_as_exact_as_in_transformers(zoo, dtype, device, tmp_path):
    half = copy.deepcopy(zoo.reference("llama3")).to(getattr(torch, dtype))
    half.save_pretrained(tmp_path)
    model = tg.llm.load(tmp_path, device=device)
    assert model.dtype == getattr(tg, dtype)

    ids = random_ids(1, 21)
    want = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float64)(ids).logits.detach().numpy()
    assert relative_error(logits_of(model, ids), want) < 1.5 * relative_error(half(ids).logits.double().numpy(), want)
    logits = torch.tensor(logits_of(model, ids))
    assert logits.dtype == torch.float32
    assert (logits != logits.to(half.dtype)).float().mean() > 0.9
    converted = tg.llm.load(zoo.folder("llama3"), device=device, dtype=model.dtype)
    np.testing.assert_array_equal(logits_of(converted, ids), logits_of(model, ids))


@pytest.fixture(scope="module")
def smollm2():
    """Its folder. The files are fetched by name, since a mirror need not list them."""
    names = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    try:
        paths = [huggingface_hub.hf_hub_download(SMOLLM2, name) for name in names]
    except huggingface_hub.errors.LocalEntryNotFoundError as error:
        pytest.skip(f"the hub cannot be reached: {error}")
    return Path(paths[0]).parent


def test_smollm2_continues_as_transformers_does(smollm2, device):
    session = tg.llm.Session(tg.llm.load(smollm2, device=device, dtype=tg.float32))
    completion = session.generate("Roofs are", max_tokens=4).finish()
    reference = transformers.AutoModelForCausalLM.from_pretrained(smollm2, dtype=torch.float32)
    assert completion.tokens == greedy(reference, completion.prompt_tokens, 4)


def test_smollm2_gives_the_tokens_of_transformers(smollm2, device):
    need_hardware(device)
    question = "Tell me about the roofs of ancient Rome."
    session = tg.llm.Session(tg.llm.load(SMOLLM2, device=device, dtype=tg.float32))
    completion = session.chat(question, max_tokens=32).finish()

    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2)
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": question}], add_generation_prompt=True)
    want = greedy(transformers.AutoModelForCausalLM.from_pretrained(smollm2, dtype=torch.float32), prompt.input_ids, 32)
    assert completion.prompt_tokens == prompt.input_ids
    assert len(want) == 32
    assert completion.tokens == want
    assert completion.text == tokenizer.decode(want)


def test_smollm2_repeats_itself_in_bfloat16(smollm2, device):
    need_hardware(device)
    session = tg.llm.Session(tg.llm.load(smollm2, device=device))
    first, second = (session.generate("Dear Sir or Madam, I am writing to", max_tokens=40).finish() for _ in range(2))
    assert first.tokens == second.tokens


def test_tied_embeddings_are_held_once(zoo):
    model = tg.llm.load(zoo.folder("llama3"), device="cpu")
    assert model.nbytes == 4 * zoo.reference("llama3").num_parameters()


def older_rope(rope, type_key):
    scaling = {key: value for key, value in rope.items() if key not in ("rope_theta", "rope_type")}
    scaling[type_key] = rope["rope_type"]
    return {"remove": ["rope_parameters"], "rope_theta": rope["rope_theta"], "rope_scaling": scaling}


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("llama3", older_rope(LLAMA3_ROPE, "rope_type")),
        ("llama_biased", older_rope(LINEAR_ROPE, "type")),
        ("llama3", {"remove": ["head_dim", "hidden_act", "rms_norm_eps", "mlp_bias", "architectures", "dtype"]}),
        ("llama3", dict.fromkeys(["head_dim", "rope_scaling", "attention_bias", "quantization_config", "dtype"])),
        ("qwen2", {"remove": ["layer_types", "rope_parameters"]}),
        ("mixtral", {"remove": ["rope_parameters", "rms_norm_eps", "num_experts_per_tok"]}),
        ("qwen3_moe", {"remove": ["num_local_experts", "norm_topk_prob"], "num_experts": 6, "max_window_layers": 2}),
        ("gpt2", {"remove": ["tie_word_embeddings", "n_inner", "activation_function"], "pruned_heads": {}}),
    ],
)
def test_other_spellings_of_the_configuration(zoo, name, edit, tmp_path):
    assert_matches(tg.llm.load(edited_copy(zoo.folder(name), tmp_path, **edit), device="cpu"), zoo.reference(name))


@pytest.mark.parametrize(
    ("name", "separate"),
    [("mixtral", "block_sparse_moe.experts.3.w2.weight"), ("qwen3_moe", "mlp.experts.5.up_proj.weight")],
)
def test_experts_are_separate_or_stacked(zoo, name, separate, tmp_path):
    zoo.reference(name).save_pretrained(tmp_path, save_original_format=False)
    for folder, key in [(zoo.folder(name), separate), (tmp_path, "mlp.experts.gate_up_proj")]:
        assert f"model.layers.1.{key}" in safetensors.torch.load_file(folder / "model.safetensors")
        model = tg.llm.load(folder, device="cpu")
        assert model.nbytes == 4 * zoo.reference(name).num_parameters()
        assert_matches(model, zoo.reference(name))


@pytest.mark.parametrize(
    "settings",
    [
        {"norm_topk_prob": True, "mlp_only_layers": []},
        {"decoder_sparse_step": 2, "num_hidden_layers": 4, "mlp_only_layers": [3]},
        {"use_sliding_window": True, "sliding_window": 5, "attention_bias": True},
    ],
)
def test_settings_of_qwen3_moe(settings, tmp_path):
    reference = build("qwen3_moe", MODELS["qwen3_moe"][1] | settings)
    reference.save_pretrained(tmp_path)
    assert_matches(tg.llm.load(tmp_path, device="cpu"), reference)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_experts_per_tok": 7}, "num_experts_per_tok is 7, but there are 6 experts"),
        ({"num_local_experts": 7}, r"mlp\.gate\.weight has shape \[6, 48\].*\[7, 48\]"),
        ({"moe_intermediate_size": 41}, r"experts\.0\.gate_proj\.weight has shape"),
        ({"decoder_sparse_step": 0}, "decoder_sparse_step is 0"),
        ({"shared_expert_intermediate_size": 16}, "shared_expert_intermediate_size"),
        ({"scoring_func": "sigmoid"}, "scoring_func.*sigmoid"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
    ],
)
def test_refusals_of_mixtures(zoo, settings, message, tmp_path):
    with pytest.raises(tg.Error, match=message):
        tg.llm.load(edited_copy(zoo.folder("qwen3_moe"), tmp_path, **settings), device="cpu")


def test_older_spelling_of_the_dtype(zoo, tmp_path):
    folder = edited_copy(zoo.folder("llama3"), tmp_path, remove=["dtype"], torch_dtype="bfloat16")
    assert tg.llm.load(folder, device="cpu").dtype == tg.bfloat16


def test_checkpoint_of_the_bare_model(zoo, tmp_path):
    zoo.reference("gpt2").transformer.save_pretrained(tmp_path)
    assert_matches(tg.llm.load(tmp_path, device="cpu"), zoo.reference("gpt2"))


@pytest.mark.parametrize(
    ("file", "settings", "message"),
    [
        ("config.json", {"model_type": "mamba"}, "model_type.*mamba"),
        ("config.json", {"architectures": ["LlamaForSequenceClassification"]}, "SequenceClassification"),
        ("config.json", {"hidden_act": "mish"}, "hidden_act.*mish"),
        ("config.json", {"rope_scaling": {"rope_type": "dynamic", "factor": 4}}, "rope_type.*dynamic"),
        ("config.json", {"rope_scaling": {"factor": 4}}, "factor.*rope_type"),
        ("config.json", {"rope_scaling": {"type": "linear"}}, "factor"),
        ("config.json", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("config.json", {"rope_interleaved": True}, "rope_interleaved"),
        ("config.json", {"quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
        ("config.json", {"num_key_value_heads": 3}, r"\(4\).*num_key_value_heads \(3\)"),
        ("config.json", {"num_attention_heads": 0}, "num_attention_heads is 0"),
        ("config.json", {"hidden_size": "48"}, "hidden_size"),
        ("config.json", {"num_hidden_layers": 3}, r"model\.layers\.2\.input_layernorm\.weight is missing"),
        ("config.json", {"tie_word_embeddings": False}, r"lm_head\.weight is missing"),
        ("config.json", {"intermediate_size": 81}, r"up_proj\.weight has shape \[80, 48\].*\[81, 48\]"),
        (
            "config.json",
            {"num_hidden_layers": 1},
            r"layers\.1\.input_layernorm\.weight, .*layers\.1\.self_attn\.v_proj",
        ),
    ],
)
def test_refusals_name_their_cause(zoo, file, settings, message, tmp_path):
    with pytest.raises(tg.Error, match=message):
        tg.llm.load(edited_copy(zoo.folder("llama3"), tmp_path, file, **settings), device="cpu")


@pytest.mark.parametrize("name", ["model.layers.1.self_attn.q_proj.bias", "lm_head.bias", "model.norm.weight_scale"])
def test_a_weight_that_is_not_used_is_named(zoo, name, tmp_path):
    folder = with_weights(zoo.folder("llama3"), tmp_path, lambda weights: weights.update({name: torch.ones(48)}))
    with pytest.raises(tg.Error, match=f"has the weight {name}, which"):
        tg.llm.load(folder, device="cpu")


@pytest.mark.parametrize(
    ("name", "embedding", "extras"),
    [
        ("llama3", "model.embed_tokens", ["model.layers.0.self_attn.rotary_emb.inv_freq", "vision_tower.0.weight"]),
        ("gpt2", "transformer.wte", ["transformer.h.0.attn.bias", "transformer.h.0.attn.masked_bias"]),
    ],
)
def test_buffers_tied_heads_and_towers_are_no_error(zoo, name, embedding, extras, tmp_path):
    def add(weights):
        weights["lm_head.weight"] = weights[f"{embedding}.weight"].clone()
        weights |= {extra: torch.ones(6) for extra in extras}

    assert_matches(tg.llm.load(with_weights(zoo.folder(name), tmp_path, add), device="cpu"), zoo.reference(name))


def test_a_dtype_that_is_not_floating_is_refused(zoo):
    with pytest.raises(tg.Error, match="not int8"):
        tg.llm.load(zoo.folder("llama3"), device="cpu", dtype=tg.int8)


def test_bad_ids_are_refused(zoo, device):
    model = tg.llm.load(zoo.folder("gpt2"), device=device)
    for bad in (-1, VOCAB, 2**32):
        ids = random_ids(2, 21)
        ids[1, 3] = bad
        with pytest.raises(tg.Error, match=f"token id {bad} is outside"):
            logits_of(model, ids)
    with pytest.raises(tg.Error, match=r"\[batch, length\]"):
        logits_of(model, random_ids(5))
    with pytest.raises(tg.Error, match="60 tokens, not for 61"):
        logits_of(model, random_ids(1, 61))
    assert_matches(model, zoo.reference("gpt2"))


def test_load_gives_the_tensors_of_all_shards(zoo, device):
    shards = sorted(zoo.folder("qwen2").glob("*.safetensors"))
    assert len(shards) > 1
    want = {name: value for shard in shards for name, value in safetensors.torch.load_file(shard).items()}
    got = tg.load(zoo.folder("qwen2"), device=device)
    assert got.keys() == want.keys()
    for name, value in want.items():
        np.testing.assert_array_equal(got[name].numpy(), value.numpy())
