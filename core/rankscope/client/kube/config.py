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

import yaml

from rankscope.cluster import Json
from rankscope.errors import UserError
from rankscope.messages.wording import some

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
    return list(_contexts(_files(options))[0])


def _contexts(files: str) -> tuple[dict[str, Json], str | None]:
    """Each context by its name, and the current one's. The client's own list fails where there is no current one."""
    paths = (Path(file).expanduser() for file in files.split(os.pathsep) if file)
    configs = [yaml.safe_load(path.read_bytes()) or {} for path in paths if path.exists()]
    named = {item["name"]: item["context"] for config in reversed(configs) for item in config.get("contexts") or ()}
    return named, next(filter(None, (config.get("current-context") for config in configs)), None)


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
        raise UserError(f"There is no kubeconfig at {files}. Name one with --kubeconfig or KUBECONFIG.")
    try:
        if not found:
            config.load_incluster_config(configuration)
            return "in-cluster", _POD_NAMESPACE.read_text().strip()
        known, current = _contexts(files)
        if (name := options.context or current) not in known:
            lack = f"has no context {name}" if name else "names no current context"
            raise config.ConfigException(f"it {lack}. Its contexts are: {some(known, 8) or 'none'}.")
        with _raising_what_is_logged():
            config.load_kube_config(files, name, configuration, persist_config=False)
        return str(name), str(known[str(name)].get("namespace") or "default")
    except (config.ConfigException, OSError, _LoginFailed) as error:
        raise UserError(f"Cannot use the kubeconfig {files}: {error}") from None
    except Exception:  # whatever a malformed file makes the client raise, and its text may quote a key
        raise UserError(f"{files} is not a valid kubeconfig. Check it with kubectl config view.") from None
