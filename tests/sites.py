"""A local HTTP server that mocks a download site and the Hugging Face Hub."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "hf_notARealToken"
COMMIT = "a" * 40


class MockRequestHandler(BaseHTTPRequestHandler):
    """Serves `server.files` by path. Each request consumes one of `server.faults`: "disconnect" or "unavailable".

    `server.response_headers` overrides the default headers; a value of None removes one.
    """

    def log_message(self, *_):
        pass

    def handle_request(self):
        server, body = self.server, self.server.files.get(self.path.partition("?")[0])
        fault = server.faults.pop(0) if server.faults else None
        is_denied = "ShapeNet" in self.path and self.headers.get("Authorization") != f"Bearer {TOKEN}"
        headers = {"ETag": f'"{hashlib.sha1(body or b"").hexdigest()}"', "X-Repo-Commit": COMMIT}
        headers = {name: value for name, value in (headers | server.response_headers).items() if value is not None}
        validator = self.headers.get("If-Range")
        is_resumed = validator and validator in (headers.get("ETag"), headers.get("Last-Modified"))
        offset = int(self.headers["Range"][6:-1]) if is_resumed else 0
        status = (
            401 if is_denied else 404 if body is None else 503 if fault == "unavailable" else 206 if offset else 200
        )
        body = body[offset:] if status < 300 else b""
        server.offsets.append(offset)
        server.validators.append(validator)
        self.send_response(status)
        headers |= {"Content-Length": len(body)} | ({"X-Error-Code": "GatedRepo"} if is_denied else {})
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if fault == "disconnect" else body)

    do_GET = do_HEAD = handle_request


@contextmanager
def serve_files(files):
    """Yield a running server. `offsets` records the first byte of each response, and `validators` each If-Range."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), MockRequestHandler)
    server.files, server.faults, server.offsets = files, [], []
    server.validators, server.response_headers = [], {}
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
