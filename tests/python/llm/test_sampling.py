"""The sampler's distribution against transformers' logits processors."""

import numpy as np
import pytest
import torch
import transformers
from tiny_models import build_constant, edited_copy, greedy, random_ids

import tegula as tg

DRAWS = 400


@pytest.fixture(scope="module")
def logits():
    """A few likely tokens of either sign, two of them a bit apart, among enough others to span several blocks."""
    values = torch.randn(2500, generator=torch.Generator().manual_seed(0)) - 9
    values[[2499, 0, 1300, 77, 1024, 600, 2048]] = torch.tensor([1.0, 0.6, 0.1, -0.2, -0.5, -0.50000006, -1.0])
    return values


@pytest.fixture(scope="module")
def folder(logits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("constant")
    build_constant(logits, DRAWS + 1).save_pretrained(folder)
    return folder


def probabilities(logits, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    scores = logits.double()[None] / temperature
    if top_k:
        scores = transformers.TopKLogitsWarper(top_k)(None, scores)
    scores = transformers.TopPLogitsWarper(top_p)(None, scores)
    return transformers.MinPLogitsWarper(min_p)(None, scores).softmax(-1)[0].numpy()


def assert_drawn_from(tokens, want):
    counts = np.bincount(tokens, minlength=len(want))
    assert not counts[want == 0].any()
    # The likely tokens one by one, and the rest together.
    likely = want > 0.02
    got, want = np.append(counts[likely], counts[~likely].sum()), np.append(want[likely], want[~likely].sum())
    assert np.all(abs(got - len(tokens) * want) <= 4 * np.sqrt(len(tokens) * want * (1 - want)) + 1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 1.2},
        {"top_k": 5},
        {"temperature": 1.5, "min_p": 0.4},
        {"temperature": 0.7, "top_p": 0.8},
        {"temperature": 2.0, "top_k": 7, "top_p": 0.55},
    ],
    ids=str,
)
def test_distribution(folder, logits, settings, device):
    session = tg.llm.Session(tg.llm.load(folder, device=device))
    tokens = session.generate([1], seed=0, **settings).finish().tokens
    assert len(tokens) == DRAWS
    assert_drawn_from(tokens, probabilities(logits, **settings))


@pytest.mark.parametrize("settings", [{}, {"top_k": 1}, {"top_p": 0.0}, {"temperature": 1e-300}], ids=str)
def test_limits_take_the_likeliest_token(folder, settings, device):
    session = tg.llm.Session(tg.llm.load(folder, device=device))
    assert session.generate([1], max_tokens=8, **settings).finish().tokens == [2499] * 8


@pytest.mark.parametrize("bad", [float("nan"), -float("nan"), float("inf")], ids=["nan", "-nan", "inf"])
def test_one_bad_logit_is_an_error(logits, bad, device, tmp_path):
    build_constant(logits.index_fill(0, torch.tensor(1500), bad), DRAWS + 1).save_pretrained(tmp_path)
    session = tg.llm.Session(tg.llm.load(tmp_path, device=device))
    for settings in [{}, {"temperature": 1.2}, {"top_k": 5}, {"top_p": 0.8}, {"top_k": 7, "top_p": 0.55}]:
        with pytest.raises(tg.Error, match="NaN or infinite in float32"):
            session.generate([1], **settings).finish()


def test_a_seed_gives_the_same_tokens_on_every_device(folder, device):
    def draw(device, **settings):
        session = tg.llm.Session(tg.llm.load(folder, device=device))
        return session.generate([1], max_tokens=30, temperature=1.0, **settings).finish().tokens

    assert draw(device, seed=5) == draw("cpu", seed=5) == draw(device, seed=5, top_k=10**6)
    assert draw(device, seed=5) != draw(device, seed=5 + 2**32)
    assert draw(device) != draw(device)


def test_the_model_sets_the_defaults(folder, logits, tmp_path):
    settings = {"temperature": 2.0, "top_k": 3}
    edited_copy(folder, tmp_path, "generation_config.json", do_sample=True, max_new_tokens=200, **settings)
    session = tg.llm.Session(tg.llm.load(tmp_path, device="cpu"))
    tokens = session.generate([1], seed=0).finish().tokens
    assert len(tokens) == 200
    assert_drawn_from(tokens, probabilities(logits, **settings))
    assert session.generate([1], max_tokens=8, temperature=0.0).finish().tokens == [2499] * 8


def test_repetition_penalty(zoo, device):
    prompt = random_ids(11).tolist()
    want = greedy(zoo.reference("llama3"), prompt, 24, repetition_penalty=1.5)
    assert want != greedy(zoo.reference("llama3"), prompt, 24)
    session = tg.llm.Session(tg.llm.load(zoo.folder("llama3"), device=device))
    assert session.generate(prompt, max_tokens=24, repetition_penalty=1.5).finish().tokens == want
