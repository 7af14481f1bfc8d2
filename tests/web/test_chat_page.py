"""The server's chat page."""

import json
import os
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "python"))

import tegula as tg

MARKUP = '<img src="x" onerror="document.title = 1"><b>'


@pytest.fixture
def page(browser, tmp_path, monkeypatch):
    """Its model says nothing but `MARKUP`, after a prompt that opens its reasoning if the last message is "Think"."""
    import torch

    from llm.tiny_models import build_constant
    from reply_formats import Format
    from serving import Served

    tokenizer = tg.llm.Tokenizer(Format("", added=(MARKUP, "<think>", "</think>")).save(tmp_path))
    template = "{{ messages | map(attribute='content') | join }}{{ '<think>' if messages[-1].content == 'Think' }}"
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    build_constant(torch.eye(tokenizer.vocab_size)[tokenizer.token_to_id(MARKUP)], 64).save_pretrained(tmp_path)
    (tmp_path / "generation_config.json").write_text(json.dumps({"max_new_tokens": 2}))
    environment = os.environ | {"TEGULA_API_KEY": "secret"}
    with Served(tmp_path, "--device", "cpu", "--name", MARKUP, environment=environment) as server:
        with monkeypatch.context() as patched:
            patched.setattr(browser, "address", server.address)
            browser.open("")
        yield browser
        browser.open("")


def say(page, text):
    page.evaluate("message.value = text; form.requestSubmit();", text=text)
    page.wait_for("send.textContent === 'Send'")
    return page.evaluate("return Array.from(log.querySelectorAll('.user, details, div'), (each) => each.textContent);")


def test_a_conversation_is_shown_as_text(page):
    page.wait_for("!key.hidden")
    assert say(page, "Hello") == []
    assert "API key" in page.evaluate("return error.textContent;")
    page.evaluate("key.value = 'secret'; key.dispatchEvent(new Event('change'));")
    assert page.wait_for("model.textContent !== 'Tegula' && model.textContent") == MARKUP

    assert say(page, MARKUP) == [MARKUP, "Reasoning", MARKUP * 2]
    assert say(page, "Think")[3:] == ["Think", "Reasoning" + MARKUP * 2, ""]
    assert page.evaluate("return [document.title, document.querySelectorAll('img, b').length];") == ["Tegula", 0]

    assert len(say(page, "x" * 58)) == 6  # With the conversation so far it is too long.
    assert "maximum context length" in page.evaluate("return error.textContent;")
    page.evaluate("document.getElementById('clear').click();")
    assert len(say(page, "x" * 58)) == 3
