"""What an agent and its collectors say of a pod, where that differs between voices."""

from rankscope.messages.text import Template

SIDECAR_FAILED = Template("SidecarFailed", "The $sidecar failed with {error}.")
SIDECAR_TOO_OLD = Template("SidecarTooOld", "Its $sidecar, {version}, is too old to collect {collector}.")
ENDED_BEFORE = Template(
    "EndedBefore", "${standalone}The command ended before {event}.", "The pod ended before {event}."
)

# These complete a sentence that begins with a process, or with its trace.
NO_STEP_IN_TIME = Template(
    "NoStepInTime", "made no step in a fifth of ${spec.window.stepsTimeout}.", "made no step in time."
)
GPU_BUFFER_FULL = Template(
    "GpuBufferFull",
    "stops early, as when the GPU buffer is full: raise ${spec.collectors.torch.gpuBufferMB}.",
    "stops early, as when the GPU buffer is full: profile it for less time.",
)
CUT_FOR_DISK = Template(
    "CutForDisk",
    "${standalone}was cut off to spare the disk.",
    "was cut off to spare the disk, for which the kubelet would evict the pod.",
)
CUT_WITH_ENOUGH = Template(
    "CutWithEnough",
    "ends early, having two whole steps and many events; ${spec.window.steps} lifts that bound.",
    "ends early, having two whole steps and many events; a profile by steps has no such bound.",
)
STEPS_TIMED_OUT = Template(
    "StepsTimedOut",
    "holds only {whole} of the {asked} steps: ${spec.window.stepsTimeout} ran out.",
    "holds only {whole} of the {asked} steps: the time for them ran out.",
)
TOO_FEW_STEPS = Template("TooFewSteps", "holds fewer than two whole steps: $lengthen.")
TOO_FEW_OPTIMIZER_STEPS = Template("TooFewOptimizerSteps", "holds fewer than two whole optimizer steps: $lengthen.")
CAPTURED_BY_TIME = Template(
    "CapturedByTime",
    "holds fewer than two whole optimizer steps: a process that had made none when it was asked is captured for "
    "{seconds} s instead.",
)
MAY_HAVE_JUST_STARTED = Template(
    "MayHaveJustStarted",
    "If the job had only just started, capture again, or raise ${spec.window.delay}.",
    "If the job had only just started, $again.",
)

ADD_TO_THE_IMAGE = Template("AddToTheImage", "${standalone}", "Add it to the image.")
CREATE_THE_POD_AGAIN = Template("CreateThePodAgain", "${standalone}Run the command again.", "Create the pod again.")
SIDECAR_MAY_NOT_READ = Template(
    "SidecarMayNotRead", "The $sidecar may not read ascend's {paths}, which torch_npu closes to other users."
)

NO_SUCH_CONTAINER = Template("NoSuchContainer", "It has no container {container}.")
CHOOSE_THE_CONTAINER = Template(
    "ChooseTheContainer",
    "See ${spec.collectors.pyspy.container}.",
    "docs/guides/collectors.md says how the container is chosen.",
)

RAISE_THE_DELAY = Template(
    "RaiseTheDelay",
    "If the job starts slowly, raise ${spec.window.delay}.",
    "If the job starts slowly, profile it again later.",
)
ASK_FOR_FEWER_STEPS = Template(
    "AskForFewerSteps", "Ask for fewer, or raise ${spec.window.stepsTimeout}.", "Ask for fewer."
)
RAISE_PARSE_TIMEOUT = Template(
    "RaiseParseTimeout",
    "Raise ${spec.collectors.ascend.parseTimeout}, or run torch_npu.profiler.profiler.analyse on the folder where "
    "CANN is installed.",
    "Run torch_npu.profiler.profiler.analyse on the folder where CANN is installed.",
)

RAISE_FILES_TIMEOUT = Template(
    "RaiseFilesTimeout",
    "Raise ${spec.collectors.files.timeout}, or narrow ${spec.collectors.files.globs}.",
    "Profile it again once they are written.",
)
RAISE_MAX_FILES = Template(
    "RaiseMaxFiles",
    "Raise ${spec.collectors.files.maxFiles}, or narrow ${spec.collectors.files.globs}.",
    "Keep fewer files there.",
)

XLA_LATE = Template(
    "XlaLate",
    "xla: port {port} began {seconds:.1f} s late. Raise ${spec.window.warmup}.",
    "xla: port {port} began {seconds:.1f} s late. $Again.",
)
CORRECT_THE_PORT = Template(
    "CorrectThePort",
    "If the server is on another port, correct ${spec.collectors.xla.port}.",
    "Start the profiler's server on that port.",
)
