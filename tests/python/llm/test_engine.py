"""Requests that run together give what each gives alone."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from families import FAMILIES, SIZES
from test_families import assert_greedy
from test_repeatable import save_with_ties
from tiny_models import VOCAB, build, edited_copy, greedy, with_weights

import tegula as tg
from child import run
from oracle import need_hardware, raises

SETTINGS = [
    {},
    {"temperature": 1.5, "seed": 1},
    {"top_k": 5, "seed": 2, "logprobs": 2},
    {"top_p": 0.7, "min_p": 0.05, "seed": 3},
    {"repetition_penalty": 1.3, "frequency_penalty": 0.2},
    {"logit_bias": {7: 3.0}, "presence_penalty": 0.5, "temperature": 0.8, "seed": 4},
    {"no_repeat_ngram_size": 2},
]


def text(length, seed=0):
    return random.Random(seed).choices(range(1, VOCAB), k=length)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.fixture(scope="module")
def endless(zoo, tmp_path_factory):
    """Its generations go on until they are cancelled."""
    return edited_copy(zoo.folder("llama3"), tmp_path_factory.mktemp("endless"), max_position_embeddings=1 << 20)


def test_32_requests_at_once_each_with_its_own_settings(zoo, device):
    need_hardware(device)
    model = tg.llm.load(zoo.folder("llama3"), device=device)
    engine, session = tg.llm.Engine(model), tg.llm.Session(model)
    requests = [(text(1 + 9 * i, i), SETTINGS[i % len(SETTINGS)] | {"max_tokens": 60 - i}) for i in range(32)]
    generations = [engine.generate(prompt, **options) for prompt, options in requests]
    with ThreadPoolExecutor(4) as readers:
        completions = list(readers.map(tg.llm.Generation.finish, generations))
    for (prompt, options), got in zip(requests, completions, strict=True):
        want = session.generate(prompt, **options).finish()
        assert (got.tokens, got.text, got.stop_reason) == (want.tokens, want.text, "max_tokens")
        assert [each.logprob for each in got.logprobs] == pytest.approx([x.logprob for x in want.logprobs], abs=1e-4)

    stats = engine.stats()
    assert (stats.requests, stats.running, stats.waiting, stats.pages_used) == (32, 0, 0, 0)
    assert stats.prompt_tokens == sum(len(prompt) for prompt, _ in requests)
    assert stats.generated_tokens == sum(len(completion.tokens) for completion in completions) > 2 * stats.steps


@pytest.mark.parametrize("name", [*FAMILIES, "gpt2"])
def test_every_family_with_too_few_pages(zoo, name, device, request):
    # WebGPU's baseline has the fewest bindings.
    if name != "qwen3_5" or "webgpu_baseline" not in request.node.name:
        need_hardware(device)
    reference = zoo.reference(name, FAMILIES) if name in FAMILIES else zoo.reference(name)
    engine = tg.llm.Engine(tg.llm.load(zoo.folder(name), device=device), cache_tokens=192, max_sequences=4)
    # Most of them grow into a further page.
    count = 25 if name == "gpt2" else 50
    generations = [engine.generate(text(length, length), max_tokens=count) for length in (17, 30, 35, 19, 22)]
    for generation in generations:
        assert_greedy(reference, generation.finish())
    assert engine.stats().pages_used == 0


def test_the_youngest_gives_way_and_goes_on_later(zoo):
    model = tg.llm.load(zoo.folder("llama3"), device="cpu")
    engine = tg.llm.Engine(model, cache_tokens=320)
    options = {"max_tokens": 250, "temperature": 1.0, "frequency_penalty": 0.1}
    generations = [engine.generate(text(9, seed), seed=seed, **options) for seed in range(4)]
    for seed, generation in enumerate(generations):
        alone = tg.llm.Session(model).generate(text(9, seed), seed=seed, **options)
        assert generation.finish().tokens == alone.finish().tokens
    assert engine.stats().preemptions > 0
    assert engine.stats().cache_nbytes == 320 * 2 * 2 * 2 * 12 * 4


@pytest.mark.parametrize("name", ["qwen3", "gemma3", "qwen3_5"])
def test_a_shared_prefix_never_changes_the_tokens(zoo, name, device, tmp_path):
    need_hardware(device)
    reference = zoo.reference(name, FAMILIES) if name in FAMILIES else zoo.reference(name)
    model = tg.llm.load(save_with_ties(reference, tmp_path), device=device)
    engine, system, cached = tg.llm.Engine(model), text(512), []
    for prompt in [
        system + text(600, 1),
        system + text(300, 2),
        text(70, 3),
        system + text(9, 4),
        system + text(600, 1),
    ]:
        completion = engine.generate(prompt, max_tokens=24).finish()
        assert completion.tokens == tg.llm.Engine(model).generate(prompt, max_tokens=24).finish().tokens
        cached.append(completion.cached_tokens)
    # A state that cannot be rewound is kept from the second prompt that parts there.
    assert cached[:4] == [0, 512 if name == "qwen3" else 0, 0, 512]
    assert cached[4] >= 1024
    assert engine.stats().cached_tokens == sum(cached)


def test_running_requests_share_the_pages_of_a_prefix(endless):
    engine = tg.llm.Engine(tg.llm.load(endless, device="cpu"), context=1100, cache_tokens=2048)
    generations = [engine.generate(text(1024) + text(5, i), max_tokens=50) for i in range(8)]
    assert [generation.finish().cached_tokens for generation in generations] == [0] + [1024] * 7
    stats = engine.stats()
    assert (stats.preemptions, stats.pages_cached * stats.page_tokens) == (0, 1024)
    assert stats.steps < 8 * 50 / 2


def test_the_least_recently_used_prefix_goes_first(zoo):
    engine = tg.llm.Engine(tg.llm.load(zoo.folder("llama3"), device="cpu"), cache_tokens=600)
    cached = [engine.generate(text(260, seed), max_tokens=1).finish().cached_tokens for seed in (1, 2, 1, 3, 1, 2)]
    assert cached == [0, 0, 256, 0, 256, 0]


def test_the_cache_grows_under_running_requests(zoo, endless):
    engine = tg.llm.Engine(tg.llm.load(endless, device="cpu"))
    generations = [engine.generate(text(1000, seed), max_tokens=40) for seed in range(6)]
    for generation in generations:
        assert_greedy(zoo.reference("llama3"), generation.finish())
    stats = engine.stats()
    assert (stats.preemptions, stats.pages_free * stats.page_tokens) == (0, 8192)


def test_cancelling_and_dropping_free_the_pages_and_the_queue(zoo, endless):
    engine = tg.llm.Engine(tg.llm.load(endless, device="cpu"), max_sequences=2, max_waiting=1)
    first, second, third = (engine.generate(text(5, seed)) for seed in range(3))
    second.next_token()
    assert (engine.stats().running, engine.stats().waiting) == (2, 1)
    waited = third.read(timeout=0.01)
    assert (waited.text, waited.tokens, waited.stop_reason) == ("", [], None)
    with raises("unavailable", "queue is full"):
        engine.generate([1])

    second.cancel()
    assert (len(second.finish().tokens), second.finish().stop_reason) == (1, "cancelled")
    last = engine.generate([1, 2], max_tokens=5)
    assert third.next_token() == greedy(zoo.reference("llama3"), text(5, 2), 1)[0]
    del first, third
    assert last.finish().tokens == greedy(zoo.reference("llama3"), [1, 2], 5)
    wait_until(lambda: engine.stats().pages_used == 0)


def test_reading_gives_each_part_once_and_outlives_the_engine(zoo):
    model = tg.llm.load(zoo.folder("llama3"), device="cpu")
    generation = tg.llm.Engine(model).generate("Grüße", max_tokens=100, temperature=3.0, logprobs=0)
    parts = [generation.read()]
    while parts[-1].stop_reason is None:
        parts.append(generation.read())
    completion = generation.finish()
    assert "".join(part.text for part in parts) == completion.text
    assert [token for part in parts for token in part.tokens] == completion.tokens
    assert [x.logprob for part in parts for x in part.logprobs] == [x.logprob for x in completion.logprobs]
    assert (len(completion.logprobs), parts[-1].stop_reason) == (100, "max_tokens")


def test_a_request_that_overflows_harms_no_other(zoo, device, tmp_path):
    need_hardware(device)

    def poison(weights):
        weights["model.embed_tokens.weight"][0] = float("nan")

    folder = with_weights(zoo.folder("qwen3"), tmp_path, poison)
    engine = tg.llm.Engine(tg.llm.load(folder, device=device), cache_tokens=512)
    healthy = {"max_tokens": 40, "logit_bias": {0: float("-inf")}}
    # The later ones get the pages that were left with NaN.
    for _ in range(2):
        good = [engine.generate(text(9, seed), **healthy) for seed in range(3)]
        bad = [engine.generate([1, 0, 2]), engine.generate([1, 2], logit_bias={0: 100.0})]
        for generation in bad:
            with raises("out_of_range", "NaN or infinite"):
                generation.finish()
        for seed, generation in enumerate(good):
            assert generation.finish().tokens == greedy(zoo.reference("qwen3"), text(9, seed), 40, suppress_tokens=[0])


def test_a_request_that_is_too_large_for_the_device_harms_no_other(zoo, endless):
    engine = tg.llm.Engine(tg.llm.load(endless, device=tg.device("cpu", memory_limit=8 << 20)))
    before, large, after = (engine.generate(text(length), max_tokens=30) for length in (9, 100_000, 12))
    with raises("out_of_memory", "memory limit"):
        large.finish()
    for generation in (before, after):
        assert_greedy(zoo.reference("llama3"), generation.finish())


def test_memory_that_earlier_requests_took_is_given_back(tmp_path):
    reference = build("mistral", SIZES | {"sliding_window": 2000, "max_position_embeddings": 4096, "head_dim": 64})
    reference.save_pretrained(tmp_path)
    # Eight windows fit at the length of the first requests, but not at that of the last.
    engine = tg.llm.Engine(tg.llm.load(tmp_path, device=tg.device("cpu", memory_limit=28 << 20)), max_sequences=8)
    generations = [engine.generate([1, 2]) for _ in range(5)]
    generations[-1].next_token()
    before = engine.stats().cache_nbytes
    del generations
    assert_greedy(reference, engine.generate(text(1030), max_tokens=3).finish())
    assert engine.stats().cache_nbytes < before


def test_ctrl_c_ends_a_wait_and_python_exits_under_a_running_engine(endless):
    script = f"""
        engine = tg.llm.Engine(tg.llm.load({str(endless)!r}, device=device), max_sequences=1)
        running, waiting = engine.generate([1, 2, 3]), engine.generate([4])
        assert delay_of_interrupt(waiting.next_token) < 1
        keep_computing(running.finish)
        print("leaving")
        """
    assert run(script) == "leaving\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_sequences": 0}, "max_sequences"),
        ({"max_waiting": -1}, "max_waiting"),
        ({"cache_tokens": 0}, "cache_tokens"),
        ({"context": 1}, "context"),
        ({"context": 100, "cache_tokens": 64}, "cache_tokens is 64.*100"),
    ],
)
def test_bad_options_are_refused(zoo, options, message):
    with raises("invalid_argument", message):
        tg.llm.Engine(tg.llm.load(zoo.folder("llama3"), device="cpu"), **options)
