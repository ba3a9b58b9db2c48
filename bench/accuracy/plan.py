"""Which faults are planted in which CPU workloads, and the right answer to each."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, replace

from msgspec import structs

from bench.accuracy.cases import Answer


@dataclass(frozen=True)
class Fault:
    name: str
    site: str  # the place in the job's code
    type: str
    causes: tuple[str | None, ...]
    reason: str | None = None

    @property
    def is_on_one_rank(self) -> bool:
        return self.type in ("Straggler", "StageImbalance")


FAULTS = [
    Fault("straggler-loader", "loader", "Straggler", ("DataLoading",)),
    Fault("straggler-worker", "worker", "Straggler", ("DataLoading",)),
    Fault("straggler-compute", "forward", "Straggler", ("Compute",)),
    Fault("straggler-optimizer", "optimizer", "Straggler", ("Optimizer",)),
    Fault("straggler-host", "host", "Straggler", ("Host",)),
    Fault("straggler-gc", "gc", "Straggler", ("Host",), "GarbageCollection"),
    Fault("straggler-checkpoint", "checkpoint", "Straggler", ("Host",), "Checkpoint"),
    # The compiler is Python that runs inside the forward pass, so both phases are true.
    Fault("straggler-recompile", "recompile", "Straggler", ("Host", "Compute"), "Recompile"),
    Fault("imbalance-length", "length", "Imbalance", ("Compute",), "SequenceLength"),
    Fault("imbalance-host", "host", "Imbalance", ("Host",)),
    # These types imply their cause, so a finding may leave it out.
    Fault("stage-imbalance", "stage", "StageImbalance", (None, "Compute")),
    Fault("host-bound", "host", "HostBound", (None, "Host")),
    Fault("input-bound", "loader", "InputBound", (None, "DataLoading")),
    Fault("input-bound-worker", "worker", "InputBound", (None, "DataLoading")),
    Fault("communication-bound", "allreduce", "CommunicationBound", (None, "Communication")),
]
_ANYWHERE = ("forward", "optimizer", "host", "gc", "checkpoint")


@dataclass(frozen=True)
class Workload:
    name: str  # of its module
    sites: tuple[str, ...]
    ranks: int = 2

    def takes(self, fault: Fault) -> bool:
        """Stages have no peers, so a pipeline takes only its own fault and one that all ranks share."""
        if "stage" in self.sites:
            return fault.type in ("StageImbalance", "HostBound")
        return fault.site in self.sites


@dataclass(frozen=True)
class Suite:
    package: str
    workloads: list[Workload]
    functions: Mapping[str, str]  # by site
    every: Mapping[str, int]  # the period of the faults that do not come in each step, by site
    sizes: tuple[float, ...]
    healthy: int  # captures of each workload
    on_the_device: tuple[str, ...] = ()  # the sites whose work the host only waits for, so that no stack shows it


SUITES = {
    "tuning": Suite(
        "bench.accuracy.jobs.tuning",
        [
            Workload("ddp_cnn", (*_ANYWHERE, "worker", "allreduce")),
            Workload("fsdp_transformer", (*_ANYWHERE, "loader", "length", "recompile", "allreduce")),
            Workload("pipeline_mlp", ("stage", "host")),
            Workload("lightning_autoencoder", (*_ANYWHERE, "loader", "length", "allreduce")),
            Workload("trainer_bert", (*_ANYWHERE, "loader", "length", "allreduce")),
            Workload("ddp_sleeping", (*_ANYWHERE, "loader", "length"), ranks=4),
        ],
        {
            "loader": "decode_sample",
            "worker": "read_shard",
            "forward": "rebuild_position_table",
            "optimizer": "update_moving_average",
            "host": "log_metrics",
            "gc": "release_memory",
            "checkpoint": "save_checkpoint",
            "recompile": "balance_penalty",
        },
        every={"gc": 2, "checkpoint": 4},
        sizes=(0.05, 0.1, 0.2, 0.5, 1.0),
        healthy=5,
    ),
    "held-out": Suite(
        "bench.accuracy.jobs.held_out",
        [
            Workload("ddp_lstm", (*_ANYWHERE, "loader", "length", "recompile", "allreduce")),
            Workload("fsdp_mixer", (*_ANYWHERE, "worker", "allreduce")),
            Workload("pipeline_attention", ("stage", "host")),
            Workload("lightning_denoiser", (*_ANYWHERE, "worker", "recompile", "allreduce")),
            Workload("trainer_llama", (*_ANYWHERE, "loader", "length", "allreduce")),
            Workload("ddp_sleeping_ranker", (*_ANYWHERE, "loader", "length"), ranks=3),
        ],
        {
            "loader": "clean_text",
            "worker": "download_clip",
            "forward": "refresh_codebook",
            "optimizer": "project_weights",
            "host": "score_predictions",
            "gc": "tidy_up",
            "checkpoint": "persist_state",
            "recompile": "mask_statistics",
        },
        every={"gc": 3, "checkpoint": 6},
        sizes=(0.05, 0.1, 0.2, 0.3, 0.5, 1.0),
        healthy=17,
    ),
    "blind": Suite(
        "bench.accuracy.jobs.blind",
        [
            Workload("ddp_translator", (*_ANYWHERE, "loader", "length", "recompile", "allreduce")),
            Workload("fsdp_vit", (*_ANYWHERE, "worker", "allreduce")),
            Workload("pipeline_convolutions", ("stage", "host")),
            Workload("lightning_vae", (*_ANYWHERE, "worker", "recompile", "allreduce")),
            Workload("trainer_gpt2", (*_ANYWHERE, "loader", "length", "allreduce")),
            Workload("zero_sleeping", (*_ANYWHERE, "loader", "length"), ranks=4),
        ],
        {
            "loader": "parse_records",
            "worker": "stream_object",
            "forward": "spectral_prior",
            "optimizer": "orthogonalise",
            "host": "render_progress",
            "gc": "drop_cycles",
            "checkpoint": "write_snapshot",
            "recompile": "scale_logits",
        },
        every={"gc": 4, "checkpoint": 5},
        sizes=(0.1, 0.2, 0.3, 0.5, 1.0),
        healthy=10,
    ),
}
_LIKE_TUNING = replace(
    SUITES["tuning"], package="bench.accuracy.jobs.other_profilers", sizes=(0.1, 0.2, 0.5, 1.0), healthy=10
)
SUITES["jax"] = replace(
    _LIKE_TUNING,
    workloads=[Workload("jax_mlp", ("loader", "forward", "host", "gc", "checkpoint", "recompile"))],
    on_the_device=("forward",),
)
SUITES["nsys"] = replace(
    _LIKE_TUNING, workloads=[Workload("torch_with_ranges", (*_ANYWHERE, "loader", "length", "allreduce"), ranks=3)]
)


@dataclass(frozen=True)
class Planned:
    name: str  # of its folder
    fault: Fault | None = None
    size: float = 0
    answer: Answer | None = None


def _answer(suite: Suite, fault: Fault, rank: int) -> Answer:
    guilty = (rank,) if fault.is_on_one_rank else ()
    function = suite.functions.get(fault.site)
    answer = Answer(fault.type, rank if guilty else None, fault.causes, fault.reason, function, guilty)
    return structs.replace(answer, may_lack_function=fault.site in suite.on_the_device)


def cases_of(suite: Suite, seed: int) -> dict[Workload, list[Planned]]:
    """Each fault comes at each size, in one of the workloads that take it. Healthy captures are mixed in."""
    chance = random.Random(seed)
    cases = {one: [Planned(f"{one.name}-healthy-{at}") for at in range(suite.healthy)] for one in suite.workloads}
    for fault in FAULTS:
        takers = [workload for workload in suite.workloads if workload.takes(fault)]
        chance.shuffle(takers)
        for at, size in enumerate(suite.sizes if takers else ()):
            workload = takers[at % len(takers)]
            answer = _answer(suite, fault, chance.randrange(workload.ranks))
            cases[workload].append(Planned(f"{workload.name}-{fault.name}-{size * 100:03.0f}", fault, size, answer))
    for planned in cases.values():
        chance.shuffle(planned)
    return cases
