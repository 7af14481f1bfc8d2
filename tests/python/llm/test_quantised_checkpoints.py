"""FP8 and MXFP4 in safetensors, against transformers with the same weights unpacked."""

import json
import shutil

import pytest
import safetensors.torch
import torch
import transformers
from families import FAMILIES
from test_adapter import QUERY, Adapted
from test_model import assert_matches
from tiny_models import MODELS, build
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import tegula as tg
from oracle import need_hardware, raises


def rewrite(folder, weights, **settings):
    safetensors.torch.save_file({name: w.contiguous() for name, w in weights.items()}, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))


def to_fp8(folder, block):
    """Quantises the projections in `folder`, and gives the model that they then stand for."""
    plain = {name: w.clone() for name, w in safetensors.torch.load_file(folder / "model.safetensors").items()}
    packed, generator = dict(plain), torch.Generator().manual_seed(3)
    for name, weight in plain.items():
        if "proj" not in name or weight.ndim < 2:
            continue
        rows, columns = block or weight.shape[-2:]
        grid = (*weight.shape[:-2], -(-weight.shape[-2] // rows), -(-weight.shape[-1] // columns))
        scales = (1 + torch.rand(grid, generator=generator)) / 100
        spread = scales.repeat_interleave(rows, -2).repeat_interleave(columns, -1)
        spread = spread[..., : weight.shape[-2], : weight.shape[-1]]
        packed[name] = (weight / spread).to(torch.float8_e4m3fn)
        packed[f"{name}_scale_inv"] = scales if block else scales.squeeze()
        if not block:
            packed[name.replace("weight", "activation_scale")] = torch.ones(())
        plain[name] = packed[name].float() * spread
    rewrite(folder, plain)
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, experts_implementation="eager")
    rewrite(folder, packed, quantization_config={"quant_method": "fp8", "weight_block_size": block})
    return reference.requires_grad_(False)


@pytest.mark.parametrize(
    ("name", "block", "stacked"),
    [("deepseek_v3", [24, 32], False), ("qwen3_5_moe", [128, 128], True), ("ministral3", None, False)],
)
def test_fp8(name, block, stacked, device, tmp_path):
    need_hardware(device)
    build(*FAMILIES[name]).save_pretrained(tmp_path, save_original_format=not stacked)
    reference = to_fp8(tmp_path, block)
    model = tg.llm.load(tmp_path, device=device)
    assert_matches(model, reference)
    tables = 2 * reference.lm_head.weight.numel()
    assert model.nbytes - 4 * tables < 2.5 * (reference.num_parameters() - tables)


def test_an_adapter_for_fp8_weights(tmp_path):
    base = tmp_path / "base"
    build("llama", MODELS["llama3"][1] | {"hidden_size": 64, "intermediate_size": 96}).save_pretrained(base)
    adapted = Adapted(to_fp8(base, [32, 32]), base, tmp_path / "adapted")
    adapted.lora(QUERY)
    assert_matches(adapted.load(), adapted.reference)


def test_fp8_without_its_scales_is_refused(zoo, tmp_path):
    shutil.copytree(zoo.folder("olmo2", FAMILIES), tmp_path, dirs_exist_ok=True)
    to_fp8(tmp_path, [32, 32])
    weights = {name: w.clone() for name, w in safetensors.torch.load_file(tmp_path / "model.safetensors").items()}
    del weights[f"{QUERY}.weight_scale_inv"]
    rewrite(tmp_path, weights)
    with raises("invalid_file", r"q_proj\.weight_scale_inv is missing"):
        tg.llm.load(tmp_path, device="cpu")


def test_mxfp4(device, tmp_path):
    need_hardware(device)
    reference, generator = build(*FAMILIES["gpt_oss"]), torch.Generator().manual_seed(3)
    weights = {}
    for name, weight in reference.state_dict().items():
        if not name.endswith(("gate_up_proj", "down_proj")):
            weights[name] = weight
            continue
        groups = (weight.shape[0], weight.shape[2], weight.shape[1] // 32)
        blocks = torch.randint(256, (*groups, 16), dtype=torch.uint8, generator=generator)
        scales = torch.randint(121, 125, groups, dtype=torch.uint8, generator=generator)
        weight.copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
        weights |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
    reference.save_pretrained(tmp_path)
    rewrite(tmp_path, weights, quantization_config={"quant_method": "mxfp4"})
    model = tg.llm.load(tmp_path, device=device)
    assert_matches(model, reference)
    assert model.nbytes < 0.6 * 4 * reference.num_parameters()
