"""Which pod an agent's token belongs to."""

import asyncio
import base64
import hashlib
import hmac
import time
from dataclasses import dataclass

import msgspec

from rankscope import names
from rankscope.run.decisions.ids import AgentId, AgentKind
from rankscope_operator.fairness import Slots
from rankscope_operator.kube.client import ApiError, Kube
from rankscope_operator.tls.rotation import Tls

_TOKEN_PREFIX = "visitor:"  # of an ephemeral agent's token. Running containers hold such tokens, so it stays.
_TICKET_PREFIX = "ticket:"
_TICKET_SECONDS = 600  # a connected agent gets a new one at least every four minutes
_REVIEWS_AT_ONCE = 8  # for the namespace that a token claims
_REVIEWS_IN_ALL = 32
_MAX_WAITING = 4096  # the rest are told to come back


@dataclass(frozen=True)
class Identity:
    namespace: str
    pod: str
    agent: AgentId


class Unauthenticated(Exception):
    pass


class TryLater(Exception):
    pass


def _signed(claim: str, secret: bytes) -> str:
    return f"{claim}:{hmac.new(secret, claim.encode(), hashlib.sha256).hexdigest()}"


def _fields(text: str, prefix: str, secret: bytes) -> list[str]:
    """Empty unless we signed it."""
    claim = text.rpartition(":")[0]
    is_ours = text.isascii() and claim.startswith(prefix) and hmac.compare_digest(text, _signed(claim, secret))
    return claim.removeprefix(prefix).split(":") if is_ours else []


def issue_token(namespace: str, pod: str, uid: str, secret: bytes) -> str:
    return _signed(f"{_TOKEN_PREFIX}{namespace}:{pod}:{uid}", secret)


def read_token(token: str, secret: bytes) -> tuple[str, str, str] | None:
    """The namespace, pod and UID, if we issued it."""
    match _fields(token, _TOKEN_PREFIX, secret):
        case [namespace, pod, uid]:
            return namespace, pod, uid
    return None


def issue_ticket(who: Identity, fleet: int, now: float, secret: bytes) -> str:
    """It carries a connection over to the next controller, which would otherwise review every token at once."""
    if who.agent.kind is not AgentKind.SIDECAR:
        return ""
    return _signed(f"{_TICKET_PREFIX}{who.namespace}:{who.pod}:{who.agent.pod_uid}:{fleet}:{now:.0f}", secret)


def read_ticket(ticket: str, now: float, secret: bytes) -> tuple[Identity, int] | None:
    """With the size of the fleet that it was in."""
    match _fields(ticket, _TICKET_PREFIX, secret):
        case [namespace, pod, uid, fleet, issued] if now - int(issued) < _TICKET_SECONDS:
            return Identity(namespace, pod, AgentId(uid)), int(fleet)
    return None


def claimed_namespace(token: str, now: float) -> str | None:
    """None for a token that cannot pass, which spares the API server its review. It proves nothing."""
    try:
        _, payload, _ = token.split(".")
        claims = msgspec.json.decode(base64.urlsafe_b64decode(payload + "=="))
        is_current = names.TOKEN_AUDIENCE in claims["aud"] and claims["exp"] > now - 300
        return str(claims["kubernetes.io"]["namespace"]) if is_current and "pod" in claims["kubernetes.io"] else None
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.DecodeError):
        return None


class Authenticator:
    def __init__(self, kube: Kube, tls: Tls) -> None:
        self._kube = kube
        self._tls = tls
        self._shares = Slots(_REVIEWS_AT_ONCE)
        self._slots = asyncio.Semaphore(_REVIEWS_IN_ALL)
        self._waiting = 0

    async def identify(self, token: str) -> Identity:
        if ephemeral := read_token(token, self._tls.token_secret):
            namespace, pod, uid = ephemeral
            return Identity(namespace, pod, AgentId(uid, AgentKind.EPHEMERAL))
        if (claimed := claimed_namespace(token, time.time())) is None:
            raise Unauthenticated
        if self._waiting >= 2 * _MAX_WAITING or self._shares.in_use(claimed) >= _MAX_WAITING:
            raise TryLater
        review = {"spec": {"token": token, "audiences": [names.TOKEN_AUDIENCE]}}
        self._waiting += 1
        try:
            async with self._shares.of(claimed), self._slots:
                status = (await self._kube.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review))[
                    "status"
                ]
        except ApiError as error:
            raise TryLater from error
        finally:
            self._waiting -= 1
        if not status.get("authenticated") or names.TOKEN_AUDIENCE not in status.get("audiences", ()):
            raise Unauthenticated
        try:
            _, _, namespace, _ = status["user"]["username"].split(":")
            (pod,), (uid,) = (status["user"]["extra"][f"authentication.kubernetes.io/pod-{x}"] for x in ("name", "uid"))
        except (KeyError, ValueError):
            raise Unauthenticated from None
        return Identity(namespace, pod, AgentId(uid))
