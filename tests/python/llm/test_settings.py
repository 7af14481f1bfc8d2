"""Penalties, biases, masks, stop strings and log-probabilities, against transformers."""

import collections
import json
import re
import time

import pytest
import torch
from tiny_models import VOCAB, edited_copy, greedy, random_ids

import tegula as tg
from oracle import need_hardware, raises

PROMPT = random_ids(11).tolist()


@pytest.fixture
def reference(zoo):
    return zoo.reference("llama3")


@pytest.fixture
def session(zoo):
    return tg.llm.Session(tg.llm.load(zoo.folder("llama3"), device="cpu"))


def openai_penalties(presence, frequency):
    def process(ids, scores):
        for token, times in collections.Counter(ids[0, len(PROMPT) :].tolist()).items():
            scores[0, token] -= presence + frequency * times
        return scores

    return {"logits_processor": [process]}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"no_repeat_ngram_size": 2}, None),
        ({"no_repeat_ngram_size": 1}, None),
        ({"presence_penalty": 0.6}, openai_penalties(0.6, 0)),
        ({"presence_penalty": -0.4, "frequency_penalty": 0.3}, openai_penalties(-0.4, 0.3)),
        (
            {"logit_bias": {5: 4.0, 300: 3.5, PROMPT[-1]: float("-inf")}, "repetition_penalty": 1.2},
            {"sequence_bias": {(5,): 4.0, (300,): 3.5, (PROMPT[-1],): float("-inf")}, "repetition_penalty": 1.2},
        ),
    ],
    ids=["bigrams", "unigrams", "presence", "frequency", "bias"],
)
def test_greedy_tokens(zoo, reference, ours, theirs, device):
    if theirs:
        need_hardware(device)
    want = greedy(reference, PROMPT, 40, **(theirs or ours))
    assert want != greedy(reference, PROMPT, 40)
    session = tg.llm.Session(tg.llm.load(zoo.folder("llama3"), device=device))
    assert session.generate(PROMPT, max_tokens=40, **ours).finish().tokens == want


@pytest.mark.parametrize(
    "settings",
    [{"no_repeat_ngram_size": 1}, {"frequency_penalty": 0.3}, {"presence_penalty": 0.6}, {"min_p": 0.5}],
    ids=str,
)
def test_the_model_sets_the_defaults(zoo, session, settings, tmp_path):
    edited_copy(zoo.folder("llama3"), tmp_path, "generation_config.json", **settings)
    options = {"max_tokens": 60, "temperature": 0.5, "seed": 0}
    own = tg.llm.Session(tg.llm.load(tmp_path, device="cpu"))
    plain = session.generate(PROMPT, **options).finish().tokens
    tokens = own.generate(PROMPT, **options).finish().tokens
    assert tokens == session.generate(PROMPT, **options, **settings).finish().tokens != plain
    assert own.generate(PROMPT, **options, **dict.fromkeys(settings, 0)).finish().tokens == plain


def test_log_probabilities_are_the_models_own(zoo, reference, device):
    need_hardware(device)
    session = tg.llm.Session(tg.llm.load(zoo.folder("llama3"), device=device))
    completion = session.generate(PROMPT, max_tokens=12, temperature=3.0, logit_bias={5: 9.0}, logprobs=20).finish()
    logits = reference(torch.tensor([PROMPT + completion.tokens[:-1]])).logits[0, len(PROMPT) - 1 :]
    for token, got, want in zip(completion.tokens, completion.logprobs, logits.double().log_softmax(-1), strict=True):
        assert got.logprob == pytest.approx(want[token].item(), abs=1e-4)
        assert [value for _, value in got.top] == pytest.approx(want.topk(20).values.tolist(), abs=1e-4)
        assert [value for _, value in got.top] == pytest.approx([want[other].item() for other, _ in got.top], abs=1e-4)
    assert session.generate(PROMPT, max_tokens=2, logprobs=0).finish().logprobs[1].top == []
    assert session.generate(PROMPT, max_tokens=2).finish().logprobs == []


def test_no_part_of_a_stop_string_is_streamed(zoo, session, tmp_path):
    letters = dict.fromkeys(session.model.tokenizer.encode("abcdefghijklm"), 100.0)
    options = {"max_tokens": 100, "temperature": 3.0, "seed": 1, "logit_bias": letters}
    whole = session.generate("Hi", **options).finish().text
    stop = whole[60:64]
    # The first comes later, and the second only starts to match.
    for stops, want in [(stop, whole[:60]), ([whole[90:93], whole[20:25] + "never", stop], whole[:60])]:
        generation = session.generate("Hi", stop_strings=stops, **options)
        assert "".join(generation) == generation.finish().text == want
        assert generation.finish().stop_reason == "stop_string"
        assert stop in session.model.tokenizer.decode(generation.finish().tokens, skip_special_tokens=True)

    unfinished = session.generate("Hi", stop_strings=[whole[-3:] + "never"], **options).finish()
    assert (unfinished.text, unfinished.stop_reason) == (whole, "max_tokens")

    edited_copy(zoo.folder("llama3"), tmp_path, "generation_config.json", stop_strings=[stop])
    own = tg.llm.Session(tg.llm.load(tmp_path, device="cpu"))
    assert own.generate("Hi", **options).finish().text == whole[:60]
    assert own.generate("Hi", stop_strings=[], **options).finish().text == whole


def test_special_tokens_are_kept_on_request(session):
    options = {"max_tokens": 2, "logit_bias": {session.model.tokenizer.token_to_id("<|im_start|>"): 100.0}}
    assert session.generate("Hi", **options).finish().text == ""
    assert session.generate("Hi", keep_special_tokens=True, **options).finish().text == "<|im_start|>" * 2


def test_grammars_hold_their_own_requests_alone(zoo, reference, device):
    need_hardware(device)
    engine = tg.llm.Engine(tg.llm.load(zoo.folder("llama3"), device=device))
    pattern = r"[a-f]{3}-\d{2,6}é"
    properties = {"kind": {"enum": ["tegula", "imbrex"]}, "fired": {"type": "boolean"}}
    schema = {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
    free = engine.generate(PROMPT, max_tokens=40)
    matches = [engine.generate("Hi", regex=pattern, temperature=2.0, top_k=4, seed=seed) for seed in range(4)]
    objects = [engine.generate("Hi", json_schema=given, temperature=2.0) for given in (schema, json.dumps(schema))]
    assert all(re.fullmatch(pattern, each.finish().text) for each in matches)
    assert len({each.finish().text for each in matches}) > 1
    for each in objects:
        assert json.loads(each.finish().text) in [
            {"kind": k, "fired": f} for k in properties["kind"]["enum"] for f in (True, False)
        ]
    assert {each.finish().stop_reason for each in matches + objects} == {"eos"}
    assert free.finish().tokens == greedy(reference, PROMPT, 40)


@pytest.mark.parametrize("size", [3, 4, 6, 2**62])
def test_repeats_that_overlap(session, size):
    text = [1, 1, 2, 1, 1, 1, 2, 1, 1, 2, 1, 1]
    order = {1: 3000.0, 2: 2000.0, 3: 1000.0}
    got = session.generate(text, max_tokens=8, no_repeat_ngram_size=size, logit_bias=order).finish().tokens
    assert len(got) == 8
    for token in got:
        seen = [text[i : i + size] for i in range(len(text) - size + 1)]
        assert token == next((each for each in order if [*text, each][-size:] not in seen), token)
        text.append(token)


def test_a_long_ngram_takes_no_time(zoo, tmp_path):
    folder = edited_copy(zoo.folder("llama3"), tmp_path, max_position_embeddings=1 << 21)
    session = tg.llm.Session(tg.llm.load(folder, device="cpu"))
    start = time.thread_time()
    session.generate([1] * (1 << 20), no_repeat_ngram_size=1 << 19)  # This makes the first mask, and runs no step.
    assert time.thread_time() - start < 5


def test_settings_that_forbid_every_token(session):
    generation = session.generate(list(range(VOCAB - 1)), no_repeat_ngram_size=1)
    assert generation.next_token() == VOCAB - 1
    with raises("out_of_range", "forbid every token"):
        generation.next_token()
    with raises("out_of_range", "forbid every token"):
        session.generate([1], logit_bias=dict.fromkeys(range(VOCAB), float("-inf"))).finish()


@pytest.mark.parametrize(
    "options",
    [
        {"min_p": 1.5},
        {"presence_penalty": float("inf")},
        {"frequency_penalty": float("nan")},
        {"no_repeat_ngram_size": -1},
        {"logit_bias": {VOCAB: 1.0}},
        {"logit_bias": {1: float("inf")}},
        {"logprobs": 21},
        {"stop_strings": [""]},
        {"stop_strings": ["a"] * 65},
        {"regex": "a", "json_schema": {}},
    ],
    ids=lambda options: str(options)[:40],
)
def test_bad_settings_are_refused_by_name(session, options):
    with pytest.raises(tg.Error, match=next(iter(options))):
        session.generate([1], **options)
