"""bfloat16 models on a device whose matrix units take only float16, as lavapipe's do."""

import copy
import re

import numpy as np
import pytest
from tiny_models import random_ids

import tegula as tg


@pytest.fixture
def narrow(device):
    if {mma.left for mma in device.target.matrix_instructions} & {tg.float16, tg.bfloat16} != {tg.float16}:
        pytest.skip("the device has matrix units for bfloat16 too, or none")
    return device


def float16_products(model):
    session = tg.llm.Session(model)
    session.generate([1], max_tokens=2).finish()
    return len(re.findall(r"matmul\(.*\): float16", session.explain().graph))


@pytest.mark.parametrize("name", ["llama3", "qwen3_moe"])
def test_float16_is_used_where_nothing_overflows_or_underflows(zoo, narrow, name, tmp_path):
    half = copy.deepcopy(zoo.reference(name)).bfloat16()
    first, last = half.model.layers
    # The activations of the last MLP are far beyond float16, and so are two matrices of the first layer.
    last.post_attention_layernorm.weight.mul_(2.0**20)
    first.mlp.up_proj.weight.mul_(2.0**-30)
    first.mlp.down_proj.weight.mul_(2.0**30)
    half.save_pretrained(tmp_path)
    ids = random_ids(1, 21)
    want = copy.deepcopy(half).double()(ids).logits.numpy()

    model = tg.llm.load(tmp_path, device=narrow)
    got = model(tg.asarray(ids.numpy(), device=narrow)).numpy()
    assert np.linalg.norm(got - want) < 1.5 * np.linalg.norm(half(ids).logits.double().numpy() - want)
    # Each layer has two for attention and three for its MLP or experts, which have a router too.
    assert float16_products(model) == 2 * 5 - 2 + (name == "qwen3_moe")
