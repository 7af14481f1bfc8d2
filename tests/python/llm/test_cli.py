"""The command line and the examples, run as their users run them."""

import json
import math
import os
import pty
import select
import signal
import socket
import subprocess
import sys
import termios
from pathlib import Path

import pytest
import torch
from tiny_models import edited_copy, greedy, with_weights

import tegula as tg

# The package is built into <build>/python/tegula, and the programs into <build>/bin.
PROGRAMS = Path(tg._core.__file__).parents[2] / "bin"
EXAMPLES = Path(__file__).parents[3] / "examples"


def run(*command, status=0, **options):
    result = subprocess.run([str(word) for word in command], capture_output=True, timeout=300, **options)
    assert result.returncode == status, result.stderr
    return result.stdout.decode(), result.stderr.decode()


def tegula(*arguments, **options):
    return run(PROGRAMS / "tegula", *arguments, **options)


@pytest.fixture
def folder(zoo):
    return zoo.folder("llama3")


def test_devices():
    listed = [line.split()[0] for line in tegula("devices")[0].splitlines() if "not available" not in line]
    assert listed == [device.name for device in tg.devices()]


def test_devices_are_checked():
    report = tegula("devices", "--check")[0]
    assert report.count("  float16 product     ok, ") == len(tg.devices())


def test_auto_says_what_it_passed_over(folder):
    said = tegula("explain", folder)[1]
    chosen = tg.device().name.partition(":")[0]
    assert ("auto passed over device cuda:0: " in said) == (chosen != "cuda")
    assert f"passed over device {chosen}" not in said


def test_generate(zoo, folder, device):
    command = ["generate", folder, "--prompt", "Grüße", "--max-tokens", 30, "--device", device.name]
    result = json.loads(tegula(*command, "--json")[0])
    tokenizer = tg.llm.Tokenizer(folder)
    assert result["prompt_tokens"] == tokenizer.encode("Grüße")
    assert result["tokens"] == greedy(zoo.reference("llama3"), result["prompt_tokens"], 30)
    assert result["text"] == tokenizer.decode(result["tokens"], skip_special_tokens=True)
    assert result["device"] == device.name
    assert result["prefill_tokens_per_s"] > 0
    assert result["decode_tokens_per_s"] > 0

    text, figures = tegula(*command)
    assert text == result["text"] + "\n"
    assert "tokens/s" in figures


def test_text_from_standard_input(folder):
    def prompt(*arguments, **options):
        output, _ = tegula("generate", folder, "--max-tokens", 0, "--json", "--device", "cpu", *arguments, **options)
        return tg.llm.Tokenizer(folder).decode(json.loads(output)["prompt_tokens"])

    for saved in ("Grüße,\nRom", "Grüße,\nRom\n", "\ufeffGrüße,\r\nRom\r\n"):
        assert prompt("--prompt", "-", input=saved.encode()) == "Grüße,\nRom"
    assert "system\nBe brief.<|im_end|>" in prompt("--chat", "--prompt", "x", "--system", "-", input=b"Be brief.\n")
    for saved, cause in [(b"", "empty"), ("Rom".encode("utf-16"), "not UTF-8"), (b"x" * (17 << 20), "16 MiB")]:
        assert cause in tegula("generate", folder, "--prompt", "-", "--device", "cpu", input=saved, status=1)[1]


def test_chat_from_a_pipe(folder):
    session = tg.llm.Session(tg.llm.load(folder, device="cpu"), system="Be brief.")
    replies = [session.chat(message, max_tokens=6).finish().text for message in ("Grüße", "two\nlines")]
    session.reset()
    replies.append(session.chat("/again", max_tokens=6).finish().text)
    typed = "\ufeffGrüße\r\n\ntwo\\\nlines\n/reset\n/again\n/exit\nunread".encode()
    output, _ = tegula("chat", folder, "--system", "Be brief.", "--max-tokens", 6, "--device", "cpu", input=typed)
    assert output == "".join(f"{reply}\n" for reply in replies)


def test_chat_at_a_terminal(folder):
    session = tg.llm.Session(tg.llm.load(folder, device="cpu"))
    replies = [session.chat(message, max_tokens=6).finish().text for message in ("Grüße", "Grüße!")]
    terminal, its_side = pty.openpty()
    command = [PROGRAMS / "tegula", "chat", folder, "--max-tokens", "6", "--device", "cpu"]
    environment = os.environ | {"TERM": "xterm", "LC_ALL": "C"}
    with subprocess.Popen(command, stdin=its_side, stderr=its_side, stdout=subprocess.PIPE, env=environment) as chat:
        try:
            # Ctrl-C, the left arrow and backspace; then the up arrow; then Ctrl-D.
            for keys in ("drop\x03Grüßöe\x1b[D\x7f\r", "\x1b[A!\r", "\x04"):
                shown = b""
                while not shown.endswith(b"\n> ") or termios.tcgetattr(terminal)[3] & termios.ICANON:
                    assert chat.poll() is None
                    shown += os.read(terminal, 4096) if select.select([terminal], [], [], 0.01)[0] else b""
                os.write(terminal, keys.encode())
            assert chat.communicate(timeout=60)[0].decode() == "".join(f"{reply}\n" for reply in replies)
        finally:
            chat.kill()
    assert chat.returncode == 0
    assert termios.tcgetattr(terminal)[3] & termios.ISIG
    os.close(terminal)
    os.close(its_side)


@pytest.mark.parametrize(("context", "stride"), [(400, 200), (16, 5), (16, 15)])
def test_perplexity(zoo, folder, tmp_path, context, stride):
    text = "Die Dächer von Rom sind rot.\nA tegula is flat, and an imbrex is curved."
    (tmp_path / "text").write_bytes(("\ufeff" + text + "\n").replace("\n", "\r\n").encode())
    tokenizer = tg.llm.Tokenizer(folder)
    opening = [token for token in tokenizer.encode("")[:1] if token == tokenizer.bos_token_id]
    ids = opening + tokenizer.encode(text, add_special_tokens=False)
    losses = []
    for end in [*range(context, len(ids), stride), len(ids)]:
        window = torch.tensor(opening + ids[max(end - context, 0) + len(opening) : end])
        with torch.no_grad():
            logits = zoo.reference("llama3")(window[None]).logits[0, :-1].double()
        losses += torch.nn.functional.cross_entropy(logits, window[1:], reduction="none").tolist()[
            len(losses) + 1 - end :
        ]
    options = ["--context", context, "--stride", stride, "--device", "cpu", "--json"]
    result = json.loads(tegula("perplexity", folder, tmp_path / "text", *options)[0])
    assert result["tokens"] == len(losses) == len(ids) - 1
    assert result["perplexity"] == pytest.approx(math.exp(sum(losses) / len(losses)), rel=1e-4)


def test_perplexity_refuses(folder):
    for arguments, text, cause in [
        (["absent.txt"], b"", "cannot open absent.txt"),
        (["-"], b"", "too short"),
        (["-"], b"R\xf6m", "not UTF-8 at byte 1"),
        (["-", "--context", 8, "--stride", 8], b"Rome", "--stride must be less"),
        (["-", "--context", 10**9], b"Rome", "more than the model's"),
    ]:
        assert cause in tegula("perplexity", folder, *arguments, "--device", "cpu", input=text, status=1)[1]


def test_activations_that_overflow(folder, tmp_path):
    with_weights(folder, tmp_path, lambda weights: weights["model.layers.0.mlp.down_proj.weight"].mul_(5e4))
    command = ["generate", tmp_path, "--prompt", "Rome", "--max-tokens", 4, "--device", "cpu", "--dtype"]
    for sampling in ([], ["--temperature", 1]):
        output, message = tegula(*command, "float16", *sampling, status=1)
        assert not output
        assert "bfloat16" in message
    tegula(*command, "bfloat16")


def test_options_reach_the_session(folder):
    sampling = {"temperature": 5.0, "top_k": 250, "top_p": 0.95, "repetition_penalty": 1.2, "seed": 2**63 + 5}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in sampling.items()]
    flags += ["--chat", "--system", "Be brief.", "--context", 400, "--device", "cpu", "--dtype", "float16", "--json"]
    result = json.loads(tegula("generate", folder, "--prompt", "Hi", *flags)[0])
    session = tg.llm.Session(tg.llm.load(folder, device="cpu", dtype=tg.float16), context=400, system="Be brief.")
    want = session.chat("Hi", **sampling).finish()
    assert (result["tokens"], result["text"], result["stop_reason"]) == (want.tokens, want.text, "context_full")
    assert {'"', "\\", "\n"} & set(want.text)


@pytest.mark.parametrize(
    ("form", "mark"), [("graph", "attention"), ("tile", "load"), ("cuda", "__global__"), ("wgsl", "@compute")]
)
def test_explain(folder, form, mark):
    program, figures = tegula("explain", folder, "--emit", form, "--device", "cpu")
    assert mark in program
    assert "launches" in figures


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "dance",
        "generate model",
        "generate --prompt x",
        "generate model --prompt x --dtype int8",
        "generate model --prompt x --max-tokens -1",
        "generate model --prompt x --temperature nan",
        "generate model --prompt x --top-p 2",
        "generate model --prompt x --system y",
        "generate model --chat --prompt - --system -",
        "explain model --emit ptx",
    ],
)
def test_wrong_usage(arguments):
    output, message = tegula(*arguments.split(), status=2)
    assert not output
    assert message


def test_errors(folder, tmp_path):
    for arguments, cause in [
        ([tmp_path / "absent", "--prompt", "x"], "absent"),
        ([tmp_path, "--prompt", "x"], "config.json"),
        ([edited_copy(folder, tmp_path / "mish", hidden_act="mish"), "--prompt", "x"], "hidden_act"),
        ([folder, "--prompt", "x", "--device", "abacus"], "abacus"),
        ([folder, "--prompt", ""], "empty"),
        ([folder, "--prompt", "x" * 20, "--context", 10], "20 tokens"),
    ]:
        output, message = tegula("generate", *arguments, status=1)
        assert not output
        assert cause in message


def test_unreachable_hub(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    # A port of our own, on which nothing listens.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        environment |= {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}
        _, message = tegula("generate", "some/model", "--prompt", "x", status=1, env=environment)
    assert "some/model" in message
    assert endpoint in message


def test_ctrl_c_stops_cleanly(folder):
    command = [PROGRAMS / "tegula", "generate", folder, "--prompt", "x", "--context", "100000", "--device", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        _, figures = process.communicate(timeout=60)
    assert process.returncode == 130
    assert b"cancelled" in figures


def test_kernel_example(device):
    output, _ = run(PROGRAMS / "example_kernel", device.name)
    assert output.count("correct") == 2


def test_atomics_example(device):
    output, _ = run(PROGRAMS / "example_atomics", device.name)
    refused = device.name.startswith("webgpu")
    assert output.count(": correct") == 7 - refused
    assert ("producer and consumer: refused" in output) == refused


def test_chat_examples(folder):
    session = tg.llm.Session(tg.llm.load(folder))
    want = "".join(f"> {session.chat(line, max_tokens=256).finish().text}\n" for line in ("Hello", "Again")) + "> "
    for example in ([PROGRAMS / "example_chat"], [sys.executable, EXAMPLES / "chat.py"]):
        assert run(*example, folder, input=b"Hello\nAgain\n")[0] == want
