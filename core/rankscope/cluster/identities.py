"""Which job a command line and its variables name: a Slurm job, or a rendezvous. No I/O."""

import re
from collections.abc import Mapping

from rankscope.records.job_identity import JobIdentity

_REFERENCE = re.compile(r"\$(?:\((\w+)\)|\{(\w+)\}|(\w+))")
_ENDPOINT = re.compile(r"(\[[0-9a-f:]{2,45}\]|[-\w.]{1,253})(?::(\d{1,5}))?", re.ASCII)
_NODES = re.compile(r"(?:(\d{1,6}):)?(\d{1,6})", re.ASCII)
_STATIC_PORT, _C10D_PORT = "29500", "29400"  # torch's defaults


def identity_of(command: str, variables: Mapping[str, str]) -> JobIdentity | None:
    """None for a job that cannot have other pods, and for one whose address is made only when it runs."""
    slurm_job = variables.get("SLURM_JOB_ID", "")
    # Users set the first by hand to make a library take its ranks from variables. Only slurmd sets the second.
    if "SLURMD_NODENAME" in variables and re.fullmatch(r"[0-9]{1,20}", slurm_job):
        return JobIdentity(slurm_job, pods=_number(variables.get("SLURM_STEP_NUM_NODES")))

    def option(*spellings: str) -> str:
        """A launcher's flag, or the variable that torchrun takes in its place."""
        flags = "|".join(spelling.replace("-", "[-_]") for spelling in spellings)
        found = re.search(rf"--(?:{flags})[= ]+([^\s;&|]+)", command)
        text = found[1] if found else variables.get("PET_" + spellings[0].upper().replace("-", "_"), "")
        return _expanded(text, variables).replace('"', "").replace("'", "")

    nodes = _NODES.fullmatch(option("nnodes", "num-nodes", "num-machines") or variables.get("GROUP_WORLD_SIZE", ""))
    ranks, local_ranks = _number(variables.get("WORLD_SIZE")), _number(variables.get("LOCAL_WORLD_SIZE"))
    if "--standalone" in command or (int(nodes[2]) < 2 if nodes else ranks <= max(local_ranks, 1)):
        return None
    port = option("master-port", "main-process-port") or _expanded(variables.get("MASTER_PORT", ""), variables)
    host = option("master-addr", "main-process-ip") or _expanded(variables.get("MASTER_ADDR", ""), variables)
    host = f"[{host}]" if host.count(":") > 1 and not host.startswith("[") else host
    endpoint = _ENDPOINT.fullmatch((option("rdzv-endpoint") or f"{host}:{port or _STATIC_PORT}").lower())
    if endpoint is None or "$" in (run_id := option("rdzv-id")):
        return None
    pods = int(nodes[1] or nodes[2]) if nodes else 0
    return JobIdentity(host=endpoint[1], port=endpoint[2] or _C10D_PORT, run_id=run_id[:300], pods=pods)


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    """A reference that the variables do not explain stays as it is."""
    return _REFERENCE.sub(lambda found: variables.get(found[found.lastindex or 0], found[0])[:300], text[:600])


def _number(text: str | None) -> int:
    return int(text) if text and re.fullmatch(r"[0-9]{1,6}", text) else 0
