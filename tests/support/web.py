"""A web server on loopback for a folder. It also answers as Google Cloud Storage's JSON API."""

import http.server
import json
import re
import threading
import time
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.url = Path(folder), f"http://127.0.0.1:{self.server_port}"
        self.delay, self.missing, self.has_ranges, self.has_tags = 0, 404, True, True
        self.refusal = lambda request: None  # gives a status, or "cut" to break the answer off
        self.requests, self.waiting, self.most_waiting = [], [], 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """A client may hang up on a request that it no longer needs."""


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", cut=False, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection = cut

    def do_GET(self):
        server, address = self.server, urlsplit(self.path)
        server.requests.append(self.path)
        server.waiting.append(self)
        server.most_waiting = max(server.most_waiting, len(server.waiting))
        time.sleep(server.delay)
        server.waiting.remove(self)
        if (refusal := server.refusal(self)) not in (None, "cut"):
            return self.answer(refusal, f"refused: {self.path}".encode())
        key, query = unquote(address.path)[1:], parse_qs(address.query)
        google = re.fullmatch(r"storage/v1/b/([^/]+)/o/?(.*)", key)
        if google and not google[2]:
            return self.list_objects(server.folder / google[1], query)
        file = server.folder / ("/".join(google.groups()) if google else key)
        if not file.is_file():
            return self.answer(server.missing)
        data, version = file.read_bytes(), file.stat().st_mtime_ns
        if google and query.get("alt") != ["media"]:
            facts = {"name": google[2], "generation": str(version), "size": str(len(data))}
            return self.answer(200, json.dumps(facts).encode())
        headers = {"ETag": f'"{version}"', "x_goog_generation": version} if server.has_tags else {}
        wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        if not (wanted and server.has_ranges):
            return self.answer(200, data, refusal == "cut", **headers)
        first, last = wanted.groups()
        start = int(first) if first else max(len(data) - int(last), 0)
        part = data[start : int(last) + 1 if first and last else None]
        span = f"bytes {start}-{start + len(part) - 1}/{len(data)}"
        return self.answer(206 if part else 416, part, Content_Range=span, **headers)

    do_HEAD = do_GET

    def list_objects(self, bucket, query):
        names = (str(file.relative_to(bucket)) for file in bucket.rglob("*") if file.is_file())
        low, high = query.get("startOffset", [""])[0], query.get("endOffset", ["~"])[0]
        items = [{"name": name, "size": "1"} for name in sorted(names) if low <= name < high]
        self.answer(200, json.dumps({"items": items}).encode())
