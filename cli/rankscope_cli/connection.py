"""The user's cluster, found as kubectl finds it. The client is imported only once a connection is made."""

import copy
import logging
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlencode

import msgspec

from rankscope.cluster import Json
from rankscope_cli.errors import UserError
from rankscope_cli.extras import require

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_UNEXPLAINED = {
    401: "the cluster does not accept your credentials. Log in again, and try them with kubectl get pods",
    404: "the cluster has no such resource, so Rankscope may not be installed. Run rankscope doctor",
}


@dataclass(frozen=True)
class KubeOptions:
    namespace: str | None = None
    context: str | None = None
    kubeconfig: Path | None = None

    @property
    def flags(self) -> str:
        """What a command that is suggested to the user needs, to go to the same place."""
        given = {"-n": self.namespace, "--context": self.context, "--kubeconfig": self.kubeconfig}
        return "".join(f" {flag} {shlex.quote(str(value))}" for flag, value in given.items() if value)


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
        super().__init__(f"Could not {action}: {self.said.rstrip('.')}.")


class Connection:
    """Safe to share between threads. In each method, `action` completes "Could not ..."."""

    def __init__(self, options: KubeOptions) -> None:
        require("cli", "kubernetes")
        from kubernetes.client.configuration import Configuration
        from kubernetes.client.rest import RESTClientObject

        self.options = options
        self._configuration = Configuration()
        self._configuration.retries = 0
        self._configuration.connection_pool_maxsize = 16
        self.context, own_namespace = _load(options, self._configuration)
        self.namespace = _checked(options.namespace or own_namespace)
        host: str = self._configuration.host
        self.server = host if "://" in host else f"https://{host}"
        try:
            self._http = RESTClientObject(self._configuration).pool_manager
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot use the kubeconfig's certificates or proxy: {error}.") from None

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
        from urllib3 import Timeout
        from urllib3.exceptions import HTTPError

        headers = {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": "rankscope"}
        headers |= {way["key"]: way["value"] for way in self._configuration.auth_settings().values() if way["value"]}
        url = self.server.rstrip("/") + path + (f"?{urlencode(query)}" if query else "")
        data = None if body is None else msgspec.json.encode(body)
        try:
            response = self._http.request(method, url, body=data, headers=headers, timeout=Timeout(connect=5, read=30))
        except (HTTPError, OSError, ValueError) as error:
            cause = re.sub(r"^(<.*?>|\w+\(.*?\)): ", "", str(getattr(error, "reason", error)))
            raise Unreachable(f"{self._no_answer(action)} ({cause}). Check --context.") from None
        content: bytes = response.data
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


def contexts(options: KubeOptions) -> list[str]:
    from kubernetes.config import list_kube_config_contexts

    return [context["name"] for context in list_kube_config_contexts(_files(options))[0]]


def _files(options: KubeOptions) -> str:
    return str(options.kubeconfig or os.environ.get("KUBECONFIG") or Path("~/.kube/config").expanduser())


class _LoginFailed(Exception):
    pass


@contextmanager
def _raising_what_is_logged() -> Iterator[None]:
    """The client only logs that a login plugin has failed, and would go on as nobody."""
    handler = BufferingHandler(capacity=100)
    handler.setLevel(logging.ERROR)
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
    if handler.buffer:
        cause = handler.buffer[0].getMessage().strip()
        raise _LoginFailed(f"its login plugin failed ({cause}). Log in again, and try it with kubectl get pods.")


def _load(options: KubeOptions, configuration: Any) -> tuple[str, str]:
    """Fill in the client's configuration, and return the context's name and namespace."""
    from kubernetes import config

    files = _files(options)
    found = any(os.path.exists(os.path.expanduser(file)) for file in files.split(os.pathsep))
    if not found and (options.kubeconfig or "KUBERNETES_SERVICE_HOST" not in os.environ):
        raise UserError(f"There is no kubeconfig at {files}. Name one with --kubeconfig.")
    try:
        if not found:
            config.load_incluster_config(configuration)
            return "in-cluster", _POD_NAMESPACE.read_text().strip()
        merged = config.kube_config.KubeConfigMerger(files).config
        loader = config.kube_config.KubeConfigLoader(merged, active_context=options.context, config_base_path=None)
        with _raising_what_is_logged():
            loader.load_and_set(configuration)
        return str(loader.current_context["name"]), str(loader.current_context["context"].get("namespace") or "default")
    except (config.ConfigException, OSError, _LoginFailed) as error:
        raise UserError(f"Cannot use the kubeconfig {files}: {error}") from None
    except Exception:  # whatever a malformed file makes the client raise, and its text may quote a key
        raise UserError(f"{files} is not a valid kubeconfig. Check it with kubectl config view.") from None
