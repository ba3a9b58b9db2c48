"""Whose code a frame is, and what a thread is doing there. No I/O.

The probe gives a file's whole path. torch.profiler and py-spy cut off the folders of sys.path, so there an installed
package can only be known by its name.
"""

import re
import sys
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache

from rankscope.records.frame import Frame, Place

COLLECTING, CHECKPOINT, COMPILING, INPUT, OPTIMIZER, MODEL, COLLECTIVE, OTHER = (
    "gc", "checkpoint", "compile", "input", "optimizer", "model", "collective", "other",
)  # fmt: skip

EVALUATION = "evaluation"

_EVALUATES = re.compile(
    r"(?!.*train)(.*_)?(eval|evaluate|evaluation|val|valid|validate|validation)(_|$)", re.IGNORECASE
)
_ANONYMOUS = ("<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>", "<lambda>")
_LINES_OF_A_STATEMENT = 5
_OPERATOR = re.compile(r"(^|/)torch/(_ops\.py|_library/|autograd/)")
_BASE = frozenset(
    {"torch", "functorch", "triton", "jax", "jaxlib", "rankscope_probe", "sitecustomize", "typing_extensions"}
)
_PACKAGES = re.compile(
    r"torch\w+|pytorch_\w+|lightning\w*|transformers|transformer_engine|accelerate|deepspeed|megatron|apex|fairscale"
    r"|diffusers|peft|trl|timm|tokenizers|safetensors|huggingface_hub|composer|ignite|nemo|ray|vllm|sglang|flash_?\w+"
    r"|xformers|einops|fbgemm_gpu|bitsandbytes|numpy|scipy|pandas|pyarrow|sklearn|sympy|mpmath|networkx|PIL|cv2|h5py"
    r"|matplotlib|albumentations|webdataset|fsspec|s3fs|boto3|botocore|requests|urllib3|google|grpc|yaml|jinja2|tqdm"
    r"|rich|click|typer|fire|absl|hydra|omegaconf|pydantic|loguru|wandb|mlflow|tensorboardX?|psutil|filelock|packaging"
    r"|dill|cloudpickle|optree|IPython|ipykernel|_?pytest|pluggy|flax|optax|orbax|equinox|haiku|chex"
)
# Generated code, the script that pip writes for a command, and the standard library.
_NOBODY_S = re.compile(r"^<|torchinductor_|(^|/)bin/[^/.]+$|/lib(64)?/python[\d.]+t?/(?!(site|dist)-packages/)")
_INSTALLED = re.compile(r".*(?:site|dist)-packages/")
# The code in which a rank waits for its peers. `api` holds the collectives that a job calls by name.
_COLLECTIVE = re.compile(
    r"(^|/)torch/(?:(?P<api>distributed/(c10d_logger|distributed_c10d)\.py)"
    r"|distributed/(?!checkpoint/|elastic/|run\.py|launcher/)|nn/parallel/distributed\.py)"
)
_WAITING_FUNCTIONS = ("_engine_run_backward", "backward", "synchronize")
# `<jaxlib>` is the probe's name for a native call of JAX's. JAX's collectives run inside its computations.
_OF_JAX = re.compile(r"(^|/)jax/(_src|experimental)/|^<jaxlib>$")
_WAITS_IN_JAX = re.compile(
    r"^<jaxlib>:|(^|/)jax/_src/(array\.py:_value|api\.py:\w*block\w*|interpreters/pxla\.py:__call__)$"
    r"|(^|/)torch_xla/\S+:(sync|mark_step|wait_device_ops)$"
)
_WAITS_FOR_DATA = re.compile(r"(^|/)torch/(utils/data/|serialization)")
# Each has a pattern for a frame's file, and one for the name of a function of the user's. The first that fits counts.
ACTIVITIES = [
    (activity, re.compile(files), re.compile(functions or "$^", re.IGNORECASE))
    for activity, files, functions in (
        (COMPILING, r"(^|/)torch/(_dynamo/convert_frame|_inductor/compile_fx)\.py", None),
        (COMPILING, r"(^|/)jax/_src/(compiler|interpreters/(mlir|partial_eval))\.py", None),
        (CHECKPOINT, r"(^|/)torch/distributed/checkpoint/\w*save", r"(save|write)\w*(checkpoint|ckpt|snapshot)"),
        (INPUT, r"(^|/)torch/utils/data/", r"^__(next|iter|getitem)__$|(load|get|next|fetch|read)_?batch"),
        (CHECKPOINT, r"(^|/)(torch/serialization\.py|safetensors/)", None),  # in a loader, these read its samples
        (
            MODEL,
            r"^nn\.Module: |(^|/)torch/(nn/|autograd/(?!profiler|grad_mode)|distributed/(?!run|launch|elastic)"
            r"|_ops\.py|_tensor\.py|_dynamo/)",
            None,
        ),
        (OPTIMIZER, r"(^|/)torch/optim/", None),
        (CHECKPOINT, r"(^|/)orbax/checkpoint/", None),
        (INPUT, r"(^|/)torch_xla/distributed/parallel_loader\.py", None),
        (MODEL, rf"{_OF_JAX.pattern}|(^|/)torch_xla/(?!distributed/xla_multiprocessing|_internal/pjrt)", None),
    )
]


class Owner(IntEnum):
    BASE = 0  # Python, torch, or generated code
    PACKAGE = 1
    USER = 2


@lru_cache(maxsize=4096)
def owner_of(file: str) -> Owner:
    inside = _INSTALLED.sub("", file)
    top = inside.partition("/")[0].removesuffix(".py")
    if top in _BASE or top in sys.stdlib_module_names or _NOBODY_S.search(file):
        return Owner.BASE
    return Owner.PACKAGE if inside != file or ("/" in file and _PACKAGES.fullmatch(top)) else Owner.USER


def own_frames(stack: Sequence[Frame]) -> list[Frame]:
    """A job may be an installed package itself. Then anything outside torch and Python is its own."""
    owners = [owner_of(frame.file) for frame in stack]
    needed = max(Owner.PACKAGE, *owners) if stack else Owner.PACKAGE
    return [frame for frame, owner in zip(stack, owners, strict=True) if owner >= needed]


def called_by(frame: Frame, stack: Sequence[Frame]) -> Sequence[Frame]:
    return stack[len(stack) - list(reversed(stack)).index(frame) :]


def _named(own: Sequence[Frame]) -> Frame:
    """The innermost. A comprehension or a lambda tells nobody where it is, so the statement that holds it stands in."""
    at = len(own) - 1
    while at and own[at].function.endswith(_ANONYMOUS) and own[at].file == own[at - 1].file:
        if abs(own[at].line - own[at - 1].line) > _LINES_OF_A_STATEMENT:
            break
        at -= 1
    return own[at]


def place_of(stack: Sequence[Frame]) -> tuple[Frame, str] | None:
    """The innermost frame of the user's own code, and the activity."""
    if not (own := own_frames(stack)):
        return None
    named = _named(own)
    if any((found := _COLLECTIVE.search(frame.file)) and found["api"] for frame in called_by(own[-1], stack)[:1]):
        return named, COLLECTIVE
    for activity, files, functions in ACTIVITIES:
        if any(files.search(frame.file) for frame in stack) or any(functions.search(frame.function) for frame in own):
            if activity == INPUT and (found := _COLLECTIVE.search(stack[-1].file)) and found["api"]:
                return named, COLLECTIVE  # another rank reads the batch, and sends it
            # The model's own lines are the same in training, so an evaluation is known only by its caller.
            callers = (frame for frame in reversed(own) if activity == MODEL and _EVALUATES.match(frame.function))
            return (caller, EVALUATION) if (caller := next(callers, None)) else (named, activity)
    return named, OTHER


def resting_place(stack: Sequence[Frame]) -> Place | None:
    """For a thread that stays on this stack."""
    found = place_of(stack)
    return found[0].as_place(found[1]) if found else None


def waits_for_peers(stack: Sequence[Frame]) -> bool:
    """Whether the thread is in a call that waits for other ranks, or for the device."""
    own = own_frames(stack)
    inside = called_by(own[-1], stack) if own else stack
    if not inside or any(_WAITS_FOR_DATA.search(frame.file) for frame in inside):
        return False
    if _WAITS_IN_JAX.search(f"{inside[-1].file}:{inside[-1].function}"):
        return True
    return bool(_COLLECTIVE.search(inside[-1].file)) or inside[-1].function.rpartition(".")[2] in _WAITING_FUNCTIONS


def inside_its_package(frame: Frame) -> Frame:
    return Frame(frame.function, _INSTALLED.sub("", frame.file), frame.line)


def may_be_python(frame: Frame, stack: Sequence[Frame]) -> bool:
    """For a frame inside the model. Only a trace can tell for sure, since a stack does not show a built-in operator."""
    calls_torch = any("torch/" in other.file or _OF_JAX.search(other.file) for other in called_by(frame, stack))
    return frame.function != "forward" and not calls_torch and not any(_OPERATOR.search(frame.file) for frame in stack)
