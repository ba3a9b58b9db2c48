"""What DNS and kube-proxy would know: which name and which Service address lead to which pods."""

import ipaddress
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from rankscope.cluster import Json
from rankscope_sandbox.node.objects import all_containers, has_labels, hostname, key, port_number

Address = tuple[str, int]
DOMAIN = "svc.cluster.local"


@dataclass(frozen=True)
class Endpoint:
    pod: Json
    ip: str
    ready: bool


def is_headless(service: Json) -> bool:
    return bool(service["spec"].get("clusterIP") == "None")


def full_name(pod: Json) -> str | None:
    subdomain = pod["spec"].get("subdomain")
    return f"{hostname(pod)}.{subdomain}.{pod['metadata']['namespace']}.{DOMAIN}" if subdomain else None


def records(services: Iterable[Json], endpoints: Collection[Endpoint]) -> list[tuple[str, str]]:
    """Pairs of a fully qualified name and an address."""
    found = []
    for service in services:
        namespace, name = key(service)
        qualified = f"{name}.{namespace}.{DOMAIN}"
        if is_headless(service):
            for endpoint in _behind(service, endpoints):
                found.append((qualified, endpoint.ip))
                if endpoint.pod["spec"].get("subdomain") == name:
                    found.append((f"{hostname(endpoint.pod)}.{qualified}", endpoint.ip))
        elif address := service["spec"].get("clusterIP"):
            found.append((qualified, address))
    return found


def spellings(qualified: str, namespace: str) -> list[str]:
    """The names that a pod's DNS search path would complete to this one."""
    suffixes = ("", ".cluster.local", f".{DOMAIN}", f".{namespace}.{DOMAIN}")
    return [qualified.removesuffix(suffix) for suffix in suffixes if qualified.endswith(suffix)]


def hosts_file(pod: Json, ip: str, known: Iterable[tuple[str, str]]) -> str:
    lines = [["127.0.0.1", "localhost"], [ip, *filter(None, [full_name(pod)]), hostname(pod)]]
    lines += [[alias["ip"], *alias.get("hostnames", [])] for alias in pod["spec"].get("hostAliases", [])]
    lines += [[address, *spellings(name, pod["metadata"]["namespace"])] for name, address in known]
    return "".join(" ".join(line) + "\n" for line in lines)


def routes(services: Iterable[Json], endpoints: Collection[Endpoint]) -> dict[Address, list[Address]]:
    """The pods' addresses behind each Service address that has any."""
    found: dict[Address, list[Address]] = {}
    for service in services:
        if is_headless(service) or not service["spec"].get("clusterIP"):
            continue
        for port in service["spec"].get("ports", []):
            for endpoint in _behind(service, endpoints) if port.get("protocol", "TCP") == "TCP" else ():
                if target := port_number(port.get("targetPort", port["port"]), all_containers(endpoint.pod)):
                    found.setdefault((service["spec"]["clusterIP"], port["port"]), []).append((endpoint.ip, target))
    return found


def _behind(service: Json, endpoints: Iterable[Endpoint]) -> list[Endpoint]:
    selector = service["spec"].get("selector")
    return [
        endpoint
        for endpoint in endpoints
        if selector
        and key(endpoint.pod)[0] == key(service)[0]
        and has_labels(endpoint.pod, selector)
        and (endpoint.ready or service["spec"].get("publishNotReadyAddresses"))
    ]


class AddressPool:
    """Pod addresses. One that is given back is the last to be handed out again."""

    def __init__(self, cidr: str) -> None:
        self._free = [str(address) for address in ipaddress.ip_network(cidr).hosts()]
        self._taken: dict[str, str | None] = {}
        self._promised: dict[str, str] = {}

    def take(self, name: str | None) -> str | None:
        address = self._promised.get(name or "")
        if address is None or address in self._taken:
            if not self._free:
                return None
            address = self._free.pop(0)
        self._taken[address] = name
        return address

    def give_back(self, address: str) -> None:
        del self._taken[address]
        if address not in self._promised.values():
            self._free.append(address)

    def promise(self, name: str) -> str | None:
        """The address that the pod of this full name has, or will get when it comes."""
        if name not in self._promised:
            current = [address for address, holder in self._taken.items() if holder == name]
            if not current and not self._free:
                return None
            self._promised[name] = current[-1] if current else self._free.pop(0)
        return self._promised[name]
