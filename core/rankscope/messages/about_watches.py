"""The notes of a watched job, and of an incident."""

from rankscope.messages.text import Template

NO_CAPTURES_LEFT = Template(
    "NoCapturesLeft",
    "It is not captured: ${spec.capturesPerDay} allows a job {captures}.",
    "It is not captured: its watch allows a job {captures} a day.",
)
IN_COOLDOWN = Template(
    "InCooldown",
    "It is not captured within {cooldown} of the job's last capture (${spec.cooldown}).",
    "It is not captured within {cooldown} of the job's last capture.",
)
REPORT_NOT_STORED = Template("ReportNotStored", "Its report could not be stored.")
EVIDENCE_LOST = Template(
    "EvidenceLost", "Its evidence did not reach the $bucket. It is gathered again once the $bucket can be reached."
)
SIDECAR_NOT_CONNECTED = Template(
    "SidecarNotConnected",
    "${standalone}Its agent has not reached the leading node. Check that all nodes share --out.",
    "Its sidecar has not connected to the controller. Check that no NetworkPolicy or service mesh blocks it, with "
    "rankscope doctor.",
)
