"""`tegula serve` as a child process on loopback, and a tiny model for it."""

import contextlib
import http.client
import json
import os
import re
import subprocess
import tempfile
import time

from manual import BUILD

PATIENCE = 120


def write_model(folder, form):
    """A seeded Qwen3 with random weights, which writes tool calls in the format `form`."""
    import tegula as tg
    from llm.tiny_models import MODELS, build

    kind, settings = MODELS["qwen3"]
    tokenizer = tg.llm.Tokenizer(form.save(folder))
    build(kind, settings | {"vocab_size": tokenizer.vocab_size}).save_pretrained(folder)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": tokenizer.token_to_id("<|stop|>")}))
    return folder


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


class Served(contextlib.AbstractContextManager):
    def __init__(self, *arguments, environment=None, program=BUILD / "bin" / "tegula", cwd=None):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        words = [program, "serve", *map(str, arguments), "--port", "0"]
        self.process = subprocess.Popen(
            words, stdout=self._log, stderr=self._log, env=environment or os.environ, cwd=cwd
        )
        try:
            wait_until(lambda: "listening on" in self.log() or self.process.poll() is not None)
            assert self.process.poll() is None, self.log()
        except BaseException:
            self.process.kill()
            raise
        self.port = int(re.search(r"listening on .*:(\d+)", self.log())[1])
        self.address = f"http://127.0.0.1:{self.port}"

    def __exit__(self, *error):
        self.process.terminate()
        try:
            assert self.process.wait(PATIENCE) == 0, self.log()
        finally:
            self.process.kill()
            self._log.close()

    def log(self):
        with open(self._log.name, errors="replace") as file:
            return file.read()

    def client(self, key="none"):
        import openai

        direct = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(base_url=f"{self.address}/v1", api_key=key, max_retries=0, http_client=direct)

    def send(self, path, body=None, headers=None, method=None):
        """The connection on which a request has been sent."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def fetch(self, *request, **options):
        """The status and the body."""
        with contextlib.closing(self.send(*request, **options)) as connection:
            response = connection.getresponse()
            body = response.read().decode()
            return response.status, json.loads(body) if response.headers[
                "Content-Type"
            ] == "application/json" and body else body

    def metrics(self):
        lines = [line.rsplit(" ", 1) for line in self.fetch("/metrics")[1].splitlines() if not line.startswith("#")]
        return {name.removeprefix("tegula_"): float(value) for name, value in lines}

    def is_idle(self):
        metrics = self.metrics()
        return metrics["requests_running"] == metrics["requests_waiting"] == metrics["cache_pages_used"] == 0
