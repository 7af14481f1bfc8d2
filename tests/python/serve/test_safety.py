"""Who may ask, the limits, clients that leave, shutting down, and all of these under load."""

import contextlib
import functools
import json
import os
import random
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from manual import BUILD
from reply_formats import FORMATS
from schemas import SCHEMAS
from serving import Served, wait_until, write_model

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
SHORT = {"prompt": "a", "max_tokens": 2}
LONG = {"prompt": "a", "max_tokens": 100_000, "ignore_eos": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_model(tmp_path_factory.mktemp("model"), FORMATS["qwen"])
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 2**17}))
    return folder


@pytest.fixture
def serve(folder):
    return functools.partial(Served, folder, "--device", "cpu")


def refusal(*arguments):
    words, offline = [BUILD / "bin" / "tegula", "serve", *arguments], os.environ | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run(words, capture_output=True, text=True, env=offline, timeout=60, check=False)
    assert done.returncode == 1
    return done.stderr


def test_another_address_needs_a_key():
    for host in ("0.0.0.0", "::", ""):
        assert "needs an API key" in refusal("never-loaded", "--host", host)


def test_the_key(serve):
    with serve(environment=os.environ | {"TEGULA_API_KEY": "secret"}) as server:
        for given in ("", "Bearer ", "Bearer secre", "Bearer secretsecret", "Basic  secret"):
            for request in (["/v1/models", None], ["/metrics", None], [COMPLETIONS, SHORT]):
                status, body = server.fetch(*request, {"Authorization": given})
                assert (status, body["error"]["code"]) == (401, "invalid_api_key")
        assert server.fetch(COMPLETIONS, SHORT, {"Authorization": "Bearer secret"})[0] == 200
        assert server.fetch("/health")[0] == server.fetch("/")[0] == 200


def test_hosts_and_origins(serve):
    with serve("--allow-host", "llm.example", "--allow-origin", "https://app.example") as server:
        assert "listening on http://127.0.0.1:" in server.log()
        assert "in use" in refusal("never-loaded", "--port", str(server.port))
        for host in (f"localhost:{server.port}", "[::1]", "LLM.example:443"):
            assert server.fetch(COMPLETIONS, SHORT, {"Host": host})[0] == 200
        for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example", "192.0.2.1", ""):
            assert server.fetch("/health", None, {"Host": host})[0] == 403
        assert server.fetch(COMPLETIONS, SHORT, {"Origin": server.address})[0] == 200
        for origin in ("https://other.example", "null", "http://127.0.0.1:1", "http://app.example"):
            assert server.fetch(COMPLETIONS, SHORT, {"Origin": origin})[1]["error"]["code"] == "foreign_origin"
        with contextlib.closing(server.send(CHAT, None, {"Origin": "https://app.example"}, "OPTIONS")) as connection:
            assert connection.getresponse().headers["Access-Control-Allow-Origin"] == "https://app.example"


MALFORMED = [
    (b"", 400, "not valid JSON"),
    (b'{"prompt": "a"', 400, "not valid JSON"),
    (b'{"prompt": "\xff"}', 400, "not valid JSON"),
    (b"[]", 400, "must be an object"),
    (b'{"prompt": "a", "prompt": "b"}', 400, "twice"),
    (b'{"prompt": ' + b"[" * 10_000, 400, "deeper than 64"),
    (b'{"prompt": [1000000]}', 400, "1000000"),
    (b'{"prompt": ""}', 400, "empty"),
]


def test_limits(serve):
    with serve() as server:
        too_large = b" " * (2**23 + 1)
        for body, status, message in [
            *MALFORMED,
            (too_large, 413, "more than 8388608"),
            (iter([too_large]), 413, "more than"),
        ]:
            got, error = server.fetch(COMPLETIONS, body)
            assert (got, message in error["error"]["message"]) == (status, True), error
        assert server.fetch(COMPLETIONS, b"", {"Content-Length": str(2**40)})[0] == 413
        assert server.fetch(COMPLETIONS, SHORT, {"Content-Encoding": "gzip"})[0] == 415
        assert "stream it" in server.fetch(COMPLETIONS, LONG | {"n": 64, "logprobs": 20})[1]["error"]["message"]
        assert server.fetch(COMPLETIONS)[0] == 405
        assert server.fetch("/" + "x" * 5000, SHORT)[0] == 404
        assert server.fetch("/" + "x" * 9000)[1]["error"]["type"] == "invalid_request_error"
        assert server.fetch(COMPLETIONS, json.dumps(SHORT).encode().ljust(2**23))[0] == 200


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_and_clients_that_leave(serve, stream):
    with serve("--max-sequences", 1, "--max-waiting", 2) as server:
        assert server.fetch(COMPLETIONS, LONG | {"n": 9})[0] == 429
        wait_until(server.is_idle)
        with contextlib.ExitStack() as connections:
            for count in (1, 2, 3):
                connections.callback(server.send(COMPLETIONS, LONG | {"stream": stream}).close)
                wait_until(
                    lambda count=count: (
                        sum(map(server.metrics().get, ["requests_running", "requests_waiting"])) == count
                    )
                )
            status, body = server.fetch(COMPLETIONS, SHORT)
            assert (status, body["error"]["type"]) == (429, "rate_limit_error")
            assert server.fetch("/health")[0] == 200
        wait_until(server.is_idle)
        assert server.metrics()["generated_tokens_total"] < LONG["max_tokens"]
        wait_until(lambda: server.fetch(COMPLETIONS, SHORT)[0] == 200)


def test_sigterm_lets_requests_finish(serve):
    # The second waits for the first, which lasts until its client leaves.
    with serve("--max-sequences", 1) as server:
        first = server.send(COMPLETIONS, LONG)
        wait_until(lambda: server.metrics()["requests_running"] == 1)
        waiting = [server.send(COMPLETIONS, SHORT | {"stream": stream}) for stream in (False, True)]
        wait_until(lambda: server.metrics()["requests_waiting"] == 2)
        server.process.terminate()
        wait_until(lambda: server.fetch("/health")[0] == 503)
        assert server.fetch(COMPLETIONS, SHORT)[0] == 503
        first.close()
        for connection in waiting:
            with contextlib.closing(connection):
                assert b'"finish_reason":"length"' in connection.getresponse().read()
        assert server.process.wait(60) == 0


def text_of(body):
    if isinstance(body, dict):
        return body["choices"][0]["message"]["content"]
    *events, last = re.findall(r"^data: (.*)", body, re.M)
    assert last == "[DONE]"
    choices = [json.loads(event)["choices"][0] for event in events]
    return "".join(choice["delta"].get("content", "") for choice in choices if choice["index"] == 0)


def test_2000_mixed_requests(serve):
    rng = random.Random(0)
    schemas = [{"response_format": {"type": "json_schema", "json_schema": {"schema": own}}} for own in SCHEMAS.values()]
    requests = [
        {"messages": [{"role": "user", "content": f"Tile {i} " * rng.randint(1, 12)}], "max_tokens": rng.randint(1, 60)}
        | {"reasoning_effort": "none", "n": rng.choice([1, 1, 1, 8])}
        | rng.choice([{}, {}, {"temperature": 1, "seed": i}, rng.choice(schemas)])
        for i in range(40)
    ]
    with serve("--cache-tokens", 512, "--context", 256, "--max-sequences", 16, "--max-waiting", 1024) as server:
        alone = [text_of(server.fetch(CHAT, request)[1]) for request in requests]

        def act(seed):
            rng = random.Random(seed)
            index, chance = rng.randrange(len(requests)), rng.random()
            request = requests[index] | {"stream": rng.random() < 0.5}
            if chance < 0.15:
                body, status, _ = rng.choice(MALFORMED)
                assert server.fetch(COMPLETIONS, body)[0] == status
            elif chance < 0.2:
                server.send(CHAT, b'{"messages": [', {"Content-Length": "100"}).close()
            elif chance < 0.35:
                with contextlib.closing(server.send(CHAT, request | {"max_tokens": 200})) as connection:
                    if request["stream"]:
                        connection.getresponse().read(rng.randrange(600))
            else:
                status, body = server.fetch(CHAT, request)
                assert (status, text_of(body)) == (200, alone[index])

        def resident_bytes_after(seeds):
            with ThreadPoolExecutor(24) as pool:
                list(pool.map(act, seeds))
            wait_until(server.is_idle)
            return int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

        warm, last = resident_bytes_after(range(1000)), resident_bytes_after(range(1000, 2000))
        assert last - warm < 8 << 20, (warm, last)
        metrics = server.metrics()
        assert metrics["preemptions_total"] > 0
        assert 'responses_total{status="500"}' not in metrics
