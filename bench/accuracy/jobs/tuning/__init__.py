"""The workloads on which the rules may be tuned."""
