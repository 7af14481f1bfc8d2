"""A generation gives the same tokens whatever its session did before."""

import copy

import pytest
import torch
from families import FAMILIES
from tiny_models import random_ids

import tegula as tg
from oracle import need_hardware


def save_with_ties(reference, folder):
    """In bfloat16, and with logits that nearly tie, so that one other bit in its cache soon gives another token."""
    model = copy.deepcopy(reference)
    head = model.lm_head.weight
    head.copy_(head[0] + head / 100)
    model.to(torch.bfloat16).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def folder(zoo, tmp_path_factory):
    return save_with_ties(zoo.reference("qwen3"), tmp_path_factory.mktemp("ties"))


def generate(session, prompt, **sampling):
    return session.generate(prompt, max_tokens=24, **sampling).finish()


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.01, "seed": 3}], ids=["greedy", "sampled"])
def test_after_prompts_that_start_alike(folder, sampling, device):
    if sampling:
        need_hardware(device)
    model = tg.llm.load(folder, device=device)
    session, text = tg.llm.Session(model), random_ids(40).tolist()
    with_reply = text[:35] + generate(session, text[:35], **sampling).tokens
    for prompt, cached in [(with_reply, 35), (with_reply, 58), (text[:33], 32), (text[:9], 8), (text, 9), ([7], 0)]:
        completion = generate(session, prompt, **sampling)
        assert completion.cached_tokens == cached
        assert completion.tokens == generate(tg.llm.Session(model), prompt, **sampling).tokens


def test_across_chunks_and_sizes_of_the_cache(folder, device):
    need_hardware(device)
    model = tg.llm.load(folder, device=device)
    session, text = tg.llm.Session(model), random_ids(1500).tolist()
    roomy = tg.llm.Session(model, context=4096)
    # With matrix units the chunks are wider.
    wide = device.name != "cpu" and device.target.matrix_unit != tg.MatrixUnit.none
    counts = [0, 250, 300, 0, 0, 0, 29] if wide else [0, 0, 300, 256, 768, 256, 0]
    for length, cached in zip([250, 300, 320, 1010, 1500, 300, 30], counts, strict=True):
        completion = generate(session, text[:length])
        assert completion.cached_tokens == cached
        assert completion.tokens == generate(tg.llm.Session(model), text[:length]).tokens
        assert completion.tokens == generate(roomy, text[:length]).tokens


@pytest.mark.parametrize("name", ["gemma3", "qwen3_5"])
def test_with_state_that_cannot_be_rewound(zoo, name, device, tmp_path):
    need_hardware(device)
    model = tg.llm.load(save_with_ties(zoo.reference(name, FAMILIES), tmp_path), device=device)
    session, text, reused = tg.llm.Session(model), random_ids(600).tolist(), 0
    for length in [300, 330, 310, 600, 600, 40]:
        completion = generate(session, text[:length])
        reused += completion.cached_tokens > 0
        assert completion.tokens == generate(tg.llm.Session(model), text[:length]).tokens
    assert reused >= 3
