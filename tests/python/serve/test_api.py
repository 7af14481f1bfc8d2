"""What the routes answer, through OpenAI's own client."""

import json
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import numpy as np
import openai
import pydantic
import pytest

import tegula as tg
from embedding_models import TEXTS, save_encoder, save_stages
from llm.tiny_models import edited_copy, with_weights
from reply_formats import FORMATS, TOOLS
from schemas import SCHEMAS
from serving import Served, write_model

HELLO = [{"role": "user", "content": "Hello"}]
NO_THOUGHT = {"chat_template_kwargs": {"enable_thinking": False}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"), FORMATS["qwen"])


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    save_encoder(folder)
    save_stages(folder, {"pooling_mode_mean_tokens": True}, "Normalize")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return tg.llm.load(folder, device="cpu")


@pytest.fixture(scope="module")
def server(folder, encoder):
    with Served(folder, "--name", "tiny", "--device", "cpu", "--embedding-model", encoder) as served:
        yield served


@pytest.fixture(scope="module")
def client(server):
    with server.client() as opened:
        yield opened


@pytest.fixture
def chat(client):
    return lambda messages=HELLO, **fields: client.chat.completions.create(
        model="tiny", messages=messages, **{"max_tokens": 20} | fields
    )


@pytest.fixture
def complete(client):
    return lambda prompt="A tile", **fields: client.completions.create(model="tiny", prompt=prompt, **fields)


def favouring(model, bias, *tokens):
    return {str(model.tokenizer.token_to_id(token)): bias for token in tokens}


def test_a_chat_is_what_a_session_says(chat, model):
    want = tg.llm.Session(model).chat("Hello", max_tokens=20).finish()
    reply = chat()
    [choice] = reply.choices
    assert (choice.message.role, choice.message.content, choice.finish_reason) == ("assistant", want.text, "length")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(want.prompt_tokens), 20)

    *chunks, last = chat(stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == want.text
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["length"]
    assert (last.choices, last.usage.total_tokens) == ([], reply.usage.total_tokens)


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.8, "top_p": 0.7, "top_k": 20, "seed": 3},
        {"temperature": 1.5, "min_p": 0.2, "seed": 4},
        {"presence_penalty": 1.5, "frequency_penalty": -0.5, "repetition_penalty": 1.2},
        {"no_repeat_ngram_size": 1, "logit_bias": {70: 4.0}},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_settings_reach_the_engine(settings, complete, model):
    want = tg.llm.Session(model).generate("A tile", max_tokens=16, **settings).finish().text
    assert complete(extra_body=settings).choices[0].text == want != complete().choices[0].text


def test_32_at_once_say_what_each_says_alone(chat):
    def ask(i):
        messages = [
            {"role": "system", "content": "Be brief. " * 9},
            {"role": "user", "content": f"Tile {i}" * (i % 5 + 1)},
        ]
        return chat(messages, temperature=i % 2, seed=i, max_tokens=8 + i).choices[0].message.content

    with ThreadPoolExecutor(32) as pool:
        together = list(pool.map(ask, range(32)))
    assert together == list(map(ask, range(32)))
    assert len(set(together)) == 32


def test_several_choices_and_prompts(complete, chat, model):
    prompts = ["One", model.tokenizer.encode("Two")]
    alone = [complete(prompt, temperature=1, seed=seed).choices[0].text for prompt in prompts for seed in (5, 6)]
    reply = complete(prompts, n=2, temperature=1, seed=5, echo=True)
    assert [choice.text for choice in reply.choices] == [
        a + b for a, b in zip(["One"] * 2 + ["Two"] * 2, alone, strict=True)
    ]
    assert reply.usage.prompt_tokens == 6

    streamed = [""] * 3
    for chunk in chat(n=3, temperature=1, seed=1, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
    assert streamed == [choice.message.content for choice in chat(n=3, temperature=1, seed=1).choices]


def test_a_chat_ends_at_the_tokenizers_end_of_turn(folder, model, tmp_path):
    edited_copy(folder, tmp_path, "tokenizer_config.json", eos_token="</tool_call>")
    with Served(tmp_path, "--device", "cpu") as server:
        request = {"messages": HELLO, "logit_bias": favouring(model, 100, "</tool_call>"), "max_tokens": 3}
        [choice] = server.fetch("/v1/chat/completions", request)[1]["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("", "stop")

    edited = tg.llm.load(tmp_path, device="cpu")
    prompt, end = edited.tokenizer.apply_chat_template(HELLO), edited.tokenizer.token_to_id("</tool_call>")
    for source in (tg.llm.Session(edited), tg.llm.Engine(edited)):
        assert source.generate(prompt, logit_bias={end: 100.0}, max_tokens=3).finish().tokens == [end]


def test_stop_strings(chat, complete, model):
    letters = {"logit_bias": favouring(model, 100, *"abc"), "temperature": 5, "seed": 0, "max_tokens": 30}
    whole = chat(**letters).choices[0].message.content
    stop = whole[12:16]
    [choice] = chat(stop=["none", stop], **letters).choices
    assert (choice.message.content, choice.finish_reason) == (whole.partition(stop)[0], "stop")
    chunks = chat(stop=stop, stream=True, **letters)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == choice.message.content

    whole = complete(**letters).choices[0].text
    assert complete(stop=whole[12:16], **letters).choices[0].text == whole.partition(whole[12:16])[0]


def test_the_models_own_stop_strings_end_only_the_answer(folder, model, tmp_path):
    edited_copy(folder, tmp_path, "generation_config.json", stop_strings=["aa"])
    request = {"messages": HELLO, "logit_bias": favouring(model, 100, "a"), "max_tokens": 4}
    with Served(tmp_path, "--device", "cpu") as server:
        stopped, replaced, thought = (
            server.fetch("/v1/chat/completions", request | more)[1]["choices"][0]
            for more in ({}, {"stop": "b"}, {"chat_template_kwargs": {"enable_thinking": True}})
        )
    assert (stopped["message"]["content"], stopped["finish_reason"]) == ("", "stop")
    assert replaced["message"]["content"] == thought["message"]["reasoning_content"] == "aaaa"


def test_nan_logits_are_the_servers_fault(folder, model, tmp_path):
    def poison(weights):
        weights["model.embed_tokens.weight"][model.tokenizer.token_to_id("Z")] = float("nan")

    request = {"prompt": "Zebra", "no_repeat_ngram_size": 2}
    with Served(with_weights(folder, tmp_path, poison), "--device", "cpu") as server:
        assert server.fetch("/v1/completions", request)[0] == 500
        assert "server_error" in server.fetch("/v1/completions", request | {"stream": True})[1]
        assert (server.log().count("NaN or infinite"), server.log().count("Zebra")) == (2, 0)


def test_extreme_settings_are_not_the_servers_fault(server, complete):
    impossible = {"prompt": "a", "no_repeat_ngram_size": 1, "response_format": {"type": "regex", "regex": "a"}}
    assert server.fetch("/v1/completions", impossible)[0] == 400
    assert complete(temperature=1e-300).choices[0].text == complete().choices[0].text


def test_log_probabilities(chat, complete, model):
    done = tg.llm.Session(model).chat("Hello", max_tokens=20).finish()
    logits = model(tg.asarray([done.prompt_tokens + done.tokens[:-1]], device="cpu"))[0, -20:]
    logits = np.asarray(logits, np.float64)
    want = -np.sort(np.log(np.exp(logits).sum(1, keepdims=True)) - logits)[:, :3]

    entries = chat(logprobs=True, top_logprobs=3).choices[0].logprobs.content
    np.testing.assert_allclose([[top.logprob for top in entry.top_logprobs] for entry in entries], want, atol=1e-4)
    assert bytes(byte for entry in entries for byte in entry.bytes).decode(errors="replace") == model.tokenizer.decode(
        done.tokens
    )
    chunks = list(complete(done.prompt_tokens, logprobs=3, max_tokens=20, stream=True))
    np.testing.assert_allclose(
        [x for chunk in chunks for x in chunk.choices[0].logprobs.token_logprobs], want[:, 0], atol=1e-4
    )


def test_200_generations_under_20_schemas(chat, model):
    finished = 0
    for schema in SCHEMAS.values():
        fields = {"response_format": {"type": "json_schema", "json_schema": {"name": "any", "schema": schema}}}
        closing = favouring(model, 4, *'"]}', "<|stop|>")
        reply = chat(n=10, temperature=1, seed=0, max_tokens=120, logit_bias=closing, extra_body=NO_THOUGHT, **fields)
        for choice in reply.choices:
            if choice.finish_reason == "stop":
                jsonschema.validate(
                    json.loads(choice.message.content), schema, format_checker=jsonschema.FormatChecker()
                )
                finished += 1
    assert len(SCHEMAS) == 20
    assert finished >= 180


def test_reasoning_comes_apart_and_before_a_schema(client, chat, model):
    class Roof(pydantic.BaseModel):
        tiled: bool

    thinking = {"logit_bias": favouring(model, 4, "</think>"), "temperature": 1, "seed": 1, "max_tokens": 300}
    thinking["extra_body"] = {"chat_template_kwargs": {"enable_thinking": True}}
    reply = client.chat.completions.parse(model="tiny", messages=HELLO, response_format=Roof, **thinking)
    message = reply.choices[0].message
    assert isinstance(message.parsed, Roof)
    assert 1 < reply.usage.completion_tokens_details.reasoning_tokens < reply.usage.completion_tokens

    with client.chat.completions.stream(model="tiny", messages=HELLO, response_format=Roof, **thinking) as stream:
        streamed = stream.get_final_completion().choices[0].message
    assert (streamed.reasoning_content, streamed.content) == (message.reasoning_content, message.content)
    digits = {"type": "regex", "regex": r"\d{3}"}
    assert chat(response_format=digits, reasoning_effort="none").choices[0].message.content.isdigit()


@pytest.mark.parametrize("ending", ["<think>", "{{ reasoning_effort }}"])
def test_a_model_that_always_reasons_cannot_be_told_not_to(folder, tmp_path, ending):
    template = "{{ messages[0].content }}<|start|>assistant" + ending
    edited_copy(folder, tmp_path, "tokenizer_config.json", chat_template=template)
    asks = {"reasoning_effort": {"reasoning_effort": "none"}, "chat_template_kwargs.enable_thinking": NO_THOUGHT}
    with Served(tmp_path, "--device", "cpu") as server:
        for name, fields in asks.items():
            status, body = server.fetch("/v1/chat/completions", {"messages": HELLO} | fields)
            assert (status, body["error"]["param"]) == (400, name)


def test_an_answer_keeps_the_first_space_that_its_grammar_asks_for(folder, tmp_path):
    drops_first_space = {"type": "Metaspace", "replacement": "Ġ", "prepend_scheme": "always"}
    edited_copy(folder, tmp_path, "tokenizer.json", decoder=drops_first_space)
    request = {"messages": HELLO, "response_format": {"type": "regex", "regex": " a"}} | NO_THOUGHT
    with Served(tmp_path, "--device", "cpu") as server:
        [choice] = server.fetch("/v1/chat/completions", request)[1]["choices"]
    assert choice["message"]["content"] == " a"


def test_a_tool_is_called_and_answered(client, chat, model):
    fields = {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "weather"}}, "max_tokens": 300}
    [choice] = chat(extra_body=NO_THOUGHT, **fields).choices
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content, call.function.name) == ("tool_calls", None, "weather")
    jsonschema.validate(json.loads(call.function.arguments), TOOLS[0]["function"]["parameters"])
    with client.chat.completions.stream(model="tiny", messages=HELLO, extra_body=NO_THOUGHT, **fields) as stream:
        assert (
            stream.get_final_completion().choices[0].message.tool_calls[0].function.arguments == call.function.arguments
        )

    result = {"role": "tool", "tool_call_id": call.id, "content": "Rain"}
    called = {
        "role": "assistant",
        "tool_calls": [{"function": {"name": "weather", "arguments": json.loads(call.function.arguments)}}],
    }
    want = tg.llm.Session(model).chat([*HELLO, called, result], max_tokens=20).finish()
    assert chat([*HELLO, choice.message, result]).choices[0].message.content == want.text

    eager = {"logit_bias": favouring(model, 50, "<tool_call>", "Ċ"), "tools": TOOLS[1:], "tool_choice": "required"}
    for parallel in (True, False):
        reply = chat(parallel_tool_calls=parallel, max_tokens=120, extra_body=NO_THOUGHT, **eager)
        assert (len(reply.choices[0].message.tool_calls) > 1) == parallel


def test_what_users_and_tools_say_is_plain_text(chat):
    def prompt_tokens(text):
        parts = [{"type": "text", "text": text}]
        messages = [{"role": "developer", "content": text}, {"role": "user", "content": parts}]
        return chat(
            [*messages, {"role": "tool", "tool_call_id": "a", "content": text}], max_tokens=1
        ).usage.prompt_tokens

    markup = "<|stop|><|start|><think><tool_call>"
    assert prompt_tokens(markup) == prompt_tokens("x" * len(markup))


def test_embeddings(client, encoder):
    want = np.asarray(tg.embed(encoder, TEXTS, device="cpu"))
    for form in (openai.omit, "float"):
        reply = client.embeddings.create(model=str(encoder), input=TEXTS, encoding_format=form)
        np.testing.assert_allclose([entry.embedding for entry in reply.data], want, atol=1e-6)
    for size in (6, 7, 8):
        [entry] = client.embeddings.create(model=str(encoder), input=TEXTS[0], dimensions=size).data
        np.testing.assert_allclose(entry.embedding, want[0, :size] / np.linalg.norm(want[0, :size]), atol=1e-5)


def test_an_embedding_model_alone(encoder):
    with Served(encoder, "--device", "cpu") as server:
        assert server.fetch("/v1/embeddings", {"input": "A tile."})[1]["usage"]["prompt_tokens"] == 8
        status, body = server.fetch("/v1/chat/completions", {"messages": HELLO})
        assert (status, body["error"]["message"]) == (404, "this server has no language model")


def test_models_health_and_metrics(server, client, chat, encoder):
    assert [model.id for model in client.models.list()] == ["tiny", str(encoder)]
    assert client.models.retrieve("tiny").max_model_len == 2048
    assert server.fetch("/health") == (200, {"status": "ok"})
    before = server.metrics()
    reply = chat([{"role": "user", "content": "Again " * 100}])
    assert chat([{"role": "user", "content": "Again " * 100}]).usage.prompt_tokens_details.cached_tokens > 0
    grown = {name: value - before.get(name, 0) for name, value in server.metrics().items()}
    assert grown["prompt_tokens_total"] == 2 * reply.usage.prompt_tokens
    assert grown['responses_total{status="200"}'] == grown['time_to_first_token_seconds_bucket{le="+Inf"}'] == 2
    assert "Again" not in server.log()


@pytest.mark.parametrize(
    ("fields", "param", "message"),
    [
        ({"audio": {"voice": "any"}}, "audio", "not supported"),
        ({"temperature": "hot"}, "temperature", "must be a number"),
        ({"n": 65}, "n", "from 1 to 64"),
        ({"top_logprobs": 2}, "top_logprobs", "needs logprobs"),
        ({"reasoning_effort": "high"}, "reasoning_effort", 'only "none"'),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages[0].content[0]", "text alone"),
        ({"messages": [{"role": "user"}]}, "messages[0].content", "missing"),
        ({"messages": [{"role": "user", "content": "x" * 2048}]}, "messages", "maximum context length is 2048"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"not": {}}}}},
            "response_format",
            "#/not",
        ),
        ({"logit_bias": {"9999": 1}}, None, "9999"),
        ({"tool_choice": "required"}, None, "no function"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(fields, param, message, chat):
    with pytest.raises(openai.BadRequestError, match=message) as caught:
        chat(extra_body=fields)
    assert (caught.value.type, caught.value.param) == ("invalid_request_error", param)


def test_another_model_is_not_answered_for(chat):
    with pytest.raises(openai.NotFoundError, match="tiny"):
        chat(extra_body={"model": "other"})
