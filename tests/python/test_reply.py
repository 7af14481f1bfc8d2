"""Reasoning and tool calls: what a template writes is read back, and what a grammar allows is a valid call."""

import random

import jsonschema
import pytest

import tegula as tg
from reply_formats import FORMATS, TOOLS, Format

QUESTION = [{"role": "user", "content": "Hi"}]
ARGUMENTS = {"city": '瓦 "}</tool_call>\n a', "days": 3, "code": "12", "units": ["mm", True]}
CALLS = [
    {"type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}},
    {"type": "function", "function": {"name": "now", "arguments": {}}},
]


class Chat:
    def __init__(self, form, folder, **options):
        self.form = form
        self.tokenizer = tg.llm.Tokenizer(form.save(folder))
        self.replies = tg.llm.ReplyFormat(self.tokenizer)
        self.prompt = self.tokenizer.encode(self.tokenizer.apply_chat_template(QUESTION, **options))
        self.end = self.tokenizer.token_to_id("<|stop|>")

    def written(self, calls):
        text = self.tokenizer.apply_chat_template(
            [{"role": "assistant", "tool_calls": calls}], add_generation_prompt=False
        )
        return str(text).removeprefix("<|start|>assistant").removesuffix("<|stop|>")

    def parse(self, text, tools=TOOLS):
        return self.replies.parse(self.prompt, self.tokenizer.encode(text), tools=tools)

    def allows(self, text, **options):
        matcher = tg.llm.GrammarMatcher(self.replies.grammar(self.prompt, **options), self.tokenizer, [self.end])
        return all(map(matcher.accept, [*self.tokenizer.encode(text), self.end]))


@pytest.fixture(params=FORMATS)
def chat(request, tmp_path):
    return Chat(FORMATS[request.param], tmp_path)


def test_calls_are_read_as_they_are_written(chat):
    calls = CALLS[: chat.form.calls_at_once]
    text = chat.form.thought.format("I ask.\n\nNow.") + chat.written(calls)
    thought = {"reasoning_content": "I ask.\n\nNow."} if chat.form.thought else {}
    assert chat.parse(text) == {"role": "assistant", "content": "", "tool_calls": calls} | thought
    assert chat.allows(text, tools=TOOLS, requires_call=True)


def test_an_answer_is_kept_as_it_is(chat):
    for answer in ["It is <b>1 < 2</b>.\n\n[TOOL \n", '{"name": "Ada", "parameters": {}}', "<thi", ""]:
        for thought in ["", chat.form.thought.format("Hm.")]:
            assert chat.parse(thought + chat.form.answer.format(answer))["content"] == answer


def test_a_broken_call_is_content(chat):
    reply = chat.parse(chat.written(CALLS[:1]).partition("days")[0])
    assert "tool_calls" not in reply
    assert "weather" in reply["content"]


def test_reasoning_is_free_before_a_schema(chat):
    answer = tg.llm.Grammar.json_schema({"type": "integer"})
    for thought in ["", chat.form.thought.format("Not {JSON}.")]:
        assert chat.allows(thought + chat.form.answer.format("12"), answer=answer)
        assert not chat.allows(thought + chat.form.answer.format("twelve"), answer=answer)


def test_strict_tools_leave_an_answer_free(chat):
    strict = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]
    assert chat.replies.grammar(chat.prompt, tools=TOOLS) is None
    assert chat.allows(chat.form.answer.format("No need."), tools=strict)
    assert chat.allows(chat.written(CALLS[:1]), tools=strict)
    assert not chat.allows(chat.written(CALLS[:1]).replace("3", "30"), tools=strict)


def test_whatever_is_allowed_is_a_valid_call(chat):
    grammar, rng = chat.replies.grammar(chat.prompt, tools=TOOLS, requires_call=True), random.Random(0)
    schemas = {tool["function"]["name"]: tool["function"].get("parameters", {"const": {}}) for tool in TOOLS}
    for _ in range(8):
        matcher = tg.llm.GrammarMatcher(grammar, chat.tokenizer, [chat.end])
        tokens = chat.tokenizer.encode(chat.form.thought.format(""))
        assert all(map(matcher.accept, tokens))
        while chat.end not in tokens[-1:]:
            tokens.append(rng.choice(matcher.allowed_tokens(chat.tokenizer.vocab_size)))
            assert matcher.accept(tokens[-1])
        reply = chat.replies.parse(chat.prompt, tokens, tools=TOOLS)
        assert reply["content"] == "", chat.tokenizer.decode(tokens)
        for call in reply["tool_calls"]:
            jsonschema.validate(call["function"]["arguments"], schemas[call["function"]["name"]])


def test_words_before_a_call(tmp_path):
    chat = Chat(FORMATS["qwen"], tmp_path)
    reply = chat.parse("I will look.\n\n" + chat.written(CALLS))
    assert (reply["content"], reply["tool_calls"]) == ("I will look.", CALLS)
    assert "tool_calls" not in chat.parse(chat.written(CALLS), tools=None)


def test_the_prompt_may_open_or_close_the_reasoning(tmp_path):
    opened, closed = (Chat(FORMATS["qwen"], tmp_path, enable_thinking=thinks) for thinks in (True, False))
    assert opened.parse("Hm.\n</think>\n\n12") == {"role": "assistant", "reasoning_content": "Hm.", "content": "12"}
    assert opened.parse("Hm, and")["reasoning_content"] == "Hm, and"
    answer = tg.llm.Grammar.regex("12")
    assert [opened.allows(text, answer=answer) for text in ("Hm.</think>12", "12")] == [True, False]
    assert [closed.allows(text, answer=answer) for text in ("<think></think>12", "12")] == [False, True]


def test_an_answer_keeps_the_line_end_that_its_grammar_asks_for(tmp_path):
    chat, answer = Chat(FORMATS["qwen"], tmp_path, enable_thinking=True), tg.llm.Grammar.regex(r"\na")
    replies = ["Hm.</think>" + "\n" * count + "a" for count in range(6)]
    assert [chat.parse(reply)["content"] for reply in replies if chat.allows(reply, answer=answer)] == ["\na"]


def test_text_that_spells_a_special_token_is_no_call(tmp_path):
    chat = Chat(FORMATS["mistral"], tmp_path)
    text = chat.written(CALLS[1:])
    spelled = [token for letter in text for token in chat.tokenizer.encode(letter)]
    assert chat.replies.parse(chat.prompt, spelled, tools=TOOLS) == {"role": "assistant", "content": text}


def test_refusals(tmp_path):
    with pytest.raises(tg.Error, match="takes no tools"):
        Chat(Format("{{ f.name }}()"), tmp_path).parse("")
    chat = Chat(FORMATS["qwen"], tmp_path)
    function = {"name": "f", "parameters": {"not": {}}}
    assert chat.allows(
        chat.written([{"function": {"name": "f", "arguments": {}}}]), tools=[{"function": function}], requires_call=True
    )
    with pytest.raises(tg.Error, match=r"parameters of f.*#/not"):
        chat.replies.grammar(chat.prompt, tools=[{"function": function | {"strict": True}}])
    with pytest.raises(tg.Error, match="two functions named"):
        chat.parse("", tools=TOOLS * 2)
