"""For each format of tool calls: a chat template that writes it, its tokens, and how a model reasons in it."""

import json
from typing import NamedTuple

import tokenizers

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "maxLength": 30},
                    "days": {"type": "integer", "minimum": 1, "maximum": 9},
                    "code": {"type": ["string", "null"], "pattern": "^[0-9]{2}$"},
                    "units": {"type": "array", "items": {"enum": ["C", "mm", True]}, "maxItems": 2},
                },
                "required": ["city"],
            },
        },
    },
    {"type": "function", "function": {"name": "now"}},
]

GEMMA_VALUE = (
    '{% macro show(x) %}{% if x is string %}<|"|>{{ x }}<|"|>'
    "{% elif x is mapping %}{{ '{' }}{% for k, v in x.items() %}{{ k }}:{{ show(v) }}{{ ',' if not loop.last }}"
    "{% endfor %}{{ '}' }}"
    "{% elif x is sequence %}[{% for v in x %}{{ show(v) }}{{ ',' if not loop.last }}{% endfor %}]"
    "{% else %}{{ x | tojson }}{% endif %}{% endmacro %}"
)


class Format(NamedTuple):
    call: str  # Jinja for the call `f`.
    special: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    thought: str = ""  # With {} for the reasoning.
    answer: str = "{}"
    calls_at_once: int = 2

    def template(self):
        return (
            GEMMA_VALUE + "{% for m in messages %}<|start|>{{ m.role }}{% if m.tool_calls %}"
            "{% for f in m.tool_calls | map(attribute='function') %}" + self.call + "{% endfor %}"
            "{% else %}:{{ m.content }}{% endif %}<|stop|>{% endfor %}"
            "{% if add_generation_prompt %}<|start|>assistant"
            "{% if enable_thinking is false %}<think></think>{% elif enable_thinking %}{{ '<think>\\n' }}{% endif %}"
            "{% endif %}"
        )

    def save(self, folder):
        """A tokenizer with a token for each byte."""
        alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
        made = tokenizers.Tokenizer(tokenizers.models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
        made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        made.decoder = tokenizers.decoders.ByteLevel()
        made.add_special_tokens(["<|start|>", "<|stop|>", *self.special])
        made.add_tokens(list(self.added))
        made.save(str(folder / "tokenizer.json"))
        (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": self.template()}))
        return folder


NAMED = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}'
QWEN = {"added": ("<think>", "</think>", "<tool_call>", "</tool_call>"), "thought": "<think>\n{}\n</think>\n\n"}
MISTRAL = {"special": ("[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]"), "thought": "[THINK]{}[/THINK]"}

FORMATS = {
    "qwen": Format("<tool_call>\n" + NAMED + "\n</tool_call>{{ '\\n' if not loop.last }}", **QWEN),
    "qwen_tags": Format(
        "<tool_call>\n<function={{ f.name }}>\n{% for k, v in f.arguments.items() %}<parameter={{ k }}>\n"
        "{{ v if v is string else v | tojson }}\n</parameter>\n{% endfor %}</function>\n</tool_call>"
        "{{ '\\n' if not loop.last }}",
        **QWEN,
    ),
    "llama": Format(NAMED.replace('"arguments"', '"parameters"'), special=("<|python_tag|>",), calls_at_once=1),
    "mistral_list": Format(
        "{{ '[TOOL_CALLS][' if loop.first }}" + NAMED + "{{ ']' if loop.last else ', ' }}", **MISTRAL
    ),
    "mistral": Format("[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}", **MISTRAL),
    "mistral_with_id": Format("[TOOL_CALLS]{{ f.name }}[CALL_ID]a1b2c3d4e[ARGS]{{ f.arguments | tojson }}", **MISTRAL),
    "gemma": Format(
        "<|tool_call>call:{{ f.name }}{{ show(f.arguments) }}<tool_call|>",
        special=("<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>"),
        thought="<|channel>thought\n{}\n<channel|>",
    ),
    "gpt_oss": Format(
        "<|channel|>commentary to=functions.{{ f.name }} <|constrain|>json<|message|>{{ f.arguments | tojson }}",
        special=("<|channel|>", "<|message|>", "<|constrain|>", "<|end|>", "<|call|>"),
        thought="<|channel|>analysis<|message|>{}<|end|><|start|>assistant",
        answer="<|channel|>final<|message|>{}",
        calls_at_once=1,
    ),
}
# GGUF files do not mark these as special.
FORMATS["gemma_gguf"] = FORMATS["gemma"]._replace(special=(), added=FORMATS["gemma"].special)
