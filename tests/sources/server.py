"""A file host on loopback that can misbehave."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Host(ThreadingHTTPServer):
    """Serves `files` by path. Each request first uses up one of `faults`: a status, "cut" or "stall"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.requests, self.headers = {}, [], [], lambda body: {}
        self.closing = threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        host = self.server
        host.requests.append(self)
        body, fault = host.files.get(urlsplit(self.path).path), host.faults.pop(0) if host.faults else None
        if fault == "stall":
            host.closing.wait()
            return
        self.send_response(fault if isinstance(fault, int) else 404 if body is None else 200)
        for name, value in {"Content-Length": len(body or b""), **host.headers(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if body and self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with Host() as host:
        threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield host
        finally:
            host.closing.set()
            host.shutdown()
