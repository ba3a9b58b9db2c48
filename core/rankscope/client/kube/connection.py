"""Requests to the user's cluster, whose failures are sentences."""

import copy
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Self
from urllib.parse import quote, urlencode

import msgspec

from rankscope.client.kube.config import KubeOptions, load
from rankscope.cluster import Json
from rankscope.errors import UserError
from rankscope.messages import about_lookups
from rankscope.messages.extras import require
from rankscope.messages.text import join
from rankscope.messages.wording import sentence

_UNEXPLAINED = {
    401: "the cluster does not accept your credentials. Log in again, and try them with kubectl get pods",
    404: "the cluster has no such resource, so Rankscope may not be installed",
}


class Unreachable(UserError):
    """No usable answer. The same request may work later."""


class ApiRefused(UserError):
    def __init__(self, action: str, status: int, answer: Json) -> None:
        self.status = status
        self.said: str = answer.get("message") or f"HTTP {status}"
        self.is_unknown_resource = status == 404 and not (answer.get("details") or {}).get("name")
        if '"system:anonymous"' in self.said:
            self.status = 401
        if self.status == 401 or self.is_unknown_resource:
            self.said = _UNEXPLAINED[self.status]
        advice = about_lookups.RUN_THE_DOCTOR() if self.is_unknown_resource and self.status == 404 else None
        super().__init__(join(f"Could not {action}: {sentence(self.said)}", advice))


class Connection:
    """Safe to share between threads. In each method, `action` completes "Could not ..."."""

    def __init__(self, options: KubeOptions) -> None:
        require("cli", "kubernetes")
        from kubernetes.client import ApiClient, Configuration

        self.options = options
        self._configuration = Configuration()
        self._configuration.retries = 0
        self._configuration.connection_pool_maxsize = 16
        self.context, own_namespace = load(options, self._configuration)
        self.namespace = _checked(options.namespace or own_namespace)
        host: str = self._configuration.host
        self.server = host if "://" in host else f"https://{host}"
        try:
            self._client = ApiClient(self._configuration)
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot use the kubeconfig's certificates or proxy: {error}.") from None

    @property
    def kubectl_flags(self) -> str:
        """They lead a suggested command to this namespace."""
        return replace(self.options, namespace=self.namespace).flags

    def in_namespace(self, namespace: str) -> Self:
        other = copy.copy(self)
        other.namespace = _checked(namespace)
        return other

    def path(self, plural: str, name: str = "") -> str:
        """Of a built-in object of this namespace, such as a pod; with no name, of their list."""
        return f"/api/v1/namespaces/{self.namespace}/{plural}/{quote(name, safe='')}".rstrip("/")

    def raw(
        self, action: str, path: str, query: Mapping[str, str] | None = None, method: str = "GET", body: object = None
    ) -> bytes:
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        headers = {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": "rankscope"}
        headers |= {way["key"]: way["value"] for way in self._configuration.auth_settings().values() if way["value"]}
        url = self.server.rstrip("/") + path + (f"?{urlencode(query)}" if query else "")
        try:
            response = self._client.call_api(method, url, headers, msgspec.to_builtins(body), _request_timeout=(5, 30))
            content: bytes = response.read()
        except (ApiException, HTTPError, OSError, ValueError) as error:
            cause = re.sub(r"^(<.*?>|\w+\(.*?\)): ", "", str(getattr(error, "reason", error)))
            raise Unreachable(
                join(f"{self._no_answer(action)} ({cause}).", about_lookups.CHECK_THE_CONTEXT())
            ) from None
        if response.status >= 300:
            unexplained = {"message": f"{self.server} answered {response.status}, and not as an API server does"}
            raise ApiRefused(action, response.status, _object(content) or unexplained)
        if not content.lstrip().startswith(b"{"):
            raise Unreachable(f"{self._no_answer(action)}.")
        return content

    def call(
        self, action: str, path: str, query: Mapping[str, str] | None = None, method: str = "GET", body: object = None
    ) -> Json:
        if (answer := _object(self.raw(action, path, query, method, body))) is None:
            raise Unreachable(f"{self._no_answer(action)}.")
        return answer

    def find(self, action: str, path: str) -> Json | None:
        try:
            return self.call(action, path)
        except ApiRefused as error:
            if error.status == 404:
                return None
            raise

    def namespace_names(self) -> list[str]:
        return [item["metadata"]["name"] for item in self.call("list the namespaces", "/api/v1/namespaces")["items"]]

    def may(self, verb: str, resource: str, group: str = "") -> bool:
        """Whether the user has a right in this namespace. `resource` may name a part, as pods/log does."""
        resource, _, part = resource.partition("/")
        asked = {"namespace": self.namespace, "verb": verb, "group": group, "resource": resource, "subresource": part}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        review = self.call("check your rights", path, method="POST", body={"spec": {"resourceAttributes": asked}})
        return bool(review["status"]["allowed"])

    def _no_answer(self, action: str) -> str:
        return f"Could not {action}: no usable answer from the cluster at {self.server}"


def _object(content: bytes) -> Json | None:
    try:
        return msgspec.json.decode(content, type=Json)
    except msgspec.DecodeError:
        return None


def _checked(namespace: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", namespace):
        raise UserError(f"{namespace!r} cannot be a namespace: those have only lower-case letters, digits and dashes.")
    return namespace
