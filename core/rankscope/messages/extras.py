"""Turns a missing extra into the command that installs it."""

import functools
import json
import shlex
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import ParamSpec
from urllib.parse import unquote, urlsplit

from rankscope.errors import UserError

_P = ParamSpec("_P")

# The sandbox runs the operator and the sidecar in this same Python environment.
SANDBOX_MODULES = ("aiohttp", "boto3", "cryptography", "kopf", "kubernetes", "rattler")


def require(extra: str, *modules: str) -> None:
    """Check, without importing them, that these top-level modules of the extra are installed."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UserError(
            f"This needs the extra '{extra}' ({', '.join(missing)} not found). "
            f"Install it with: {_install_command(extra)}"
        )


def needs(extra: str, *modules: str) -> Callable[[Callable[_P, None]], Callable[_P, None]]:
    """Make a command require the extra before it starts."""

    def decorate(command: Callable[_P, None]) -> Callable[_P, None]:
        @functools.wraps(command)
        def checked(*args: _P.args, **kwargs: _P.kwargs) -> None:
            require(extra, *modules)
            command(*args, **kwargs)

        return checked

    return decorate


def _install_command(extra: str) -> str:
    """Rankscope is in no package index, so name the place that pip recorded this installation as coming from."""
    from importlib.metadata import distribution

    pip = [sys.executable, "-m", "pip", "install"]
    record = distribution("rankscope").read_text("direct_url.json")
    if record is None:
        return f"{shlex.join([*pip, f'.[{extra}]'])}, in a checkout of Rankscope."
    origin = json.loads(record)
    url = origin["url"]
    if origin.get("dir_info", {}).get("editable"):
        return shlex.join([*pip, "--editable", f"{unquote(urlsplit(url).path)}[{extra}]"])
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return shlex.join([*pip, f"rankscope[{extra}] @ {url}"])
