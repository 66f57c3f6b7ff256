"""A stand-in for the Hugging Face hub on loopback, with one model at one commit."""

import contextlib
import hashlib
import http.server
import json
import re
import threading

COMMIT = "1" * 40


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self):
        request, files = f"{self.command} {self.path}", self.server.files
        self.server.requests.append(request)
        for pattern, status in self.server.faults.items():
            if re.search(pattern, request):
                return status, {}, b""
        if "/tree/" in self.path:
            listed = [
                {"type": "file", "path": name, "size": len(x), "oid": hashlib.sha1(x).hexdigest()}
                for name, x in files.items()
            ]
            return 200, {}, json.dumps(listed).encode()
        if self.path.startswith("/api/models/"):
            return 200, {}, json.dumps({"id": "some/model", "sha": COMMIT}).encode()
        content = files.get(re.sub(r".*/resolve/\w+/", "", self.path))
        if content is None:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT}, b""
        etag = hashlib.sha1(content).hexdigest()
        return 200, {"X-Repo-Commit": COMMIT, "ETag": f'"{etag}"'}, content

    def do_GET(self):
        status, headers, body = self.answer()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


@contextlib.contextmanager
def serving(folder):
    """Yields the server. Its `faults` give a status for the `requests` that match a pattern."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {x.name: x.read_bytes() for x in folder.iterdir() if x.is_file()}
        server.requests, server.faults = [], {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
