"""Which cluster is meant, and as whom, found as kubectl finds it. The client is imported only when it is needed."""

import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from rankscope.errors import UserError
from rankscope.wording import some

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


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


def load(options: KubeOptions, configuration: Any) -> tuple[str, str]:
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
        known = [item["name"] for item in merged.value.get("contexts") or ()]
        if options.context and options.context not in known:
            raise config.ConfigException(f"it has no context {options.context}, only {some(known, 8) or 'none'}.")
        loader = config.kube_config.KubeConfigLoader(merged, active_context=options.context, config_base_path=None)
        with _raising_what_is_logged():
            loader.load_and_set(configuration)
        return str(loader.current_context["name"]), str(loader.current_context["context"].get("namespace") or "default")
    except (config.ConfigException, OSError, _LoginFailed) as error:
        raise UserError(f"Cannot use the kubeconfig {files}: {error}") from None
    except Exception:  # whatever a malformed file makes the client raise, and its text may quote a key
        raise UserError(f"{files} is not a valid kubeconfig. Check it with kubectl config view.") from None
