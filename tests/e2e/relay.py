"""An HTTP relay in front of a bucket, which a test can make fail."""

import contextlib
import http.client
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        length = int(self.headers.get("Content-Length", 0))
        action = self.server.fault(self)
        self.server.seen.append((self.command, self.path, dict(self.headers), action))
        if action == "cut":
            self.rfile.read(length // 2)
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        body = self.rfile.read(length)
        if isinstance(action, int):
            return self.reply(action, [], b"")
        if isinstance(action, tuple):
            return self.reply(action[0], [], f"<Error><Code>{action[1]}</Code></Error>".encode())
        headers = {key: value for key, value in self.headers.items() if key != "Expect"}
        if callable(action):
            body = action(headers, body)
        with contextlib.closing(http.client.HTTPConnection(urlsplit(self.server.upstream).netloc)) as upstream:
            upstream.request(self.command, self.path, body, headers)  # with the Host that was signed
            response = upstream.getresponse()
            self.server.answers.append((self.command, self.path, response.status))
            self.reply(response.status, response.getheaders(), response.read())

    def reply(self, status, headers, body):
        self.send_response_only(status)
        for key, value in headers:
            if key.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(key, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_HEAD = do_GET = do_PUT = do_POST = do_DELETE = relay


class Relay(ThreadingHTTPServer):
    """`fault(request)` gives None to pass it on, a status or a status and S3's code to answer with, "cut", or a
    function that edits it.
    """

    daemon_threads = True

    def __init__(self, upstream=None, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https://localhost' if tls else 'http://127.0.0.1'}:{self.server_port}"
        self.upstream = upstream
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.fault = lambda request: None
        self.seen, self.answers = [], []

    def faults(self):
        return [action for *_, action in self.seen if action]

    def handle_error(self, request, client_address):
        """Clients that hang up are what this is for."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def is_upload(request):
    return request.command == "PUT" and "/pods/" in request.path


def times(number, action, when=is_upload):
    """A fault that strikes the first `number` requests that `when` picks."""
    left = iter(range(number))
    return lambda request: action if when(request) and next(left, None) is not None else None
