"""What the controller says of a run as a whole."""

from rankscope.messages.text import Template

CHECKING = Template("Checking", "Checking the $pods and the $bucket.")
CHECKED = Template("Checked", "Nothing was captured, as checkOnly asks. Of {pods:$pod}: {tally}.")
WAITING_FOR_TURN = Template("WaitingForTurn", "Waiting for {holder} to finish with the $pods.")
WAITING_FOR_PODS = Template(
    "WaitingForPods", "Waiting for $pods of {target}: {found} found, {ready} ready, {wanted} wanted."
)
NO_SUCH_WORKLOAD = Template("NoSuchWorkload", "There is no such {kind} in this namespace yet, or it has no $pods.")
DELAY_OVER_TIMEOUT = Template(
    "DelayOverTimeout",
    "${spec.window.delay} is no shorter than ${spec.target.timeout}, so the wait may end too soon.",
    "The wait may end before the job is as old as the run asks for.",
)
WAITING_FOR_FIRST_STEP = Template(
    "WaitingForFirstStep", "Waiting for the job's first step, so that start-up is left out."
)
WAITING_FOR_START_UP = Template(
    "WaitingForStartUp", "Waiting for the job's first steps to pass, so that start-up is left out."
)
SKIP_THE_WAIT = Template("SkipTheWait", "To skip this wait, set ${spec.window.delay} to 0s.", "")
NO_PODS = Template(
    "NoPods",
    "No running $pod of {target} appeared in {timeout}. Check the name and the namespace, and that it has not "
    "finished.",
)
NO_POD_READY = Template("NoPodReady", "{target} has no $pod that is ready to profile.")
TOO_MANY_SESSIONS = Template("TooManySessions", "Delete some, or let them end, and then $again.")

CAPTURING = Template("Capturing", "Capturing {pods:$pod}.")
PROBE_MISSING = Template(
    "ProbeMissing",
    "The probe is missing from a process of $pod {pods}. Torch can crash such a process if it ends inside the "
    "window, and a loader's worker that it forks there keeps collecting: see docs/concepts/probe.md.",
)
WAITING_FOR_UPLOADS = Template("WaitingForUploads", "Waiting for the uploads of {pods:$pod}.")
UPLOADS_FAILING = Template("UploadsFailing", "The uploads of {pods:$pod} are failing.")
UPLOADS_RETRIED = Template("UploadsRetried", "They are tried again for {seconds:.0f} s, and the job goes on meanwhile.")

CAPTURED_RANKS = Template("CapturedRanks", "Captured {ranks:rank} from {pods:$pod}.")
CAPTURED_FILES = Template("CapturedFiles", "Captured {files:file} from {pods:$pod}.")
NOTHING_CAPTURED = Template("NothingCaptured", "Nothing was captured.")
PROBLEM_TALLY = Template("ProblemTally", "$Pods: {tally}.")
FIRST_PROBLEM = Template("FirstProblem", "{pod}:")
PODS_MISSING = Template("PodsMissing", "Only {found} of the {expected} $pods that were waited for existed.")
JOB_CRASHED = Template("JobCrashed", "The job crashed during the run: {crash}")
TRAINER_ENDED = Template("TrainerEnded", "A trainer ended inside the window.")
ENDED_WITHOUT_PROBE = Template(
    "EndedWithoutProbe",
    "A process ended inside the window. Without the probe or the exit guard, torch crashes on such an exit "
    "(SIGSEGV), so a job that had finished may count as failed: see docs/concepts/safety.md.",
)

STARTING_AGAIN = Template("StartingAgain", "The $controller restarted before the window; starting again.")
PLAN_LOST = Template("PlanLost", "The $controller restarted and could not read the run's plan.")
MAY_HAVE_DELIVERED = Template("MayHaveDelivered", "$Pods may still have delivered to {url}. $Again.")
