"""The numbers that decide a finding or an incident, each with its unit and its reason.

`make generate` writes the manual's table from this file. A comment on a line of its own is a heading there.
"""

from typing import Annotated

OfAStep = Annotated[float, "of a step"]
OfTheTime = Annotated[float, "of the time"]
OfALoss = Annotated[float, "of the loss"]
OfTheSteps = Annotated[float, "of the steps"]
OfTheRanks = Annotated[float, "of the ranks"]
OfTheBytes = Annotated[float, "of a rank's bytes"]
OfTheLaunches = Annotated[float, "of a step's launches"]
OfTheKernels = Annotated[float, "of the kernels' time"]
OfTheClock = Annotated[float, "of the usual clock"]
OfTheMemory = Annotated[float, "of the GPU's memory"]
OfABatch = Annotated[float, "of a batch"]
OfTheLimit = Annotated[float, "of the limit"]
Seconds = Annotated[float, "s"]
Microseconds = Annotated[float, "µs"]
Times = Annotated[float, "times"]
Deviations = Annotated[float, "deviations"]
Probability = Annotated[float, "probability"]
Correlation = Annotated[float, "correlation"]
Quantile = Annotated[float, "quantile"]
MeanSteps = Annotated[float, "steps"]
Steps = Annotated[int, "steps"]
Ranks = Annotated[int, "ranks"]
Count = Annotated[int, "in number"]
Bytes = Annotated[int, "bytes"]
Percent = Annotated[int, "percent"]

# Every finding

MIN_STEPS: Steps = 2
"""A rank with fewer whole steps has no mean to compare."""
MIN_GRANTED: OfALoss = 0.5
"""With less, the loss is mostly another finding's, and is not reported."""
LINE_EXPLAINS: OfALoss = 0.4
"""With less, the loss is spread over many lines, and naming one would mislead."""
SECOND_LINE_EXPLAINS: OfALoss = 0.25
"""With less, fixing a straggler's first line gains most of its cost."""
BUSY_WORKER_LINE: OfTheTime = 0.2
"""A loader's line is named if it takes this much of the workers' time."""
PYTHON_EXPLAINS: OfALoss = 0.7
"""Python inside the model is blamed only if it explains this much."""
STEP_PRESENT: OfTheRanks = 0.75
"""A step is compared only if so many ranks have it."""
MAX_CLOCK_SHIFT: Steps = 8
"""A node's clock may be this wrong, and still be corrected."""
CLOCK_MIN_OVERLAP: Steps = 6
"""Step lengths overrule the clocks only over so many steps."""
STEPS_ALIKE: OfAStep = 0.01
"""Lengths that differ by less say nothing of the clocks."""
BOOKKEEPING_BYTES: OfTheBytes = 0.001
"""A group with less carries a barrier or a loss, and makes no ranks peers."""
BETWEEN_STEP_RANGES: OfAStep = 0.02
"""With more time between a job's own ranges for its steps, the first range is not a whole step."""
LIKE_DEVICES: OfTheLaunches = 0.1
"""The devices of one process are compared only if their numbers of operations differ by less."""
MAX_LOST_LAUNCHES: OfTheLaunches = 0.1
"""A step that lacks more kernels is left out. An empty copy has none."""
SILENT_DEVICE: MeanSteps = 1.5
"""A trace that goes on for longer after its last kernel has lost the later ones."""

# Straggler

STRAGGLER_ON_GPUS: OfAStep = 0.04
"""The least that is reported. On CPUs too, if only that rank runs the line, or only its workers never rest."""
STRAGGLER_ON_CPUS: OfAStep = 0.08
"""Healthy ranks differ more when they compete for cores."""
DEVICES_DIFFER: OfAStep = 0.06
"""The slowest of many healthy devices can compute this much longer than the faster half."""
SLOW_DEVICE_GAIN: OfAStep = 0.025
"""Such a device is reported only if replacing it gains this much."""
STRAGGLER_ABOVE_NOISE: Deviations = 3
"""The excess must stand out from the steps' and the ranks' spread."""
CROWD: Ranks = 16
"""So many peers show the noise by their own spread."""
FEW_STEPS: Steps = 10
"""In fewer, a busy moment looks like a slow rank, so more is needed."""
OWN_LINE: OfAStep = 0.03
"""Less may be a few samples that the peers happen to lack."""
WAIT_SLACK: Times = 1.25
"""A loss is at most this multiple of the waiting that it causes."""
STRAGGLER_REPEATS: MeanSteps = 1.2
"""One bad step is a hiccup."""
SINGLE_STALL: OfTheTime = 0.3
"""A single bad step counts if it takes this much of the window."""
SINGLE_STALL_US: Microseconds = 250_000
"""That step must also lose this long."""
BEAT: Count = 3
"""So many slow steps at equal distances are a beat, and cost the same wherever the window's ends fall."""
INTERMITTENT: OfTheSteps = 0.6
"""A rank that is slow in fewer is said to be slow now and then."""
MAIN_CAUSE: OfALoss = 0.45
"""If no phase has this much, the cause is Unknown."""
PEERS_LOAD_NOTHING: Times = 0.05
"""A rank that broadcasts, and whose peers spend less than this of its loading time, may load for them."""
LATE_BY_CHANCE: Probability = 0.01
"""If random turns explain a rank's lateness this well, it is not blamed."""
NOT_BY_TURNS: OfTheSteps = 0.8
"""A rank that is the late one this often takes no turns."""
MOSTLY_ITS_OWN: OfALoss = 0.75
"""A rank that shares more of its wait is reported with the others' cost."""
SURE_IN_FEW_STEPS: OfAStep = 0.25
"""A smaller cost from few steps gets a note to capture again."""
DEVICE_PHASE_EXPLAINS: OfALoss = 0.5
"""By the marks on a GPU, the device, the loader or the host is blamed from this much."""
HOST_RUNS_AHEAD: OfAStep = 0.4
"""A host that is ahead for less may be held back by a full queue, and is not blamed."""
SAME_DEVICE_SPEED: Times = 1.1
"""A host is not blamed if its GPU's optimizer takes longer than this beside its peers'."""
WORKS_ON_THE_DEVICE: OfAStep = 0.02
"""With less work queued, the host waits for each kernel, and its own times are true."""
SECOND_LINE_EXCEEDS: Times = 1.5
"""A line that takes more than this of what the first leaves is no second fault."""

# Imbalance and StageImbalance

IMBALANCE: OfAStep = 0.07
"""The least that is reported."""
IMBALANCE_ON_CPUS: OfAStep = 0.35
"""Ranks that share cores take turns by chance, so less needs a line."""
UNEXPLAINED_ON_CPUS_US: Microseconds = 50_000
"""A shorter loss with no line may be the scheduler's."""
IMBALANCE_AT_A_LINE: OfALoss = 0.7
"""On CPUs, the line's phase must have grown by this much. If computing hides that, the line must take this much."""
IMBALANCE_LATE_STEPS: Steps = 3
"""Fewer late steps are hiccups."""
PASSES_AGREE: Correlation = 0.8
"""Longer inputs lengthen the forward and the backward pass together."""
EACH_PASS_GROWS: OfALoss = 0.2
"""With longer inputs, neither pass has less."""
PASSES_AGREE_STEPS: Steps = 10
"""On CPUs, a correlation over fewer may be chance."""
STAGE_ON_GPUS: OfAStep = 0.05
"""The least that is reported of a pipeline's slowest stage."""
STAGE_ON_CPUS: OfAStep = 0.07
"""Stages that compete for cores differ more, so moving layers must gain this much."""

# InputBound and HostBound

INPUT_AT_ONCE: OfAStep = 0.07
"""The least that is reported, if most ranks wait in the same step."""
INPUT_BY_TURNS: OfAStep = 0.25
"""So much waiting counts even if the ranks take turns at it."""
WORKERS_NEVER_REST: OfTheTime = 0.9
"""If most ranks' loader workers are this busy, they set the pace, whichever rank is seen to wait for them."""
HOST_AT_A_LINE: OfAStep = 0.06
"""The least that is reported of one function."""
HOST_ON_GPUS: OfAStep = 0.20
"""With no line, less may be the Python between small operators."""
HOST_ON_CPUS: OfAStep = 0.40
"""On CPUs no queue hides that Python, so healthy jobs have more."""
PYTHON_STRETCH_US: Microseconds = 3000
"""On CPUs, a shorter gap is the Python between two operators."""
STALL: OfTheTime = 0.03
"""The least that is reported of a stall that recurs."""
STALLS_IN_A_WINDOW: Count = 3
"""If a window holds so many, its traces tell more than the probe's record."""
STALLS_MISSED: Times = 1.5
"""If a window's samples have this much more of a stall than the probe's record allows, the record has missed some."""
STALL_MIN_PERIOD: MeanSteps = 1.5
"""What comes more often is a part of the step."""
STALL_OVERDUE: Times = 2.2
"""A stall that is absent for this many periods has stopped."""
RIVAL_HOLDS_THE_GIL: OfTheTime = 0.25
"""Other threads that run Python for less are not blamed."""
SAMPLED: OfAStep = 0.1
"""The least from samples alone. In 250 of them, a share is 3 points off."""
SAMPLED_ON_ALL_RANKS: OfAStep = 0.25
"""A line that all ranks run may call operators of its own."""

# CommunicationBound and SlowLink

COMMUNICATION_ON_GPUS: OfAStep = 0.30
"""The least that is reported. Healthy jobs expose some."""
COMMUNICATION_ON_CPUS: OfAStep = 0.50
"""Waiting for a core looks like waiting for the network."""
COMPUTES_LITTLE: OfAStep = 0.5
"""If kernels take less, half as much communication is reported."""
COMMUNICATION_AT_A_LINE: OfAStep = 0.07
"""The least for one blocking call of the job's own."""
SLOW_LINK: OfAStep = 0.04
"""The least that is reported."""
SLOW_LINK_RATIO: Times = 1.3
"""Its transfers take this much longer than those of like groups."""
MINOR_LINK: OfTheBytes = 0.1
"""A link with less, against the rank's busiest, is not named as its slowest. Small messages are slow on any link."""
LIKE_GROUPS_BYTES: Times = 1.5
"""Groups whose bytes differ more are not compared: large messages are faster."""

# LaunchBound and Inefficiency

MIN_KERNELS: Count = 10
"""A trace with fewer says nothing of the GPU."""
GPU_IDLE: OfAStep = 0.20
"""The least for one cause on the host. The profiler itself slows the host."""
GPU_MOSTLY_IDLE: OfAStep = 0.30
"""If the GPU idles this much in all, half as much is reported."""
GPU_IDLE_IN_ONE_STEP: OfAStep = 0.20
"""The least from a single step, which may not be a usual one."""
LAUNCH_WITHOUT_BREAKDOWN: OfAStep = 0.30
"""The least for a summary that does not say why the GPU idles."""
SHORT_KERNEL_US: Microseconds = 200
"""A host cannot launch shorter kernels as fast as they run."""
INEFFICIENCY: OfAStep = 0.05
"""The least that is reported of an estimated gain."""
INEFFICIENCY_MEASURED: OfAStep = 0.03
"""The least for pageable copies and the allocator, which are measured."""
LOSS_KEPT: OfAStep = 0.02
"""A smaller loss is left out of the summary."""
OPTIMIZER_LOOP_KERNELS: Count = 30
"""So many in a step show a loop over the parameters."""
FOREACH_PASSES: Count = 5
"""Adam makes seven distinct ones. SGD, which gains little, makes three."""
ATTENTION_KERNELS: Count = 12
"""The most between attention's products: scale, mask, softmax and casts."""
MANY_MESSAGES: Count = 10
"""So many small collectives in a step are worth merging."""
SMALL_MESSAGE_BYTES: Bytes = 1 << 20
"""A smaller collective's time is mostly latency."""
FUSED_OPTIMIZER_SAVING: OfTheKernels = 2 / 3
"""Assumed, against a loop over the parameters."""
FOREACH_SAVING: OfTheKernels = 1 / 2
"""Assumed, for a fused optimizer against foreach."""
TENSOR_CORE_SAVING: OfTheKernels = 2 / 3
"""Assumed, for products that move to tensor cores."""
LARGE_COPY_US: Microseconds = 50
"""About half a megabyte. Pinning does not speed up a smaller copy."""
QUEUED_GAP_US: Microseconds = 30
"""A shorter gap between queued kernels is the device's own."""
LAUNCH_LATENCY_US: Microseconds = 500
"""No kernel needs longer to start on an idle device."""
BETWEEN_OPERATORS_US: Microseconds = 500
"""Shorter Python counts as launching, and longer as the host's own work."""
PYTHON_AFTER_A_SYNC: OfAStep = 0.2
"""So much Python in one gap is a loss of its own."""
GPU_BUSY_PERCENT: Percent = 30
"""A GPU that is less busy lowers its clock by choice."""
SLOW_CLOCK: OfTheClock = 0.85
"""A busy GPU below this is throttled, even if it gives no reason."""

# Regression

WORTH_A_ROW: OfAStep = 0.001
"""An operator, kernel or line that has changed by less counts with the rest."""
OTHER_BATCH: OfABatch = 0.05
"""Steps whose samples differ by this much are compared by their throughput."""
OTHER_TOKENS: OfABatch = 0.15
"""The same for tokens, whose number varies with the sequences that a short capture happens to see."""
REGRESSION: OfAStep = 0.05
"""The least that is reported."""
REGRESSION_ABOVE_NOISE: Deviations = 3
"""Less growth may be chance, and is only a remark."""
REGRESSION_IN_FIRST_RUNS: OfAStep = 0.25
"""For a schedule with one good run. It falls with each further run."""

# Hang

HANG_MIN_SECONDS: Seconds = 10.0
"""The shortest timeout of a capture. A watch has its own, in its spec."""
HANG_STEPS: Steps = 3
"""The timeout is at least so many of the job's steps."""
HANG_BEYOND_A_PAUSE: Times = 1.5
"""The timeout outlasts the longest pause that the job has come back from."""
HANG_MAX_FOR_A_PAUSE_SECONDS: Seconds = 420.0
"""A pause raises it no further, since NCCL gives up after ten minutes."""
HANG_BEYOND_A_WAIT: Times = 8
"""Where a job waits again and again, as for rollouts, the longest answer sets the time, and that has a long tail."""
HANG_MAX_FOR_A_WAIT_SECONDS: Seconds = 3600.0
"""A server that has not answered by then will not."""
HANG_FIRST_STEPS_SECONDS: Seconds = 120.0
"""The timeout until the job has a usual step."""
HANG_AT_EXIT_SECONDS: Seconds = 75.0
"""The timeout once a script has ended. A tracker may wait a minute to flush."""
HANG_WITHOUT_A_RANK_SECONDS: Seconds = 160.0
"""The timeout while a rank has not imported torch, and so cannot show progress."""
HANG_USUAL_CALL_GAP: Times = 2
"""A collective is a usual one if it comes within so many times its longest earlier gap."""
HANG_BUSY_ALONE_SECONDS: Seconds = 120.0
"""A rank that only computes for so long, while its peers wait, is in a loop."""
HANG_HOLDOUTS: Count = 8
"""Up to a node's worth of ranks that do not wait, while all others do, are named before any capture."""
PROGRESS_JITTER_SECONDS: Seconds = 2.0
"""A sign of progress that moves by less is the same sign."""
PAUSED_SECONDS: Seconds = 60.0
"""A job with no step and no hang for this long is Paused."""
PYSPY_STILL_SECONDS: Seconds = 1.0
"""A shorter recording by py-spy shows no hang."""
PYSPY_STILL_SAMPLES: Count = 10
"""Fewer samples show no hang."""
PYSPY_STILL: OfTheTime = 0.95
"""A process stands still if this much of its time is at one line."""
PYSPY_POLLS_A_SECOND: Count = 50
"""More wake-ups are native polling, and not steps that no sample saw."""

# A watch's Slowdown

SLOWDOWN_PARTS: Count = 5
"""So many stretches in a row must all be long. A checkpoint lies in one."""
SLOWDOWN_SECONDS: Seconds = 6.0
"""A shorter change is a hiccup."""
SLOWDOWN_QUANTILE: Quantile = 0.97
"""Each stretch must be longer than this one of the earlier stretches."""
CREEP: Times = 3
"""Against a job's own best, the growth must be so many times the trigger's."""
CREEP_ABOVE_NOISE: Times = 3
"""It must also be so many times the usual bend between three stretches."""
CREEP_NOISE_PARTS: Count = 50
"""That bend is a mean over about so many stretches."""
NORMAL_PARTS: Count = 5
"""The normal step is known after so many stretches."""
NORMAL_SECONDS: Seconds = 9.0
"""Those stretches must also last this long."""
WARM_UP_STEPS: Steps = 3
"""A job's first steps are slower, and teach nothing."""
WARM_UP_SECONDS: Seconds = 2.0
"""The same for a job with quick steps."""
RECOVERY_PARTS: Count = 9
"""It has ended when over two thirds of so many stretches are normal."""
NEW_NORMAL_SECONDS: Seconds = 1800.0
"""A slowdown that lasts this long becomes the job's normal."""
BEFORE_THE_WATCH_SECONDS: Seconds = 60.0
"""One that began earlier before the watch, and has ended, is no incident."""
PAUSE: OfAStep = 0.12
"""A step that exceeds its neighbours by less is no pause."""
PAUSE_ABOVE_NOISE: Deviations = 5
"""A pause must also stand out from the steps' spread."""
LONG_PAUSE_SECONDS: Seconds = 0.4
"""After such a pause, a checkpoint may be written in the background."""
AFTER_A_PAUSE_SECONDS: Seconds = 45.0
"""Slower steps after it are passed over for at most this long."""
RARE_PAUSE_SECONDS: Seconds = 60.0
"""Three such pauses within this time may themselves be the slowdown."""
AFTER_A_CAPTURE_SECONDS: Seconds = 2.0
"""Steps so soon after a capture may still be slowed by it."""

# A watch's Straggler and loss

ROUND_SECONDS: Seconds = 5.0
"""The ranks' arrivals are compared in rounds of this length."""
LATE_ROUNDS: Count = 3
"""A rank must be late, or on time again, in so many rounds in a row."""
LATE_ROUNDS_IN_A_SLOWDOWN: Count = 2
"""Fewer are needed once the steps have shown a loss."""
LATE_SECONDS: Seconds = 0.005
"""Less is the host's jitter."""
LATE_ABOVE_NOISE: Deviations = 3
"""It grows with the number of ranks, since one of many is late by chance."""
MAX_LATE_RANKS: OfTheRanks = 0.25
"""If more are late, they differ by design."""
ROUND_QUORUM: OfTheRanks = 0.9
"""A round waits for so many ranks, and uses only the marks that they have."""
ROUND_RANKS: Count = 1024
"""So many show what is usual, so a larger job's round does not wait for the others."""
ARRIVALS_BEFORE_A_CAPTURE_SECONDS: Seconds = 20.0
"""A large job's capture takes a minute and stops the rounds, so its arrivals first get this long to name a rank."""
LARGE_JOB_PODS: Count = 1024
"""A job of more pods is such a large one."""
ARRIVALS_SETTLE_SECONDS: Seconds = 20.0
"""After an incident's end, the rounds may still be its own."""
ATTACHED_PROFILER: OfAStep = 0.25
"""A rank may be this late while CUPTI stays attached, which costs 10 to 20%."""
STRAGGLER_EXPLAINS_A_SLOWDOWN: OfALoss = 0.8
"""A straggler that costs so much of a step's growth comes before a larger cost that fits in the earlier step."""
LATE_RANK_EXPLAINS: OfALoss = 0.5
"""A rank that is late by less is not a slowdown's cause."""
LOADER_LOSS: OfAStep = 0.05
"""The least waiting for batches that counts as the job's loss."""
SAME_STEP: OfAStep = 0.1
"""While the step has moved by less, a capture's loss still holds."""
PROFILED_STEP: Times = 1.5
"""A step under the profiler may be this much longer."""

# A GPU's health

THROTTLED_READINGS: Count = 3
"""So many in a row are a fault. A change of clock shows as a slowdown for a moment."""
CRAWLING_CLOCK: OfTheClock = 0.5
"""A busy GPU below this is throttled, even at its default power limit."""
PCIE_REPLAYS: Count = 40
"""In five minutes. A healthy link has a few."""
NVLINK_ERRORS: Count = 500
"""Bad checksums and replays in five minutes. The link corrects a few at no cost."""
CORRECTED_ERRORS: Count = 1000
"""ECC errors in five minutes. A few do no harm."""
STRAY_CONTEXT_BYTES: Bytes = 1_200_000_000
"""A smaller process on GPU 0 is taken for another rank's idle context."""
BY_DESIGN: OfTheRanks = 0.5
"""A power limit or a shared GPU that more of them have explains no straggler."""
GPU_WELL_SECONDS: Seconds = 30.0
"""A DeviceFault ends after this long without its cause, so that it does not flap."""
OPEN_DEVICE_FAULTS: Count = 4
"""Of one job, for throttling and as many for errors. More would push other incidents out."""
MUCH_MEMORY: OfTheMemory = 0.1
"""Fragmentation, growth or other processes are blamed for running out from this much."""
GROWTH_RISES: Count = 3
"""Memory that has risen less often may only have met a larger batch."""

# A watch's MemoryGrowth

GROWTH_BYTES: Bytes = 200 << 20
"""Less is within what an allocator and a few libraries take as a job warms up."""
GROWTH_FILES: Count = 100
"""The same for open files. A loader's queue holds a few dozen."""
GROWTH_OF_THE_LIMIT: OfTheLimit = 0.1
"""This much counts even if it is less, as in a /dev/shm of 64 MiB."""
STEADY_GROWTH: Times = 0.35
"""Each fifth of the time must add this much of the usual rise. A single jump is no leak."""
LEVELLING: Times = 0.6
"""Growth that has slowed to less than this is a cache that fills."""
FASTER_GROWTH: Times = 3.0
"""A recent growth that is so much faster than a long one is told in its place."""
ALIKE_GROWTH: Times = 0.25
"""A peer that grows at less than this of a rank's rate does not grow with it."""
GROWTH_SECONDS: Seconds = 60.0
"""For which ranks must grow if all do. Most caches are full by then."""
GROWTH_FORESIGHT: Times = 100.0
"""The limit must be nearer than this times the length of the growth so far."""
LONE_GROWTH_SECONDS: Seconds = 36.0
"""For which a rank must grow if its peers do not. A cache that fills in half a minute is seen to be level by then."""
LONE_GROWTH_FORESIGHT: Times = 5000.0
"""In place of `GROWTH_FORESIGHT`, for such a rank."""
URGENT_GROWTH: Times = 3.0
"""With the limit nearer than this times the length of the growth, nothing more is waited for."""
GROWTH_HORIZON_SECONDS: Seconds = 30 * 86400.0
"""Few processes live to reach a limit that is further off."""
GROWTH_WITHOUT_STEPS_SECONDS: Seconds = 600.0
"""A rank that has stepped no optimizer by then, such as a rollout worker, is judged without steps."""
LEVEL_SECONDS: Seconds = 15.0
"""A MemoryGrowth is withdrawn after this long without growth."""
LEVEL_SHARE: OfTheTime = 0.33
"""Or after this much of the time for which it grew, since a slow leak may come in stairs."""
SUSPECT_MEMORY_SECONDS: Seconds = 3 * 86400.0
"""A kill of unknown cause is not put down to growth whose limit was further off."""
SUSPECT_FILES_SECONDS: Seconds = 120.0
"""The same for open files, whose count is exact. It allows for two readings, a minute apart."""

# A watch's WastedSteps

FIRST_SKIPS: Steps = 40
"""Skipped updates in a row, at a job's start. A scale of 2^32 is halved to 1 in fewer."""
SKIPS: Steps = 20
"""The same later on, when a healthy scaler skips one or two."""
NON_FINITE_STEPS: Steps = 20
"""In a row. A job may guard its gradients against a few bad batches."""
NON_FINITE_SECONDS: Seconds = 300.0
"""Three long steps or more that take this long count too."""
WASTED_SECONDS: Seconds = 5.0
"""A shorter run is not worth an incident."""
WASTED_TOGETHER_SECONDS: Seconds = 2.0
"""Ranks whose runs begin within this and two steps went wrong together."""

# A watch's Crash and Unwatched

CRASH_QUIET_SECONDS: Seconds = 2.0
"""The first answer waits this long after the last rank's ending."""
CRASH_LASTS_SECONDS: Seconds = 60.0
"""Endings that lie further apart are different crashes."""
SAME_ATTEMPT_SECONDS: Seconds = 5.0
"""The ranks of one attempt may import torch so far apart."""
DELETED_AT_ONCE_SECONDS: Seconds = 0.9
"""Pods that go within this were stopped. A Job reacts to an eviction later."""
SIGNALLED_AT_ONCE_SECONDS: Seconds = 0.02
"""A signal that reaches all ranks within this was meant for the job."""
CRASH_ECHO_SECONDS: Seconds = 2400.0
"""A later ending may be the same crash: gloo waits half an hour for a peer."""
CRASH_REPEAT_SECONDS: Seconds = 60.0
"""Added to the cooldown, so that a crash loop is one incident."""
JOB_SILENT_SECONDS: Seconds = 60.0
"""A job whose sidecars have all gone for this long has ended."""
UNWATCHED_SECONDS: Seconds = 60.0
"""Most jobs have imported torch by then."""
UNWATCHED_FORESEEN_SECONDS: Seconds = 15.0
"""The same for a pod whose spec shows that the probe will be missing."""

# The job's ledger

PAUSE_SECONDS: Seconds = 0.1
"""Steps that take less than this beyond their usual time have only jitter in them."""
PAUSE_OF_A_STEP: OfAStep = 0.1
"""The same for long steps."""
UNEXPLAINED_PAUSE_SECONDS: Seconds = 1.0
"""A shorter pause that shows no phase, or one that is shorter than a step, is a slow step."""
PAUSES_ALIKE: OfALoss = 0.3
"""A short pause with no sample is of the kind of those whose length differs by less, if they are all of one."""
CHECKPOINT_BYTES: Bytes = 256 << 10
"""The training thread writes less than this of logs in a second."""
SAME_CHECKPOINT_SECONDS: Seconds = 2.0
"""Saves with fewer steps between them are the files of one checkpoint."""
IDLE_CORES: OfTheTime = 0.3
"""A thread that polls runs for less."""
FIRST_WAIT_SECONDS: Seconds = 3.0
"""A shorter wait before the first step is only for the other ranks to start."""
GENERATION_STEPS: Steps = 32
"""A run with autograd off that came before the first step, and recurs this often, makes the job's own data."""
SURVIVES_SECONDS: Seconds = 5.0
"""A job that trains for this long after a rank has failed has not lost its steps."""
LINE_SAMPLES: Count = 30
"""With fewer samples, a line's share is too unsure to be told."""
LINE_LOSS: OfAStep = 0.05
"""A line that takes less is not listed, once its share's error is taken off."""
SUMMARY_LOSS: OfAStep = 0.1
"""A watch's summary says so beside Healthy if a job loses this much, and the page no longer shows it green."""
GRAVE_LOSS: OfAStep = 0.25
"""The page shows a job red if it loses this much, whatever its state."""

# Roles and uneven work

ROLE_SAMPLES: Count = 3
"""A process that has never learnt, and was seen with autograd off so often, runs a model for others."""
GENERATES: OfALoss = 0.3
"""It is a rollout worker if so many of those samples are in a loop over tokens, and else a reward model."""
ROLE_SETTLED_SECONDS: Seconds = 10.0
"""A rank that has made no step, while others go on stepping for this long after its start, is no trainer."""
ROLE_SHARE_SECONDS: Seconds = 15.0
"""With fewer seconds of samples for each rank, a role's shares are too unsure to be told."""
ROLE_MEMORY_SECONDS: Seconds = 600.0
"""A rank's samples count half once it has this many seconds of them, so its shares follow the job."""
USUAL_WAIT: OfAStep = 0.1
"""A trainer that spends this much of its time waiting at one place gets its input there."""
GENERATION_OF_AN_ITERATION: OfAStep = 0.2
"""A job with one role has an iteration if it generates, or waits for a service, for this much of its time."""
WAITS_FOR_A_ROLE: OfAStep = 0.1
"""A capture reports that the trainers wait for another role from this share."""
SLOW_OPERATORS: Times = 1.3
"""Answers differ in length, so a rank that generates is slow only if the same operators take it so much longer."""
OPERATOR_CALLS: Count = 20
"""An operator with fewer calls has no usual time."""
SLOW_OPERATOR_US: Microseconds = 2000
"""On CPUs a shorter difference in one call may come from the scheduler."""
UNEVEN_EXCHANGE: Times = 1.25
"""A straggler that receives this many times its share in an all-to-all has more work, and not a slower device."""
EXCHANGE_EXPLAINS: Times = 2
"""Unless its computing exceeds its peers' by this many times as much as its tokens do."""
WAIT_SAMPLES: Count = 20
"""With fewer samples, a rank's waits are not compared with those of its peers."""
WAIT_SAMPLES_KEPT: Count = 60
"""Older ones fade, so that a rank that recovers is soon on time."""
WAITS_LESS: OfAStep = 0.3
"""A rank that waits this much less than its peers, by the samples, seems to be a straggler."""
WAITS_ABOVE_NOISE: Deviations = 3
"""That must also stand out from the samples' noise, and more so among many ranks."""
