"""Another name for rankscope_sandbox.cluster."""

from rankscope_sandbox.cluster import BUCKET, NAMESPACE, RELEASE, CommandFailed, Sandbox, merged

__all__ = ["BUCKET", "NAMESPACE", "RELEASE", "CommandFailed", "Sandbox", "merged"]
