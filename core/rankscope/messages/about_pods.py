"""What the controller says of one pod in a run."""

from rankscope import names
from rankscope.messages.text import Template

POD_READY = Template("PodReady", "Ready.")
POD_CAPTURING = Template("PodCapturing", "Capturing.")
POD_UPLOADING = Template("PodUploading", "Uploading.")
POD_UPLOADS_FAILING = Template("PodUploadsFailing", "Its uploads are failing: {error}")
DELIVERED = Template("Delivered", "Delivered {ranks}.")

POD_TAKEN = Template("PodTaken", "It is in {holder}.")
POD_TOO_YOUNG = Template("PodTooYoung", "It is younger than ${spec.window.delay}.", "It has only just started.")
TRAINER_TOO_YOUNG = Template(
    "TrainerTooYoung", "Its trainer is younger than ${spec.window.delay}.", "Its trainer has only just started."
)
RANKS_STARTING = Template("RanksStarting", "torchrun has started {started} of its {expected} ranks.")
SIDECAR_SILENT = Template("SidecarSilent", "Its $sidecar has not reached the $controller, or is silent.")
NO_POLLING_PROCESS = Template("NoPollingProcess", "No process in it asks the $sidecar for requests.")
PYSPY_SILENT = Template(
    "PyspySilent",
    "${standalone}The agent that runs py-spy has not started.",
    f"py-spy's container, {names.EPHEMERAL_CONTAINER}, has not started or has not reached the controller.",
)
TRIAL_UPLOAD_LOST = Template("TrialUploadLost", "Its $sidecar's trial upload did not arrive; its log has the error.")

SIDECAR_OVERDUE = Template("SidecarOverdue", "Its $sidecar did not finish by the run's deadline.")
SIDECAR_DISCONNECTED = Template(
    "SidecarDisconnected", "Its $sidecar was disconnected during the run, for over {seconds:.0f} s."
)
POD_LAGGING = Template("PodLagging", "It was not done {seconds:.0f} s after nine tenths of the $pods were.")
GONE_BEFORE_DELIVERY = Template(
    "GoneBeforeDelivery",
    "${standalone}The command ended before it had delivered.",
    "The pod was deleted, or ended, before it had delivered.",
)
GONE_DURING_RUN = Template(
    "GoneDuringRun",
    "${standalone}The command ended during the run.",
    "The pod was deleted, or its job ended, during the run.",
)
FILE_MISSING = Template("FileMissing", "The $bucket lacks a file that its $sidecar reported.")
NO_FILE = Template("NoFile", "It delivered no file.")
RANKS_MISSING = Template("RanksMissing", "Only {came} of its {launched} ranks came.")
BELOW_WORLD_SIZE = Template("BelowWorldSize", "Fewer ranks came than the job's world size.")
NO_OPERATOR = Template("NoOperator", "Process {processes} ran no operator in the window.")
MAY_HOLD_THE_REST = Template(
    "MayHoldTheRest", "Only {came} of the job's {world_size} ranks came, so this $pod may hold the rest."
)
