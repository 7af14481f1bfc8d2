"""A model hub on loopback. As on the real one, weights are a redirect to storage at another address."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


def git_blob_hash(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Server(ThreadingHTTPServer):
    def __init__(self, hub: "MockHub", host: str) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.hub = hub
        self.url = f"http://{host}:{self.server_port}"
        self.requests: list[Handler] = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class MockHub:
    def __init__(self, files: dict[str, bytes]) -> None:
        self.files = files
        self.commit = "1" * 40
        self.refusal: tuple[int, str] | None = None  # A status and an error code for every request.
        self.hiccups: list[tuple[str, int, dict[str, object]]] = []  # One reply each, to a method or from "storage".
        self.etag: str | None = None
        self.cut_after: int | None = None  # Storage hangs up after so many bytes.
        self.honours_ranges = True
        self.damages = False  # Storage sends other bytes, but as many.
        self.altered: dict[str, bytes] = {}  # What arrives in place of a small file.
        self.name_content = git_blob_hash  # Of a small file.
        self.front, self.storage = Server(self, "127.0.0.1"), Server(self, "localhost")

    def downloads(self) -> list[str]:
        return [request.name for request in self.front.requests if request.command == "GET"]

    def close(self) -> None:
        for server in (self.front, self.storage):
            server.shutdown()
            server.server_close()


class Handler(BaseHTTPRequestHandler):
    server: Server

    def log_message(self, *_: object) -> None:
        pass

    def reply(self, status: int, headers: dict[str, object]) -> None:
        if status == 0:  # It hangs up without a word.
            return
        self.send_response(status)
        for name, value in ({"Content-Length": 0} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()

    def do_GET(self) -> None:
        hub = self.server.hub
        self.name = unquote(self.path.partition("/resolve/")[2].partition("/")[2])
        self.server.requests.append(self)
        if hub.refusal:
            return self.reply(hub.refusal[0], {"X-Error-Code": hub.refusal[1], "Retry-After": 0})
        if hub.hiccups and hub.hiccups[0][0] == ("storage" if self.server is hub.storage else self.command):
            return self.reply(*hub.hiccups.pop(0)[1:])
        if self.path.startswith("/owner/renamed/"):
            return self.reply(307, {"Location": self.path.replace("renamed", "model")})
        if self.path.startswith("/api/models/owner/model/revision/"):
            listing = {"sha": hub.commit, "siblings": [{"rfilename": name} for name in hub.files]}
            return self.send_content(json.dumps(listing).encode(), {}, None)
        if self.name not in hub.files:
            return self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": hub.commit})

        content = hub.files[self.name]
        etag = f'"{hub.etag or hashlib.sha256(content).hexdigest()}"'
        if self.server is hub.storage:
            return self.send_content(content[::-1] if hub.damages else content, {"ETag": '"its-own"'}, hub.cut_after)
        if not self.name.endswith(".safetensors"):
            headers = {"ETag": f'W/"{hub.etag or hub.name_content(content)}"', "X-Repo-Commit": hub.commit}
            return self.send_content(hub.altered.get(self.name, content), headers, None)
        link = {"X-Linked-Etag": etag, "X-Linked-Size": len(content), "X-Repo-Commit": hub.commit}
        return self.reply(302, link | {"Location": hub.storage.url + self.path})

    do_HEAD = do_GET

    def send_content(self, content: bytes, headers: dict[str, object], cut_after: int | None) -> None:
        ranged = "Range" in self.headers and self.server.hub.honours_ranges
        start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-")) if ranged else 0
        if ranged:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        self.reply(206 if ranged else 200, headers | {"Content-Length": len(content) - start})
        if self.command == "GET":
            self.wfile.write(content[start:][:cut_after])
