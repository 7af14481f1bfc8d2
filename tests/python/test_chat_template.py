import pytest
from transformers import PreTrainedTokenizerFast

import tegula as tg
from tokenizer_files import save, settings_of

# Between them, these use each construct of the templates of SmolLM2, Qwen2 to 3, and Llama 3 to 3.2.
TEMPLATES = {
    "default_system": (
        "{% for m in messages %}{% if loop.first and m['role'] != 'system' %}{{ '[system]\nBe brief.\n' }}{% endif %}"
        "{{'[' + m['role'] + ']\n' + m['content'] + eos_token}}{% endfor %}"
        "{% if add_generation_prompt %}[assistant]{% endif %}"
    ),
    "dated_header": r"""{{- bos_token }}
{%- if not today is defined %}
    {%- set today = strftime_now("%Y") if strftime_now is defined else "unknown" %}
{%- endif %}
{#- The system message moves to the top. #}
{%- if messages[0]['role'] == 'system' %}
    {%- set rules = messages[0]['content']|trim %}
    {%- set messages = messages[1:] %}
{%- endif %}
{{- "Year: " + today + "\n\n" ~ rules -}}
{%- if tools is not none and not tools is none %}{{ tools | tojson(indent=4) }}{% endif %}
{%- for m in messages %}
    {%- if not (m.role == 'tool' or 'calls' in m) and not m.content|length == 0 %}
        {{- '{"' + m.role + '"}}' + m['content'] | trim + "\"\\\t\u00e9\x21" }}
    {%- elif m.content is mapping or m.content is iterable %}empty
    {%- endif %}
{%- endfor %}
""",
    "reasoning": r"""
{%- set state = namespace(searching=true, question=messages|length - 1) %}
{%- for i in range(messages|length - 1, -1, -1) %}
    {%- if state.searching and messages[i].role == "user" and messages[i].content[:2] != '<<' %}
        {%- set state.searching = false %}
        {%- set state.question = i %}
    {%- endif %}
{%- endfor %}
{%- for m in messages[::-1] %}{{ m.content.startswith(' ') }}{{ m.content.endswith('?') }}
{{ m.content[-2:] }}{% endfor %}
{%- for m in messages %}
    {%- set thought = '' %}
    {%- if m.thought is string or m.calls %}never{% elif '</think>' in m.content %}
        {%- set thought = m.content.split('</think>')[0].rstrip('\n').split('<think>')[-1].lstrip('\n') %}
    {%- endif %}
    {%- if loop.index0 > state.question and (loop.last or thought) %}({{ thought.strip() }}){% endif %}
    {{- m.content.split('</think>')[-1].strip('\n') }}{{ messages[loop.index0 - 1].role }}
{%- endfor %}
{%- if enable_thinking is defined and enable_thinking is false %}no thought{% endif %}""",
    "whitespace": (
        "a\r\n  {% if true %}\r\n  b {% if true %} c{% endif %}\n\t{# note #}\n  {%+ endif +%}\n"
        "  {{ 1 }}\n {{- 2 -}} \n {# x -#} \n{ d } {\n\n"
    ),
    "scopes": (
        "{% set n = 0 %}{% for a, b in [[1, 2], [3, 4], [5, 6], [7, 8]] %}{% set n = n + a * b %}"
        "{% if a == 3 %}{% continue %}{% elif a > 5 %}{% break %}{% endif %}"
        "{% for c in 'é瓦' %}{{ loop.revindex }}{{ c }}{% endfor %}{{ n }}/{{ loop.index }}{% endfor %}{{ n }}{{ a }}"
    ),
    "expressions": (
        "{{ -7 // 2 }} {{ -7 % 3 }} {{ 1 + 2 * 3 }} {{ '' or 'x' }} {{ 0 and 1 }} {{ none }} {{ 'a' if false }}"
        "{{ 2 not in [1] + [3] }} {{ {'k': {'j': 1}}.k.j }} {{ messages[0].get('x', 'y') }} {{ x | default('z') }}"
        "{{ 'a-b' 'c'.replace('-', '+') }} {{ [1, 2] | join(', ') }} {{ 'añb'[::-2] }} {{ (messages | last).role }}"
    ),
}

SYSTEM = {"role": "system", "content": " \u3000Answer in Latin.\x1f\n"}
QUESTION = {"role": "user", "content": " What is 瓦 {{ 🏠 }}?"}
ANSWER = {"role": "assistant", "content": "<think>\nA tile.\n</think>\n\nTegula."}
CONVERSATIONS = [[QUESTION], [SYSTEM, QUESTION, ANSWER], [QUESTION, ANSWER, {"role": "user", "content": ""}]]


def assert_same_prompts(folder):
    ours, theirs = tg.llm.Tokenizer(folder), PreTrainedTokenizerFast.from_pretrained(folder)
    assert ours.has_chat_template
    for messages in CONVERSATIONS:
        for options in ({"add_generation_prompt": False}, {"add_generation_prompt": True, "enable_thinking": False}):
            want = theirs.apply_chat_template(messages, tokenize=False, **options)
            assert ours.apply_chat_template(messages, **options) == want


@pytest.fixture
def with_template(tmp_path):
    settings = settings_of("qwen")
    return lambda text: save(tmp_path, settings, chat_template=text, bos_token="<|im_start|>", eos_token="<|im_end|>")


@pytest.mark.parametrize("name", TEMPLATES)
def test_template(with_template, name):
    assert_same_prompts(with_template(TEMPLATES[name]))


def test_smollm2():
    try:
        folder = tg.hub.resolve("HuggingFaceTB/SmolLM2-135M-Instruct", weights=False)
    except tg.Error as error:
        if error.code != tg.ErrorCode.unavailable:
            raise
        pytest.skip(str(error))
    assert_same_prompts(folder)


def test_where_the_template_comes_from(with_template):
    folder = with_template([{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "listed"}])
    assert tg.llm.Tokenizer(folder).apply_chat_template([QUESTION]) == "listed"
    (folder / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfits own\r\nfile\r\n")
    assert tg.llm.Tokenizer(folder).apply_chat_template([QUESTION]) == "its own\nfile"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "has no chat template"),
        ("\n{% macro f() %}{% endmacro %}", "chat_template: line 2: the tag {% macro %} is not supported"),
        ("{{ messages | selectattr('role') }}", "the filter `selectattr`"),
        ("{{ 'a'.title() }}", "the method `title`"),
        ("{{ messages }}", "printing a list"),
        ("{{ 1 < 2 < 3 }}", "`<` in place of `}}`"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{{ 'a' + absent }}", "found an undefined value"),
        ("{% if true %}", "ends without {% endif %}"),
        ("{{ 'a }}", "a string is not closed"),
        pytest.param("{{" + "(" * 10_000 + "}}", "nesting deeper", id="brackets"),
        pytest.param("{{ 1" + " + 1" * 10_000 + "}}", "nesting deeper", id="chain"),
        ("{% set s = namespace(t='a') %}{% for i in range(99) %}{% set s.t = s.t + s.t %}{% endfor %}", "limit"),
    ],
)
def test_refusal_names_the_cause(with_template, template, message):
    tokenizer = tg.llm.Tokenizer(with_template(template))
    assert tokenizer.decode(tokenizer.encode("still works")) == "still works"
    with pytest.raises(tg.Error) as caught:
        tokenizer.apply_chat_template([QUESTION])
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ([], "no messages"),
        ([QUESTION | {"role": "User"}], '"User"'),
        ([{"role": "user"}], "needs a"),
        ([QUESTION | {"name": "x"}], "has 'name'"),
    ],
)
def test_bad_conversation(with_template, messages, message):
    with pytest.raises(tg.Error, match=message):
        tg.llm.Tokenizer(with_template("text")).apply_chat_template(messages)
