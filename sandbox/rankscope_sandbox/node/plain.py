"""Without namespaces, the paths and names in a container's spec are rewritten to ones that the machine has."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping

from rankscope.cluster import Json
from rankscope_sandbox.node.launch import Launch
from rankscope_sandbox.node.objects import key
from rankscope_sandbox.node.services import DOMAIN, is_headless, spellings

_NAME = re.compile(r"(?<![\w.-])(?:(?<=//)|(?<!/))[a-z0-9][a-z0-9.-]*(?![\w.-])")


def rewritten(launch: Launch, paths: Mapping[str, str], resolve: Callable[[str], str | None]) -> Launch:
    def rewrite(text: str) -> str:
        # A program that is given both a name and its address wants the name to check a certificate against.
        if resolve(text) in launch.env.values():
            return text
        return rewrite_paths(rewrite_names(text, resolve), paths)

    # The machine's own hostname may stand for an outside address, which gloo would listen on.
    own = {"HOME": str(launch.tmp), "GLOO_SOCKET_IFNAME": "lo"}
    return dataclasses.replace(
        launch,
        argv=[rewrite(word) for word in launch.argv],
        env={name: rewrite(value) for name, value in launch.env.items()} | own,
        working_dir=rewrite_paths(launch.working_dir, paths) if launch.working_dir else str(launch.tmp),
    )


def rewrite_paths(text: str, paths: Mapping[str, str]) -> str:
    if not paths:
        return text
    longest_first = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
    return re.sub(rf"(?:(?<=://)|(?<![\w./-]))({longest_first})(?![\w.-])", lambda match: paths[match[1]], text)


def rewrite_names(text: str, resolve: Callable[[str], str | None]) -> str:
    def address(match: re.Match[str]) -> str:
        # A Service's bare name is an ordinary word too, unless a port follows.
        is_host = "." in match[0] or re.match(r":\d", text[match.end() :])
        return (resolve(match[0]) if is_host else None) or match[0]

    return _NAME.sub(address, text)


def resolver(
    namespace: str, services: Iterable[Json], known: Iterable[tuple[str, str]], promise: Callable[[str], str | None]
) -> Callable[[str], str | None]:
    """A name is looked up once, at the start, so a numbered peer that is not there yet is promised its address."""
    addresses = {spelling: address for name, address in known for spelling in spellings(name, namespace)}
    headless = [f"{name}.{space}.{DOMAIN}" for space, name in map(key, filter(is_headless, services))]
    domains = {spelling: name for name in headless for spelling in spellings(name, namespace)}

    def resolve(name: str) -> str | None:
        host, _, domain = name.partition(".")
        if domain in domains and re.fullmatch(r"[a-z0-9-]+-\d+", host):
            return promise(f"{host}.{domains[domain]}")
        return addresses.get(name)

    return resolve
