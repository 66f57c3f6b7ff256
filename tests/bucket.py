"""An in-memory stand-in for Google Cloud Storage, enough for gcsfs and TensorStore."""

import collections
import contextlib
import json
import os
import re
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

_ROUTE = re.compile(r"(?:/upload|/download)?/storage/v1/b/bucket(/o)?(?:/([^/]+))?(?:/(.+))?")


@contextlib.contextmanager
def serve():
    """Serves `gs://bucket` to subprocesses: the clients read `.environment` only once."""
    with _Bucket() as bucket:
        threading.Thread(target=bucket.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield bucket
        finally:
            bucket.shutdown()


class _Bucket(ThreadingHTTPServer):
    request_queue_size = 256  # Both clients open dozens of connections at once.

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.uploads, self.versions = {}, [], {}
        self.downloads, self.requests = collections.Counter(), 0
        self.lock = threading.Lock()
        host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{host}"
        self.environment = {
            "STORAGE_EMULATOR_HOST": self.url,
            "FSSPEC_GCS_TOKEN": "anon",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # It asks the bucket's type over gRPC.
            "GCSFS_NO_TELEMETRY": "true",  # It probes the metadata server.
            "EPATH_USE_TF": "false",
            "TENSORSTORE_GCS_HTTP_URL": self.url,
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "dummy",
            # Given credentials, Orbax asks the real service for the bucket's type, whatever the
            # emulator. A missing file ends the search for them, and it assumes a flat bucket.
            "GOOGLE_APPLICATION_CREDENTIALS": f"{os.devnull}/none",
            "NO_GCE_CHECK": "true",
            # Should a later release look elsewhere, its request ends here.
            **{f"GCE_METADATA_{name}": host for name in ("HOST", "ROOT", "IP")},
            **{f"{scheme}_proxy": self.url for scheme in ("http", "https", "grpc")},
            **dict.fromkeys(("no_proxy", "no_grpc_proxy"), "127.0.0.1,localhost"),
        }

    def describe(self, name):
        data = self.objects[name]
        if self.versions.get(name, (None,))[0] is not data:  # Tests write to `objects` directly.
            self.versions[name] = data, time.time_ns() // 1000
        generation = self.versions[name][1]
        return {
            "bucket": "bucket",
            "name": name,
            "size": str(len(data)),
            "generation": str(generation),
            "updated": f"{datetime.fromtimestamp(generation / 1e6, UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
        }

    def write(self, name, data):
        self.objects[name] = bytes(data)
        self.versions.pop(name, None)
        return self.describe(name)

    def listing(self, query):
        prefix, items, folders = query.get("prefix", ""), [], set()
        for name in sorted(name for name in list(self.objects) if name.startswith(prefix)):
            if query.get("startOffset", "") <= name < query.get("endOffset", name + "~"):
                folder, slash, _ = name.removeprefix(prefix).partition("/")
                if slash and query.get("delimiter"):
                    folders.add(prefix + folder + slash)
                else:
                    items.append(self.describe(name))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # Otherwise each small reply waits 40 ms.

    def handle(self):
        with contextlib.suppress(ConnectionError):  # gcsfs drops requests it no longer needs.
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        length = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(length)) < length:
            raise ConnectionError  # A writer that is killed must leave no partial object.
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        with self.server.lock:
            # Beside a request for an object, gcsfs asks if it is a folder, and may cancel that.
            # Whether it arrives is a race, so the two count as one.
            self.server.requests += query.get("maxResults") != "1"
            status, reply, headers = self._answer(url.path, query, body)
        reply = json.dumps(reply).encode() if isinstance(reply, dict) else reply
        self.send_response(status)
        for header in (headers | {"Content-Length": len(reply)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(reply)

    do_POST = do_DELETE = do_GET

    def _answer(self, path, query, body):
        bucket, route = self.server, _ROUTE.fullmatch(path)
        if not route:
            return 404, b"", {}
        if self.command == "GET" and not route[2]:
            return 200, bucket.listing(query) if route[1] else {"name": "bucket"}, {}
        name = unquote(route[2]) if route[2] else query.get("name")
        generation = bucket.describe(name)["generation"] if name in bucket.objects else "0"
        if route[2] and name not in bucket.objects:
            return 404, b"", {}
        if query.get("ifGenerationMatch", generation) != generation:
            return 412, b"", {}
        if query.get("ifGenerationNotMatch") == generation:
            return 304, b"", {}
        if path.startswith("/upload"):
            return self._upload(name, query, body)
        if route[3] and route[3].startswith("moveTo/o/"):
            return 200, bucket.write(unquote(route[3].split("/")[2]), bucket.objects.pop(name)), {}
        if self.command == "POST" or not name:
            return 400, b"The stand-in does not know this request.", {}
        if self.command == "DELETE":
            del bucket.objects[name], bucket.versions[name]
            return 204, b"", {}
        if query.get("alt") == "media":
            bucket.downloads[name] += 1
            return self._download(bucket.objects[name], {"x-goog-generation": generation})
        return 200, bucket.describe(name), {}

    def _download(self, data, headers):
        if "Range" not in self.headers:
            return 200, data, headers
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start = int(first) if first else max(0, len(data) - int(last))
        part = data[start : int(last) + 1 if first and last else None]
        span = f"bytes {start}-{start + len(part) - 1}/{len(data)}"
        return (206, part, headers | {"Content-Range": span}) if part else (416, b"", {})

    def _upload(self, name, query, body):
        bucket = self.server
        if query.get("uploadType") == "media":
            return 200, bucket.write(name, body), {}
        if query.get("uploadType") == "resumable":
            bucket.uploads.append((json.loads(body)["name"], bytearray()))
            session = f"/upload/storage/v1/b/bucket/o?upload_id={len(bucket.uploads) - 1}"
            return 200, b"", {"Location": bucket.url + session}
        if "upload_id" not in query:
            return 400, b"The stand-in does not know this kind of upload.", {}
        if self.command == "DELETE":
            return 499, b"", {}  # The service's answer to a cancelled upload.
        name, data = bucket.uploads[int(query["upload_id"])]
        data += body
        if self.headers["Content-Range"].endswith("/*"):
            return 308, b"", {"Range": f"bytes=0-{len(data) - 1}"}
        return 200, bucket.write(name, data), {}
