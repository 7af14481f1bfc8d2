"""Headless Chromium with WebGPU in software, and a server for it on loopback."""

import base64
import contextlib
import functools
import http.server
import itertools
import json
import os
import select
import subprocess
import threading
import time

import numpy as np

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--window-size=800,800",
    "--enable-unsafe-webgpu",
    "--use-webgpu-adapter=swiftshader",
    # It talks to nothing but the tests' own server.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-extensions",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE = 300

# What scripts can use besides their arguments. Arrays travel as base64, and by name in lists of pairs.
PRELUDE = """
const { load, zeros, TegulaError } = await import(`/${folder}/tegula.js`);
const decode = (pairs) => Object.fromEntries(pairs.map(([name, { dtype, shape, data }]) => {
  const tensor = zeros({ dtype, shape });
  new Uint8Array(tensor.data.buffer).set(Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0)));
  return [name, tensor];
}));
const encode = (tensors) => Object.entries(tensors).map(([name, { dtype, shape, data }]) => {
  const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  return [name, { dtype, shape, data: btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")) }];
});
const failure = (promise) => promise.then(() => "no error", (error) =>
  error instanceof TegulaError ? `${error.code}: ${error.message}` : String(error));
"""


class ScriptError(Exception):
    pass


class Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def end_headers(self):
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def handle(self):
        with contextlib.suppress(ConnectionError):  # A load that fails drops its other downloads.
            super().handle()


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64


@contextlib.contextmanager
def serve(root):
    with Server(("127.0.0.1", 0), functools.partial(Files, directory=root)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class Browser:
    """One tab, driven through the DevTools protocol on a pair of pipes."""

    def __init__(self, program, profile, address):
        self.address = address
        self._log = profile / "log.txt"
        self._numbers = itertools.count()
        self._unread = b""
        self._session = {}
        on_its_pipes = ["sh", "-c", 'exec "$0" "$@" 3<&0 4>&1 </dev/null >&2']
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # It does not start otherwise.
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*on_its_pipes, program, *FLAGS, *as_root, f"--user-data-dir={profile}", "about:blank"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={name: value for name, value in os.environ.items() if not name.startswith("VK_")},
            )

    def __enter__(self):
        tab = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", **tab, flatten=True)
        self.open("")
        return self

    def __exit__(self, *error):
        try:
            self._process.communicate(timeout=10)  # It leaves when its pipe closes.
        except subprocess.TimeoutExpired:
            self._process.kill()

    def _call(self, method, **parameters):
        number = next(self._numbers)
        request = {"id": number, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while True:
            while b"\0" not in self._unread:
                ready = select.select([self._process.stdout], [], [], PATIENCE)[0]
                received = os.read(self._process.stdout.fileno(), 1 << 20) if ready else b""
                assert received, f"Chromium does not answer:\n{self._log.read_text()[-2000:]}"
                self._unread += received
            message, self._unread = self._unread.split(b"\0", 1)
            if (reply := json.loads(message)).get("id") == number:
                assert "error" not in reply, reply
                return reply["result"]

    def evaluate(self, script, **arguments):
        """Runs `script` as the body of an async function of `arguments`."""
        call = f"(async ({', '.join(arguments)}) => {{ {script} }})(...{json.dumps(list(arguments.values()))})"
        reply = self._call("Runtime.evaluate", expression=call, awaitPromise=True, returnByValue=True)
        if "exceptionDetails" in reply:
            raise ScriptError(reply["result"].get("description"))
        return reply["result"].get("value")

    def wait_for(self, expression):
        deadline = time.monotonic() + PATIENCE
        while not (value := self.evaluate(f"return {expression};")):
            assert time.monotonic() < deadline, expression
            time.sleep(0.05)
        return value

    def open(self, path):
        self._call("Page.navigate", url=f"{self.address}/{path}")
        self.wait_for("document.readyState === 'complete'")

    def screenshot(self):
        return base64.b64decode(self._call("Page.captureScreenshot")["data"])

    def script(self, folder, script, **arguments):
        """The same as `evaluate`, with the module of the export in `folder`, which is just below the served one."""
        return self.evaluate(PRELUDE + script, folder=folder.name, **arguments)

    def run(self, folder, *calls):
        """Loads an export, and gives its outputs for each dict of NumPy arrays."""
        script = """
            const model = await load();
            try {
              return await Promise.all(calls.map(async (inputs) => encode(await model.run(decode(inputs)))));
            } finally {
              model.destroy();
            }"""
        return [decode(outputs) for outputs in self.script(folder, script, calls=[encode(call) for call in calls])]


def encode(arrays):
    return [
        [name, {"dtype": x.dtype.name, "shape": x.shape, "data": base64.b64encode(x.tobytes()).decode()}]
        for name, x in arrays.items()
    ]


def decode(pairs):
    return {name: np.frombuffer(base64.b64decode(x["data"]), x["dtype"]).reshape(x["shape"]) for name, x in pairs}
