"""What a pod's ranks, or its spec, say of the job that they belong to. It is part of the protocol."""

from typing import Annotated

from msgspec import Meta

from rankscope.records.base import Label, Record
from rankscope.records.probe_evidence import Moment


class JobIdentity(Record, frozen=True, omit_defaults=True):
    slurm_job: Annotated[str, Meta(pattern=r"^[0-9]{0,20}\Z")] = ""
    host: Label = ""  # these three are its rendezvous, where it has no Slurm job
    port: Label = ""
    run_id: Label = ""
    pods: Annotated[int, Meta(ge=0, le=1_000_000)] = 0  # that the job has at least; 0 if that is unknown
    since: Moment = 0  # when the job began in this pod, if the pod outlives its jobs
