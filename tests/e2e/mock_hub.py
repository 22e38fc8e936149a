"""A model hub and its storage: two servers on loopback, whose answers a test can spoil."""

import hashlib
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import quote, unquote

NAME = "some-org/tiny"


class Request(NamedTuple):
    server: str  # "hub" or "storage"
    method: str
    file: str
    range: str | None
    authorization: str | None


@dataclass
class Answer:
    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    cut_at: int | None = None  # the connection closes after this much of the body
    hold: threading.Event | None = None  # the second half of the body waits for it
    seconds: float = 0  # that the body takes


def etag(name, data):
    if name.endswith(".safetensors"):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def send_file(request, data, headers):
    if not request.range:
        return Answer(200, headers, data)
    first = int(re.fullmatch(r"bytes=(\d+)-", request.range)[1])
    span = {"Content-Range": f"bytes {first}-{len(data) - 1}/{len(data)}"}
    return Answer(206, headers | span, data[first:]) if first < len(data) else Answer(416)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        hub, file = self.server.hub, unquote(self.path.split("/")[-1])
        asked = [self.headers["Range"], self.headers["Authorization"]]
        request = Request(self.server.role, self.command, file, *asked)
        hub.requests.append(request)
        answer = hub.answer(request, self.path)
        answer = hub.spoil(request, answer) or answer
        self.send_response(answer.status)
        for key, value in ({"Content-Length": len(answer.body)} | answer.headers).items():
            self.send_header(key, value)
        self.end_headers()
        body = answer.body[: answer.cut_at] if self.command == "GET" else b""
        for piece in range(20):
            if answer.hold and piece == 10:
                answer.hold.wait(120)
            self.wfile.write(body[len(body) * piece // 20 : len(body) * (piece + 1) // 20])
            time.sleep(answer.seconds / 20)
        self.close_connection = answer.cut_at is not None

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, hub, role, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.hub, self.role = hub, role
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        pass  # clients hang up on purpose


class MockHub:
    def __init__(self, tls=None):
        self.commits, self.references, self.requests = {}, {}, []
        self.token = None  # that the hub demands
        self.spoil = lambda _request, _answer: None  # may change the answer, or return another
        self.front, self.storage = Server(self, "hub", tls), Server(self, "storage")

    def close(self):
        for server in [self.front, self.storage]:
            server.shutdown()
            server.server_close()

    def publish(self, folder, reference="main"):
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[commit], self.references[reference] = files, commit
        return commit

    def downloads(self, file):
        """The Range header of each request for a large file's bytes."""
        return [r.range for r in self.requests if r[:3] == ("storage", "GET", file)]

    def answer(self, request, path):
        if request.server == "storage":
            return send_file(request, self.commits[path.split("/")[1]][request.file], {})
        found = re.fullmatch(f"(/cached)?/{NAME}/resolve/([^/]+)/[^/]+", path)
        if not found or (self.token and request.authorization != f"Bearer {self.token}"):
            return Answer(401, {"X-Error-Code": "RepoNotFound"})
        commit = self.references.get(unquote(found[2]), found[2])
        if commit not in self.commits:
            return Answer(404, {"X-Error-Code": "RevisionNotFound"})
        headers, data = {"X-Repo-Commit": commit}, self.commits[commit].get(request.file)
        if data is None:
            return Answer(404, headers | {"X-Error-Code": "EntryNotFound"})
        tag, file = f'"{etag(request.file, data)}"', quote(request.file)
        if request.file.endswith(".safetensors"):
            headers |= {"X-Linked-Etag": tag, "X-Linked-Size": len(data), "ETag": 'W/"redirect"'}
            return Answer(302, headers | {"Location": f"{self.storage.url}/{commit}/{file}"})
        if not found[1]:
            location = f"/cached/{NAME}/resolve/{commit}/{file}"
            return Answer(307, headers | {"Location": location}, b"Temporary Redirect")
        return send_file(request, data, headers | {"ETag": f"W/{tag}"})
