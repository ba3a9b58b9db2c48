"""gcp-storage-emulator behind a relay that enforces what Google documents and the emulator lets pass.

From "Perform resumable uploads" in the Cloud Storage documentation: every call but those to a session needs an access
token; a chunk that is not the last is a multiple of 256 KiB; and its Content-Range has the body's length.
"""

import contextlib
import json
import re

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from gcp_storage_emulator.server import create_server

from tests.e2e.relay import Relay
from tests.ports import free_port

TOKEN = "an-access-token"


def breach(request):
    if "upload_id=" not in request.path:
        return None if request.headers.get("Authorization") == f"Bearer {TOKEN}" else 401
    length = int(request.headers["Content-Length"])
    found = re.fullmatch(r"bytes (?:(\d+)-(\d+)|\*)/(\d+|\*)", request.headers.get("Content-Range", ""))
    if not found or length != (int(found[2]) - int(found[1]) + 1 if found[1] else 0):
        return 400
    return 400 if found[3] == "*" and length % (256 << 10) else None


class Google(Relay):
    def __init__(self, upstream):
        super().__init__(upstream)

        class Handler(self.RequestHandlerClass):
            def do_POST(handler):
                if handler.path != "/token":
                    return handler.relay()
                handler.rfile.read(int(handler.headers["Content-Length"]))
                handler.reply(200, [], json.dumps({"access_token": TOKEN, "expires_in": 3600}).encode())

            def reply(handler, status, headers, body):
                """Sessions go through the relay too."""
                headers = [(key, value.replace(upstream, self.url)) for key, value in headers]
                super().reply(status, headers, body.replace(upstream.encode(), self.url.encode()))

        self.RequestHandlerClass = Handler
        key = rsa.generate_private_key(65537, 2048)
        pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        self.key = {
            "type": "service_account",
            "client_email": "profiler@example.iam.gserviceaccount.com",
            "private_key": pem.decode(),
            "token_uri": f"{self.url}/token",
        }

    def reset(self):
        super().reset()
        self.fault = breach

    def strike(self, fault):
        self.fault = lambda request: breach(request) or fault(request)


@contextlib.contextmanager
def google():
    port = free_port()
    emulator = create_server("127.0.0.1", port, in_memory=True, default_bucket="profiles")
    with emulator, Google(f"http://127.0.0.1:{port}") as relay:
        yield relay
