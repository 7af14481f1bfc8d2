"""Each family against transformers, from safetensors and from GGUF."""

import copy
import json
import shutil

import gguf
import numpy as np
import pytest
import torch
import transformers
from families import FAMILIES, LONGROPE, SIZES, YARN
from gguf_conventions import Conversion
from test_model import assert_matches, logits_of, relative_error
from tiny_models import build, edited_copy, random_ids

import tegula as tg
from gguf_files import Type
from oracle import need_hardware, raises

# Between them they have every kind of layer.
IN_SOFTWARE = ["gemma2", "qwen3_5", "gpt_oss", "deepseek_v3"]


@pytest.fixture(scope="module")
def family(zoo):
    def find(name):
        return zoo.folder(name, FAMILIES), zoo.reference(name, FAMILIES)

    return find


def assert_greedy(reference, completion):
    """Each token is the likeliest after those before it, by transformers without a cache."""
    text, first = completion.prompt_tokens + completion.tokens, len(completion.prompt_tokens)
    # With longrope, a text has other logits from its start once it is long.
    short = np.clip(getattr(reference.config, "original_max_position_embeddings", 0), first - 1, len(text) - 1)
    want = []
    for start, end in [(first - 1, short), (short, len(text) - 1)]:
        if start < end:
            want += reference(torch.tensor([text[:end]]), use_cache=False).logits[0, start:].argmax(-1).tolist()
    assert completion.tokens == want


def assert_decodes(model, reference):
    """In more than one chunk, and past the window."""
    completion = tg.llm.Session(model).generate(random_ids(41).tolist(), max_tokens=20).finish()
    assert len(set(completion.tokens)) > 5
    assert_greedy(reference, completion)


@pytest.mark.parametrize("name", FAMILIES)
def test_logits_and_tokens(family, name, device, request):
    if name not in IN_SOFTWARE or "baseline" in request.node.name:
        need_hardware(device)
    folder, reference = family(name)
    model = tg.llm.load(folder, device=device)
    assert_matches(model, reference)
    assert_decodes(model, reference)


def without_window(family, name):
    """GGUF gives Mistral no window."""
    return build("mistral", SIZES | {"sliding_window": None}) if name == "mistral" else family(name)[1]


@pytest.mark.parametrize("name", sorted(FAMILIES.keys() - {"ministral"}))
def test_gguf(family, name, device, tmp_path):
    need_hardware(device)
    reference = without_window(family, name)
    model = tg.llm.load(Conversion(reference).write(tmp_path / "model.gguf"), device=device)
    assert_matches(model, reference)
    assert_decodes(model, reference)


def quantised(tensors):
    """The matrices in Q8_0, and the same values as floats."""
    packed, plain = dict(tensors), dict(tensors)
    for name, weight in tensors.items():
        if name.endswith("weight") and weight.ndim > 1 and weight.shape[-1] % 32 == 0:
            packed[name] = ("Q8_0", gguf.quantize(weight, Type.Q8_0))
            plain[name] = gguf.dequantize(packed[name][1], Type.Q8_0)
    return packed, plain


@pytest.mark.parametrize("name", ["gemma4", "gemma4_moe", "qwen3_5_moe", "gpt_oss", "phi3", "lfm2", "deepseek_v3"])
def test_quantised_gguf(family, name, device, tmp_path):
    need_hardware(device)
    conversion = Conversion(family(name)[1])
    packed, plain = (
        tg.llm.load(conversion.write(tmp_path / f"{i}.gguf", tensors), device=device, dtype=tg.float32)
        for i, tensors in enumerate(quantised(conversion.tensors()))
    )
    assert packed.nbytes < 0.5 * plain.nbytes
    ids = random_ids(1, 21)
    assert relative_error(logits_of(packed, ids), logits_of(plain, ids)) < 1e-5


@pytest.mark.parametrize("packed", [False, True])
def test_gguf_with_a_tensor_for_each_expert(packed, tmp_path):
    conversion = Conversion(build("mixtral", SIZES | {"num_local_experts": 4}))
    stacked, apart = conversion.tensors(), {}
    for name, weight in stacked.items():
        apart |= (
            {name.replace("_exps", f".{i}"): w for i, w in enumerate(weight)} if "_exps" in name else {name: weight}
        )
    assert "blk.1.ffn_down.3.weight" in apart
    got, want = (
        tg.llm.load(conversion.write(tmp_path / f"{i}.gguf", quantised(tensors)[not packed]), device="cpu")
        for i, tensors in enumerate([apart, stacked])
    )
    np.testing.assert_array_equal(logits_of(got, random_ids(1, 9)), logits_of(want, random_ids(1, 9)))


@pytest.mark.parametrize(
    ("name", "joined", "parts"),
    [
        ("granite", "attn_qkv", ["attn_q", "attn_k", "attn_v"]),
        ("qwen3_5", "attn_qkv_gate", ["attn_qkv", "attn_gate"]),
        ("qwen3_5", "ssm_beta_alpha", ["ssm_beta", "ssm_alpha"]),
    ],
)
def test_gguf_with_joined_matrices(family, name, joined, parts, tmp_path):
    conversion = Conversion(family(name)[1])
    tensors = conversion.tensors()
    tensors[f"blk.0.{joined}.weight"] = np.concatenate([tensors.pop(f"blk.0.{part}.weight") for part in parts])
    assert_matches(tg.llm.load(conversion.write(tmp_path / "model.gguf", tensors), device="cpu"), family(name)[1])


@pytest.mark.parametrize("name", ["gemma3", "qwen3_5", "gpt_oss", "lfm2"])
def test_bfloat16_is_as_exact_as_in_transformers(family, name, device):
    need_hardware(device)
    folder, reference = family(name)
    half, ids = copy.deepcopy(reference).bfloat16(), random_ids(2, 70)
    want = copy.deepcopy(half).double()(ids).logits.numpy()
    got = logits_of(tg.llm.load(folder, device=device, dtype=tg.bfloat16), ids)
    assert relative_error(got, want) < 1.5 * relative_error(half(ids).logits.double().numpy(), want)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("mistral", {"rope_parameters": YARN}),
        ("mistral", {"rope_parameters": YARN | {"attention_factor": 1.2, "beta_fast": 2.0, "beta_slow": 0.5}}),
        ("gemma2", {"query_pre_attn_scalar": 9, "attn_logit_softcapping": None, "tie_word_embeddings": True}),
        ("gemma3", {"attention_bias": True, "final_logit_softcapping": 3.0}),
        ("qwen3_5", {"linear_conv_kernel_dim": 2, "linear_num_key_heads": 4, "attention_bias": True}),
        ("phi3", {"rope_parameters": LONGROPE | {"factor": 3.0}, "original_max_position_embeddings": 16}),
        ("smollm3", {"use_sliding_window": True, "sliding_window": 5, "no_rope_layer_interval": 2}),
        ("lfm2", {"conv_bias": True, "conv_L_cache": 10, "block_auto_adjust_ff_dim": False}),
        ("deepseek_v3", {"rope_interleave": False, "norm_topk_prob": False, "attention_bias": True}),
    ],
)
def test_other_settings(name, settings, tmp_path):
    reference = build(FAMILIES[name][0], FAMILIES[name][1] | settings)
    reference.save_pretrained(tmp_path)
    model = tg.llm.load(tmp_path, device="cpu")
    assert_matches(model, reference)
    assert_greedy(reference, tg.llm.Session(model).generate(random_ids(35).tolist(), max_tokens=9).finish())


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        (
            "gemma3",
            {
                "remove": ["rope_parameters", "layer_types"],
                "sliding_window_pattern": 2,
                "rope_theta": 1000.0,
                "rope_local_base_freq": 100.0,
                "rope_scaling": {"rope_type": "linear", "factor": 4.0},
            },
        ),
        ("gemma4_moe", {"remove": ["per_layer_config"], "global_head_dim": 32, "num_global_key_value_heads": 1}),
        ("ministral", {"model_type": "mistral"}),
        ("qwen3_5", {"remove": ["layer_types"], "full_attention_interval": 2, "attn_output_gate": True}),
        ("lfm2", {"remove": ["layer_types", "intermediate_size"], "full_attn_idxs": [1], "block_ff_dim": 64}),
        ("phi3", {"auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"}}),
    ],
)
def test_spellings_on_the_hub(family, name, edit, tmp_path):
    folder, reference = family(name)
    assert_matches(tg.llm.load(edited_copy(folder, tmp_path, **edit), device="cpu"), reference)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_missing_setting_has_the_default_of_transformers(family, name, tmp_path):
    path = shutil.copytree(family(name)[0], tmp_path / "model") / "config.json"
    clean = json.loads(path.read_text())

    def outcome(settings):
        path.write_text(json.dumps(settings))
        try:
            return logits_of(tg.llm.load(path.parent, device="cpu"), random_ids(1, 9)).tolist()
        except tg.Error:
            return None

    for key in sorted(clean.keys() - {"model_type"}):
        rest = {other: clean[other] for other in clean if other != key}
        if (got := outcome(rest)) is not None:
            spelled_out = transformers.AutoConfig.for_model(**copy.deepcopy(rest)).to_json_string(use_diff=False)
            assert outcome(json.loads(spelled_out)) == got, key


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("gemma2", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3", {"attn_logit_softcapping": 5.0}, "attn_logit_softcapping"),
        ("gemma4", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4", {"per_layer_config": {"1": {"sliding_window": 3}}}, "sliding_window is 3"),
        ("gemma4", {"num_kv_shared_layers": 4, "use_double_wide_mlp": False}, "layer 0 has no earlier layer"),
        ("qwen3_5", {"layer_types": ["mamba2", "full_attention"]}, "mamba2"),
        ("qwen3_5", {"linear_num_key_heads": 3}, r"linear_num_key_heads \(3\)"),
        ("gpt_oss", {"swiglu_limit": 5.0}, "swiglu_limit"),
        ("phi3", {"rope_parameters": LONGROPE | {"long_factor": [1.0]}}, "long_factor has 1 entries for 3"),
        ("granite4", {"layer_types": ["mamba", "attention"]}, "without Mamba layers"),
        ("granite4", {"num_local_experts": 8}, "num_local_experts is 8"),
        ("granite4", {"position_embedding_type": "nope"}, "position_embedding_type"),
        ("olmo2", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("lfm2", {"layer_types": ["conv"]}, "layer_types has 1 entries for 2 layers"),
        ("deepseek_v3", {"scoring_func": "softmax"}, "scoring_func"),
        ("deepseek_v3", {"n_group": 3}, "n_group of 3"),
    ],
)
def test_refusals_name_their_cause(family, name, settings, message, tmp_path):
    with pytest.raises(tg.Error, match=message):
        tg.llm.load(edited_copy(family(name)[0], tmp_path, **settings), device="cpu")


VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.mark.parametrize(
    ("name", "model_type", "vision"),
    [
        ("gemma3", "gemma3", VISION | {"image_size": 32, "patch_size": 2}),
        ("gemma4", "gemma4", VISION | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 8}),
        ("ministral3", "mistral3", VISION | {"head_dim": 8}),
        ("qwen3_5", "qwen3_5", {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}),
    ],
)
def test_multimodal_models_run_as_text(family, name, model_type, vision, tmp_path):
    reference = family(name)[1]
    config = transformers.AutoConfig.for_model(
        model_type, text_config=reference.config.to_dict(), vision_config=vision, tie_word_embeddings=False
    )
    whole = transformers.AutoModelForImageTextToText.from_config(config)
    whole.model.language_model.load_state_dict(reference.model.state_dict())
    whole.lm_head.load_state_dict(reference.lm_head.state_dict())
    whole.save_pretrained(tmp_path)
    assert_matches(tg.llm.load(tmp_path, device="cpu"), reference)


def test_gguf_with_a_flat_gate_for_the_shared_expert(family, tmp_path):
    conversion = Conversion(family("qwen3_5_moe")[1])
    conversion.change("shared_expert_gate.weight", torch.squeeze)
    assert_matches(tg.llm.load(conversion.write(tmp_path / "model.gguf"), device="cpu"), conversion.model)


def test_layers_that_guess_further_tokens_are_left_out(family, tmp_path):
    reference = family("glm4_moe_lite")[1]
    conversion = Conversion(reference)
    conversion.keys |= {"block_count": 3, "nextn_predict_layers": 1}
    tensors = conversion.tensors() | {"blk.2.nextn.enorm.weight": np.ones(32, np.float32)}
    assert_matches(tg.llm.load(conversion.write(tmp_path / "model.gguf", tensors), device="cpu"), reference)


@pytest.mark.parametrize("length", [11, 24, 25])
def test_longrope_reads_the_text_again_as_it_grows_long(family, length):
    folder, reference = family("phi3")
    session = tg.llm.Session(tg.llm.load(folder, device="cpu"))
    for prompt in (random_ids(length).tolist(), random_ids(length - 3).tolist()):
        assert_greedy(reference, session.generate(prompt, max_tokens=40).finish())


@pytest.mark.parametrize(
    ("name", "elements"),
    [
        ("mistral", 2 * 7 * 2 * 2 * 8),
        ("ministral", (7 + 1024) * 2 * 2 * 16),
        ("gemma4", 7 * 2 * 2 * 16 + 1024 * 2 * 2 * 32),
        ("qwen3_5", 3 * (2 * 2 * 8 + 4 * 12) + 4 * 12 * 8 + 1024 * 2 * 2 * 16),
        ("deepseek_v3", 2 * 1024 * (32 + 8)),
    ],
)
def test_a_layer_holds_only_what_it_needs(family, name, elements):
    session = tg.llm.Session(tg.llm.load(family(name)[0], device="cpu"))
    session.generate([1, 2, 3], max_tokens=30).finish()
    assert session.cache_nbytes == 4 * elements


@pytest.mark.parametrize("name", ["ministral", "qwen3_5", "lfm2"])
def test_state_that_cannot_be_rewound_goes_on_from_a_snapshot(family, name):
    folder, reference = family(name)
    model = tg.llm.load(folder, device="cpu")
    session, text = tg.llm.Session(model), random_ids(1030).tolist()
    steps = [
        (70, 0),
        (70, 69),
        (100, 70),
        (90, 89),
        (40, 0),
        (300, 0),
        (330, 300),
        (310, 256),
        (600, 256),
        (1020, 512),
        (1, 0),
    ]
    for length, cached in steps:
        completion = session.generate(text[:length], max_tokens=9).finish()
        assert completion.cached_tokens == cached
        assert_greedy(reference, completion)


def test_a_window_that_is_longer_than_the_first_cache(tmp_path):
    reference = build("mistral", SIZES | {"sliding_window": 1030})
    reference.save_pretrained(tmp_path)
    session = tg.llm.Session(tg.llm.load(tmp_path, device="cpu"))
    for length in (1015, 1100):
        assert_greedy(reference, session.generate(random_ids(length).tolist(), max_tokens=30).finish())


def test_delta_rule_with_keys_that_are_alike(family, device, tmp_path):
    """One token over and over, which writes at full strength and is never forgotten."""
    need_hardware(device)
    reference = copy.deepcopy(family("qwen3_5")[1])
    net = reference.model.layers[0].linear_attn
    net.A_log.fill_(-9)
    net.in_proj_b.weight.copy_(
        reference.model.embed_tokens.weight[5] * reference.model.layers[0].input_layernorm.weight
    )
    reference.save_pretrained(tmp_path)
    ids = torch.full((1, 100), 5)
    got = logits_of(tg.llm.load(tmp_path, device=device), ids)
    assert relative_error(got, reference.double()(ids).logits.numpy()) < 1e-5


def test_a_model_that_is_too_large_says_so_before_it_loads(family):
    folder = family("olmo2")[0]
    needed = tg.llm.load(folder, device="cpu").nbytes
    small = tg.device("cpu", memory_limit=needed - 1000)
    with raises("out_of_memory", rf"weights take .*\({needed} bytes\).* cpu has room for .*\(\d+ bytes\)"):
        tg.llm.load(folder, device=small)
    assert small.memory_usage().peak < 1000
    assert tg.llm.load(folder, device=small, dtype=tg.bfloat16).nbytes == needed // 2
