"""What a user is told to do when a cluster, a workload or a run cannot be used."""

from rankscope.messages.text import Template

CHECK_THE_CONTEXT = Template("CheckTheContext", "${page}Check this machine's connection to it.", "Check --context.")
RUN_THE_DOCTOR = Template("RunTheDoctor", "$Run_doctor.")
NAME_A_NAMESPACE = Template("NameANamespace", "${page}Switch to another namespace above.", "Name another with -n.")
NAME_YOUR_NAMESPACE = Template("NameYourNamespace", "${page}Switch to another namespace above.", "Name yours with -n.")
ASK_FOR_EDIT = Template(
    "AskForEdit",
    "${page}Ask for the role edit in {namespace}, or switch to your own namespace above.",
    "Ask for the role edit in {namespace}, or name your own namespace with -n.",
)
NEAR_NAMESPACES = Template("NearNamespaces", "${page}Did you mean {names}?", "Did you mean {flags}?")
SELECT_BY_LABEL = Template("SelectByLabel", "${page}", "For any other, select its $pods with -l.")
LIST_THE_SESSIONS = Template("ListTheSessions", "${page}", "List them with kubectl get profilesessions.")
FOLLOW_THE_SESSION = Template(
    "FollowTheSession",
    "${page}Wait until it has ended.",
    "Follow it with: rankscope capture prof/{name} -n {namespace}",
)
LEAVE_OUT_OF_MERGE = Template(
    "LeaveOutOfMerge", "${page}Leave its rank out.", "Leave it out of the merge with --ranks."
)
PYSPY_MEANWHILE = Template("PyspyMeanwhile", "Meanwhile, $pyspy needs no $sidecar.")
