"""The work itself could be cheaper. The trace's summary has found each loss and its cost; this puts it into words."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rankscope import thresholds
from rankscope.diagnosis import breakdowns
from rankscope.diagnosis.breakdowns import RankBreakdown
from rankscope.diagnosis.evidence import Evidence, Statement
from rankscope.diagnosis.ledger import PART_OF, WORK, Owner, Part, StepLedger
from rankscope.messages.phrases import by_cause, duration, percent
from rankscope.messages.wording import count, size
from rankscope.records.analysis import Cause, Finding, FindingReason, FindingType
from rankscope.records.summary import Loss

_MANY_LAUNCHES = (FindingReason.UNFUSED_OPTIMIZER, FindingReason.SMALL_MESSAGES)
_HAVE_FUSED = ("Adam", "AdamW", "SGD", "Adagrad")
_FOREACH = " (foreach)"
_COPYING = ("aten::to", "aten::_to_copy", "aten::copy_")
_SIZED_BY_VALUES = (
    "aten::nonzero",
    "aten::index",
    "aten::masked_select",
    "aten::_unique",
    "aten::unique",
    "aten::where",
)


@dataclass(frozen=True)
class _Words:
    what: str  # the subject of "... costs 12% of each step"
    evidence: str
    fix: str
    cause: Cause
    further: str = ""


def _many(loss: Loss, noun: str, how_often: str) -> str:
    number = count(round(loss.count), noun) if loss.count >= 0.95 else f"{loss.count:g} {noun}s"
    return f"{number} {how_often}"


def _synchronization(loss: Loss, how_often: str, device: str) -> _Words:
    if loss.name in _COPYING:
        fix = "Copy with non_blocking=True, to and from pinned memory, and read results only when they are needed."
    elif loss.name.startswith(_SIZED_BY_VALUES):
        fix = "Keep shapes independent of values: use a mask with torch.where(mask, a, b) in place of selecting by it."
    elif "Synchronize" in loss.name:
        fix = f"Remove the call to synchronize() from the loop; to time {device} work, use events and read them later."
    else:
        fix = f"Keep values on the {device}, and call .item(), .cpu() or print on them only every so many steps."
    return _Words(
        f"waiting for the {device} in {loss.name}",
        f"The host blocks for {duration(loss.spent_us)} in {_many(loss, 'call', how_often)}. That empties the "
        f"{device}'s queue, and it then idles for {duration(loss.us)} that a host which ran ahead would have filled.",
        fix,
        Cause.HOST,
    )


def _pageable_copy(loss: Loss, how_often: str, device: str) -> _Words:
    speed = f", at {loss.bytes / loss.spent_us / 1000:.1f} GB/s" if loss.bytes and loss.spent_us else ""
    moved = f" move {size(loss.bytes)} and" if loss.bytes else ""
    return _Words(
        "copying through pageable memory",
        f"{_many(loss, 'large transfer', how_often)}{moved} take {duration(loss.spent_us)}{speed}; the longest are "
        f"{loss.name}. The {device} computes nothing for {duration(loss.us)} because of them. The cost assumes that "
        "computation hides them once they are asynchronous.",
        "Copy into a tensor made with pin_memory=True, with non_blocking=True, on a second stream."
        if "DtoH" in loss.name
        else "Give the DataLoader pin_memory=True, and copy the next batch with non_blocking=True on a second stream.",
        Cause.DATA_LOADING if "HtoD" in loss.name else Cause.HOST,
    )


def _allocator_churn(loss: Loss, how_often: str, device: str) -> _Words:
    module = "npu" if device == "NPU" else "cuda"
    return _Words(
        f"getting and freeing memory in {loss.name}",
        f"The allocator makes {_many(loss, 'call', how_often)} to the driver, for {duration(loss.spent_us)}, and the "
        f"{device} idles for {duration(loss.us)} in and after them. In a steady job its cache makes none.",
        "Allocate pinned buffers once, and use them again."
        if "Host" in loss.name
        else f"Remove torch.{module}.empty_cache() from the loop, and if memory is nearly full, set "
        f"PYTORCH_{module.upper()}_ALLOC_CONF=expandable_segments:True.",
        Cause.HOST,
    )


def _unfused_optimizer(loss: Loss, how_often: str, device: str) -> _Words:
    name = loss.name.removesuffix(_FOREACH)
    saving = thresholds.FOREACH_SAVING if name != loss.name else thresholds.FUSED_OPTIMIZER_SAVING
    idle = f", and the {device} idles for {duration(loss.phases.total)} between them" if loss.phases.total else ""
    return _Words(
        f"an unfused optimizer ({name})" if name else "an unfused optimizer",
        f"It launches {_many(loss, 'kernel', how_often)}, which run for {duration(loss.spent_us)}{idle}. The cost "
        f"assumes that fusing saves {percent(saving)} of the kernels' time{' and all of the gaps' if idle else ''}.",
        "Use a fused optimizer of torch_npu.optim, such as NpuFusedAdamW."
        if device == "NPU"
        else f"Give {name} fused=True."
        if name in _HAVE_FUSED
        else "Use a fused optimizer (fused=True in torch.optim), or wrap its step in torch.compile.",
        Cause.OPTIMIZER,
    )


def _unfused_attention(loss: Loss, how_often: str, device: str) -> _Words:
    return _Words(
        "unfused attention",
        f"Between attention's matrix products, {_many(loss, 'kernel', how_often)} ({loss.name} and those around it) "
        f"pass over the scores for {duration(loss.spent_us)}. The cost assumes that a fused kernel saves those, and "
        "needs as long as now for the products.",
        "scaled_dot_product_attention fell back to its math kernel: give it bf16 or fp16 inputs, and is_causal=True in "
        "place of a mask."
        if loss.name.endswith("_math")
        else "Use torch.nn.functional.scaled_dot_product_attention, in bf16 or fp16.",
        Cause.COMPUTE,
    )


def _no_tensor_cores(loss: Loss, how_often: str, device: str) -> _Words:
    return _Words(
        "multiplying matrices without tensor cores",
        f"{_many(loss, 'such kernel', how_often)} run for {duration(loss.spent_us)}; the longest is {loss.name}. The "
        f"cost assumes that tensor cores save {percent(thresholds.TENSOR_CORE_SAVING)} of that, "
        "where nothing else runs.",
        "Run the model under torch.autocast, or allow TF32 with torch.set_float32_matmul_precision('high').",
        Cause.COMPUTE,
        "In JAX, set jax_default_matmul_precision. Keep the matrices' sizes multiples of 8.",
    )


def _small_messages(loss: Loss, how_often: str, device: str) -> _Words:
    return _Words(
        f"sending many small messages ({loss.name})",
        f"{_many(loss, 'collective', how_often)} of under {size(thresholds.SMALL_MESSAGE_BYTES)} "
        f"move {size(loss.bytes)} in "
        f"{duration(loss.spent_us)}. The cost leaves out waiting for other ranks, and assumes that they can be "
        "merged into a few large ones.",
        "Put the small tensors into one buffer and send that once, or raise DDP's bucket_cap_mb or the size of FSDP's "
        "units.",
        Cause.COMMUNICATION,
    )


_WORDS: dict[FindingReason, Callable[[Loss, str, str], _Words]] = {
    FindingReason.SYNCHRONIZATION: _synchronization,
    FindingReason.PAGEABLE_COPY: _pageable_copy,
    FindingReason.ALLOCATOR_CHURN: _allocator_churn,
    FindingReason.UNFUSED_OPTIMIZER: _unfused_optimizer,
    FindingReason.UNFUSED_ATTENTION: _unfused_attention,
    FindingReason.NO_TENSOR_CORES: _no_tensor_cores,
    FindingReason.SMALL_MESSAGES: _small_messages,
}


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    if by_rank := breakdowns.of_ranks(evidence):
        yield from filter(None, (_finding(by_rank, reason, ledger) for reason in _WORDS))


def _parts(loss: Loss) -> dict[Part, float]:
    """Its phases hold the GPU's idle time and its copies and collectives. The rest is time in kernels."""
    parts = {PART_OF[cause]: us for cause, us in by_cause(loss.phases).items()}
    if loss.reason in _MANY_LAUNCHES:
        parts[Part.LAUNCH_GAPS] = parts.pop(Part.COMPUTE) + parts.pop(Part.OPTIMIZER)
    kernels = Part.OPTIMIZER if loss.reason == FindingReason.UNFUSED_OPTIMIZER else Part.COMPUTE
    return parts | {kernels: parts.get(kernels, 0) + max(0.0, loss.us - loss.phases.total)}


def _finding(by_rank: list[RankBreakdown], reason: FindingReason, ledger: StepLedger) -> Finding | None:
    usual = breakdowns.typical(
        by_rank, lambda ranked: sum(loss.us for loss in ranked.breakdown.losses if loss.reason == reason)
    )
    if not (loss := breakdowns.worth_a_finding(usual.breakdown).get(reason)):
        return None
    words = _WORDS[reason](loss, usual.how_often, usual.rank.digest.device_word)
    scale = ledger.window_step_us / usual.breakdown.step_us
    wanted = {part: us * scale for part, us in _parts(loss).items()}
    if not (cost := ledger.claim(Owner(FindingType.INEFFICIENCY, words.cause), wanted, (*WORK, Part.UNEVEN))):
        return None
    where = loss.where.where if loss.where else None
    return Finding(
        FindingType.INEFFICIENCY,
        f"{words.what} costs {cost} of {usual.of_what}" + (f", at {where}" if where else ""),
        words.evidence
        + (f" These are the figures of rank {usual.rank.number}, the median." if len(by_rank) > 1 else ""),
        words.fix,
        cost.share,
        words.cause,
        reason=reason,
        where=where,
        further=words.further,
    )
