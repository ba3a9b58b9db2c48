"""Who may ask, and what a browser may do with the answer. No I/O.

The secret is in the path and not in a cookie, because a browser sends a cookie to every port of a host: to the
server of any other user of this machine, too.
"""

import hmac
import json
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

FILES = "files"

_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d{1,5})?")  # any port, since a tunnel may change it

PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
# What a pod or a bucket wrote gets an origin of its own, runs nothing and loads nothing.
FILE_POLICY = (
    "sandbox allow-downloads; default-src 'none'; style-src 'unsafe-inline'; "
    "form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
)
# There is no Cross-Origin-Opener-Policy: Perfetto takes a trace only from the window that opened it.
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": PAGE_POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


@dataclass(frozen=True)
class Auth:
    token: str = field(default_factory=lambda: secrets.token_hex(16), repr=False)

    def files_of(self, namespace: str, name: str, run: str) -> str:
        """The path of a run's files. It has a secret of its own, so that no file's address holds the token."""
        return f"/{FILES}/{self._key([namespace, name, run])}/{namespace}/{name}/{run}"

    def refusal(self, method: str, parts: Sequence[str], headers: Mapping[str, str]) -> str | None:
        """Why a request for the path with these parts is refused, if it is."""
        host = headers.get("Host", "")
        if not _OWN_HOST.fullmatch(host):
            return "Rankscope answers only to 127.0.0.1 and localhost. Open the address that rankscope ui printed."
        if not self._knows_secret(parts):
            return "This address is incomplete, or from an earlier start. Open the one that rankscope ui printed."
        origin, own_origin = headers.get("Origin"), f"http://{host}"
        is_own = origin in (None, own_origin) and headers.get("Sec-Fetch-Site") in (None, "none", "same-origin")
        if method == "GET":
            # A link in a terminal, or in a report, is another site's too. What it opens, only the user sees.
            allowed = is_own or (origin is None and headers.get("Sec-Fetch-Dest") == "document")
        else:
            allowed = is_own and origin == own_origin
        return None if allowed else "Rankscope takes requests only from its own page. Use the buttons there."

    def _knows_secret(self, parts: Sequence[str]) -> bool:
        match parts:
            case [first, key, namespace, name, run, *_] if first == FILES:
                return _same(key, self._key([namespace, name, run]))
            case [token, *_]:
                return _same(token, self.token)
        return False

    def _key(self, run: list[str]) -> str:
        return hmac.new(self.token.encode(), json.dumps(run).encode(), "sha256").hexdigest()[:32]


def _same(given: str, secret: str) -> bool:
    return given.isascii() and hmac.compare_digest(given, secret)
