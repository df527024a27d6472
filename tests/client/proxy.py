"""A fault-injecting HTTP proxy on loopback."""

import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

DROP_RESPONSE = "drop response"
_FORWARDED = ("content-type", "idempotency-key", "authorization")


class Proxy(HTTPServer):
    """Each POST consumes the next of `faults`: None, DROP_RESPONSE, an error status to return, or a
    callback to run before forwarding. A body larger than `max_body_bytes` gets 413."""

    def __init__(self, api):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.api, self.faults, self.posts, self.max_body_bytes = api, [], [], float("inf")
        self.url = f"http://127.0.0.1:{self.server_port}"
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def forward_request(self):
        proxy, fault = self.server, None
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if len(body) > proxy.max_body_bytes:
            fault = 413
        elif self.command == "POST":
            proxy.posts.append(self.path)
            fault = proxy.faults.pop(0) if proxy.faults else None
        if isinstance(fault, int):
            problem = json.dumps(
                {"code": "injected", "detail": "Injected fault.", "request_id": "1"}
            )
            self.write_response(fault, "application/problem+json", problem.encode())
            return
        if callable(fault):
            fault()
        headers = {name: self.headers[name] for name in _FORWARDED if name in self.headers}
        response = proxy.api.request(self.command, self.path, content=body, headers=headers)
        if fault != DROP_RESPONSE:
            self.write_response(
                response.status_code, response.headers.get("content-type", ""), response.content
            )

    do_GET = do_POST = do_DELETE = forward_request  # noqa: N815

    def write_response(self, status, content_type, body):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        if status == 429:
            self.send_header("Retry-After", "7")
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
